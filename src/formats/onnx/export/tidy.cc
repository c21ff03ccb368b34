#include "formats/onnx/export/tidy.h"

#include <algorithm>

namespace sculler::formats::onnx {
namespace {

void prune(Graph& graph, std::set<std::string>& needed) {
  for (const ValueInfo& output : graph.outputs) needed.insert(output.name);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs,
                             [&](const std::string& name) { return needed.contains(name); }))
      continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    for (Attribute& attribute : node->attributes) {
      for (Graph& inner : attribute.graphs) prune(inner, needed);
    }
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

class Renaming {
 public:
  explicit Renaming(std::map<std::string, std::string> chosen) : names_(std::move(chosen)) {
    for (const auto& [old, name] : names_) taken_.insert(name);
  }

  void apply(Graph& graph) {
    for (ValueInfo& input : graph.inputs) define(input.name, "carried");
    for (TensorData& initializer : graph.initializers) define(initializer.name, "constant");
    for (Node& node : graph.nodes) {
      node.name = format("{}.{}", node.type, node_counts_[node.type]++);
      for (std::string& input : node.inputs) {
        if (!input.empty()) input = names_.at(input);
      }
      for (Attribute& attribute : node.attributes) {
        for (Graph& inner : attribute.graphs) apply(inner);
      }
      for (std::string& output : node.outputs) define(output, node.type);
    }
    for (ValueInfo& output : graph.outputs) output.name = names_.at(output.name);
  }

 private:
  void define(std::string& name, const std::string& stem) {
    std::string& chosen = names_[name];
    while (chosen.empty()) {
      chosen = format("{}_{}", stem, value_counts_[stem]++);
      if (taken_.contains(chosen)) chosen.clear();
    }
    name = chosen;
  }

  std::map<std::string, std::string> names_;
  std::set<std::string> taken_;
  std::map<std::string, int> node_counts_, value_counts_;
};

}  // namespace

std::set<std::string> drop_unneeded_nodes(Graph& graph) {
  std::set<std::string> needed;
  prune(graph, needed);
  return needed;
}

void give_final_names(Graph& graph, std::map<std::string, std::string> chosen) {
  Renaming(std::move(chosen)).apply(graph);
}

}  // namespace sculler::formats::onnx
