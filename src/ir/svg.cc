#include "ir/svg.h"

#include <set>

#include "ir/drawing.h"
#include "ir/structure.h"
#include "ir/text.h"

namespace sculler::ir {
namespace {

using namespace drawing;

bool is_literal(const Node& node) { return node.is(number_op()) || node.is(constant_op()); }

// Whether the boxes that use it show it, so that it needs no box or edges of its own.
bool is_written_in_place(const Var& var) {
  return !var.uses().empty() && (var.node() != nullptr ? is_literal(*var.node()) : var.is_weight);
}

// Where a block has many results, their nodes' boxes say so in place of a box for each.
bool is_marked_as_result(const Var& var) {
  return var.node() != nullptr && !is_literal(*var.node()) &&
         var.node()->block()->results().size() > kMaxLinesOfAKind;
}

Colours colours_of(const Node& node) {
  if (node.is(fused_op())) return kFused;
  if (!node.regions().empty()) return kControl;
  if (node.has_effect()) return kEffect;
  return node.op().view || is_literal(node) ? kView : kCompute;
}

class Painter {
 public:
  explicit Painter(const Graph& graph) : graph_(graph), labels_(labels_of(graph)) {}

  Picture draw(const Block& block, double margin) const {
    std::vector<Picture> boxes;
    Map<const Var*, int> box_of;
    std::vector<LayeredLayout::Edge> edges;
    const auto add = [&](Picture box, const Vars& operands, const Vars& results) {
      const int index = static_cast<int>(boxes.size());
      boxes.push_back(std::move(box));
      std::set<int> sources;
      for (const Var* operand : operands) {
        if (operand != nullptr && box_of.contains(operand)) sources.insert(box_of.at(operand));
      }
      for (const int source : sources) edges.push_back({source, index});
      for (const Var* result : results) box_of[result] = index;
    };
    for (Var* parameter : block.parameters()) {
      if (!is_written_in_place(*parameter)) add(parameter_box(*parameter), {}, {parameter});
    }
    for (const Node* node : block.nodes()) {
      if (!is_literal(*node) || !node->is_used())
        add(node_box(*node), node->operands(), node->results());
    }
    for (int i = 0; i < block.results().size(); ++i) {
      if (!is_marked_as_result(*block.results()[i]))
        add(result_box(block, i), {block.results()[i]}, {});
    }

    return arrange(boxes, edges, margin);
  }

 private:
  std::string typed(const Var* var) const {
    return labels_.names.at(var) + ": " + labels_.types.at(var);
  }

  std::vector<std::string> written_in_place(const Vars& operands) const {
    std::vector<std::string> lines;
    for (const Var* var : operands) {
      if (var == nullptr || !is_written_in_place(*var)) continue;
      lines.push_back(typed(var) +
                      (var->node() != nullptr ? " = " + labels_.arguments.at(var->node()) : ""));
    }
    return lines;
  }

  Picture parameter_box(const Var& parameter) const {
    std::string title = typed(&parameter);
    const Node* owner =
        parameter.uses().empty() ? nullptr : parameter.uses().front().node->block()->owner();
    if (owner != nullptr)
      title += " = " + labels_.names.at(
                           owner->operand(parameter.index() + (owner->is(fused_op()) ? 0 : 1)));
    return Box(title, kBoundary)
        .finish(format("parameter {} {}", parameter.index(), parameter.name));
  }

  Picture node_box(const Node& node) const {
    Box box(node.op().name(), colours_of(node));
    std::vector<std::string> lines = {""};
    for (const std::string_view word : split_list(labels_.arguments.at(&node), ' ')) {
      if (!lines.back().empty() && lines.back().size() + word.size() >= kMaxColumns)
        lines.emplace_back();
      lines.back().append(lines.back().empty() ? "" : " ").append(word);
    }
    if (!lines.back().empty()) box.add_lines(lines, true);
    box.add_lines(written_in_place(node.operands()), true);
    lines.clear();
    for (const Var* result : node.results()) {
      if (result == nullptr) continue;
      lines.push_back(typed(result));
      for (const Use& use : result->uses()) {
        if (use.node->is(yield_op()) && is_marked_as_result(*result))
          lines.back() += " → " + target_of(*node.block(), use.slot);
      }
    }
    box.add_lines(lines, false);
    std::vector<Picture> regions;
    regions.reserve(node.regions().size());
    for (const auto& region : node.regions()) regions.push_back(draw(*region, kPadding));
    box.add_regions(regions);
    return box.finish(labels_.lines.at(&node) +
                      (node.location.is_known() ? '\n' + to_string(node.location) : ""));
  }

  std::string target_of(const Block& block, int index) const {
    const Node* owner = block.owner();
    if (owner != nullptr && owner->is(while_op()))
      return index == 0 ? "go on" : "next " + labels_.names.at(block.parameters()[index - 1]);
    if (owner != nullptr) return labels_.names.at(owner->result(index));
    const int64_t update = index - block.results().size() + std::ssize(graph_.updates);
    return update < 0 ? format("result {}", index)
                      : "new " + labels_.names.at(block.parameters()[graph_.updates[update]]);
  }

  Picture result_box(const Block& block, int index) const {
    const Var* result = block.results()[index];
    Box box(target_of(block, index) + " = " + labels_.names.at(result), kBoundary);
    box.add_lines(written_in_place({block.results()[index]}), true);
    return box.finish(typed(result));
  }

  const Graph& graph_;
  Labels labels_;
};

}  // namespace

std::string to_svg(const Graph& graph) {
  return to_document(Painter(graph).draw(graph.body, kMargin));
}

}  // namespace sculler::ir
