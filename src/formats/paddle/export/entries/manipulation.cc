// Entries for views, and for joining, cutting, repeating and padding.
#include "sculler/ops/manipulation.h"

#include <algorithm>
#include <climits>

#include "formats/export/operands.h"
#include "formats/paddle/export/entry.h"
#include "ops/along.h"
#include "ops/slice_range.h"
#include "sculler/ops/indexing.h"

namespace sculler::formats::paddle {
namespace {

using In = const Tensor&;
using Bound = std::optional<Dim>;
using Type = Attribute::Type;

constexpr int kMaxPaddleRank = 6;  // of the operators that repeat, pad and slice

// ProgramDesc's operators that change a shape record the old one for their gradient.
Tensor with_old_shape(Writer& w, Draft& op, In x) {
  if (w.is_pir()) return op.result();
  Spec old = Spec::of(x);
  old.shape.insert(0, 0);
  return op.results({{"Out", w.spec()}, {"XShape", old}}).front();
}

Tensor write_reshape(Writer& w, In x) {
  const Dims shape = w.spec().shape;
  if (shape == x.shape()) return x;
  const Ints added = extra_axes(shape, x.shape()), removed = extra_axes(x.shape(), shape);
  if (!all_ints(shape) && added.size() + removed.size() > 0 && shape.size() <= kMaxPaddleRank) {
    Draft op = w.op(added.empty() ? "squeeze2|squeeze" : "unsqueeze2|unsqueeze");
    return with_old_shape(
        w, op.input("X", x).sizes("axes", to_dims(added.empty() ? removed : added)), x);
  }
  Draft op = w.op();
  return with_old_shape(w, op.input("X", x).sizes("shape", shape_attribute(x, shape), "Shape"), x);
}

Tensor write_transpose(Writer& w, In x, Ints perm) {
  for (int64_t& axis : perm) axis = normalize_axis(axis, x.rank());
  if (std::ranges::is_sorted(perm)) return x;
  Draft op = w.op();
  return with_old_shape(w, op.input("X", x).integers("axis|perm", perm), x);
}

// Runs `write` on at most three axes, of which `axis` is the middle one.
template <class Function>
Tensor around_axis(In x, int64_t axis, const Dims& shape, const Function& write) {
  const Dim* sizes = x.shape().begin();
  const Dims folded = {numel({sizes, sizes + axis}), sizes[axis],
                       numel({sizes + axis + 1, x.shape().end()})};
  return reshape(write(reshape(x, folded)), shape);
}

// A slice's bounds within 32 bits, counted from the other end if it runs backwards.
struct Bounds {
  Bounds(Bound start, Bound stop, int64_t step)
      : stride(std::min<int64_t>(std::abs(step), INT32_MAX)) {
    const auto convert = [&](Dim bound) {
      if (bound.is_int()) bound = std::clamp<int64_t>(bound.value(), -INT32_MAX, INT32_MAX - 1);
      return step > 0 ? bound : -1 - bound;
    };
    if (start) first = convert(*start);
    if (stop) end = convert(*stop);
  }

