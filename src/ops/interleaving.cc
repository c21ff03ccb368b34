// A channel shuffle of two halves, as one op that keeps a channels-last layout.
#include "ops/rules.h"
#include "sculler/ops/manipulation.h"

namespace sculler {
namespace {

Spec interleaved_spec(const Tensor& even, const Tensor& odd) {
  require(even.rank() >= 2, "even must have an axis of channels, unlike {}", even.shape());
  require_same_dtype("even", even, "odd", odd);
  require_shape("odd", odd, even.shape());
  Spec spec = Spec::of(even);
  spec.shape[1] = 2 * spec.shape[1];
  return spec;
}

Axes all_but_channels(const Tensor& even) {
  Axes axes;
  AxisList roles = axes.parallel(even.rank());
  roles[1] = Axes::opaque();
  axes.inputs = {roles, roles};
  axes.outputs = {roles};
  return axes;
}

void register_interleaving(OpTable& ops) {
  ops.add({.schema = "interleave_channels(Tensor even, Tensor odd) -> Tensor",
           .shape = interleaved_spec,
           .axes = all_but_channels,
           .decompose =
               [](const Tensor& even, const Tensor& odd) {
                 return reshape(stack({even, odd}, 2), interleaved_spec(even, odd).shape);
               },
           .keeps_half = true});
}

const OpFamily family(register_interleaving);

}  // namespace
}  // namespace sculler
