// `assign` and `slice` take tensor arrays as well as tensors.
#pragma once

#include "formats/paddle/import/call.h"

namespace sculler::formats::paddle {

// Runs the call, and returns true, if it is one of those on an array.
bool run_on_array(Call& call);

}  // namespace sculler::formats::paddle