  Dim first = 0;
  Dim end = INT32_MAX;
  int64_t stride;
};

Tensor cut(Writer& w, In x, int64_t axis, const Bounds& bounds, bool drops_axis = false) {
  const Type width = w.is_pir() && bounds.stride == 1 ? Type::kInt64 : Type::kInt32;
  Draft op = w.op(bounds.stride == 1 ? "slice" : "strided_slice");
  op.input("Input", x).integers("axes", {axis}, width);
  op.sizes("starts", {bounds.first}, "StartsTensor").sizes("ends", {bounds.end}, "EndsTensor");
  if (bounds.stride != 1) op.sizes("strides", {bounds.stride});
  if (bounds.stride == 1 || !w.is_pir()) {
    op.integers("infer_flags", {all_ints({bounds.first, bounds.end}) ? 1 : -1}, width);
    op.integers("decrease_axis", drops_axis ? Ints{axis} : Ints(), width);
  }
  return op.result();
}

Tensor write_slice(Writer& w, In x, int64_t given_axis, Bound start, Bound stop, int64_t step) {
  const int64_t axis = existing_axis(x, given_axis);
  if (x.rank() > kMaxPaddleRank) {
    return around_axis(x, axis, w.spec().shape,
                       [&](In folded) { return slice(folded, 1, start, stop, step); });
  }
  Tensor source = step > 0 ? x : flip(x, {axis});
  if (std::abs(step) == 1 && w.spec().shape == x.shape()) return source;
  return cut(w, source, axis, {start, stop, step});
}

Tensor write_select(Writer& w, In x, int64_t axis, Dim index) {
  if (x.rank() > kMaxPaddleRank) return reshape(narrow(x, axis, index, 1), w.spec().shape);
  const Dim at = !index.is_int() && known_at_most(index, -1) ? index + x.dim(axis) : index;
  return cut(w, x, existing_axis(x, axis), {at, at == -1 ? Bound() : Bound(at + 1), 1}, true);
}

Tensor write_update_slice(Writer& w, In x, In value, int64_t given_axis, Bound start, Bound stop,
                          int64_t step) {
  const int64_t axis = existing_axis(x, given_axis);
  if (value.shape().contains(0)) return x;
  if (step == 1 && value.shape() == x.shape()) return value;
  const auto ordered = [&](In tensor) { return step > 0 ? tensor : flip(tensor, {axis}); };
  const Bounds bounds(start, stop, step);
  Draft op = w.op("set_value|set_value_with_tensor");
  op.input("Input", ordered(x)).input("ValueTensor", ordered(value));
  op.sizes("starts", {bounds.first}, "StartsTensorList", Type::kInt64);
  op.sizes("ends", {bounds.end}, "EndsTensorList", Type::kInt64);
  op.sizes("steps", {bounds.stride}, {}, Type::kInt64).integers("axes", {axis}, Type::kInt64);
  op.integers("decrease_axes", {}, Type::kInt64).integers("none_axes", {}, Type::kInt64);
  return ordered(op.dtype("dtype|", x.dtype()).result());
}

Tensor write_broadcast(Writer& w, In x, const Dims& shape) {
  const int lead = shape.size() - x.rank();
  Dims target = shape;
  bool repeats = false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool keeps = axis >= lead && x.dim(axis - lead) != 1;
    if (keeps) target[axis] = -1;
    repeats |= !keeps && shape[axis] != 1;
  }
  if (!repeats) return lead == 0 ? x : unsqueeze(x, Ints(lead, 0));
  if (const auto number = Writer::known_number(x); number && !number->is_symbolic())
    return full(shape, *number, x.dtype());
  if (shape.size() <= kMaxPaddleRank)
    return w.op().input("X", x).sizes("shape", target, "Shape").result();
  Tensor result = unsqueeze(x, Ints(lead, 0));
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (target[axis] == -1 || shape[axis] == 1) continue;
    result = around_axis(
        result, axis, with_size(result.shape(), axis, shape[axis]),
        [&](In folded) { return broadcast(folded, with_size(folded.shape(), 1, shape[axis])); });
  }
  return result;
}

Tensor write_concat(Writer& w, const TensorList& x, int64_t axis) {
  TensorList parts;
  for (const Tensor& part : x) {
    if (part.dim(axis) != 0) parts.push_back(part);
  }
  if (parts.size() == 1) return parts.front();
  return w.op()
      .inputs("X", parts)
      .scalar("axis", existing_axis(x[0], axis), DType::kInt32)
      .result();
}

TensorList write_split(Writer& w, In x, const Dims& /*sections*/, int64_t axis) {
  Dims sections;
  for (const Spec& part : w.specs()) sections.push_back(part.shape[existing_axis(x, axis)]);
  if (!all_ints(sections) || sections.contains(0) || sections.size() == 1) return {};
  Draft op = w.op();
  op.input("X", x)
      .sizes("sections", sections)
      .scalar("axis", existing_axis(x, axis), DType::kInt32);
  TensorList parts = op.integer("num|", 0).output_list("Out", w.specs());
  op.finish();
  return parts;
}

Tensor write_tile(Writer& w, In x, const Dims& counts) {
  if (w.spec().shape.size() > kMaxPaddleRank || counts.empty() || x.rank() == 0) return {};
  Draft op = w.op();
  op.input("X", x).sizes("repeat_times", counts, "RepeatTimes");
  // Paddle 2 looks up both slots to make the gradient.
  if (!w.is_pir()) op.inputs("repeat_times_tensor", {});
  if (!w.is_pir() && all_ints(counts)) op.inputs("RepeatTimes", {});
  return op.result();
}

