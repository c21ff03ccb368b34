// Entries for views, and for joining, cutting, repeating and padding.
#include "sculler/ops/manipulation.h"

#include <algorithm>

#include "formats/export/operands.h"
#include "formats/onnx/export/entry.h"
#include "ops/along.h"
#include "ops/slice_range.h"
#include "sculler/ops/indexing.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;
using Bound = std::optional<Dim>;

Tensor write_reshape(NodeWriter& w, In x) {
  const Dims shape = w.spec().shape;
  if (shape == x.shape()) return x;
  const Ints added = extra_axes(shape, x.shape()), removed = extra_axes(x.shape(), shape);
  if (!added.empty()) return w.op("Unsqueeze", {x}).integers_until(13, "axes", added).result();
  if (!removed.empty()) return w.op("Squeeze", {x}).integers_until(13, "axes", removed).result();
  const Dims written = shape_attribute(x, shape);
  NodeDraft op = w.op({x, w.sizes(written)});
  // A computed size may turn out to be 0, which must not copy one of x.
  if (!all_ints(written) && w.has_opset(14)) op.integer("allowzero", 1);
  return op.result();
}

Tensor write_transpose(NodeWriter& w, In x, Ints perm) {
  for (int64_t& axis : perm) axis = normalize_axis(axis, x.rank());
  return std::ranges::is_sorted(perm) ? x : w.op({x}).integers("perm", perm).result();
}

Tensor write_slice(NodeWriter& w, In x, int64_t given_axis, Bound start, Bound stop, int64_t step) {
  const int64_t axis = existing_axis(x, given_axis);
  if (step == 1 && w.spec().shape == x.shape()) return x;
  // Backwards from before the first element, ONNX would start at it.
  if (step < 0 && start && known_at_most(*start, -2) && !x.dim(axis).is_int())
    return slice(flip(x, {axis}), axis, -1 - *start, stop ? Bound(-1 - *stop) : stop, -step);
  TensorList inputs = {x, w.sizes({start.value_or(step > 0 ? 0 : -1)}),
                       w.sizes({stop.value_or(step > 0 ? INT64_MAX : Dim::kLeast)}),
                       w.sizes({axis})};
  if (step != 1) inputs.push_back(w.sizes({std::clamp<int64_t>(step, -INT32_MAX, INT32_MAX)}));
  return w.op(inputs).result();
}

Tensor write_select(NodeWriter& w, In x, int64_t axis, Dim index) {
  return w.op({x, w.size(index)}).integer("axis", existing_axis(x, axis)).result();
}

Tensor write_update_slice(NodeWriter& /*w*/, In x, In value, int64_t given_axis, Bound start,
                          Bound stop, int64_t step) {
  const int64_t axis = existing_axis(x, given_axis);
  if (value.shape().contains(0)) return x;
  if (step == 1 && value.shape() == x.shape()) return value;
  const SliceRange range(x.dim(axis), start, stop, step);
  if (step != 1)
    return scatter(x, {iota(range.count) * step + range.first}, value, axis, "assign", false);
  return concat({slice(x, axis, 0, range.first), value, slice(x, axis, range.first + range.count)},
                axis);
}

// Expand's 1 keeps a size.
Tensor write_broadcast(NodeWriter& w, In x, Dims shape) {
  const int lead = shape.size() - x.rank();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == shape[lead + axis]) shape[lead + axis] = 1;
  }
  if (shape == Dims(shape.size(), 1)) return lead == 0 ? x : unsqueeze(x, Ints(lead, 0));
  return w.op({x, w.sizes(shape)}).result();
}

Tensor write_concat(NodeWriter& w, const TensorList& x, int64_t axis) {
  TensorList parts;
  for (const Tensor& part : x) {
    if (part.dim(axis) != 0) parts.push_back(part);
  }
  return parts.size() == 1 ? parts.front()
                           : w.op(parts).integer("axis", existing_axis(x[0], axis)).result();
}

TensorList write_split(NodeWriter& w, In x, const Dims& /*sections*/, int64_t given_axis) {
  const int64_t axis = existing_axis(x, given_axis);
  Dims sections;
  for (const Spec& part : w.specs()) sections.push_back(part.shape[axis]);
  if (!all_ints(sections) || sections.contains(0) || sections.size() == 1) return {};
  return w.op({x})
      .integers_until(13, "split", to_ints(sections))
      .integer("axis", axis)
      .results(w.specs());
}

Tensor write_tile(NodeWriter& w, In x, const Dims& counts) {
  if (counts.size() > x.rank() || x.rank() == 0) return {};
  Dims repeats(x.rank() - counts.size(), 1);
  repeats.append(counts.begin(), counts.end());
  return w.op({x, w.sizes(repeats)}).result();
}

Tensor write_pad(NodeWriter& w, In x, const Dims& before, const Dims& after,
                 const std::string& mode, const Scalar& value) {
  Dims pads = before;
  pads.append(after.begin(), after.end());
  if (pads == Dims(pads.size(), 0)) return x;
  const bool only_adds = std::ranges::all_of(pads, [](Dim size) { return known_at_most(0, size); });
  if (!only_adds || mode == "circular" || x.shape().contains(0)) return {};
  if (mode == "constant")
    return w.op({x, w.sizes(pads), w.number(value, x.dtype(), false)}).result();
  return w.op({x, w.sizes(pads)}).text("mode", mode == "reflect" ? mode : "edge").result();
}

template <bool kIsUpper>
Tensor write_triangle(NodeWriter& w, In x, int64_t given_diagonal) {
  const int64_t diagonal = std::clamp<int64_t>(given_diagonal, Dim::kLeast, -Dim::kLeast);
  if (w.has_opset(14)) return w.op({x, w.size(diagonal)}).integer("upper", kIsUpper).result();
  const Tensor offsets = iota(x.dim(-1)) - unsqueeze(iota(x.dim(-2)), {1});
  return where(kIsUpper ? offsets < diagonal : offsets > diagonal, 0, x);
}

Tensor write_diagonal(NodeWriter& w, In x, int64_t offset, int64_t axis1, int64_t axis2) {
  const Ints last = {existing_axis(x, axis1), existing_axis(x, axis2)};
  Ints perm;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!last.contains(axis)) perm.push_back(axis);
  }
  perm.append(last.begin(), last.end());
  const Tensor steps = iota(w.spec().shape.back());
  const TensorList places = {offset < 0 ? steps - offset : steps,
                             offset > 0 ? steps + offset : steps};
  return gather(transpose(x, perm), places, x.rank() - 2, false);
}

void register_manipulation(NodeEntries& table) {
  const auto add = [&](std::string_view ops, Rule<TensorList, NodeWriter&> write) {
    table.add({.ops = ops, .dtypes = kMovableElements, .write = write});
  };
  add("reshape = Reshape", write_reshape);
  add("transpose = Transpose", write_transpose);
  add("slice = Slice", write_slice);
  add("select = Gather", write_select);
  add("update_slice", write_update_slice);
  add("broadcast = Expand", write_broadcast);
  add("concat = Concat", write_concat);
  add("split = Split", write_split);
  add("diagonal", write_diagonal);
  table.add({.ops = "tile = Tile", .write = write_tile});
  table.add({.ops = "pad = Pad", .write = write_pad});
  table.add({.ops = "tril = Trilu", .write = write_triangle<false>});
  table.add({.ops = "triu = Trilu", .write = write_triangle<true>});
}

const EntryFamily family(register_manipulation);

}  // namespace
}  // namespace sculler::formats::onnx
