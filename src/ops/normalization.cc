// Normalisation. Batch and group norm take x as [batch, channels, ...]; layer and RMS norm work on
// its last axes. Beside the result they give the statistics that their gradients read, which carry
// no gradient themselves and are float32 for a half type. `rstd` is 1 / sqrt(variance + epsilon).
#include "sculler/ops/normalization.h"

#include <cmath>

#include "ops/dispatch.h"
#include "ops/rules.h"
#include "ops/tracer.h"
#include "sculler/grad_mode.h"
#include "sculler/ops/pooling.h"

namespace sculler {
namespace {

// All four norms standardise sets of elements, and differ in how they form the sets.
struct Sets {
  Dims view;         // x reshaped,
  Ints within;       // so that a set runs along these axes
  Dims parameter;    // and a weight of this shape broadcasts against it
  Dims statistic;    // the shape of a result with one value per set
  bool is_centered;  // whether the mean is taken off
};

Dim product(const Tensor& x, int first, int last) {
  return numel(Dims(x.shape().begin() + first, x.shape().begin() + last));
}

Dim channels_of(const Tensor& x) {
  require(x.rank() >= 2, "x must have a batch and a channel axis, but its shape is {}", x.shape());
  return x.dim(1);
}

Sets batch_sets(const Tensor& x) {
  const Dim channels = channels_of(x);
  return {{x.dim(0), channels, product(x, 2, x.rank())}, {0, 2}, {channels, 1}, {channels}, true};
}

Sets group_sets(const Tensor& x, Dim groups) {
  const Dim channels = channels_of(x);
  require(ensure_at_most(1, groups) && unify(channels % groups, 0),
          "the {} channels of x {} do not make {} groups", channels, x.shape(), groups);
  const Dim members = channels / groups;
  return {.view = {x.dim(0), groups, members, product(x, 2, x.rank())},
          .within = {2, 3},
          .parameter = {groups, members, 1},
          .statistic = {x.dim(0), groups},
          .is_centered = true};
}

Sets row_sets(const Tensor& x, const Dims& normalized_shape, bool is_centered) {
  const int lead = x.rank() - normalized_shape.size();
  require(!normalized_shape.empty() && lead >= 0 &&
              unify(Dims(x.shape().begin() + lead, x.shape().end()), normalized_shape),
          "normalized_shape {} must be the last sizes of x {}", normalized_shape, x.shape());
  const Dim width = product(x, lead, x.rank());
  return {.view = {product(x, 0, lead), width},
          .within = {1},
          .parameter = {width},
          .statistic = {x.shape().begin(), x.shape().begin() + lead},
          .is_centered = is_centered};
}

DType statistic_dtype(const Tensor& x) {
  return kHalf.contains(x.dtype()) ? DType::kFloat32 : x.dtype();
}

// Mixed precision keeps these in float32 beside a half x.
void check_parameter(std::string_view name, const Tensor& parameter, const Tensor& x,
                     const Dims& shape) {
  if (!parameter.defined()) return;
  if (parameter.dtype() != statistic_dtype(x)) require_same_dtype("x", x, name, parameter);
  require(unify(parameter.shape(), shape), "for x {}, {} must have the shape {}, not {}", x.shape(),
          name, shape, parameter.shape());
}

// A weight or bias is flat, or has the `unflattened` shape.
void check_affine(std::string_view name, const Tensor& parameter, const Tensor& x, const Sets& sets,
                  const Dims& unflattened) {
  const bool is_flat = !parameter.defined() || parameter.rank() == 1 || unflattened.empty();
  check_parameter(name, parameter, x, is_flat ? Dims{numel(sets.parameter)} : unflattened);
}

void check_epsilon(double epsilon) {
  require(epsilon >= 0, "epsilon must not be negative, but is {}", epsilon);
}

// y, the mean if it is taken off, and rstd.
Specs forward_specs(const Sets& sets, const Tensor& x, const Tensor& weight, const Tensor& bias,
                    double epsilon, const Dims& unflattened = {}) {
  check_affine("weight", weight, x, sets, unflattened);
  check_affine("bias", bias, x, sets, unflattened);
  check_epsilon(epsilon);
  Specs specs(sets.is_centered ? 3 : 2, {sets.statistic, statistic_dtype(x)});
  specs[0] = Spec::of(x);
  return specs;
}

// The gradients of x, of the flat weight and, if the mean is taken off, of the flat bias.
Specs backward_specs(const Sets& sets, const Tensor& grad, const Tensor& x, const Tensor& weight,
                     const Tensor& mean, const Tensor& rstd, const Dims& unflattened = {}) {
  require_same_dtype("grad", grad, "x", x);
  require_shape("grad", grad, x.shape());
  check_affine("weight", weight, x, sets, unflattened);
  check_parameter("mean", mean, x, sets.statistic);
  check_parameter("rstd", rstd, x, sets.statistic);
  Specs specs(sets.is_centered ? 3 : 2, {{numel(sets.parameter)}, statistic_dtype(x)});
  specs[0] = Spec::of(x);
  return specs;
}

struct Standardized {
  Standardized(const Sets& sets, const Tensor& x, double epsilon) : values(reshape(x, sets.view)) {
    if (sets.is_centered) {
      center = mean(values, sets.within, kKeepDim);
      values = values - center;
    }
    variance = mean(square(values), sets.within, kKeepDim);
    rstd = rsqrt(variance + epsilon);
    values = values * rstd;
  }

