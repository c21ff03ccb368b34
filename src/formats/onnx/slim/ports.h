// Giving a model other inputs and outputs, and its inputs other shapes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/onnx/model.h"

namespace sculler::formats::onnx::slim {

// A value of the main graph. With another element type than its own, it gets a Cast.
struct Port {
  std::string name;
  std::optional<Element> element;
};

struct PortChanges {
  // Old inputs that the outputs still need come after these.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, Ints> input_shapes;  // -1 leaves a size free
};

// What is empty stays as it is. Raises kValue for a name that the model lacks.
void change_ports(Model& model, const PortChanges& changes);

}  // namespace sculler::formats::onnx::slim