Tensor write_flip(Writer& w, In x, const Ints& axis) {
  if (axis.empty() || x.rank() == 0) return x;
  return w.op().input("X", x).integers("axis", normalize_axes(axis, x.rank())).result();
}

Tensor write_roll(Writer& w, In x, const Dims& shifts, const Ints& axis) {
  if (x.rank() == 0 || !all_ints(shifts)) return {};
  Draft op = w.op();
  op.input("X", x).sizes("shifts", shifts, {}, Type::kInt64);
  return op.integers("axis", axis, Type::kInt64).result();
}

// pad3d takes the last three of five axes, from the last.
Tensor pad_spatial_axes(Writer& w, In x, const Dims& before, const Dims& after,
                        const std::string& mode, double value) {
  const Ints added(5 - x.rank(), 2);
  Dims paddings(6, 0);
  for (int axis = 2; axis < x.rank(); ++axis) {
    paddings[2 * (x.rank() - 1 - axis)] = before[axis];
    paddings[2 * (x.rank() - 1 - axis) + 1] = after[axis];
  }
  Spec spec = w.spec();
  for (const int64_t axis : added) spec.shape.insert(axis, 1);
  Draft op = w.op("pad3d");
  op.input("X", unsqueeze(x, added)).sizes("paddings", paddings, "Paddings").text("mode", mode);
  op.real("value|pad_value", value).text("data_format", "NCDHW");
  return reshape(op.result("Out", spec), w.spec().shape);
}

Tensor write_pad(Writer& w, In x, const Dims& before, const Dims& after, const std::string& mode,
                 const Scalar& value) {
  if (w.spec().shape == x.shape() && before == after) return x;
  if (value.is_symbolic() || value.imag() != 0 || x.shape().contains(0)) return {};
  const double number = value.real();
  if (x.dtype() != DType::kFloat32 && static_cast<float>(number) != number) return {};
  Dims paddings;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!known_at_most(0, before[axis]) || !known_at_most(0, after[axis])) return {};
    paddings.push_back(before[axis]);
    paddings.push_back(after[axis]);
  }
  if (mode == "constant" && all_ints(paddings) && x.rank() <= kMaxPaddleRank) {
    Draft op = w.op();
    op.input("X", x).integers("paddings", to_ints(paddings));
    return op.scalar("pad_value", number, DType::kFloat32).result();
  }
  const bool is_spatial =
      x.rank() >= 3 && x.rank() <= 5 && Dims(paddings.begin(), paddings.begin() + 4) == Dims(4, 0);
  return is_spatial ? pad_spatial_axes(w, x, before, after, mode, number) : Tensor();
}

template <bool kIsLower>
Tensor write_triangle(Writer& w, In x, int64_t diagonal) {
  Draft op = w.op();
  op.input("X", x).integer("diagonal",
                           std::clamp<int64_t>(diagonal, -INT32_MAX / 2, INT32_MAX / 2));
  return op.flag("lower|", kIsLower).result();
}

Tensor write_diagonal(Writer& w, In x, int64_t offset, int64_t axis1, int64_t axis2) {
  Draft op = w.op();
  op.input("Input", x).integer("offset", offset).integer("axis1", existing_axis(x, axis1));
  return op.integer("axis2", existing_axis(x, axis2)).result();
}

void register_manipulation(EntryTable& table) {
  const auto add = [&](std::string_view ops, Rule<TensorList, Writer&> write) {
    table.add({.ops = ops, .dtypes = kMovable, .write = write});
  };
  add("reshape = reshape2|reshape", write_reshape);
  add("transpose = transpose2|transpose", write_transpose);
  add("slice", write_slice);
  add("select", write_select);
  add("update_slice", write_update_slice);
  add("broadcast = expand_v2|expand", write_broadcast);
  add("concat", write_concat);
  add("stack", [](Writer& w, const TensorList& x, int64_t axis) {
    return w.op().inputs("X", x).integer("axis", normalize_axis(axis, x[0].rank() + 1)).result("Y");
  });
  add("split", write_split);
  add("tile", write_tile);
  add("flip", write_flip);
  add("tril = tril_triu|tril", write_triangle<true>);
  add("triu = tril_triu|triu", write_triangle<false>);
  add("diagonal", write_diagonal);
  table.add({.ops = "roll", .write = write_roll});
  table.add({.ops = "pad", .write = write_pad});
}

const EntryFamily family(register_manipulation);

}  // namespace
}  // namespace sculler::formats::paddle
