#include "runtime/step_work.h"

#include "ops/work.h"

namespace sculler::runtime {
namespace {

TensorList tensors_in(const Indices& slots, std::span<const Tensor> tensors) {
  TensorList found;
  for (const int slot : slots) found.push_back(slot != kAbsent ? tensors[slot] : Tensor());
  return found;
}

// Less the bytes of the operands that it does not read.
profiler::Work arithmetic_in(const ir::Block& region, const TensorList& operands,
                             const ir::SymbolBindings& symbols) {
  const auto like = [&](const ir::Var* var) {
    if (var->node() == nullptr) return operands[var->index()];
    return Tensor::storageless(symbols.apply(var->type.shape()), var->type.dtype());
  };
  profiler::Work work;
  ir::walk(region, [&](const ir::Node& node) {
    if (node.operands().empty() || node.results().empty() || node.result() == nullptr) return;
    const ValueList args =
        arguments_of(node, symbols, [&](int slot) { return like(node.operand(slot)); });
    work += arithmetic_of(node.op(), args, like(node.result()));
    work.bytes -= unread_bytes_in(node.op(), args);
  });
  return work;
}

}  // namespace

void count_work(const Plan& plan, const Step& step, std::span<const Tensor> tensors) {
  if (step.kind == Step::Kind::kDynamic) return;
  const TensorList operands = tensors_in(step.operands, tensors);
  TensorList results = tensors_in(step.results, tensors);
  if (step.kind == Step::Kind::kKernel) {
    const ir::Node& node = *step.instruction->node;
    const auto operand = [&](int slot) { return operands[slot]; };
    return sculler::count_work(node.op(), arguments_of(node, plan.symbols, operand), results);
  }
  if (step.kind == Step::Kind::kFused) {
    results.back() = {};  // its scratch memory
    profiler::add_work(arithmetic_in(step.instruction->node->region(), operands, plan.symbols));
  }
  profiler::add_work({.bytes = bytes_in(operands) + bytes_in(results)});
}

}  // namespace sculler::runtime
