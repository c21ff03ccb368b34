// From the IR to the syntax tree.
#include <algorithm>
#include <unordered_set>

#include "formats/onnx/slim/lifting.h"
#include "formats/onnx/slim/ops.h"

namespace sculler::formats::onnx::slim {
namespace {

// A size that is neither a number nor one of the inputs' is left unknown.
ValueType to_type(const Facts& facts) {
  ValueType type = {ValueType::Kind::kTensor, facts.element};
  if (!facts.shape) return type;
  type.shape.emplace();
  for (const Dim size : *facts.shape) {
    type.shape->push_back(size.is_int() ? Size{size.value()}
                                        : Size{{}, Workspace::current().name_of(size)});
  }
  return type;
}

void complete(ValueType& type, const Facts& facts) {
  const bool is_tensor = type.kind <= ValueType::Kind::kTensor;
  if (!is_tensor || facts.element == Element::kUndefined) return;
  type.kind = ValueType::Kind::kTensor;
  if (type.element == Element::kUndefined) type.element = facts.element;
  if (!type.shape) type.shape = to_type(facts).shape;
}

void add_info(const Var* var, const std::string& name, std::vector<ValueInfo>& infos) {
  const Facts& facts = facts_of(var);
  const ValueInfo* declared = Workspace::current().declaration(var);
  const bool is_inferred = facts.element != Element::kUndefined && !facts.is_declared;
  if (declared == nullptr && !is_inferred) return;
  ValueInfo info = declared != nullptr ? *declared : ValueInfo();
  info.name = name;
  if (is_inferred) {
    std::string rest = std::move(info.type.rest);
    info.type = to_type(facts);
    info.type.rest = std::move(rest);
  }
  infos.push_back(std::move(info));
}

// Names that are in use, here or in a graph around this one.
class Names {
 public:
  explicit Names(const Names* outer = nullptr) : outer_(outer) {}

  bool has(const std::string& name) const {
    return taken_.contains(name) || (outer_ != nullptr && outer_->has(name));
  }
  void reserve(const std::string& name) { taken_.insert(name); }
  std::string take(const std::string& wish) {
    std::string name = wish;
    while (name.empty() || has(name)) name = format("{}_{}", wish, ++counts_[wish]);
    reserve(name);
    return name;
  }

 private:
  const Names* outer_;
  std::unordered_set<std::string> taken_;
  std::map<std::string, int64_t> counts_;
};

class Writer {
 public:
  Writer(const ir::Block& block, const Names* outer)
      : block_(block), source_(*workspace_.source(block)), taken_(outer) {}

  Graph run() {
    graph_.name = source_.name;
    graph_.rest = source_.rest;
    name_ports();
    name_values();
    for (const ir::Node* node : block_.nodes()) {
      if (node->is(initializer_op())) {
        add_initializer(node->result());
      } else {
        add_node(*node);
      }
    }
    for (int i = 0; i < block_.results().size(); ++i) add_output(i);
    return std::move(graph_);
  }

 private:
  void name_ports() {
    for (const ValueInfo* input : fed_inputs(source_)) {
      const Var* parameter = block_.parameters()[std::ssize(graph_.inputs)];
      graph_.inputs.push_back(*input);
      graph_.inputs.back().name = names_[parameter] = taken_.take(input->name);
    }
    for (int i = 0; i < block_.results().size(); ++i) {
      const Var* var = block_.results()[i];
      ValueInfo output = source_.outputs[i];
      const bool is_input =
          var->node() == nullptr && std::cmp_less(var->index(), graph_.inputs.size());
      const auto earlier = std::ranges::find(source_.outputs, output.name, &ValueInfo::name);
      if (earlier - source_.outputs.begin() < i) {
        output.name = graph_.outputs[earlier - source_.outputs.begin()].name;
      } else if (is_input && var->name == output.name) {
        output.name = names_.at(var);
      } else {
        output.name = taken_.take(output.name);
        if (!names_.try_emplace(var, output.name).second) copied_outputs_.push_back(i);
      }
      // ONNX infers no type for an output that is an initializer.
      if (var->node() != nullptr && var->node()->is(initializer_op()))
        complete(output.type, facts_of(var));
      graph_.outputs.push_back(std::move(output));
    }
  }

