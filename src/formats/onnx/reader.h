// From the bytes of an ONNX file to its syntax tree. Errors do not name the file.
#pragma once

#include "formats/onnx/external_data.h"
#include "formats/onnx/model.h"

namespace sculler::formats::onnx {

// It checks each message by itself. How they fit together is left to check_and_sort.
Model read_model(const Bytes& bytes, ExternalData& external);

}  // namespace sculler::formats::onnx
