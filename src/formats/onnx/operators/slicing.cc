// Operators that take a part of a tensor, or add a border to it.
#include <algorithm>

#include "formats/onnx/operators/operands.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx {
namespace {

using namespace operands;
using Bound = std::optional<Dim>;

// Exporters write the extremes of int32 or int64 for a bound that is left out. Leaving it out here
// too keeps a free size a plain symbol.
bool lies_beyond(Dim distance, Dim length) {
  if (!distance.is_int() || length.is_int()) return known_at_most(length, distance);
  return distance.value() > INT32_MAX ||
         (distance == INT32_MAX && ensure_at_most(length, distance));
}

bool lies_before(Dim bound, Dim length) {
  return bound.is_int() && bound.value() < 0 && lies_beyond(0 - bound, length);
}

Tensor forwards(In x, int64_t axis, Dim start, Dim stop, int64_t step, bool is_table) {
  const Dim length = x.dim(axis);
  const bool from_first = start == 0 || lies_before(start, length);
  const bool to_last = lies_beyond(stop, length);
  if (from_first && to_last && step == 1) return x;
  start = from_first ? 0 : from_front(start, length);
  stop = from_front(stop, length);
  // Models cut a table of positions, or a mask, to their input's length. Assuming that it fits
  // gives the part that very size, which patterns such as attention need.
  if (is_table && step == 1 && !to_last && !stop.is_int() && known_at_most(0, start) &&
      known_at_most(start, stop) && ensure_at_most(stop, length)) {
    return narrow(x, axis, start, stop - start);
  }
  if (lies_beyond(start, length)) start = length;
  return slice(x, axis, from_first ? Bound() : start, to_last ? Bound() : stop, step);
}

// Unlike in Python, a start before the first element is the first element.
Tensor backwards(In x, int64_t axis, Dim start, Dim stop, int64_t step) {
  const Dim length = x.dim(axis);
  Bound first;
  if (lies_before(start, length)) {
    first = 0;
  } else if (start != -1 && !lies_beyond(start, length)) {
    first = known_at_most(start, -1) ? max(start + length, 0) : start;
  }
  return slice(x, axis, first, lies_before(stop, length + 1) ? Bound() : stop, step);
}

Tensor sliced(Of call, In x) {
  const bool has_inputs = call.version() >= 10;
  const Dim count = has_inputs ? numel(call.input(1).shape()) : call.integers("starts").size();
  if (!count.is_int()) fail(ErrorKind::kCapture, "the number of starts, {}, is free", count);
  require(count.value() <= x.rank(), "there are {} starts for data {}", count, x.shape());
  const Ints leading = normalize_axes({}, count.value());
  const Ints axes = named_axes(call.integers_or_input("axes", 3).value_or(leading), x);
  Ints steps = call.has_input(4) ? call.integers_in(4) : Ints(axes.size(), 1);
  for (int64_t& step : steps) step = std::clamp(step, Dim::kLeast / 2, Dim::kLeast / -2);
  Dims lengths;
  for (const int64_t axis : axes) lengths.push_back(x.dim(axis));
  // Going backwards, a bound may lie before the first element, which no new symbol can express.
  const bool reverses = std::ranges::any_of(steps, [](int64_t step) { return step < 0; });
  const auto bounds = [&](Call::Name name, int index) {
    if (!has_inputs) return to_dims(call.integers(name));
    if (std::optional<Dims> sizes = sizes_if_known(call, index)) return *std::move(sizes);
    return reverses ? to_dims(call.integers_in(index)) : call.positions_in(index, lengths);
  };
  const Dims starts = bounds("starts", 1), ends = bounds("ends", 2);
  require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "the starts {}, ends {} and steps {} must each have an entry for each of the axes {}",
          starts, ends, steps, axes);
  Tensor y = x;
  for (int i = 0; i < axes.size(); ++i) {
    y = steps[i] < 0 ? backwards(y, axes[i], starts[i], ends[i], steps[i])
                     : forwards(y, axes[i], starts[i], ends[i], steps[i], call.value().is_constant);
  }
  return y;
}

