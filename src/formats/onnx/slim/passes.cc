#include "formats/onnx/slim/passes.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>

#include "formats/onnx/slim/ops.h"
#include "formats/onnx/slim/sizes.h"
#include "formats/onnx/slim/types.h"

namespace sculler::formats::onnx::slim {
namespace {

// A few bytes of a file could ask for any amount of memory. So a result that is larger than its
// operands, and than the first number, must leave all constants within the second.
constexpr uint64_t kFreeBytes = uint64_t{1} << 16, kMaxGrownBytes = uint64_t{1} << 30;
constexpr size_t kEarlyTiedBytes = 256;

// An output cannot share its name with an input or another output, so it would need a node again.
bool can_replace(const Var* old, const Var* other) {
  return !is_yielded(old) || (other->node() != nullptr && !is_yielded(other));
}

uint64_t bytes_of(const Var* var) {
  const Constant& constant = facts_of(var).constant;
  return constant ? constant->raw.view.size() : 0;
}

void append(std::string& key, int64_t bits) {
  key.append(reinterpret_cast<const char*>(&bits), sizeof bits);
}

void append(std::string& key, const void* identity) {
  append(key, reinterpret_cast<intptr_t>(identity));
}

// Bytes are compared last, and up to their first difference, so most weights are barely read.
class TiedConstants {
 public:
  // Whether it replaced the initializer by an equal one that came before.
  bool tie(ir::Node& node, size_t max_bytes) {
    Var* var = node.result();
    const Constant& constant = facts_of(var).constant;
    if (!constant || constant->raw.view.size() > max_bytes || !node.is_used()) return false;
    Var* first = seen_.try_emplace(constant, var).first->second;
    if (first == var || !can_replace(var, first)) return false;
    // One without a name, such as an old opset's attribute, was in no file, so this is no rewrite.
    if (!var->name.empty() && !Workspace::current().begin("weight_tying", node)) return false;
    if (first->name.empty()) first->name = var->name;
    var->replace_uses_with(first);
    return true;
  }

 private:
  struct Before {
    bool operator()(const Constant& a, const Constant& b) const {
      if (a->element != b->element) return a->element < b->element;
      if (a->shape != b->shape) return std::ranges::lexicographical_compare(a->shape, b->shape);
      if (a->strings != b->strings) return a->strings < b->strings;
      return a->raw.view.data() != b->raw.view.data() && a->raw.view < b->raw.view;
    }
  };

  std::map<Constant, Var*, Before> seen_;
};

class Simplifier {
 public:
  Simplifier(ir::Block& block, uint64_t& constant_bytes)
      : block_(block), constant_bytes_(constant_bytes) {}

  void run() {
    // What a step inserts goes before the node, and is visited next.
    for (ir::Node* node = block_.first(); node != block_.yield();) {
      ir::Node* previous = node->previous();
      if (!is_replaced(*node)) {
        node = node->next();
        continue;
      }
      block_.erase(node);
      node = previous != nullptr ? previous->next() : block_.first();
    }
  }

 private:
  bool is_replaced(ir::Node& node) {
    if (node.is(initializer_op())) {
      constant_bytes_ += bytes_of(node.result());
      return tied_.tie(node, kEarlyTiedBytes);
    }
    if (inline_branch(node)) return true;
    enter_regions(node);
    for (const auto& region : node.regions()) Simplifier(*region, constant_bytes_).run();
    infer(node);
    return drop_identity(node) || fold(node) || merge(node);
  }

  bool drop_identity(ir::Node& node) {
    static const std::set<std::string_view> of_one = {"Identity", "Concat", "Max", "Mean",
                                                      "Min",      "Split",  "Sum"};
    const std::string& type = type_of(node);
    if (!of_one.contains(type) || node.results().size() != 1 || node.result() == nullptr ||
        node.operands().empty() || (node.operands().size() > 1 && type != "Split"))
      return false;
    Var* x = node.operand(0);
    if (x == nullptr || !can_replace(node.result(), x) ||
        !workspace_.runs("dead_node_elimination") || !workspace_.begin("NoOpIdentity", node))
      return false;
    node.result()->replace_uses_with(x);
    return true;
  }