  // An operand that stands for an old opset's attribute is not in the file.
  static bool is_written(const Var* var) {
    return !var->node()->is(initializer_op()) ||
           std::ranges::any_of(var->uses(), [](const ir::Use& use) {
             return use.node == use.node->block()->yield() || !use.node->regions().empty() ||
                    use.slot < input_count(*use.node);
           });
  }

  // Values that can keep their names go first.
  void name_values() {
    std::vector<const Var*> waiting;
    for (const ir::Node* node : block_.nodes()) {
      for (const Var* var : node->results()) {
        if (var == nullptr || names_.contains(var) || !is_written(var)) continue;
        if (var->name.empty() || taken_.has(var->name)) {
          waiting.push_back(var);
        } else {
          names_[var] = taken_.take(var->name);
        }
      }
    }
    for (const Var* var : waiting) names_[var] = taken_.take(var->name.empty() ? "v" : var->name);
  }

  void add_initializer(const Var* var) {
    if (!names_.contains(var)) return;
    if (const Constant& constant = facts_of(var).constant) {
      graph_.initializers.push_back(*constant);
      graph_.initializers.back().name = names_.at(var);
      const ValueInfo* declared = workspace_.declaration(var);
      if (declared != nullptr && !declared->rest.empty() && !is_yielded(var))
        add_info(var, names_.at(var), graph_.value_infos);
      return;
    }
    graph_.sparse_initializers.push_back(*find_sparse(source_, var->name));
    graph_.sparse_initializers.back().values.name = names_.at(var);
  }

  static const SparseData* find_sparse(const Graph& graph, const std::string& name) {
    return &*std::ranges::find(graph.sparse_initializers, name,
                               [](const SparseData& data) { return data.values.name; });
  }

  std::string name_of(const Var* var) const { return var != nullptr ? names_.at(var) : ""; }

  void add_node(const ir::Node& node) {
    const Origin& origin = workspace_.origin(node);
    Node written = origin.source != nullptr ? *origin.source : to_syntax(node);
    written.name = origin.name.empty() ? "" : node_names_.take(origin.name);
    for (int i = 0; std::cmp_less(i, written.inputs.size()); ++i)
      written.inputs[i] = name_of(node.operand(i));
    for (int i = 0; i < node.results().size(); ++i) {
      const Var* var = node.result(i);
      written.outputs[i] = name_of(var);
      if (var != nullptr && !is_yielded(var)) add_info(var, written.outputs[i], graph_.value_infos);
    }
    int index = 0;
    for (Attribute& attribute : written.attributes) {
      for (Graph& graph : attribute.graphs) graph = write_region(node, node.region(index++));
    }
    graph_.nodes.push_back(std::move(written));
  }

  Graph write_region(const ir::Node& node, const ir::Block& region) const {
    Writer inner(region, &taken_);
    for (const Capture& capture : captures_of(node)) {
      if (capture.region == &region)
        inner.names_[capture.parameter] = name_of(node.operand(capture.slot));
    }
    return inner.run();
  }

  // A value has one name, so an output that is an input or another output needs a node.
  void add_output(int index) {
    if (!copied_outputs_.contains(index)) return;
    graph_.nodes.push_back({.type = "Identity",
                            .inputs = {name_of(block_.results()[index])},
                            .outputs = {graph_.outputs[index].name}});
  }

  Workspace& workspace_ = Workspace::current();
  const ir::Block& block_;
  const Graph& source_;
  Graph graph_;
  Names taken_;
  Names node_names_;
  ir::Map<const Var*, std::string> names_;
  Ints copied_outputs_;
};

}  // namespace

Graph write_back(const ir::Block& block) { return Writer(block, nullptr).run(); }

void write_types(const ir::Block& block) {
  std::vector<ValueInfo> infos;
  for (const ir::Node* node : block.nodes()) {
    for (const auto& region : node->regions()) write_types(*region);
    for (const Var* var : node->results()) {
      if (var == nullptr || is_yielded(var)) continue;
      if (!node->is(initializer_op()) || Workspace::current().declaration(var) != nullptr)
        add_info(var, var->name, infos);
    }
  }
  Graph& graph = *Workspace::current().source(block);
  for (int i = 0; i < block.results().size(); ++i)
    complete(graph.outputs[i].type, facts_of(block.results()[i]));
  graph.value_infos = std::move(infos);
}

}  // namespace sculler::formats::onnx::slim
