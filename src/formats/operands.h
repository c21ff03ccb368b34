// What the operators of every format share.
#pragma once

#include <array>
#include <optional>

#include "sculler/tensor.h"

namespace sculler::formats {

// The value of a bare number, which may be a symbolic size; nothing for a tensor.
std::optional<Scalar> known(const Operand& number);

// The one integer in a tensor, as a size.
Dim size_in(const Tensor& count);

// A tensor that holds one number throughout.
Tensor filled(const Dims& shape, const Operand& value, DType dtype);

// `x` itself where it has the shape already.
Tensor reshaped(const Tensor& x, const Dims& shape);

// A slice's bound, where a negated size counts from the end.
Dim from_front(Dim bound, Dim length);

// `arange` for numbers that only a run may tell, and that the file holds as `given`.
Tensor range_of(const Operand& start, const Operand& stop, const Operand& step, DType given,
                DType dtype);

// What `unique` gives, or the same in the order in which the slices first occur.
std::array<Tensor, 4> distinct_slices(const Tensor& x, int64_t axis, bool is_sorted);

}  // namespace sculler::formats
