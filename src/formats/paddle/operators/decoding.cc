// From scores or steps to sequences of labels.
#include "sculler/ops/decoding.h"

#include "formats/paddle/operators/layers.h"
#include "formats/paddle/operators/sequences.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/scan.h"

namespace sculler::formats::paddle::layers {
namespace {

using In = const Tensor&;

void best_paths(Call& call) {
  const auto [scores, path] =
      viterbi_decode(call.input("Input"), call.input("Transition"), call.input("Length"),
                     call.flag("include_bos_eos_tag", true));
  call.set("Scores", scores);
  call.set("Path", path);
}

// [batch, steps]. The first two rows of `transition` score the first tag and the last.
Tensor crf_paths(In emission, In transition, In lengths) {
  require_rank("Emission", emission, 3);
  require_rank("Transition", transition, 2);
  const Tensor steps = unsqueeze(iota(emission.dim(1)), {1});
  const Tensor is_last = equal(steps + 1, along_rows(lengths, emission));
  const Tensor potentials = emission + where(equal(steps, 0), select(transition, 0, 0), 0) +
                            where(is_last, select(transition, 0, 1), 0);
  const Tensor path = viterbi_decode(potentials, slice(transition, 0, 2), lengths, false)[1];
  return pad(path, {0, 0}, {0, emission.dim(1) - path.dim(1)});
}

// With labels, it gives whether each tag is right.
void crf_decode(Call& call) {
  const Tensor emission = call.input("Emission"), transition = call.input("Transition");
  const Tensor lengths = flattened(call.optional_input("Length"));
  Tensor tags;
  if (lengths.defined()) {
    tags = crf_paths(emission, transition, lengths);
  } else {
    const Sequences s(call, "Emission");
    tags = unsqueeze(s.unpadded(crf_paths(s.padded(emission, s.longest()), transition, s.lengths)),
                     {1});
  }
  if (call.has_input("Label")) {
    Tensor is_right = equal(tags, reshape(call.input("Label"), tags.shape()));
    if (lengths.defined()) is_right = is_right & (iota(tags.dim(1)) < along_rows(lengths, tags));
    tags = cast(is_right, DType::kInt64);
  }
  call.set("ViterbiPath", tags);
}

// Which of the tokens along the last axis stay, given those that start a sequence.
Tensor kept_tokens(const Call& call, In tokens, In is_first) {
  Tensor kept = not_equal(tokens, call.integer("blank", 0));
  if (!call.flag("merge_repeated", true)) return kept;
  return kept & (is_first | not_equal(tokens, roll(tokens, {1}, {-1})));
}

void align_padded(Call& call) {
  const Tensor tokens = call.input("Input");
  require_rank("Input", tokens, 2);
  const Dim steps = tokens.dim(1);
  const Tensor lengths = reshape(call.input("InputLength"), {tokens.dim(0), 1});
  const Tensor kept = kept_tokens(call, tokens, equal(iota(steps), 0)) & (iota(steps) < lengths);
  // The others go to a spare column.
  const Tensor blank =
      full({tokens.dim(0), steps + 1}, call.integer("padding_value", 0), tokens.dtype());
  call.set("Output",
           narrow(put_along_axis(blank, where(kept, cumsum(kept, 1) - 1, steps), tokens, 1), 1, 0,
                  steps));
  call.set("OutputLength", cast(sum(kept, {1}, kKeepDim), tokens.dtype()));
}

void align(Call& call) {
  if (call.has_input("InputLength")) return align_padded(call);
  const Sequences s(call, "Input");
  const Tensor tokens = reshape(call.input("Input"), s.owners.shape());
  const Tensor kept = kept_tokens(call, tokens, equal(s.positions, 0));
  const Tensor left = masked_select(tokens, kept);
  // Where nothing is left, Paddle gives one row of -1.
  call.set("Output",
           unsqueeze(narrow(pad(left, {0}, {1}, "constant", -1), 0, 0, max(left.dim(0), 1)), {1}));
  call.set_lod("Output", {rows_at(offsets_of(kept), s.offsets)});
}

void register_decoding(OperatorTable& table) {
  table.add({.desc = "viterbi_decode",
             .pir = "viterbi_decode(Input, Transition, Length) -> Scores, Path",
             .run = best_paths});
  table.add({.desc = "crf_decoding",
             .pir = "crf_decoding(Emission, Transition, Label, Length) -> ViterbiPath",
             .run = crf_decode});
  table.add(
      {.desc = "gather_tree", .pir = "gather_tree(Ids, Parents) -> Out", .run = [](Call& call) {
         call.set("Out", gather_tree(call.input("Ids"), call.input("Parents")));
       }});
  table.add({.desc = "ctc_align",
             .pir = "ctc_align(Input, InputLength) -> Output, OutputLength",
             .run = align});
}

const OperatorFamily family(register_decoding);

}  // namespace
}  // namespace sculler::formats::paddle::layers
