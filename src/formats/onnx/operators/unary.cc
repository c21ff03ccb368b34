// Element-wise functions of one operand, and activations.
#include <cfloat>
#include <limits>

#include "formats/onnx/operators/carried.h"
#include "formats/onnx/operators/operands.h"
#include "sculler/ops/activation.h"

namespace sculler::formats::onnx {
namespace {

using namespace operands;

template <Tensor (*kFunction)(const Operand&)>
Tensor applied(Of /*call*/, In x) {
  return as_dtype(kFunction(x), x.dtype());
}

Tensor is_infinite(Of call, In x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const bool above = call.flag("detect_positive", true), below = call.flag("detect_negative", true);
  if (above != below) return equal(x, above ? kInfinity : -kInfinity);
  return above ? isinf(x) : zeros(x.shape(), DType::kBool);
}

Tensor signs(Of call, In x) {
  return is_unsigned(call.element()) ? cast(not_equal(x, 0), x.dtype()) : sign(x);
}

Tensor rectified(Of /*call*/, In x) {
  return kInteger.contains(x.dtype()) ? maximum(x, 0) : relu(x);
}

Tensor parametric_relu(Of call, In x) {
  require_one_type(call, 0, 2);
  const Tensor slope = call.input(1);
  require(broadcasts_to(slope.shape(), x.shape()), "slope {} does not broadcast to X {}",
          slope.shape(), x.shape());
  if (is_unsigned(call.element())) return x;
  return kInteger.contains(x.dtype()) ? where(x < 0, x * slope, x) : leaky_relu(x, slope);
}

Tensor clipped_integers(Of call, In x) {
  const Element element = call.element();
  const auto bound = [&](int index) { return ordered(reshaped(call.input(index), {}), element); };
  Tensor y = ordered(x, element);
  if (call.has_input(1)) y = maximum(y, bound(1));
  if (call.has_input(2)) y = minimum(y, bound(2));
  return ordered(y, element);
}

Tensor clipped(Of call, In x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  require_one_type(call, 0, 3);
  if (kInteger.contains(x.dtype())) return clipped_integers(call, x);
  const auto bound = [&](Call::Name name, int index, double side) {
    if (call.version() < 11) return Operand(call.real(name, side * FLT_MAX));
    return call.has_input(index) ? call.number_in(index) : Operand(side * kInfinity);
  };
  const Operand low = bound("min", 1, -1), high = bound("max", 2, 1);
  const std::optional<Scalar> least = known(low), most = known(high);
  if (least && most && least->real() == 0) {
    if (most->real() == 6) return relu6(x);
    if (most->real() == kInfinity) return relu(x);
  }
  return clip(x, low, high);
}

Tensor shrunk(Of call, In x) {
  const Element element = call.element();
  const Tensor real = is_integer(element) ? converted(x, element, Element::kFloat64) : x;
  const double limit = call.real("lambd", 0.5), bias = call.real("bias", 0);
  const Tensor y = where(real < -limit, real + bias, where(real > limit, real - bias, 0.0));
  return converted(y, element_of(y.dtype()), element);
}

// Beyond the threshold, the dtype cannot tell softplus from the identity.
Tensor smooth_relu(Of /*call*/, In x) {
  return softplus(x, 1.0, x.dtype() == DType::kFloat64 ? 40.0 : 20.0);
}

Tensor chosen_gelu(Of call, In x) {
  return choice_of(call, "approximate", {"none", "tanh"}) == 0 ? gelu(x) : gelu_tanh(x);
}

Tensor swish(Of call, In x) {
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? silu(x) : as_dtype(x * sigmoid(widened(x) * alpha), x.dtype());
}

template <Tensor (*kGate)(Of, In)>
Tensor gated(Of call, In a) {
  require_one_type(call, 0, 2);
  const Tensor b = call.input(1);
  require_shape("B", b, a.shape());
  return as_dtype(kGate(call, widened(a)) * widened(b), a.dtype());
}

void register_functions(OperatorTable& table) {
  for (const auto& [type, function] :
       std::initializer_list<std::pair<const char*, Tensor (*)(Of, In)>>{
           {"Acos", applied<acos>},   {"Acosh", applied<acosh>}, {"Asin", applied<asin>},
           {"Asinh", applied<asinh>}, {"Atan", applied<atan>},   {"Atanh", applied<atanh>},
           {"Ceil", applied<ceil>},   {"Cos", applied<cos>},     {"Cosh", applied<cosh>},
           {"Erf", applied<erf>},     {"Exp", applied<exp>},     {"Expm1", applied<expm1>},
           {"Floor", applied<floor>}, {"Log", applied<log>},     {"Log1p", applied<log1p>},
           {"Neg", applied<neg>},     {"Round", applied<round>}, {"Sin", applied<sin>},
           {"Sinh", applied<sinh>},   {"Sqrt", applied<sqrt>},   {"Tan", applied<tan>},
           {"Tanh", applied<tanh>}}) {
    add_function(table, type, function);
  }
  add_function(table, "Reciprocal", applied<reciprocal>);
  add_function(table, "Not", applied<logical_not>);

  const auto add = [&](std::string_view type, Tensor (*function)(Of, In)) {
    add_function(table, type, function, Carried::kHandles);
  };
  add("Abs", [](Of call, In x) { return is_unsigned(call.element()) ? x : abs(x); });
  add("Sign", signs);
  add("IsNaN", [](Of, In x) { return isnan(x); });
  add("IsInf", is_infinite);
  add("BitwiseNot", [](Of call, In x) { return wrapped(~x, call.element()); });
  add("PRelu", parametric_relu);
  add("Shrink", shrunk);
  add_function(table, "Clip", clipped, Carried::kHandles, {1, 2});
}

void register_activations(OperatorTable& table) {
  const auto add = [&](std::string_view type, Tensor (*function)(Of, In)) {
    add_function(table, type, function);
  };
  add("Relu", rectified);
  add("LeakyRelu", [](Of call, In x) { return leaky_relu(x, call.real("alpha", 0.01F)); });
  add("ThresholdedRelu", [](Of call, In x) { return thresholded_relu(x, call.real("alpha", 1)); });
  add("Elu", [](Of call, In x) { return elu(x, call.real("alpha", 1)); });
  add("Celu", [](Of call, In x) { return celu(x, call.real("alpha", 1)); });
  add("Selu", [](Of call, In x) {
    return selu(x, call.real("gamma", 1.050701F), call.real("alpha", 1.6732632F));
  });
  add("Sigmoid", applied<sigmoid>);
  add("HardSigmoid", [](Of call, In x) {
    return hardsigmoid(x, call.real("alpha", 0.2F), call.real("beta", 0.5));
  });
  add("HardSwish", applied<hardswish>);
  add("Mish", applied<mish>);
  add("Softplus", smooth_relu);
  add("Softsign", applied<softsign>);
  add("Gelu", chosen_gelu);
  add("Swish", swish);
  add("GeGLU", gated<chosen_gelu>);
  add("SwiGLU", gated<swish>);
}

const OperatorFamily functions(register_functions);
const OperatorFamily activations(register_activations);

}  // namespace
}  // namespace sculler::formats::onnx
