// A model prepared for running: local functions are expanded, each node has its operator, and each
// value's lifetime is known. Nodes that no output depends on are left out.
#pragma once

#include <string_view>
#include <vector>

#include "formats/onnx/import/operator.h"
#include "formats/onnx/model.h"

namespace sculler::formats::onnx {

// The place of a value in a run's state. Each is written by one step.
using Cell = int;
using Cells = std::vector<Cell>;
inline constexpr Cell kNoCell = -1;

// A few functions that each call the next twice would otherwise take any memory. This counts the
// nodes that calls expand to, with their inputs, outputs and attributes.
inline constexpr int64_t kMaxExpansion = 2'000'000;

// A node's attribute. In a function, its value may be the caller's, which has another name.
struct Setting {
  std::string_view name;
  const Attribute* value = nullptr;
  int block = -1;  // for a graph
};

struct Step {
  const Node* node = nullptr;
  const OperatorDef* row = nullptr;
  int64_t version = 0;
  Cells inputs;
  Cells outputs;  // absent where nothing reads them
  std::vector<Setting> attributes;
  Cells taken;  // those outside its blocks that they read
  Cells dying;  // nothing reads them after this step

  const Setting* find(std::string_view name) const;  // null if there is none
};

struct BlockScript {
  const Graph* graph = nullptr;
  Cells arguments;  // absent where nothing reads them
  std::vector<Step> steps;
  Cells results;
  Cells own_results;  // those that it writes itself
};

struct Script {
  Script(const Model& model, bool takes_levels);

  std::vector<const ValueInfo*> inputs;
  std::vector<BlockScript> blocks;  // the main graph is the first
  int cell_count = 0;
  // Of all graphs: the initializers that are no weights, and the values of Constant nodes.
  std::vector<std::pair<Cell, Held>> constants;
  std::vector<const TensorData*> weights;
  Cells weight_cells;
};

// Not a single number, which is nearly always part of a formula, like an epsilon or an exponent.
bool may_be_trained(const TensorData& data);
// As in OperatorDef::types.
std::string qualified_type(const Node& node);
// Raises unless the operators are written for that opset.
void check_version(const Node& node, int64_t version);
// How many names there are before those at the end that are empty.
size_t given_count(const std::vector<std::string>& names);

}  // namespace sculler::formats::onnx
