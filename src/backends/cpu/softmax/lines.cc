#include "backends/cpu/softmax/lines.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/softmax/lines.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/vectors-inl.h"
#include "backends/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

using V = Vec<float>;
constexpr Tag<float> d;
constexpr int64_t kStep = kLanes<float>;
constexpr float kLowest = -std::numeric_limits<float>::infinity();

// A vector's place in a line. Lanes past the end read as `fill`.
struct Whole {
  int64_t offset;

  HWY_INLINE V load(const float* x, float /*fill*/ = 0) const { return hn::LoadU(d, x + offset); }
  HWY_INLINE void store(V v, float* x) const { hn::StoreU(v, d, x + offset); }
};

struct Partial {
  int64_t offset;
  size_t lanes;

  HWY_INLINE V load(const float* x, float fill = 0) const {
    return hn::LoadNOr(hn::Set(d, fill), d, x + offset, lanes);
  }
  HWY_INLINE void store(V v, float* x) const { hn::StoreN(v, d, x + offset, lanes); }
};

// One line along the vectors: its lanes must be combined at the end.
struct Row {
  int64_t length;

  template <class Body>
  HWY_INLINE void each(const Body& body) const {
    int64_t i = 0;
    for (; i + kStep <= length; i += kStep) body(Whole{i});
    if (i < length) body(Partial{i, static_cast<size_t>(length - i)});
  }
  static HWY_INLINE V summed(V v) { return hn::SumOfLanes(d, v); }
  static HWY_INLINE V greatest(V v) { return hn::MaxOfLanes(d, v); }
};

// A line in each lane.
struct Columns {
  int64_t length;
  int64_t stride;
  size_t lanes;

  template <class Body>
  HWY_INLINE void each(const Body& body) const {
    if (lanes == kStep) {
      for (int64_t i = 0; i < length; ++i) body(Whole{i * stride});
    } else {
      for (int64_t i = 0; i < length; ++i) body(Partial{i * stride, lanes});
    }
  }
  static HWY_INLINE V summed(V v) { return v; }
  static HWY_INLINE V greatest(V v) { return v; }
};

// Calls `body(line, offset of its first element)`.
template <class Body>
HWY_INLINE void for_lines(Lines lines, const Body& body) {
  if (lines.stride == 1) {
    for (int64_t i = 0; i < lines.count; ++i) body(Row{lines.length}, i * lines.length);
    return;
  }
  for (int64_t i = 0; i < lines.count; i += kStep) {
    const size_t lanes = std::min(kStep, lines.count - i);
    body(Columns{lines.length, lines.stride, lanes}, i);
  }
}

// It may miss a NaN, which the sum of exponentials then finds.
template <class Line>
HWY_INLINE V largest_of(Line line, const float* x) {
  V largest = hn::Set(d, kLowest);
  line.each([&](auto at) HWY_ATTR { largest = hn::Max(largest, at.load(x, kLowest)); });
  return line.greatest(largest);
}

// Adds up `term(place)` in runs, so that a long line's late terms are not rounded away.
template <class Line, class Term>
HWY_INLINE V sum_over(Line line, const Term& term) {
  constexpr int kRun = 256;
  V total = hn::Zero(d);
  V run = hn::Zero(d);
  int left = kRun;
  line.each([&](auto at) HWY_ATTR {
    run = hn::Add(run, term(at));
    if (HWY_LIKELY(--left > 0)) return;
    total = hn::Add(total, run);
    run = hn::Zero(d);
    left = kRun;
  });
  return line.summed(hn::Add(total, run));
}

// The sum of exp(x - shift), whose terms go to `terms`.
template <class Line>
HWY_INLINE V sum_of_exp(Line line, const float* x, V shift, float* terms) {
  return sum_over(line, [=](auto at) HWY_ATTR {
    const V term = Exp(d, hn::Sub(at.load(x, kLowest), shift));
    at.store(term, terms);
    return term;
  });
}

// The sum of exp(x - largest), less 1. The ones are counted apart, since small terms that are added
// to them are rounded away.
template <class Line>
HWY_INLINE V excess_of_exp(Line line, const float* x, V largest) {
  const Tag<int32_t> d_counts;
  auto ones = hn::Zero(d_counts);
  const V others = sum_over(line, [&](auto at) HWY_ATTR {
    const V gap = hn::Sub(at.load(x, kLowest), largest);
    const auto is_largest = hn::Eq(gap, hn::Zero(d));
    ones = hn::Sub(ones, hn::BitCast(d_counts, hn::VecFromMask(d, is_largest)));
    return hn::IfThenZeroElse(is_largest, Exp(d, gap));
  });
  // A subnormal sum has lost its digits, and would slow down whatever reads the result.
  const auto is_subnormal = hn::Lt(others, hn::Set(d, std::numeric_limits<float>::min()));
  return hn::Add(hn::IfThenZeroElse(is_subnormal, others),
                 hn::Sub(line.summed(hn::ConvertTo(d, ones)), hn::Set(d, 1)));
}

