// The losses of classification. Classes lie along axis 1.
#include "formats/onnx/operators/layers.h"
#include "sculler/ops/cross_entropy.h"
#include "sculler/ops/softmax.h"

namespace sculler::formats::onnx {
namespace {

struct Labels {
  Labels(const Call& call, const Tensor& scores)
      : ids(call.input(1)),
        weights(call.optional_input(2)),
        ignored(call.integer("ignore_index", INT64_MIN)),
        reduction(layers::choice(call, "reduction", {"mean", "sum", "none"})) {
    require(scores.rank() >= 2, "the scores {} must be [samples, classes, ...]", scores.shape());
    require_dtype("the labels", ids, kInteger);
    require_rank("the labels", ids, scores.rank() - 1);
  }

  Tensor ids;
  Tensor weights;
  int64_t ignored;
  std::string reduction;
};

Tensor likelihood_loss(const Call& call) {
  const Tensor x = call.input();
  const Labels labels(call, x);
  return nll_loss(x, labels.ids, labels.weights, labels.ignored, labels.reduction);
}

void softmax_loss(Call& call) {
  const Tensor x = call.input();
  const Labels labels(call, x);
  call.set(cross_entropy(x, labels.ids, labels.weights, labels.ignored, labels.reduction,
                         /*soft_label=*/false, /*axis=*/1));
  if (call.wants(1)) call.set(log_softmax(x, 1), 1);
}

void register_losses(OperatorTable& table) {
  table.add({"NegativeLogLikelihoodLoss", layers::giving(likelihood_loss), Carried::kRefuses, {2}});
  table.add({"SoftmaxCrossEntropyLoss", softmax_loss, Carried::kRefuses, {2}});
}

const OperatorFamily family(register_losses);

}  // namespace
}  // namespace sculler::formats::onnx
