// Writing a captured graph as a Paddle model.
#pragma once

#include "formats/export/interface.h"
#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

// Both dialects get the same weights; those that nothing uses are left out. Raises kNotImplemented
// with all the ops that cannot be written, each with its source line.
Model export_graph(const ir::Captured& captured, const Interface& interface, Dialect dialect);

// The model in that dialect, with the same inputs and outputs.
Model convert(const Model& model, Dialect dialect);

}  // namespace sculler::formats::paddle
