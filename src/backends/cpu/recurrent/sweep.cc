// A tile is one vector of hidden units for a few samples, or a few vectors for one. All its gates
// are summed in registers and finished there, so a step writes only the new states and,
// in training, the gates.
#include "backends/cpu/recurrent/sweep.h"

#include <algorithm>
#include <array>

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
// With 32 registers, twice the samples share each load of the weights.
constexpr bool kHasTallTiles = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3);

HWY_INLINE V logistic(V x) {
  const V one = hn::Set(d, 1.0F);
  return hn::Div(one, SigmoidDivisor(d, x));
}

HWY_INLINE V squashed(V x) { return HWY_NAMESPACE::Tanh(d, x); }

// `sums` are the hidden state's shares of the gates.
template <CellKind kKind, bool kWhole>
HWY_NOINLINE void finish(const Sweep& s, const Step& step, int64_t sample,
                         Piece<float, kWhole> units, const V* sums) {
  constexpr int kGates = gate_count(kKind), kKept = kept_count(kKind);
  const int64_t from = sample * step.sample_stride;
  const int64_t row = s.row(step.time, sample);
  V hidden = units.load(step.hidden + from);
  V cell = kKind == CellKind::kLstm ? units.load(step.cell + from) : hidden;
  V kept[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  if (s.takes(step.time, sample)) {
    V own[kGates], given[kGates];
    SCULLER_UNROLL
    for (int g = 0; g < kGates; ++g) {
      const int64_t at = g * s.size;
      own[g] = s.bias != nullptr ? hn::Add(sums[g], units.load(s.bias + at)) : sums[g];
      given[g] = units.load(s.projected + row * kGates + at);
    }
    const V first = hn::Add(own[0], given[0]);
    if constexpr (kKind == CellKind::kLstm) {
      kept[0] = logistic(first);
      kept[1] = logistic(hn::Add(own[1], given[1]));
      kept[2] = squashed(hn::Add(own[2], given[2]));
      kept[3] = logistic(hn::Add(own[3], given[3]));
      cell = hn::MulAdd(kept[1], cell, hn::Mul(kept[0], kept[2]));
      hidden = hn::Mul(kept[3], squashed(cell));
    } else if constexpr (kKind == CellKind::kGru) {
      kept[0] = logistic(first);
      kept[1] = logistic(hn::Add(own[1], given[1]));
      kept[2] = squashed(hn::MulAdd(kept[0], own[2], given[2]));
      kept[3] = own[2];
      hidden = hn::MulAdd(kept[1], hn::Sub(hidden, kept[2]), kept[2]);
    } else if constexpr (kKind == CellKind::kTanh) {
      hidden = squashed(first);
    } else {
      hidden = hn::IfThenZeroElse(hn::Le(first, hn::Zero(d)), first);
    }
  }
  units.store(hidden, s.hiddens + row);
  if constexpr (kKind == CellKind::kLstm) units.store(cell, s.cells + row);
  if (s.gates == nullptr) return;
  SCULLER_UNROLL
  for (int g = 0; g < kKept; ++g) units.store(kept[g], s.gates + row * kKept + g * s.size);
}

// Asks for the lines that `finish` will read, which lie too far apart for the hardware to guess.
HWY_NOINLINE void fetch_inputs(const Sweep& s, int64_t time, Interval samples, int64_t unit) {
  const int64_t gates = gate_count(s.kind);
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const float* const given = s.projected + s.row(time, sample) * gates + unit;
    for (int64_t g = 0; g < gates; ++g) hwy::Prefetch(given + g * s.size);
  }
}

