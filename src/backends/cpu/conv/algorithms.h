// The convolution algorithms. Each is the three passes of convolution.h.
#pragma once

#include "backends/cpu/conv/convolution.h"

namespace sculler::cpu {

template <class T>
struct ConvPasses {
  void (*forward)(const ConvShape& shape, const T* x, const Filters<T>& filters, T* y,
                  const Epilogue& epilogue);
  void (*backward_data)(const ConvShape& shape, const T* dy, const T* w, T* dx,
                        const Epilogue& epilogue);
  void (*backward_weights)(const ConvShape& shape, const T* x, const T* dy, T* dw);
};

template <class T>
ConvPasses<T> pointwise_passes();
template <class T>
ConvPasses<T> implicit_gemm_passes();
template <class T>
ConvPasses<T> depthwise_passes();
ConvPasses<float> winograd_passes();
ConvPasses<float> folded_winograd_passes();

// Winograd's passes, where the filters of some input channels lack their last row or column. The
// gradients of those taps are undefined.
class PointNeeds;
void winograd_forward(const ConvShape& shape, const PointNeeds& channels, const float* x,
                      const Filters<float>& filters, float* y, const Epilogue& epilogue);
void winograd_backward_weights(const ConvShape& shape, const PointNeeds& channels, const float* x,
                               const float* dy, float* dw);

// Expected times, as a share of implicit GEMM's.
double winograd_relative_cost(const ConvShape& shape, Packings packings);
double folded_winograd_relative_cost(const ConvShape& shape);

// Transforms 3x3 filters, whose channels are whole vectors, for later forward passes.
int64_t winograd_filters_size(int64_t in_channels, int64_t out_channels);
void transform_winograd_filters(int64_t in_channels, int64_t out_channels, const float* w,
                                float* transformed);

}  // namespace sculler::cpu
