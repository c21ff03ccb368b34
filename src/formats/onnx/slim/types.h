// Inferring the facts about values, and computing constants.
#pragma once

#include "formats/onnx/slim/workspace.h"
#include "formats/runnable.h"

namespace sculler::formats::onnx::slim {

// The facts about the parameters of the model's main graph.
void declare_inputs(const ir::Block& block);
// Brings the facts about the node's results up to date with those about its operands.
void infer(ir::Node& node);
// For its regions: gives their parameters the facts of the node's operands.
void enter_regions(const ir::Node& node);
// For all nodes, those in regions too.
void infer_all(const ir::Block& block);

Dims broadcast_shape(const Dims& a, const Dims& b);

// Calls the node's operator.
std::vector<Held> run(const ir::Node& node, std::span<const Held> inputs);
// Null unless it is one tensor.
Constant to_constant(const Held& held);
// The results of a pure node whose operands are constants. Empty if it is none, if its operator
// fails, or if a result has more than `max_bytes`.
std::vector<Constant> evaluate(const ir::Node& node, uint64_t max_bytes);

}  // namespace sculler::formats::onnx::slim
