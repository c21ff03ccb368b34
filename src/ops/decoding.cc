// Finding the best sequences of labels.
#include "sculler/ops/decoding.h"

#include "ops/rules.h"

namespace sculler {
namespace {

using In = const Tensor&;

Specs viterbi_specs(In potentials, In transitions, In lengths, bool include_bos_eos_tag) {
  require_rank("potentials", potentials, 3);
  const Dim batch = potentials.dim(0), tags = potentials.dim(2);
  require(ensure_at_most(1, potentials.dim(1)) && ensure_at_most(include_bos_eos_tag ? 2 : 1, tags),
          "potentials {} has too few steps or tags", potentials.shape());
  require_shape("transitions", transitions, {tags, tags});
  require_same_dtype("potentials", potentials, "transitions", transitions);
  require_shape("lengths", lengths, {batch});
  require_dtype("lengths", lengths, kInteger);
  return {{{batch}, potentials.dtype()}, {{batch, Dim::unknown()}, DType::kInt64}};
}

Spec tree_spec(In ids, In parents) {
  require_rank("ids", ids, 3);
  require_shape("parents", parents, ids.shape());
  require_dtype("parents", parents, kInteger);
  return Spec::of(ids);
}

Axes tree_axes() {
  Axes axes;
  const AxisList roles = {Axes::opaque(), axes.parallel(), Axes::opaque()};
  return axes.with({roles, roles}, {roles});
}

void register_decoding(OpTable& ops) {
  // The best score, and the tags that reach it, of each sample of `potentials` [batch, steps,
  // tags]. Paths are padded with 0 to the longest. With `include_bos_eos_tag`, the last row of
  // `transitions` scores a path's first tag, and the row before it the last tag.
  ops.add({.schema = "viterbi_decode(Tensor potentials, Tensor transitions, Tensor lengths,"
                     " bool include_bos_eos_tag = True) -> Tensor, Tensor",
           .dtypes = kFloating,
           .shape = viterbi_specs,
           .differentiable_results = 0});
  // A beam search's whole sequences, from each step's choices [steps, batch, beams] and the beams
  // that they continued.
  ops.add({.schema = "gather_tree(Tensor ids, Tensor parents) -> Tensor",
           .dtypes = DType::kInt32 | DTypeSet(DType::kInt64),
           .shape = tree_spec,
           .axes = tree_axes,
           .differentiable_results = 0});
}

const OpFamily family(register_decoding);

}  // namespace
}  // namespace sculler
