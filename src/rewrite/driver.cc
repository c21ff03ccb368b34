#include "rewrite/driver.h"

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>

#include "ir/interpreter.h"
#include "ir/structure.h"
#include "ir/symbols.h"
#include "rewrite/dialect.h"
#include "rewrite/edit.h"
#include "rewrite/match.h"
#include "sculler/grad_mode.h"

namespace sculler::rewrite {
namespace {

using ir::Node;
using ir::Var;
using RulesByOp = std::unordered_map<const Op*, std::vector<const Rule*>>;

// Rules that converge need a few rewrites for each node.
constexpr int64_t kRewritesPerNode = 16;
constexpr int64_t kSpareRewrites = 256;
// The rules of the last rewrites are those to blame.
constexpr int64_t kBlamedRewrites = 128;

// Rewrites one block, but not its regions.
class Driver {
 public:
  Driver(ir::Block& block, const RulesByOp& rules, const RuleObserver& observer)
      : block_(block), rules_(rules), observer_(observer) {}

  // A rewrite queues its neighbours. It can also enable a large pattern further off, so it takes a
  // sweep without one to end.
  bool run() {
    const int64_t limit = kSpareRewrites + kRewritesPerNode * std::ssize(block_.nodes());
    for (int64_t before = -1; std::exchange(before, count_) != count_;) {
      for (Node* node = block_.first(); node != block_.yield(); node = node->next()) enqueue(node);
      while (!queue_.empty()) {
        Node* node = queue_.front();
        queue_.pop_front();
        const ir::Location location = node->location;
        if (const Rule* rule = visit(*node)) note(*rule, location, limit);
      }
      erased_.clear();
      positions_.clear();
    }
    return count_ > 0;
  }

 private:
  void enqueue(Node* node) {
    if (rules_.contains(&node->op())) queue_.push_back(node);
  }

  void note(const Rule& rule, ir::Location location, int64_t limit) {
    if (observer_) observer_(rule.name, location);
    if (++count_ > limit - kBlamedRewrites) blamed_.insert(rule.name);
    if (count_ <= limit) return;
    Error error(
        ErrorKind::kRuntime,
        format("the rules {} do not converge: they still fire after {} rewrites", blamed_, limit));
    ir::add_location(error, location);
    throw error;
  }

  // Gives the rule that fired, if any.
  const Rule* visit(Node& node) {
    if (node.block() == nullptr || !node.is_used()) return nullptr;
    for (const Rule* rule : rules_.at(&node.op())) {
      if (rule->dialect != nullptr && !rule->dialect->allows(*rule)) continue;
      try {
        if (find_match(*rule, node, match_, [&] { return choose_place(*rule, node); }) &&
            rewrite(*rule, node.location))
          return rule;
      } catch (Error& error) {
        error.add_context(format("the rule {}", rule->name));
        ir::add_location(error, node.location);
        throw;
      }
    }
    return nullptr;
  }

  // Nodes are numbered when first asked about. A later one has the number of the node after it.
  int position(const Node* node) {
    if (positions_.empty()) {
      int count = 0;
      for (const Node* n = block_.first(); n != nullptr; n = n->next()) positions_[n] = count++;
    }
    while (!positions_.contains(node)) node = node->next();
    return positions_[node];
  }

  bool precedes(const Node* a, const Node* b) {
    if (position(a) != position(b)) return position(a) < position(b);
    while (a != b && !positions_.contains(a)) {
      a = a->next();
      if (a == b) return true;
    }
    return false;
  }

  // The result goes after its inputs, and before all that use what it replaces.
  bool choose_place(const Rule& rule, Node& anchor) {
    place_ = &anchor;
    late_literals_.clear();
    ir::Vars outputs, inputs, listed;
    for (int slot = 0; std::cmp_less(slot, rule.names.size()); ++slot) {
      if (const auto* list = std::get_if<ir::Vars>(&match_.bindings[slot]))
        listed.append(list->begin(), list->end());
      Var* var = match_.var(slot);
      if (var != nullptr && rule.names[slot].is_output) outputs.push_back(var);
      if (var != nullptr && rule.names[slot].definition < 0) inputs.push_back(var);
    }
    if (std::ranges::all_of(outputs, [&](const Var* var) { return var->node() == &anchor; }))
      return true;
    for (Node* node : match_.nodes) {
      if (precedes(place_, node)) place_ = node;
    }
    const Node* last = place_;
    for (const Var* output : outputs) {
      for (const ir::Use& use : output->uses()) {
        if (!match_.has(use.node) && precedes(use.node, place_)) place_ = use.node;
      }
    }
    for (const Node* node = place_; node != last && names_symbols(); node = node->next()) {
      if (node->defines_sizes()) return false;
    }
    inputs.append(listed.begin(), listed.end());
    for (Var* var : inputs) {
      if (var->node() == nullptr || precedes(var->node(), place_)) continue;
      if (!ir::constant_number(var) || listed.contains(var)) return false;
      late_literals_.push_back(var);
    }
    return true;
  }

