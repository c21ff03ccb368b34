// Describing an ONNX model to people.
#pragma once

#include <string>

#include "formats/onnx/model.h"
#include "formats/outline.h"

namespace sculler::formats::onnx {

// Each function's body is one block, however often it is called.
Outline outline_of(const Model& model);

// Such as "float32" or "sequence<int64>". Empty if it is unknown.
std::string kind_text(const ValueType& type);

}  // namespace sculler::formats::onnx
