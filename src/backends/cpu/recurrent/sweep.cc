// A tile is one vector of hidden units for a few samples, or a few vectors for one. All its gates
// are summed in registers and finished there, so a step writes nothing but the new states.
#include "backends/cpu/recurrent/sweep.h"

#include <algorithm>

#include "sculler/tensor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/recurrent/sweep.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/runs-inl.h"
#include "backends/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

using V = Vec<float>;
constexpr Tag<float> d;
constexpr int64_t kUnits = kLanes<float>;
// Samples, or vectors of units, in a full tile: with four gates, 12 sums.
constexpr int kTile = 3;

HWY_INLINE V logistic(V x) {
  const V one = hn::Set(d, 1.0F);
  return hn::Div(one, hn::Add(one, HWY_NAMESPACE::Exp(d, hn::Neg(x))));
}

HWY_INLINE V squashed(V x) { return HWY_NAMESPACE::Tanh(d, x); }

// The weight as [vector of units][input][gate][unit], which a tile reads front to back.
Tensor packed_weight(const Sweep& s) {
  const int64_t gates = gate_count(s.kind), panels = (s.size + kUnits - 1) / kUnits;
  Tensor packed = Tensor::empty({panels * s.size * gates * kUnits}, DType::kFloat32);
  const Tag<int32_t> d_offsets;
  const auto rows = hn::Mul(hn::Iota(d_offsets, 0), hn::Set(d_offsets, s.size));
  auto* to = packed.data<float>();
  for (int64_t unit = 0; unit < s.size; unit += kUnits) {
    const auto exists = hn::FirstN(d, std::min(kUnits, s.size - unit));
    for (int64_t gate = 0; gate < gates; ++gate) {
      const float* from = s.weight + (gate * s.size + unit) * s.size;
      for (int64_t k = 0; k < s.size; ++k) {
        hn::StoreU(hn::MaskedGatherIndex(exists, d, from + k, rows), d,
                   to + (k * gates + gate) * kUnits);
      }
    }
    to += s.size * gates * kUnits;
  }
  return packed;
}

// Where one step reads the states that it starts from.
struct Step {
  int64_t time;
  const float* hidden;
  const float* cell;
  int64_t sample_stride;
};

// `sums` are the hidden state's shares of the gates.
template <CellKind kKind, bool kWhole>
HWY_NOINLINE void finish(const Sweep& s, const Step& step, int64_t sample,
                         Piece<float, kWhole> units, const V* sums) {
  constexpr int kGates = gate_count(kKind);
  const int64_t from = sample * step.sample_stride;
  const int64_t row = step.time * s.step_stride + sample * s.sample_stride;
  V hidden = units.load(step.hidden + from);
  V cell = kKind == CellKind::kLstm ? units.load(step.cell + from) : hidden;
  if (s.lengths == nullptr || step.time < s.lengths[sample]) {
    V own[kGates], given[kGates];
    SCULLER_UNROLL
    for (int g = 0; g < kGates; ++g) {
      const int64_t at = g * s.size;
      own[g] = s.bias != nullptr ? hn::Add(sums[g], units.load(s.bias + at)) : sums[g];
      given[g] = units.load(s.projected + row * kGates + at);
    }
    const V first = hn::Add(own[0], given[0]);
    if constexpr (kKind == CellKind::kLstm) {
      const V added = hn::Mul(logistic(first), squashed(hn::Add(own[2], given[2])));
      cell = hn::MulAdd(logistic(hn::Add(own[1], given[1])), cell, added);
      hidden = hn::Mul(logistic(hn::Add(own[3], given[3])), squashed(cell));
    } else if constexpr (kKind == CellKind::kGru) {
      const V candidate = squashed(hn::MulAdd(logistic(first), own[2], given[2]));
      hidden =
          hn::MulAdd(logistic(hn::Add(own[1], given[1])), hn::Sub(hidden, candidate), candidate);
    } else if constexpr (kKind == CellKind::kTanh) {
      hidden = squashed(first);
    } else {
      hidden = hn::IfThenZeroElse(hn::Le(first, hn::Zero(d)), first);
    }
  }
  units.store(hidden, s.hiddens + row);
  if constexpr (kKind == CellKind::kLstm) units.store(cell, s.cells + row);
}

