// The losses and metrics that programs saved for testing keep.
#include "formats/paddle/operators/layers.h"
#include "formats/paddle/operators/operands.h"

#include "sculler/ops/cross_entropy.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/loss.h"
#include "sculler/ops/softmax.h"

namespace sculler::formats::paddle::layers {
namespace {

using In = const Tensor&;

// The result keeps `axis`, with size 1.
Tensor entropy(const Call& call, In log_probabilities, int64_t axis) {
  Tensor label = call.input("Label");
  if (call.flag("soft_label", false)) {
    return -sum(where(equal(label, 0), 0, label * log_probabilities), {axis}, kKeepDim);
  }
  if (label.rank() < log_probabilities.rank()) label = unsqueeze(label, {axis});
  const Tensor is_ignored = equal(label, call.integer("ignore_index", -100));
  return where(is_ignored, 0,
               -take_along_axis(log_probabilities, where(is_ignored, 0, label), axis));
}

void softmax_entropy(Call& call) {
  const Tensor x = call.input("Logits");
  const int64_t axis = call.integer("axis", -1);
  const bool takes_logits = call.flag("use_softmax", true);
  call.set("Loss", entropy(call, takes_logits ? log_softmax(x, axis) : log(x), axis));
  if (call.wants("Softmax")) call.set("Softmax", takes_logits ? softmax(x, axis) : x);
}

void sigmoid_entropy(Call& call) {
  const Tensor x = call.input("X"), label = call.input("Label");
  const Tensor counts = not_equal(label, call.integer("ignore_index", -100));
  const Tensor losses = where(
      counts,
      binary_cross_entropy_with_logits(x, label, {}, "none", call.optional_input("pos_weight")), 0);
  call.set("Out", call.flag("normalize", false)
                      ? losses / maximum(cast(sum(counts), x.dtype()), 1e-5)
                      : losses);
}

void huber(Call& call) {
  const Tensor x = call.input("X"), y = call.input("Y");
  call.set("Out", smooth_l1_loss(x, y, "none", call.real("delta")));
  if (call.wants("Residual")) call.set("Residual", y - x);
}

void divergence(Call& call) {
  call.set("Loss", kl_div(call.input("X"), call.input("Target"), call.text("reduction", "mean"),
                          call.flag("log_target", false)));
}

void likelihood(Call& call) {
  call.set("Out", nll_loss(call.input("X"), call.input("Label"), call.optional_input("Weight"),
                           call.integer("ignore_index", -100), call.text("reduction", "mean")));
}

void accuracy(Call& call) {
  const Tensor guesses = call.input("Indices");
  require_rank("Indices", guesses, 2);
  const Dim total = guesses.dim(0);
  const Tensor correct = sum(any(equal(guesses, reshape(call.input("Label"), {total, 1})), {1}));
  const auto set = [&](Call::Name slot, In value) {
    call.set(slot, operands::with_declared_rank(call, value, slot));
  };
  set("Accuracy", cast(correct, DType::kFloat32) / max(total, 1));
  set("Correct", cast(correct, DType::kInt32));
  set("Total", full({}, total, DType::kInt32));
}

void cosine(Call& call) {
  const Tensor x = flatten(call.input("X"), 1), y = flatten(call.input("Y"), 1);
  const auto row_sums = [](In terms) { return sum(terms, {1}, kKeepDim); };
  call.set("Out", row_sums(x * y) / (sqrt(row_sums(square(x))) * sqrt(row_sums(square(y)))));
}

void register_losses(OperatorTable& table) {
  table.add({.desc = "softmax_with_cross_entropy",
             .pir = "cross_entropy_with_softmax(Logits, Label) -> Softmax, Loss",
             .run = softmax_entropy});
  table.add({.desc = "cross_entropy|cross_entropy2",
             .run = [](Call& call) { call.set("Y", entropy(call, log(call.input("X")), -1)); }});
  table.add({.desc = "sigmoid_cross_entropy_with_logits",
             .pir = "sigmoid_cross_entropy_with_logits(X, Label, pos_weight) -> Out",
             .run = sigmoid_entropy});
  table.add({.desc = "bce_loss", .pir = "bce_loss(X, Label) -> Out", .run = [](Call& call) {
               call.set("Out",
                        binary_cross_entropy(call.input("X"), call.input("Label"), {}, "none"));
             }});
  table.add({.desc = "huber_loss", .pir = "huber_loss(X, Y) -> Out, Residual", .run = huber});
  table.add({.desc = "kldiv_loss", .pir = "kldiv_loss(X, Target) -> Loss", .run = divergence});
  table.add({.desc = "nll_loss", .pir = "nll_loss(X, Label, Weight) -> Out", .run = likelihood});
  table.add(
      {.desc = "log_loss", .pir = "log_loss(Predicted, Labels) -> Loss", .run = [](Call& call) {
         call.set("Loss",
                  log_loss(call.input("Predicted"), call.input("Labels"), call.real("epsilon")));
       }});
  table.add(
      {.desc = "label_smooth", .pir = "label_smooth(X, PriorDist) -> Out", .run = [](Call& call) {
         call.set("Out", label_smooth(call.input("X"), call.optional_input("PriorDist"),
                                      call.real("epsilon", 0)));
       }});
  table.add({.desc = "accuracy",
             .pir = "accuracy(Out, Indices, Label) -> Accuracy, Correct, Total",
             .run = accuracy});
  table.add({.desc = "cos_sim", .run = cosine});
}

const OperatorFamily family(register_losses);

}  // namespace
}  // namespace sculler::formats::paddle::layers
