// Convolutions, with what Paddle's optimising passes fuse into them.
#include "sculler/ops/convolution.h"

#include "formats/paddle/operators/layers.h"
#include "ops/window.h"
#include "sculler/ops/activation.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::paddle::layers {
namespace {

struct Convolution {
  explicit Convolution(const Call& call)
      : order(call),
        x(order.to_first(call.input("Input"))),
        weight(call.input("Filter")),
        bias(flattened(call.optional_input("Bias"))),
        axes(spatial_sizes(x).size()),
        padding(call, axes),
        stride(per_axis(call, "strides", axes, 1)),
        // Paddle drops the dilation where it works out the padding.
        dilation(padding.is_same ? Ints(axes, 1) : per_axis(call, "dilations", axes, 1)),
        groups(call.integer("groups", 1)) {}

  ChannelOrder order;
  Tensor x;
  Tensor weight;
  Tensor bias;
  int axes;
  Padding padding;
  Ints stride;
  Ints dilation;
  int64_t groups;
};

Tensor convolve(const Call& call) {
  const Convolution c(call);
  const Tensor x = call.flag("fuse_relu_before_depthwise_conv", false) ? relu(c.x) : c.x;
  Tensor y = c.order.restore(
      c.padding.is_same
          ? conv_same(x, c.weight, c.bias, c.stride, c.dilation, c.groups)
          : conv(x, c.weight, c.bias, c.stride, to_dims(c.padding.pairs), c.dilation, c.groups));
  if (!call.flag("fuse_residual_connection", true)) return y;
  return plus_optional(y, call.optional_input("ResidualData"));
}

void convolution_with_activation(Call& call) {
  const Tensor y =
      activate(convolve(call), call.text("activation", "relu"), call.real("fuse_alpha", 0));
  call.set("Output", y);
  if (const Ints parts = call.integers("split_channels", Ints()); !parts.empty()) {
    const ChannelOrder order(call);
    TensorList outputs = split(order.to_first(y), to_dims(parts), 1);
    for (Tensor& output : outputs) output = order.restore(output);
    call.set_all("Outputs", outputs);
  }
}

void transposed_convolution(Call& call) {
  const Convolution c(call);
  const Dims size = call.sizes({"output_size"});
  const Tensor y = conv_transpose(
      c.x, c.weight, c.bias, c.stride,
      c.padding.is_same ? std::nullopt : std::optional(to_dims(c.padding.pairs)), c.dilation,
      c.groups, size.empty() ? call.integers("output_padding", Ints()) : Ints(),
      size.size() == 1 ? Dims(c.axes, size[0]) : size);
  call.set("Output", fused_activation(call, c.order.restore(y)));
}

void register_convolutions(OperatorTable& table) {
  table.add(
      {.desc = "conv2d|depthwise_conv2d|conv3d|fused_conv2d|fused_conv3d",
       .pir = "conv2d|depthwise_conv2d|conv3d(Input, Filter) -> Output",
       .run = [](Call& call) { call.set("Output", fused_activation(call, convolve(call))); }});
  table.add({.desc = "conv2d_fusion|fused_conv2d_add_act",
             .pir = "fused_conv2d_add_act(Input, Filter, Bias, ResidualData) -> Output, Outputs",
             .run = convolution_with_activation});
  table.add({.desc = "conv2d_transpose|depthwise_conv2d_transpose|conv3d_transpose",
             .pir = "conv2d_transpose|depthwise_conv2d_transpose(Input, Filter, output_size)"
                    " -> Output; conv3d_transpose(Input, Filter) -> Output",
             .run = transposed_convolution});
}

const OperatorFamily family(register_convolutions);

}  // namespace
}  // namespace sculler::formats::paddle::layers
