// Entries for arithmetic, comparisons, activations and conversions.
#include <cmath>

#include "formats/paddle/export/entry.h"
#include "ops/rules.h"
#include "sculler/access.h"

namespace sculler::formats::paddle {
namespace {

using In = const Tensor&;

Tensor unary(Writer& w, In x) { return w.op().input("X", x).result(); }

Tensor binary(Writer& w, In x, In y) { return w.op().input("X", x).input("Y", y).result(); }

Tensor arithmetic(Writer& w, In x, In y) {
  return w.op().input("X", x).input("Y", y).integer("axis|", -1).result();
}

// Paddle writes arithmetic with a number as `scale`, whose attributes are float32.
std::optional<double> scale_attribute(In x) {
  const std::optional<double> value = Writer::fixed_real(x);
  return x.dtype() == DType::kFloat32 && value && std::isfinite(*value) ? value : std::nullopt;
}

Tensor scale(Writer& w, In x, double factor, double bias) {
  Draft op = w.op("scale");
  op.input("X", x).scalar("scale", factor, DType::kFloat32);
  return op.real("bias", bias).flag("bias_after_scale", true).result();
}

Tensor write_add(Writer& w, In x, In y) {
  if (const auto bias = scale_attribute(y)) return scale(w, x, 1, *bias);
  if (const auto bias = scale_attribute(x)) return scale(w, y, 1, *bias);
  return arithmetic(w, x, y);
}

Tensor write_multiply(Writer& w, In x, In y) {
  if (const auto factor = scale_attribute(y)) return scale(w, x, *factor, 0);
  if (const auto factor = scale_attribute(x)) return scale(w, y, *factor, 0);
  return arithmetic(w, x, y);
}

// Paddle 2 rounds a quotient towards zero, and has none for floats.
Tensor write_floor_divide(Writer& w, In x, In y) {
  if (kFloating.contains(x.dtype())) return round((x - remainder(x, y)) / y);
  return arithmetic(w, w.is_pir() ? x : x - remainder(x, y), y);
}

// Releases differ in where they send halves. Half of such a number is no tie.
Tensor write_round(Writer& w, In x) {
  if (kIntegral.contains(x.dtype())) return x;
  const auto nearest = [&](In value) {
    return w.op().input("X", value).integer("|decimals", 0).result();
  };
  if (kComplex.contains(x.dtype())) return complex(round(real(x)), round(imag(x)));
  return where(equal(x - floor(x), 0.5), nearest(x * 0.5) * 2, nearest(x));
}

Tensor write_where(Writer& w, In condition, In x, In y) {
  const Dims shape = w.spec().shape;
  Draft op = w.op();
  op.input("Condition", broadcast(condition, shape));
  return op.input("X", broadcast(x, shape)).input("Y", broadcast(y, shape)).result();
}

Tensor write_clip(Writer& w, In x, In low, In high) {
  const std::optional<double> least = scale_attribute(low), most = scale_attribute(high);
  if (!least || !most || *least > *most) return {};
  Draft op = w.op();
  return op.input("X", x).scalar("min", *least, x.dtype()).scalar("max", *most, x.dtype()).result();
}

Tensor write_cast(Writer& w, In x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (const auto number = Writer::known_number(x); number && !number->is_symbolic()) {
    const Scalar value = [&] {
      const Tracing paused(nullptr);
      return item(cast(Tensor::from_scalar(*number, x.dtype()), dtype));
    }();
    return w.number(value, dtype, false);
  }
  if (kComplex.contains(x.dtype()) && !kComplex.contains(dtype))
    return dtype == DType::kBool ? not_equal(x, 0) : as_dtype(real(x), dtype);
  return w.op()
      .input("X", x)
      .dtype("in_dtype|", x.dtype())
      .dtype("out_dtype|dtype", dtype)
      .flag("use_mkldnn|", false)  // Paddle 2 reads it to make the gradient
      .result();
}

// An activation whose further operands are attributes in Paddle, if they are numbers.
Tensor with_settings(Writer& w, Args args, std::initializer_list<std::string_view> names) {
  const Tensor& x = args[0].as<Tensor>();
  Draft op = w.op();
  const Value* setting = &args[1];
  for (const std::string_view name : names) {
    const std::optional<double> value = scale_attribute((setting++)->as<Tensor>());
    if (!value) return {};
    op.real(name, *value);
  }
  return op.input("X", x).result();
}

// A slope for each channel, or one for all, is Paddle's prelu.
Tensor write_leaky_relu(Writer& w, Args args) {
  const Tensor &x = args[0].as<Tensor>(), &slope = args[1].as<Tensor>();
  if (Writer::fixed_real(slope)) return with_settings(w, args, {"alpha|negative_slope"});
  const Dim count = numel(slope.shape());
  const int channel_axis = slope.rank() - x.rank() + 1;
  const bool is_per_channel =
      x.rank() >= 2 && channel_axis >= 0 && slope.dim(channel_axis) == count;
  if (x.shape() != w.spec().shape || (count != 1 && !is_per_channel)) return {};
  Draft op = w.op("prelu");
  op.input("X", x).input("Alpha", flatten(slope)).text("data_format", "NCHW");
  return op.text("mode", count == 1 ? "all" : "channel").result();
}

void register_arithmetic(EntryTable& table) {
  table.add({.ops = "add = elementwise_add|add", .write = write_add});
  table.add({.ops = "multiply = elementwise_mul|multiply", .write = write_multiply});
  table.add({.ops = "subtract = elementwise_sub|subtract, divide = elementwise_div|divide,"
                    "remainder = elementwise_mod|remainder, pow = elementwise_pow,"
                    "maximum = elementwise_max|maximum, minimum = elementwise_min|minimum",
             .write = arithmetic});
  table.add(
      {.ops = "floor_divide = elementwise_floordiv|floor_divide", .write = write_floor_divide});
  table.add(
      {.ops = "atan2", .write = [](Writer& w, In x, In y) {
         const Dims shape = w.spec().shape;
         return w.op().input("X1", broadcast(x, shape)).input("X2", broadcast(y, shape)).result();
       }});
  table.add({.ops = "clip", .write = write_clip});
  table.add({.ops = "bitwise_and, bitwise_or, bitwise_xor", .dtypes = kIntegral, .write = binary});
  table.add({.ops = "bitwise_not", .dtypes = kIntegral, .write = unary});

  table.add({.ops = "exp, expm1, log, log2, log10, log1p, sqrt, rsqrt, reciprocal, sin, cos, tan,"
                    "asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf, abs, square",
             .write = unary});
  table.add({.ops = "floor, ceil, trunc", .write = [](Writer& w, In x) {
               return kIntegral.contains(x.dtype()) ? x : unary(w, x);
             }});
  table.add({.ops = "round", .write = write_round});
  table.add({.ops = "neg", .write = [](Writer&, In x) { return x * -1; }});
  table.add({.ops = "sign", .dtypes = kWideFloats, .write = [](Writer& w, In x) {
               return kComplex.contains(x.dtype()) ? where(equal(x, 0), x, x / abs(x))
                                                   : unary(w, x);
             }});
}

void register_comparisons(EntryTable& table) {
  table.add({.ops = "equal, not_equal, less_than, less_equal, greater_than, greater_equal",
             .dtypes = kMovable,
             .write = arithmetic});
  table.add({.ops = "logical_and, logical_or, logical_xor", .dtypes = kMovable, .write = binary});
  table.add({.ops = "logical_not", .dtypes = kMovable, .write = unary});
  table.add(
      {.ops = "isnan = isnan_v2|isnan, isinf = isinf_v2|isinf, isfinite = isfinite_v2|isfinite",
       .write = unary});
  table.add({.ops = "where", .write = write_where});
}

void register_conversions(EntryTable& table) {
  table.add({.ops = "cast", .dtypes = kAnyDType, .write = write_cast});
  table.add({.ops = "real, imag", .write = unary});
  table.add({.ops = "conj", .write = [](Writer& w, In x) {
               return kComplex.contains(x.dtype()) ? unary(w, x) : x;
             }});
  table.add({.ops = "complex", .write = binary});
}

void register_activations(EntryTable& table) {
  const auto add = [&](std::string_view ops, Rule<TensorList, Writer&> write) {
    table.add({.ops = ops, .dtypes = kWideFloats, .write = write});
  };
  add("relu, relu6, sigmoid, silu = swish, softsign, log_sigmoid = logsigmoid,"
      "tanhshrink = tanh_shrink",
      unary);
  add("hardswish = hard_swish|hardswish", [](Writer& w, In x) {
    return w.op().input("X", x).real("offset|", 3).real("scale|", 6).real("threshold|", 6).result();
  });
  add("gelu",
      [](Writer& w, In x) { return w.op().input("X", x).flag("approximate", false).result(); });
  add("gelu_tanh = gelu",
      [](Writer& w, In x) { return w.op().input("X", x).flag("approximate", true).result(); });
  add("mish",
      [](Writer& w, In x) { return w.op().input("X", x).real("threshold|lambda", 20).result(); });
  add("leaky_relu", write_leaky_relu);
  add("elu, celu", [](Writer& w, Args args) { return with_settings(w, args, {"alpha"}); });
  add("selu", [](Writer& w, Args args) { return with_settings(w, args, {"scale", "alpha"}); });
  add("hardsigmoid = hard_sigmoid|hardsigmoid",
      [](Writer& w, Args args) { return with_settings(w, args, {"slope", "offset"}); });
  add("hardtanh = brelu|hardtanh",
      [](Writer& w, Args args) { return with_settings(w, args, {"t_min", "t_max"}); });
  add("softplus",
      [](Writer& w, Args args) { return with_settings(w, args, {"beta", "threshold"}); });
  add("hardshrink = hard_shrink|hardshrink",
      [](Writer& w, Args args) { return with_settings(w, args, {"threshold"}); });
  add("softshrink",
      [](Writer& w, Args args) { return with_settings(w, args, {"lambda|threshold"}); });
}

const EntryFamily arithmetic_family(register_arithmetic);
const EntryFamily comparison_family(register_comparisons);
const EntryFamily conversion_family(register_conversions);
const EntryFamily activation_family(register_activations);

}  // namespace
}  // namespace sculler::formats::paddle
