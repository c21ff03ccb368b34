// Directions and samples are independent, so threads share those and never wait at a step.
#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/recurrent/sweep.h"

namespace sculler::cpu {
namespace {

using In = const Tensor&;

template <class T>
T* data_from(In x, int64_t offset) {
  return x.defined() ? x.data<T>() + offset : nullptr;
}

void recurrence(TensorList& out, In any_projected, In any_weight, In any_bias, In any_hidden,
                In any_cell, In any_lengths, const std::string& mode) {
  const Tensor projected = in_c_order(any_projected), weight = in_c_order(any_weight);
  const Tensor bias = in_c_order(any_bias), hidden = in_c_order(any_hidden);
  const Tensor cell = in_c_order(any_cell);
  const Tensor lengths = in_c_order(in_dtype(any_lengths, DType::kInt64));
  const CellKind kind = cell_kind(mode);
  const int64_t steps = projected.size(0), batch = projected.size(1);
  const int64_t directions = projected.size(2), size = hidden.size(2), gates = gate_count(kind);

  // A range of (direction, sample) pairs makes a sweep in each direction that it touches.
  constexpr int64_t kProductsPerElement = 8;
  const int64_t grain = grain_for(steps * gates * size * size / kProductsPerElement);
  parallel_for(directions * batch, grain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t direction = begin / batch, sample = begin % batch;
      const int64_t samples = std::min(end - begin, batch - sample);
      const int64_t start = (sample * directions + direction) * size;
      run_sweep({.kind = kind,
                 .steps = steps,
                 .samples = samples,
                 .size = size,
                 .is_reversed = direction == 1,
                 .weight = data_from<float>(weight, direction * gates * size * size),
                 .bias = data_from<float>(bias, direction * gates * size),
                 .first_hidden = data_from<float>(hidden, begin * size),
                 .first_cell = data_from<float>(cell, begin * size),
                 .lengths = data_from<int64_t>(lengths, sample),
                 .step_stride = batch * directions * size,
                 .sample_stride = directions * size,
                 .projected = data_from<float>(projected, start * gates),
                 .hiddens = data_from<float>(out[0], start),
                 .cells = data_from<float>(out[1], start)});
      begin += samples;
    }
  });
}

void register_recurrence(KernelTable& kernels) {
  kernels.add({.op = "recurrence", .dtypes = DType::kFloat32, .run = recurrence});
}

const KernelFamily family(register_recurrence);

}  // namespace
}  // namespace sculler::cpu
