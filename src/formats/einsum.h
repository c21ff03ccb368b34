// Einstein summation, as matrix products of the operands from left to right.
#pragma once

#include <string>

#include "sculler/tensor.h"

namespace sculler::formats {

// The equation is NumPy's.
Tensor einsum(std::string equation, const TensorList& operands);

}  // namespace sculler::formats