  uint64_t folding_limit(const ir::Node& node) const {
    uint64_t given = 0;
    for (const Var* operand : node.operands()) given += bytes_of(operand);
    const uint64_t room = kMaxGrownBytes - std::min(kMaxGrownBytes, constant_bytes_);
    return std::min(workspace_.options().size_threshold.value_or(UINT64_MAX),
                    std::max({given, kFreeBytes, room}));
  }

  bool fold(ir::Node& node) {
    const std::string& type = type_of(node);
    Origin& origin = workspace_.origin(node);
    // Runtimes look for these pairs, and floats would take more room.
    if (type == "QuantizeLinear" || type == "DequantizeLinear" || type == "Identity" ||
        node.results().empty() || origin.resists_folding || !workspace_.allows("constant_folding"))
      return false;
    const uint64_t limit = folding_limit(node);
    std::vector<Constant> constants;
    for (const Var* var : node.results()) {
      const Constant& known = facts_of(var).constant;
      if (known && (type == "Constant" || known->raw.view.size() <= limit))
        constants.push_back(known);
    }
    if (std::ssize(constants) != node.results().size()) constants = evaluate(node, limit);
    origin.resists_folding = constants.empty();
    if (constants.empty()) return false;
    workspace_.note("constant_folding", node.location);
    for (Var* var : node.results()) {
      if (var == nullptr) continue;
      Var* made = workspace_.add_constant(constants[var->index()], &node);
      made->node()->location = node.location;
      workspace_.pass_names(var, made);
      var->replace_uses_with(made);
    }
    return true;
  }

  bool merge(ir::Node& node) {
    if (!workspace_.allows("subexpression_elimination") || !is_pure(node)) return false;
    std::string key;
    append(key, &node.op());
    for (int i = 0; std::cmp_less(i, node.op().signature.parameters.size()); ++i)
      append(key, node.attribute(i).identity());
    ir::Vars operands = node.operands();
    if (type_of(node) == "Add" || type_of(node) == "Mul") std::ranges::sort(operands);
    for (const Var* operand : operands) append(key, operand);
    for (const Var* result : node.results()) key += result != nullptr ? '+' : '-';
    const ir::Node* first = seen_.try_emplace(std::move(key), &node).first->second;
    const auto is_replaceable = [&](const Var* var) {
      return var == nullptr || can_replace(var, first->result(var->index()));
    };
    if (first == &node || !std::ranges::all_of(node.results(), is_replaceable)) return false;
    workspace_.note("subexpression_elimination", node.location);
    for (Var* var : node.results()) {
      if (var != nullptr) var->replace_uses_with(first->result(var->index()));
    }
    return true;
  }

  // Null unless the node is an If whose condition is known.
  ir::Block* taken_branch(const ir::Node& node) {
    if (node.regions().size() != 2 || type_of(node) != "If" || input_count(node) != 1)
      return nullptr;
    const std::optional<Ints> condition = integers_of(node.operand(0));
    if (!condition || condition->size() != 1) return nullptr;
    const Attribute* branch = workspace_.origin(node).source->find_attribute(
        condition->front() != 0 ? "then_branch" : "else_branch");
    for (const auto& region : node.regions()) {
      const Graph* graph = workspace_.source(*region);
      if (branch != nullptr && graph == branch->graphs.data() && graph->inputs.empty() &&
          graph->sparse_initializers.empty() && region->results().size() == node.results().size())
        return region.get();
    }
    return nullptr;
  }

  bool inline_branch(ir::Node& node) {
    ir::Block* branch = taken_branch(node);
    if (branch == nullptr || !workspace_.runs("constant_folding") ||
        !workspace_.begin("EliminationIf", node))
      return false;
    for (const Capture& capture : captures_of(node)) {
      if (capture.region == branch)
        capture.parameter->replace_uses_with(node.operand(capture.slot));
    }
    for (ir::Node* inner : branch->nodes()) block_.insert(branch->take(inner), &node);
    for (Var* var : node.results()) {
      if (var != nullptr) var->replace_uses_with(branch->results()[var->index()]);
    }
    return true;
  }

