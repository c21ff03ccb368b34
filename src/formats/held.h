// What the runners of all formats do with the values that variables hold.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/runnable.h"

namespace sculler::formats {

using Numbers = std::vector<Scalar>;
using Values = std::vector<Held>;

// Whether its elements are known now: it is a constant, or there is no capture.
bool is_at_hand(const Held& held);
// Of one of its tensors. Under a capture this raises, unless they follow from constants.
void append_elements(const Held& held, const Tensor& tensor, Numbers& numbers);
int64_t whole(const Scalar& number);
// Under a capture: positions along the axes from `first` on, which have these `lengths`. Those that
// only a run can tell are counted from the end if they are negative.
Dims traced_positions(const Tensor& x, const Dims& lengths, int first);
// Under a capture, or for a gradient: one element as a size if it is known to be one, else as 0-D.
Operand as_number(const Tensor& x);
// What an operator gave, as a tensor that a variable may hold.
Tensor storable(const Tensor& value);

template <class T>
T or_fallback(std::optional<T> fallback, std::string_view attribute) {
  require(fallback.has_value(), "the attribute {} is missing", attribute);
  return *std::move(fallback);
}

// A condition or a count.
Tensor only_tensor(const Held& held);
// Nothing if only a run of the graph can tell.
std::optional<int64_t> known_number(const Held& held);

// The tensors of several variables as one list, and back.
TensorList flattened(const Values& values);
Values unflattened(const TensorList& tensors, Values like);
// Raises kCapture unless one list of tensors can stand for either.
void require_same_structure(const Values& a, const Values& b);

// The variables around a branch or a loop that is being traced.
class Surroundings {
 public:
  // `taken` are the variables that its regions may read.
  Surroundings(const Runnable::State& state, std::span<const int> taken);

  // A copy for the region being traced. Sizes are made anew in it, since the capture could not see
  // through a parameter.
  Runnable::State inside() const;

 private:
  const Runnable::State& state_;
  std::vector<std::pair<int, Dims>> sizes_;
};

}  // namespace sculler::formats
