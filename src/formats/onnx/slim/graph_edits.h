// Small edits of the syntax tree, for the changes of ports and of precision.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "core/function_ref.h"
#include "formats/onnx/model.h"

namespace sculler::formats::onnx::slim {

using NameSet = std::unordered_set<std::string>;

// The graph, and then those inside its nodes, at any depth.
void each_graph(Graph& graph, FunctionRef<void(Graph&)> visit);

// Adds the node's inputs, and what its graphs read.
void add_reads(const Node& node, NameSet& names);

// Of the graph's own values, as far as it declares them.
std::unordered_map<std::string, ValueType> declared_types(const Graph& graph);

// Changes the name where the graph's nodes and initializers define or read it, but not in its
// ports.
void rename_value(Graph& graph, const std::string& from, const std::string& to);

Attribute integer_attribute(std::string name, int64_t value);
Node cast_node(std::string input, std::string output, Element element);

// Names that no value of a graph has, at any depth.
class FreshNames {
 public:
  explicit FreshNames(Graph& graph);
  // Such as "x_float32".
  std::string take(const std::string& stem, std::string_view suffix);

 private:
  NameSet taken_;
};

}  // namespace sculler::formats::onnx::slim