Tensor with_constant_border(Of call, In x, const Dims& before, const Dims& after) {
  if (!call.has_input(2)) return pad(x, before, after, "constant", call.real("value", 0));
  if (call.element(2) != call.element())
    fail(ErrorKind::kDType, "data is {} but constant_value is {}", call.element(), call.element(2));
  const Operand value = call.number_in(2);
  const std::optional<Scalar> number = known(value);
  if (number && !number->is_symbolic()) return pad(x, before, after, "constant", *number);
  return where(pad(ones(x.shape(), DType::kBool), before, after), pad(x, before, after), value);
}

// The op mirrors once, but a border may be wider than the tensor.
Tensor mirrored_repeatedly(In x, int64_t axis, Dim before, Dim after) {
  const Dim last = x.dim(axis) - 1;
  const Tensor phase = remainder(iota(x.dim(axis) + before + after) - before, max(last * 2, 1));
  return gather(x, {last - abs(last - phase)}, axis);
}

// Negative widths crop before the border is taken.
Tensor with_copied_border(Tensor x, Dims before, Dims after, const std::string& mode) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim front = max(0 - before[axis], 0), back = max(0 - after[axis], 0);
    if (front + back != 0) x = narrow(x, axis, front, x.dim(axis) - front - back);
    before[axis] = max(before[axis], 0);
    after[axis] = max(after[axis], 0);
    if (mode == "reflect" && known_at_most(1, x.dim(axis)) &&
        known_at_most(x.dim(axis), max(before[axis], after[axis]))) {
      x = mirrored_repeatedly(x, axis, before[axis], after[axis]);
      before[axis] = after[axis] = 0;
    }
  }
  return pad(x, before, after, mode);
}

Tensor padded(Of call, In x) {
  const int mode = choice_of(call, "mode", {"constant", "reflect", "edge", "wrap"});
  const Dims pads = call.version() < 11 ? to_dims(call.integers("pads")) : call.sizes_in(1);
  const Ints axes = named_axes(call.integers_or_input("axes", 3), x);
  require(pads.size() == 2 * axes.size(), "pads {} must hold two widths for each of the axes {}",
          pads, axes);
  if (pads == Dims(pads.size(), 0)) return x;
  Dims before(x.rank(), 0), after(x.rank(), 0);
  for (int i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  if (mode == 0) return with_constant_border(call, x, before, after);
  constexpr const char* kModes[] = {"reflect", "replicate", "circular"};
  return with_copied_border(x, before, after, kModes[mode - 1]);
}

Tensor centered(Of call, In x) {
  const Dims shape = call.sizes_in(1);
  const Ints axes = named_axes(call.has("axes") ? call.integers("axes") : std::optional<Ints>(), x);
  require(shape.size() == axes.size(), "the shape {} must have a size for each of the axes {}",
          shape, axes);
  Dims before(x.rank(), 0), after(x.rank(), 0);
  for (int i = 0; i < axes.size(); ++i) {
    const Dim growth = shape[i] - x.dim(axes[i]);
    before[axes[i]] = max(growth, 0) / 2 - max(0 - growth, 0) / 2;
    after[axes[i]] = growth - before[axes[i]];
  }
  return pad(x, before, after);
}

Tensor triangle(Of call, In x) {
  require(x.rank() >= 2, "the input must have at least 2 axes, but its shape is {}", x.shape());
  const bool is_upper = call.flag("upper", true);
  const Operand k = call.has_input(1) ? call.number_in(1) : Operand(0);
  const std::optional<Scalar> offset = known(k);
  if (offset && !offset->is_symbolic()) return (is_upper ? triu : tril)(x, offset->to_int());
  const Tensor diagonals = iota(x.dim(-1)) - unsqueeze(iota(x.dim(-2)), {1});
  return where(is_upper ? diagonals >= k : diagonals <= k, x, zeros({}, x.dtype()));
}

void register_slicing(OperatorTable& table) {
  add_function(table, "Slice", sliced, Carried::kHandles);
  add_function(table, "Pad", padded, Carried::kHandles, {2});
  add_function(table, "CenterCropPad", centered, Carried::kHandles);
  add_function(table, "Trilu", triangle, Carried::kHandles);
}

const OperatorFamily family(register_slicing);

}  // namespace
}  // namespace sculler::formats::onnx
