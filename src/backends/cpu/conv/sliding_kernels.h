// Implicit GEMM's inner loops for output channels that fit one vector.
//
// There the microkernel loads a scalar for every multiplication, and waits on its loads. These
// slide along a line of pixels instead, and use each scalar for all the taps that read it.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/microkernels.h"

namespace sculler::cpu {

// Lines of output pixels, with stride and dilation 1 along them. A "strip" is the taps of one input
// channel along a line. Tap t of strip s of pixel i of a line is at
// x[pixel_offsets[line * width] + strip_offsets[s * taps] + (i + t) * step].
struct SlidingLines {
  const float* x;
  const int64_t* pixel_offsets;
  const int64_t* strip_offsets;
  int64_t lines;
  int64_t width;
  int64_t step;
  int64_t strips;
  int64_t channels;  // of the output: at most one vector
  int64_t y_stride;  // from one output pixel to the next
};

// Weights and their gradients are [strip][tap][one vector]. Either kernel may be null.
struct SlidingKernels {
  void (*forward)(const SlidingLines& lines, const float* w, const float* bias, float* y) = nullptr;
  // Adds to dw.
  void (*backward_weights)(const SlidingLines& lines, const float* dy, float* dw) = nullptr;
};

// For strips of `taps` and lines of `width` pixels, in the instruction set now in force.
SlidingKernels sliding_kernels(int64_t taps, int64_t width);

// The data gradient adds a few taps of a few channels to each of many rows, and spends as long on
// that as on their products. This takes multiply_panel's place, for a product that accumulates and
// has both tables of rows, adjacent depths, and no scale or bias. Null unless it suits `cols`.
using RowAdder = void (*)(const PanelProduct<float>& product);
RowAdder short_row_adder(int64_t cols);

}  // namespace sculler::cpu
