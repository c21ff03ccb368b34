#include "formats/onnx/outline.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "formats/onnx/import/runner.h"
#include "formats/onnx/import/script.h"

namespace sculler::formats::onnx {
namespace {

using Type = Attribute::Type;
using Kind = ValueType::Kind;

std::string type_text(const ValueType& type) {
  if (!type.shape) return kind_text(type);
  std::vector<std::string> sizes;
  for (const Size& size : *type.shape) {
    const std::string name = size.name.empty() ? "?" : size.name;
    sizes.push_back(size.value ? text_of(*size.value) : name);
  }
  return kind_text(type) + text_of(sizes);
}

std::string type_text(Element element, const Ints& shape) { return format("{}{}", element, shape); }

std::string value_text(const Attribute& attribute) {
  if (!attribute.reference.empty()) return "@" + attribute.reference;
  switch (attribute.type) {
    case Type::kFloat:
      return text_of(attribute.floats[0]);
    case Type::kInt:
      return text_of(attribute.ints[0]);
    case Type::kString:
      return attribute.strings[0];
    case Type::kTensor:
      return type_text(attribute.tensors[0].element, attribute.tensors[0].shape);
    case Type::kGraph:
      return attribute.graphs[0].name;
    case Type::kType:
      return type_text(attribute.types[0]);
    case Type::kFloats:
      return text_of(attribute.floats);
    case Type::kInts:
      return text_of(attribute.ints);
    case Type::kStrings:
      return text_of(attribute.strings);
    default:
      return "...";
  }
}

class Outliner {
 public:
  explicit Outliner(const Model& model) : unsupported_(unsupported_operators(model)) {
    outline_.blocks.resize(1 + model.functions.size());
    for (int i = 0; i < std::ssize(model.functions); ++i) {
      const Function& function = model.functions[i];
      functions_[{function.domain, function.name, function.overload}] = 1 + i;
    }
    Outline::Block main = block_of(model.graph);
    outline_.inputs = std::exchange(main.arguments, {});
    for (const int id : std::exchange(main.results, {})) outline_.outputs.emplace_back("", id);
    outline_.blocks[0] = std::move(main);
    for (size_t i = 0; i < model.functions.size(); ++i) {
      Outline::Block body = block_of(model.functions[i]);
      outline_.blocks[1 + i] = std::move(body);
    }
  }

  Outline finish() { return std::move(outline_); }

 private:
  int define(const std::string& name, const std::string& weight_type = {}) {
    outline_.values.push_back({name, weight_type, !weight_type.empty()});
    return scopes_.back()[name] = static_cast<int>(outline_.values.size()) - 1;
  }

  int find(std::string_view name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    fail(ErrorKind::kFormat, "nothing defines '{}'", name);
  }

  void note_types(const std::vector<ValueInfo>& infos) {
    for (const ValueInfo& info : infos) {
      const auto found = scopes_.back().find(info.name);
      if (found == scopes_.back().end()) continue;
      std::string& type = outline_.values[found->second].type;
      if (type.empty()) type = type_text(info.type);
    }
  }

  Outline::Block block_of(const Graph& graph) {
    scopes_.emplace_back();
    Outline::Block block;
    for (const TensorData& data : graph.initializers) {
      define(data.name, type_text(data.element, data.shape));
    }
    for (const SparseData& data : graph.sparse_initializers) {
      define(data.values.name, type_text(data.values.element, data.shape));
    }
    for (const ValueInfo* input : fed_inputs(graph)) block.arguments.push_back(define(input->name));
    for (const Node& node : graph.nodes) block.operations.push_back(operation_of(node));
    for (const ValueInfo& output : graph.outputs) block.results.push_back(find(output.name));
    for (const auto* infos : {&graph.inputs, &graph.outputs, &graph.value_infos})
      note_types(*infos);
    scopes_.pop_back();
    return block;
  }

  Outline::Block block_of(const Function& function) {
    scopes_.emplace_back();
    Outline::Block block;
    for (const std::string& input : function.inputs) block.arguments.push_back(define(input));
    for (const Node& node : function.nodes) block.operations.push_back(operation_of(node));
    for (const std::string& output : function.outputs) block.results.push_back(find(output));
    scopes_.pop_back();
    return block;
  }

  Outline::Operation operation_of(const Node& node) {
    Outline::Operation operation{qualified_type(node)};
    operation.is_unsupported = std::ranges::binary_search(unsupported_, operation.type);
    const auto called = functions_.find({node.domain, node.type, node.overload});
    if (called != functions_.end()) operation.called_block = called->second;
    for (const std::string& input : node.inputs) {
      operation.inputs.push_back(input.empty() ? -1 : find(input));
    }
    for (const Attribute& attribute : node.attributes) {
      operation.attributes.emplace_back(attribute.name, value_text(attribute));
      for (const Graph& graph : attribute.graphs) {
        Outline::Block block = block_of(graph);
        operation.blocks.push_back(static_cast<int>(outline_.blocks.size()));
        outline_.blocks.push_back(std::move(block));
      }
    }
    for (const std::string& output : node.outputs) {
      operation.outputs.push_back(output.empty() ? -1 : define(output));
    }
    return operation;
  }

  std::vector<std::string> unsupported_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, int> functions_;
  std::vector<std::unordered_map<std::string_view, int>> scopes_;
  Outline outline_;
};

}  // namespace

Outline outline_of(const Model& model) { return Outliner(model).finish(); }

std::string kind_text(const ValueType& type) {
  if (type.kind == Kind::kTensor) return to_string(type.element);
  if (type.kind == Kind::kUnknown) return "";
  if (type.kind == Kind::kOther) return "other";
  return format("{}<{}>", type.kind == Kind::kSequence ? "sequence" : "optional",
                type.content.empty() ? "" : kind_text(type.content[0]));
}

}  // namespace sculler::formats::onnx
