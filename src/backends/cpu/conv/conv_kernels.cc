#include "backends/cpu/conv/conv_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/conv_kernels.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

// One vector of channels; the last of a pixel may be cut short.
template <class T, bool kWhole>
struct Channels {
  HWY_INLINE Vec<T> load(const T* pixel) const {
    return kWhole ? hn::LoadU(Tag<T>(), pixel + first) : hn::LoadN(Tag<T>(), pixel + first, count);
  }
  HWY_INLINE void store(Vec<T> v, T* pixel) const {
    kWhole ? hn::StoreU(v, Tag<T>(), pixel + first) : hn::StoreN(v, Tag<T>(), pixel + first, count);
  }

  int64_t first;
  int64_t count;
};

template <class T, class Body>
HWY_INLINE void for_each_vector(int64_t channels, const Body& body) {
  int64_t c = 0;
  for (; c + kLanes<T> <= channels; c += kLanes<T>) body(Channels<T, true>{c, kLanes<T>});
  if (c < channels) body(Channels<T, false>{c, channels - c});
}

template <class T>
void depthwise_forward(const DepthwisePatches& patches, const T* x, const T* w, const T* bias,
                       T* y) {
  const DepthwisePatches p = patches;
  constexpr int kPixels = 8;
  for (int64_t first = 0; first < p.pixels; first += kPixels) {
    // A short last group repeats its last pixel.
    const int64_t last = std::min<int64_t>(kPixels, p.pixels - first) - 1;
    const T* patch[kPixels];
    for (int64_t i = 0; i < kPixels; ++i) patch[i] = x + p.pixel_offsets[first + std::min(i, last)];
    for_each_vector<T>(p.channels, [&](auto channels) HWY_ATTR {
      Vec<T> sums[kPixels];
      const Vec<T> start = bias ? channels.load(bias) : hn::Zero(Tag<T>());
      // NOLINTNEXTLINE(modernize-loop-convert): indexed like the unrolled loops below
      SCULLER_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] = start;
      for (int64_t tap = 0; tap < p.taps; ++tap) {
        const Vec<T> weight = channels.load(w + tap * p.channels);
        SCULLER_UNROLL for (int i = 0; i < kPixels; ++i) {
          sums[i] = hn::MulAdd(channels.load(patch[i] + p.tap_offsets[tap]), weight, sums[i]);
        }
      }
      SCULLER_UNROLL for (int i = 0; i < kPixels; ++i) {
        if (i <= last) channels.store(sums[i], y + (first + i) * p.channels);
      }
    });
  }
}

template <class T>
void depthwise_backward_data(const DepthwisePatches& patches, const T* dy,
                             const int64_t* dy_offsets, const T* w, T* dx) {
  const DepthwisePatches p = patches;
  constexpr int64_t kPixels = 16;  // whose lines stay in the L1 cache from tap to tap
  for (int64_t first = 0; first < p.pixels; first += kPixels) {
    const int64_t end = std::min(first + kPixels, p.pixels);
    for_each_vector<T>(p.channels, [&](auto channels) HWY_ATTR {
      for (int64_t tap = 0; tap < p.taps; ++tap) {
        const Vec<T> weight = channels.load(w + tap * p.channels);
        T* const shifted = dx + p.tap_offsets[tap];
        for (int64_t i = first; i < end; ++i) {
          T* sum = shifted + p.pixel_offsets[i];
          channels.store(hn::MulAdd(channels.load(dy + dy_offsets[i]), weight, channels.load(sum)),
                         sum);
        }
      }
    });
  }
}

template <class T>
void depthwise_backward_weights(const DepthwisePatches& patches, const T* x, const T* dy, T* dw) {
  const DepthwisePatches p = patches;
  constexpr int kTaps = 9;
  constexpr int64_t kPixels = 32;
  for (int64_t first_tap = 0; first_tap < p.taps; first_tap += kTaps) {
    // A short last group repeats its last tap.
    const int64_t last = std::min<int64_t>(kTaps, p.taps - first_tap) - 1;
    const T* shifted[kTaps];
    for (int64_t t = 0; t < kTaps; ++t) {
      shifted[t] = x + p.tap_offsets[first_tap + std::min(t, last)];
    }
    for (int64_t first = 0; first < p.pixels; first += kPixels) {
      const int64_t end = std::min(first + kPixels, p.pixels);
      for_each_vector<T>(p.channels, [&](auto channels) HWY_ATTR {
        Vec<T> sums[kTaps];
        // NOLINTNEXTLINE(modernize-loop-convert): indexed like the unrolled loops below
        SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] = hn::Zero(Tag<T>());
        for (int64_t i = first; i < end; ++i) {
          const Vec<T> g = channels.load(dy + i * p.channels);
          SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) {
            sums[t] = hn::MulAdd(channels.load(shifted[t] + p.pixel_offsets[i]), g, sums[t]);
          }
        }
        SCULLER_UNROLL for (int t = 0; t < kTaps; ++t) {
          if (t > last) continue;
          T* total = dw + (first_tap + t) * p.channels;
          channels.store(hn::Add(channels.load(total), sums[t]), total);
        }
      });
    }
  }
}

