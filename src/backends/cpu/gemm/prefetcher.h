// Overlaps the memory traffic of a later step with the arithmetic of this one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/gemm/blocking.h"

namespace sculler::cpu {

// Brings a block of a matrix into the L2 cache, in equal instalments.
class Prefetcher {
 public:
  Prefetcher() = default;
  template <class T>
  Prefetcher(const T* data, int64_t rows, int64_t cols, int64_t row_stride, int64_t instalments)
      : row_(reinterpret_cast<uintptr_t>(data)),
        row_bytes_(row_stride * sizeof(T)),
        row_lines_(ceil_div(cols * sizeof(T), kCacheLineBytes)),
        lines_left_(rows * row_lines_),
        instalment_(ceil_div(lines_left_, instalments)) {}

  int64_t instalment() const { return instalment_; }
  void step() { fetch(instalment_); }

  void fetch(int64_t lines) {
    lines = std::min(lines, lines_left_);
    lines_left_ -= lines;
    while (lines > 0) {
      const int64_t end = std::min(line_ + lines, row_lines_);
      lines -= end - line_;
      for (int64_t line = line_; line < end; ++line) {
        __builtin_prefetch(reinterpret_cast<const void*>(row_ + line * kCacheLineBytes), 0, 2);
      }
      line_ = end == row_lines_ ? 0 : end;
      if (line_ == 0) row_ += row_bytes_;
    }
  }

 private:
  uintptr_t row_ = 0;
  int64_t row_bytes_ = 0;
  int64_t row_lines_ = 0;
  int64_t lines_left_ = 0;
  int64_t instalment_ = 0;
  int64_t line_ = 0;
};

}  // namespace sculler::cpu
