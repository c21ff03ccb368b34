#include "formats/onnx/slim/ops.h"

#include <algorithm>
#include <set>

#include "formats/onnx/import/operator.h"
#include "formats/onnx/slim/sizes.h"

namespace sculler::formats::onnx::slim {
namespace {

#define WINDOW                                                                               \
  "Tensor x, Tensor w, Tensor? b = None, str auto_pad = 'NOTSET', int[]? dilations = None, " \
  "int group = 1, int[]? kernel_shape = None, int[]? pads = None, int[]? strides = None"

// NOLINTBEGIN(bugprone-suspicious-missing-comma): long schemas take two lines
constexpr std::string_view kSchemas[] = {
    "Initializer()",
    "Opaque(Tensor[] values, str type, int attributes = 0)",
    "Unary(Tensor x, str type, int attributes = 0)",
    "Reduce(Tensor x, Tensor? axes, str type, int keepdims = 1, int noop_with_empty_axes = 0)",
    "Add(Tensor a, Tensor b)",
    "And(Tensor a, Tensor b)",
    "BatchNormalization(Tensor x, Tensor scale, Tensor b, Tensor mean, Tensor variance, "
    "float epsilon = 1e-5, float momentum = 0.9, int spatial = 1, int training_mode = 0)",
    "Cast(Tensor x, int to, int saturate = 1)",
    "CastLike(Tensor x, Tensor like, int saturate = 1)",
    "Clip(Tensor x, Tensor? min = None, Tensor? max = None)",
    "Concat(Tensor[] values, int axis)",
    "Conv(" WINDOW ")",
    "ConvTranspose(" WINDOW ", int[]? output_padding = None, int[]? output_shape = None)",
    "Div(Tensor a, Tensor b)",
    "Dropout(Tensor x, Tensor? ratio = None, Tensor? training_mode = None, int? seed = None)",
    "Expand(Tensor x, Tensor shape)",
    "Flatten(Tensor x, int axis = 1)",
    "Gather(Tensor x, Tensor indices, int axis = 0)",
    "Gelu(Tensor x, str approximate = 'none')",
    "Gemm(Tensor a, Tensor b, Tensor? c = None, float alpha = 1.0, float beta = 1.0, "
    "int transA = 0, int transB = 0)",
    "HardSigmoid(Tensor x, float alpha = 0.2, float beta = 0.5)",
    "LayerNormalization(Tensor x, Tensor scale, Tensor? b = None, int axis = -1, "
    "float epsilon = 1e-5, int stash_type = 1)",
    "MatMul(Tensor a, Tensor b)",
    "Mul(Tensor a, Tensor b)",
    "Or(Tensor a, Tensor b)",
    "Pad(Tensor x, Tensor pads, Tensor? value = None, Tensor? axes = None, str mode = 'constant')",
    "Pow(Tensor a, Tensor b)",
    "Reshape(Tensor x, Tensor shape, int allowzero = 0)",
    "Shape(Tensor x, int start = 0, int? end = None)",
    "Slice(Tensor x, Tensor starts, Tensor ends, Tensor? axes = None, Tensor? steps = None)",
    "Squeeze(Tensor x, Tensor? axes = None)",
    "Sub(Tensor a, Tensor b)",
    "Tile(Tensor x, Tensor repeats)",
    "Transpose(Tensor x, int[]? perm = None)",
    "Unsqueeze(Tensor x, Tensor axes)",
    "Where(Tensor condition, Tensor a, Tensor b)",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

#undef WINDOW

const std::map<std::string, Op, std::less<>>& all_ops() {
  static const auto* const ops = [] {
    auto* all = new std::map<std::string, Op, std::less<>>;
    for (const std::string_view schema : kSchemas) {
      Op op;
      op.id = -1;
      op.signature = Schema::parse(format("{} -> Tensor", schema));
      all->emplace(op.name(), op);
    }
    return all;
  }();
  return *ops;
}

const Op* op_for(const Node& node) {
  static const std::set<std::string_view> unary = {
      "Abs",      "Ceil",       "Celu", "Cos",       "Elu",       "Erf",  "Exp",
      "Floor",    "Log",        "Mish", "LeakyRelu", "HardSwish", "Neg",  "Not",
      "Relu",     "Reciprocal", "Selu", "Round",     "Sigmoid",   "Sign", "Softplus",
      "Softsign", "Sin",        "Sqrt", "Tanh"};
  static const std::set<std::string_view> reductions = {
      "ReduceL1",   "ReduceL2",  "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
      "ReduceMean", "ReduceMin", "ReduceProd",   "ReduceSum",       "ReduceSumSquare"};
  if (!node.domain.empty() || node.outputs.empty() || node.outputs[0].empty()) return nullptr;
  if (node.outputs.size() > (node.type == "Dropout" ? 2 : 1)) return nullptr;
  if (unary.contains(node.type)) return &unary_op();
  if (reductions.contains(node.type)) return find_onnx_op("Reduce");
  const bool is_ours = node.type == "Initializer" || node.type == "Opaque" ||
                       node.type == "Unary" || node.type == "Reduce";
  return is_ours ? nullptr : find_onnx_op(node.type);
}

// Whether the opset holds every operand but the first in an attribute of the operand's name.
bool has_settings_in_attributes(std::string_view type) {
  const int64_t opset = Workspace::current().opset();
  if (type == "Slice") return opset < 10;
  if (type == "Pad" || type == "Clip") return opset < 11;
  if (type == "Dropout") return opset < 12;
  if (type == "Squeeze" || type == "Unsqueeze" || type == "ReduceSum") return opset < 13;
  return type.starts_with("Reduce") && opset < 18;
}

// Nothing if the attribute is of another type.
std::optional<Value> to_value(const Attribute& attribute, ArgType type) {
  using Type = Attribute::Type;
  if (type == ArgType::kInts && attribute.type == Type::kInts) return Value(attribute.ints);
  if (type == ArgType::kInt && attribute.type == Type::kInt && attribute.ints.size() == 1)
    return Value(attribute.ints[0]);
  if (type == ArgType::kFloat && attribute.type == Type::kFloat && attribute.floats.size() == 1)
    return Value(attribute.floats[0]);
  if (type == ArgType::kString && attribute.type == Type::kString && attribute.strings.size() == 1)
    return Value(attribute.strings[0]);
  return std::nullopt;
}

Attribute to_attribute(const std::string& name, const Value& value) {
  using Type = Attribute::Type;
  if (const auto* integer = value.get_if<int64_t>())
    return {.name = name, .type = Type::kInt, .ints = {*integer}};
  if (const auto* real = value.get_if<double>())
    return {.name = name, .type = Type::kFloat, .floats = {*real}};
  if (const auto* text = value.get_if<std::string>())
    return {.name = name, .type = Type::kString, .strings = {*text}};
  return {.name = name, .type = Type::kInts, .ints = value.as<Ints>()};
}

// An old opset's attribute as an operand, and back. Null if it is neither integers nor a float.
Constant to_operand(const Attribute& attribute) {
  if (attribute.type == Attribute::Type::kInts) return integers_constant(attribute.ints);
  if (!to_value(attribute, ArgType::kFloat)) return nullptr;
  return std::make_shared<const TensorData>(
      to_data({}, Tensor::from_scalar(attribute.floats[0], DType::kFloat32)));
}

Value to_setting(const TensorData& data) {
  const Tensor values = to_tensor(data);
  if (is_float(data.element)) return Scalar::load(values.bytes(), values.dtype()).real();
  return Ints(values.data<int64_t>(), values.data<int64_t>() + values.numel());
}

// Nothing unless the schema accounts for every input and attribute.
std::optional<std::vector<ir::Argument>> arguments_for(const Op& op, const Node& node,
                                                       const ir::Vars& inputs, ir::Node* before) {
  Workspace& workspace = Workspace::current();
  const bool is_old = has_settings_in_attributes(node.type);
  std::vector<ir::Argument> arguments;
  int slot = 0;
  size_t attributes_read = 0;
  for (const Parameter& parameter : op.signature.parameters) {
    const Attribute* attribute = node.find_attribute(parameter.name);
    if (parameter.type == ArgType::kTensorList) {
      if (inputs.empty() || inputs.contains(nullptr)) return std::nullopt;
      arguments.emplace_back(inputs);
      slot = inputs.size();
    } else if (parameter.holds_tensors()) {
      Var* operand = nullptr;
      if (!is_old || slot == 0) {
        operand = slot < inputs.size() ? inputs[slot] : nullptr;
        ++slot;
      } else if (Constant setting = attribute != nullptr ? to_operand(*attribute) : nullptr) {
        operand = workspace.add_constant(std::move(setting), before);
        ++attributes_read;
      }
      if (operand == nullptr && !parameter.is_optional) return std::nullopt;
      arguments.emplace_back(operand);
    } else if (parameter.name == "type") {
      arguments.emplace_back(ir::Attribute(node.type));
    } else if (parameter.name == "attributes") {
      arguments.emplace_back(ir::Attribute(workspace.number_attributes(node.attributes)));
      attributes_read = node.attributes.size();
    } else {
      const std::optional<Value> value =
          attribute != nullptr ? to_value(*attribute, parameter.type) : parameter.default_value;
      if (!value) return std::nullopt;
      arguments.emplace_back(ir::Attribute(*value));
      attributes_read += attribute != nullptr ? 1 : 0;
    }
  }
  if (slot < inputs.size() || attributes_read != node.attributes.size()) return std::nullopt;
  return arguments;
}

}  // namespace

const Op* find_onnx_op(std::string_view name) {
  const auto found = all_ops().find(name);
  return found != all_ops().end() ? &found->second : nullptr;
}

const Op& initializer_op() {
  static const Op& op = *find_onnx_op("Initializer");
  return op;
}

const Op& opaque_op() {
  static const Op& op = *find_onnx_op("Opaque");
  return op;
}

const Op& unary_op() {
  static const Op& op = *find_onnx_op("Unary");
  return op;
}

const std::string& type_of(const ir::Node& node) {
  const bool is_family =
      node.is(opaque_op()) || node.is(unary_op()) || node.op().name() == "Reduce";
  return is_family ? node.attribute("type").as<std::string>() : node.op().name();
}

bool is_pure(const ir::Node& node) {
  const std::string& type = type_of(node);
  if (!node.regions().empty() || type == "Dropout" || type.find(':') != std::string::npos)
    return false;
  const OperatorDef* definition = find_operator({}, type);
  return definition != nullptr && !definition->is_random;
}

ir::Node* lift_node(Node& source, const ir::Vars& inputs, ir::Node* before) {
  Workspace& workspace = Workspace::current();
  const Op* op = op_for(source);
  auto arguments = op != nullptr ? arguments_for(*op, source, inputs, before) : std::nullopt;
  if (!arguments) {
    op = &opaque_op();
    // No type of the file's may pass for an op that has a schema.
    const bool is_plain = source.domain.empty() && find_onnx_op(source.type) == nullptr;
    arguments = std::vector<ir::Argument>{
        inputs, ir::Attribute(is_plain ? source.type : source.domain + ":" + source.type),
        ir::Attribute(workspace.number_attributes(source.attributes))};
  }
  const bool has_name = !source.name.empty() || source.outputs.empty();
  ir::Node* node = workspace.add_node(*op, *arguments, before,
                                      workspace.place(has_name ? source.name : source.outputs[0]));
  workspace.origin(*node) = {&source, source.name};
  return node;
}

int input_count(const ir::Node& node) {
  if (const Node* source = Workspace::current().origin(node).source)
    return static_cast<int>(source->inputs.size());
  if (has_settings_in_attributes(type_of(node))) return 1;
  int count = node.operands().size();
  while (count > 0 && node.operand(count - 1) == nullptr) --count;
  return count;
}

Node to_syntax(const ir::Node& node) {
  Node syntax = {.type = type_of(node)};
  for (int slot = 0; slot < input_count(node); ++slot)
    syntax.inputs.emplace_back(node.operand(slot) != nullptr ? "x" : "");
  syntax.outputs.assign(node.results().size(), "y");
  const std::vector<Parameter>& parameters = node.op().signature.parameters;
  for (int i = 0; std::cmp_less(i, parameters.size()); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.holds_tensors()) {
      if (i == 0 || !has_settings_in_attributes(syntax.type) || node.operand(i) == nullptr)
        continue;
      syntax.attributes.push_back(
          to_attribute(parameter.name, to_setting(*facts_of(node.operand(i)).constant)));
    } else if (parameter.name == "attributes") {
      syntax.attributes = Workspace::current().attributes(node.attribute(i).as<int64_t>());
    } else if (parameter.name != "type" &&
               !(parameter.default_value &&
                 ir::Attribute(*parameter.default_value) == node.attribute(i))) {
      syntax.attributes.push_back(to_attribute(parameter.name, node.attribute(i).value()));
    }
  }
  return syntax;
}

}  // namespace sculler::formats::onnx::slim
