// Activations, softmax and dropout.
#include "sculler/ops/activation.h"

#include "formats/paddle/operators/layers.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/random.h"
#include "sculler/ops/softmax.h"

namespace sculler::formats::paddle::layers {
namespace {

using In = const Tensor&;
using Of = const Call&;

Tensor hard_swish(Of call, In x) {
  const double threshold = call.real("threshold", 6), scale = call.real("scale", 6);
  const double offset = call.real("offset", 3);
  if (threshold == 6 && scale == 6 && offset == 3) return hardswish(x);
  return x * hardtanh(x + offset, 0.0, threshold) / scale;
}

Tensor thresholded_mish(Of call, In x) {
  // From here on, softplus and the identity have the same tanh.
  constexpr double kSaturated = 20;
  const double threshold = call.real("threshold", kSaturated);
  return threshold >= kSaturated ? mish(x) : x * tanh(softplus(x, 1.0, threshold));
}

Tensor largest_of_groups(Of call, In x) {
  const int64_t axis = normalize_axis(call.integer("axis", 1), x.rank());
  const int64_t groups = call.integer("groups");
  require(x.rank() > 0 && groups > 0 && unify(x.dim(axis) % groups, 0),
          "axis {} of X {} does not make groups of {}", axis, x.shape(), groups);
  Dims shape = x.shape();
  shape[axis] = shape[axis] / groups;
  shape.insert(axis + 1, groups);
  return amax(reshape(x, shape), {axis + 1});
}

Tensor random_leaky_relu(Of call, In x) {
  const double lower = call.real("lower", 1.0 / 8), upper = call.real("upper", 1.0 / 3);
  if (!call.is_training()) return leaky_relu(x, (lower + upper) / 2);
  return leaky_relu(x, random_uniform(random_key(), x.shape(), lower, upper, x.dtype()));
}

Tensor gumbel_softmax(Of call, In x) {
  constexpr double kLeast = 1e-10;
  const int64_t axis = call.integer("axis", -1);
  const Tensor noise = -log(-log(random_uniform(random_key(), x.shape(), kLeast, 1, x.dtype())));
  Tensor soft = softmax((x + noise) / call.real("temperature", 1), axis);
  if (!call.flag("hard", false)) return soft;
  const Tensor hard = put_along_axis(zeros_like(x), argmax(soft, axis, kKeepDim), 1, axis);
  return hard + (soft - detach(soft));
}

Tensor parametric_relu(Of call, In x) {
  const Tensor slopes = call.input("Alpha");
  const std::string mode = call.text("mode", "all");
  if (mode == "all") return leaky_relu(x, reshape(slopes, {}));
  if (mode == "channel") {
    const ChannelOrder order(call);
    return leaky_relu(x, order.restore(along_channels(slopes, order.to_first(x))));
  }
  require(mode == "element" && x.rank() > 0, "the mode '{}' does not fit X {}", mode, x.shape());
  return leaky_relu(x, reshape(slopes, {x.shape().begin() + 1, x.shape().end()}));
}

Tensor drop(Of call, In x) {
  // Early PIR files have the attribute p in place of the operand.
  return apply_dropout(call, x, call.real("dropout_prob", call.real("p", 0.5)),
                       call.text("dropout_implementation", "downgrade_in_infer"),
                       call.integers("axis", Ints()));
}

void swish_gate(Call& call) {
  TensorList parts = {call.input("x"), call.optional_input("y")};
  if (!parts[1].defined()) parts = chunk(parts[0], 2, -1);
  require(parts.size() == 2, "x must have two halves");
  call.set("out", silu(parts[0]) * parts[1]);
}

void register_activations(OperatorTable& table) {
  const auto add = [&](std::string_view desc, std::string_view pir, Tensor (*function)(Of, In),
                       bool is_random = false) {
    table.add({.desc = desc,
               .pir = pir,
               .run = [=](Call& call) { call.set("Out", function(call, call.input("X"))); },
               .is_random = is_random});
  };
  add("relu", "relu(X) -> Out", [](Of, In x) { return relu(x); });
  add("relu6", "relu6(X) -> Out",
      [](Of call, In x) { return activate(x, "relu6", call.real("threshold", 6)); });
  add("brelu", "hardtanh(X) -> Out",
      [](Of call, In x) { return hardtanh(x, call.real("t_min", 0), call.real("t_max", 24)); });
  add("leaky_relu", "leaky_relu(X) -> Out with alpha = negative_slope",
      [](Of call, In x) { return leaky_relu(x, call.real("alpha", 0.02)); });
  add("prelu", "prelu(X, Alpha) -> Out", parametric_relu);
  add("rrelu", "rrelu(X) -> Out", random_leaky_relu, /*is_random=*/true);
  add("thresholded_relu", "thresholded_relu(X) -> Out", [](Of call, In x) {
    return thresholded_relu(x, call.real("threshold", 1), call.real("value", 0));
  });
  add("elu", "elu(X) -> Out", [](Of call, In x) { return elu(x, call.real("alpha", 1)); });
  add("celu", "celu(X) -> Out", [](Of call, In x) { return celu(x, call.real("alpha", 1)); });
  add("selu", "selu(X) -> Out", [](Of call, In x) {
    return selu(x, call.real("scale", 1.0507009873554805), call.real("alpha", 1.6732632423543772));
  });
  add("gelu", "gelu(X) -> Out",
      [](Of call, In x) { return call.flag("approximate", false) ? gelu_tanh(x) : gelu(x); });
  add("sigmoid", "sigmoid(X) -> Out", [](Of, In x) { return sigmoid(x); });
  add("logsigmoid", "logsigmoid(X) -> Out", [](Of, In x) { return log_sigmoid(x); });
  add("hard_sigmoid", "hardsigmoid(X) -> Out", [](Of call, In x) {
    return hardsigmoid(x, call.real("slope", 0.2), call.real("offset", 0.5));
  });
  add("swish|silu", "swish|silu(X) -> Out", [](Of call, In x) {
    const double beta = call.real("beta", 1);
    return beta == 1 ? silu(x) : x * sigmoid(x * beta);
  });
  add("hard_swish", "hardswish(X) -> Out", hard_swish);
  add("mish", "mish(X) -> Out with threshold = lambda", thresholded_mish);
  add("softplus", "softplus(X) -> Out",
      [](Of call, In x) { return softplus(x, call.real("beta", 1), call.real("threshold", 20)); });
  add("soft_relu", "soft_relu(X) -> Out", [](Of call, In x) {
    const double threshold = call.real("threshold", 40);
    return softplus(hardtanh(x, -threshold, threshold));
  });
  add("softsign", "softsign(X) -> Out", [](Of, In x) { return softsign(x); });
  add("stanh", "stanh(X) -> Out", [](Of call, In x) {
    return tanh(x * call.real("scale_a", 0.67)) * call.real("scale_b", 1.7159);
  });
  add("tanh_shrink", "tanh_shrink(X) -> Out", [](Of, In x) { return tanhshrink(x); });
  add("hard_shrink", "hardshrink(X) -> Out",
      [](Of call, In x) { return hardshrink(x, call.real("threshold", 0.5)); });
  add("softshrink", "softshrink(X) -> Out with lambda = threshold",
      [](Of call, In x) { return softshrink(x, call.real("lambda", 0.5)); });
  add("maxout", "maxout(X) -> Out", largest_of_groups);
  add("softmax", "softmax(X) -> Out",
      [](Of call, In x) { return softmax(x, call.integer("axis", -1)); });
  add("log_softmax", "log_softmax(X) -> Out",
      [](Of call, In x) { return log_softmax(x, call.integer("axis", -1)); });
  add("gumbel_softmax", "gumbel_softmax(X) -> Out", gumbel_softmax, /*is_random=*/true);
  add("dropout|dropout_nd",
      "dropout(X, Seed, dropout_prob) -> Out with dropout_implementation = mode", drop,
      /*is_random=*/true);
  table.add({.desc = "swiglu", .pir = "swiglu(x, y) -> out", .run = swish_gate});
}

const OperatorFamily family(register_activations);

}  // namespace
}  // namespace sculler::formats::paddle::layers
