// A core draws the most from memory when its hardware prefetcher follows a few long streams, so
// each kernel here reads kStreams distant parts of b side by side. Prefetching by hand is slower.
#include "backends/cpu/gemm/row_product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/balancing.h"
#include "backends/cpu/caches.h"
#include "backends/cpu/gemm/blocking.h"
#include "core/allocator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/row_product.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/tiles-inl.h"
#include "backends/cpu/runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

using V = Vec<float>;
constexpr Tag<float> d;
constexpr int kStreams = 4;

// Calls `body` with an item of [0, count) from each stream. Those that run out repeat the last.
template <class Body>
HWY_INLINE void for_each_group(int64_t count, const Body& body) {
  const int64_t length = ceil_div(count, kStreams);
  for (int64_t i = 0; i < length; ++i) {
    std::array<int64_t, kStreams> items;
    SCULLER_UNROLL for (int s = 0; s < kStreams; ++s) items[s] =
        std::min(i + s * length, count - 1);
    body(items);
  }
}

// Adds kCount rows of b, `step` apart, each times its element of a.
template <int kCount>
HWY_INLINE void add_rows(const Gemm<float>& p, int64_t first, int64_t step, float* sums) {
  V scales[kCount];
  const float* rows[kCount];
  SCULLER_UNROLL for (int s = 0; s < kCount; ++s) {
    scales[s] = hn::Set(d, p.a.data[first + s * step]);
    rows[s] = p.b.from(first + s * step, 0).data;
  }
  for_each_piece<float>(0, p.n, [&](auto piece) SCULLER_INLINED {
    V sum = hn::LoadU(d, sums + piece.first);
    SCULLER_UNROLL for (int s = 0; s < kCount; ++s) {
      sum = hn::MulAdd(scales[s], piece.load(rows[s]), sum);
    }
    hn::StoreU(sum, d, sums + piece.first);
  });
}

void sum_rows(const Gemm<float>& p, float* sums) {
  std::fill_n(sums, round_up(p.n, kLanes<float>), 0.0F);
  const int64_t length = p.k / kStreams;
  for (int64_t row = 0; row < length; ++row) add_rows<kStreams>(p, row, length, sums);
  for (int64_t row = length * kStreams; row < p.k; ++row) add_rows<1>(p, row, 0, sums);
}

void sum_columns(const Gemm<float>& p, float* sums) {
  const float* const a = p.a.data;
  for_each_group(p.n, [&](const auto& cols) SCULLER_INLINED {
    V even[kStreams], odd[kStreams];
    const float* b[kStreams];
    SCULLER_UNROLL for (int s = 0; s < kStreams; ++s) {
      even[s] = odd[s] = hn::Zero(d);
      b[s] = p.b.from(0, cols[s]).data;
    }
    const auto add = [&](auto piece, V(&chains)[kStreams]) SCULLER_INLINED {
      const V scales = piece.load(a);
      SCULLER_UNROLL for (int s = 0; s < kStreams; ++s) {
        chains[s] = hn::MulAdd(scales, piece.load(b[s]), chains[s]);
      }
    };
    int64_t at = 0;
    for (; at + 2 * kLanes<float> <= p.k; at += 2 * kLanes<float>) {
      add(Piece<float, true>{at, kLanes<float>}, even);
      add(Piece<float, true>{at + kLanes<float>, kLanes<float>}, odd);
    }
    for (; at < p.k; at += kLanes<float>) {
      add(Piece<float, false>{at, std::min(kLanes<float>, p.k - at)}, even);
    }
    SCULLER_UNROLL for (int s = 0; s < kStreams; ++s) {
      sums[cols[s]] = hn::ReduceSum(d, hn::Add(even[s], odd[s]));
    }
  });
}

template <int kVectors = kMaxVectors>
void sum_panels(const Gemm<float>& p, float* sums) {
  constexpr int64_t kWidth = kVectors * kLanes<float>;
  if constexpr (kVectors > 1) {
    if (p.packed_b.width < kWidth) return sum_panels<kVectors - 1>(p, sums);
  }
  for_each_group(ceil_div(p.n, kWidth), [&](const auto& panels) SCULLER_INLINED {
    V tile[kStreams][kVectors];
    const float* b[kStreams];
    SCULLER_UNROLL for (int s = 0; s < kStreams; ++s) {
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) tile[s][j] = hn::Zero(d);
      b[s] = p.packed_b.from(0, panels[s] * kWidth).data;
    }
    for (int64_t row = 0; row < p.k; ++row) {
      const V scale = hn::Set(d, p.a.data[row]);
      SCULLER_UNROLL for (int s = 0; s < kStreams; ++s) {
        SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
          const V weights = hn::LoadU(d, b[s] + row * kWidth + j * kLanes<float>);
          tile[s][j] = hn::MulAdd(scale, weights, tile[s][j]);
        }
      }
    }
    SCULLER_UNROLL for (int s = 0; s < kStreams; ++s) {
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
        hn::StoreU(tile[s][j], d, sums + panels[s] * kWidth + j * kLanes<float>);
      }
    }
  });
}