void softmax(Lines lines, const float* xs, float* outs) {
  for_lines(lines, [=](auto line, int64_t first) HWY_ATTR {
    const float* const x = xs + first;
    float* const out = outs + first;
    const V scale = hn::Div(hn::Set(d, 1), sum_of_exp(line, x, largest_of(line, x), out));
    line.each([=](auto at) HWY_ATTR { at.store(hn::Mul(at.load(out), scale), out); });
  });
}

void log_softmax(Lines lines, const float* xs, float* outs) {
  for_lines(lines, [=](auto line, int64_t first) HWY_ATTR {
    const float* const x = xs + first;
    const V largest = largest_of(line, x);
    const V log_total = (Log1p)(d, excess_of_exp(line, x, largest));
    line.each([=](auto at) HWY_ATTR {
      at.store(hn::Sub(hn::Sub(at.load(x), largest), log_total), outs + first);
    });
  });
}

void softmax_backward(Lines lines, const float* gs, const float* outs, float* slopes) {
  for_lines(lines, [=](auto line, int64_t first) HWY_ATTR {
    const float* const g = gs + first;
    const float* const out = outs + first;
    const V expected =
        sum_over(line, [=](auto at) HWY_ATTR { return hn::Mul(at.load(g), at.load(out)); });
    line.each([=](auto at) HWY_ATTR {
      at.store(hn::Mul(at.load(out), hn::Sub(at.load(g), expected)), slopes + first);
    });
  });
}

void log_softmax_backward(Lines lines, const float* gs, const float* outs, float* slopes) {
  for_lines(lines, [=](auto line, int64_t first) HWY_ATTR {
    const float* const g = gs + first;
    const V total = sum_over(line, [=](auto at) HWY_ATTR { return at.load(g); });
    line.each([=](auto at) HWY_ATTR {
      at.store(hn::NegMulAdd(Exp(d, at.load(outs + first)), total, at.load(g)), slopes + first);
    });
  });
}

float entropy(const float* logits, int64_t classes, int64_t label, float smoothing) {
  const Row row{classes};
  const V shift = largest_of(row, logits);
  const float largest = hn::GetLane(shift);
  float shortfall = largest - logits[label];
  if (smoothing != 0) {
    const V gaps =
        sum_over(row, [=](auto at) HWY_ATTR { return hn::Sub(shift, at.load(logits, largest)); });
    shortfall =
        (1 - smoothing) * shortfall + smoothing * hn::GetLane(gaps) / static_cast<float>(classes);
  }
  return shortfall + std::log1p(hn::GetLane(excess_of_exp(row, logits, shift)));
}

void entropy_backward(const float* logits, int64_t classes, int64_t label, float smoothing,
                      float scale, float* slopes) {
  const Row row{classes};
  const V total = sum_of_exp(row, logits, largest_of(row, logits), slopes);
  const float share = smoothing / static_cast<float>(classes);
  const float own = (slopes[label] / hn::GetLane(total) - (1 - smoothing + share)) * scale;
  const V factor = hn::Div(hn::Set(d, scale), total);
  row.each([=](auto at) HWY_ATTR {
    at.store(hn::MulSub(at.load(slopes), factor, hn::Set(d, share * scale)), slopes);
  });
  slopes[label] = own;
}

// Subtracting minus infinity would turn a row that is all masked into NaN.
HWY_INLINE float shift_for(float largest) { return largest == kLowest ? 0 : largest; }

// exp(x) for x <= 0 or NaN, in half the instructions of Exp. Subnormal results are 0.
HWY_INLINE V decay(V x) {
  using math_detail::kRounder, math_detail::Polynomial;
  const V log2_e = hn::Set(d, 1.44269504F), biased_rounder = hn::Set(d, kRounder + 127);
  const V rounded = hn::MulAdd(x, log2_e, biased_rounder);
  const V r = hn::MulAdd(x, log2_e, hn::Sub(biased_rounder, rounded));
  const V scale = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(Tag<int32_t>(), rounded)));
  // In pairs of terms, since a loop of these waits on its longest chain.
  const V square = hn::Mul(r, r);
  const V high = hn::MulAdd(Polynomial(d, r, 0.00132647387F, 0.00967151667F), square,
                            Polynomial(d, r, 0.0555073375F, 0.24022242F));
  const V power = hn::MulAdd(high, square, Polynomial(d, r, 0.693146978F, 1.0F));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -87.0F)), hn::Mul(scale, power));
}

