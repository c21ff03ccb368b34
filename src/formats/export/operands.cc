#include "formats/export/operands.h"

#include <algorithm>

#include "ops/rules.h"

namespace sculler::formats {

Ints extra_axes(const Dims& longer, const Dims& shorter) {
  Ints axes;
  int next = 0;
  for (int axis = 0; axis < longer.size(); ++axis) {
    if (next < shorter.size() && longer[axis] == shorter[next]) {
      ++next;
    } else if (longer[axis] == 1) {
      axes.push_back(axis);
    } else {
      return {};
    }
  }
  return next == shorter.size() ? axes : Ints();
}

Dims shape_attribute(const Tensor& x, const Dims& shape) {
  Dims written = shape;
  const auto is_symbolic = [](Dim size) { return !size.is_int(); };
  const bool has_one = std::ranges::count_if(shape, is_symbolic) == 1;
  for (int axis = 0; !has_one && axis < std::min(x.rank(), shape.size()); ++axis) {
    if (is_symbolic(shape[axis]) && shape[axis] == x.dim(axis)) written[axis] = 0;
  }
  if (std::ranges::count_if(written, is_symbolic) > 1) return shape;
  std::ranges::replace_if(written, is_symbolic, -1);
  return written;
}

Tensor or_filled(const Tensor& values, Dim count, int value, DType dtype) {
  return values.defined() ? as_dtype(flatten(values), dtype) : full({count}, value, dtype);
}

}  // namespace sculler::formats
