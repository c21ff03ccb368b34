// The forward pass of the common depthwise convolutions, straight from the unpadded input. A tile
// is a few adjacent outputs of one line, so each input is loaded once for all the taps that read
// it.
#pragma once

#include <cstdint>

#include "backends/cpu/conv/convolution.h"

namespace sculler::cpu {

inline constexpr int64_t kNarrowestDepthwiseTile = 4;
inline constexpr int64_t kWidestDepthwiseTile = 8;

// One line of the output, and the lines of the kernel that fall inside the input there.
struct DepthwiseLine {
  int64_t channels;  // at least a vector
  int64_t width;     // of the input
  int64_t pad;
  int64_t kernel_lines;
  const float* x;  // the input line under the first of them
  int64_t x_step;  // to the line under the next
  const float* w;  // [line][tap][channel]
  const float* bias;
  float* y;
  const float* upcoming;  // input lines that the next line of output is the first to read
  int64_t upcoming_lines;
};

// Computes the output pixels [begin, end), a whole number of tiles.
using DepthwiseTiles = void (*)(const DepthwiseLine& line, int64_t begin, int64_t end);

// For tiles of `pixels` outputs along `axis`; null if there is no such kernel.
DepthwiseTiles depthwise_tiles(const ConvAxis& axis, int64_t pixels);

}  // namespace sculler::cpu
