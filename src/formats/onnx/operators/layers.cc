#include "formats/onnx/operators/layers.h"

#include <cmath>

#include "formats/onnx/operators/operands.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx::layers {

std::function<void(Call&)> giving(Tensor (*function)(const Call&)) {
  return [function](Call& call) { call.set(function(call)); };
}

std::string choice(const Call& call, Call::Name name,
                   std::initializer_list<std::string_view> choices) {
  return std::string(choices.begin()[operands::choice_of(call, name, choices)]);
}

DType float_type_named(const Call& call, Call::Name name, DType fallback) {
  const Element element = call.element_named(name, element_of(fallback));
  const std::optional<DType> dtype = carrier_of(element);
  require(dtype && !is_carried(element) && kFloating.contains(*dtype),
          "{} must be a float type of 16 bits or more, not {}", name, element);
  return *dtype;
}

int64_t fixed(Dim size, std::string_view what) {
  if (!size.is_int()) fail(ErrorKind::kCapture, "{} is known only when the model runs", what);
  return size.value();
}

Dim size_in(const Call& call, int index) {
  const Dims sizes = call.sizes_in(index);
  require(sizes.size() == 1, "input {} must be one integer, not {}", index, sizes);
  return sizes[0];
}

Tensor as_number(Dim size, DType dtype) { return cast(Operand(size), dtype); }

DType working_dtype(DType dtype) {
  if (kIntegral.contains(dtype)) return item_size(dtype) > 2 ? DType::kFloat64 : DType::kFloat32;
  return kHalf.contains(dtype) ? DType::kFloat32 : dtype;
}

Tensor widened(In x) { return x.defined() ? as_dtype(x, working_dtype(x.dtype())) : x; }

Tensor converted(In x, DType dtype) { return x.defined() ? as_dtype(x, dtype) : x; }

Tensor narrowed(In x, DType dtype) {
  if (!kInteger.contains(dtype)) return as_dtype(x, dtype);
  const bool is_signed = dtype != DType::kUInt8;
  const double limit = std::ldexp(1.0, 8 * static_cast<int>(item_size(dtype)) - is_signed);
  const double most = std::floor(std::nextafter(limit, 0.0));
  return cast(clip(round(x), is_signed ? -limit : 0.0, most), dtype);
}

Dims sizes_from(In x, int64_t axis) { return {x.shape().begin() + axis, x.shape().end()}; }

Tensor starting_at(In values, int64_t axis, int rank) {
  Dims shape = values.shape();
  shape.resize(rank - axis, 1);
  return reshape(values, shape);
}

Tensor unpacked_heads(In x, int64_t heads) {
  require(x.rank() == 3 && heads > 0 && unify(x.dim(2) % heads, 0),
          "the shape {} must be [batch, length, {} heads * size]", x.shape(), heads);
  return reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads});
}

Tensor repeated_heads(In x, int64_t axis, Dim heads) {
  if (x.dim(axis) == heads) return x;
  require(ensure_at_most(1, x.dim(axis)) && unify(heads % x.dim(axis), 0),
          "{} heads cannot share {} evenly", heads, x.dim(axis));
  return repeat_interleave(x, heads / x.dim(axis), axis);
}

Tensor linear_weight(In distance) { return maximum(1.0 - distance, 0.0); }

Tensor cubic_weight(In distance, double slope) {
  const Tensor near = ((slope + 2) * distance - (slope + 3)) * square(distance) + 1.0;
  const Tensor far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * slope;
  return where(distance <= 1.0, near, where(distance < 2.0, far, 0.0));
}

}  // namespace sculler::formats::onnx::layers
