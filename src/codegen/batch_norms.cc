#include "codegen/batch_norms.h"

#include <algorithm>

#include "codegen/block_routine.h"
#include "ir/builder.h"
#include "ops/rules.h"
#include "sculler/grad_mode.h"
#include "sculler/ops/normalization.h"

namespace sculler::codegen {
namespace {

using ir::Node;
using ir::Var;

// (x - mean) * scale + shift, with a value of each of those per channel.
Tensor affine(const Tensor& x, const Tensor& mean, const Tensor& scale, const Tensor& shift) {
  return (x - mean) * scale + shift;
}

Tensor by_channel(const Tensor& values, const Tensor& x) {
  Dims shape(x.rank() - 1, 1);
  shape[0] = x.dim(1);
  return reshape(values, shape);
}

// Each element-wise reader gets the expression anew, so an activation's gradient reads x, which is
// kept anyway, and the normalised values are never stored.
void apply_at_each_use(Var* y, const ir::Vars& ingredients) {
  const auto made_before = [&](Node* node) {
    ir::Builder builder(node);
    builder.location = y->node()->location;
    const Tracing tracing(&builder);
    const auto tensor = [&](int i) { return builder.tensor_for(ingredients[i]); };
    return builder.var_for(affine(tensor(0), tensor(1), tensor(2), tensor(3)));
  };
  const auto fuses = [](const ir::Use& use) { return BlockRoutine::supports(*use.node); };
  if (!std::ranges::all_of(y->uses(), fuses)) return y->replace_uses_with(made_before(y->node()));
  while (!y->uses().empty()) {
    const ir::Use use = y->uses().back();
    use.node->set_operand(use.slot, made_before(use.node));
  }
}

void split_forward(Node& node) {
  ir::Builder builder(&node);
  const Tracing tracing(&builder);
  const ValueList args = builder.values_of(node);
  const Tensor& x = args[0].as<Tensor>();
  const auto [mean, rstd, variance, scale, shift] =
      batch_norm_coefficients(x, args[1].as<Tensor>(), args[2].as<Tensor>(), args[3].as<double>());
  for (int i = 1; const Tensor& statistic : {mean, rstd, variance})
    node.result(i++)->replace_uses_with(builder.var_for(statistic));
  ir::Vars ingredients = {node.operand(0)};
  for (const Tensor& values : {mean, scale, shift})
    ingredients.push_back(builder.var_for(by_channel(values, x)));
  apply_at_each_use(node.result(0), ingredients);
}

void split_backward(Node& node) {
  ir::Builder builder(&node);
  const Tracing tracing(&builder);
  const ValueList args = builder.values_of(node);
  const Tensor &g = args[0].as<Tensor>(), &x = args[1].as<Tensor>(), &mean = args[3].as<Tensor>();
  const auto [dweight, dbias, g_scale, scale, shift] =
      batch_norm_backward_coefficients(g, x, args[2].as<Tensor>(), mean, args[4].as<Tensor>());
  const Tensor rest = affine(x, by_channel(mean, x), by_channel(scale, x), by_channel(shift, x));
  for (int i = 0; const Tensor& gradient : {rest + g * by_channel(g_scale, x), dweight, dbias})
    node.result(i++)->replace_uses_with(builder.var_for(gradient));
}

}  // namespace

void split_batch_norms(ir::Block& block) {
  static const Op& forward = op_table().at("batch_norm");
  static const Op& backward = op_table().at("batch_norm_backward");
  const NoGrad no_grad;
  for (Node* node : block.nodes()) {
    if (!node->is(forward) && !node->is(backward)) continue;
    if (node->result()->type.dtype() != DType::kFloat32) continue;
    node->is(forward) ? split_forward(*node) : split_backward(*node);
    block.erase(node);
  }
}

}  // namespace sculler::codegen
