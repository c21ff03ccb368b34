// Recurrent layers and their gradients: packing the weight once, and sharing steps among threads.
#include <algorithm>
#include <array>

#include "backends/cpu/balancing.h"
#include "backends/cpu/caches.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/recurrent/sweep.h"

namespace sculler::cpu {
namespace {

using In = const Tensor&;
using Mode = const std::string&;

float* data_from(In x, int64_t offset) { return x.defined() ? x.data<float>() + offset : nullptr; }

// A call's tensors in C order, and its sweep in each direction.
struct Layer {
  Layer(In any_projected, In any_weight, In any_bias, In any_hidden, In any_cell, In any_lengths,
        Mode mode, const TensorList& results)
      : projected(in_c_order(any_projected)),
        weight(in_c_order(any_weight)),
        bias(in_c_order(any_bias)),
        hidden(in_c_order(any_hidden)),
        cell(in_c_order(any_cell)),
        lengths(in_c_order(in_dtype(any_lengths, DType::kInt64))),
        kind(cell_kind(mode)),
        steps(projected.size(0)),
        batch(projected.size(1)),
        directions(projected.size(2)),
        size(hidden.size(2)),
        gates(gate_count(kind)),
        width(gates * size) {
    for (int64_t d = 0; d < directions; ++d) {
      sweeps[d] = {.kind = kind,
                   .steps = steps,
                   .samples = batch,
                   .size = size,
                   .sample_stride = directions * size,
                   .is_reversed = d == 1,
                   .bias = data_from(bias, d * width),
                   .first_hidden = data_from(hidden, d * batch * size),
                   .first_cell = data_from(cell, d * batch * size),
                   .lengths = lengths.defined() ? lengths.data<int64_t>() : nullptr,
                   .projected = data_from(projected, d * width),
                   .hiddens = data_from(results[0], d * size),
                   .cells = data_from(results[1], d * size),
                   .gates = data_from(results[2], d * size * kept_count(kind))};
    }
  }

  Tensor projected, weight, bias, hidden, cell, lengths;
  CellKind kind;
  int64_t steps, batch, directions, size, gates, width;
  std::array<Sweep, 2> sweeps{};
};

// Shares `count` items of each direction among threads, by parallel_for or balanced_for.
void share_directions(decltype(parallel_for)& share, int64_t directions, int64_t count,
                      int64_t grain, FunctionRef<void(int64_t direction, Interval items)> body) {
  share(directions * count, grain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const Interval items = {begin % count, std::min(count, begin % count + end - begin)};
      body(begin / count, items);
      begin += items.size();
    }
  });
}

// Runs stages in order, each of which needs all units of the one before. Samples are independent,
// so threads that share those never wait, but each reads the whole weight at every stage. A weight
// that outgrows a core's cache is therefore shared by units instead, `quantum` at a time.
void run_stages(
    const Layer& layer, int64_t stages, int64_t quantum,
    FunctionRef<void(int64_t direction, int64_t stage, Interval samples, Interval units)> body) {
  constexpr int64_t kCachedWeights = 160 << 10, kProductsPerElement = 8;
  const int64_t weights = layer.width * layer.size;
  if (weights <= kCachedWeights || num_threads() <= layer.directions) {
    const int64_t grain = grain_for(stages * weights / kProductsPerElement);
    share_directions(parallel_for, layer.directions, layer.batch, grain,
                     [&](int64_t direction, Interval samples) {
                       for (int64_t stage = 0; stage < stages; ++stage)
                         body(direction, stage, samples, {0, layer.size});
                     });
    return;
  }
  const int64_t grain = grain_for(layer.batch * layer.width * quantum / kProductsPerElement);
  // Where little of a thread's share would stay in its cache anyway, another may take pieces over.
  constexpr int64_t kPieceQuanta = 3, kCachesPerShare = 3;
  const bool balances = layer.directions * weights * int64_t{sizeof(float)} >
                        num_threads() * kCachesPerShare * l2_cache_bytes();
  for (int64_t stage = 0; stage < stages; ++stage) {
    share_directions(
        balances ? balanced_for : parallel_for, layer.directions, ceil_div(layer.size, quantum),
        balances ? std::max(grain, kPieceQuanta) : grain, [&](int64_t direction, Interval blocks) {
          body(direction, stage, {0, layer.batch},
               {blocks.begin * quantum, std::min(blocks.end * quantum, layer.size)});
        });
  }
}

void recurrence(TensorList& out, In projected, In weight, In bias, In hidden, In cell, In lengths,
                Mode mode) {
  const Layer layer(projected, weight, bias, hidden, cell, lengths, mode, out);
  const MicroKernels<float>& kernels = micro_kernels<float>();
  const int64_t lanes = kernels.lanes, size = layer.size, gates = layer.gates;
  const int64_t panels = ceil_div(size, lanes), panel_size = layer.width * lanes;
  const Scratch<float> packed(layer.directions * panels * panel_size);
  parallel_for(layer.directions * panels, grain_for(panel_size), [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const Interval units = block_at(panel % panels, lanes, size);
      const float* from =
          data_from(layer.weight, (panel / panels * layer.width + units.begin) * size);
      float* to = &packed[panel * panel_size];
      if (units.size() < lanes) std::fill_n(to, panel_size, 0.0F);
      for (int64_t gate = 0; gate < gates; ++gate) {
        kernels.transpose(from + gate * size * size, size, units.size(), size, to + gate * lanes,
                          gates * lanes);
      }
    }
  });
  run_stages(layer, layer.steps, lanes,
             [&](int64_t d, int64_t taken, Interval samples, Interval units) {
               advance(layer.sweeps[d], &packed[d * panels * panel_size], taken, samples, units);
             });
}