// A sample's sums are added in one order whatever its tile, so batching never changes a result.
template <CellKind kKind, int kSamples, int kVectors>
HWY_NOINLINE void tile(const Sweep& s, const Step& step, const float* packed, int64_t sample,
                       int64_t unit, const float* upcoming) {
  constexpr int kGates = gate_count(kKind), kSums = kSamples * kVectors * kGates;
  const int64_t size = s.size, sample_stride = step.sample_stride;
  const float* hidden = step.hidden + sample * sample_stride;
  const float* weights = packed + unit * size * kGates;
  V sums[kSums];
  SCULLER_UNROLL
  for (V& sum : sums) sum = hn::Zero(d);
  for (int64_t k = 0; k < size; ++k, weights += kGates * kUnits) {
    __builtin_prefetch(upcoming + k * kUnits, 0, 2);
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

// The height of the next tile. Near the end, two of middling height beat a tall and a short one.
int64_t tile_height(int64_t left) {
  if (!kHasTallTiles || left == 5) return std::min<int64_t>(left, kTile);
  return left == 7 || left == 8 ? 4 : std::min<int64_t>(left, 2 * kTile);
}

// Up to kTile vectors of units. The next strip starts at the unit `following`.
template <CellKind kKind>
void strip(const Sweep& s, const Step& step, const float* packed, Interval samples, Interval units,
           int64_t following) {
  const int64_t row = s.size * gate_count(kKind);
  const bool is_full = units.size() > (kTile - 1) * kUnits;
  const bool has_lone = is_full && (kHasTallTiles ? samples.size() : samples.size() % kTile) == 1;
  if (has_lone)
    tile<kKind, 1, kTile>(s, step, packed, --samples.end, units.begin, packed + units.begin * row);
  for (int64_t unit = units.begin; unit < units.end; unit += kUnits) {
    const float* next = packed + (unit + kUnits < units.end ? unit + kUnits : following) * row;
    for (int64_t sample = samples.begin, index = 0; sample < samples.end; ++index) {
      // Each tile fetches a share of the next weights behind its arithmetic.
      const float* upcoming = next + index % gate_count(kKind) * s.size * kUnits;
      const int64_t height = tile_height(samples.end - sample);
      fetch_inputs(s, step.time, {sample, sample + height}, unit);
      if (height == 1) tile<kKind, 1, 1>(s, step, packed, sample, unit, upcoming);
      if (height == 2) tile<kKind, 2, 1>(s, step, packed, sample, unit, upcoming);
      if (height == kTile) tile<kKind, kTile, 1>(s, step, packed, sample, unit, upcoming);
      if constexpr (kHasTallTiles) {
        if (height == 4) tile<kKind, 4, 1>(s, step, packed, sample, unit, upcoming);
        if (height == 2 * kTile) tile<kKind, 2 * kTile, 1>(s, step, packed, sample, unit, upcoming);
      }
      sample += height;
    }
  }
}

template <CellKind kKind>
void advance_cells(const Sweep& s, const float* packed, int64_t taken, Interval samples,
                   Interval units) {
  const Step step = s.step(taken);
  const int64_t strips = ceil_div(units.size(), kTile * kUnits);
  // Back and forth, so that a step starts with the weights that are still in the cache.
  const auto start = [&](int64_t i) {
    return units.begin + (taken % 2 == 0 ? i : strips - 1 - i) * kTile * kUnits;
  };
  for (int64_t i = 0; i < strips; ++i) {
    const int64_t first = start(i);
    const bool is_piece = strips == 1 && units.end < s.size;  // and the next one usually follows
    const int64_t following = is_piece ? units.end : start(std::min(i + 1, strips - 1));
    strip<kKind>(s, step, packed, samples, {first, std::min(first + kTile * kUnits, units.end)},
                 following);
  }
}

template <CellKind kKind>
void differentiate_cells(const Sweep& s, const SweepGrads& grads, int64_t taken, Interval samples,
                         Interval units) {
  constexpr int kGates = gate_count(kKind), kKept = kept_count(kKind);
  const Step step = s.step(taken);
  const V zero = hn::Zero(d), one = hn::Set(d, 1.0F);
  const auto through_logistic = [](V g, V y)
                                    SCULLER_INLINED { return hn::Mul(g, hn::NegMulAdd(y, y, y)); };
  const auto through_tanh = [&](V g, V y)
                                SCULLER_INLINED { return hn::Mul(g, hn::NegMulAdd(y, y, one)); };
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const int64_t row = s.row(step.time, sample), from = sample * step.sample_stride;
    const int64_t own = sample * s.size;
    const bool is_taken = s.takes(step.time, sample);
    for_each_piece<float>(units.begin, units.end, [&](auto piece) SCULLER_INLINED {
      const auto kept = [&](int index) SCULLER_INLINED {
        return piece.load(s.gates + row * kKept + index * s.size);
      };
      V dh = hn::Add(piece.load(grads.hidden + own), piece.load(grads.hiddens + row));
      V sums[kGates];
      SCULLER_UNROLL
      for (V& sum : sums) sum = zero;
      if constexpr (kKind == CellKind::kLstm) {
        V dc = piece.load(grads.cell + own);
        if (grads.cells != nullptr) dc = hn::Add(dc, piece.load(grads.cells + row));
        if (is_taken) {
          const V input = kept(0), forget = kept(1), candidate = kept(2), output = kept(3);
          const V cell = squashed(piece.load(s.cells + row));
          dc = hn::Add(dc, through_tanh(hn::Mul(dh, output), cell));
          sums[0] = through_logistic(hn::Mul(dc, candidate), input);
          sums[1] = through_logistic(hn::Mul(dc, piece.load(step.cell + from)), forget);
          sums[2] = through_tanh(hn::Mul(dc, input), candidate);
          sums[3] = through_logistic(hn::Mul(dh, cell), output);
          dc = hn::Mul(dc, forget);
          dh = zero;
        }
        piece.store(dc, grads.cell + own);
      } else if constexpr (kKind == CellKind::kGru) {
        V given = zero;
        if (is_taken) {
          const V reset = kept(0), update = kept(1), candidate = kept(2);
          given = through_tanh(hn::NegMulAdd(dh, update, dh), candidate);
          sums[0] = through_logistic(hn::Mul(given, kept(3)), reset);
          sums[1] = through_logistic(
              hn::Mul(dh, hn::Sub(piece.load(step.hidden + from), candidate)), update);
          sums[2] = hn::Mul(given, reset);
          dh = hn::Mul(dh, update);
        }
        SCULLER_UNROLL
        for (int g = 0; g < kGates; ++g) {
          piece.store(g == 2 ? given : sums[g], grads.projected + row * kGates + g * s.size);
        }
      } else if (is_taken) {
        const V hidden = piece.load(s.hiddens + row);
        sums[0] = kKind == CellKind::kTanh ? through_tanh(dh, hidden)
                                           : hn::IfThenElseZero(hn::Gt(hidden, zero), dh);
        dh = zero;
      }
      piece.store(dh, grads.hidden + own);
      SCULLER_UNROLL
      for (int g = 0; g < kGates; ++g) piece.store(sums[g], grads.sums + row * kGates + g * s.size);
    });
  }
}

void advance_any(const Sweep& s, const float* packed, int64_t taken, Interval samples,
                 Interval units) {
  using enum CellKind;
  static constexpr std::array kByKind = {advance_cells<kTanh>, advance_cells<kRelu>,
                                         advance_cells<kGru>, advance_cells<kLstm>};
  kByKind[static_cast<size_t>(s.kind)](s, packed, taken, samples, units);
}

void differentiate_any(const Sweep& s, const SweepGrads& grads, int64_t taken, Interval samples,
                       Interval units) {
  using enum CellKind;
  static constexpr std::array kByKind = {differentiate_cells<kTanh>, differentiate_cells<kRelu>,
                                         differentiate_cells<kGru>, differentiate_cells<kLstm>};
  kByKind[static_cast<size_t>(s.kind)](s, grads, taken, samples, units);
}

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(advance_any);
HWY_EXPORT(differentiate_any);

void advance(const Sweep& sweep, const float* packed, int64_t taken, Interval samples,
             Interval units) {
  HWY_DYNAMIC_DISPATCH(advance_any)(sweep, packed, taken, samples, units);
}

void differentiate(const Sweep& sweep, const SweepGrads& grads, int64_t taken, Interval samples,
                   Interval units) {
  HWY_DYNAMIC_DISPATCH(differentiate_any)(sweep, grads, taken, samples, units);
}

}  // namespace sculler::cpu
#endif
