// Reading and writing ONNX files. Errors are kPath or kFormat, and name the file.
#pragma once

#include <string>
#include <string_view>

#include "formats/onnx/model.h"

namespace sculler::formats::onnx {

// By its content: whether a file is ONNX rather than a Paddle program. One that is missing or
// damaged goes by its name, so that the right reader names the fault.
bool is_model_path(const std::string& path);

// Tensors refer to the bytes. External data is looked for inside `folder`, and is refused if that
// is empty. `origin` names the bytes in messages.
Model parse_model(const Bytes& bytes, std::string_view origin, const std::string& folder = {});
// The files are mapped, so weights that nothing reads take no memory.
Model load_model(const std::string& path);

// The size of its file with all tensors inside.
uint64_t encoded_size(const Model& model);
// Raises if it passes protobuf's 2 GiB.
std::string serialize(const Model& model);
// Large tensors go to PATH.data if that is asked for, or if the model passes 2 GiB. A failure
// leaves all earlier files whole, and the model may have been loaded from them.
void save_model(const Model& model, const std::string& path, bool has_external_data = false);

}  // namespace sculler::formats::onnx
