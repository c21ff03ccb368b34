// Entries for arithmetic, comparisons, activations and conversions.
#include <cmath>
#include <numbers>

#include "formats/onnx/export/entry.h"
#include "ops/rules.h"
#include "sculler/ops/activation.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;
using Write = Rule<TensorList, NodeWriter&>;

Tensor unary(NodeWriter& w, In x) { return w.op({x}).result(); }

Tensor binary(NodeWriter& w, In x, In y) { return w.op({x, y}).result(); }

Tensor on_floats(NodeWriter& w, In x) {
  return kFloating.contains(x.dtype()) ? unary(w, x) : Tensor();
}

// Whether a remainder that has the dividend's sign lacks the divisor's.
Tensor has_other_sign(In rest, In y) {
  return logical_and(not_equal(rest, 0), logical_xor(rest < 0, y < 0));
}

Tensor write_remainder(NodeWriter& w, In x, In y) {
  if (!kFloating.contains(x.dtype())) return binary(w, x, y);
  const Tensor rest = w.op({x, y}).integer("fmod", 1).result();
  return where(has_other_sign(rest, y), rest + y, rest);
}

// Div rounds integers towards zero.
Tensor write_floor_divide(NodeWriter& w, In x, In y) {
  if (kFloating.contains(x.dtype())) {
    const Tensor rest = w.op("Mod", {x, y}).integer("fmod", 1).result();
    const Tensor whole = round((x - rest) / y) - cast(has_other_sign(rest, y), x.dtype());
    return where(equal(y, 0), x / y, whole);
  }
  const Tensor quotient = w.op("Div", {x, y}).result();
  // Past an inexact quotient below zero, the product lies above x.
  if (OpWriter::fixed_real(y) > 0) return quotient - cast(quotient * y > x, x.dtype());
  return quotient - cast(has_other_sign(x - quotient * y, y), x.dtype());
}

Tensor write_pow(NodeWriter& w, In x, In y) {
  if (!kFloating.contains(x.dtype())) w.need_opset(12);
  return binary(w, x, y);
}

template <bool kIsLarger>
Tensor write_extreme(NodeWriter& w, In x, In y) {
  if (kFloating.contains(x.dtype()) || w.has_opset(12)) return binary(w, x, y);
  return where(kIsLarger ? x > y : x < y, x, y);
}

template <bool kIsLess>
Tensor write_or_equal(NodeWriter& w, In x, In y) {
  return w.has_opset(12) ? binary(w, x, y) : logical_or(kIsLess ? x < y : x > y, equal(x, y));
}

Tensor write_atan2(NodeWriter& /*w*/, In x, In y) {
  const auto has_sign = [](In value) { return logical_or(value < 0, 1 / value < 0); };
  const Tensor rise = abs(x), run = abs(y);
  const Tensor acute = atan(where(equal(rise, run), sign(rise), rise / run));
  const Tensor angle = where(has_sign(y), std::numbers::pi - acute, acute);
  return angle * (1 - 2 * cast(has_sign(x), x.dtype()));
}

// In these two, the quotient makes up for what rounding near 1 has lost.
Tensor write_expm1(NodeWriter& /*w*/, In x) {
  const Tensor power = exp(x), plain = power - 1;
  return where(equal(power, 1), x, where(abs(x) < 1, plain * (x / log(power)), plain));
}

Tensor write_log1p(NodeWriter& /*w*/, In x) {
  const Tensor sum = x + 1, plain = log(sum);
  return where(equal(sum, 1), x, where(abs(x) < 1, plain * (x / (sum - 1)), plain));
}

Tensor write_clip(NodeWriter& w, In x, In low, In high) {
  const std::optional<double> least = OpWriter::fixed_real(low), most = OpWriter::fixed_real(high);
  if (!least || !most || !(*least <= *most)) return {};
  return kFloating.contains(x.dtype()) || w.has_opset(12) ? w.op("Clip", {x, low, high}).result()
                                                          : Tensor();
}

Tensor write_logical(NodeWriter& w, In x, In y) {
  return binary(w, as_dtype(x, DType::kBool), as_dtype(y, DType::kBool));
}

// The entry gives the operator for truth values.
template <const std::string_view& kForIntegers>
Tensor write_bitwise(NodeWriter& w, In x, In y) {
  if (x.dtype() == DType::kBool) return binary(w, x, y);
  w.need_opset(18);
  return w.op(kForIntegers, {x, y}).result();
}

constexpr std::string_view kAnd = "BitwiseAnd", kOr = "BitwiseOr", kXor = "BitwiseXor";

Tensor write_cast(NodeWriter& w, In x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return w.op({x}).integer("to", static_cast<int64_t>(element_of(dtype))).result();
}

// An activation whose further operands are attributes, if they are numbers that float32 holds.
Tensor with_settings(NodeWriter& w, Args args, std::initializer_list<std::string_view> names) {
  const Tensor& x = args[0].as<Tensor>();
  NodeDraft op = w.op({x});
  const Value* setting = &args[1];
  for (const std::string_view name : names) {
    const std::optional<double> value = OpWriter::fixed_real((setting++)->as<Tensor>());
    if (!value || x.dtype() == DType::kFloat64) return {};
    op.real(name, *value);
  }
  return op.result();
}

Tensor write_leaky_relu(NodeWriter& w, Args args) {
  const Tensor &x = args[0].as<Tensor>(), &slope = args[1].as<Tensor>();
  if (OpWriter::fixed_real(slope)) return with_settings(w, args, {"alpha"});
  return x.shape() == w.spec().shape ? w.op("PRelu", {x, slope}).result() : Tensor();
}

