// From the paths that a user gives to a model's files. model_files.h says what the paths may be.
#pragma once

#include <string>

#include "formats/paddle/model_files.h"

namespace sculler::formats::paddle {

struct Location {
  std::string program;  // it exists
  std::string weights;  // a file or a folder; empty unless the user named one
};

Location locate_program(const std::string& path, const std::string& weights_path);
ModelFiles locate_weights(const Location& location, const Program& program);

}  // namespace sculler::formats::paddle
