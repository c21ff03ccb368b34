#include "formats/onnx/slim/dialect.h"

#include <algorithm>
#include <array>

#include "formats/onnx/import/runner.h"
#include "formats/onnx/slim/ops.h"
#include "formats/onnx/slim/sizes.h"
#include "formats/onnx/slim/types.h"
#include "ops/tracer.h"
#include "sculler/ops/comparison.h"
#include "sculler/ops/creation.h"
#include "sculler/ops/reduction.h"

namespace sculler::formats::onnx::slim {
namespace {

// Also gives the name of the first constant that it is computed from.
Held computed(const Var* var, std::string& name) {
  if (var == nullptr) return {};
  if (const Constant& constant = facts_of(var).constant) {
    if (name.empty()) name = var->name;
    return constant_of(*constant);
  }
  const ir::Node* node = var->node();
  require(node != nullptr && Workspace::current().origin(*node).source == nullptr,
          "Folded needs constants");
  std::vector<Held> inputs(input_count(*node));
  for (int slot = 0; slot < input_count(*node); ++slot)
    inputs[slot] = computed(node->operand(slot), name);
  return run(*node, inputs).at(0);
}

Var* folded(const Var* var, ir::Node* before) try {
  const Tracing paused(nullptr);
  std::string name;
  const Held held = computed(var, name);
  const Tensor& values = held.tensors[0];
  // A weight that is infinite turns zeros, such as padding, into NaN.
  if (kFloating.contains(values.dtype()) && !*all(isfinite(values)).data<bool>()) return nullptr;
  return Workspace::current().add_constant(to_constant(held), before, std::move(name));
} catch (const Error&) {
  return nullptr;
}

class OnnxDialect final : public rewrite::Dialect {
 public:
  OnnxDialect() : functions_(rule_functions()) {
    integers_.signature = Schema::parse("Integers(int[] values) -> Tensor");
    filled_.signature =
        Schema::parse("Filled(Tensor like, float value, int[] shape = []) -> Tensor");
    folded_.signature = Schema::parse("Folded(Tensor x) -> Tensor");
  }

  const Op* find_op(std::string_view name) const override {
    static constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kSigns = {
        {{"add", "Add"}, {"subtract", "Sub"}, {"multiply", "Mul"}, {"divide", "Div"}}};
    for (const auto& [own, theirs] : kSigns) {
      if (name == own) return find_onnx_op(theirs);
    }
    for (const Op* op : {&integers_, &filled_, &folded_}) {
      if (name == op->name()) return op;
    }
    return find_onnx_op(name);
  }

  bool is_commutative(const Op& op) const override {
    return op.name() == "Add" || op.name() == "Mul" || op.name() == "And" || op.name() == "Or";
  }

  rewrite::Overloads find_function(std::string_view name) const override {
    const auto found = std::ranges::find(functions_, name, &rewrite::Function::name);
    return {found, found != functions_.end() ? found + 1 : found};
  }

  bool allows(const rewrite::Rule& rule) const override {
    return Workspace::current().allows(pattern_of(rule.name));
  }

  Var* emit(const Op& op, std::span<const ir::Argument> arguments, ir::Node* before,
            ir::Location location) const override {
    const Tracing paused(nullptr);
    Workspace& workspace = Workspace::current();
    if (&op == &folded_) return folded(arguments[0].vars[0], before);
    if (&op == &integers_)
      return workspace.add_constant(integers_constant(arguments[0].attribute.as<Ints>()), before);
    if (&op == &filled_) {
      const Tensor values =
          full(to_dims(arguments[2].attribute.as<Ints>()), arguments[1].attribute.as<double>(),
               *carrier_of(facts_of(arguments[0].vars[0]).element));
      return workspace.add_constant(to_constant(Held::of(values)), before);
    }
    ir::Node& node = *workspace.add_node(op, arguments, before, location);
    Var* result = workspace.add_result(node);
    infer(node);
    return result;
  }

  void note_replacement(const Var* old, Var* made) const override {
    Workspace::current().pass_names(old, made);
  }

 private:
  std::vector<rewrite::Function> functions_;
  Op integers_, filled_, folded_;
};

}  // namespace

const rewrite::Dialect& onnx_dialect() {
  static const auto* const dialect = new OnnxDialect;
  return *dialect;
}

std::string_view pattern_of(std::string_view rule) { return rule.substr(0, rule.find('_')); }

}  // namespace sculler::formats::onnx::slim