Tensor write_hardswish(NodeWriter& w, In x) {
  if (x.dtype() == DType::kFloat64) return {};
  return w.has_opset(14) ? unary(w, x) : x * hardsigmoid(x, 1.0 / 6, 0.5);
}

Tensor write_gelu(NodeWriter& w, In x) {
  return w.has_opset(20) ? unary(w, x) : x * (erf(x / std::numbers::sqrt2) + 1) * 0.5;
}

void register_arithmetic(NodeEntries& table) {
  const auto add = [&](std::string_view ops, DTypeSet dtypes, Write write) {
    table.add({.ops = ops, .dtypes = dtypes, .write = write});
  };
  add("add = Add, subtract = Sub, multiply = Mul, divide = Div", kPlainNumbers, binary);
  add("remainder = Mod", kWideNumbers, write_remainder);
  add("floor_divide", kWideNumbers, write_floor_divide);
  add("pow = Pow", kPlainNumbers, write_pow);
  add("maximum = Max", kPlainNumbers, write_extreme<true>);
  add("minimum = Min", kPlainNumbers, write_extreme<false>);
  add("atan2", kWideFloats, write_atan2);
  add("clip, hardtanh", kPlainNumbers, write_clip);
  add("bitwise_and = And", kIntegral, write_bitwise<kAnd>);
  add("bitwise_or = Or", kIntegral, write_bitwise<kOr>);
  add("bitwise_xor = Xor", kIntegral, write_bitwise<kXor>);
  add("bitwise_not", kIntegral,
      [](NodeWriter&, In x) { return x.dtype() == DType::kBool ? logical_not(x) : -x - 1; });

  add("exp = Exp, log = Log, sqrt = Sqrt, reciprocal = Reciprocal, sin = Sin, cos = Cos, tan = Tan,"
      "asin = Asin, acos = Acos, atan = Atan, sinh = Sinh, cosh = Cosh, tanh = Tanh, asinh = Asinh,"
      "acosh = Acosh, atanh = Atanh, erf = Erf",
      kPlainFloats, unary);
  add("neg = Neg, abs = Abs, sign = Sign", kPlainNumbers, unary);
  add("floor = Floor, ceil = Ceil, round = Round", kPlainNumbers,
      [](NodeWriter& w, In x) { return kIntegral.contains(x.dtype()) ? x : unary(w, x); });
  add("trunc", kPlainNumbers, [](NodeWriter&, In x) {
    return kIntegral.contains(x.dtype()) ? x : where(x < 0, ceil(x), floor(x));
  });
  add("expm1", kWideFloats, write_expm1);
  add("log1p", kWideFloats, write_log1p);
  add("log2", kWideFloats, [](NodeWriter&, In x) { return log(x) / std::numbers::ln2; });
  add("log10", kWideFloats, [](NodeWriter&, In x) { return log(x) / std::numbers::ln10; });

  add("equal = Equal", kWideNumbers | DType::kBool, binary);
  add("not_equal", kReal, [](NodeWriter&, In x, In y) { return logical_not(equal(x, y)); });
  add("less_than = Less, greater_than = Greater", kPlainNumbers, binary);
  add("less_equal = LessOrEqual", kPlainNumbers, write_or_equal<true>);
  add("greater_equal = GreaterOrEqual", kPlainNumbers, write_or_equal<false>);
  add("logical_and = And, logical_or = Or, logical_xor = Xor", kReal, write_logical);
  add("logical_not = Not", kReal,
      [](NodeWriter& w, In x) { return unary(w, as_dtype(x, DType::kBool)); });
  add("isnan = IsNaN, isinf = IsInf", kWideNumbers, on_floats);
  add("where = Where", kPlainNumbers, [](NodeWriter& w, In condition, In x, In y) {
    return w.op({as_dtype(condition, DType::kBool), x, y}).result();
  });

  add("cast = Cast", kAnyDType, write_cast);
  add("real, conj", kReal, [](NodeWriter&, In x) { return x; });
  add("imag", kReal, [](NodeWriter&, In x) { return zeros_like(x); });
}

void register_activations(NodeEntries& table) {
  const auto add = [&](std::string_view ops, Write write) {
    table.add({.ops = ops, .dtypes = kPlainFloats, .write = write});
  };
  table.add({.ops = "relu = Relu", .dtypes = kPlainNumbers, .write = on_floats});
  table.add({.ops = "relu6", .dtypes = kPlainNumbers, .write = [](NodeWriter&, In x) {
               return clip(x, 0, 6);
             }});
  add("sigmoid = Sigmoid, softsign = Softsign", unary);
  add("silu", [](NodeWriter&, In x) { return x * sigmoid(x); });
  add("hardswish = HardSwish", write_hardswish);
  table.add({.ops = "gelu = Gelu", .dtypes = kWideFloats, .write = write_gelu});
  add("gelu_tanh = Gelu", [](NodeWriter& w, In x) {
    return w.has_opset(20) ? w.op({x}).text("approximate", "tanh").result() : Tensor();
  });
  add("leaky_relu = LeakyRelu", write_leaky_relu);
  add("elu = Elu", [](NodeWriter& w, Args args) { return with_settings(w, args, {"alpha"}); });
  add("selu = Selu",
      [](NodeWriter& w, Args args) { return with_settings(w, args, {"gamma", "alpha"}); });
  add("hardsigmoid = HardSigmoid",
      [](NodeWriter& w, Args args) { return with_settings(w, args, {"alpha", "beta"}); });
}

const EntryFamily arithmetic_family(register_arithmetic);
const EntryFamily activation_family(register_activations);

}  // namespace
}  // namespace sculler::formats::onnx
