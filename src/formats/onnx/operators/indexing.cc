// Operators that read and write at positions that tensors hold.
#include "sculler/ops/indexing.h"

#include "formats/onnx/operators/carried.h"
#include "formats/onnx/operators/operands.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx {
namespace {

using namespace operands;

// One known position is a view, with nothing to copy.
Tensor gathered(Of call, In x) {
  const int64_t axis = existing_axis(x, call.integer("axis", 0));
  const Tensor indices = call.input(1);
  require_dtype("indices", indices, kInteger);
  if (indices.rank() == 0 && call.is_known(1)) return select(x, axis, call.integers_in(1)[0]);
  return gather(x, {indices}, axis);
}

// An index for each of the first axes of x: its batch axes, then those that `indices` addresses.
TensorList coordinates(In x, In indices, int64_t batch_axes) {
  require(batch_axes >= 0 && batch_axes < indices.rank() && batch_axes < x.rank(),
          "data {} and indices {} must each have more than {} axes", x.shape(), indices.shape(),
          batch_axes);
  if (!indices.dim(-1).is_int())
    fail(ErrorKind::kCapture, "the last size of indices {} is free", indices.shape());
  require(indices.size(-1) <= x.rank() - batch_axes,
          "indices {} have more coordinates than data {} has axes after {} batch axes",
          indices.shape(), x.shape(), batch_axes);
  TensorList columns;
  for (int axis = 0; axis < batch_axes; ++axis) {
    require(unify(x.dim(axis), indices.dim(axis)), "data {} and indices {} differ on batch axis {}",
            x.shape(), indices.shape(), axis);
    columns.push_back(lying_along(iota(x.dim(axis)), axis, indices.rank() - 1));
  }
  for (In column : unbind(indices, -1)) columns.push_back(column);
  return columns;
}

std::string reduction_of(Of call) {
  constexpr const char* kNames[] = {"assign", "add", "multiply", "amax", "amin", "mean"};
  return kNames[choice_of(call, "reduction", {"none", "add", "mul", "max", "min", "mean"})];
}

// It takes the data, the updates and the name of a reduction that the ops know.
using Writer = FunctionRef<Tensor(In, In, const std::string&)>;

// Integers are added in two halves, so that no sum overflows. Their mean rounds down.
Tensor averaged(In x, In updates, Element element, Writer write) {
  constexpr int64_t kHalfWord = int64_t{1} << 32;
  require_dtype("data", x, kInteger | kFloating);
  const DType wide = DType::kInt64;
  const auto total = [&](In own, In others) { return write(own, others, "add"); };
  const Tensor count = total(ones(x.shape(), wide), ones(updates.shape(), wide));
  if (!is_integer(element)) return as_dtype(total(widened(x), widened(updates)) / count, x.dtype());
  const auto upper = [&](In y) {
    return floor_divide(as_dtype(ordered(y, element), wide), kHalfWord);
  };
  const auto lower = [&](In y) { return as_dtype(y, wide) & (kHalfWord - 1); };
  const Tensor high = total(upper(x), upper(updates));
  const Tensor low = total(lower(x), lower(updates)) + remainder(high, count) * kHalfWord;
  const Tensor mean = floor_divide(high, count) * kHalfWord + floor_divide(low, count);
  return as_dtype(ordered(mean, element), x.dtype());
}

Tensor updated(Of call, In x, Writer write) {
  const Element element = call.element();
  if (call.element(2) != element)
    fail(ErrorKind::kDType, "data is {} but updates is {}", element, call.element(2));
  const std::string reduce = reduction_of(call);
  const Tensor updates = call.input(2);
  if (reduce == "assign") return write(x, updates, reduce);
  if (reduce == "mean") return averaged(x, updates, element, write);
  if (reduce == "add" || reduce == "multiply") return wrapped(write(x, updates, reduce), element);
  return ordered(write(ordered(x, element), ordered(updates, element), reduce), element);
}

Tensor scattered_elements(Of call, In x) {
  const Tensor indices = call.input(1);
  return updated(call, x, [&](In data, In updates, const std::string& reduce) {
    require_shape("updates", updates, indices.shape());
    return put_along_axis(data, indices, updates, call.integer("axis", 0), reduce, true, false);
  });
}

Tensor scattered_slices(Of call, In x) {
  const Tensor indices = call.input(1);
  const TensorList places = coordinates(x, indices, 0);
  Dims shape(indices.shape().begin(), indices.shape().end() - 1);
  shape.append(x.shape().begin() + places.size(), x.shape().end());
  return updated(call, x, [&](In data, In updates, const std::string& reduce) {
    require_shape("updates", updates, shape);
    return reduce == "assign" || reduce == "add" ? scatter(data, places, updates, 0, reduce)
                                                 : scatter_reduce(data, places, updates, 0, reduce);
  });
}

Tensor written_to_cache(Of call, In cache) {
  require_one_type(call, 0, 2);
  const Tensor update = call.input(1);
  const bool is_circular = choice_of(call, "mode", {"linear", "circular"}) == 1;
  const int64_t axis = existing_axis(cache, call.integer("axis", -2));
  require(axis > 0, "axis must not be 0, which is the batch");
  require_rank("update", update, cache.rank());
  const Dim batch = cache.dim(0), length = update.dim(axis);
  require_shape("update", update, with_size(cache.shape(), axis, length));
  require(ensure_at_most(length, cache.dim(axis)), "update {} is longer than the cache {}",
          update.shape(), cache.shape());
  if (!call.has_input(2)) return update_slice(cache, update, axis, {}, length);
  require_shape("write_indices", call.input(2), {batch});
  Tensor places = unsqueeze(call.input(2), {1}) + iota(length);
  if (is_circular) places = remainder(places, max(cache.dim(axis), 1));
  return swap_axes(scatter(swap_axes(cache, 1, axis), {unsqueeze(iota(batch), {1}), places},
                           swap_axes(update, 1, axis), 0, "assign", false),
                   1, axis);
}

Tensor reversed_sequences(Of call, In x) {
  const int64_t time = call.integer("time_axis", 0), batch = call.integer("batch_axis", 1);
  require(x.rank() >= 2 && (time == 0 || time == 1) && batch == 1 - time,
          "time_axis {} and batch_axis {} must be the first two axes of the input {}", time, batch,
          x.shape());
  require_shape("sequence_lens", call.input(1), {x.dim(batch)});
  const Tensor lengths = lying_along(call.input(1), batch, 2);
  const Tensor steps = lying_along(iota(x.dim(time)), time, 2);
  TensorList places(2);
  // A negative length gives a negative position, which is refused.
  places[time] = where((steps < lengths) | (lengths < 0), lengths - 1 - steps, steps);
  places[batch] = lying_along(iota(x.dim(batch)), batch, 2);
  return gather(x, places, 0, false);
}

Tensor compressed(Of call, In x) {
  require_rank("condition", call.input(1), 1);
  return gather(call.has("axis") ? x : flatten(x), {select(nonzero(call.input(1)), 1, 0)},
                call.integer("axis", 0));
}

void encode_one_hot(Call& call) {
  const Tensor given = as_dtype(call.input(), DType::kInt64), values = call.input(2);
  const Dim depth = size_in(call.input(1));
  require(ensure_at_most(1, depth), "depth must be positive, not {}", depth);
  require_shape("values", values, {2});
  const int64_t axis = normalize_axis(call.integer("axis", -1), given.rank() + 1);
  const Tensor indices =
      is_unsigned(call.element()) ? given : where(given < 0, given + depth, given);
  const Tensor is_hot =
      equal(unsqueeze(indices, {axis}), lying_along(iota(depth), axis, given.rank() + 1));
  call.set(where(is_hot, select(values, 0, 1), select(values, 0, 0)), 0, call.element(2));
}

void register_indexing(OperatorTable& table) {
  const auto add = [&](std::string_view types, Tensor (*function)(Of, In)) {
    add_function(table, types, function, Carried::kHandles);
  };
  add("Gather", gathered);
  add("GatherElements", [](Of call, In x) {
    return take_along_axis(x, call.input(1), call.integer("axis", 0), false);
  });
  add("GatherND", [](Of call, In x) {
    return gather(x, coordinates(x, call.input(1), call.integer("batch_dims", 0)));
  });
  add("Scatter|ScatterElements", scattered_elements);
  add("ScatterND", scattered_slices);
  add("TensorScatter", written_to_cache);
  add("ReverseSequence", reversed_sequences);
  add("Compress", compressed);
  table.add({"NonZero", [](Call& call) { call.set(transpose(nonzero(call.input()), {1, 0})); },
             Carried::kHandles});
  table.add({"OneHot", encode_one_hot, Carried::kHandles, {0, 1, 2}});
}

const OperatorFamily family(register_indexing);

}  // namespace
}  // namespace sculler::formats::onnx
