// What the operators on plain tensors share.
#pragma once

#include <initializer_list>
#include <optional>

#include "formats/onnx/import/operator.h"
#include "formats/operands.h"
#include "ops/along.h"

namespace sculler::formats::onnx::operands {

using In = const Tensor&;
using Of = const Call&;

// Adds an operator whose one output is a function of its first input, and has that input's type
// unless the function gives a dtype that cannot carry it.
void add_function(OperatorTable& table, std::string_view types, Tensor (*function)(Of, In),
                  Carried carried = Carried::kRefuses, std::vector<int> settings = {});

// Raises unless the inputs that are present, from `first` to before `last`, have one type.
void require_one_type(Of call, int first, int last);

// Where a text attribute is among `choices`. The first is the default.
int choice_of(Of call, Call::Name name, std::initializer_list<std::string_view> choices);

// The axes that an attribute or an input names, counted from 0 and in its order; or all of them.
Ints named_axes(const std::optional<Ints>& axes, In x);

// An input's integers, if they follow from constants and sizes.
std::optional<Dims> sizes_if_known(Of call, int index);

// An input's elements in C order, off the graph. Raises kCapture unless they follow from constants.
Tensor on_host(Of call, int index);

// Half types as float32, so that several steps round once.
Tensor widened(In x);

// The quotient of integers, rounded towards zero.
Tensor truncated_quotient(In a, In b, Element element);

}  // namespace sculler::formats::onnx::operands
