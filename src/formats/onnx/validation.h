// How a model's parts must fit together.
#pragma once

#include "formats/onnx/model.h"

namespace sculler::formats::onnx {

// Gives the model what model.h says that readers guarantee, or raises kFormat. Nodes that are in
// an order in which they can run stay in it.
void check_and_sort(Model& model);

}  // namespace sculler::formats::onnx
