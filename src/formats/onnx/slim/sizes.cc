#include "formats/onnx/slim/sizes.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "formats/onnx/slim/ops.h"
#include "formats/onnx/slim/types.h"
#include "ops/slice_range.h"
#include "ops/transfer.h"
#include "sculler/ops/view.h"

namespace sculler::formats::onnx::slim {
namespace {

constexpr Dim kUnknown = Dim::unknown();

// Operators that only move elements can move the bits of symbols just as well.
Held held_bits(const Dims& sizes, const Dims& shape) {
  static_assert(sizeof(Dim) == sizeof(int64_t));
  return Held::of(Tensor::from_data(sizes.data(), shape, DType::kInt64), true);
}

Dims sizes_from_bits(const Tensor& bits) {
  const Tensor dense = contiguous_copy(bits);
  return {dense.data<Dim>(), dense.data<Dim>() + dense.numel()};
}

void move_sizes(const ir::Node& node, std::vector<Facts>& results) {
  const bool is_concat = type_of(node) == "Concat";
  std::vector<Held> inputs;
  for (int slot = 0; slot < input_count(node); ++slot) {
    const Var* var = node.operand(slot);
    const std::optional<Dims> sizes = sizes_of(var);
    const bool is_data = slot == 0 || is_concat;
    if (var != nullptr && (!sizes || (!is_data && !all_ints(*sizes)))) return;
    inputs.push_back(var != nullptr ? held_bits(*sizes, *facts_of(var).shape) : Held());
  }
  const std::vector<Held> outputs = run(node, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (can_hold_sizes(results[i])) results[i].sizes = sizes_from_bits(outputs.at(i).tensors[0]);
  }
}

Dim truth_of_at_most(Dim a, Dim b) {
  if (known_at_most(a, b)) return 1;
  return known_at_most(b + 1, a) ? 0 : kUnknown;
}

Dim truth_of_equal(Dim a, Dim b) {
  if (a == b) return 1;
  return known_at_most(a + 1, b) || known_at_most(b + 1, a) ? 0 : kUnknown;
}

// Rounding down and towards zero agree on these.
bool divides_plainly(Dim a, Dim b) { return b != 0 && known_at_most(0, a) && known_at_most(0, b); }

using Arithmetic = Dim (*)(Dim, Dim);

Arithmetic arithmetic_of(std::string_view type) {
  static const std::map<std::string_view, Arithmetic> all = {
      {"Add", [](Dim a, Dim b) { return a + b; }},
      {"Sub", [](Dim a, Dim b) { return a - b; }},
      {"Mul", [](Dim a, Dim b) { return a * b; }},
      {"Div", [](Dim a, Dim b) { return divides_plainly(a, b) ? a / b : kUnknown; }},
      {"Mod", [](Dim a, Dim b) { return divides_plainly(a, b) ? a % b : kUnknown; }},
      {"Min", [](Dim a, Dim b) { return min(a, b); }},
      {"Max", [](Dim a, Dim b) { return max(a, b); }},
      {"Equal", truth_of_equal},
      {"LessOrEqual", truth_of_at_most},
      {"GreaterOrEqual", [](Dim a, Dim b) { return truth_of_at_most(b, a); }},
      {"Less", [](Dim a, Dim b) { return truth_of_at_most(a + 1, b); }},
      {"Greater", [](Dim a, Dim b) { return truth_of_at_most(b + 1, a); }}};
  const auto found = all.find(type);
  return found != all.end() ? found->second : nullptr;
}

std::optional<Dims> elementwise_sizes(const ir::Node& node, const Facts& result) {
  const std::string& type = type_of(node);
  const Arithmetic arithmetic = node.operands().size() == 2 ? arithmetic_of(type) : nullptr;
  const bool is_cast = type == "Cast" && result.element != Element::kBool;
  if (arithmetic == nullptr && !is_cast && type != "Where" && type != "Neg") return std::nullopt;
  std::vector<Dims> operands;
  for (const Var* var : node.operands()) {
    const std::optional<Dims> sizes = sizes_of(var);
    if (!sizes) return std::nullopt;
    const Tensor bits = held_bits(*sizes, *facts_of(var).shape).tensors[0];
    operands.push_back(sizes_from_bits(broadcast(bits, *result.shape)));
  }
  Dims sizes = operands[0];
  for (int i = 0; i < sizes.size(); ++i) {
    Dim& size = sizes[i];
    if (size == kUnknown) continue;
    if (type == "Neg") size = 0 - size;
    if (type == "Where") size = size.is_int() ? operands[size != 0 ? 1 : 2][i] : kUnknown;
    if (arithmetic != nullptr)
      size = operands[1][i] != kUnknown ? arithmetic(size, operands[1][i]) : kUnknown;
    const bool wraps = result.element == Element::kInt32 && size.is_int() &&
                       (size.value() < INT32_MIN || size.value() > INT32_MAX);
    if (wraps) size = kUnknown;
  }
  return sizes;
}

// Nothing if the result is not all of the operand's sizes or elements multiplied.
std::optional<Dims> product(const std::optional<Dims>& factors, const Facts& result) {
  if (!factors || factors->contains(kUnknown) || numel(*result.shape) != 1) return std::nullopt;
  return Dims{numel(*factors)};
}

std::optional<Dims> shape_sizes(const ir::Node& node) {
  const std::optional<Dims>& shape = facts_of(node.operand(0)).shape;
  if (!shape) return std::nullopt;
  const auto end = node.attribute("end").as<std::optional<int64_t>>();
  const SliceRange range(shape->size(), node.attribute("start").as<int64_t>(),
                         end.value_or(shape->size()), 1);
  const Dim* first = shape->begin() + range.first.value();
  return Dims(first, first + range.count.value());
}

// Unlike sizes, these may lie below Dim::kLeast, which means the same in a Slice.
Dims bounds_of(const Var* var, const Dims& sizes) {
  const Constant& constant = facts_of(var).constant;
  Dims bounds = sizes;
  if (constant) std::ranges::replace(bounds, kUnknown, Dim(Dim::kLeast));
  return bounds;
}

}  // namespace

bool can_hold_sizes(const Facts& facts) {
  const bool is_integer = facts.element == Element::kInt64 || facts.element == Element::kInt32 ||
                          facts.element == Element::kBool;
  if (!is_integer || !facts.shape) return false;
  int64_t count = 1;
  for (const Dim size : *facts.shape) {
    if (!size.is_int() || size.value() > kMaxSizes) return false;
    count *= size.value();
    if (count > kMaxSizes) return false;
  }
  return true;
}

std::optional<Dims> sizes_in(const TensorData& data) {
  if (!can_hold_sizes({data.element, to_dims(data.shape)})) return std::nullopt;
  const Tensor values = to_tensor(data);
  Dims sizes;
  for (int64_t i = 0; i < values.numel(); ++i) {
    const int64_t value =
        Scalar::load(values.bytes() + i * item_size(values.dtype()), values.dtype()).to_int();
    sizes.push_back(value >= Dim::kLeast ? value : kUnknown);
  }
  return sizes;
}

std::optional<Dims> sizes_of(const Var* var) {
  const Facts& facts = facts_of(var);
  if (facts.sizes || !can_hold_sizes(facts)) return facts.sizes;
  return Dims(numel(*facts.shape).value(), kUnknown);
}

std::optional<Ints> integers_of(const Var* var) {
  const std::optional<Dims>& sizes = facts_of(var).sizes;
  return sizes && all_ints(*sizes) ? std::optional(to_ints(*sizes)) : std::nullopt;
}

Constant integers_constant(const Ints& values, const Ints& shape, Element element) {
  const DType dtype = *carrier_of(element);
  const Tensor tensor = Tensor::empty(to_dims(shape), dtype);
  for (int i = 0; i < values.size(); ++i)
    Scalar(values[i]).store(tensor.bytes() + i * item_size(dtype), dtype);
  return std::make_shared<const TensorData>(to_data({}, tensor));
}

Constant integers_constant(const Ints& values) {
  return integers_constant(values, {values.size()}, Element::kInt64);
}

void compute_sizes(const ir::Node& node, std::vector<Facts>& results) {
  static const std::set<std::string_view> movers = {"Concat", "Expand", "Gather",   "Slice",
                                                    "Split",  "Tile",   "Transpose"};
  static const std::set<std::string_view> views = {"Flatten", "Identity", "Reshape", "Squeeze",
                                                   "Unsqueeze"};
  if (std::ranges::none_of(results, can_hold_sizes) || node.operands().empty()) return;
  const std::string& type = type_of(node);
  const Facts& first = facts_of(node.operand(0));
  Facts& result = results[0];
  if (movers.contains(type)) {
    move_sizes(node, results);
  } else if (!can_hold_sizes(result)) {
    return;
  } else if (views.contains(type)) {
    result.sizes = first.sizes;
  } else if (type == "Shape") {
    result.sizes = shape_sizes(node);
  } else if (type == "Size") {
    result.sizes = product(first.shape, result);
  } else if (type == "ReduceProd") {
    result.sizes = product(first.sizes, result);
  } else {
    result.sizes = elementwise_sizes(node, result);
  }
  for (Facts& facts : results) {
    if (facts.sizes && numel(*facts.shape) != facts.sizes->size()) facts.sizes.reset();
  }
}

std::optional<std::vector<Cut>> cuts_of(const ir::Node& slice) {
  const std::optional<Dims> starts = sizes_of(slice.operand(1)), ends = sizes_of(slice.operand(2));
  const std::optional<Ints> axes = integers_of(slice.operand(3));
  const std::optional<Ints> steps = integers_of(slice.operand(4));
  if (!starts || !ends || ends->size() != starts->size()) return std::nullopt;
  const int count = starts->size();
  if (slice.operand(3) != nullptr && (!axes || axes->size() != count)) return std::nullopt;
  if (slice.operand(4) != nullptr && (!steps || steps->size() != count)) return std::nullopt;
  const std::optional<Dims>& shape = facts_of(slice.operand(0)).shape;
  const Dims firsts = bounds_of(slice.operand(1), *starts);
  const Dims lasts = bounds_of(slice.operand(2), *ends);
  std::vector<Cut> cuts;
  for (int i = 0; i < count; ++i) {
    Cut cut = {axes ? (*axes)[i] : i, firsts[i], lasts[i], steps ? (*steps)[i] : 1};
    if (shape && cut.axis < 0) cut.axis += shape->size();
    if (shape && (cut.axis < 0 || cut.axis >= shape->size())) return std::nullopt;
    if (cut.step == 0 || std::abs(cut.step) > kFarBound) return std::nullopt;
    if (std::ranges::count(cuts, cut.axis, &Cut::axis) > 0) return std::nullopt;
    cuts.push_back(cut);
  }
  return cuts;
}

std::optional<std::pair<Dim, Dim>> range_of(const Cut& cut, Dim size) {
  const auto has_sign = [](Dim bound) {
    return bound != kUnknown && (bound.is_int() || known_at_most(0, bound));
  };
  if (!has_sign(cut.start) || !has_sign(cut.end)) return std::nullopt;
  if (size.is_int() && size.value() >= kFarBound) return std::nullopt;
  const auto is_far = [](Dim bound, int sign) {
    return bound.is_int() && bound.value() * sign >= kFarBound;
  };
  const int direction = cut.step > 0 ? 1 : -1;
  if (is_far(cut.end, -direction) || is_far(cut.start, direction)) return std::nullopt;
  const bool is_whole_start = is_far(cut.start, -direction) || (direction < 0 && cut.start == -1);
  // Going backwards from before the first element, ONNX takes that element and Python none.
  if (direction < 0 && !is_whole_start && !known_at_most(0, cut.start) &&
      !known_at_most(0, cut.start + size))
    return std::nullopt;
  const SliceRange range(size, is_whole_start ? std::nullopt : std::optional(cut.start),
                         is_far(cut.end, direction) ? std::nullopt : std::optional(cut.end),
                         cut.step);
  return std::pair(range.first, range.count);
}

}  // namespace sculler::formats::onnx::slim
