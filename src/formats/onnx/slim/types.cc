// Most types come from running a node's operator under a scratch capture. A capture may assume what
// a slimmed model must not: that a free size is not a 1 that broadcasts, nor a 0 that makes Reshape
// copy a size. So the operators where that matters have shape rules here, and for any other a size
// that rests on an assumption is forgotten.
#include "formats/onnx/slim/types.h"

#include <algorithm>
#include <set>

#include "formats/onnx/import/runner.h"
#include "formats/onnx/slim/ops.h"
#include "formats/onnx/slim/sizes.h"
#include "ir/capture.h"
#include "sculler/grad_mode.h"
#include "sculler/ops/view.h"

namespace sculler::formats::onnx::slim {
namespace {

using Types = std::set<std::string_view>;
using Shape = std::optional<Dims>;

// Constants up to this size are computed to infer with, and are read by operators' shape rules.
constexpr uint64_t kSmallBytes = 1024;

bool is_size(Dim size) { return size != Dim::unknown() && known_at_most(0, size); }

// Exporters also write these for sizes that need not be equal.
bool is_placeholder(std::string_view name) {
  static const Types words = {"",    "?",       "*",       "-1",  "None", "none",
                              "unk", "unknown", "dynamic", "dyn", "_"};
  return words.contains(name);
}

Facts declared_facts(const ValueInfo* info, bool trusts_names) {
  if (info == nullptr || info->type.kind != ValueType::Kind::kTensor) return {};
  Facts facts = {.element = info->type.element, .is_declared = true};
  if (!info->type.shape || info->type.shape->size() > kMaxRank) return facts;
  facts.shape.emplace();
  for (const Size& size : *info->type.shape) {
    const bool is_named = trusts_names && !is_placeholder(size.name) &&
                          std::ranges::count(*info->type.shape, size.name, &Size::name) == 1;
    if (size.value && *size.value >= 0) {
      facts.shape->push_back(*size.value);
    } else {
      facts.shape->push_back(is_named ? Workspace::current().named_size(size.name)
                                      : Dim::fresh_symbol());
    }
  }
  return facts;
}

Dims as_shape(Dims sizes) {
  for (Dim& size : sizes) {
    if (!is_size(size)) size = Dim::fresh_symbol();
  }
  return sizes;
}

// Whether `size` is 0 whenever `target` is.
bool vanishes_with(Dim target, Dim size) {
  return size % target == 0 || (size != 0 && target % size == 0 && (target / size).is_int());
}

Shape reshape_shape(const ir::Node& node) {
  const Shape& from = facts_of(node.operand(0)).shape;
  const Shape target = sizes_of(node.operand(1));
  if (!target) return std::nullopt;
  const bool zero_copies = node.attribute("allowzero").as<int64_t>() == 0;
  Dims shape = *target;
  Ints open;  // the axes that the target does not tell
  for (int axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    if (size == 0 && zero_copies) size = from && axis < from->size() ? (*from)[axis] : -1;
    if (!is_size(size)) open.push_back(axis);
  }
  const bool adds_up = open.empty() && from && numel(shape) == numel(*from);
  for (int axis = 0; axis < shape.size() && zero_copies && !adds_up; ++axis) {
    Dim& size = shape[axis];
    if (size.is_int() || open.contains(axis) || known_at_most(1, size)) continue;
    if (!from) {
      size = Dim::fresh_symbol();
    } else if (axis < from->size() && !vanishes_with(size, (*from)[axis])) {
      size = Dim::symbol(format("{} or else {}", size.bits(), (*from)[axis].bits()));
    }
  }
  if (open.size() == 1 && from) {
    const bool is_inferred = (*target)[open[0]] == -1;
    shape[open[0]] = 1;
    const Dim others = numel(shape);
    const bool follows = others != 0 && (is_inferred || others.is_int());
    shape[open[0]] = follows ? numel(*from) / others : Dim::fresh_symbol();
    return shape;
  }
  for (const int64_t axis : open) shape[axis] = Dim::fresh_symbol();
  return shape;
}

Shape slice_shape(const ir::Node& node) {
  Shape shape = facts_of(node.operand(0)).shape;
  if (!shape) return shape;
  const auto cuts = cuts_of(node);
  if (!cuts) return as_shape(Dims(shape->size(), -1));
  for (const Cut& cut : *cuts) {
    const auto range = range_of(cut, (*shape)[cut.axis]);
    (*shape)[cut.axis] = range ? range->second : Dim::fresh_symbol();
  }
  return shape;
}

Shape matmul_shape(const Shape& a, const Shape& b) {
  if (!a || !b || a->empty() || b->empty()) return std::nullopt;
  const auto batch = [](const Dims& x) { return Dims(x.begin(), x.end() - std::min(x.size(), 2)); };
  Dims shape = broadcast_shape(batch(*a), batch(*b));
  if (a->size() > 1) shape.push_back((*a)[a->size() - 2]);
  if (b->size() > 1) shape.push_back(b->back());
  return shape;
}

Shape elementwise_shape(const ir::Node& node) {
  Dims shape;
  for (const Var* var : node.operands()) {
    if (!facts_of(var).shape) return std::nullopt;
    shape = broadcast_shape(shape, *facts_of(var).shape);
  }
  return shape;
}

// Nothing if the operator has no rule here.
std::optional<Facts> facts_by_rule(const ir::Node& node) {
  static const Types arithmetic = {
      "Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Max", "Mean",
      "Min", "Mod", "Mul",      "Or",         "Pow",       "Sub",        "Sum", "Xor"};
  static const Types comparisons = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"};
  static const Types keeping = {"BatchNormalization", "Clip",     "Dropout",    "Gelu",
                                "HardSigmoid",        "Identity", "LogSoftmax", "PRelu",
                                "LayerNormalization", "Softmax"};
  const std::string& type = type_of(node);
  if (node.operands().empty() || node.results().size() != 1) return std::nullopt;
  const Facts& x = facts_of(node.operand(0));
  const Facts& last = facts_of(node.operands().back());
  if (node.is(unary_op()) || keeping.contains(type)) return Facts{x.element, x.shape};
  if (arithmetic.contains(type)) return Facts{x.element, elementwise_shape(node)};
  if (comparisons.contains(type)) return Facts{Element::kBool, elementwise_shape(node)};
  if (type == "Where") return Facts{last.element, elementwise_shape(node)};
  if (type == "MatMul") return Facts{x.element, matmul_shape(x.shape, last.shape)};
  if (type == "Reshape") return Facts{x.element, reshape_shape(node)};
  if (type == "Slice") return Facts{x.element, slice_shape(node)};
  if (type == "CastLike") return Facts{last.element, x.shape};
  if (type == "Cast") {
    const auto code = node.attribute("to").as<int64_t>();
    return Facts{static_cast<Element>(std::in_range<uint8_t>(code) ? code : 0), x.shape};
  }
  if (type == "Expand") {
    const Shape sizes = sizes_of(node.operand(1));
    return Facts{x.element,
                 x.shape && sizes ? broadcast_shape(*x.shape, as_shape(*sizes)) : Shape()};
  }
  // Which axes go depends on which sizes turn out to be 1.
  if (type == "Squeeze" && integers_of(node.operand(1)).value_or(Ints()).empty() &&
      !(x.shape && all_ints(*x.shape)))
    return Facts{x.element};
  return std::nullopt;
}

// For an operator that could not be run, as when a rank is unknown.
Facts element_only(const ir::Node& node) {
  static const Types keeping = {"AveragePool", "Concat",    "Conv",   "ConvTranspose",
                                "Flatten",     "Gather",    "Gemm",   "GlobalAveragePool",
                                "MaxPool",     "Pad",       "Resize", "Split",
                                "Squeeze",     "Transpose", "Tile",   "Unsqueeze"};
  const std::string& type = type_of(node);
  if (type == "Shape") return {Element::kInt64, Dims{Dim::fresh_symbol()}};
  const bool keeps = keeping.contains(type) || node.op().name() == "Reduce";
  return keeps && !node.operands().empty() ? Facts{facts_of(node.operand(0)).element} : Facts();
}

// Nothing if the type is not known.
std::optional<Held> stand_in(const Facts& facts, ir::Capture& capture) {
  const std::optional<DType> dtype = carrier_of(facts.element);
  if (!facts.shape || !dtype) return std::nullopt;
  if (facts.constant && facts.constant->raw.view.size() <= kSmallBytes) {
    const Tracing paused(nullptr);
    return constant_of(*facts.constant);
  }
  const auto has_sign = [](Dim size) { return size.is_int() || is_size(size); };
  const bool has_sizes = facts.sizes && !facts.sizes->empty() && *dtype != DType::kBool &&
                         std::ranges::all_of(*facts.sizes, has_sign);
  Held held = Held::of(has_sizes ? reshape(tensor_of_sizes(*facts.sizes, *dtype), *facts.shape)
                                 : capture.add_argument(Tensor::storageless(*facts.shape, *dtype),
                                                        *facts.shape, {}));
  if (is_carried(facts.element)) held.element = static_cast<uint8_t>(facts.element);
  return held;
}

Element element_in(const Held& held) {
  return held.element != 0 ? static_cast<Element>(held.element)
                           : element_of(held.tensors[0].dtype());
}

bool is_one_tensor(const Held& held) {
  return held.is_set && !held.is_sequence && held.tensors.size() == 1;
}

// Empty if the operands' types are not known.
std::vector<Facts> facts_by_running(const ir::Node& node) {
  // The guards of these only say that the node is valid.
  static const Types exact = {"AveragePool", "Concat",  "Conv",     "ConvTranspose", "Gather",
                              "Gemm",        "MaxPool", "Squeeze",  "ScatterND",     "Trilu",
                              "CumSum",      "TopK",    "GatherND", "GatherElements"};
  if (type_of(node).find("Optional") != std::string::npos) return {};
  ir::Capture capture;
  const Tracing tracing(&capture);
  std::vector<Held> inputs;
  Dims given;
  for (int slot = 0; slot < input_count(node); ++slot) {
    const Facts& facts = facts_of(node.operand(slot));
    const auto held = node.operand(slot) != nullptr ? stand_in(facts, capture) : Held();
    if (!held) return {};
    inputs.push_back(*held);
    if (facts.shape) ir::collect_symbols(*facts.shape, given);
    for (const Dim size : facts.sizes.value_or(Dims())) {
      if (size != Dim::unknown()) ir::collect_symbols(Dims{size}, given);
    }
  }
  // Or it would be computed, whatever its size.
  if (!inputs.empty() && std::ranges::all_of(inputs, [](const Held& held) {
        return held.is_constant || !held.is_set;
      }))
    inputs[0] = usable(inputs[0]);
  const std::vector<Held> outputs = run(node, inputs);
  Dims assumed;
  if (!exact.contains(type_of(node))) {
    for (const Guard& guard : capture.graph().guards)
      ir::collect_symbols(Dims{guard.left, guard.right}, assumed);
  }
  const auto is_sure = [&](Dim symbol) {
    return given.contains(symbol) && !assumed.contains(symbol);
  };
  std::vector<Facts> results(node.results().size());
  for (size_t i = 0; i < std::min(results.size(), outputs.size()); ++i) {
    if (!is_one_tensor(outputs[i])) continue;
    results[i] = {element_in(outputs[i]), outputs[i].tensors[0].shape()};
    for (Dim& size : *results[i].shape) {
      if (!std::ranges::all_of(symbols_in(size), is_sure)) size = Dim::fresh_symbol();
    }
  }
  return results;
}

Facts either(const Facts& a, const Facts& b) {
  Facts facts = {a.element == b.element ? a.element : Element::kUndefined};
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return facts;
  facts.shape = a.shape;
  for (int axis = 0; axis < a.shape->size(); ++axis) {
    if ((*a.shape)[axis] != (*b.shape)[axis]) (*facts.shape)[axis] = Dim::fresh_symbol();
  }
  return facts;
}

std::vector<Facts> facts_of_control_flow(const ir::Node& node) {
  const int count = node.results().size();
  std::vector<Facts> results(count);
  const auto yields = [&](int region, int extra) {
    return std::cmp_less(region, node.regions().size()) &&
           node.region(region).results().size() == count + extra;
  };
  for (int i = 0; i < count; ++i) {
    if (type_of(node) == "If" && yields(0, 0) && yields(1, 0)) {
      results[i] =
          either(facts_of(node.region(0).results()[i]), facts_of(node.region(1).results()[i]));
    } else if (type_of(node) == "Loop" && yields(0, 1)) {
      results[i].element = facts_of(node.region().results()[i + 1]).element;
    } else if (type_of(node) == "Scan" && yields(0, 0)) {
      results[i].element = facts_of(node.region().results()[i]).element;
    }
  }
  return results;
}

std::vector<Facts> inferred_facts(const ir::Node& node) {
  if (!node.regions().empty()) return facts_of_control_flow(node);
  std::vector<Facts> results;
  if (node.results().empty() || (!is_pure(node) && type_of(node) != "Dropout")) return results;
  try {
    const std::optional<Facts> by_rule = facts_by_rule(node);
    results = by_rule ? std::vector{*by_rule} : facts_by_running(node);
    compute_sizes(node, results);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): what cannot be inferred is unknown
  }
  if (results.empty()) results.push_back(element_only(node));
  return results;
}

size_t hash_of_operands(const ir::Node& node) {
  size_t hash = 0;
  const auto mix = [&](uint64_t part) {
    hash = (hash ^ part) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29U;
  };
  for (const Var* var : node.operands()) {
    const Facts& facts = facts_of(var);
    mix(static_cast<uint64_t>(facts.element) * 2 + (facts.constant ? 1 : 0) + 1);
    for (const Shape* list : {&facts.shape, &facts.sizes}) {
      mix(*list ? (*list)->size() + 2 : 1);
      for (const Dim size : list->value_or(Dims())) mix(size.bits());
    }
  }
  return hash;
}

// Nothing unless the shape is fixed.
std::optional<double> byte_count(const Facts& facts) {
  if (!facts.shape || !all_ints(*facts.shape)) return std::nullopt;
  double bytes = bit_width(facts.element) / 8.0;
  for (const Dim size : *facts.shape) bytes *= static_cast<double>(size.value());
  return bytes;
}

// About as many as a Range of constants has. Its exact length is the operator's to round.
std::optional<double> range_bytes(const ir::Node& node) {
  Floats numbers;
  for (const Var* var : node.operands()) {
    const Tensor value = var != nullptr ? to_tensor(*facts_of(var).constant) : Tensor();
    if (!value.defined() || value.numel() != 1) return std::nullopt;
    numbers.push_back(Scalar::load(value.bytes(), value.dtype()).real());
  }
  if (numbers.size() != 3) return std::nullopt;
  return (numbers[1] - numbers[0]) / numbers[2] * bit_width(facts_of(node.operand(0)).element) / 8;
}

Constant written_constant(const ir::Node& node) {
  const Node* source = Workspace::current().origin(node).source;
  if (source == nullptr || type_of(node) != "Constant" || node.results().size() != 1)
    return nullptr;
  const Attribute* value = source->find_attribute("value");
  if (value == nullptr || value->tensors.size() != 1) return nullptr;
  return std::make_shared<const TensorData>(value->tensors[0]);
}

// A view of a constant has its bytes.
Constant viewed_constant(const ir::Node& node) {
  static const Types views = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"};
  if (!views.contains(type_of(node)) || node.operands().empty()) return nullptr;
  const Facts &x = facts_of(node.operand(0)), &y = facts_of(node.result());
  if (!x.constant || !byte_count(y) || byte_count(y) != byte_count(x) ||
      !x.constant->strings.empty())
    return nullptr;
  return std::make_shared<const TensorData>(
      TensorData{.element = x.element, .shape = to_ints(*y.shape), .raw = x.constant->raw});
}

}  // namespace

