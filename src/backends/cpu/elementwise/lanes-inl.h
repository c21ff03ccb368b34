// float32 vectors with the operators and functions that ops/formulas-inl.h is written in.
#if defined(SCULLER_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SCULLER_LANES_INL_H_
#undef SCULLER_LANES_INL_H_
#else
#define SCULLER_LANES_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>

#include "backends/cpu/elementwise/scalar_math.h"
#include "backends/cpu/simd_math-inl.h"
#include "sculler/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE::lanes {

using Tag = hn::ScalableTag<float>;
inline constexpr int64_t kLanes = hn::MaxLanes(Tag());

// With kWhole, loads and stores ignore `count` and take every lane.
template <bool kWhole, class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const void* data, int64_t first, int64_t count) {
  const auto* from = static_cast<const hn::TFromD<D>*>(data) + first;
  return kWhole ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

template <bool kWhole, class D>
HWY_INLINE void store_lanes(hn::Vec<D> v, D d, void* data, int64_t first, int64_t count) {
  auto* to = static_cast<hn::TFromD<D>*>(data) + first;
  kWhole ? hn::StoreU(v, d, to) : hn::StoreN(v, d, to, count);
}

struct Reals {
  static constexpr DType kDType = DType::kFloat32;

  HWY_INLINE Reals(hn::Vec<Tag> values) : v(values) {}
  HWY_INLINE Reals(double constant) : v(hn::Set(Tag(), static_cast<float>(constant))) {}

  template <bool kWhole>
  static HWY_INLINE Reals load(const void* data, int64_t first, int64_t count) {
    return load_lanes<kWhole>(Tag(), data, first, count);
  }
  template <bool kWhole>
  HWY_INLINE void store(void* data, int64_t first, int64_t count) const {
    store_lanes<kWhole>(v, Tag(), data, first, count);
  }

  hn::Vec<Tag> v;
};

struct Truths {
  static constexpr DType kDType = DType::kBool;
  using Bytes = hn::Rebind<uint8_t, Tag>;
  using Words = hn::RebindToSigned<Tag>;

  template <bool kWhole>
  static HWY_INLINE Truths load(const void* data, int64_t first, int64_t count) {
    const auto words = hn::PromoteTo(Words(), load_lanes<kWhole>(Bytes(), data, first, count));
    return {hn::RebindMask(Tag(), hn::Gt(words, hn::Zero(Words())))};
  }
  template <bool kWhole>
  HWY_INLINE void store(void* data, int64_t first, int64_t count) const {
    const auto words = hn::IfThenElseZero(hn::RebindMask(Words(), mask), hn::Set(Words(), 1));
    store_lanes<kWhole>(hn::DemoteTo(Bytes(), words), Bytes(), data, first, count);
  }

  hn::Mask<Tag> mask;
};

HWY_INLINE Reals operator-(Reals x) { return hn::Neg(x.v); }
HWY_INLINE Reals operator+(Reals x, Reals y) { return hn::Add(x.v, y.v); }
HWY_INLINE Reals operator-(Reals x, Reals y) { return hn::Sub(x.v, y.v); }
HWY_INLINE Reals operator*(Reals x, Reals y) { return hn::Mul(x.v, y.v); }
HWY_INLINE Reals operator/(Reals x, Reals y) { return hn::Div(x.v, y.v); }

HWY_INLINE Truths operator==(Reals x, Reals y) { return {hn::Eq(x.v, y.v)}; }
// Highway's Ne is false for NaN on some instruction sets.
HWY_INLINE Truths operator!=(Reals x, Reals y) { return {hn::Not(hn::Eq(x.v, y.v))}; }
HWY_INLINE Truths operator<(Reals x, Reals y) { return {hn::Lt(x.v, y.v)}; }
HWY_INLINE Truths operator<=(Reals x, Reals y) { return {hn::Le(x.v, y.v)}; }
HWY_INLINE Truths operator>(Reals x, Reals y) { return {hn::Gt(x.v, y.v)}; }
HWY_INLINE Truths operator>=(Reals x, Reals y) { return {hn::Ge(x.v, y.v)}; }
HWY_INLINE Truths operator&(Truths a, Truths b) { return {hn::And(a.mask, b.mask)}; }
HWY_INLINE Truths operator|(Truths a, Truths b) { return {hn::Or(a.mask, b.mask)}; }

HWY_INLINE Reals where(Truths condition, Reals x, Reals y) {
  return hn::IfThenElse(condition.mask, x.v, y.v);
}
HWY_INLINE Truths isnan(Reals x) { return {hn::IsNaN(x.v)}; }
HWY_INLINE Truths isinf(Reals x) { return {hn::IsInf(x.v)}; }
HWY_INLINE Truths isfinite(Reals x) { return {hn::IsFinite(x.v)}; }

HWY_INLINE Reals abs(Reals x) { return hn::Abs(x.v); }
// Without SSE4, Highway's rounding loses the sign of a zero.
HWY_INLINE Reals floor(Reals x) { return hn::CopySign(hn::Floor(x.v), x.v); }
HWY_INLINE Reals ceil(Reals x) { return hn::CopySign(hn::Ceil(x.v), x.v); }
HWY_INLINE Reals trunc(Reals x) { return hn::Trunc(x.v); }
HWY_INLINE Reals round(Reals x) { return hn::CopySign(hn::Round(x.v), x.v); }
HWY_INLINE Reals sqrt(Reals x) { return hn::Sqrt(x.v); }
HWY_INLINE Reals exp(Reals x) { return HWY_NAMESPACE::Exp(Tag(), x.v); }
HWY_INLINE Reals expm1(Reals x) { return HWY_NAMESPACE::Expm1(Tag(), x.v); }
HWY_INLINE Reals log(Reals x) { return HWY_NAMESPACE::Log(Tag(), x.v); }
HWY_INLINE Reals log1p(Reals x) { return HWY_NAMESPACE::Log1p(Tag(), x.v); }
HWY_INLINE Reals tanh(Reals x) { return HWY_NAMESPACE::Tanh(Tag(), x.v); }
HWY_INLINE Reals erf(Reals x) { return HWY_NAMESPACE::Erf(Tag(), x.v); }
HWY_INLINE Reals sigmoid_divisor(Reals x) { return SigmoidDivisor(Tag(), x.v); }
HWY_INLINE Reals normal_cdf(Reals x) { return NormalCdf(Tag(), x.v); }
HWY_INLINE Reals normal_pdf(Reals x) { return NormalPdf(Tag(), x.v); }

// `fast` where `is_covered`. The other lanes, which should be rare, go one by one through `exact`.
HWY_INLINE Reals completed(Truths is_covered, Reals fast, double (*exact)(double, double), Reals x,
                           Reals y) {
  if (HWY_LIKELY(hn::AllTrue(Tag(), is_covered.mask))) return fast;
  float xs[kLanes];
  float ys[kLanes];
  hn::StoreU(x.v, Tag(), xs);
  hn::StoreU(y.v, Tag(), ys);
  for (int64_t i = 0; i < kLanes; ++i) xs[i] = static_cast<float>(exact(xs[i], ys[i]));
  return where(is_covered, fast, hn::LoadU(Tag(), xs));
}

// Python's division. One fused operation gives the exact remainder of a quotient that is small.
template <bool kGivesRemainder>
HWY_INLINE Reals divide_down(Reals x, Reals y) {
  const Reals quotient = trunc(x / y);
  const Reals rest = hn::NegMulAdd(quotient.v, y.v, x.v);
  const Truths overshoots = ((rest < 0.0) & (y > 0.0)) | ((rest > 0.0) & (y < 0.0));
  const Truths is_covered = (abs(quotient) < (HWY_NATIVE_FMA ? 0x1p23 : 0.0)) & isfinite(y);
  if constexpr (kGivesRemainder) {
    const Reals fast = hn::CopySign(where(overshoots, rest + y, rest).v, y.v);
    return completed(is_covered, fast, scalar::remainder, x, y);
  } else {
    const Reals fast = where(overshoots, quotient - 1.0, quotient);
    return completed(is_covered, fast, scalar::floor_divide, x, y);
  }
}

// Highway's sine and cosine are accurate up to here.
inline constexpr double kLargestAngle = 39000;

HWY_INLINE Reals sin(Reals x) {
  const auto exact = [](double angle, double) { return std::sin(angle); };
  const Reals fast = where(x == 0.0, x, hn::Sin(Tag(), x.v));
  return completed(abs(x) <= kLargestAngle, fast, exact, x, x);
}

HWY_INLINE Reals cos(Reals x) {
  const auto exact = [](double angle, double) { return std::cos(angle); };
  return completed(abs(x) <= kLargestAngle, hn::Cos(Tag(), x.v), exact, x, x);
}

// exp(y log x), in float64 because the exponential magnifies the logarithm's error.
HWY_INLINE Reals pow(Reals x, Reals y) {
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  const Truths is_regular = (x > 0.0) & isfinite(x);
  float xs[kLanes];
  float ys[kLanes];
  hn::StoreU(where(is_regular, x, 1.0).v, Tag(), xs);
  hn::StoreU(y.v, Tag(), ys);
  for (size_t i = 0; i < kLanes; i += hn::Lanes(wide)) {
    const auto logarithm = hn::Log(wide, hn::PromoteTo(wide, hn::LoadU(narrow, xs + i)));
    const auto exponent = hn::Mul(logarithm, hn::PromoteTo(wide, hn::LoadU(narrow, ys + i)));
    const auto bounded = hn::Clamp(exponent, hn::Set(wide, -110.0), hn::Set(wide, 90.0));
    hn::StoreU(hn::DemoteTo(narrow, hn::Exp(wide, bounded)), narrow, xs + i);
  }
  // Zeros are common in data, and in the lanes past the end of it.
  const Truths is_zero = {
      hn::RebindMask(Tag(), hn::Eq(hn::BitCast(Truths::Words(), x.v), hn::Zero(Truths::Words())))};
  const Reals fast = where(is_zero & (y > 0.0), 0.0, hn::LoadU(Tag(), xs));
  const auto exact = [](double base, double power) { return std::pow(base, power); };
  return completed((is_regular & isfinite(y)) | (is_zero & (y >= 0.0)), fast, exact, x, y);
}

}  // namespace sculler::cpu::HWY_NAMESPACE::lanes
HWY_AFTER_NAMESPACE();

#endif