// Fills each row's last vector with `fill`, and returns the rows' length in whole vectors.
HWY_INLINE int64_t pad_rows(ScoreTile tile, float fill) {
  const int64_t last = tile.cols / kStep * kStep;
  if (last == tile.cols) return last;
  const auto is_inside = hn::FirstN(d, tile.cols - last);
  for (int64_t i = 0; i < tile.rows; ++i) {
    float* const at = tile.row(i) + last;
    hn::StoreU(hn::IfThenElse(is_inside, hn::LoadU(d, at), hn::Set(d, fill)), d, at);
  }
  return last + kStep;
}

// Each pass covers all rows, so that one row's reduction does not hold up its exponentials.
void accumulate(ScoreTile scores, Normalizers normalizers, float* decays) {
  const int64_t length = pad_rows(scores, kLowest);
  for (int64_t i = 0; i < scores.rows; ++i) {
    const float* const row = scores.row(i);
    const float earlier = normalizers.largest[i];
    // From both ends, as two chains.
    V front = hn::Set(d, earlier), back = front;
    for (int64_t j = 0, k = length - kStep; j <= k; j += kStep, k -= kStep) {
      front = hn::Max(front, hn::LoadU(d, row + j));
      back = hn::Max(back, hn::LoadU(d, row + k));
    }
    const float largest = std::max(earlier, hn::ReduceMax(d, hn::Max(front, back)));
    normalizers.largest[i] = largest;
    decays[i] = earlier - shift_for(largest);
  }
  Row{scores.rows}.each([=](auto at) HWY_ATTR { at.store(decay(at.load(decays)), decays); });
  for (int64_t i = 0; i < scores.rows; ++i) {
    float* const row = scores.row(i);
    const V shift = hn::Set(d, shift_for(normalizers.largest[i]));
    V added = hn::Zero(d);
    for (int64_t j = 0; j < length; j += kStep) {
      const V term = decay(hn::Sub(hn::LoadU(d, row + j), shift));
      hn::StoreU(term, d, row + j);
      added = hn::Add(added, term);
    }
    normalizers.total[i] = normalizers.total[i] * decays[i] + hn::ReduceSum(d, added);
  }
}

void differentiate(ScoreTile scores, Normalizers normalizers, const float* expected,
                   float* gradients) {
  const int64_t length = pad_rows(scores, kLowest);
  pad_rows({gradients, scores.rows, scores.cols, scores.stride}, 0);
  for (int64_t i = 0; i < scores.rows; ++i) {
    float* const score = scores.row(i);
    float* const gradient = gradients + i * scores.stride;
    const float total = normalizers.total[i];
    const V shift = hn::Set(d, shift_for(normalizers.largest[i]));
    const V scale = hn::Set(d, total == 0 ? 0 : 1 / total);
    const V mean = hn::Set(d, expected[i]);
    for (int64_t j = 0; j < length; j += kStep) {
      const V probability = hn::Mul(decay(hn::Sub(hn::LoadU(d, score + j), shift)), scale);
      hn::StoreU(probability, d, score + j);
      hn::StoreU(hn::Mul(probability, hn::Sub(hn::LoadU(d, gradient + j), mean)), d, gradient + j);
    }
  }
}

void scale_rows(float* data, int64_t rows, int64_t cols, int64_t stride, const float* factors) {
  for (int64_t i = 0; i < rows; ++i) {
    float* const row = data + i * stride;
    const V factor = hn::Set(d, factors[i]);
    Row{cols}.each([=](auto at) HWY_ATTR { at.store(hn::Mul(at.load(row), factor), row); });
  }
}

void to_additive(const bool* allowed, int64_t count, float* scores) {
  const hn::Rebind<uint8_t, Tag<float>> d_bytes;
  const Tag<uint32_t> d_words;
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    const auto bytes = hn::LoadU(d_bytes, reinterpret_cast<const uint8_t*>(allowed + i));
    const auto is_masked = hn::Eq(hn::PromoteTo(d_words, bytes), hn::Zero(d_words));
    hn::StoreU(hn::IfThenElseZero(hn::RebindMask(d, is_masked), hn::Set(d, kLowest)), d,
               scores + i);
  }
  for (; i < count; ++i) scores[i] = allowed[i] ? 0 : kLowest;
}

constexpr LineKernels kTable = {
    softmax,          log_softmax, softmax_backward, log_softmax_backward, entropy,
    entropy_backward, accumulate,  differentiate,    scale_rows,           to_additive};

const LineKernels* table() { return &kTable; }

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(table);

const LineKernels& line_kernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace sculler::cpu
#endif
