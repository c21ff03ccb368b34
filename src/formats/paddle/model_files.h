// Finding, reading and writing a model's files. Files are recognised by their content. Errors are
// kPath or kFormat, and name the file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

// Either dialect. `origin` names the bytes in messages.
Program parse_program(std::string_view bytes, std::string_view origin);
// In the program's own dialect.
std::string serialize(const Program& program);

// A combined weights file, checked against the program.
std::vector<Tensor> parse_weights(const Program& program, std::string_view bytes,
                                  std::string_view origin);
std::string serialize_weights(const std::vector<Tensor>& weights);

// `path` is a program file, a prefix or a folder. `weights_path`, if given, is a combined weights
// file, a folder with a file per variable or, after a folder, the prefix of the files in it.
Model load_model(const std::string& path, const std::string& weights_path = {});

}  // namespace sculler::formats::paddle
