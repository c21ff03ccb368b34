// Softmax and its logarithm. A line of nothing but minus infinity gives NaN, as 0 / 0 does.
#include "sculler/ops/softmax.h"

#include "ops/rules.h"

namespace sculler {
namespace {

Spec softmax_spec(const Tensor& x, int64_t axis) {
  normalize_axis(axis, x.rank());
  return Spec::of(x);
}

Spec backward_spec(const Tensor& g, const Tensor& out, int64_t axis) {
  require_shape("g", g, out.shape());
  return softmax_spec(out, axis);
}

AxisList parallel_but_for(int64_t axis, int rank, Axes& axes) {
  AxisList roles = axes.parallel(rank);
  if (rank > 0) roles[normalize_axis(axis, rank)] = Axes::opaque();
  return roles;
}

Axes softmax_axes(const Tensor& x, int64_t axis) {
  Axes axes;
  const AxisList roles = parallel_but_for(axis, x.rank(), axes);
  return axes.with({roles}, {roles});
}

Axes backward_axes(const Tensor& /*g*/, const Tensor& out, int64_t axis) {
  Axes axes;
  const AxisList roles = parallel_but_for(axis, out.rank(), axes);
  return axes.with({roles, roles}, {roles});
}

Tensor total(const Tensor& x, int64_t axis) { return sum(x, {axis}, kKeepDim); }

// Keeps exp from overflowing.
Tensor below_largest(const Tensor& x, int64_t axis) {
  return numel(x.shape()) == 0 ? x : x - amax(detach(x), {axis}, kKeepDim);
}

void register_softmax(OpTable& ops) {
  const auto add = [&](OpDef definition) {
    definition.dtypes = kFloating;
    definition.promotion = Promotion::kCommon;
    ops.add(definition);
  };

  add({.schema = "softmax(Tensor x, int axis = -1) -> Tensor",
       .shape = softmax_spec,
       .axes = softmax_axes,
       .saves = "out",
       .grad = [](const Backward& b, const Tensor& g, const Tensor&,
                  int64_t axis) { return softmax_backward(g, b.output(), axis); },
       .decompose =
           [](const Tensor& x, int64_t axis) {
             const Tensor weights = exp(below_largest(x, axis));
             return weights / total(weights, axis);
           }});
  add({.schema = "log_softmax(Tensor x, int axis = -1) -> Tensor",
       .shape = softmax_spec,
       .axes = softmax_axes,
       .saves = "out",
       .grad = [](const Backward& b, const Tensor& g, const Tensor&,
                  int64_t axis) { return log_softmax_backward(g, b.output(), axis); },
       .decompose =
           [](const Tensor& x, int64_t axis) {
             const Tensor shifted = below_largest(x, axis);
             // The largest terms are 1, and would round small ones away in a plain sum.
             const Tensor ones = cast(equal(shifted, 0), x.dtype());
             return shifted - log1p(total(exp(shifted) - ones, axis) + (total(ones, axis) - 1));
           }});
  add({.schema = "softmax_backward(Tensor g, Tensor out, int axis) -> Tensor",
       .shape = backward_spec,
       .axes = backward_axes,
       .decompose = [](const Tensor& g, const Tensor& out, int64_t axis) {
         return out * (g - total(g * out, axis));
       }});
  add({.schema = "log_softmax_backward(Tensor g, Tensor out, int axis) -> Tensor",
       .shape = backward_spec,
       .axes = backward_axes,
       .decompose = [](const Tensor& g, const Tensor& out, int64_t axis) {
         return g - exp(out) * total(g, axis);
       }});
}

const OpFamily family(register_softmax);

}  // namespace
}  // namespace sculler
