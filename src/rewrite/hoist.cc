// Moving out of a loop what is the same at each of its steps.
#include <algorithm>

#include "ir/structure.h"
#include "ir/symbols.h"
#include "rewrite/passes.h"

namespace sculler::rewrite {
namespace {

using ir::Node;
using ir::Var;

class Hoister {
 public:
  explicit Hoister(Node& loop) : loop_(loop), body_(loop.region()) {
    for (Var* parameter : body_.parameters()) {
      Var* initial = loop.operand(parameter->index() + 1);
      if (!ir::is_invariant(loop, parameter->index()) || initial->type != parameter->type) continue;
      outside_[parameter] = initial;
      ir::collect_symbols(parameter->type.shape(), outer_symbols_);
    }
  }

  void run() {
    std::vector<Node*> moved;
    for (Node* node : body_.nodes()) {
      if (!is_invariant(*node)) continue;
      loop_.block()->insert(ir::clone(*node, outside_), &loop_);
      // Literals stay inside too, where fusion and packing can see them.
      if (!node->operands().empty()) moved.push_back(node);
    }
    for (; !moved.empty(); moved.pop_back()) {
      for (Var* result : moved.back()->results()) {
        if (result != nullptr && !result->uses().empty()) pass_in(*result);
      }
      body_.erase(moved.back());
    }
  }

 private:
  bool is_invariant(const Node& node) const {
    const auto is_outside = [&](const Var* var) {
      return var == nullptr || outside_.contains(var);
    };
    if (!std::ranges::all_of(node.operands(), is_outside) || !node.regions().empty() ||
        node.has_effect() || node.defines_sizes())
      return false;
    Dims symbols;
    ir::collect_named_symbols(node, symbols);
    return std::ranges::all_of(symbols,
                               [&](Dim symbol) { return outer_symbols_.contains(symbol); });
  }

  void pass_in(Var& value) {
    Var* parameter = body_.add_parameter(value.type);
    value.replace_uses_with(parameter);
    body_.add_result(parameter);
    loop_.append_operand(outside_.at(&value));
    loop_.add_result(value.type);
  }

  Node& loop_;
  ir::Block& body_;
  ir::VarMap outside_;
  Dims outer_symbols_;
};

}  // namespace

void hoist_loop_invariants(ir::Block& block) {
  for (Node* node : block.nodes()) {
    for (const auto& region : node->regions()) hoist_loop_invariants(*region);
    const bool has_history = node->results().size() >= node->operands().size();
    if (node->is(ir::while_op()) && !has_history) Hoister(*node).run();
  }
}

}  // namespace sculler::rewrite