Dims broadcast_shape(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims shape = a.size() < b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    Dim& size = shape[shape.size() - shorter.size() + axis];
    size = Workspace::current().broadcast(size, shorter[axis]);
  }
  return shape;
}

std::vector<Held> run(const ir::Node& node, std::span<const Held> inputs) {
  Workspace& workspace = Workspace::current();
  const NoGrad no_grad;
  const Node* source = workspace.origin(node).source;
  return source != nullptr ? run_node(*source, workspace.opset(), inputs)
                           : run_node(to_syntax(node), workspace.opset(), inputs);
}

Constant to_constant(const Held& held) {
  if (!is_one_tensor(held)) return nullptr;
  return std::make_shared<const TensorData>(to_data({}, held.tensors[0], element_in(held)));
}

std::vector<Constant> evaluate(const ir::Node& node, uint64_t max_bytes) try {
  const auto is_constant = [](const Var* var) { return var == nullptr || facts_of(var).constant; };
  if (!std::ranges::all_of(node.operands(), is_constant) || node.results().empty() ||
      !is_pure(node) || type_of(node).find("Optional") != std::string::npos)
    return {};
  // These can make far more than they are given, so their size must be known beforehand.
  static const Types growing = {"ConstantOfShape", "Expand", "OneHot", "Pad",
                                "Range",           "Resize", "Tile"};
  for (const Var* var : node.results()) {
    const std::optional<double> bytes =
        type_of(node) == "Range" ? range_bytes(node) : byte_count(facts_of(var));
    if (bytes ? *bytes > static_cast<double>(max_bytes) : growing.contains(type_of(node)))
      return {};
  }
  if (Constant view = viewed_constant(node)) return {std::move(view)};
  std::vector<Held> inputs;
  for (int slot = 0; slot < input_count(node); ++slot) {
    const Var* var = node.operand(slot);
    inputs.push_back(var != nullptr ? constant_of(*facts_of(var).constant) : Held());
  }
  const std::vector<Held> outputs = run(node, inputs);
  std::vector<Constant> results;
  for (int i = 0; i < node.results().size(); ++i) {
    results.push_back(node.result(i) != nullptr ? to_constant(outputs.at(i)) : nullptr);
    if (node.result(i) != nullptr && (!results[i] || results[i]->raw.view.size() > max_bytes))
      return {};
  }
  return results;
} catch (const Error&) {
  return {};  // it stays, to fail or not when the model runs
}

