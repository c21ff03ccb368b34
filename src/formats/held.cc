#include "formats/held.h"

#include <algorithm>

#include "ops/rules.h"
#include "ops/tracer.h"
#include "sculler/access.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats {

bool is_at_hand(const Held& held) { return held.is_constant || current_tracer() == nullptr; }

void append_elements(const Held& held, const Tensor& tensor, Numbers& numbers) {
  const Tracing tracing(is_at_hand(held) ? nullptr : current_tracer());
  const Tensor values = readable(tensor);
  for (int64_t i = 0; i < values.numel(); ++i)
    numbers.push_back(Scalar::load(values.bytes() + i * item_size(values.dtype()), values.dtype()));
}

int64_t whole(const Scalar& number) {
  constexpr double kLargest = 0x1p62;
  if (kIntegral.contains(number.dtype())) return number.to_int();
  require(number.real() == number.real(), "an integer is needed, not NaN");
  return static_cast<int64_t>(std::clamp(number.real(), -kLargest, kLargest));
}

Dims traced_positions(const Tensor& x, const Dims& lengths, int first) {
  if (std::optional<Dims> known = known_sizes(x)) return *std::move(known);
  Dims part;
  for (const Tensor& element : unbind(flatten(x))) {
    require(first + part.size() < lengths.size(), "there are more positions than the {} axes",
            lengths.size());
    const std::optional<Dims> known = known_sizes(element);
    part.push_back(known ? known->front()
                         : current_tracer()->index_in(element, lengths[first + part.size()]));
  }
  return part;
}

Operand as_number(const Tensor& x) {
  const std::optional<Dims> known = known_sizes(x);
  return known && known->size() == 1 ? Operand(Scalar(known->front())) : Operand(reshape(x, {}));
}

Tensor storable(const Tensor& value) {
  const Tensor own = value.has_storage() ? value : traced(value);
  return own.impl().is_weak ? clone(own) : own;
}

Tensor only_tensor(const Held& held) {
  require(held.tensors.size() == 1, "a condition must be one tensor");
  return usable(held, held.tensors[0]);
}

std::optional<int64_t> known_number(const Held& held) {
  if (!is_at_hand(held)) return std::nullopt;
  const Tracing paused(nullptr);
  return item(only_tensor(held)).to_int();
}

TensorList flattened(const Values& values) {
  TensorList tensors;
  for (const Held& value : values) {
    const Held own = usable(value);
    tensors.append(own.tensors.begin(), own.tensors.end());
    tensors.append(own.lod.begin(), own.lod.end());
  }
  return tensors;
}

Values unflattened(const TensorList& tensors, Values like) {
  const Tensor* next = tensors.begin();
  for (Held& value : like) {
    for (Tensor& tensor : value.tensors) tensor = *next++;
    for (Tensor& level : value.lod) level = *next++;
    value.is_constant = false;
  }
  return like;
}

void require_same_structure(const Values& a, const Values& b) {
  const auto are_alike = [](const Held& x, const Held& y) {
    return x.tensors.size() == y.tensors.size() && x.lod.size() == y.lod.size() &&
           x.is_sequence == y.is_sequence && x.element == y.element;
  };
  if (std::ranges::equal(a, b, are_alike)) return;
  fail(ErrorKind::kCapture, "the length of a {} depends on a branch or a loop",
       std::ranges::any_of(b, &Held::is_sequence) ? "sequence" : "tensor array");
}

Surroundings::Surroundings(const Runnable::State& state, std::span<const int> taken)
    : state_(state) {
  for (const int cell : taken) {
    const Held& held = state[cell];
    if (held.tensors.size() != 1 || !held.lod.empty() || held.element != 0) continue;
    if (std::optional<Dims> sizes = known_sizes(held.tensors[0]))
      sizes_.emplace_back(cell, *std::move(sizes));
  }
}

Runnable::State Surroundings::inside() const {
  Runnable::State state = state_;
  for (const auto& [cell, sizes] : sizes_) {
    Tensor& tensor = state[cell].tensors[0];
    tensor = reshape(tensor_of_sizes(sizes, tensor.dtype()), tensor.shape());
  }
  return state;
}

}  // namespace sculler::formats