// Winograd's F(4, 3) is y = A^T [(G w) * (B^T x)], from polynomials evaluated at 0, +-a, +-b and
// infinity. These points are exact in binary and have less than half the error of +-1 and +-2.
constexpr float kA = 0.625f, kB = 1.5f;
constexpr float kA2 = kA * kA, kB2 = kB * kB;
// The Lagrange denominators, all gathered in G.
constexpr float kScale0 = 1 / (kA2 * kB2);
constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
constexpr float kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

using V = Vec<float>;
HWY_INLINE V scaled(float factor, V v) { return hn::Mul(hn::Set(Tag<float>(), factor), v); }
HWY_INLINE V scaled_add(float factor, V v, V addend) {
  return hn::MulAdd(hn::Set(Tag<float>(), factor), v, addend);
}
// Writes even + factor * odd and even - factor * odd: the values at a point and at its negative.
HWY_INLINE void mirror(V even, float factor, V odd, V* pair) {
  pair[0] = scaled_add(factor, odd, even);
  pair[1] = hn::NegMulAdd(hn::Set(Tag<float>(), factor), odd, even);
}

struct InputTransform {  // B^T
  static constexpr int kFrom = 6, kTo = 6;
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_a = scaled_add(-kB2, x[2], x[4]), odd_a = scaled_add(-kB2, x[1], x[3]);
    y[0] = scaled_add(-kA2, scaled_add(-kB2, x[0], x[2]), even_a);
    mirror(even_a, kA, odd_a, y + 1);
    mirror(scaled_add(-kA2, x[2], x[4]), kB, scaled_add(-kA2, x[1], x[3]), y + 3);
    y[5] = scaled_add(-kA2, odd_a, scaled_add(-kB2, x[3], x[5]));
  }
};

struct OutputTransform {  // A^T
  static constexpr int kFrom = 6, kTo = 4;
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_a = hn::Add(x[1], x[2]), odd_a = hn::Sub(x[1], x[2]);
    const V even_b = hn::Add(x[3], x[4]), odd_b = hn::Sub(x[3], x[4]);
    y[0] = hn::Add(hn::Add(even_a, even_b), x[0]);
    y[1] = scaled_add(kA, odd_a, scaled(kB, odd_b));
    y[2] = scaled_add(kA2, even_a, scaled(kB2, even_b));
    y[3] = scaled_add(kA2 * kA, odd_a, scaled_add(kB2 * kB, odd_b, x[5]));
  }
};

struct OutputGradientTransform {  // A
  static constexpr int kFrom = 4, kTo = 6;
  static HWY_INLINE void apply(const V* x, V* y) {
    y[0] = x[0];
    mirror(scaled_add(kA2, x[2], x[0]), kA, scaled_add(kA2, x[3], x[1]), y + 1);
    mirror(scaled_add(kB2, x[2], x[0]), kB, scaled_add(kB2, x[3], x[1]), y + 3);
    y[5] = x[3];
  }
};

struct FilterTransform {  // G
  static constexpr int kFrom = 3, kTo = 6;
  static HWY_INLINE void apply(const V* x, V* y) {
    y[0] = scaled(kScale0, x[0]);
    mirror(scaled(kScaleA, scaled_add(kA2, x[2], x[0])), kScaleA * kA, x[1], y + 1);
    mirror(scaled(kScaleB, scaled_add(kB2, x[2], x[0])), kScaleB * kB, x[1], y + 3);
    y[5] = x[2];
  }
};

struct FilterGradientTransform {  // G^T
  static constexpr int kFrom = 6, kTo = 3;
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_a = scaled(kScaleA, hn::Add(x[1], x[2]));
    const V even_b = scaled(kScaleB, hn::Add(x[3], x[4]));
    y[0] = scaled_add(kScale0, x[0], hn::Add(even_a, even_b));
    y[1] = scaled_add(kScaleA * kA, hn::Sub(x[1], x[2]), scaled(kScaleB * kB, hn::Sub(x[3], x[4])));
    y[2] = scaled_add(kA2, even_a, scaled_add(kB2, even_b, x[5]));
  }
};

