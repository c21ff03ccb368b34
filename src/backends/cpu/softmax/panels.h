// The small products inside attention, on float32 or bfloat16 operands, with float32 sums.
#pragma once

#include <algorithm>

#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/gemm/pair_gemm.h"
#include "core/allocator.h"

namespace sculler::cpu {

// A matrix whose columns are adjacent.
template <class T>
struct Matrix {
  T* data;
  int64_t stride;

  T* row(int64_t index) const { return data + index * stride; }
  Matrix from(int64_t index) const { return {row(index), stride}; }
  MatrixView<T> view() const { return {data, stride, 1}; }
};

// sums = alpha * left * right + (accumulate ? sums : 0). `cols` and `depth` may be less than what
// was packed of the right operand.
struct TileProduct {
  int64_t rows;
  int64_t cols;
  int64_t depth;
  Matrix<float> sums;
  float alpha = 1;
  bool accumulate = false;
  const float* bias = nullptr;  // added to every row
  std::span<Prefetcher> later = {};
};

// The right operand of a product, packed. It is made for the largest sizes that it will meet.
template <class T>
class Panels;

template <>
class Panels<float> {
 public:
  Panels(int64_t rows, int64_t depth, int64_t cols)
      : reads_in_place_(rows == 1),
        width_(kernels_.width_for(std::max<int64_t>(cols, 1))),
        data_(reads_in_place_ ? 0 : depth * round_up(cols, width_)),
        offsets_(depth) {}

  // What is packed may be used up to a multiple of this many columns.
  int64_t quantum() const { return reads_in_place_ ? 1 : kernels_.lanes; }

  void pack(MatrixView<float> source, int64_t depth, int64_t cols) {
    depth_ = depth;
    source_ = source;
    if (!reads_in_place_) kernels_.pack(source, depth, cols, width_, data_.data());
  }

  void multiply(Matrix<float> left, const TileProduct& p) { run(left.view(), p); }
  void multiply_transposed(Matrix<float> left, const TileProduct& p) {
    run(left.view().transposed(), p);
  }

 private:
  void run(MatrixView<float> left, const TileProduct& p) {
    if (reads_in_place_) {
      return gemm<float>({p.rows, p.cols, p.depth, left, source_, p.sums.data, p.sums.stride,
                          p.alpha, p.accumulate, p.bias});
    }
    if (std::exchange(step_, left.col_stride) != left.col_stride) known_offsets_ = 0;
    for (; known_offsets_ < p.depth; ++known_offsets_)
      offsets_[known_offsets_] = known_offsets_ * step_;
    PanelProduct<float> product{.rows = p.rows,
                                .depth = p.depth,
                                .a = {left.data, left.row_stride},
                                .depth_offsets = offsets_.data(),
                                .b_stride = width_,
                                .alpha = p.alpha,
                                .accumulate = p.accumulate,
                                .later = p.later,
                                .is_adjacent = step_ == 1};
    for (int64_t col = 0; col < p.cols; col += width_) {
      product.cols = std::min(width_, p.cols - col);
      product.b = data_.data() + col * depth_;
      product.c = {p.sums.data + col, p.sums.stride};
      product.bias = p.bias ? p.bias + col : nullptr;
      kernels_.multiply_panel(product);
    }
  }

  const MicroKernels<float>& kernels_ = micro_kernels<float>();
  bool reads_in_place_;  // one row would not repay packing
  MatrixView<float> source_;
  int64_t width_;
  Scratch<float> data_;
  int64_t depth_ = 0;
  Scratch<int64_t> offsets_;  // multiples of step_
  int64_t step_ = 0;
  int64_t known_offsets_ = 0;
};

// A left operand in float32 is rounded first. One in bfloat16 has an even depth.
template <>
class Panels<BFloat16> {
 public:
  Panels(int64_t rows, int64_t depth, int64_t cols)
      : data_(ceil_div(depth, 2) * round_up(cols, kernels_.panel_width)),
        rounded_(round_up(rows, 2) * round_up(depth, 2)),
        paired_(ceil_div(depth, 2) * round_up(rows, kernels_.lanes)) {}

  int64_t quantum() const { return kernels_.lanes; }

  void pack(MatrixView<BFloat16> source, int64_t depth, int64_t cols) {
    pairs_ = ceil_div(depth, 2);
    pack_pairs(source, depth, cols, kernels_.panel_width, data_.data());
  }

  void multiply(Matrix<BFloat16> left, const TileProduct& p) { run(left.data, left.stride, 2, p); }
  void multiply(Matrix<float> left, const TileProduct& p) {
    const int64_t stride = round_up(p.depth, 2);
    kernels_.round_rows(left.data, left.stride, p.rows, p.depth, rounded_.data(), stride);
    run(rounded_.data(), stride, 2, p);
  }
  void multiply_transposed(Matrix<float> left, const TileProduct& p) {
    const int64_t stride = round_up(p.rows, 2), width = round_up(p.rows, kernels_.lanes);
    kernels_.round_rows(left.data, left.stride, p.depth, p.rows, rounded_.data(), stride);
    kernels_.pair_rows(rounded_.data(), stride, p.depth, p.rows, width, paired_.data());
    run(reinterpret_cast<const BFloat16*>(paired_.data()), 2, 2 * width, p);
  }

 private:
  void run(const BFloat16* left, int64_t stride, int64_t step, const TileProduct& p) const {
    PairProduct product{.rows = p.rows,
                        .depth = ceil_div(p.depth, 2),
                        .a = left,
                        .a_stride = stride,
                        .a_step = step,
                        .c_stride = p.sums.stride,
                        .alpha = p.alpha,
                        .accumulate = p.accumulate};
    for (int64_t col = 0; col < p.cols; col += kernels_.panel_width) {
      product.cols = std::min(kernels_.panel_width, p.cols - col);
      product.b = data_.data() + col * pairs_;
      product.c = p.sums.data + col;
      product.bias = p.bias ? p.bias + col : nullptr;
      kernels_.multiply_panel(product);
    }
  }

  const PairKernels& kernels_ = *pair_kernels();
  Scratch<Pair> data_;
  int64_t pairs_ = 0;
  Scratch<BFloat16> rounded_;
  Scratch<Pair> paired_;
};

}  // namespace sculler::cpu
