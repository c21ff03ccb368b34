// What a captured graph's parameters and results are in a model file.
#pragma once

#include <string>
#include <vector>

#include "ir/capture.h"

namespace sculler::formats {

// What one parameter of the graph is in the model: an input if it has only a name, a weight if it
// has a value too, and a constant if it has only a value. With neither, nothing may use it.
struct ParameterSource {
  std::string name = {};
  Tensor value = {};
  bool is_parameter = false;
  bool stop_gradient = true;
};

struct Interface {
  std::vector<ParameterSource> sources;  // by parameter
  std::vector<std::string> inputs;       // in the order in which they are fed
  // For the capture's outputs, which must be no views.
  std::vector<std::string> outputs;
  // Large constants become weights whose names start with this.
  std::string constant_prefix = "constant_";
};

}  // namespace sculler::formats
