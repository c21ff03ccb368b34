#include "formats/operands.h"

#include <cmath>

#include "formats/runnable.h"
#include "ops/rules.h"
#include "ops/tracer.h"
#include "sculler/access.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/sorting.h"

namespace sculler::formats {
namespace {

std::optional<Dim> known_whole(const Operand& number) {
  const std::optional<Scalar> value = known(number);
  if (!value) return std::nullopt;
  const bool is_whole =
      kIntegral.contains(value->dtype()) ||
      (std::abs(value->real()) < 0x1p53 && value->real() == std::trunc(value->real()));
  return is_whole ? value->to_dim() : std::optional<Dim>();
}

}  // namespace

std::optional<Scalar> known(const Operand& number) {
  return number.impl().is_weak ? number_in(number) : std::nullopt;
}

Dim size_in(const Tensor& count) {
  const Tensor whole = as_dtype(reshape(count, {}), DType::kInt64);
  Tracer* tracer = current_tracer();
  return tracer != nullptr ? tracer->sizes_in(whole).front() : item(whole).to_dim();
}

Tensor filled(const Dims& shape, const Operand& value, DType dtype) {
  for (const Dim size : shape) {
    require(ensure_at_most(0, size), "the shape {} must not hold a negative size", shape);
  }
  const std::optional<Scalar> number = known(value);
  if (number && !number->is_symbolic()) return full(shape, *number, dtype);
  const Tensor element =
      number ? tensor_of_sizes({number->to_dim()}, dtype) : as_dtype(value, dtype);
  return numel(shape) == 1 ? reshaped(element, shape) : expand(element, shape);
}

Tensor reshaped(const Tensor& x, const Dims& shape) {
  return x.shape() == shape ? x : reshape(x, shape);
}

Dim from_front(Dim bound, Dim length) {
  if (bound.is_int() || !known_at_most(bound, 0) || !ensure_at_most(bound, -1)) return bound;
  return max(length + bound, 0);
}

Tensor range_of(const Operand& start, const Operand& stop, const Operand& step, DType given,
                DType dtype) {
  const std::optional<Dim> first = known_whole(start);
  const std::optional<Dim> last = known_whole(stop);
  const std::optional<Dim> stride = known_whole(step);
  if (first && last && stride && stride->is_int()) return arange(*first, *last, *stride, dtype);
  const std::optional<Scalar> distance = known(step);
  require(!distance || distance->is_symbolic() || distance->real() != 0, "the step must not be 0");
  // The count is rounded as the operands' own dtype rounds it.
  const DType exact = given == DType::kFloat32 ? given : DType::kFloat64;
  const Tensor steps =
      (filled({}, stop, exact) - filled({}, start, exact)) / filled({}, step, exact);
  const Dim count = size_in(maximum(ceil(steps), 0));
  require(ensure_at_most(0, count), "the range is not finite");
  const Tensor indices = iota(count);
  if (kInteger.contains(given)) return as_dtype(indices * step + start, dtype);
  const DType wide = DType::kFloat64;
  return as_dtype(cast(indices, wide) * filled({}, step, wide) + filled({}, start, wide), dtype);
}

std::array<Tensor, 4> distinct_slices(const Tensor& x, int64_t axis, bool is_sorted) {
  const auto [values, first, inverse, counts] = unique(x, axis);
  if (is_sorted) return {values, first, inverse, counts};
  const Tensor order = argsort(first);
  return {gather(values, {order}, axis), gather(first, {order}), gather(argsort(order), {inverse}),
          gather(counts, {order})};
}

}  // namespace sculler::formats
