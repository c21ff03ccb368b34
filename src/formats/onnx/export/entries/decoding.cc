// Entries that follow sequences of labels, as loops.
#include "formats/onnx/export/entry.h"
#include "formats/onnx/export/subgraphs.h"
#include "ops/rules.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/sorting.h"
#include "sculler/ops/tracing.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;

// From the choices `last` [batch, paths], those of every step, by origins [steps, batch, choices].
Tensor followed_back(NodeWriter& w, In origins, In last) {
  const Dim steps = origins.dim(0);
  const auto turn = [&](In count, const TensorList& state) -> TensorList {
    return {take_along_axis(gather(origins, {steps - 1 - count}), state[0], 1), state[0]};
  };
  return flip(counted_loop(w, steps, {last}, turn)[1], {0});
}

TensorList write_viterbi_decode(NodeWriter& w, In potentials, In transitions, In any_lengths,
                                bool has_ends) {
  const Tensor lengths = unsqueeze(as_dtype(any_lengths, DType::kInt64), {1});
  Tensor first = select(potentials, 1, 0);
  if (has_ends) first = first + select(transitions, 0, -1);
  const auto turn = [&](In step, const TensorList& state) -> TensorList {
    const auto [best, origins] = topk(unsqueeze(state[0], {2}) + transitions, 1, 1);
    const Tensor moves = (step > 0) & (step < lengths);
    return {where(moves, select(best, 1, 0) + gather(potentials, {step}, 1), state[0]),
            where(moves, select(origins, 1, 0), iota(potentials.dim(2)))};
  };
  const TensorList ends = counted_loop(w, potentials.dim(1), {first}, turn);
  const auto [score, tag] =
      topk(has_ends ? ends[0] + where(lengths > 0, select(transitions, 0, -2), 0) : ends[0], 1);
  const Tensor paths = swap_axes(select(followed_back(w, ends[1], tag), 2, 0), 0, 1);
  const Tensor steps = iota(sized_by(amax(pad(flatten(lengths), {1}, {0}))).dim(0));
  return {select(score, 1, 0), where(steps < lengths, gather(paths, {steps}, 1), 0)};
}

Tensor write_gather_tree(NodeWriter& w, In ids, In parents) {
  // A step before the first lets the loop turn when there are none.
  const Tensor origins = pad(as_dtype(parents, DType::kInt64), {1, 0, 0}, {0, 0, 0});
  const Tensor beams = followed_back(w, where(origins < ids.dim(2), maximum(origins, 0), 0),
                                     broadcast(iota(ids.dim(2)), {ids.dim(1), ids.dim(2)}));
  return take_along_axis(ids, slice(beams, 0, 1), 2);
}

void register_decoding(NodeEntries& table) {
  table.add({.ops = "viterbi_decode", .dtypes = kWideFloats, .write = write_viterbi_decode});
  table.add({.ops = "gather_tree", .write = write_gather_tree});
}

const EntryFamily family(register_decoding);

}  // namespace
}  // namespace sculler::formats::onnx
