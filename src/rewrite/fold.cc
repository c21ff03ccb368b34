// Constant folding.
#include <algorithm>

#include "core/accelerator.h"
#include "ir/interpreter.h"
#include "ir/structure.h"
#include "ir/weight_ledger.h"
#include "ops/quantization.h"
#include "rewrite/edit.h"
#include "rewrite/passes.h"
#include "sculler/grad_mode.h"

namespace sculler::rewrite {
namespace {

using ir::Node;
using ir::Var;

bool has_symbolic_attribute(const Node& node) {
  for (int i = 0; std::cmp_less(i, node.op().signature.parameters.size()); ++i) {
    if (node.attribute(i).value().is_symbolic()) return true;
  }
  return false;
}

bool is_literal(const Node* node) {
  static const Op& full = op_table().at("full");
  return node != nullptr &&
         (node->is(ir::constant_op()) || node->is(ir::number_op()) || node->is(full)) &&
         !has_symbolic_attribute(*node);
}

// As a constant it would take more memory, and hide from fusion that its elements repeat.
bool is_broadcast(const Node* node) {
  static const Op& broadcast = op_table().at("broadcast");
  return node != nullptr && node->is(broadcast);
}

bool same_types(std::span<Var* const> a, std::span<Var* const> b) {
  return std::ranges::equal(a, b, {}, &Var::type, &Var::type);
}

std::span<Var* const> values_of(const Node& control_flow) {
  return {control_flow.operands().begin() + 1, control_flow.operands().end()};
}

std::optional<bool> known_condition(const Node& control_flow) {
  const std::optional<Scalar> value = ir::constant_number(control_flow.operand(0));
  if (!value || value->is_symbolic()) return std::nullopt;
  return value->to_int() != 0;
}

// Control flow that defines a size stays, since later nodes name its symbol.
bool inline_branch(Node& node) {
  const std::optional<bool> condition = known_condition(node);
  if (!condition) return false;
  const ir::Block& branch = node.region(*condition ? 0 : 1);
  if (!same_types(branch.results(), node.results()) ||
      !same_types(branch.parameters(), values_of(node)))
    return false;
  const ir::Vars results = copy_before(&node, branch, values_of(node));
  for (Var* result : node.results()) result->replace_uses_with(results[result->index()]);
  return true;
}

bool skip_loop(const Node& loop) {
  if (known_condition(loop) != false || !same_types(loop.results(), values_of(loop))) return false;
  for (Var* result : loop.results()) result->replace_uses_with(values_of(loop)[result->index()]);
  return true;
}

// A region cannot see that its parameter is a constant, so it gets a copy.
void copy_literals_into_regions(const Node& node) {
  for (int i = 0; std::cmp_less(i, values_of(node).size()); ++i) {
    const Node* literal = values_of(node)[i]->node();
    const bool is_loop = node.is(ir::while_op());
    if (!is_literal(literal) || (is_loop && !ir::is_invariant(node, i))) continue;
    for (const auto& region : node.regions()) {
      Var* parameter = region->parameters()[i];
      if (parameter->type != literal->result()->type) continue;
      ir::VarMap map;
      parameter->replace_uses_with(
          region->insert(ir::clone(*literal, map), region->first())->result());
      if (is_loop) region->yield()->set_operand(i + 1, parameter);
    }
  }
}

class Folder {
 public:
  explicit Folder(int64_t max_elements) : max_elements_(max_elements) {}

  void run(ir::Block& block) const {
    for (Node* node = block.first(); node != block.yield();) {
      const Node* previous = node->previous();
      if ((node->is(ir::if_op()) && inline_branch(*node)) ||
          (node->is(ir::while_op()) && skip_loop(*node))) {
        block.erase(node);
        node = previous != nullptr ? previous->next() : block.first();
        continue;
      }
      if (node->is(ir::if_op()) || node->is(ir::while_op())) copy_literals_into_regions(*node);
      for (const auto& region : node->regions()) run(*region);
      Node& visited = *std::exchange(node, node->next());
      if (can_fold(visited)) fold(visited);
    }
  }

 private:
  bool is_small(const Var* var) const {
    if (var == nullptr) return true;
    double count = 1;  // a product of sizes may overflow an integer
    for (const Dim size : var->type.shape()) {
      if (!size.is_int()) return false;
      count *= static_cast<double>(size.value());
    }
    return count <= static_cast<double>(max_elements_);
  }

  bool is_known(const Var* var) const {
    if (var == nullptr) return true;
    const Node* node = var->node();
    return (is_literal(node) || (is_broadcast(node) && is_literal(node->operand(0)->node()))) &&
           is_small(var);
  }

  bool can_fold(const Node& node) const {
    return std::ranges::all_of(node.operands(), [&](const Var* var) { return is_known(var); }) &&
           !ir::is_structural(node.op()) && node.op().effect == Effect::kNone && node.is_used() &&
           !is_literal(&node) && !is_broadcast(&node) && !has_symbolic_attribute(node) &&
           !marks_quantization(node.op()) &&
           std::ranges::all_of(node.results(), [&](const Var* var) { return is_small(var); });
  }

  static TensorList compute(const Node& node) {
    TensorList operands;
    for (const Var* var : node.operands())
      operands.push_back(var != nullptr ? compute(*var->node()).front() : Tensor());
    ir::SymbolBindings none;
    return ir::interpret(node, operands, none);
  }

  static void fold(Node& node) {
    TensorList values;
    try {
      values = compute(node);
    } catch (const Error&) {
      return;  // the run raises it, if it gets here
    }
    ir::Builder builder(&node);
    for (Var* result : node.results()) {
      if (result == nullptr || result->uses().empty()) continue;
      const Tensor& value = values[result->index()];
      if (ir::Type::of(value) != result->type) continue;
      // Kernels that are generated hold a number as an immediate.
      const Tensor literal =
          value.rank() == 0
              ? builder.number(Scalar::load(value.bytes(), value.dtype()), value.dtype(), false)
              : builder.constant(value);
      result->replace_uses_with(builder.var_for(literal));
    }
    if (ir::WeightLedger* ledger = ir::WeightLedger::current(); ledger && !node.is_used())
      retire(node, values.front(), *ledger);
  }

  // Frees a folded node's operands at once, so that the next result can take their memory.
  static void retire(Node& node, const Tensor& result, ir::WeightLedger& ledger) {
    static const Op& multiply = op_table().at("multiply");
    SmallVector<Node*, 4> constants;
    for (int slot = 0; slot < node.operands().size(); ++slot) {
      Node* source = node.operand(slot) != nullptr ? node.operand(slot)->node() : nullptr;
      if (source == nullptr || !source->is(ir::constant_op()) || constants.contains(source))
        continue;
      constants.push_back(source);
      if (!node.is(multiply)) continue;
      ledger.exchange_for_product(source->data, compute(*node.operand(1 - slot)->node()).front(),
                                  result);
    }
    ir::Block& block = *node.block();
    block.erase(&node);
    for (Node* constant : constants) {
      if (!constant->is_used()) block.erase(constant);
    }
  }

  int64_t max_elements_;
};

}  // namespace

void fold_constants(ir::Block& block, int64_t max_elements) {
  const Tracing paused(nullptr);
  const NoGrad no_grad;
  const HostScope on_host;
  Folder(max_elements).run(block);
}

}  // namespace sculler::rewrite