// With more registers, the general tiles read a few rows' b quickly enough.
constexpr bool kTakesFewRows = HWY_TARGET == HWY_AVX2;

// Two vectors from each of kCount rows of b wait in registers, while the rows of sums pass by. With
// more arithmetic to each load, more streams pay.
template <int kCount>
HWY_INLINE void add_rows_to_few(const Gemm<float>& p, int64_t first, int64_t step, float* sums) {
  constexpr int64_t kWidth = 2 * kLanes<float>;
  const int64_t m = p.m, n = p.n, stride = p.ldc;
  float scales[kMostThinRows][kCount];
  const float* rows[kCount];
  SCULLER_UNROLL for (int s = 0; s < kCount; ++s) rows[s] = p.b.from(first + s * step, 0).data;
  for (int64_t i = 0; i < m; ++i) {
    SCULLER_UNROLL for (int s = 0; s < kCount; ++s) scales[i][s] =
        *p.a.from(i, first + s * step).data;
  }
  for (int64_t col = 0; col < n; col += kWidth) {
    V left[kCount], right[kCount];
    SCULLER_UNROLL for (int s = 0; s < kCount; ++s) {
      left[s] = hn::LoadU(d, rows[s] + col);
      right[s] = hn::LoadU(d, rows[s] + col + kLanes<float>);
    }
    float* to = sums + col;
    for (int64_t i = 0; i < m; ++i, to += stride) {
      V left_sum = hn::LoadU(d, to), right_sum = hn::LoadU(d, to + kLanes<float>);
      SCULLER_UNROLL for (int s = 0; s < kCount; ++s) {
        const V scale = hn::Set(d, scales[i][s]);
        left_sum = hn::MulAdd(scale, left[s], left_sum);
        right_sum = hn::MulAdd(scale, right[s], right_sum);
      }
      hn::StoreU(left_sum, d, to);
      hn::StoreU(right_sum, d, to + kLanes<float>);
    }
  }
}

HWY_INLINE void sum_few_rows(const Gemm<float>& p, float* sums) {
  constexpr int kCount = 6;
  std::fill_n(sums, p.m * p.ldc, 0.0F);
  const int64_t length = p.k / kCount;
  for (int64_t row = 0; row < length; ++row) add_rows_to_few<kCount>(p, row, length, sums);
  for (int64_t row = length * kCount; row < p.k; ++row) add_rows_to_few<1>(p, row, 0, sums);
}

bool takes_few_rows() { return kTakesFewRows; }

// a times b, and nothing else of p. `sums` has room for whole vectors and whole panels.
void sum_row(const Gemm<float>& p, float* sums) {
  if (kTakesFewRows && p.m > 1) return sum_few_rows(p, sums);
  if (p.packed_b.data) return sum_panels(p, sums);
  p.b.row_stride == 1 ? sum_columns(p, sums) : sum_rows(p, sums);
}

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(sum_row);
HWY_EXPORT(takes_few_rows);

