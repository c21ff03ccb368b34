#include "runtime/sample_flow.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/structure.h"
#include "ops/dispatch.h"

namespace sculler::runtime {

using ir::Node;
using ir::Var;

SampleFlow::SampleFlow(const ir::Block& block, Dim batch) : batch_(batch) {
  for (Var* parameter : block.parameters()) {
    if (parameter->type.rank() > 0 && parameter->type.shape()[0] == batch) hold(parameter);
  }
}

void SampleFlow::hold(Var* var) {
  holders_.insert(var);
  vars_.push_back(var);
}

bool SampleFlow::pass(Node& node) {
  const bool is_fused = node.is(ir::fused_op());
  if (node.has_effect() || node.defines_sizes() || (!is_fused && !node.regions().empty()))
    return false;
  if (std::ranges::none_of(node.operands(), [&](const Var* var) { return holds_samples(var); }))
    return true;
  const auto has_batch = [&](const Var* var) {
    return var == nullptr || (var->type.rank() > 0 && var->type.shape()[0] == batch_);
  };
  if (!std::ranges::all_of(node.results(), has_batch)) return false;
  const bool passes = is_fused         ? pass_region(node, node.region())
                      : node.op().axes ? pass_roles(node)
                                       : pass_decomposition(node);
  for (Var* result : node.results()) {
    if (passes && result != nullptr) hold(result);
  }
  return passes;
}

bool SampleFlow::pass_region(const Node& node, const ir::Block& region) {
  for (Var* parameter : region.parameters()) {
    if (holds_samples(node.operand(parameter->index()))) hold(parameter);
  }
  return std::ranges::all_of(region.nodes(), [&](Node* inner) { return pass(*inner); }) &&
         std::ranges::all_of(region.results(), [&](const Var* var) { return holds_samples(var); });
}

bool SampleFlow::pass_decomposition(const Node& node) {
  const Op& op = node.op();
  if (!op.decompose) return false;
  ir::Block parts;
  SampleFlow inner(parts, batch_);
  ir::Builder builder(parts);
  builder.keeps_composites = false;
  const Tracing tracing(&builder);
  ValueList arguments = node.values([&](int slot) {
    Var* parameter = parts.add_parameter(node.operand(slot)->type);
    if (holds_samples(node.operand(slot))) inner.hold(parameter);
    return builder.tensor_for(parameter);
  });
  // An attribute might spell out the batch, and only roles say which one does.
  const auto names_batch = [&](const Value& value) {
    const Dims* sizes = value.get_if<Dims>();
    return sizes != nullptr && sizes->contains(batch_);
  };
  if (std::ranges::any_of(arguments, names_batch)) return false;
  const TensorList results = call_decomposed(op, arguments);
  return std::ranges::all_of(parts.nodes(), [&](Node* part) { return inner.pass(*part); }) &&
         std::ranges::all_of(results, [&](const Tensor& result) {
           return !result.defined() || inner.holds_samples(builder.var_for(result));
         });
}

bool SampleFlow::pass_roles(Node& node) {
  const Axes axes = node.op().axes(node.storageless_values());
  if (axes.outputs.empty() || axes.outputs[0].empty() || axes.key >= 0) return false;
  const Axis samples = axes.outputs[0][0];
  if (samples.role != Role::kParallel) return false;
  const auto agrees = [&](const Var* var, const AxisList& list, bool holds) {
    const Axis* found = std::ranges::find(list, samples.id, &Axis::id);
    return var == nullptr || (holds ? !list.empty() && found == list.begin() : found == list.end());
  };
  for (int slot = 0; slot < node.operands().size(); ++slot) {
    const Var* operand = node.operand(slot);
    if (!agrees(operand, axes.inputs.at(slot), holds_samples(operand))) return false;
  }
  for (int i = 0; i < node.results().size(); ++i) {
    if (node.result(i) != nullptr && !agrees(node.result(i), axes.outputs.at(i), true))
      return false;
  }
  if (axes.shape_argument >= 0) shape_arguments_.emplace_back(&node, axes.shape_argument);
  return true;
}

void SampleFlow::resize(Dim count) {
  for (Var* var : vars_) {
    Dims shape = var->type.shape();
    shape[0] = count;
    var->type = ir::Type::tensor(shape, var->type.dtype());
  }
  for (const auto& [node, argument] : shape_arguments_)
    node->set_attribute(argument, ir::Attribute(node->result()->type.shape()));
}

}  // namespace sculler::runtime
