// From the syntax tree to the IR, and back.
#pragma once

#include "formats/onnx/slim/workspace.h"

namespace sculler::formats::onnx::slim {

// Fills an empty block. Subgraphs become regions. The graph must outlive the workspace.
void lift(Graph& graph, ir::Block& block);

// A node that no rewrite made is written as it came, but for the names of replaced values.
Graph write_back(const ir::Block& block);

// For a block that was not rewritten: puts the facts into the graphs that it came from.
void write_types(const ir::Block& block);

}  // namespace sculler::formats::onnx::slim