  Workspace& workspace_ = Workspace::current();
  ir::Block& block_;
  uint64_t& constant_bytes_;  // of those met so far, in any block
  TiedConstants tied_;
  std::unordered_map<std::string, const ir::Node*> seen_;
};

// The positions of `sizes` among `all`, if each is there.
std::optional<Ints> positions_among(const Dims& sizes, const Dims& all) {
  Ints positions;
  for (const Dim size : sizes) {
    positions.push_back(std::ranges::find(all, size) - all.begin());
    if (positions.back() == all.size()) return std::nullopt;
  }
  return positions;
}

// Sizes that an earlier Shape holds take one Gather, however they were computed.
void gather_from_shape(ir::Node& node, const ir::Vars& shapes) {
  Workspace& workspace = Workspace::current();
  const Facts& facts = facts_of(node.result());
  if (facts.element != Element::kInt64 || node.results().size() != 1) return;
  for (Var* shape : shapes) {
    const std::optional<Ints> positions = positions_among(*facts.sizes, *facts_of(shape).sizes);
    if (!positions) continue;
    if (node.operands().contains(shape) || !workspace.begin("EliminationShape", node)) return;
    Var* indices = workspace.add_constant(
        integers_constant(*positions, to_ints(*facts.shape), Element::kInt64), &node);
    const std::vector<ir::Argument> arguments = {shape, indices, ir::Attribute(int64_t{0})};
    Var* made = workspace.add_result(
        *workspace.add_node(*find_onnx_op("Gather"), arguments, &node, node.location));
    infer(*made->node());
    workspace.pass_names(node.result(), made);
    node.result()->replace_uses_with(made);
    return;
  }
}

void remove_unused_captures(ir::Node& node) {
  std::vector<Capture> captures = captures_of(node);
  std::map<std::pair<const ir::Block*, const Var*>, Var*> firsts;
  for (const Capture& capture : captures) {
    const std::pair key(capture.region, node.operand(capture.slot));
    capture.parameter->replace_uses_with(firsts.try_emplace(key, capture.parameter).first->second);
  }
  std::ranges::reverse(captures);
  for (const Capture& capture : captures) {
    if (!capture.parameter->uses().empty()) continue;
    capture.region->erase_parameter(capture.parameter->index());
    node.erase_operand(capture.slot);
  }
}

}  // namespace

void simplify(ir::Block& block) {
  uint64_t constant_bytes = 0;
  Simplifier(block, constant_bytes).run();
}

void tie_weights(ir::Block& block) {
  TiedConstants tied;
  for (ir::Node* node : block.nodes()) {
    for (const auto& region : node->regions()) tie_weights(*region);
    if (node->is(initializer_op())) tied.tie(*node, SIZE_MAX);
  }
}

void reuse_sizes(ir::Block& block) {
  std::unordered_map<std::string, Var*> seen;
  ir::Vars shapes;
  for (ir::Node* node : block.nodes()) {
    for (const auto& region : node->regions()) reuse_sizes(*region);
    for (Var* var : node->results()) {
      const Facts& facts = facts_of(var);
      if (!facts.sizes || facts.constant || facts.sizes->contains(Dim::unknown())) continue;
      std::string key = format("{}{}", facts.element, *facts.shape);
      for (const Dim size : *facts.sizes) append(key, size.bits());
      Var* first = seen.try_emplace(key, var).first->second;
      if (first != var) {
        if (!var->uses().empty() && can_replace(var, first) &&
            Workspace::current().begin("EliminationReshapeAs", *node))
          var->replace_uses_with(first);
      } else if (type_of(*node) == "Shape") {
        shapes.push_back(var);
      } else if (type_of(*node) != "Identity") {
        gather_from_shape(*node, shapes);
        if (var->uses().empty()) seen.erase(key);
      }
    }
  }
}

void remove_unused(ir::Block& block) {
  for (ir::Node* next = block.yield()->previous(); next != nullptr;) {
    ir::Node* node = std::exchange(next, next->previous());
    // A node without outputs can only be there for an effect.
    if (!node->is_used() && !node->results().empty()) {
      block.erase(node);
      continue;
    }
    for (const auto& region : node->regions()) remove_unused(*region);
    remove_unused_captures(*node);
  }
}

}  // namespace sculler::formats::onnx::slim
