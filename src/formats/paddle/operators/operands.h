// What the operators on plain tensors share.
#pragma once

#include <optional>

#include "formats/operands.h"
#include "formats/paddle/import/operator.h"
#include "ops/along.h"

namespace sculler::formats::paddle::operands {

// The operator that sets Out to a function of the call, or of the call and X.
template <class Function>
auto giving(Function function, Call::Name output = "Out") {
  return [=](Call& call) {
    if constexpr (std::is_invocable_v<Function, Call&>) {
      call.set(output, function(call));
    } else {
      call.set(output, function(call, call.input("X")));
    }
  };
}

// Before Paddle 2.5 a scalar had the shape [1], which only the file's declaration tells.
Tensor with_declared_rank(const Call& call, const Tensor& value, Call::Name output = "Out");

// Like Call::sizes, for axes and the like, which a graph must know when it is made.
Ints fixed_integers(const Call& call, Call::Names names);
int64_t fixed_integer(const Call& call, Call::Names names, int64_t fallback);

// A number as an element of `dtype` would hold it. Integers saturate.
Operand held_as(const Operand& number, DType dtype);

// The data of assign_value and set_value, 1-D.
Tensor literal_values(const Call& call, DType dtype);

// The "shape" of the operators named *_batch_size_like, with one size taken from Input.
Dims batch_like_shape(const Call& call);

}  // namespace sculler::formats::paddle::operands
