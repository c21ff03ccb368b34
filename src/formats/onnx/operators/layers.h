// What the operators of network layers share.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "formats/onnx/import/operator.h"
#include "formats/operands.h"
#include "ops/along.h"

namespace sculler::formats::onnx::layers {

using In = const Tensor&;

// The operator whose one output is a function of the call.
std::function<void(Call&)> giving(Tensor (*function)(const Call&));

// A text attribute that must be one of `choices`, of which the first is the default.
std::string choice(const Call& call, Call::Name name,
                   std::initializer_list<std::string_view> choices);
// The dtype that an attribute names, which must be a float type.
DType float_type_named(const Call& call, Call::Name name, DType fallback);

// A size that the shape of a graph depends on, as that of an unrolled loop does. Raises kCapture
// for a symbol.
int64_t fixed(Dim size, std::string_view what);
// The one integer in an input, as a size.
Dim size_in(const Call& call, int index);
// A size as a 0-D tensor.
Tensor as_number(Dim size, DType dtype);

// The dtype to compute in: float32 for half types, and for integers a float that holds them.
DType working_dtype(DType dtype);
// These keep an absent tensor absent.
Tensor widened(In x);
Tensor converted(In x, DType dtype);
// Floats as `dtype`. For an integer type they are rounded, half to even, and saturate.
Tensor narrowed(In x, DType dtype);

// The sizes from an axis on.
Dims sizes_from(In x, int64_t axis);
// `values`, shaped so that their first axis broadcasts along `axis` of a tensor of this rank.
Tensor starting_at(In values, int64_t axis, int rank);

// [batch, length, heads * size] as [batch, length, heads, size].
Tensor unpacked_heads(In x, int64_t heads);
// Repeats each head along `axis`, so that there are `heads` in all.
Tensor repeated_heads(In x, int64_t axis, Dim heads);

// The weight of a cell at a distance that is not negative: the tent function, and Keys' cubic
// kernel whose slope at 1 is `slope`.
Tensor linear_weight(In distance);
Tensor cubic_weight(In distance, double slope);

}  // namespace sculler::formats::onnx::layers
