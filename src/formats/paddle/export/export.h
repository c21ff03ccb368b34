// Writing a captured graph as a Paddle model.
#pragma once

#include <string>
#include <vector>

#include "formats/paddle/program.h"
#include "ir/capture.h"

namespace sculler::formats::paddle {

// What one parameter of the graph is in the model: an input if it has only a name, a weight if it
// has a value too, and a constant if it has only a value. With neither, nothing may use it.
struct Source {
  std::string name = {};
  Tensor value = {};
  bool is_parameter = false;
  bool stop_gradient = true;
};

struct Interface {
  std::vector<Source> sources;      // by parameter
  std::vector<std::string> inputs;  // in the order in which they are fed
  // For the capture's outputs, which must be no views.
  std::vector<std::string> outputs;
  // Large constants become weights whose names start with this.
  std::string constant_prefix = "constant_";
};

// Both dialects get the same weights; those that nothing uses are left out. Raises kNotImplemented
// with all the ops that cannot be written, each with its source line.
Model export_graph(const ir::Captured& captured, const Interface& interface, Dialect dialect);

// The model in that dialect, with the same inputs and outputs.
Model convert(const Model& model, Dialect dialect);

}  // namespace sculler::formats::paddle
