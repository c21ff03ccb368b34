// Operands as several formats take them.
#pragma once

#include "sculler/tensor.h"

namespace sculler::formats {

// The axes of size 1 without which `longer` is `shorter`; none if there are no such.
Ints extra_axes(const Dims& longer, const Dims& shorter);

// A shape for a format whose 0 keeps a size and whose -1 works one out, which spares most shapes a
// computation.
Dims shape_attribute(const Tensor& x, const Dims& shape);

// The values as a list in that dtype or, if they are absent, `count` times the value.
Tensor or_filled(const Tensor& values, Dim count, int value, DType dtype);

}  // namespace sculler::formats