  Tensor values;
  Tensor center;
  Tensor variance;
  Tensor rstd;
};

Tensor scaled(const Tensor& x, const Tensor& weight, const Dims& shape) {
  return weight.defined() ? x * reshape(weight, shape) : x;
}

Tensor shifted(const Tensor& x, const Tensor& bias, const Dims& shape) {
  return bias.defined() ? x + reshape(bias, shape) : x;
}

TensorList forward(const Sets& sets, const Tensor& x, const Tensor& weight, const Tensor& bias,
                   double epsilon, bool with_variance = false) {
  const Standardized s(sets, x, epsilon);
  const Tensor y = shifted(scaled(s.values, weight, sets.parameter), bias, sets.parameter);
  TensorList results = {reshape(y, x.shape())};
  for (const Tensor& statistic : {s.center, s.rstd, with_variance ? s.variance : Tensor()}) {
    if (statistic.defined()) results.push_back(reshape(detach(statistic), sets.statistic));
  }
  return results;
}

// Finds the statistics again, since higher derivatives must see how they depend on x.
TensorList backward(const Sets& sets, const Tensor& grad, const Tensor& x, const Tensor& weight,
                    double epsilon) {
  const Standardized s(sets, x, epsilon);
  const Tensor g = reshape(grad, sets.view), weighted = scaled(g, weight, sets.parameter);
  Tensor rest = weighted - s.values * mean(weighted * s.values, sets.within, kKeepDim);
  if (sets.is_centered) rest = rest - mean(weighted, sets.within, kKeepDim);
  TensorList results = {reshape(rest * s.rstd, x.shape()),
                        flatten(sum_to(g * s.values, sets.parameter))};
  if (sets.is_centered) results.push_back(flatten(sum_to(g, sets.parameter)));
  return results;
}

// From a backward op's results.
template <class Results>
Grads needed_grads(const Backward& b, const Results& results, const Tensor& weight,
                   const Tensor& bias = {}) {
  Grads grads(results.begin(), results.end());
  for (int slot = 0; slot < grads.size(); ++slot) {
    if (!b.needs(slot)) {
      grads[slot] = {};
    } else if (const Tensor& parameter = slot == 1 ? weight : bias; slot > 0) {
      if (parameter.rank() != 1) grads[slot] = reshape(grads[slot], parameter.shape());
    }
  }
  return grads;
}

// The axes of a norm's tensors. Only an axis that tells sets apart can be split.
struct NormAxes {
  // Batch norm.
  explicit NormAxes(const Tensor& x) : data(Axes::opaque(x.rank())) {
    data[1] = axes.parallel();
    statistic = flat = {data[1]};
  }
  // The others, whose first `lead` axes count samples. Parameters' gradients sum over those.
  NormAxes(const Tensor& x, int lead, int statistic_rank, Role role)
      : data(Axes::opaque(x.rank())), statistic(Axes::opaque(statistic_rank)), flat(1) {
    for (int axis = 0; axis < lead; ++axis) data[axis] = statistic[axis] = axes.add(role);
  }

