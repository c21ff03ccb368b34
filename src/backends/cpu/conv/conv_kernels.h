// The SIMD routines of depthwise and Winograd convolution, for the instruction set now in force.
#pragma once

#include <cstdint>

namespace sculler::cpu {

// Channel c of tap t of pixel i is at offset pixel_offsets[i] + tap_offsets[t] + c.
struct DepthwisePatches {
  int64_t channels;
  int64_t pixels;
  const int64_t* pixel_offsets;
  int64_t taps;
  const int64_t* tap_offsets;
};

// Weights are [tap][channel]. The backward passes add to their results.
template <class T>
struct DepthwiseKernels {
  void (*forward)(const DepthwisePatches& patches, const T* x, const T* w, const T* bias, T* y);
  void (*backward_data)(const DepthwisePatches& patches, const T* dy, const int64_t* dy_offsets,
                        const T* w, T* dx);
  void (*backward_weights)(const DepthwisePatches& patches, const T* x, const T* dy, T* dw);
};

template <class T>
const DepthwiseKernels<T>& depthwise_kernels();
template <>
const DepthwiseKernels<float>& depthwise_kernels();
template <>
const DepthwiseKernels<double>& depthwise_kernels();

// F(4x4, 3x3) turns a 6x6 tile of input into a 4x4 tile of output through 36 products.
inline constexpr int kWinogradIn = 6;
inline constexpr int kWinogradOut = 4;
inline constexpr int kWinogradPoints = kWinogradIn * kWinogradIn;

// Each routine transforms `count` channels, rounded up to whole vectors; but `output` reads no bias
// and writes no pixel past `count`. A tile is the addresses of
// its pixels in row-major order; the 36 points are `point_stride` apart, and the 9 taps
// `tap_stride`. Each gradient's transform is the transpose of the forward one.
struct WinogradKernels {
  using FromTile = void (*)(const float* const* tile, int64_t count, float* points,
                            int64_t point_stride);
  FromTile input;
  FromTile output_gradient;
  void (*output)(const float* points, int64_t point_stride, int64_t count, const float* bias,
                 float* const* tile);
  void (*filter)(const float* taps, int64_t tap_stride, int64_t count, float* points,
                 int64_t point_stride);
  void (*filter_gradient)(const float* points, int64_t point_stride, int64_t count, float* taps,
                          int64_t tap_stride);
};

const WinogradKernels& winograd_kernels();

}  // namespace sculler::cpu