// Applies a transform down the columns and then along the rows of a square, for every vector of
// channels. `from` and `to` give the address of an element of the square by its row-major index.
template <class Transform, class From, class To>
HWY_INLINE void transform_squares(const From& from, const To& to, int64_t count,
                                  const float* bias = nullptr) {
  const Tag<float> d;
  constexpr int kFrom = Transform::kFrom, kTo = Transform::kTo;
  for (int64_t c = 0; c < count; c += kLanes<float>) {
    V half_done[kTo][kFrom];
    SCULLER_UNROLL for (int j = 0; j < kFrom; ++j) {
      V column[kFrom], result[kTo];
      SCULLER_UNROLL for (int i = 0; i < kFrom; ++i) {
        column[i] = hn::LoadU(d, from(i * kFrom + j) + c);
      }
      Transform::apply(column, result);
      SCULLER_UNROLL for (int i = 0; i < kTo; ++i) half_done[i][j] = result[i];
    }
    SCULLER_UNROLL for (int i = 0; i < kTo; ++i) {
      V result[kTo];
      Transform::apply(half_done[i], result);
      SCULLER_UNROLL for (int j = 0; j < kTo; ++j) {
        if (bias) result[j] = hn::Add(result[j], hn::LoadU(d, bias + c));
        hn::StoreU(result[j], d, to(i * kTo + j) + c);
      }
    }
  }
}

template <class T>
struct Strided {
  HWY_INLINE T* operator()(int index) const { return data + index * stride; }
  T* data;
  int64_t stride;
};

template <class T>
struct Listed {
  HWY_INLINE T* operator()(int index) const { return addresses[index]; }
  T* const* addresses;
};

template <class Transform>
void transform_from_tile(const float* const* tile, int64_t count, float* points, int64_t stride) {
  transform_squares<Transform>(Listed<const float>{tile}, Strided<float>{points, stride}, count);
}

void transform_to_tile(const float* points, int64_t stride, int64_t count, const float* bias,
                       float* const* tile) {
  const int64_t rest = count % kLanes<float>, whole = count - rest;
  transform_squares<OutputTransform>(Strided<const float>{points, stride}, Listed<float>{tile},
                                     whole, bias);
  if (rest == 0) return;
  const Tag<float> d;
  constexpr int kPixels = kWinogradOut * kWinogradOut;
  HWY_ALIGN float last[kPixels * kLanes<float>];
  transform_squares<OutputTransform>(Strided<const float>{points + whole, stride},
                                     Strided<float>{last, kLanes<float>}, rest);
  const V addend = bias ? hn::LoadN(d, bias + whole, rest) : hn::Zero(d);
  for (int i = 0; i < kPixels; ++i) {
    store_first(hn::Add(hn::Load(d, last + i * kLanes<float>), addend), d, tile[i] + whole, rest);
  }
}

template <class Transform>
void transform_strided(const float* from, int64_t from_stride, int64_t count, float* to,
                       int64_t to_stride) {
  transform_squares<Transform>(Strided<const float>{from, from_stride},
                               Strided<float>{to, to_stride}, count);
}

template <class T>
constexpr DepthwiseKernels<T> kDepthwise = {depthwise_forward<T>, depthwise_backward_data<T>,
                                            depthwise_backward_weights<T>};
constexpr WinogradKernels kWinograd = {transform_from_tile<InputTransform>,
                                       transform_from_tile<OutputGradientTransform>,
                                       transform_to_tile, transform_strided<FilterTransform>,
                                       transform_strided<FilterGradientTransform>};

const DepthwiseKernels<float>* float_depthwise() { return &kDepthwise<float>; }
const DepthwiseKernels<double>* double_depthwise() { return &kDepthwise<double>; }
const WinogradKernels* winograd() { return &kWinograd; }

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(float_depthwise);
HWY_EXPORT(double_depthwise);
HWY_EXPORT(winograd);

template <>
const DepthwiseKernels<float>& depthwise_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_depthwise)();
}

template <>
const DepthwiseKernels<double>& depthwise_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_depthwise)();
}

const WinogradKernels& winograd_kernels() { return *HWY_DYNAMIC_DISPATCH(winograd)(); }

}  // namespace sculler::cpu
#endif