// Each step's sums met the states of the step before, which makes one product for all but the
// first.
void weight_gradient(const Sweep& s, const float* sums, float* weight_grad) {
  const int64_t gates = gate_count(s.kind), later = s.is_reversed ? 0 : 1;
  const auto sums_from = [&](int64_t time) {
    return MatrixView<float>{sums + s.row(time, 0) * gates, 1, s.sample_stride * gates};
  };
  Gemm<float> product = {.m = gates * s.size,
                         .n = s.size,
                         .k = s.samples,
                         .a = sums_from(s.time(0)),
                         .b = {s.first_hidden, s.size},
                         .c = weight_grad,
                         .ldc = s.size};
  gemm(product);
  if (s.steps == 1) return;
  product.k = (s.steps - 1) * s.samples;
  product.a = sums_from(later);
  product.b = {s.hiddens + s.row(1 - later, 0), s.sample_stride};
  product.accumulate = true;
  gemm(product);
}

void recurrence_backward(TensorList& out, In projected, In weight, In bias, In hidden, In cell,
                         In lengths, Mode mode, In hiddens, In cells, In any_hiddens_grad,
                         In any_cells_grad, In gates) {
  const TensorList results = {in_c_order(hiddens), in_c_order(cells), in_c_order(gates)};
  const Layer layer(projected, weight, bias, hidden, cell, lengths, mode, results);
  const Tensor hiddens_grad = in_c_order(any_hiddens_grad), cells_grad = in_c_order(any_cells_grad);
  const Tensor sums =
      layer.kind == CellKind::kGru ? Tensor::empty(out[0].shape(), DType::kFloat32) : out[0];
  const int64_t size = layer.size, width = layer.width, stride = layer.directions * width;
  const int64_t panel = packed_width<float>(size), packed_size = round_up(size, panel) * width;
  const Scratch<float> packed(layer.directions * packed_size);
  std::array<SweepGrads, 2> grads{};
  for (int64_t d = 0; d < layer.directions; ++d) {
    pack_matrix<float>({data_from(layer.weight, d * width * size), size}, width, size,
                       &packed[d * packed_size]);
    grads[d] = {.hiddens = data_from(hiddens_grad, d * size),
                .cells = data_from(cells_grad, d * size),
                .projected = data_from(out[0], d * width),
                .sums = data_from(sums, d * width),
                .hidden = data_from(out[3], d * layer.batch * size),
                .cell = data_from(out[4], d * layer.batch * size)};
  }
  fill(out[3], 0);
  if (out[4].defined()) fill(out[4], 0);

  // A stage ends one step's work with its product, and starts on the gates of the step before.
  run_stages(
      layer, layer.steps + 1, panel,
      [&](int64_t d, int64_t stage, Interval samples, Interval units) {
        const Sweep& sweep = layer.sweeps[d];
        const int64_t taken = layer.steps - stage;
        if (stage > 0) {
          gemm<float>(
              {.m = samples.size(),
               .n = units.size(),
               .k = width,
               .a = {grads[d].sums + sweep.row(sweep.time(taken), samples.begin) * layer.gates,
                     stride},
               .b = {data_from(layer.weight, d * width * size + units.begin), size},
               .c = grads[d].hidden + samples.begin * size + units.begin,
               .ldc = size,
               .accumulate = true,
               .packed_b = PackedMatrix<float>{&packed[d * packed_size], panel, width}.from(
                   0, units.begin)});
        }
        if (taken > 0) differentiate(sweep, grads[d], taken - 1, samples, units);
      });

  for (int64_t d = 0; d < layer.directions; ++d) {
    weight_gradient(layer.sweeps[d], grads[d].sums, data_from(out[1], d * width * size));
  }
  if (!out[2].defined()) return;
  const Tensor ones = Tensor::empty({layer.steps * layer.batch}, DType::kFloat32);
  fill(ones, 1);
  gemm<float>({.m = 1,
               .n = stride,
               .k = ones.size(0),
               .a = {ones.data<float>()},
               .b = {sums.data<float>(), stride},
               .c = out[2].data<float>(),
               .ldc = stride});
}

bool has_gates(In projected, In /*weight*/, In /*bias*/, In /*hidden*/, In /*cell*/, In /*lengths*/,
               Mode mode, In /*hiddens*/, In /*cells*/, In /*hiddens_grad*/, In /*cells_grad*/,
               In gates) {
  return projected.size(1) > 0 && (gates.defined() || kept_count(cell_kind(mode)) == 0);
}

void register_recurrence(KernelTable& kernels) {
  kernels.add({.op = "recurrence", .dtypes = DType::kFloat32, .run = recurrence});
  kernels.add({.op = "recurrence_backward",
               .dtypes = DType::kFloat32,
               .accepts = has_gates,
               .run = recurrence_backward});
}

const KernelFamily family(register_recurrence);

}  // namespace
}  // namespace sculler::cpu
