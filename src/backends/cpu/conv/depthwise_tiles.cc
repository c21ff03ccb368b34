#include "backends/cpu/conv/depthwise_tiles.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/depthwise_tiles.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

// Adds one line of the kernel to a tile. Only the inputs `inside` exist; the first is at x[at].
template <int kTaps, int kStride, int kPixels>
HWY_INLINE void add_line(const float* x, int64_t at, Interval inside, const float* w, int64_t step,
                         Vec<float> (&sums)[kPixels]) {
  const Tag<float> d;
  constexpr int kSpan = (kPixels - 1) * kStride + kTaps, kMostPadding = kTaps / 2;
  Vec<float> weights[kTaps];
  SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) weights[t] = hn::LoadU(d, w + t * step);
  SCULLER_UNROLL for (int j = 0; j < kSpan; ++j, at = opaque(at + step)) {
    if (j < kMostPadding && j < inside.begin) continue;
    if (j >= kSpan - kMostPadding && j >= inside.end) continue;
    const Vec<float> input = hn::LoadU(d, x + at);
    SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) {
      const int i = (j - t) / kStride;
      if (j >= t && (j - t) % kStride == 0 && i < kPixels) {
        sums[i] = hn::MulAdd(input, weights[t], sums[i]);
      }
    }
  }
}

// A tile walks across pixels and then channels, an order that hardware prefetchers follow poorly.
template <int kVectors>
HWY_INLINE void prefetch(const float* x, int64_t line_step, int64_t lines) {
  constexpr int64_t kLine = kCacheLineBytes / sizeof(float);
  for (int64_t line = 0; line < lines; ++line, x += line_step) {
    SCULLER_UNROLL for (int64_t i = 0; i < kVectors * kLanes<float>; i += kLine) {
      __builtin_prefetch(x + i, 0, 2);
    }
  }
}

template <int kTaps, int kStride, int kPixels>
void compute_tiles(const DepthwiseLine& line, int64_t begin, int64_t end) {
  const DepthwiseLine p = line;
  const Tag<float> d;
  const int64_t step = p.channels;
  for (int64_t first = begin; first < end; first += kPixels) {
    const int64_t left = first * kStride - p.pad;
    for (int64_t next = 0; next < step; next += kLanes<float>) {
      // The last vector overlaps the one before, which is quicker than masking it.
      const int64_t channel = std::min(next, step - kLanes<float>);
      prefetch<kPixels * kStride>(p.upcoming + (first * step + next * kPixels) * kStride, p.x_step,
                                  p.upcoming_lines);
      const Vec<float> start = p.bias ? hn::LoadU(d, p.bias + channel) : hn::Zero(d);
      Vec<float> sums[kPixels];
      // NOLINTNEXTLINE(modernize-loop-convert): indexed like the other unrolled loops
      SCULLER_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] = start;
      const float* w = p.w + channel;
      int64_t at = left * step + channel;
      for (int64_t i = 0; i < p.kernel_lines; ++i, at += p.x_step, w += kTaps * step) {
        add_line<kTaps, kStride>(p.x, at, {-left, p.width - left}, w, step, sums);
      }
      at = first * step + channel;
      SCULLER_UNROLL for (int i = 0; i < kPixels; ++i, at = opaque(at + step)) {
        hn::StoreU(sums[i], d, p.y + at);
      }
    }
  }
}

template <int kTaps, int kStride>
DepthwiseTiles of_width(int64_t pixels) {
  static constexpr DepthwiseTiles kByWidth[kWidestDepthwiseTile - kNarrowestDepthwiseTile + 1] = {
      compute_tiles<kTaps, kStride, 4>, compute_tiles<kTaps, kStride, 5>,
      compute_tiles<kTaps, kStride, 6>, compute_tiles<kTaps, kStride, 7>,
      compute_tiles<kTaps, kStride, 8>};
  return kByWidth[pixels - kNarrowestDepthwiseTile];
}

DepthwiseTiles choose_tiles(int64_t taps, int64_t stride, int64_t pixels) {
  if (stride > 2) return nullptr;
  if (taps == 3) return stride == 1 ? of_width<3, 1>(pixels) : of_width<3, 2>(pixels);
  if (taps == 5) return stride == 1 ? of_width<5, 1>(pixels) : of_width<5, 2>(pixels);
  return taps == 7 && stride == 1 ? of_width<7, 1>(pixels) : nullptr;
}

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(choose_tiles);

DepthwiseTiles depthwise_tiles(const ConvAxis& axis, int64_t pixels) {
  const int64_t most_padding = std::max(axis.pad, axis.span(axis.out) - axis.pad - axis.in);
  if (axis.dilation != 1 || most_padding > axis.kernel / 2 || pixels < kNarrowestDepthwiseTile ||
      pixels > kWidestDepthwiseTile) {
    return nullptr;
  }
  return HWY_DYNAMIC_DISPATCH(choose_tiles)(axis.kernel, axis.stride, pixels);
}

}  // namespace sculler::cpu
#endif
