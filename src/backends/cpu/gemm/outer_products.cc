#include "backends/cpu/gemm/outer_products.h"

#include <algorithm>

#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/gemm/microkernels.h"
#include "core/allocator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/outer_products.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/tiles-inl.h"
#include "backends/cpu/gemm/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kDepth = 128;

// Fetches an operand's next block a little at each step of the arithmetic, since a burst of
// prefetches stalls the core as loads do. Where rows have gaps between them, a tile fetches one
// row.
class Lookahead {
 public:
  Lookahead(const float* block, int64_t row_size, int64_t row_stride, int64_t tiles)
      : address_(reinterpret_cast<uintptr_t>(block)) {
    const bool is_dense = row_stride == row_size;
    const int64_t bytes = row_size * sizeof(float) * kUnrolledSteps;
    step_ = std::min(kCacheLineBytes, ceil_div(bytes, is_dense ? tiles : kDepth));
    gap_ = is_dense ? 0 : row_stride * sizeof(float) - step_ * (kDepth / kUnrolledSteps);
  }

  HWY_INLINE void step() {
    __builtin_prefetch(reinterpret_cast<const void*>(address_), 0, 2);
    address_ += step_;
  }
  HWY_INLINE void end_tile() { address_ += gap_; }

 private:
  uintptr_t address_;
  uintptr_t step_;
  uintptr_t gap_;
};

// Adds a block of depth to the columns of c that one packed panel of b covers.
template <int kVectors>
void add_panel(const Gemm<float>& p, Lookahead& ahead_of_a, Lookahead& ahead_of_b) {
  const Tag<float> d;
  constexpr int kRows = tile_rows(kVectors);
  const size_t last = p.n - (kVectors - 1) * kLanes<float>;
  const int64_t a_step = p.a.col_stride;
  Lookahead next_a = ahead_of_a, next_b = ahead_of_b;
  for (int64_t next = 0; next < p.m; next += kRows) {
    // The last tile overlaps the one before, and stores only its new rows.
    const int64_t row = std::min(next, p.m - kRows);
    Vec<float> sums[kRows][kVectors];
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(d);
    }
    const float *a = p.a.data + row, *b = p.b.data;
    const auto add_step = [&]() HWY_ATTR __attribute__((always_inline)) {
      Vec<float> b_row[kVectors];
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) b_row[j] =
          hn::LoadU(d, b + j * kLanes<float>);
      SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vec<float> scalar = hn::Set(d, a[i]);
        SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) add_product(scalar, b_row[j], sums[i][j]);
      }
      a += a_step;
      b += kVectors * kLanes<float>;
    };
    int64_t steps = p.k;
    for (; steps >= kUnrolledSteps; steps -= kUnrolledSteps) {
      SCULLER_UNROLL for (int i = 0; i < kUnrolledSteps; ++i) add_step();
      next_a.step();
      next_b.step();
    }
    for (; kUnrolledSteps > 1 && steps > 0; --steps) add_step();
    next_a.end_tile();
    next_b.end_tile();
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
      if (row + i < next) continue;
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
        float* to = p.c + (row + i) * p.ldc + j * kLanes<float>;
        if (j < kVectors - 1 || last == kLanes<float>) {
          hn::StoreU(hn::Add(sums[i][j], hn::LoadU(d, to)), d, to);
        } else {
          store_first(hn::Add(sums[i][j], hn::LoadN(d, to, last)), d, to, last);
        }
      }
    }
  }
  ahead_of_a = next_a;
  ahead_of_b = next_b;
}

template <int kVectors = kMaxVectors>
void add_any_panel(const Gemm<float>& p, Lookahead& next_a, Lookahead& next_b) {
  if constexpr (kVectors > 1) {
    if (p.n <= (kVectors - 1) * kLanes<float>)
      return add_any_panel<kVectors - 1>(p, next_a, next_b);
  }
  add_panel<kVectors>(p, next_a, next_b);
}

