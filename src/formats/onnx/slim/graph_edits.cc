#include "formats/onnx/slim/graph_edits.h"

#include <algorithm>

namespace sculler::formats::onnx::slim {
namespace {

NameSet defined_names(const Graph& graph) {
  NameSet names;
  for (const ValueInfo& input : graph.inputs) names.insert(input.name);
  for (const TensorData& data : graph.initializers) names.insert(data.name);
  for (const SparseData& data : graph.sparse_initializers) names.insert(data.values.name);
  for (const Node& node : graph.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  return names;
}

ValueType tensor_type(Element element, const Ints& shape) {
  ValueType type = {ValueType::Kind::kTensor, element, std::vector<Size>()};
  for (const int64_t size : shape) type.shape->push_back({size});
  return type;
}

}  // namespace

void each_graph(Graph& graph, FunctionRef<void(Graph&)> visit) {
  visit(graph);
  for (Node& node : graph.nodes) {
    for (Attribute& attribute : node.attributes) {
      for (Graph& inner : attribute.graphs) each_graph(inner, visit);
    }
  }
}

void add_reads(const Node& node, NameSet& names) {
  for (const std::string& input : node.inputs) {
    if (!input.empty()) names.insert(input);
  }
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& graph : attribute.graphs) {
      NameSet read;
      for (const Node& inner : graph.nodes) add_reads(inner, read);
      for (const ValueInfo& output : graph.outputs) read.insert(output.name);
      for (const std::string& own : defined_names(graph)) read.erase(own);
      names.merge(read);
    }
  }
}

std::unordered_map<std::string, ValueType> declared_types(const Graph& graph) {
  std::unordered_map<std::string, ValueType> types;
  for (const std::string& name : defined_names(graph)) types[name] = {};
  for (const auto* infos : {&graph.value_infos, &graph.outputs, &graph.inputs}) {
    for (const ValueInfo& info : *infos) {
      const auto found = types.find(info.name);
      if (found != types.end() && info.type.kind != ValueType::Kind::kUnknown)
        found->second = info.type;
    }
  }
  for (const TensorData& data : graph.initializers)
    types[data.name] = tensor_type(data.element, data.shape);
  for (const SparseData& data : graph.sparse_initializers)
    types[data.values.name] = tensor_type(data.values.element, data.shape);
  types.erase("");
  return types;
}

void rename_value(Graph& graph, const std::string& from, const std::string& to) {
  const auto rename = [&](std::string& name) {
    if (name == from) name = to;
  };
  for (TensorData& data : graph.initializers) rename(data.name);
  for (SparseData& data : graph.sparse_initializers) rename(data.values.name);
  for (ValueInfo& info : graph.value_infos) rename(info.name);
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, rename);
    std::ranges::for_each(node.outputs, rename);
    for (Attribute& attribute : node.attributes) {
      for (Graph& inner : attribute.graphs) {
        if (defined_names(inner).contains(from)) continue;
        rename_value(inner, from, to);
        for (ValueInfo& output : inner.outputs) rename(output.name);
      }
    }
  }
}

Attribute integer_attribute(std::string name, int64_t value) {
  return {.name = std::move(name), .type = Attribute::Type::kInt, .ints = {value}};
}

Node cast_node(std::string input, std::string output, Element element) {
  return {.type = "Cast",
          .inputs = {std::move(input)},
          .outputs = {std::move(output)},
          .attributes = {integer_attribute("to", static_cast<int64_t>(element))}};
}

FreshNames::FreshNames(Graph& graph) {
  each_graph(graph, [&](const Graph& each) { taken_.merge(defined_names(each)); });
}

std::string FreshNames::take(const std::string& stem, std::string_view suffix) {
  std::string name = format("{}_{}", stem, suffix);
  for (int count = 1; !taken_.insert(name).second; ++count)
    name = format("{}_{}_{}", stem, suffix, count);
  return name;
}

}  // namespace sculler::formats::onnx::slim
