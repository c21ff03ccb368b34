// The last steps in writing a program.
#pragma once

#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

// Drops the operations and variables that nothing needs, names the variables that have no name, and
// lists what ProgramDesc's blocks read as inputs of their operations. Weights all stay.
void tidy(Program& program);

}  // namespace sculler::formats::paddle
