// The attributes that convolutions and pools share: strides, dilations, pads and auto_pad.
#pragma once

#include "formats/onnx/operators/layers.h"

namespace sculler::formats::onnx::layers {

// A window that slides over the spatial sizes `input`.
struct Sliding {
  enum class AutoPad : uint8_t { kNone, kValid, kSameUpper, kSameLower };

  Sliding(const Call& call, Dims input_sizes, Dims kernel_sizes);

  int axes() const { return input.size(); }
  bool is_same() const {
    return auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower;
  }
  bool is_dilated() const { return dilation != Ints(axes(), 1); }
  Dim before(int axis) const { return padding[2 * axis]; }
  Dim after(int axis) const { return padding[2 * axis + 1]; }
  Dim span(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  // Splits padding between the ends. An odd cell goes last for SAME_UPPER, and otherwise first.
  void share_padding(int axis, Dim total);

  // How many positions the window takes.
  Dim positions(int axis) const;
  // [positions, kernel]: the cells that it covers, which lie outside the input in the padding.
  Tensor cells(int axis) const;

  Dims input;
  Dims kernel;
  Ints stride;
  Ints dilation;
  Dims padding;  // a pair for each axis, as Sculler's ops take it
  AutoPad auto_pad = AutoPad::kNone;
  bool rounds_up = false;  // ceil_mode
};

// The sizes after the batch and the channels, of which there must be some.
Dims image_sizes(In x);

// The window of a convolution with this weight.
Sliding convolution_window(const Call& call, In x, In weight);
// Conv's result for the node's attributes.
Tensor convolved(const Call& call, In x, In weight, In bias);

}  // namespace sculler::formats::onnx::layers
