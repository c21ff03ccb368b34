#include "backends/cpu/reduction/folds.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduction/simd_folds.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

using V = Vec<float>;
constexpr Tag<float> kTag;
constexpr int64_t kWidth = kLanes<float>;
// Independent totals, enough to hide the latency of an addition.
constexpr int kChains = 4;

struct Sum {
  static HWY_INLINE V identity() { return hn::Zero(kTag); }
  static HWY_INLINE V combine(V x, V y) { return hn::Add(x, y); }
  static HWY_INLINE float of_lanes(V x) { return hn::ReduceSum(kTag, x); }
};

template <bool kIsMax>
struct Extreme {
  static HWY_INLINE V identity() { return kIsMax ? hn::Neg(hn::Inf(kTag)) : hn::Inf(kTag); }
  static HWY_INLINE V combine(V x, V y) {
    return hn::IfThenElse(hn::Or(kIsMax ? hn::Gt(y, x) : hn::Lt(y, x), hn::IsNaN(y)), y, x);
  }
  static HWY_INLINE float of_lanes(V x) {
    if (!hn::AllFalse(kTag, hn::IsNaN(x))) return hn::GetLane(hn::NaN(kTag));
    return kIsMax ? hn::ReduceMax(kTag, x) : hn::ReduceMin(kTag, x);
  }
};

template <class Op>
void each_row(const void* matrix, int64_t row_stride, int64_t rows, int64_t cols, void* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* values = static_cast<const float*>(matrix) + row * row_stride;
    V totals[kChains];
    SCULLER_UNROLL for (V& total : totals) total = Op::identity();
    int64_t col = 0;
    for (; col + kChains * kWidth <= cols; col += kChains * kWidth) {
      SCULLER_UNROLL for (int i = 0; i < kChains; ++i) {
        totals[i] = Op::combine(totals[i], hn::LoadU(kTag, values + col + i * kWidth));
      }
    }
    V total = Op::combine(Op::combine(totals[0], totals[1]), Op::combine(totals[2], totals[3]));
    for (; col + kWidth <= cols; col += kWidth) {
      total = Op::combine(total, hn::LoadU(kTag, values + col));
    }
    if (col < cols) {
      total = Op::combine(total, hn::LoadNOr(Op::identity(), kTag, values + col, cols - col));
    }
    static_cast<float*>(out)[row] = Op::of_lanes(total);
  }
}

template <class Op, int kVectors>
HWY_INLINE void fold_columns(const float* values, int64_t row_stride, int64_t rows, bool accumulate,
                             float* out) {
  V totals[kVectors];
  SCULLER_UNROLL for (int i = 0; i < kVectors; ++i) {
    totals[i] = accumulate ? hn::LoadU(kTag, out + i * kWidth) : Op::identity();
  }
  for (int64_t row = 0; row < rows; ++row) {
    SCULLER_UNROLL for (int i = 0; i < kVectors; ++i) {
      totals[i] = Op::combine(totals[i], hn::LoadU(kTag, values + row * row_stride + i * kWidth));
    }
  }
  SCULLER_UNROLL for (int i = 0; i < kVectors; ++i) hn::StoreU(totals[i], kTag, out + i * kWidth);
}

template <class Op>
void each_column(const void* matrix, int64_t row_stride, int64_t rows, int64_t cols,
                 bool accumulate, void* out) {
  const auto* values = static_cast<const float*>(matrix);
  auto* totals = static_cast<float*>(out);
  int64_t col = 0;
  for (; col + kChains * kWidth <= cols; col += kChains * kWidth) {
    fold_columns<Op, kChains>(values + col, row_stride, rows, accumulate, totals + col);
  }
  for (; col + kWidth <= cols; col += kWidth) {
    fold_columns<Op, 1>(values + col, row_stride, rows, accumulate, totals + col);
  }
  if (col == cols) return;
  const size_t rest = cols - col;
  V total = accumulate ? hn::LoadN(kTag, totals + col, rest) : Op::identity();
  // A partial load is slow, so a row takes a whole vector wherever that ends within the matrix.
  const int64_t end = (rows - 1) * row_stride + cols;
  int64_t row = 0;
  for (; row_stride > 0 && row * row_stride + col + kWidth <= end; ++row) {
    total = Op::combine(total, hn::LoadU(kTag, values + row * row_stride + col));
  }
  for (; row < rows; ++row) {
    total = Op::combine(total, hn::LoadN(kTag, values + row * row_stride + col, rest));
  }
  hn::StoreN(total, kTag, totals + col, rest);
}

template <class Op>
constexpr Fold kFold = {each_row<Op>, each_column<Op>, DType::kFloat32};

const Fold* fold_of(FoldKind kind) {
  if (kind == FoldKind::kSum) return &kFold<Sum>;
  return kind == FoldKind::kMax ? &kFold<Extreme<true>> : &kFold<Extreme<false>>;
}

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(fold_of);

const Fold& simd_fold(FoldKind kind) { return *HWY_DYNAMIC_DISPATCH(fold_of)(kind); }

}  // namespace sculler::cpu
#endif
