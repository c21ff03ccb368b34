// Convolutions, and Col2Im.
#include "sculler/ops/convolution.h"

#include "formats/onnx/operators/sliding.h"
#include "sculler/ops/activation.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/sampling.h"

namespace sculler::formats::onnx {
namespace {

using layers::In;
using layers::Sliding;

Tensor convolution(const Call& call) {
  return layers::convolved(call, call.input(0), call.input(1), call.optional_input(2));
}

// Sets the padding that the attributes ask for. Returns the cells to add at the end of each axis.
Dims settle_transposed_padding(const Call& call, Sliding& window) {
  const int axes = window.axes();
  Dims extra = to_dims(call.integers("output_padding", Ints(axes, 0)));
  require(extra.size() == axes, "output_padding {} must have {} entries", extra, axes);
  // Some exporters put the batch and the channels before the sizes.
  const Ints shape = call.integers("output_shape", Ints());
  require(shape.empty() || shape.size() == axes || shape.size() == axes + 2,
          "output_shape {} must have {} entries", shape, axes);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.stride[axis];
    require(known_at_most(0, extra[axis]) &&
                extra[axis].value() < std::max(stride, window.dilation[axis]),
            "output_padding must be at least 0 and less than the stride or the dilation");
    if (shape.empty() && !window.is_same()) continue;
    const Dim size =
        shape.empty() ? window.input[axis] * stride : shape[shape.size() - axes + axis];
    const Dim excess = (window.input[axis] - 1) * stride + window.span(axis) + extra[axis] - size;
    require(
        ensure_at_most(0, size) && ensure_at_most(-std::max(stride, window.dilation[axis]), excess),
        "output_shape {} does not fit the input {}", shape, window.input);
    window.share_padding(axis, max(excess, 0));
    extra[axis] = extra[axis] - min(excess, 0);
  }
  return extra;
}

Tensor transposed_convolution(const Call& call) {
  const Tensor x = call.input(0), weight = call.input(1), bias = call.optional_input(2);
  const int64_t groups = call.integer("group", 1);
  Sliding window = layers::convolution_window(call, x, weight);
  const Dims extra = settle_transposed_padding(call, window);
  bool is_within_stride = all_ints(extra);
  for (int axis = 0; axis < window.axes(); ++axis) {
    is_within_stride &= known_at_most(extra[axis], window.stride[axis] - 1);
  }
  if (is_within_stride) {
    return conv_transpose(x, weight, bias, window.stride, window.padding, window.dilation, groups,
                          to_ints(extra));
  }
  // The extra cells first take back what the padding crops. Beyond that they hold only the bias.
  Dims beyond(x.rank(), 0);
  for (int axis = 0; axis < window.axes(); ++axis) {
    beyond[axis + 2] = max(extra[axis] - window.after(axis), 0);
    window.padding[2 * axis + 1] = max(window.after(axis) - extra[axis], 0);
  }
  const Tensor y =
      pad(conv_transpose(x, weight, {}, window.stride, window.padding, window.dilation, groups),
          Dims(x.rank(), 0), beyond);
  require_shape("B", bias, {y.dim(1)});
  return bias.defined() ? y + lying_along(bias, 1, y.rank()) : y;
}

Tensor deformed_convolution(const Call& call) {
  Tensor x = call.input(0);
  const Tensor weight = call.input(1);
  const Sliding window = layers::convolution_window(call, x, weight);
  if (window.axes() != 2) {
    fail(ErrorKind::kNotImplemented, "only 2 spatial axes are supported, not {}", window.axes());
  }
  Ints padding = to_ints({window.before(0), window.before(1)});
  if (window.before(0) != window.after(0) || window.before(1) != window.after(1)) {
    x = pad(x, {0, 0, window.before(0), window.before(1)},
            {0, 0, window.after(0), window.after(1)});
    padding = {0, 0};
  }
  return deform_conv(x, call.input(2), weight, call.optional_input(3), call.optional_input(4),
                     window.stride, padding, window.dilation, call.integer("offset_group", 1),
                     call.integer("group", 1));
}

void causal_convolution(Call& call) {
  const Tensor x = call.input(0), weight = call.input(1), past = call.optional_input(3);
  require_rank("input", x, 3);
  require_rank("weight", weight, 3);
  const int64_t dilation = call.integer("dilation", 1);
  require(dilation >= 1 && ensure_at_most(1, weight.dim(2)),
          "dilation {} and the length of the weight {} must be positive", dilation, weight.shape());
  const bool activates = layers::choice(call, "activation", {"none", "silu", "swish"}) != "none";
  const Dim history = (weight.dim(2) - 1) * dilation;
  require_shape("weight", weight, {x.dim(1), 1, weight.dim(2)});
  require_shape("past_state", past, {x.dim(0), x.dim(1), history});
  const Tensor samples = past.defined() ? concat({past, x}, 2) : pad(x, {0, 0, history}, {0, 0, 0});
  call.set(narrow(samples, 2, x.dim(2), history), 1);
  if (numel(x.shape()) == 0) return call.set(x);
  const Tensor y = conv(layers::widened(samples), layers::widened(weight),
                        layers::widened(call.optional_input(2)), {1}, {0, 0}, {dilation},
                        layers::fixed(weight.dim(0), "the number of channels"));
  call.set(as_dtype(activates ? silu(y) : y, x.dtype()));
}

// Adds each column to the cells of its block, in the padded image.
Tensor columns_to_image(const Call& call) {
  const Tensor x = call.input(0);
  require_rank("input", x, 3);
  const Sliding window(call, call.sizes_in(1), call.sizes_in(2));
  const int axes = window.axes();
  require(axes > 0 && 2 * axes + 2 <= kMaxRank, "image_shape {} must have from 1 to {} sizes",
          window.input, kMaxRank / 2 - 1);
  const Dim taps = numel(window.kernel);
  require(unify(x.dim(1) % taps, 0), "axis 1 of the input {} is no multiple of the block {}",
          x.shape(), window.kernel);
  Dims padded = {x.dim(0), x.dim(1) / taps}, columns = padded, blocks;
  for (int axis = 0; axis < axes; ++axis) {
    require(ensure_at_most(0, window.input[axis]), "image_shape {} is negative", window.input);
    blocks.push_back(window.positions(axis));
    padded.push_back(window.input[axis] + window.before(axis) + window.after(axis));
  }
  require(unify(x.dim(2), numel(blocks)), "the input {} must have a column for each of {} blocks",
          x.shape(), blocks);
  columns.append(window.kernel.begin(), window.kernel.end());
  columns.append(blocks.begin(), blocks.end());
  TensorList indices;
  for (int axis = 0; axis < axes; ++axis) {
    Dims shape(2 * axes, 1);
    shape[axis] = window.kernel[axis];
    shape[axes + axis] = blocks[axis];
    indices.push_back(reshape(transpose(window.cells(axis) + window.before(axis), {1, 0}), shape));
  }
  const Tensor values = kHalf.contains(x.dtype()) ? layers::widened(x) : x;
  Tensor image =
      scatter(blank(padded, values.dtype()), indices, reshape(values, columns), 2, "add");
  for (int axis = 0; axis < axes; ++axis) {
    image = narrow(image, axis + 2, window.before(axis), window.input[axis]);
  }
  return as_dtype(image, x.dtype());
}

void register_convolutions(OperatorTable& table) {
  table.add({"Conv", layers::giving(convolution)});
  table.add({"ConvTranspose", layers::giving(transposed_convolution)});
  table.add({"DeformConv", layers::giving(deformed_convolution)});
  table.add({"CausalConvWithState", causal_convolution});
  table.add({"Col2Im", layers::giving(columns_to_image)});
}

const OperatorFamily family(register_convolutions);

}  // namespace
}  // namespace sculler::formats::onnx