  bool names_symbols() const {
    Dims symbols;
    for (const Node* node : match_.nodes) {
      ir::collect_named_symbols(*node, symbols);
      for (const Var* var : node->operands()) {
        if (var != nullptr && var->node() != nullptr)
          ir::collect_named_symbols(*var->node(), symbols);
      }
    }
    return !symbols.empty();
  }

  // The pairs of an old value and its replacement; nothing if the rule gives up.
  using Replacements = std::vector<std::pair<Var*, Var*>>;
  Replacements build(const Rule& rule, ir::Location location) {
    Bindings bindings = match_.bindings;
    for (Datum& datum : bindings) {
      Var** var = std::get_if<Var*>(&datum);
      if (var == nullptr || !late_literals_.contains(*var)) continue;
      ir::VarMap map;
      *var = block_.insert(ir::clone(*(*var)->node(), map), place_)->result();
    }
    if (!emit_result(rule, bindings, place_, location)) return {};
    Replacements all;
    for (int slot = 0; std::cmp_less(slot, rule.names.size()); ++slot) {
      Var* old = match_.var(slot);
      if (old == nullptr || !rule.names[slot].is_output || old->uses().empty()) continue;
      Var* const* made = std::get_if<Var*>(&bindings[slot]);
      require(made != nullptr && (rule.dialect != nullptr || (*made)->type == old->type),
              "it replaces {}, which is {}, by {}", rule.names[slot].text, old->type,
              made != nullptr ? to_string((*made)->type) : "none");
      if (rule.dialect != nullptr) rule.dialect->note_replacement(old, *made);
      all.emplace_back(old, *made);
    }
    return all;
  }

  bool rewrite(const Rule& rule, ir::Location location) {
    const Node* previous = place_->previous();
    ir::Uses changed;
    try {
      for (const auto& [old, made] : build(rule, location)) {
        for (const ir::Use use : std::vector(old->uses())) {
          if (match_.has(use.node)) continue;
          use.node->set_operand(use.slot, made);
          changed.push_back(use);
        }
      }
    } catch (...) {
      erase_between(previous, place_);
      throw;
    }
    if (changed.empty()) {
      erase_between(previous, place_);
      return false;
    }
    for (const ir::Use& use : changed) enqueue(use.node);
    std::vector<Node*> doubtful = match_.nodes;
    // The new nodes go first, so that the patterns after them see them settled.
    for (Node* node = place_->previous(); node != previous; node = node->previous()) {
      if (rules_.contains(&node->op())) queue_.push_front(node);
      doubtful.push_back(node);
    }
    erase_unused(rule, std::move(doubtful));
    return true;
  }

  // At once, since a dead user would keep other patterns from matching.
  void erase_unused(const Rule& rule, std::vector<Node*> doubtful) {
    while (!doubtful.empty()) {
      Node* node = doubtful.back();
      doubtful.pop_back();
      if (node->block() == nullptr || node->is_used() || node->has_effect() ||
          (rule.dialect == nullptr && node->defines_sizes()))
        continue;
      for (int slot = 0; slot < node->operands().size(); ++slot) {
        const Var* operand = node->operand(slot);
        node->set_operand(slot, nullptr);
        if (operand == nullptr || operand->node() == nullptr) continue;
        doubtful.push_back(operand->node());
        if (operand->uses().size() == 1) enqueue(operand->uses()[0].node);
      }
      erased_.push_back(block_.take(node));
    }
  }

  ir::Block& block_;
  const RulesByOp& rules_;
  const RuleObserver& observer_;
  std::deque<Node*> queue_;
  std::vector<std::unique_ptr<Node>> erased_;  // the queue may still point to them
  ir::Map<const Node*, int> positions_;
  Match match_;
  Node* place_ = nullptr;   // the result of the current match goes before it
  ir::Vars late_literals_;  // its inputs that come after the place, and are copied there
  int64_t count_ = 0;
  std::set<std::string_view> blamed_;
};

bool rewrite_block(ir::Block& block, const RulesByOp& rules, const RuleObserver& observer) {
  bool changed = Driver(block, rules, observer).run();
  for (const Node* node = block.first(); node != block.yield(); node = node->next()) {
    if (node->is(ir::fused_op())) continue;
    for (const auto& region : node->regions()) changed |= rewrite_block(*region, rules, observer);
  }
  return changed;
}

void add_by_op(std::span<const Rule> rules, RulesByOp& by_op) {
  for (const Rule& rule : rules) {
    for (const Op* op : rule.anchors) by_op[op].push_back(&rule);
  }
}

bool rewrite_graph(ir::Block& block, const RulesByOp& rules, const RuleObserver& observer) {
  const Tracing paused(nullptr);
  const NoGrad no_grad;
  return !rules.empty() && rewrite_block(block, rules, observer);
}

}  // namespace

bool apply_rules(ir::Block& block, std::span<const RuleSet> rules, const RuleObserver& observer) {
  RulesByOp by_op;
  for (const RuleSet& set : rules) add_by_op(set.definition().rules, by_op);
  return rewrite_graph(block, by_op, observer);
}

bool apply_rules(ir::Block& block, std::span<const Rule> rules, const RuleObserver& observer) {
  RulesByOp by_op;
  add_by_op(rules, by_op);
  return rewrite_graph(block, by_op, observer);
}

}  // namespace sculler::rewrite
