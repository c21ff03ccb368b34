// Element-wise operators of several operands, broadcast together.
#include "formats/onnx/operators/carried.h"
#include "formats/onnx/operators/operands.h"

namespace sculler::formats::onnx {
namespace {

using namespace operands;
using Binary = Tensor (*)(const Operand&, const Operand&);

Tensor second(Of call) {
  require_one_type(call, 0, 2);
  return call.input(1);
}

template <Binary kFunction>
Tensor wrapping(Of call, In a) {
  return wrapped(kFunction(a, second(call)), call.element());
}

template <Binary kFunction>
Tensor exact(Of call, In a) {
  return kFunction(a, second(call));
}

template <Binary kFunction>
Tensor comparing(Of call, In a) {
  return kFunction(ordered(a, call.element()), ordered(second(call), call.element()));
}

template <Binary kFunction>
Tensor extreme(Of call, In first) {
  require_one_type(call, 0, call.input_count());
  Tensor y = ordered(first, call.element());
  for (In x : call.inputs(1)) y = kFunction(y, ordered(x, call.element()));
  return ordered(y, call.element());
}

Tensor total(Of call, In first) {
  require_one_type(call, 0, call.input_count());
  Tensor y = widened(first);
  for (In x : call.inputs(1)) y = y + widened(x);
  return as_dtype(call.type() == "Mean" ? y / call.input_count() : y, first.dtype());
}

Tensor quotient(Of call, In a) {
  const Tensor b = second(call);
  return kInteger.contains(a.dtype()) ? truncated_quotient(a, b, call.element()) : a / b;
}

Tensor modulo(Of call, In a) {
  const Tensor b = second(call);
  const Element element = call.element();
  const int64_t truncates = call.integer("fmod", 0);
  require(truncates == 0 || truncates == 1, "fmod must be 0 or 1, not {}", truncates);
  if (truncates == 0 && element != Element::kUInt64) return remainder(a, b);
  if (is_integer(element)) return a - truncated_quotient(a, b, element) * b;
  return remainder(abs(a), abs(b)) * sign(a);
}

// The exponent may have another type than the base, which is that of the result.
Tensor power(Of call, In x) {
  const Tensor y = call.input(1);
  if (call.element(1) == call.element()) return pow(x, y);
  const bool are_integers = is_integer(call.element()) && is_integer(call.element(1));
  const bool is_wide =
      is_integer(call.element()) || x.dtype() == DType::kFloat64 || y.dtype() == DType::kFloat64;
  const DType dtype = are_integers ? DType::kInt64 : (is_wide ? DType::kFloat64 : DType::kFloat32);
  return as_dtype(pow(as_dtype(x, dtype), converted(y, call.element(1), element_of(dtype))),
                  x.dtype());
}

Tensor shifted(Of call, In x) {
  require_dtype("X", x, kInteger);
  require(call.has("direction"), "the attribute direction is missing");
  const bool is_left = choice_of(call, "direction", {"LEFT", "RIGHT"}) == 0;
  const Element element = call.element();
  const Tensor wide = as_dtype(x, DType::kInt64);
  const Tensor given = as_dtype(second(call), DType::kInt64);
  const Tensor count = where((given < 0) | (given > 64), 64, given);
  if (is_left) return wrapped(wide * pow(2, count), element);
  // In two steps, since int64 does not hold the largest divisors.
  const Tensor half = element == Element::kUInt64 ? unsigned_half(wide) : floor_divide(wide, 2);
  const Tensor rest = floor_divide(half, pow(2, clip(count - 1, 0, 62)));
  return as_dtype(where(equal(count, 0), wide, where(count > 63, floor_divide(rest, 2), rest)),
                  x.dtype());
}

void choose(Call& call) {
  require_one_type(call, 1, 3);
  call.set(where(call.input(), call.input(1), call.input(2)), 0, call.element(1));
}

void register_binary(OperatorTable& table) {
  const auto define = [&](std::string_view types, Tensor (*function)(Of, In)) {
    add_function(table, types, function, Carried::kHandles);
  };
  define("Add", wrapping<add>);
  define("Sub", wrapping<subtract>);
  define("Mul", wrapping<multiply>);
  define("Div", quotient);
  define("Mod", modulo);
  add_function(table, "Pow", power, Carried::kHandles, {1});
  define("Max", extreme<maximum>);
  define("Min", extreme<minimum>);
  add_function(table, "Sum|Mean", total);

  define("Equal", exact<equal>);
  define("Less", comparing<less_than>);
  define("LessOrEqual", comparing<less_equal>);
  define("Greater", comparing<greater_than>);
  define("GreaterOrEqual", comparing<greater_equal>);
  define("And", exact<logical_and>);
  define("Or", exact<logical_or>);
  define("Xor", exact<logical_xor>);
  table.add({"Where", choose, Carried::kHandles});

  define("BitwiseAnd", exact<bitwise_and>);
  define("BitwiseOr", exact<bitwise_or>);
  define("BitwiseXor", exact<bitwise_xor>);
  define("BitShift", shifted);
}

const OperatorFamily family(register_binary);

}  // namespace
}  // namespace sculler::formats::onnx
