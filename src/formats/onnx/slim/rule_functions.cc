// What rules over ONNX nodes can ask. Each answer is unknown where the facts do not settle it.
#include <algorithm>
#include <cmath>

#include "formats/onnx/slim/dialect.h"
#include "formats/onnx/slim/ops.h"
#include "formats/onnx/slim/sizes.h"
#include "formats/onnx/slim/types.h"

namespace sculler::formats::onnx::slim {
namespace {

using rewrite::Datum;
using rewrite::Unknown;
using In = std::span<const Datum>;

// Longer chains of nodes are not followed.
constexpr int kMaxChain = 8;

const Var* var(const Datum& datum) { return std::get<Var*>(datum); }
const Facts& facts(const Datum& datum) { return facts_of(var(datum)); }
const ir::Node& node(const Datum& datum) { return *var(datum)->node(); }
const Dims& list(const Datum& datum) { return std::get<Dims>(datum); }

bool is_made_by(const Var* x, std::string_view type) {
  return x->node() != nullptr && type_of(*x->node()) == type;
}

// Constants.

// Whether changing it for one user adds next to nothing to the file.
bool is_own(const Var* x) {
  constexpr size_t kFewBytes = 4096;
  const Constant& constant = facts_of(x).constant;
  return constant && (constant->raw.view.size() <= kFewBytes ||
                      (x->node() != nullptr && x->uses().size() == 1));
}

// The value that every element has.
Datum uniform(In in) {
  const Constant& constant = facts(in[0]).constant;
  if (!constant || !carrier_of(constant->element) || is_carried(constant->element))
    return Unknown();
  const DType dtype = *carrier_of(constant->element);
  const std::string_view raw = constant->raw.view;
  const size_t width = item_size(dtype);
  if (raw.empty() || kComplex.contains(dtype) ||
      raw.substr(width) != raw.substr(0, raw.size() - width))
    return Unknown();
  std::array<double, 1> aligned{};
  raw.copy(reinterpret_cast<char*>(aligned.data()), width);
  return Scalar::load(aligned.data(), dtype).real();
}

// Whether every value of the first type is one of the second.
Datum widens(In in) {
  using enum Element;
  const Element from = facts(in[0]).element, to = facts(in[1]).element;
  const bool is_signed = to == kInt8 || to == kInt16 || to == kInt32 || to == kInt64;
  if (from == kBool) return is_signed || is_float(to) || to == kUInt8;
  if (is_float(from)) return is_float(to) && bit_width(to) > bit_width(from);
  const bool is_integer = from == kInt8 || from == kUInt8 || from == kInt16 || from == kInt32;
  return is_integer && is_signed && bit_width(to) > bit_width(from);
}

// Shapes.

// Whether broadcasting the first against the second leaves the second's shape.
Datum fits(In in) {
  const std::optional<Dims>&small = facts(in[0]).shape, &large = facts(in[1]).shape;
  if (small && small->empty()) return true;
  return small && large ? Datum(broadcast_shape(*large, *small) == *large) : Unknown();
}

// Counted from the front and sorted.
Datum sorted_axes(In in) {
  const Dim rank = std::get<Dim>(in[1]);
  Dims axes = list(in[0]);
  for (Dim& axis : axes) {
    if (axis.value() < -rank.value() || axis.value() >= rank.value()) return Unknown();
    axis = axis % rank;
  }
  std::ranges::sort(axes, {}, &Dim::bits);
  return axes;
}

Datum reversed_axes(In in) {
  Dims axes;
  for (int64_t axis = std::get<Dim>(in[0]).value() - 1; axis >= 0; --axis) axes.push_back(axis);
  return axes;
}

// The axes of size 1 that make the second shape of the first.
Datum added_axes(In in) {
  const Dims &from = list(in[0]), &to = list(in[1]);
  Dims axes;
  int next = 0;
  for (int axis = 0; axis < to.size(); ++axis) {
    if (next < from.size() && from[next] == to[axis]) {
      ++next;
    } else if (to[axis] == 1) {
      axes.push_back(axis);
    } else {
      return Unknown();
    }
  }
  return next == from.size() && !axes.empty() ? Datum(axes) : Unknown();
}

// Those of two Unsqueezes in a row, where the rank is not known.
Datum joined_axes(In in) {
  Ints inner = to_ints(list(in[0])), outer = to_ints(list(in[1]));
  const auto is_plain = [](int64_t axis) { return axis >= 0 && axis < kMaxRank; };
  if (!std::ranges::all_of(inner, is_plain) || !std::ranges::all_of(outer, is_plain))
    return Unknown();
  std::ranges::sort(outer);
  for (int64_t& axis : inner) {
    for (const int64_t added : outer) axis += added <= axis ? 1 : 0;
  }
  inner.append(outer.begin(), outer.end());
  std::ranges::sort(inner);
  return to_dims(inner);
}

Datum flatten_axis(In in) {
  const Dims &from = list(in[0]), &to = list(in[1]);
  for (int axis = 1; axis < from.size() && to.size() == 2; ++axis) {
    const Dim* middle = from.begin() + axis;
    if (numel(Dims(from.begin(), middle)) == to[0] && numel(Dims(middle, from.end())) == to[1])
      return Dim(axis);
  }
  return Unknown();
}

// Whether the value has the elements of its node's first operand, in their order.
Datum is_view(In in) {
  if (!is_made_by(var(in[0]), "Transpose")) return true;
  const std::optional<Dims>& shape = facts(in[0]).shape;
  const auto perm = node(in[0]).attribute("perm").as<std::optional<Ints>>();
  if (!shape || !perm || perm->size() != shape->size()) return Unknown();
  Ints moved;
  for (int axis = 0; axis < perm->size(); ++axis) {
    if ((*shape)[axis] != 1) moved.push_back((*perm)[axis]);
  }
  return std::ranges::is_sorted(moved);
}

// Constants with which a Reshape of something of the given shape gives the view. A -1 has no answer
// beside a size of 0, so it stands beside a copied size only where the model had it.
Datum constant_target(In in) {
  const Dims& from = list(in[0]);
  const std::optional<Dims>& to = facts(in[1]).shape;
  if (!to || to->contains(0)) return Unknown();
  Dims target = *to;
  for (int axis = 0; axis < target.size(); ++axis) {
    if (!target[axis].is_int())
      target[axis] = axis < from.size() && from[axis] == target[axis] ? 0 : -1;
  }
  if (std::ranges::count(target, Dim(-1)) > 1) return Unknown();
  if (!target.contains(-1) || !target.contains(0)) return target;
  const std::optional<Dims> old =
      is_made_by(var(in[1]), "Reshape") ? sizes_of(node(in[1]).operand(1)) : std::nullopt;
  const int64_t open = std::ranges::find(target, Dim(-1)) - target.begin();
  return old && old->size() == target.size() && (*old)[open] == -1 ? Datum(target) : Unknown();
}

// The `allowzero` with which the Reshape's target means the same for another operand.
Datum allowzero_for(In in) {
  const ir::Node& reshape = node(in[0]);
  if (reshape.attribute("allowzero").as<int64_t>() != 0) return Dim(1);
  const std::optional<Dims> target = sizes_of(reshape.operand(1));
  if (!target || target->contains(Dim::unknown())) return Unknown();
  const std::optional<Dims>&old = facts_of(reshape.operand(0)).shape, &other = facts(in[1]).shape;
  bool copies_the_same = true;
  for (int axis = 0; axis < target->size(); ++axis) {
    const Dim size = (*target)[axis];
    if (size == -1 || known_at_most(1, size) || (old && axis >= old->size())) continue;
    // Copying a size that is 0 too leaves no answer for a -1.
    if (old && size == (*old)[axis] && target->contains(-1)) continue;
    copies_the_same &= old && other && axis < other->size() && (*old)[axis] == (*other)[axis];
  }
  if (copies_the_same) return Dim(0);
  const bool is_literal = facts(in[0]).shape == target;
  return is_literal && Workspace::current().opset() >= 14 ? Datum(Dim(1)) : Unknown();
}

// Slices.

// The starts, the ends, the axes and the steps, in one list.
Dims packed(const std::vector<Cut>& cuts) {
  Dims all;
  for (const Cut& cut : cuts) all.push_back(cut.start);
  for (const Cut& cut : cuts) all.push_back(cut.end);
  for (const Cut& cut : cuts) all.push_back(cut.axis);
  for (const Cut& cut : cuts) all.push_back(cut.step);
  return all;
}

Datum is_whole_slice(In in) {
  const auto cuts = cuts_of(node(in[0]));
  if (!cuts) return Unknown();
  const std::optional<Dims>& shape = facts_of(node(in[0]).operand(0)).shape;
  return std::ranges::all_of(*cuts, [&](const Cut& cut) {
    const Dim size = shape ? (*shape)[cut.axis] : Dim::symbol("any size");
    const auto range = range_of(cut, size);
    return range && range->second == size && (cut.step == 1 || size == 1);
  });
}

std::optional<Cut> composed(const Cut& inner, const Cut& outer, std::optional<Dim> size) {
  const int64_t step = inner.step * outer.step;
  if (std::abs(step) > kFarBound) return std::nullopt;
  if (size && size->is_int()) {
    const auto first = range_of(inner, *size);
    const auto second = first ? range_of(outer, first->second) : std::nullopt;
    if (!second) return std::nullopt;
    if (second->second == 0) return Cut{inner.axis, 0, 0, 1};
    const Dim start = first->first + second->first * inner.step;
    const Dim end = start + (second->second - 1) * step + (step > 0 ? 1 : -1);
    return Cut{inner.axis, start, end == -1 ? -1 - *size : end, step};
  }
  // Without the size, only bounds that count from the front compose.
  const auto is_forward = [](const Cut& cut) {
    return cut.step > 0 && cut.end.value() >= 0 && cut.start.value() >= 0 &&
           cut.start.value() < kFarBound;
  };
  if (!is_forward(inner) || !is_forward(outer)) return std::nullopt;
  const Dim end = outer.end.value() >= kFarBound
                      ? inner.end
                      : min(inner.end, inner.start + outer.end * inner.step);
  return Cut{inner.axis, inner.start + outer.start * inner.step, end, step};
}

// For a Slice of a Slice, packed.
Datum merged_slices(In in) {
  const ir::Node& inner = *node(in[0]).operand(0)->node();
  auto cuts = cuts_of(inner);
  const auto later = cuts_of(node(in[0]));
  if (!cuts || !later || !all_ints(packed(*cuts)) || !all_ints(packed(*later))) return Unknown();
  const auto is_from_back = [](const Cut& cut) { return cut.axis < 0; };
  if (std::ranges::any_of(*cuts, is_from_back) || std::ranges::any_of(*later, is_from_back))
    return Unknown();
  const std::optional<Dims>& shape = facts_of(inner.operand(0)).shape;
  for (const Cut& cut : *later) {
    const auto same = std::ranges::find(*cuts, cut.axis, &Cut::axis);
    if (same == cuts->end()) {
      cuts->push_back(cut);
      continue;
    }
    const std::optional<Cut> both =
        composed(*same, cut, shape ? std::optional((*shape)[cut.axis]) : std::nullopt);
    if (!both) return Unknown();
    *same = *both;
  }
  return packed(*cuts);
}

// For a Slice that takes one position of one axis: the axis and the position.
Datum picked_position(In in) {
  const auto cuts = cuts_of(node(in[0]));
  const std::optional<Dims>& shape = facts_of(node(in[0]).operand(0)).shape;
  if (!cuts || cuts->size() != 1 || !shape) return Unknown();
  const Cut& cut = cuts->front();
  const auto range = range_of(cut, (*shape)[cut.axis]);
  if (!range || range->second != 1 || !range->first.is_int()) return Unknown();
  return Dims{cut.axis, range->first};
}

// Others.

int64_t from_front(int64_t axis, const std::optional<Dims>& shape) {
  return shape && axis < 0 ? axis + shape->size() : axis;
}

// A Concat's operands without those that are empty along its axis.
Datum filled_parts(In in) {
  const auto& all = std::get<ir::Vars>(in[0]);
  ir::Vars parts;
  for (Var* part : all) {
    const std::optional<Dims>& shape = facts_of(part).shape;
    const int64_t axis = from_front(std::get<Dim>(in[1]).value(), shape);
    if (!shape || axis < 0 || axis >= shape->size() || (*shape)[axis] != 0) parts.push_back(part);
  }
  return parts.empty() || parts == all ? Unknown() : Datum(parts);
}

// The same, with Concats that only it uses replaced by their operands.
Datum flat_parts(In in) {
  const auto& all = std::get<ir::Vars>(in[0]);
  ir::Vars parts;
  for (Var* part : all) {
    const std::optional<Dims>& shape = facts_of(part).shape;
    if (is_made_by(part, "Concat") && part->uses().size() == 1 &&
        from_front(part->node()->attribute("axis").as<int64_t>(), shape) ==
            from_front(std::get<Dim>(in[1]).value(), shape)) {
      parts.append(part->node()->operands().begin(), part->node()->operands().end());
    } else {
      parts.push_back(part);
    }
  }
  return parts == all ? Unknown() : Datum(parts);
}

// What a Pad adds to the spatial axes of a tensor of some rank, added to a convolution's pads.
Datum spatial_pads(In in) {
  const ir::Node& pad = node(in[0]);
  const int64_t rank = std::get<Dim>(in[1]).value();
  const std::optional<Ints> amounts = integers_of(pad.operand(1));
  std::optional<Ints> axes = integers_of(pad.operand(3));
  if (pad.operand(3) == nullptr) {
    axes.emplace();
    for (int64_t axis = 0; axis < rank; ++axis) axes->push_back(axis);
  }
  Dims pads = list(in[2]);
  if (!amounts || !axes || amounts->size() != 2 * axes->size() || pads.size() != 2 * (rank - 2))
    return Unknown();
  for (int i = 0; i < amounts->size(); ++i) {
    int64_t axis = (*axes)[i % axes->size()];
    if (axis < 0) axis += rank;
    const int64_t amount = (*amounts)[i];
    if (amount == 0) continue;
    if (amount < 0 || amount > kFarBound || axis < 2 || axis >= rank) return Unknown();
    Dim& total = pads[i / axes->size() * (rank - 2) + axis - 2];
    total = total + amount;
  }
  return pads;
}

bool is_binary(const ir::Node& x) {
  const std::string& type = type_of(x);
  return type == "Add" || type == "Sub" || type == "Mul" || type == "Div";
}

// Whether only element-wise nodes with constants lie between the value and a Transpose.
Datum leads_to_transpose(In in) {
  const Var* x = var(in[0]);
  for (int step = 0; step < kMaxChain && x->uses().size() == 1; ++step) {
    const auto [user, slot] = x->uses()[0];
    const std::string& type = type_of(*user);
    if (type == "Transpose") return true;
    const bool passes = user->is(unary_op()) || type == "Clip" || type == "HardSigmoid" ||
                        type == "Gelu" || (is_binary(*user) && is_own(user->operand(1 - slot)));
    if (!passes) return false;
    x = user->result();
  }
  return false;
}

// Whether the value is a product with a weight of its own, perhaps plus a bias and rearranged.
Datum comes_from_product(In in) {
  const Var* x = var(in[0]);
  for (int step = 0; step < kMaxChain && x->node() != nullptr && x->uses().size() == 1; ++step) {
    const ir::Node& maker = *x->node();
    const std::string& type = type_of(maker);
    if (type == "MatMul" || type == "Gemm") return is_own(maker.operand(1));
    if (type == "Add") {
      const int bias = is_own(maker.operand(0)) ? 0 : 1;
      x = maker.operand(1 - bias);
      if (!is_own(maker.operand(bias)) || !is_made_by(x, "MatMul")) return false;
    } else if (type == "Reshape" || type == "Transpose") {
      x = maker.operand(0);
    } else {
      return false;
    }
  }
  return false;
}

}  // namespace

std::vector<rewrite::Function> rule_functions() {
  using enum rewrite::Kind;
  return {
      {"opset", {}, kInt, [](In) -> Datum { return Dim(Workspace::current().opset()); }},
      {"element",
       {kTensor},
       kInt,
       [](In in) -> Datum {
         const auto code = static_cast<int64_t>(facts(in[0]).element);
         return code != 0 ? Datum(Dim(code)) : Unknown();
       }},
      {"is_float", {kTensor}, kBool, [](In in) -> Datum { return is_float(facts(in[0]).element); }},
      {"widens", {kTensor, kTensor}, kBool, widens},
      {"is_fixed", {kTensor}, kBool, [](In in) -> Datum { return !!facts(in[0]).constant; }},
      {"is_own", {kTensor}, kBool, [](In in) -> Datum { return is_own(var(in[0])); }},
      {"uniform", {kTensor}, kFloat, uniform},
      {"integers",
       {kTensor},
       kInts,
       [](In in) -> Datum {
         const std::optional<Ints> values = integers_of(var(in[0]));
         return values ? Datum(to_dims(*values)) : Unknown();
       }},
      // The leading sizes that are known: none, if the rank is not.
      {"known_shape",
       {kTensor},
       kInts,
       [](In in) -> Datum { return facts(in[0]).shape.value_or(Dims()); }},
      {"fits", {kTensor, kTensor}, kBool, fits},
      {"broadcast",
       {kInts, kInts},
       kInts,
       [](In in) -> Datum { return broadcast_shape(list(in[0]), list(in[1])); }},
      {"sorted_axes", {kInts, kInt}, kInts, sorted_axes},
      {"reversed_axes", {kInt}, kInts, reversed_axes},
      {"is_op",
       {kTensor, kString},
       kBool,
       [](In in) -> Datum { return is_made_by(var(in[0]), std::get<std::string>(in[1])); }},
      {"added_axes", {kInts, kInts}, kInts, added_axes},
      {"joined_axes", {kInts, kInts}, kInts, joined_axes},
      {"flatten_axis", {kInts, kInts}, kInt, flatten_axis},
      {"is_view", {kTensor}, kBool, is_view},
      {"constant_target", {kInts, kTensor}, kInts, constant_target},
      {"allowzero_for", {kTensor, kTensor}, kInt, allowzero_for},
      {"is_whole_slice", {kTensor}, kBool, is_whole_slice},
      {"merged_slices", {kTensor}, kInts, merged_slices},
      {"picked_position", {kTensor}, kInts, picked_position},
      {"filled_parts", {kTensors, kInt}, kTensors, filled_parts},
      {"flat_parts", {kTensors, kInt}, kTensors, flat_parts},
      {"spatial_pads", {kTensor, kInt, kInts}, kInts, spatial_pads},
      {"leads_to_transpose", {kTensor}, kBool, leads_to_transpose},
      {"comes_from_product", {kTensor}, kBool, comes_from_product},
  };
}

}  // namespace sculler::formats::onnx::slim