// A sample's sums are added in one order whatever its tile, so batching never changes a result.
template <CellKind kKind, int kSamples, int kVectors>
HWY_NOINLINE void tile(const Sweep& s, const Step& step, const float* packed, int64_t sample,
                       int64_t unit) {
  constexpr int kGates = gate_count(kKind), kSums = kSamples * kVectors * kGates;
  const int64_t size = s.size, sample_stride = step.sample_stride;
  const float* hidden = step.hidden + sample * sample_stride;
  const float* weights = packed + unit * size * kGates;
  V sums[kSums];
  SCULLER_UNROLL
  for (V& sum : sums) sum = hn::Zero(d);
  for (int64_t k = 0; k < size; ++k, weights += kGates * kUnits) {
    SCULLER_UNROLL
    for (int i = 0; i < kVectors * kGates; ++i) {
      const V weight = hn::LoadU(d, weights + (i / kGates * size * kGates + i % kGates) * kUnits);
      SCULLER_UNROLL
      for (int r = 0; r < kSamples; ++r) {
        V& sum = sums[r * kVectors * kGates + i];
        sum = hn::MulAdd(hn::Set(d, hidden[r * sample_stride + k]), weight, sum);
      }
    }
  }
  // The copy has an address, so that the sums need none.
  V done[kSums];
  SCULLER_UNROLL
  for (int i = 0; i < kSums; ++i) done[i] = sums[i];
  for (int i = 0; i < kSamples * kVectors; ++i) {
    const int64_t first = unit + i % kVectors * kUnits, own = sample + i / kVectors;
    if (first + kUnits <= size) {
      finish<kKind, true>(s, step, own, {first, kUnits}, done + i * kGates);
    } else {
      finish<kKind, false>(s, step, own, {first, size - first}, done + i * kGates);
    }
  }
}

// All samples, for up to kTile vectors of units.
template <CellKind kKind>
void strip(const Sweep& s, const Step& step, const float* packed, int64_t first) {
  const int64_t end = std::min(first + kTile * kUnits, s.size), rest = s.samples % kTile;
  const int64_t tiled = s.samples - rest;
  const bool is_full = end > first + (kTile - 1) * kUnits;
  for (int64_t unit = first; unit < end; unit += kUnits) {
    for (int64_t sample = 0; sample < tiled; sample += kTile) {
      tile<kKind, kTile, 1>(s, step, packed, sample, unit);
    }
    if (rest == 2) tile<kKind, 2, 1>(s, step, packed, tiled, unit);
    if (rest == 1 && !is_full) tile<kKind, 1, 1>(s, step, packed, tiled, unit);
  }
  if (rest == 1 && is_full) tile<kKind, 1, kTile>(s, step, packed, tiled, first);
}

template <CellKind kKind>
void sweep_cells(const Sweep& s) {
  const Tensor packed = packed_weight(s);
  const int64_t strips = (s.size + kTile * kUnits - 1) / (kTile * kUnits);
  Step step = {0, s.first_hidden, s.first_cell, s.size};
  for (int64_t taken = 0; taken < s.steps; ++taken) {
    step.time = s.is_reversed ? s.steps - 1 - taken : taken;
    // Back and forth, so that a step starts with the weights that are still in the cache.
    for (int64_t i = 0; i < strips; ++i) {
      const int64_t index = taken % 2 == 0 ? i : strips - 1 - i;
      strip<kKind>(s, step, packed.data<float>(), index * kTile * kUnits);
    }
    step.hidden = s.hiddens + step.time * s.step_stride;
    if (kKind == CellKind::kLstm) step.cell = s.cells + step.time * s.step_stride;
    step.sample_stride = s.sample_stride;
  }
}

void sweep_any(const Sweep& s) {
  switch (s.kind) {
    case CellKind::kTanh:
      return sweep_cells<CellKind::kTanh>(s);
    case CellKind::kRelu:
      return sweep_cells<CellKind::kRelu>(s);
    case CellKind::kGru:
      return sweep_cells<CellKind::kGru>(s);
    case CellKind::kLstm:
      return sweep_cells<CellKind::kLstm>(s);
  }
}

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(sweep_any);

void run_sweep(const Sweep& sweep) { HWY_DYNAMIC_DISPATCH(sweep_any)(sweep); }

}  // namespace sculler::cpu
#endif
