// float32 functions of vectors, within 2 ulp or so for every input: NaN, infinities and subnormals
// too. A lane's result never depends on the other lanes.
//
// There is no include guard: include this inside a namespace that declares HasScaleInstruction,
// AtMost, AtLeast and `hn`, which is Highway for the kernels and a recorder of instructions for the
// code generator.

namespace math_detail {

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

// Horner's rule, highest power first.
template <class D, class V, class... Floats>
HWY_INLINE V Polynomial(D d, V x, float highest, Floats... rest) {
  V sum = hn::Set(d, highest);
  ((sum = hn::MulAdd(sum, x, hn::Set(d, rest))), ...);
  return sum;
}

// Adding this rounds to an integer, which then lies in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

// Splits x into n ln 2 + r, sets `rounded` to n + kRounder, and returns exp(r) - 1.
template <class D, class V>
HWY_INLINE V ReducedExpm1(D d, V x, V& rounded) {
  rounded = hn::MulAdd(x, hn::Set(d, 1.44269504F), hn::Set(d, kRounder));
  const V n = hn::Sub(rounded, hn::Set(d, kRounder));
  const V r = hn::NegMulAdd(n, hn::Set(d, kLn2Low), hn::NegMulAdd(n, hn::Set(d, kLn2High), x));
  const V tail =
      Polynomial(d, r, 0.00139504055F, 0.00836882152F, 0.041666208F, 0.166665196F, 0.500000009F);
  return hn::MulAdd(hn::Mul(r, r), tail, r);
}

// 2^n for n from -126 to 127. Only the low bits of n count.
template <class D, class VI>
HWY_INLINE hn::Vec<D> PowerOfTwo(D d, VI n) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::Add(n, hn::Set(hn::RebindToSigned<D>(), 127))));
}

// exp(x) for |x| < 87, or NaN.
template <class D, class V>
HWY_INLINE V ModerateExp(D d, V x) {
  V rounded;
  const V fraction = ReducedExpm1(d, x, rounded);
  const V scale = PowerOfTwo(d, hn::BitCast(hn::RebindToSigned<D>(), rounded));
  return hn::MulAdd(fraction, scale, scale);
}

// 2^x for x <= 0, with 0 in place of subnormal results. NaN gives any value.
template <class D, class V>
HWY_INLINE V DecayingExp2(D d, V x) {
  const V bounded = hn::Max(x, hn::Set(d, -127.0F));
  const V biased_rounder = hn::Set(d, kRounder + 127);
  const V rounded = hn::Add(bounded, biased_rounder);
  const V r = hn::Sub(bounded, hn::Sub(rounded, biased_rounder));
  const V scale = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<D>(), rounded)));
  return hn::Mul(scale, Polynomial(d, r, 0.00132647387F, 0.00967151667F, 0.0555073375F, 0.24022242F,
                                   0.693146978F, 1.0F));
}

}  // namespace math_detail

template <class D, class V>
HWY_INLINE V Exp(D d, V x) {
  using namespace math_detail;
  // Lanes that give 0 skip the arithmetic: underflow is very slow on some processors.
  const auto vanishes = hn::Lt(x, hn::Set(d, -103.98F));
  V rounded;
  const V fraction = ReducedExpm1(d, hn::IfThenZeroElse(vanishes, AtMost(d, x, 89.0F)), rounded);
  const V mantissa = hn::Add(fraction, hn::Set(d, 1.0F));
  if (HasScaleInstruction(d)) {
    const V n = hn::Sub(rounded, hn::Set(d, kRounder));
    return hn::IfThenZeroElse(vanishes, hn::MulByFloorPow2(mantissa, n));
  }
  // In two steps, since 2^n itself may be out of range.
  const hn::RebindToSigned<D> di;
  const auto n = hn::Sub(hn::BitCast(di, rounded), hn::BitCast(di, hn::Set(d, kRounder)));
  const auto half = hn::ShiftRight<1>(n);
  const V scaled = hn::Mul(hn::Mul(mantissa, PowerOfTwo(d, half)), PowerOfTwo(d, hn::Sub(n, half)));
  return hn::IfThenZeroElse(vanishes, scaled);
}

template <class D, class V>
HWY_INLINE V Expm1(D d, V x) {
  using namespace math_detail;
  const hn::RebindToSigned<D> di;
  V rounded;
  const V bounded = AtMost(d, AtLeast(d, x, -30.0F), 89.0F);
  const V fraction = ReducedExpm1(d, bounded, rounded);
  // Half of the result comes first, since 2^n itself may overflow.
  const V scale = PowerOfTwo(d, hn::Sub(hn::BitCast(di, rounded), hn::Set(di, 1)));
  const V half = hn::MulAdd(scale, fraction, hn::Sub(scale, hn::Set(d, 0.5F)));
  const auto is_small = hn::Eq(rounded, hn::Set(d, kRounder));
  return hn::CopySign(hn::IfThenElse(is_small, fraction, hn::Add(half, half)), x);
}

