#include "backends/cpu/conv/sliding_kernels.h"

#include <algorithm>

#include "backends/cpu/gemm/blocking.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/sliding_kernels.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

// With narrower vectors, the microkernel's tiles of these few channels are wide enough.
#if HWY_MAX_BYTES >= 32 && !HWY_HAVE_SCALABLE

// AVX2 has half the registers, and slow masked stores.
constexpr bool kIsNarrow = HWY_MAX_BYTES == 32;

// Sums in flight that keep the multipliers busy.
constexpr int kLeastSums = 8;

template <int kTaps, int kPixels>
void forward(const SlidingLines& given, const float* w, const float* bias, float* y) {
  const SlidingLines p = given;
  const Tag<float> d;
  const Vec<float> addend = bias ? hn::LoadN(d, bias, p.channels) : hn::Zero(d);
  int64_t spilling = p.y_stride == p.channels ? kPixels - (kLanes<float> - 1) / p.channels : 0;
  if (p.channels == kLanes<float>) spilling = kPixels;
  for (int64_t line = 0; line < p.lines; ++line) {
    for (int64_t next = 0; next < p.width; next += kPixels) {
      // The last tile overlaps the one before.
      const int64_t first = line * p.width + std::min(next, p.width - kPixels);
      const float* patch = p.x + p.pixel_offsets[first];
      Vec<float> sums[kPixels];
      // NOLINTNEXTLINE(modernize-loop-convert): indexed like the unrolled loops below
      SCULLER_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] = hn::Zero(d);
      for (int64_t tap = 0; tap < p.strips * kTaps; tap += kTaps) {
        Vec<float> weights[kTaps];
        SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) {
          weights[t] = hn::LoadU(d, w + (tap + t) * kLanes<float>);
        }
        const float* strip = patch + p.strip_offsets[tap];
        SCULLER_UNROLL for (int j = 0; j < kPixels + kTaps - 1; ++j) {
          const Vec<float> input = hn::Set(d, strip[j * p.step]);
          SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) {
            if (j >= t && j - t < kPixels) sums[j - t] = hn::MulAdd(input, weights[t], sums[j - t]);
          }
        }
      }
      float* to = y + first * p.y_stride;
      SCULLER_UNROLL for (int i = 0; i < kPixels; ++i, to += p.y_stride) {
        // The tile's later pixels overwrite what a whole vector spills.
        if (kIsNarrow && i < spilling) {
          hn::StoreU(hn::Add(sums[i], addend), d, to);
        } else {
          store_first(hn::Add(sums[i], addend), d, to, p.channels);
        }
      }
    }
  }
}

template <int kTaps>
void backward_weights(const SlidingLines& given, const float* dy, float* dw) {
  const SlidingLines p = given;
  const Tag<float> d;
  constexpr int kStrips = ceil_div(kLeastSums, kTaps);
  for (int64_t first = 0; first < p.strips; first += kStrips) {
    // A short last group repeats its last strip.
    const int64_t last = std::min<int64_t>(kStrips, p.strips - first) - 1;
    const float* strips[kStrips];
    Vec<float> sums[kStrips][kTaps];
    SCULLER_UNROLL for (int64_t s = 0; s < kStrips; ++s) {
      strips[s] = p.x + p.strip_offsets[(first + std::min(s, last)) * kTaps];
      SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) sums[s][t] = hn::Zero(d);
    }
    const float* gradient = dy;
    for (int64_t line = 0; line < p.lines; ++line) {
      int64_t at = p.pixel_offsets[line * p.width];
      Vec<float> window[kStrips][kTaps];
      SCULLER_UNROLL for (int t = 1; t < kTaps; ++t, at += p.step) {
        SCULLER_UNROLL for (int s = 0; s < kStrips; ++s) window[s][t] = hn::Set(d, strips[s][at]);
      }
      for (int64_t i = 0; i < p.width; ++i, at += p.step, gradient += p.y_stride) {
        const Vec<float> g = hn::LoadN(d, gradient, p.channels);
        SCULLER_UNROLL for (int s = 0; s < kStrips; ++s) {
          SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) {
            window[s][t] = t + 1 < kTaps ? window[s][t + 1] : hn::Set(d, strips[s][at]);
            sums[s][t] = hn::MulAdd(window[s][t], g, sums[s][t]);
          }
        }
      }
    }
    // Through memory, since a branch around any of the sums would keep them all out of registers.
    HWY_ALIGN float totals[kStrips * kTaps * kLanes<float>];
    SCULLER_UNROLL for (int i = 0; i < kStrips * kTaps; ++i) {
      hn::Store(sums[i / kTaps][i % kTaps], d, totals + i * kLanes<float>);
    }
    float* to = dw + first * kTaps * kLanes<float>;
    for (int64_t i = 0; i < (last + 1) * kTaps * kLanes<float>; i += kLanes<float>) {
      hn::StoreU(hn::Add(hn::LoadU(d, to + i), hn::Load(d, totals + i)), d, to + i);
    }
  }
}

