// Paddle 1.x's batches of sequences: a tensor's rows, with the offset at which each sequence
// starts.
#pragma once

#include "formats/paddle/import/call.h"

namespace sculler::formats::paddle::layers {

// 0, and then the running sums.
Tensor offsets_of(const Tensor& lengths);

// The rows that `index` names, in its shape.
Tensor rows_at(const Tensor& x, const Tensor& index);

// A vector, shaped to broadcast along the first axes of `x`.
Tensor along_rows(const Tensor& values, const Tensor& x);

// Its tensors are int64 vectors.
struct Sequences {
  // From the last level of an input's offsets. Raises if it has none.
  Sequences(const Call& call, Call::Name input);
  Sequences(const Tensor& all_offsets, Dim rows);
  static Sequences of_lengths(const Tensor& lengths);

  Dim count() const { return lengths.dim(0); }
  Dim longest() const;
  // [count, steps, ...]; what lies past a sequence's end is `fill`.
  Tensor padded(const Tensor& x, Dim steps, const Operand& fill = 0) const;
  Tensor unpadded(const Tensor& x) const;
  Tensor reversed(const Tensor& x) const;

  Tensor offsets;
  // By sequence:
  Tensor starts;
  Tensor lengths;
  // By row:
  Tensor owners;
  Tensor positions;
};

}  // namespace sculler::formats::paddle::layers
