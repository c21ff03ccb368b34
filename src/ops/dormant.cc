#include "ops/dormant.h"

#include <utility>

#include "ops/rules.h"
#include "sculler/ops/normalization.h"

namespace sculler {
namespace {

thread_local bool exporting = false;

void register_dormant(OpTable& ops) {
  // What `dropout` is outside training.
  ops.add({.schema = "dormant_dropout(Tensor x, float p, bool upscale) -> Tensor",
           .dtypes = kFloating,
           .decompose = [](const Tensor& x, double p, bool upscale) {
             return upscale ? x : x * (1 - p);
           }});
  // `batch_norm_frozen`, for statistics that training would update with this momentum.
  ops.add({.schema = "dormant_batch_norm(Tensor x, Tensor mean, Tensor variance, Tensor? weight,"
                     " Tensor? bias, float epsilon, float momentum) -> Tensor",
           .dtypes = kFloating,
           .decompose =
               [](const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                  const Tensor& bias, double epsilon) {
                 return batch_norm_frozen(x, mean, variance, weight, bias, epsilon);
               },
           .keeps_half = true});
}

const OpFamily family(register_dormant);

}  // namespace

bool is_exporting() { return exporting; }

bool exchange_exporting(bool value) { return std::exchange(exporting, value); }

}  // namespace sculler
