// One direction of a recurrent layer, for some of its samples, in float32 on one thread.
#pragma once

#include <cstdint>

#include "ops/cells.h"

namespace sculler::cpu {

// The pointers are to the first sample's data in this direction.
struct Sweep {
  CellKind kind;
  int64_t steps;
  int64_t samples;
  int64_t size;
  bool is_reversed;
  const float* weight;        // [gates * size, size]
  const float* bias;          // [gates * size], or null
  const float* first_hidden;  // [samples, size]
  const float* first_cell;
  const int64_t* lengths;  // or null

  // Distances in the sequences of states. Those in `projected` are longer by the number of gates.
  int64_t step_stride;
  int64_t sample_stride;
  const float* projected;
  float* hiddens;
  float* cells;
};

void run_sweep(const Sweep& sweep);

}  // namespace sculler::cpu
