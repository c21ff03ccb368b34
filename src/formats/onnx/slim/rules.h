// The rewrites of ONNX nodes that are rules. A rule's name, up to any underscore, is its pattern's.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace sculler::formats::onnx::slim {

// Those that drop a node which changes nothing; part of dead_node_elimination.
void apply_no_op_rules(ir::Block& block);
// Those of graph_fusion.
void apply_fusion_rules(ir::Block& block);

std::vector<std::string> rule_patterns();

}  // namespace sculler::formats::onnx::slim
