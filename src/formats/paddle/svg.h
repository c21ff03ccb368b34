// A drawing of a program as its file has it, whether or not Sculler can run it.
#pragma once

#include <string>

#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

// One box an operation, with its blocks inside it. Weights are written in the boxes that use them.
std::string to_svg(const Program& program);

}  // namespace sculler::formats::paddle
