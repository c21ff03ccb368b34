// Normalisation.
#include "sculler/ops/normalization.h"

#include "formats/paddle/operators/layers.h"
#include "ops/dormant.h"
#include "sculler/ops/dormant.h"
#include "sculler/ops/linalg.h"

namespace sculler::formats::paddle::layers {
namespace {

double epsilon_of(const Call& call) { return call.real("epsilon", 1e-5); }

Tensor by_batch(Call& call, const Tensor& x) {
  const Tensor weight = call.optional_input("Scale"), bias = call.optional_input("Bias");
  Tensor mean = call.input("Mean"), variance = call.input("Variance"), y;
  const bool uses_batch = (call.is_training() || call.flag("trainable_statistics", false)) &&
                          !call.flag("use_global_stats", false);
  if (!uses_batch && is_exporting() && !call.flag("use_global_stats", false)) {
    y = dormant_batch_norm(x, mean, variance, weight, bias, epsilon_of(call),
                           call.real("momentum", 0.9));
  } else if (!uses_batch) {
    y = batch_norm_frozen(x, mean, variance, weight, bias, epsilon_of(call));
  } else if (x.rank() >= 2 && numel(x.shape()) == x.dim(1)) {
    y = x;  // Paddle leaves a lone sample alone, as it has no spread
  } else {
    const auto results = batch_norm(x, weight, bias, epsilon_of(call));
    y = results[0];
    if (call.is_training()) {
      const Tensor rate = 1.0 - call.number({"MomentumTensor", "momentum"}, 0.9);
      call.update("Mean", lerp(detach(mean), results[1], rate));
      call.update("Variance", lerp(detach(variance), results[3], rate));
      mean = call.input("Mean");
      variance = call.input("Variance");
    }
  }
  if (call.wants("MeanOut")) call.set("MeanOut", mean);
  if (call.wants("VarianceOut")) call.set("VarianceOut", variance);
  return y;
}

Tensor by_group(const Call& call, const Tensor& x) {
  return group_norm(x, call.integer("groups"), call.optional_input("Scale"),
                    call.optional_input("Bias"), epsilon_of(call))[0];
}

Tensor by_instance(const Call& call, const Tensor& x) {
  return instance_norm(x, call.optional_input("Scale"), call.optional_input("Bias"),
                       epsilon_of(call));
}

// Unlike the function of that name, the operator scales the neighbours' sum, not their mean.
Tensor by_neighbours(const Call& call, const Tensor& x) {
  const int64_t n = call.integer("n", 5);
  require(n > 0 && n % 2 == 1, "n must be positive and odd, not {}", n);
  return local_response_norm(x, n, call.real("alpha", 1e-4) * static_cast<double>(n),
                             call.real("beta", 0.75), call.real("k", 2));
}

Tensor by_constants(const Call& call, const Tensor& x) {
  return x * along_channels(call.input("Scale"), x) + along_channels(call.input("Bias"), x);
}

void by_layer(Call& call) {
  call.set("Y", normalize_from(call.input("X"), call.integer("begin_norm_axis", 1),
                               call.optional_input("Scale"), call.optional_input("Bias"),
                               epsilon_of(call)));
}

// The fused norms of language models first add a bias and a residual.
Tensor with_residual(Call& call) {
  if (call.real("quant_scale", -1) > 0) {
    fail(ErrorKind::kNotImplemented, "a quantised result (quant_scale) is not supported");
  }
  Tensor x = call.input("x");
  if (call.has_input("residual")) {
    x = plus_optional(x, call.optional_input("bias")) +
        call.input("residual") * call.real("residual_alpha", 1);
  }
  call.set("residual_out", x);
  return x;
}

void by_root_mean_square(Call& call) {
  const Tensor x = with_residual(call);
  const int64_t begin = call.has("normalized_shape")
                            ? x.rank() - call.integers("normalized_shape").size()
                            : call.integer("begin_norm_axis", -1);
  const Dims row(x.shape().begin() + normalize_axis(begin, x.rank()), x.shape().end());
  const Tensor bias = call.optional_input("norm_bias");
  const auto [y, rstd] =
      rms_norm(x, row, flattened(call.optional_input("norm_weight")), epsilon_of(call));
  call.set("out", bias.defined() ? y + reshape(bias, row) : y);
  if (call.wants("inv_var")) call.set("inv_var", flattened(rstd));
}

void by_layer_with_residual(Call& call) {
  const Tensor x = with_residual(call);
  const Tensor weight = call.optional_input("norm_weight"), bias = call.optional_input("norm_bias");
  call.set("out",
           weight.defined() || bias.defined()
               ? normalize_from(x, call.integer("begin_norm_axis"), weight, bias, epsilon_of(call))
               : x);
}

// Power iteration finds the weight's largest singular value.
void by_spectrum(Call& call) {
  constexpr int64_t kMostIterations = 1000;
  const Tensor weight = call.input("Weight");
  const int64_t iterations = call.integer("power_iters", 1);
  require(iterations <= kMostIterations, "power_iters is {}, but the limit is {}", iterations,
          kMostIterations);
  const int64_t axis = call.integer("dim", 0);
  require(weight.rank() >= 2 && (axis == 0 || axis == 1), "dim {} does not fit the weight {}", axis,
          weight.shape());
  const Tensor matrix = flatten(axis == 0 ? weight : swap_axes(weight, 0, 1), 1);
  const auto unit = [&](const Tensor& x) {
    return detach(x / (sqrt(sum(square(x))) + call.real("eps", 1e-12)));
  };
  Tensor u = flattened(call.input("U")), v = flattened(call.input("V"));
  for (int64_t i = 0; i < iterations; ++i) {
    v = unit(matmul(u, matrix));
    u = unit(matmul(matrix, v));
  }
  call.set("Out", weight / dot(u, matmul(matrix, v)));
}

void register_normalization(OperatorTable& table) {
  table.add({.desc = "batch_norm|sync_batch_norm",
             .pir = "batch_norm|sync_batch_norm(X, Mean, Variance, Scale, Bias)"
                    " -> Y, MeanOut, VarianceOut",
             .run = on_channels("Y", by_batch)});
  table.add({.desc = "group_norm",
             .pir = "group_norm(X, Scale, Bias) -> Y",
             .run = on_channels("Y", by_group)});
  table.add({.desc = "instance_norm",
             .pir = "instance_norm(X, Scale, Bias) -> Y",
             .run = on_channels("Y", by_instance)});
  table.add({.desc = "lrn", .pir = "lrn(X) -> Out", .run = on_channels("Out", by_neighbours)});
  table.add({.desc = "affine_channel",
             .pir = "affine_channel(X, Scale, Bias) -> Out",
             .run = on_channels("Out", by_constants)});
  table.add({.desc = "layer_norm", .pir = "layer_norm(X, Scale, Bias) -> Y", .run = by_layer});
  table.add({.desc = "rms_norm",
             .pir = "rms_norm(x, norm_weight) -> out, inv_var;"
                    " fused_rms_norm_quant(x, bias, residual, norm_weight, norm_bias)"
                    " -> out, residual_out, inv_var",
             .run = by_root_mean_square});
  table.add({.desc = "fused_bias_residual_layernorm",
             .pir = "fused_bias_residual_layernorm(x, bias, residual, norm_weight, norm_bias)"
                    " -> out, residual_out",
             .run = by_layer_with_residual});
  table.add(
      {.desc = "spectral_norm", .pir = "spectral_norm(Weight, U, V) -> Out", .run = by_spectrum});
}

const OperatorFamily family(register_normalization);

}  // namespace
}  // namespace sculler::formats::paddle::layers
