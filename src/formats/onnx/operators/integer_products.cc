// Products and convolutions of 8-bit integers. They are summed as floats that hold every sum
// exactly, which is faster than the integer kernel.
#include "formats/onnx/operators/sliding.h"
#include "sculler/ops/linalg.h"

namespace sculler::formats::onnx {
namespace {

using layers::In;

constexpr DTypeSet kBytes = DType::kInt8 | DTypeSet(DType::kUInt8);

// A scale or a zero point, to broadcast against `x`. A vector runs along `axis`.
Tensor parameter_for(In x, In parameter, int64_t axis) {
  if (numel(parameter.shape()) == 1) return reshape(parameter, {});
  const bool is_vector = parameter.rank() == 1 && x.rank() > 1;
  Tensor placed = is_vector ? lying_along(parameter, axis, x.rank()) : parameter;
  require(broadcasts_to(placed.shape(), x.shape()),
          "a scale or zero point {} does not fit the tensor {}", parameter.shape(), x.shape());
  return placed;
}

Tensor centered(In x, In zero_point, int64_t axis, DType dtype) {
  require_dtype("a quantized input", x, kBytes);
  require_same_dtype("a quantized input", x, "its zero point", zero_point);
  if (!zero_point.defined()) return cast(x, dtype);
  return cast(x, dtype) - cast(parameter_for(x, zero_point, axis), dtype);
}

Tensor exact_product(In a, In a_zero, In b, In b_zero) {
  constexpr int64_t kTermsInFloat32 = (1 << 24) / (255 * 255);
  const bool is_short = known_at_most(length_along(a, -1), kTermsInFloat32);
  const DType dtype = is_short ? DType::kFloat32 : DType::kFloat64;
  return matmul(centered(a, a_zero, -2, dtype), centered(b, b_zero, -1, dtype));
}

// A fast algorithm may divide on the way, so the sums are rounded.
Tensor exact_convolution(const Call& call, In x, In x_zero, In weight, In weight_zero, In bias) {
  require(!x_zero.defined() || unify(numel(x_zero.shape()), 1), "x_zero_point must be one number");
  return round(layers::convolved(call, centered(x, x_zero, 1, DType::kFloat64),
                                 centered(weight, weight_zero, 0, DType::kFloat64),
                                 layers::converted(bias, DType::kFloat64)));
}

Tensor wrapped(In sums) { return cast(cast(sums, DType::kInt64), DType::kInt32); }

// Both operators have the output's scale and zero point as inputs 6 and 7.
Tensor requantized(const Call& call, In sums, In scale, int64_t axis) {
  const Tensor zero_point = parameter_for(sums, call.input(7), axis);
  require_dtype("y_zero_point", zero_point, kBytes);
  const Tensor factor = scale / parameter_for(sums, layers::widened(call.input(6)), axis);
  const Tensor steps = round(as_dtype(sums, DType::kFloat32) * factor);
  return layers::narrowed(steps + cast(zero_point, steps.dtype()), zero_point.dtype());
}

Tensor integer_product(const Call& call) {
  return wrapped(
      exact_product(call.input(0), call.optional_input(2), call.input(1), call.optional_input(3)));
}

Tensor quantized_product(const Call& call) {
  const Tensor a = call.input(0), b = call.input(3);
  const Tensor sums = exact_product(a, call.input(2), b, call.input(5));
  Tensor of_rows = parameter_for(a, layers::widened(call.input(1)), -2);
  Tensor of_columns = parameter_for(b, layers::widened(call.input(4)), -1);
  // A vector leaves no axis in the product.
  if (b.rank() == 1 && of_rows.rank() > 1) of_rows = squeeze(of_rows, {-1});
  if (a.rank() == 1 && of_columns.rank() > 1) of_columns = squeeze(of_columns, {-2});
  return requantized(call, sums, of_rows * of_columns, -2);
}

Tensor integer_convolution(const Call& call) {
  return wrapped(exact_convolution(call, call.input(0), call.optional_input(2), call.input(1),
                                   call.optional_input(3), {}));
}

Tensor quantized_convolution(const Call& call) {
  const Tensor sums = exact_convolution(call, call.input(0), call.input(2), call.input(3),
                                        call.input(5), call.optional_input(8));
  require(unify(numel(call.input(1).shape()), 1), "x_scale must be one number");
  return requantized(call, sums, reshape(call.input(1), {}) * parameter_for(sums, call.input(4), 1),
                     1);
}

void register_integer_products(OperatorTable& table) {
  table.add({"MatMulInteger", layers::giving(integer_product)});
  table.add({"ConvInteger", layers::giving(integer_convolution)});
  table.add({"QLinearMatMul", layers::giving(quantized_product), Carried::kRefuses, {1, 4, 6}});
  table.add({"QLinearConv", layers::giving(quantized_convolution), Carried::kRefuses, {1, 4, 6}});
}

const OperatorFamily family(register_integer_products);

}  // namespace
}  // namespace sculler::formats::onnx