void declare_inputs(const ir::Block& block) {
  Workspace& workspace = Workspace::current();
  for (Var* var : block.parameters())
    workspace.set_facts(var, declared_facts(workspace.declaration(var), true));
}

void enter_regions(const ir::Node& node) {
  Workspace& workspace = Workspace::current();
  for (const auto& region : node.regions()) {
    const std::vector<ValueInfo>& outputs = workspace.source(*region)->outputs;
    for (Var* var : region->parameters()) {
      if (facts_of(var).element != Element::kUndefined) continue;
      Facts facts = declared_facts(workspace.declaration(var), false);
      // A loop's input may be declared as it is at the first step, and change afterwards.
      const int next = var->index() - 1;
      if (type_of(node) == "Loop" && next > 0 && std::cmp_less(next, outputs.size()))
        facts = either(facts, declared_facts(&outputs[next], false));
      workspace.set_facts(var, std::move(facts));
    }
  }
  for (const Capture& capture : captures_of(node))
    workspace.set_facts(capture.parameter, facts_of(node.operand(capture.slot)));
}

void infer(ir::Node& node) {
  if (node.is(initializer_op())) return;
  Workspace& workspace = Workspace::current();
  Origin& origin = workspace.origin(node);
  const size_t hash = hash_of_operands(node);
  if (origin.inferred_from == hash && node.regions().empty()) return;
  origin.inferred_from = hash;
  origin.resists_folding = false;
  if (Constant constant = written_constant(node); constant && node.result() != nullptr)
    return workspace.set_facts(node.result(), Facts::of(std::move(constant)));

  const auto is_constant = [](const Var* var) { return var == nullptr || facts_of(var).constant; };
  const bool has_constants = std::ranges::all_of(node.operands(), is_constant);
  if (!workspace.options().infers_shapes && !has_constants) return;
  std::vector<Facts> results = inferred_facts(node);
  results.resize(node.results().size());
  bool is_small = has_constants;
  for (Var* var : node.results()) {
    if (var == nullptr) continue;
    Facts& facts = results[var->index()];
    if (facts.sizes && all_ints(*facts.sizes)) {
      facts.constant =
          integers_constant(to_ints(*facts.sizes), to_ints(*facts.shape), facts.element);
    } else if (Facts declared = declared_facts(workspace.declaration(var), false);
               !facts.shape && (declared.shape || facts.element == Element::kUndefined)) {
      facts = std::move(declared);
    }
    is_small = is_small && !facts.constant && byte_count(facts);
    workspace.set_facts(var, std::move(facts));
  }
  if (!is_small) return;
  const std::vector<Constant> constants = evaluate(node, kSmallBytes);
  for (int i = 0; std::cmp_less(i, constants.size()); ++i) {
    if (constants[i]) workspace.set_facts(node.result(i), Facts::of(constants[i]));
  }
}

void infer_all(const ir::Block& block) {
  for (ir::Node* node : block.nodes()) {
    enter_regions(*node);
    for (const auto& region : node->regions()) infer_all(*region);
    infer(*node);
  }
}

}  // namespace sculler::formats::onnx::slim
