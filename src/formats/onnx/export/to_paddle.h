// From ONNX to Paddle's formats: the model is captured, and the graph exported.
#pragma once

#include "formats/onnx/model.h"
#include "formats/paddle/program.h"

namespace sculler::formats::onnx {

// It has the same inputs and outputs. Errors name the model's file.
paddle::Model to_paddle(const Model& model, paddle::Dialect dialect);

}  // namespace sculler::formats::onnx
