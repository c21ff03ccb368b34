// The three passes of a convolution on raw memory, for float and double.
//
// Activations are dense and channels-last. Weights are dense, [out, in / groups, kernel...].
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/gemm/epilogue.h"

namespace sculler::cpu {

// Output position o and tap t read input position o * stride + t * dilation - pad, or zero if that
// is outside the input. So `out` implies the padding at the far end.
struct ConvAxis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;

  // Input positions, padding included, under `outputs` adjacent outputs.
  int64_t span(int64_t outputs) const {
    return (outputs - 1) * stride + (kernel - 1) * dilation + 1;
  }
  bool reads_padding() const { return pad > 0 || span(out) > in; }
};

// Every size is positive.
struct ConvShape {
  int64_t batch = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  // Work is shared along the first and copied along the last, so 1-D uses [0], and 2-D [0] and [2].
  std::array<ConvAxis, 3> axes;
  // x, where it is read, is channels-first instead: images arrive so, and need no conversion.
  bool planar_input = false;

  int64_t in_pixels() const { return axes[0].in * axes[1].in * axes[2].in; }
  int64_t out_pixels() const { return axes[0].out * axes[1].out * axes[2].out; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  int64_t group_in() const { return in_channels / groups; }
  int64_t group_out() const { return out_channels / groups; }
  int64_t weight_count() const { return out_channels * group_in() * taps(); }
  int64_t multiply_adds() const { return batch * out_pixels() * weight_count(); }
};

// Where spatial axis `axis` of `count` goes in ConvShape::axes.
constexpr int conv_axis_index(int axis, int count) { return axis == 1 && count == 2 ? 2 : axis; }

// The weights in the forms that the forward pass reads, where those were made beforehand.
template <class T>
struct PackedFilters {
  const T* panels = nullptr;    // for each group, the packed matrix [inputs and taps, outputs]
  const T* winograd = nullptr;  // from transform_winograd_filters
  const T* by_tap = nullptr;    // depthwise filters as [tap][channel]
};

template <class T>
struct Filters {
  const T* weights = nullptr;
  const T* bias = nullptr;  // may be null
  PackedFilters<T> packed = {};
};

// Which of the PackedFilters are at hand.
struct Packings {
  bool panels = false;
  bool winograd = false;
};

enum class ConvAlgorithm { kPointwise, kDepthwise, kWinograd, kFoldedWinograd, kImplicitGemm };

// Whether `algorithm` can run all three passes of `shape`. Implicit GEMM always can.
template <class T>
bool supports(ConvAlgorithm algorithm, const ConvShape& shape);

// The supported algorithm expected to be fastest. It depends on no timing, so results repeat.
template <class T>
ConvAlgorithm choose_algorithm(const ConvShape& shape, Packings packings = {});

// An epilogue's rows are the pixels of the batch, and its columns the channels.
template <class T>
void conv_forward(ConvAlgorithm algorithm, const ConvShape& shape, const T* x,
                  const Filters<T>& filters, T* y, const Epilogue& epilogue = {});

template <class T>
void conv_backward_data(ConvAlgorithm algorithm, const ConvShape& shape, const T* dy, const T* w,
                        T* dx, const Epilogue& epilogue = {});

template <class T>
void conv_backward_weights(ConvAlgorithm algorithm, const ConvShape& shape, const T* x, const T* dy,
                           T* dw);

}  // namespace sculler::cpu