template <class D, class V>
HWY_INLINE V Log(D d, V x) {
  using namespace math_detail;
  const hn::RebindToSigned<D> di;
  const auto is_subnormal = hn::Lt(x, hn::Set(d, 0x1p-126F));
  const V normal = hn::IfThenElse(is_subnormal, hn::Mul(x, hn::Set(d, 0x1p23F)), x);
  // x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const auto bits = hn::BitCast(di, normal);
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(di, hn::Set(d, 0.70710678F))));
  const V f = hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(exponent))), hn::Set(d, 1.0F));
  const V n =
      hn::Sub(hn::ConvertTo(d, exponent), hn::IfThenElseZero(is_subnormal, hn::Set(d, 23.0F)));
  // log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 - ...).
  const V s = hn::Div(f, hn::Add(f, hn::Set(d, 2.0F)));
  const V z = hn::Mul(s, s);
  const V tail = hn::NegMulAdd(z, Polynomial(d, z, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3), f);
  const V low = hn::NegMulAdd(s, tail, hn::Mul(n, hn::Set(d, kLn2Low)));
  const V result = hn::MulAdd(n, hn::Set(d, kLn2High), hn::Add(f, low));
  const V outside = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)), hn::NaN(d));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), hn::IfThenElse(hn::Eq(x, hn::Inf(d)), x, result),
                        outside);
}

template <class D, class V>
HWY_INLINE V Log1p(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V sum = hn::Add(x, one);
  // What the sum lost to rounding, times the slope.
  const V correction = hn::Div(hn::Sub(x, hn::Sub(sum, one)), sum);
  // The parentheses rule out Highway's own Log.
  const V result = hn::Add((Log)(d, sum), hn::IfThenZeroElse(hn::IsNaN(correction), correction));
  return hn::CopySign(result, x);
}

template <class D, class V>
HWY_INLINE V Tanh(D d, V x) {
  using namespace math_detail;
  const V one = hn::Set(d, 1.0F);
  const V a = AtMost(d, hn::Abs(x), 10.0F);
  const V z = hn::Mul(a, a);
  const V tail =
      Polynomial(d, z, -0.00572163328F, 0.0206552222F, -0.0537451461F, 0.133315152F, -0.333332851F);
  const V near = hn::MulAdd(hn::Mul(a, z), tail, a);
  const V far =
      hn::Sub(one, hn::Div(hn::Set(d, 2.0F), hn::Add(ModerateExp(d, hn::Add(a, a)), one)));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, hn::Set(d, 0.625F)), near, far), x);
}

template <class D, class V>
HWY_INLINE V Erf(D d, V x) {
  using namespace math_detail;
  const V one = hn::Set(d, 1.0F);
  const V a = AtMost(d, hn::Abs(x), 4.0F);
  const V tail = Polynomial(d, hn::Mul(a, a), 7.8891231e-05F, -0.00080208426F, 0.00518953552F,
                            -0.0268544447F, 0.112836002F, -0.376126271F, 0.128379166F);
  const V near = hn::MulAdd(a, tail, a);
  const V log_erfc =
      Polynomial(d, hn::Sub(a, one), 0.000185574356F, -0.00182616466F, 0.00989089407F,
                 -0.0415006897F, -0.843118336F, -2.63896682F, -1.84960552F);
  const V far = hn::Sub(one, ModerateExp(d, log_erfc));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, one), near, far), x);
}

// 1 + exp(-x), in half the instructions that Exp takes: the sum hides whatever would underflow. It
// is infinite from -88.38 down, where a sigmoid is subnormal.
template <class D, class V>
HWY_INLINE V SigmoidDivisor(D d, V x) {
  using namespace math_detail;
  const V bounded = AtMost(d, AtLeast(d, x, -89.0F), 30.0F);
  const V biased_rounder = hn::Set(d, kRounder + 127);
  const V rounded = hn::NegMulAdd(bounded, hn::Set(d, 1.44269504F), biased_rounder);
  const V n = hn::Sub(rounded, biased_rounder);
  const V r = hn::MulAdd(n, hn::Set(d, kLn2Low), hn::MulAdd(n, hn::Set(d, kLn2High), bounded));
  const V scale = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<D>(), rounded)));
  const V mantissa = Polynomial(d, r, -0.00829028338F, 0.0418980978F, -0.166676372F, 0.499991477F,
                                -0.999999702F, 1.0F);
  return hn::MulAdd(mantissa, scale, hn::Set(d, 1.0F));
}

// The standard normal distribution, for GELU, at half the cost of Erf and Exp. Errors are about
// 1e-7 in absolute terms, not relative ones, and NaN gives any value.
template <class D, class V>
HWY_INLINE V NormalCdf(D d, V x) {
  using namespace math_detail;
  const V log2_tail = Polynomial(d, hn::Abs(x), -2.09916105e-06F, 3.11254156e-05F, -0.000149920232F,
                                 -0.000216532087F, 0.00715557801F, -0.0525506472F, -0.459193715F,
                                 -1.15110643F, -1.0F);
  const V tail = DecayingExp2(d, log2_tail);
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), hn::Sub(hn::Set(d, 1.0F), tail), tail);
}

template <class D, class V>
HWY_INLINE V NormalPdf(D d, V x) {
  // -log2(e) / 2 and -log2(2 pi) / 2.
  return math_detail::DecayingExp2(
      d, hn::MulAdd(hn::Mul(x, x), hn::Set(d, -0.72134752F), hn::Set(d, -1.32574806F)));
}
