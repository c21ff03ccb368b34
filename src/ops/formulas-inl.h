// Element-wise composites, each written once over a few primitives. With V = Tensor a formula is
// the op's decomposition, and with V = a SIMD vector it is the op's fused kernel.
//
// There is no include guard: include this inside the namespace that declares V's primitives, so
// that each instruction set compiles its own copy.

namespace formula {

template <class V>
V square(const V& x) {
  return x * x;
}

template <class V>
V reciprocal(const V& x) {
  return 1.0 / x;
}

template <class V>
V rsqrt(const V& x) {
  return 1.0 / sqrt(x);
}

// NaN passes through, and the gradient at a bound is 1.
template <class V>
V clip(const V& x, const V& low, const V& high) {
  const V raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

template <class V>
V tanh_backward(const V& g, const V& out) {
  return g * (1.0 - out * out);
}

template <class V>
V relu(const V& x) {
  return where(x <= 0, 0, x);
}

template <class V>
V relu_backward(const V& g, const V& out) {
  return where(out > 0.0, g, 0.0);
}

// Like clip, but the gradient at a bound is 0.
template <class V>
V hardtanh(const V& x, const V& low, const V& high) {
  return where(x <= low, low, where(x >= high, high, x));
}

template <class V>
V relu6(const V& x) {
  return where(x <= 0.0, 0.0, where(x >= 6.0, 6.0, x));
}

template <class V>
V relu6_backward(const V& g, const V& out) {
  return where((out > 0.0) & (out < 6.0), g, 0.0);
}

template <class V>
V leaky_relu(const V& x, const V& slope) {
  return where(x < 0.0, x * slope, x);
}

template <class V>
V leaky_relu_backward(const V& g, const V& x, const V& slope) {
  return where(x < 0.0, g * slope, g);
}

// The branch not taken is kept from overflowing, or its zero gradient would turn into NaN.
template <class V>
V elu(const V& x, const V& alpha) {
  return where(x > 0.0, x, alpha * expm1(where(x > 0.0, 0.0, x)));
}

template <class V>
V celu(const V& x, const V& alpha) {
  return where(x > 0.0, x, alpha * expm1(where(x > 0.0, 0.0, x) / alpha));
}

template <class V>
V selu(const V& x, const V& scale, const V& alpha) {
  return scale * formula::elu(x, alpha);
}

// An includer may overload this with a cheaper approximation.
template <class V>
V sigmoid_divisor(const V& x) {
  return 1.0 + exp(-x);
}

template <class V>
V sigmoid(const V& x) {
  return 1.0 / sigmoid_divisor(x);
}

template <class V>
V sigmoid_backward(const V& g, const V& out) {
  return g * out * (1.0 - out);
}

template <class V>
V log_sigmoid(const V& x) {
  return where(x < 0.0, x, 0.0) - log1p(exp(where(x < 0.0, x, -x)));
}

template <class V>
V hardsigmoid(const V& x, const V& slope, const V& offset) {
  const V line = x * slope + offset;
  return where(line <= 0.0, 0.0, where(line >= 1.0, 1.0, line));
}

template <class V>
V silu(const V& x) {
  return x / sigmoid_divisor(x);
}

template <class V>
V silu_backward(const V& g, const V& x) {
  const V gate = sigmoid(x);
  return g * gate * (1.0 + x * (1.0 - gate));
}

template <class V>
V hardswish(const V& x) {
  return where(x <= -3.0, 0.0, where(x >= 3.0, x, x * (x + 3.0) * (1.0 / 6.0)));
}

template <class V>
V hardswish_backward(const V& g, const V& x) {
  return where(x <= -3.0, 0.0, where(x >= 3.0, g, g * (x * (1.0 / 3.0) + 0.5)));
}

template <class V>
V softplus(const V& x, const V& beta, const V& threshold) {
  const V scaled = x * beta;
  return where(scaled > threshold, x, -formula::log_sigmoid(-scaled) / beta);
}

// tanh(softplus(x)), from sigmoid(x).
template <class V>
V mish_gate(const V& share) {
  const V rise = share * (2.0 - share);
  return rise / (2.0 - rise);
}

template <class V>
V mish(const V& x) {
  return x * mish_gate(sigmoid(x));
}

template <class V>
V softsign(const V& x) {
  return x / (1.0 + abs(x));
}

template <class V>
V tanhshrink(const V& x) {
  return x - tanh(x);
}

template <class V>
V hardshrink(const V& x, const V& threshold) {
  return where(abs(x) <= threshold, 0.0, x);
}

template <class V>
V softshrink(const V& x, const V& threshold) {
  return where(abs(x) <= threshold, 0.0, where(x > 0.0, x - threshold, x + threshold));
}

template <class V>
V thresholded_relu(const V& x, const V& threshold, const V& value) {
  return where(x <= threshold, value, x);
}

inline constexpr double kSqrtHalf = 0.70710678118654752440;
inline constexpr double kNormalPeak = 0.39894228040143267794;  // 1 / sqrt(2 pi)
inline constexpr double kGeluCubic = 0.044715;

// An includer may overload these two with cheaper approximations.
template <class V>
V normal_cdf(const V& x) {
  return 0.5 + 0.5 * erf(x * kSqrtHalf);
}

template <class V>
V normal_pdf(const V& x) {
  return kNormalPeak * exp(x * x * -0.5);
}

template <class V>
V gelu(const V& x) {
  return x * normal_cdf(x);
}

template <class V>
V gelu_backward(const V& g, const V& x) {
  return g * (normal_cdf(x) + x * normal_pdf(x));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exponential and does not cancel.
template <class V>
V gelu_tanh_gate(const V& x) {
  return sigmoid(x * (4.0 * kNormalPeak) * (1.0 + x * x * kGeluCubic));
}

template <class V>
V gelu_tanh(const V& x) {
  return x * gelu_tanh_gate(x);
}

template <class V>
V gelu_tanh_backward(const V& g, const V& x) {
  const V gate = gelu_tanh_gate(x);
  const V slope = (4.0 * kNormalPeak) * (1.0 + x * x * (3.0 * kGeluCubic));
  return g * (gate + x * gate * (1.0 - gate) * slope);
}

}  // namespace formula