template <int kTaps>
SlidingKernels kernels_for(int64_t width) {
  if (width < kLeastSums) return {};
  SlidingKernels best;
  if constexpr (!kIsNarrow) best.backward_weights = backward_weights<kTaps>;
  // Overlap of more than an eighth would lose the gain.
  int64_t least_pixels = width + width / 8;
  const auto consider = [&](int64_t pixels, decltype(best.forward) kernel) {
    if (pixels > width || round_up(width, pixels) > least_pixels) return;
    least_pixels = round_up(width, pixels);
    best.forward = kernel;
  };
  consider(8, forward<kTaps, 8>);
  consider(10, forward<kTaps, 10>);
  if constexpr (!kIsNarrow) {
    consider(12, forward<kTaps, 12>);
    consider(14, forward<kTaps, 14>);
  }
  return best;
}

SlidingKernels choose_sliding_kernels(int64_t taps, int64_t width) {
  if (taps == 3) return kernels_for<3>(width);
  return taps == 5 ? kernels_for<5>(width) : SlidingKernels();
}

#else
SlidingKernels choose_sliding_kernels(int64_t /*taps*/, int64_t /*width*/) { return {}; }
#endif

#if HWY_TARGET == HWY_AVX2

// The last vector ends with the row. Where it overlaps the one before, both store the same sums.
template <int kVectors>
void add_to_rows(const PanelProduct<float>& given) {
  constexpr int kRows = 12 / kVectors;
  // Whichever operand has fewer vectors waits in registers.
  constexpr bool kHoldsRows = kRows < kVectors;
  constexpr int kHeld = std::min(kRows, kVectors), kPassing = std::max(kRows, kVectors);
  const PanelProduct<float> p = given;
  const Tag<float> d;
  const auto column = [last = p.cols - kLanes<float>](int vector) {
    return vector + 1 < kVectors ? vector * kLanes<float> : last;
  };
  for (int64_t next = 0; next < p.rows; next += kRows) {
    const float* a[kRows];
    Vec<float> sums[kRows][kVectors];
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
      a[i] = p.a.data + p.a.offsets[std::min(next + i, p.rows - 1)];
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(d);
    }
    const float* b = p.b;
    int64_t step = 0;
    do {
      Vec<float> held[kHeld];
      const auto operand = [&](bool is_row, int i) HWY_ATTR {
        return is_row ? hn::Set(d, a[i][step]) : hn::LoadU(d, b + column(i));
      };
      SCULLER_UNROLL for (int i = 0; i < kHeld; ++i) held[i] = operand(kHoldsRows, i);
      SCULLER_UNROLL for (int j = 0; j < kPassing; ++j) {
        const Vec<float> passing = operand(!kHoldsRows, j);
        SCULLER_UNROLL for (int i = 0; i < kHeld; ++i) {
          Vec<float>& sum = kHoldsRows ? sums[i][j] : sums[j][i];
          sum = hn::MulAdd(held[i], passing, sum);
        }
      }
      b += p.b_stride;
    } while (++step != p.depth);
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
      if (next + i >= p.rows) break;
      float* const c = p.c.data + p.c.offsets[next + i];
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::Add(sums[i][j], hn::LoadU(d, c + column(j)));
      }
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) hn::StoreU(sums[i][j], d, c + column(j));
    }
  }
}

RowAdder choose_row_adder(int64_t cols) {
  constexpr RowAdder kByVectors[] = {nullptr, add_to_rows<2>, add_to_rows<3>, add_to_rows<4>};
  const int64_t vectors = ceil_div(cols, kLanes<float>);
  return vectors <= std::ssize(kByVectors) ? kByVectors[vectors - 1] : nullptr;
}

#else
RowAdder choose_row_adder(int64_t /*cols*/) { return nullptr; }
#endif

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(choose_sliding_kernels);
HWY_EXPORT(choose_row_adder);

RowAdder short_row_adder(int64_t cols) { return HWY_DYNAMIC_DISPATCH(choose_row_adder)(cols); }

SlidingKernels sliding_kernels(int64_t taps, int64_t width) {
  return HWY_DYNAMIC_DISPATCH(choose_sliding_kernels)(taps, width);
}

}  // namespace sculler::cpu
#endif
