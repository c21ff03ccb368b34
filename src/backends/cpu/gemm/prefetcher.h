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
        instalment_(ceil_div(lines_left_, instalments)),
        rows_(rows) {}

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

  // Addresses at even steps, for a loop to fetch one by one, which stalls it less than a burst.
  struct Walk {
    uintptr_t address = 0;
    int64_t step = 0;
  };

  // In place of fetch: owes `lines` more, to be paid by the walks below.
  void owe(int64_t lines) { owed_ += lines; }
  bool is_due() const { return owed_ > 0 && lines_left_ > 0; }

  // Along one row or, where rows are short, down as many of them as there are steps.
  Walk walk(int64_t steps) {
    constexpr int64_t kShortRow = 4;
    const bool goes_down = row_lines_ <= kShortRow;
    const int64_t rows = goes_down ? std::min(steps, rows_) : 1;
    const int64_t lines = goes_down ? rows : row_lines_;
    // A row may start inside a line, and then ends in one more.
    const int64_t step = goes_down ? row_bytes_ : (row_lines_ + 1) * kCacheLineBytes / steps;
    const Walk walk = {row_ + static_cast<uintptr_t>(line_ * kCacheLineBytes), step};
    owed_ -= lines;
    lines_left_ -= lines;
    if (!goes_down || ++line_ == row_lines_) {
      line_ = 0;
      row_ += rows * row_bytes_;
      rows_ -= rows;
    }
    return walk;
  }

 private:
  uintptr_t row_ = 0;
  int64_t row_bytes_ = 0;
  int64_t row_lines_ = 0;
  int64_t lines_left_ = 0;
  int64_t instalment_ = 0;
  int64_t line_ = 0;
  int64_t rows_ = 0;
  int64_t owed_ = 0;
};

}  // namespace sculler::cpu
