#include "formats/paddle/operators/layers.h"

#include "ops/dormant.h"
#include "sculler/ops/activation.h"
#include "sculler/ops/dormant.h"
#include "sculler/ops/linalg.h"
#include "sculler/ops/normalization.h"
#include "sculler/ops/random.h"

namespace sculler::formats::paddle::layers {
namespace {

Tensor moved(const Tensor& x, int from, int to) {
  if (x.rank() <= 2) return x;
  Ints order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != from) order.push_back(axis);
  }
  order.insert(to, from);
  return transpose(x, order);
}

bool names_channels_last(const std::string& layout) {
  return layout == "NHWC" || layout == "NDHWC" || layout == "NLC" || layout == "NWC";
}

}  // namespace

// Old files may have both attributes, of which one is an unused "AnyLayout".
ChannelOrder::ChannelOrder(const Call& call)
    : is_last_(names_channels_last(call.text("data_layout", call.text("data_format", "")))) {}

Tensor ChannelOrder::to_first(const Tensor& x) const {
  return is_last_ ? moved(x, x.rank() - 1, 1) : x;
}

Tensor ChannelOrder::restore(const Tensor& y) const {
  return is_last_ ? moved(y, 1, y.rank() - 1) : y;
}

Ints per_axis(const Call& call, Call::Name name, int axes, int64_t fallback) {
  Ints values = call.integers(name, Ints{fallback});
  if (values.size() == 1) return Ints(axes, values[0]);
  require(values.size() == axes, "{} {} must have an entry for each of {} axes", name, values,
          axes);
  return values;
}

Padding::Padding(const Call& call, int axes) : pairs(2 * axes, 0) {
  const std::string algorithm = call.text("padding_algorithm", "EXPLICIT");
  is_same = algorithm == "SAME";
  if (is_same || algorithm == "VALID") return;
  require(algorithm == "EXPLICIT", "padding_algorithm must be EXPLICIT, SAME or VALID, not '{}'",
          algorithm);
  if (const Ints given = call.integers("paddings", pairs); given.size() == pairs.size()) {
    pairs = given;
    return;
  }
  const Ints both = per_axis(call, "paddings", axes, 0);
  for (int i = 0; i < pairs.size(); ++i) pairs[i] = both[i / 2];
}

Tensor along_channels(const Tensor& values, const Tensor& x) {
  require(x.rank() >= 2, "the input {} has no channel axis", x.shape());
  Dims shape(x.rank(), 1);
  shape[1] = x.dim(1);
  return reshape(values, shape);
}

Tensor activate(const Tensor& x, std::string_view name, double alpha, double beta) {
  if (name.empty() || name == "identity" || name == "none" || name == "linear") return x;
  if (name == "relu") return relu(x);
  if (name == "relu6") return alpha == 0 || alpha == 6 ? relu6(x) : hardtanh(x, 0.0, alpha);
  if (name == "sigmoid") return sigmoid(x);
  if (name == "tanh") return tanh(x);
  if (name == "gelu" || name == "gelu_erf") return gelu(x);
  if (name == "gelu_tanh") return gelu_tanh(x);
  if (name == "leaky_relu") return leaky_relu(x, alpha);
  if (name == "swish") return alpha == 0 || alpha == 1 ? silu(x) : x * sigmoid(x * alpha);
  if (name == "hard_swish") return hardswish(x);
  if (name == "hard_sigmoid") return hardsigmoid(x, alpha, beta);
  if (name == "mish") return mish(x);
  if (name == "clip") return clip(x, alpha, beta);
  if (name == "abs") return abs(x);
  if (name == "sqrt") return sqrt(x);
  fail(ErrorKind::kNotImplemented, "the activation '{}' is not supported", name);
}

Tensor fused_activation(const Call& call, const Tensor& x) {
  if (call.flag("fuse_relu", false)) return relu(x);
  if (call.flag("fuse_brelu", false)) return hardtanh(x, 0.0, call.real("fuse_brelu_threshold", 6));
  return activate(x, call.text("fuse_activation", ""), call.real("fuse_alpha", 0),
                  call.real("fuse_beta", 0));
}

Tensor apply_dropout(const Call& call, const Tensor& x, double p, std::string_view mode,
                     const Ints& axes) {
  const bool upscales = mode == "upscale_in_train";
  require(upscales || mode == "downgrade_in_infer" || mode == "downscale_in_infer",
          "the dropout mode must be upscale_in_train or downgrade_in_infer, not '{}'", mode);
  require(p >= 0 && p <= 1, "the dropout probability must lie between 0 and 1, but is {}", p);
  if (p == 0) return x;
  if (call.is_training()) return dropout(x, random_key(), p, upscales, axes);
  if (is_exporting() && axes.empty()) return dormant_dropout(x, p, upscales);
  return upscales ? x : x * (1 - p);
}

Tensor normalize_from(const Tensor& x, int64_t begin_axis, const Tensor& weight, const Tensor& bias,
                      double epsilon) {
  const Dims row(x.shape().begin() + normalize_axis(begin_axis, x.rank()), x.shape().end());
  return layer_norm(x, row, flattened(weight), flattened(bias), epsilon)[0];
}

Tensor flat_linear(const Tensor& x, int64_t lead, const Tensor& weight, const Tensor& bias) {
  require(lead >= 1 && lead < x.rank(), "{} leading axes leave none of the input {} to multiply",
          lead, x.shape());
  return linear(lead == x.rank() - 1 ? x : flatten(x, lead), weight, flattened(bias));
}

Tensor flattened(const Tensor& x) { return !x.defined() || x.rank() == 1 ? x : flatten(x); }

Tensor plus_optional(const Tensor& x, const Tensor& addend) {
  return addend.defined() ? x + addend : x;
}

}  // namespace sculler::formats::paddle::layers