void add_to_block(const Gemm<float>& p) {
  const MicroKernels<float>& kernels = micro_kernels<float>();
  const int64_t width = even_block(p.n, kMaxVectors * kLanes<float>, kLanes<float>);
  const int64_t panels = ceil_div(p.n, width);
  const int64_t tiles = panels * ceil_div(p.m, tile_rows(width / kLanes<float>));
  const Scratch<float> packed(kDepth * width);
  for (int64_t first = 0; first < p.k; first += kDepth) {
    const int64_t depth = std::min(kDepth, p.k - first);
    Lookahead next_a(p.a.from(0, first + depth).data, p.m, p.a.col_stride, tiles);
    Lookahead next_b(p.b.from(first + depth, 0).data, p.n, p.b.row_stride, tiles);
    for (int64_t col = 0; col < p.n; col += width) {
      const int64_t cols = std::min(width, p.n - col);
      const int64_t padded = round_up(cols, kLanes<float>);
      kernels.pack(p.b.from(first, col), depth, cols, padded, packed.data());
      add_any_panel(
          {p.m, cols, depth, p.a.from(0, first), {packed.data(), padded}, p.c + col, p.ldc}, next_a,
          next_b);
    }
  }
}

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(add_to_block);

namespace {

// Where gaps part the operands' rows, a smaller block would have too few tiles to fetch them.
constexpr int64_t kLeastSide = 96;

// Then the operands are read exactly once, from end to end.
bool is_one_dense_block(const Gemm<float>& p) {
  constexpr int64_t kMostResults = 160 << 10;
  return p.a.col_stride == p.m && p.b.row_stride == p.n && p.m * p.n <= kMostResults;
}

}  // namespace

bool suits_outer_products(const Gemm<float>& p) {
  constexpr int64_t kTallestTile = 8, kLeastDepth = 256;
  // Unrolled tiles are quick enough to repay packing a, if that meets enough columns.
  const bool is_thin =
      std::min(p.m, p.n) < (micro_kernels<float>().unrolls ? 2 * kLeastSide : kLeastSide);
  return p.a.row_stride == 1 && p.b.col_stride == 1 && p.k >= kLeastDepth && p.alpha == 1 &&
         !p.bias && !p.packed_b.data && p.m >= kTallestTile &&
         (micro_kernels<float>().unrolls ? is_thin && is_one_dense_block(p)
                                         : is_one_dense_block(p) || !is_thin);
}

ResultBlocks outer_product_blocks(const Gemm<float>& p) {
  constexpr int64_t kMostRows = 384, kResults = kMostRows * 128;
  if (is_one_dense_block(p)) return {};
  const int64_t rows = ceil_div(p.m, kMostRows), width = micro_kernels<float>().panel_width;
  return {rows, ceil_div(p.n, round_up(kResults / ceil_div(p.m, rows), width))};
}

void sum_outer_products(const Gemm<float>& p) {
  const ResultBlocks blocks = outer_product_blocks(p);
  for (int64_t i = 0; i < blocks.rows; ++i) {
    for (int64_t j = 0; j < blocks.cols; ++j) {
      const Interval rows = share_of(i, blocks.rows, p.m);
      const Interval cols = share_of(j, blocks.cols, p.n, micro_kernels<float>().panel_width);
      float* const c = p.c + rows.begin * p.ldc + cols.begin;
      for (int64_t row = 0; !p.accumulate && row < rows.size(); ++row) {
        std::fill_n(c + row * p.ldc, cols.size(), 0.0f);
      }
      HWY_DYNAMIC_DISPATCH(add_to_block)({rows.size(), cols.size(), p.k, p.a.from(rows.begin, 0),
                                          p.b.from(0, cols.begin), c, p.ldc});
      p.epilogue(rows, cols);
    }
  }
}

}  // namespace sculler::cpu
#endif
