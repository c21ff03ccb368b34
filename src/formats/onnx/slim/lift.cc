// From the syntax tree to the IR.
#include <unordered_map>

#include "formats/onnx/slim/lifting.h"
#include "formats/onnx/slim/ops.h"

namespace sculler::formats::onnx::slim {
namespace {

class Lifter {
 public:
  Lifter(Graph& graph, ir::Block& block, Lifter* outer)
      : graph_(graph), block_(block), outer_(outer) {}

  void run() {
    workspace_.source(block_) = &graph_;
    for (const ValueInfo& info : graph_.value_infos) declarations_[info.name] = &info;
    for (const ValueInfo* input : fed_inputs(graph_)) {
      declarations_[input->name] = input;
      define(workspace_.add_parameter(block_, input->name));
    }
    for (const TensorData& data : graph_.initializers) {
      Var* var = workspace_.add_constant(std::make_shared<const TensorData>(data), block_.yield(),
                                         data.name);
      var->node()->location = workspace_.place(data.name);
      define(var);
    }
    for (const SparseData& data : graph_.sparse_initializers) {
      define(workspace_.add_result(*workspace_.add_node(initializer_op(), {}, block_.yield()),
                                   data.values.name));
    }
    for (Node& node : graph_.nodes) add(node);
    for (const ValueInfo& output : graph_.outputs) block_.add_result(find(output.name));
  }

 private:
  Var* define(Var* var) {
    values_[var->name] = var;
    if (const auto found = declarations_.find(var->name); found != declarations_.end())
      workspace_.declaration(var) = found->second;
    return var;
  }

  Var* find(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (outer_ == nullptr) fail(ErrorKind::kFormat, "nothing defines the value '{}'", name);
    block_.owner()->append_operand(outer_->find(name));
    return define(workspace_.add_parameter(block_, name));
  }

  void add(Node& source) {
    ir::Vars inputs;
    for (const std::string& name : source.inputs)
      inputs.push_back(name.empty() ? nullptr : find(name));
    ir::Node& node = *lift_node(source, inputs, block_.yield());
    for (Attribute& attribute : source.attributes) {
      for (Graph& graph : attribute.graphs) {
        if (!node.is(opaque_op())) fail(ErrorKind::kFormat, "{} takes no graph", source.type);
        node.add_region(std::make_unique<ir::Block>());
        Lifter(graph, *node.regions().back(), this).run();
      }
    }
    for (const std::string& name : source.outputs) {
      if (name.empty()) {
        node.add_absent_result();
      } else {
        define(workspace_.add_result(node, name));
      }
    }
  }

  Workspace& workspace_ = Workspace::current();
  Graph& graph_;
  ir::Block& block_;
  Lifter* outer_;
  std::unordered_map<std::string_view, Var*> values_;
  std::unordered_map<std::string_view, const ValueInfo*> declarations_;
};

}  // namespace

void lift(Graph& graph, ir::Block& block) { Lifter(graph, block, nullptr).run(); }

}  // namespace sculler::formats::onnx::slim
