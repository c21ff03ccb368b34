// Work on the result of a product or a convolution, a block at a time, while that is in the cache.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/gemm/prefetcher.h"
#include "core/function_ref.h"

namespace sculler::cpu {

// The blocks cover the result once, and several threads may report theirs at the same time. A
// reported block is final: the kernel never touches it again, so the body may overwrite it.
class Epilogue {
 public:
  using Body = FunctionRef<void(Interval rows, Interval cols)>;

  // Another matrix of the result's size that the body reads or writes.
  struct Stream {
    const float* data;
    int64_t row_stride;
  };
  static constexpr int kMostStreams = 2;

  Epilogue() = default;  // does nothing
  explicit Epilogue(const Body* body, std::span<const Stream> streams = {})
      : body_(body), streams_(streams) {}

  explicit operator bool() const { return body_ != nullptr; }

  // For the part of the result that starts at (row, col).
  Epilogue from(int64_t row, int64_t col) const {
    Epilogue part = *this;
    part.row_ += row;
    part.col_ += col;
    return part;
  }

  void operator()(Interval rows, Interval cols) const {
    if (body_ == nullptr) return;
    (*body_)({row_ + rows.begin, row_ + rows.end}, {col_ + cols.begin, col_ + cols.end});
  }

  // Fills a prefetcher for each stream of a block that is about to be computed, and counts them.
  int fetch(Interval rows, Interval cols, int64_t instalments, Prefetcher* later) const {
    for (const auto& [data, stride] : streams_) {
      *later++ = {data + (row_ + rows.begin) * stride + col_ + cols.begin, rows.size(), cols.size(),
                  stride, instalments};
    }
    return static_cast<int>(streams_.size());
  }

 private:
  const Body* body_ = nullptr;
  std::span<const Stream> streams_;
  int64_t row_ = 0;
  int64_t col_ = 0;
};

}  // namespace sculler::cpu