namespace {

// The columns of a block, whose sums stay in the L1 cache.
constexpr int64_t kMostCols = 4096;
constexpr int64_t kWidestVector = 16;
// Elements of b: the fewest that are worth a thread, and that repay starting the streams anew.
constexpr int64_t kThreadElements = 1 << 14;
constexpr int64_t kPieceElements = 1 << 19;

// The rows of `sums` are `stride` apart.
void sum_block(Gemm<float> p, Interval depth, Interval cols, float* sums, int64_t stride) {
  p.n = cols.size();
  p.k = depth.size();
  p.a = p.a.from(0, depth.begin);
  p.b = p.b.from(depth.begin, cols.begin);
  p.ldc = stride;
  if (p.packed_b.data) p.packed_b = p.packed_b.from(depth.begin, cols.begin);
  HWY_DYNAMIC_DISPATCH(sum_row)(p, sums);
}

void finish(const Gemm<float>& p, int64_t row, Interval cols, float* sums) {
  float* const c = p.c + row * p.ldc + cols.begin;
  const int64_t count = cols.size();
  const float alpha = p.alpha;
  for (int64_t j = 0; alpha != 1 && j < count; ++j) sums[j] *= alpha;
  for (int64_t j = 0; p.bias && j < count; ++j) sums[j] += p.bias[cols.begin + j];
  for (int64_t j = 0; p.accumulate && j < count; ++j) sums[j] += c[j];
  std::copy_n(sums, count, c);
  p.epilogue({row, row + 1}, cols);
}

// For one row.
void share_columns(const Gemm<float>& p, int64_t pieces) {
  const int64_t quantum = p.packed_b.data ? p.packed_b.width : kWidestVector;
  const auto multiply = [&](int64_t begin, int64_t end) {
    alignas(kAlignment) float sums[kMostCols];
    for (int64_t piece = begin; piece < end; ++piece) {
      for (Interval left = share_of(piece, pieces, p.n, quantum); left.size() > 0;) {
        const int64_t end_of_block = std::min(left.end, left.begin + kMostCols / quantum * quantum);
        const Interval cols = {std::exchange(left.begin, end_of_block), end_of_block};
        sum_block(p, {0, p.k}, cols, sums, kMostCols);
        finish(p, 0, cols, sums);
      }
    }
  };
  pieces == 1 ? multiply(0, 1) : balanced_for(pieces, 1, multiply);
}

// Each piece reads whole rows of b, and has sums of its own.
void share_depth(const Gemm<float>& p, int64_t pieces) {
  const int64_t stride = skewed<float>(round_up(p.n, kWidestVector)), size = p.m * stride;
  const Scratch<float> sums(pieces * size);
  balanced_for(pieces, 1, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      sum_block(p, share_of(piece, pieces, p.k), {0, p.n}, &sums[piece * size], stride);
    }
  });
  parallel_for(p.m, ceil_div(kThreadElements, pieces * p.n), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      float* const total = &sums[row * stride];
      for (int64_t piece = 1; piece < pieces; ++piece) {
        for (int64_t j = 0; j < p.n; ++j) total[j] += total[piece * size + j];
      }
      finish(p, row, {0, p.n}, total);
    }
  });
}

// A b beyond the L2 cache, whose rows are whole steps of the kernel, and deep enough for every
// thread to repay sums of its own.
bool suits_few_rows(const Gemm<float>& p) {
  constexpr int64_t kLeastCols = 128, kDepthPerRow = 8;
  constexpr int64_t kRowsPerCache = 3;  // more rows gain only if b is likely to be in no cache
  return p.m <= kMostThinRows && !p.packed_b.data && p.b.col_stride == 1 && p.n >= kLeastCols &&
         p.n <= kMostCols && p.n % kWidestVector == 0 &&
         p.n * p.k * int64_t{sizeof(float)} > l2_cache_bytes() * ceil_div(p.m, kRowsPerCache) &&
         p.k >= num_threads() * p.m * kDepthPerRow && HWY_DYNAMIC_DISPATCH(takes_few_rows)();
}

}  // namespace

bool suits_row_product(const Gemm<float>& p) {
  constexpr int64_t kLeastRun = 32, kLeastRuns = 4;
  if (p.m > 1) return suits_few_rows(p);
  if (p.a.col_stride != 1) return false;
  if (p.packed_b.data) return true;
  if (p.b.row_stride == 1) return p.k >= kLeastRun && p.n >= kLeastRuns;
  return p.b.col_stride == 1 && p.n >= kLeastRun;
}

void multiply_row(const Gemm<float>& p) {
  constexpr int64_t kMostPieces = 8, kLeastDepth = 32;  // for a thread, and of a piece
  if (p.m > 1) return share_depth(p, num_threads());
  const int64_t elements = p.n * p.k;
  const int64_t threads = std::min<int64_t>(num_threads(), elements / kThreadElements);
  if (threads <= 1) return share_columns(p, 1);
  const int64_t pieces =
      threads * std::clamp<int64_t>(elements / (threads * kPieceElements), 1, kMostPieces);
  const bool reads_rows = !p.packed_b.data && p.b.row_stride != 1;
  if (reads_rows && p.n <= kMostCols && p.k >= pieces * kLeastDepth) return share_depth(p, pieces);
  share_columns(p, reads_rows ? threads : pieces);
}

}  // namespace sculler::cpu
#endif
