#include "formats/onnx/operators/sliding.h"

#include "sculler/ops/convolution.h"

namespace sculler::formats::onnx::layers {
namespace {

// The entries default to the least that they may be.
Ints entries(const Call& call, Call::Name name, int count, int64_t least) {
  Ints values = call.integers(name, Ints());
  if (values.empty()) return Ints(count, least);
  require(values.size() == count, "{} {} must have {} entries", name, values, count);
  for (const int64_t value : values) {
    require(value >= least && value <= INT32_MAX, "{} {} must lie between {} and {}", name, values,
            least, INT32_MAX);
  }
  return values;
}

Sliding::AutoPad auto_pad_of(const Call& call) {
  using enum Sliding::AutoPad;
  if (call.text("auto_pad", "").empty()) return kNone;
  const std::string name =
      choice(call, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (name == "NOTSET") return kNone;
  if (name == "VALID") return kValid;
  return name == "SAME_UPPER" ? kSameUpper : kSameLower;
}

}  // namespace

Sliding::Sliding(const Call& call, Dims input_sizes, Dims kernel_sizes)
    : input(std::move(input_sizes)),
      kernel(std::move(kernel_sizes)),
      stride(entries(call, "strides", axes(), 1)),
      dilation(entries(call, "dilations", axes(), 1)),
      padding(2 * axes(), 0),
      auto_pad(auto_pad_of(call)),
      rounds_up(auto_pad == AutoPad::kNone && call.flag("ceil_mode", false)) {
  require(kernel.size() == axes(), "the kernel {} must have a size for each spatial axis of {}",
          kernel, input);
  const Ints pads = entries(call, "pads", 2 * axes(), 0);
  for (int axis = 0; axis < axes(); ++axis) {
    require(ensure_at_most(1, kernel[axis]), "the kernel {} must have positive sizes", kernel);
    if (is_same()) {
      const Dim last_start = (ceil_div(input[axis], stride[axis]) - 1) * stride[axis];
      share_padding(axis, max(last_start + span(axis) - input[axis], 0));
    } else if (auto_pad == AutoPad::kNone) {
      padding[2 * axis] = pads[axis];
      padding[2 * axis + 1] = pads[axes() + axis];
    }
  }
}

void Sliding::share_padding(int axis, Dim total) {
  padding[2 * axis] = auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
  padding[2 * axis + 1] = total - before(axis);
}

Dim Sliding::positions(int axis) const {
  if (is_same()) return ceil_div(input[axis], stride[axis]);
  const Dim travel = input[axis] + before(axis) + after(axis) - span(axis);
  require(ensure_at_most(rounds_up ? 1 - stride[axis] : 0, travel),
          "the kernel {} with dilations {} is larger than the input {} with its padding", kernel,
          dilation, input);
  if (!rounds_up) return travel / stride[axis] + 1;
  const Dim count = ceil_div(travel, stride[axis]) + 1;
  // A window must not start past the input.
  if (known_at_most(after(axis) + stride[axis], span(axis))) return count;
  return min(count, ceil_div(input[axis] + before(axis), stride[axis]));
}

Tensor Sliding::cells(int axis) const {
  const Tensor starts = iota(positions(axis)) * stride[axis] - before(axis);
  return unsqueeze(starts, {1}) + iota(kernel[axis]) * dilation[axis];
}

Dims image_sizes(In x) {
  require(x.rank() >= 3, "the shape {} must be a batch, channels and spatial axes", x.shape());
  return sizes_from(x, 2);
}

Sliding convolution_window(const Call& call, In x, In weight) {
  const Dims input = image_sizes(x);
  require(weight.rank() == x.rank(), "the weight {} must have as many axes as the input {}",
          weight.shape(), x.shape());
  if (input.size() > 3) {
    fail(ErrorKind::kNotImplemented, "a convolution over {} spatial axes is not supported",
         input.size());
  }
  const Dims kernel = sizes_from(weight, 2),
             stated = to_dims(call.integers("kernel_shape", Ints()));
  require(stated.empty() || unify(stated, kernel), "kernel_shape {} is not that of the weight {}",
          stated, weight.shape());
  return {call, input, kernel};
}

Tensor convolved(const Call& call, In x, In weight, In bias) {
  const Sliding window = convolution_window(call, x, weight);
  return conv(x, weight, bias, window.stride, window.padding, window.dilation,
              call.integer("group", 1));
}

}  // namespace sculler::formats::onnx::layers