  AxisList of(const Tensor& parameter) const {
    if (!parameter.defined()) return {};
    return parameter.rank() == 1 ? flat : Axes::opaque(parameter.rank());
  }

  Axes axes;
  AxisList data;
  AxisList statistic;
  AxisList flat;
};

NormAxes row_axes(const Tensor& x, const Dims& normalized_shape, Role role) {
  const int lead = x.rank() - normalized_shape.size();
  return {x, lead, lead, role};
}

Axes forward_axes(const NormAxes& n, const Tensor& weight, const Tensor& bias) {
  return n.axes.with({n.data, n.of(weight), n.of(bias)}, {n.data, n.statistic, n.statistic});
}

Axes backward_axes(const NormAxes& n, const Tensor& weight) {
  return n.axes.with({n.data, n.data, n.of(weight), n.statistic, n.statistic},
                     {n.data, n.flat, n.flat});
}

using In = const Tensor&;

constexpr DTypeSet kWide = DType::kFloat32 | DTypeSet(DType::kFloat64);

// Whether nothing else holds the gradient, which is as `x` and large enough for writing over it to
// pay: fresh memory beyond the cache is read before it is written.
bool is_spent(In grad, In x) {
  constexpr int64_t kLeastElements = 1 << 17;
  if (!grad.has_storage() || grad.numel() < kLeastElements || !x.has_storage()) return false;
  const TensorImpl& impl = grad.impl();
  return impl.has_one_owner() && !impl.view && impl.storage->has_one_owner() &&
         !impl.storage->is_foreign() && &grad.device() == &cpu_device() && !is_grad_enabled() &&
         current_tracer() == nullptr && grad.is_dense() && grad.has_strides(x.strides());
}

std::array<Tensor, 3> batch_norm_grads(In g, In x, In weight, In mean, In rstd, double epsilon) {
  if (!is_spent(g, x) || !kWide.contains(x.dtype()))
    return batch_norm_backward(g, x, weight, mean, rstd, epsilon);
  static const Op& apply = op_table().at("batch_norm_input_gradient");
  const auto [dweight, dbias, grad_scale, scale, shift] =
      batch_norm_backward_coefficients(g, x, weight, mean, rstd);
  std::array<Value, 6> args = {g, x, mean, grad_scale, scale, shift};
  return {call_in_place(apply, args).front(), dweight, dbias};
}

// Normalises by the batch's statistics. The last result is its biased variance.
void register_batch_norm(OpTable& ops) {
  ops.add({.schema = "batch_norm(Tensor x, Tensor? weight = None, Tensor? bias = None,"
                     " float epsilon = 1e-5) -> Tensor, Tensor, Tensor, Tensor",
           .dtypes = kFloating,
           .shape =
               [](In x, In weight, In bias, double epsilon) {
                 Specs specs = forward_specs(batch_sets(x), x, weight, bias, epsilon);
                 specs.push_back(specs.back());
                 return specs;
               },
           .axes =
               [](In x, In weight, In bias) {
                 Axes axes = forward_axes(NormAxes(x), weight, bias);
                 axes.outputs.push_back(axes.outputs.back());
                 return axes;
               },
           .saves = "x, weight, out1, out2",
           .differentiable_results = 1,
           .grad =
               [](const Backward& b, In g, In x, In weight, In bias, double epsilon) {
                 return needed_grads(
                     b, batch_norm_grads(g, x, weight, b.output(1), b.output(2), epsilon), weight,
                     bias);
               },
           .decompose =
               [](In x, In weight, In bias, double epsilon) {
                 return forward(batch_sets(x), x, weight, bias, epsilon, /*with_variance=*/true);
               }});
  ops.add(
      {.schema = "batch_norm_backward(Tensor grad, Tensor x, Tensor? weight, Tensor mean,"
                 " Tensor rstd, float epsilon) -> Tensor, Tensor, Tensor",
       .dtypes = kFloating,
       .shape = [](In grad, In x, In weight, In mean,
                   In rstd) { return backward_specs(batch_sets(x), grad, x, weight, mean, rstd); },
       .axes = [](In, In x, In weight) { return backward_axes(NormAxes(x), weight); },
       .decompose =
           [](In grad, In x, In weight, In, In, double epsilon) {
             return backward(batch_sets(x), grad, x, weight, epsilon);
           }});
}

Tensor or_filled(const Tensor& vector, const Tensor& like, double value) {
  return vector.defined() ? vector : full(like.shape(), value, like.dtype());
}

// Batch norm and its gradient without their last, element-wise step, which the compiler then fuses
// with its neighbours. All results have one value per channel.
void register_batch_norm_coefficients(OpTable& ops) {
  constexpr int kResults = 5;
  // Gives the mean, rstd, the variance, scale and shift: y = (x - mean) * scale + shift.
  ops.add({.schema = "batch_norm_coefficients(Tensor x, Tensor? weight, Tensor? bias,"
                     " float epsilon) -> Tensor, Tensor, Tensor, Tensor, Tensor",
           .dtypes = kWide,
           .shape =
               [](In x, In weight, In bias, double epsilon) {
                 return Specs(kResults, forward_specs(batch_sets(x), x, weight, bias, epsilon)[1]);
               },
           .decompose = [](In x, In weight, In bias, double epsilon) -> TensorList {
             const Standardized s(batch_sets(x), x, epsilon);
             const Tensor rstd = flatten(s.rstd);
             return {flatten(s.center), rstd, flatten(s.variance),
                     rstd * or_filled(weight, rstd, 1), clone(or_filled(bias, rstd, 0))};
           }});
  // Gives the gradients of the weight and the bias, then grad_scale, scale and shift: that of x is
  // grad * grad_scale + (x - mean) * scale + shift.
  ops.add({.schema = "batch_norm_backward_coefficients(Tensor grad, Tensor x, Tensor? weight,"
                     " Tensor mean, Tensor rstd) -> Tensor, Tensor, Tensor, Tensor, Tensor",
           .dtypes = kWide,
           .shape =
               [](In grad, In x, In weight, In mean, In rstd) {
                 return Specs(kResults,
                              backward_specs(batch_sets(x), grad, x, weight, mean, rstd)[1]);
               },
           .decompose = [](In grad, In x, In weight, In center, In rstd) -> TensorList {
             const Sets sets = batch_sets(x);
             const Tensor g = reshape(grad, sets.view);
             const Tensor products = g * (reshape(x, sets.view) - reshape(center, sets.parameter));
             const Tensor grad_scale = rstd * or_filled(weight, rstd, 1);
             return {sum(products, sets.within) * rstd, sum(g, sets.within), grad_scale,
                     -mean(products, sets.within) * square(rstd) * grad_scale,
                     -mean(g, sets.within) * grad_scale};
           }});
  // That last step, as an op that can work in place.
  ops.add({.schema = "batch_norm_input_gradient(Tensor grad, Tensor x, Tensor mean,"
                     " Tensor grad_scale, Tensor scale, Tensor shift) -> Tensor",
           .dtypes = kWide,
           .shape =
               [](In grad, In x, Args args) {
                 require_same_dtype("grad", grad, "x", x);
                 require_shape("grad", grad, x.shape());
                 for (const Value& vector : args.subspan(2))
                   check_parameter("each coefficient", vector.as<Tensor>(), x, {channels_of(x)});
                 return Spec::of(x);
               },
           .decompose =
               [](In grad, In x, In center, In grad_scale, In scale, In shift) {
                 Dims shape(x.rank() - 1, 1);
                 shape[0] = x.dim(1);
                 return scaled(grad, grad_scale, shape) +
                        shifted(scaled(x - reshape(center, shape), scale, shape), shift, shape);
               }});
}

void register_group_norm(OpTable& ops) {
  ops.add({.schema = "group_norm(Tensor x, size groups, Tensor? weight = None, Tensor? bias = None,"
                     " float epsilon = 1e-5) -> Tensor, Tensor, Tensor",
           .dtypes = kFloating,
           .shape =
               [](In x, Dim groups, In weight, In bias, double epsilon) {
                 return forward_specs(group_sets(x, groups), x, weight, bias, epsilon);
               },
           .axes = [](In x, Dim, In weight,
                      In bias) { return forward_axes({x, 1, 2, Role::kParallel}, weight, bias); },
           .saves = "x, weight, out1, out2",
           .differentiable_results = 1,
           .grad =
               [](const Backward& b, In g, In x, Dim groups, In weight, In bias, double epsilon) {
                 return needed_grads(
                     b,
                     group_norm_backward(g, x, groups, weight, b.output(1), b.output(2), epsilon),
                     weight, bias);
               },
           .decompose =
               [](In x, Dim groups, In weight, In bias, double epsilon) {
                 return forward(group_sets(x, groups), x, weight, bias, epsilon);
               }});
  ops.add({.schema = "group_norm_backward(Tensor grad, Tensor x, size groups, Tensor? weight,"
                     " Tensor mean, Tensor rstd, float epsilon) -> Tensor, Tensor, Tensor",
           .dtypes = kFloating,
           .shape =
               [](In grad, In x, Dim groups, In weight, In mean, In rstd) {
                 return backward_specs(group_sets(x, groups), grad, x, weight, mean, rstd);
               },
           .axes = [](In, In x, Dim,
                      In weight) { return backward_axes({x, 1, 2, Role::kSum}, weight); },
           .decompose =
               [](In grad, In x, Dim groups, In weight, In, In, double epsilon) {
                 return backward(group_sets(x, groups), grad, x, weight, epsilon);
               }});
}

// The weight and the bias are flat, or have the normalised shape.
void register_layer_norm(OpTable& ops) {
  ops.add({.schema = "layer_norm(Tensor x, size[] normalized_shape, Tensor? weight = None,"
                     " Tensor? bias = None, float epsilon = 1e-5) -> Tensor, Tensor, Tensor",
           .dtypes = kFloating,
           .shape =
               [](In x, const Dims& shape, In weight, In bias, double epsilon) {
                 return forward_specs(row_sets(x, shape, true), x, weight, bias, epsilon, shape);
               },
           .axes =
               [](In x, const Dims& shape, In weight, In bias) {
                 return forward_axes(row_axes(x, shape, Role::kParallel), weight, bias);
               },
           .saves = "x, weight, out1, out2",
           .differentiable_results = 1,
           .grad =
               [](const Backward& b, In g, In x, const Dims& shape, In weight, In bias,
                  double epsilon) {
                 return needed_grads(
                     b, layer_norm_backward(g, x, shape, weight, b.output(1), b.output(2), epsilon),
                     weight, bias);
               },
           .decompose =
               [](In x, const Dims& shape, In weight, In bias, double epsilon) {
                 return forward(row_sets(x, shape, true), x, weight, bias, epsilon);
               }});
  ops.add({.schema = "layer_norm_backward(Tensor grad, Tensor x, size[] normalized_shape,"
                     " Tensor? weight, Tensor mean, Tensor rstd, float epsilon)"
                     " -> Tensor, Tensor, Tensor",
           .dtypes = kFloating,
           .shape =
               [](In grad, In x, const Dims& shape, In weight, In mean, In rstd) {
                 return backward_specs(row_sets(x, shape, true), grad, x, weight, mean, rstd,
                                       shape);
               },
           .axes = [](In, In x, const Dims& shape,
                      In weight) { return backward_axes(row_axes(x, shape, Role::kSum), weight); },
           .decompose =
               [](In grad, In x, const Dims& shape, In weight, In, In, double epsilon) {
                 return backward(row_sets(x, shape, true), grad, x, weight, epsilon);
               }});
}

void register_rms_norm(OpTable& ops) {
  ops.add({.schema = "rms_norm(Tensor x, size[] normalized_shape, Tensor? weight = None,"
                     " float epsilon = 1e-5) -> Tensor, Tensor",
           .dtypes = kFloating,
           .shape =
               [](In x, const Dims& shape, In weight, double epsilon) {
                 return forward_specs(row_sets(x, shape, false), x, weight, {}, epsilon, shape);
               },
           .axes =
               [](In x, const Dims& shape, In weight) {
                 const NormAxes n = row_axes(x, shape, Role::kParallel);
                 return n.axes.with({n.data, n.of(weight)}, {n.data, n.statistic});
               },
           .saves = "x, weight, out1",
           .differentiable_results = 1,
           .grad =
               [](const Backward& b, In g, In x, const Dims& shape, In weight, double epsilon) {
                 return needed_grads(
                     b, rms_norm_backward(g, x, shape, weight, b.output(1), epsilon), weight);
               },
           .decompose =
               [](In x, const Dims& shape, In weight, double epsilon) {
                 return forward(row_sets(x, shape, false), x, weight, {}, epsilon);
               }});
  ops.add({.schema = "rms_norm_backward(Tensor grad, Tensor x, size[] normalized_shape,"
                     " Tensor? weight, Tensor rstd, float epsilon) -> Tensor, Tensor",
           .dtypes = kFloating,
           .shape =
               [](In grad, In x, const Dims& shape, In weight, In rstd) {
                 return backward_specs(row_sets(x, shape, false), grad, x, weight, {}, rstd, shape);
               },
           .axes =
               [](In, In x, const Dims& shape, In weight) {
                 const NormAxes n = row_axes(x, shape, Role::kSum);
                 return n.axes.with({n.data, n.data, n.of(weight), n.statistic}, {n.data, n.flat});
               },
           .decompose =
               [](In grad, In x, const Dims& shape, In weight, In, double epsilon) {
                 return backward(row_sets(x, shape, false), grad, x, weight, epsilon);
               }});
}

Spec frozen_spec(In x, In mean, In variance, In weight, In bias, double epsilon) {
  const Dims shape = {channels_of(x)};
  check_parameter("the mean", mean, x, shape);
  check_parameter("the variance", variance, x, shape);
  check_parameter("weight", weight, x, shape);
  check_parameter("bias", bias, x, shape);
  check_epsilon(epsilon);
  return Spec::of(x);
}

Axes frozen_axes(In x, In /*mean*/, In /*variance*/, In weight, In bias) {
  NormAxes n(x);
  for (Axis& axis : n.data) {
    if (axis.role == Role::kOpaque) axis = n.axes.parallel();
  }
  return n.axes.with({n.data, n.flat, n.flat, n.of(weight), n.of(bias)}, {n.data});
}

Tensor frozen_norm(In x, In mean, In variance, In weight, In bias, double epsilon) {
  Dims shape(x.rank() - 1, 1);
  shape[0] = x.dim(1);
  const Tensor scale = scaled(reshape(rsqrt(variance + epsilon), shape), weight, shape);
  return shifted((x - reshape(mean, shape)) * scale, bias, shape);
}

Grads frozen_grad(const Backward& b, In g, In x, In mean, In variance, In weight, In /*bias*/,
                  double epsilon) {
  const auto per_channel = [](const Tensor& terms) {
    Ints others = {0};
    for (int axis = 2; axis < terms.rank(); ++axis) others.push_back(axis);
    return sum(as_dtype(terms, statistic_dtype(terms)), others);
  };
  Grads grads(5);
  if (b.needs(0) || b.needs(1)) {
    grads[0] = batch_norm_frozen(g, zeros_like(mean), variance, weight, {}, epsilon);
    if (b.needs(1)) grads[1] = -per_channel(grads[0]);
  }
  if (b.needs(2) || b.needs(3)) {
    const Tensor slope = per_channel(g * batch_norm_frozen(x, mean, variance, {}, {}, epsilon));
    if (b.needs(2)) grads[2] = scaled(slope, weight, slope.shape()) * -0.5 / (variance + epsilon);
    if (b.needs(3)) grads[3] = slope;
  }
  if (b.needs(4)) grads[4] = per_channel(g);
  return grads;
}

Tensor vector_norm(const Tensor& x, double p, int64_t axis) {
  if (std::isinf(p)) return (p > 0 ? amax : amin)(abs(x), {axis}, kKeepDim);
  if (p == 0) return as_dtype(sum(not_equal(x, 0), {axis}, kKeepDim), x.dtype());
  const Tensor total = sum(p == 2 ? square(x) : pow(abs(x), p), {axis}, kKeepDim);
  if (p < 0) return pow(total, 1 / p);
  // The root is infinitely steep at zero, which would put NaN in a zero vector's gradient.
  const Tensor is_zero = equal(total, 0), positive = where(is_zero, 1, total);
  return where(is_zero, 0, p == 2 ? sqrt(positive) : pow(positive, 1 / p));
}

Tensor response_norm(const Tensor& x, int64_t size, double alpha, double beta, double k) {
  require(x.rank() >= 3, "x must have at least 3 axes, but its shape is {}", x.shape());
  require(size > 0, "size must be positive, not {}", size);
  // Pools along the channels, as the rows of a one-channel image.
  const Tensor squares = reshape(square(x), {x.dim(0), 1, x.dim(1), product(x, 2, x.rank())});
  const Tensor means = avg_pool(squares, {size, 1}, {1}, {size / 2, (size - 1) / 2, 0, 0},
                                /*same=*/false, /*ceil_mode=*/false, /*exclusive=*/false);
  return x * pow(reshape(means, x.shape()) * alpha + k, -beta);
}

void register_normalization(OpTable& ops) {
  register_batch_norm(ops);
  register_batch_norm_coefficients(ops);
  register_group_norm(ops);
  register_layer_norm(ops);
  register_rms_norm(ops);
  // Batch norm by statistics that are given, as in evaluation.
  ops.add({.schema = "batch_norm_frozen(Tensor x, Tensor mean, Tensor variance,"
                     " Tensor? weight = None, Tensor? bias = None, float epsilon = 1e-5) -> Tensor",
           .dtypes = kFloating,
           .shape = frozen_spec,
           .axes = frozen_axes,
           .saves = "x for variance weight, mean for variance weight, variance, weight",
           .grad = frozen_grad,
           .decompose = frozen_norm});
  ops.add({.schema = "instance_norm(Tensor x, Tensor? weight = None, Tensor? bias = None,"
                     " float epsilon = 1e-5) -> Tensor",
           .dtypes = kFloating,
           .decompose =
               [](In x, In weight, In bias, double epsilon) {
                 return group_norm(x, max(channels_of(x), 1), weight, bias, epsilon)[0];
               },
           .keeps_half = true});
  ops.add({.schema = "normalize(Tensor x, float p = 2.0, int axis = 1, float epsilon = 1e-12)"
                     " -> Tensor",
           .dtypes = kFloating,
           .decompose = [](In x, double p, int64_t axis, double epsilon) {
             return x / maximum(vector_norm(x, p, axis), epsilon);
           }});
  ops.add({.schema = "local_response_norm(Tensor x, int size, float alpha = 1e-4,"
                     " float beta = 0.75, float k = 1.0) -> Tensor",
           .dtypes = kFloating,
           .decompose = response_norm});
}

const OpFamily family(register_normalization);

}  // namespace
}  // namespace sculler
