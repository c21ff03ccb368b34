#include "formats/paddle/export/export.h"

#include <algorithm>
#include <set>

#include "formats/paddle/export/tidy.h"
#include "formats/paddle/export/writer.h"
#include "ir/structure.h"
#include "ops/rules.h"
#include "sculler/grad_mode.h"

namespace sculler::formats::paddle {
namespace {

using ir::Node;
using ir::Var;

constexpr int64_t kMaxElementsInProgram = 256;

Spec spec_of(const Var* var) { return {var->type.shape(), var->type.dtype()}; }

class Exporter {
 public:
  Exporter(Dialect dialect, std::string constant_prefix)
      : writer_(dialect), constant_prefix_(std::move(constant_prefix)) {}

  Model run(const ir::Captured& captured, const Interface& interface) {
    const std::vector<Source>& sources = interface.sources;
    const std::vector<std::string>& output_names = interface.outputs;
    const ir::Block& body = captured.graph->body;
    require(std::cmp_equal(sources.size(), body.parameters().size()) &&
                output_names.size() == captured.outputs.size(),
            "the graph needs {} sources and {} output names", body.parameters().size(),
            captured.outputs.size());
    for (const Source& source : sources) {
      require(source.name.empty() || names_.insert(source.name).second,
              "two inputs or weights are called {}", source.name);
    }
    const NoGrad no_grad;
    const Tracing tracing(&writer_);
    for (size_t i = 0; i < sources.size(); ++i)
      bind_parameter(body.parameters()[i], sources[i], is_updated(captured, i, sources[i]));
    const TensorList results = write_nodes(body);
    if (!failures_.empty()) raise_failures();
    for (size_t i = 0; i < output_names.size(); ++i) {
      require(captured.outputs[i].views.empty() && captured.outputs[i].result >= 0,
              "the output {} is a view; clone it", output_names[i]);
      add_output(output_names[i], results[captured.outputs[i].result]);
    }
    TensorList weights, new_values;
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!is_updated(captured, i, sources[i])) continue;
      weights.push_back(values_.at(body.parameters()[i]));
      new_values.push_back(results[captured.inputs[i].new_value]);
    }
    overwrite(weights, new_values);
    std::ranges::sort(program().inputs, {}, [&](const Port& port) {
      return std::ranges::find(interface.inputs, port.name);
    });
    return finish();
  }

 private:
  Program& program() { return writer_.program(); }

  // What is written into an input, or into a tensor that has no name or reader, is lost.
  static bool is_updated(const ir::Captured& captured, size_t index, const Source& source) {
    const bool is_read = !captured.graph->body.parameters()[index]->uses().empty();
    return source.value.defined() && captured.inputs[index].new_value != ir::Captured::kNone &&
           (is_read || !source.name.empty());
  }

  void bind_parameter(const Var* var, const Source& source, bool is_updated) {
    if (source.value.defined()) {
      if (var->uses().empty() && !is_updated) return;
      const bool is_constant = source.name.empty() && !is_updated;
      define(var, is_constant ? constant(source.value) : add_weight(source));
    } else if (!source.name.empty()) {
      const VariableId id = writer_.declare(spec_of(var));
      program().variables[id].name = source.name;
      program().variables[id].stop_gradient |= source.stop_gradient;
      program().inputs.push_back({source.name, id});
      define(var, writer_.tensor_for(id, spec_of(var)));
    } else {
      require(var->uses().empty(), "the outputs depend on {} {}, which is no input of the model",
              var->name.empty() ? "a tensor" : var->name, var->type);
    }
  }

  Tensor add_weight(const Source& source) {
    std::string name = source.name;
    while (name.empty()) {
      name = format("{}{}", constant_prefix_, constant_count_++);
      if (!names_.insert(name).second) name.clear();
    }
    const VariableId id = writer_.declare(Spec::of(source.value));
    Variable& variable = program().variables[id];
    variable.name = name;
    variable.block = 0;
    variable.is_persistable = true;
    variable.is_parameter = source.is_parameter;
    variable.stop_gradient = source.stop_gradient;
    weights_[name] = source.value;
    return writer_.tensor_for(id, Spec::of(source.value));
  }

  Tensor constant(const Tensor& data) {
    const bool stays = data.numel() <= kMaxElementsInProgram && fits_in_program(data);
    return stays ? writer_.constant(data) : add_weight({.value = data});
  }

  void define(const Var* var, const Tensor& value) {
    const Tensor own = var->type.storageless();
    Writer::bind(own, value);
    writer_.learn_sizes(own);
    values_[var] = own;
  }

  TensorList values_of(const ir::Vars& vars) const {
    TensorList values;
    for (const Var* var : vars) values.push_back(values_.at(var));
    return values;
  }

  Tensor fresh(const Spec& spec) { return writer_.tensor_for(writer_.declare(spec), spec); }

  Tensor copy(const Tensor& x, const Spec& spec) {
    return writer_.op("assign").input("X", x).result("Out", spec);
  }

  void assign_to(const Tensor& target, const Tensor& value) {
    Draft assignment = writer_.op("assign|assign_out_");
    assignment.input("X", value);
    if (writer_.is_pir()) {
      assignment.input({}, target).result({}, Spec::of(target));
    } else {
      assignment.operation().outputs = {{"Out", {writer_.variable_of(target)}}};
      assignment.finish();
    }
  }

  // All at once, so a value may be another of the targets.
  void overwrite(const TensorList& targets, TensorList values) {
    std::set<VariableId> changing;
    for (const Tensor& target : targets) changing.insert(writer_.variable_of(target));
    for (Tensor& value : values) {
      if (changing.contains(writer_.variable_of(value))) value = copy(value, Spec::of(value));
    }
    for (int i = 0; i < targets.size(); ++i) assign_to(targets[i], values[i]);
  }

  // In ProgramDesc an output has its variable's name.
  void add_output(const std::string& name, const Tensor& value) {
    VariableId id = writer_.variable_of(value);
    if (program().variables[id].name != name) {
      require(names_.insert(name).second, "the output's name {} is taken", name);
      if (!program().variables[id].name.empty())
        id = writer_.variable_of(copy(value, Spec::of(value)));
      program().variables[id].name = name;
    }
    program().outputs.push_back({name, id});
  }

  TensorList write_nodes(const ir::Block& block) {
    for (const Node* node : block.nodes()) {
      TensorList results;
      try {
        results = write(*node);
      } catch (const Error& error) {
        note_failure(*node, error);
        for (const Var* var : node->results())
          results.push_back(var != nullptr ? fresh(spec_of(var)) : Tensor());
      }
      for (const Var* var : node->results()) {
        if (var != nullptr && var->index() < results.size() &&
            results[var->index()].impl().traced && (!var->uses().empty() || node->defines_sizes()))
          define(var, results[var->index()]);
      }
    }
    return values_of(block.results());
  }

  TensorList write(const Node& node) {
    if (node.is(ir::constant_op())) return {constant(node.data)};
    if (node.is(ir::number_op()))
      return {writer_.number(node.attribute(0).as<Scalar>(), node.result()->type.dtype(), false)};
    if (node.is(ir::reroute_op())) return {values_.at(node.operand(0))};
    if (node.is(ir::if_op())) return writer_.is_pir() ? write_if(node) : write_conditionals(node);
    if (node.is(ir::while_op())) return write_loop(node);
    if (node.op().name() == "host_call" && !node.is_used()) return {};  // such as a Print
    if (node.is(ir::fused_op())) return write_region(node.region(), values_of(node.operands()));
    // A capture without gradients detaches its parameters; any other `detach` is the program's.
    if (node.op().name() == "detach" && node.operand(0)->node() != nullptr) {
      const Tensor detached = copy(values_.at(node.operand(0)), spec_of(node.result()));
      program().variables[writer_.variable_of(detached)].stop_gradient = true;
      return {detached};
    }
    TensorList results;
    for (const Var* var : node.results())
      results.push_back(var != nullptr ? var->type.storageless() : Tensor());
    writer_.write(node.op(), node.values([&](int slot) { return values_.at(node.operand(slot)); }),
                  results, [&](int i) { return i == 0 || !node.result(i)->uses().empty(); });
    return results;
  }

  TensorList write_region(const ir::Block& region, const TensorList& arguments) {
    for (int i = 0; i < arguments.size(); ++i) define(region.parameters()[i], arguments[i]);
    return write_nodes(region);
  }

  TensorList operands_after_condition(const Node& node) const {
    return values_of({node.operands().begin() + 1, node.operands().end()});
  }

  std::vector<VariableId> variables_of(const TensorList& tensors) {
    std::vector<VariableId> ids;
    for (const Tensor& x : tensors) ids.push_back(writer_.variable_of(x));
    return ids;
  }

  TensorList fresh_results(const Node& node) {
    TensorList results;
    for (const Var* var : node.results()) results.push_back(fresh(spec_of(var)));
    return results;
  }

  void finish_with_results(Draft& draft, const TensorList& results) {
    for (const VariableId id : variables_of(results))
      draft.operation().outputs.push_back({{}, {id}});
    draft.finish();
  }

  // PIR's regions yield values of their own, with the types of the operation's results.
  void yield(int block, const TensorList& values, const TensorList& like) {
    TensorList own;
    for (int i = 0; i < values.size(); ++i) own.push_back(copy(values[i], Spec::of(like[i])));
    program().blocks[block].results = variables_of(own);
  }

  TensorList write_if(const Node& node) {
    TensorList results = fresh_results(node);
    Draft choice = writer_.op("if");
    choice.input({}, values_.at(node.operand(0)));
    for (const auto& region : node.regions()) {
      choice.operation().blocks.push_back(writer_.write_block([&](int block) {
        yield(block, write_region(*region, operands_after_condition(node)), results);
      }));
    }
    finish_with_results(choice, results);
    return results;
  }

  // `tidy` adds what the block reads to the last input.
  void finish_with_block(Draft& draft, int block, const TensorList& written, const char* scopes) {
    const VariableId scope = writer_.declare({});
    Variable& variable = program().variables[scope];
    variable = {.kind = Variable::Kind::kOther, .block = variable.block};
    draft.operation().outputs = {{"Out", variables_of(written)}, {scopes, {scope}}};
    draft.operation().blocks = {block};
    draft.finish();
  }

  TensorList write_conditionals(const Node& node) {
    const Tensor condition = values_.at(node.operand(0));
    std::array<TensorList, 2> branches;
    for (int i = 0; i < 2; ++i) {
      branches[i] = fresh_results(node);
      Draft branch = writer_.op("conditional_block");
      branch.input("Cond", i == 0 ? condition : logical_not(condition)).inputs("Input", {});
      const int block = writer_.write_block([&](int) {
        overwrite(branches[i], write_region(node.region(i), operands_after_condition(node)));
      });
      finish_with_block(branch.flag("is_scalar_condition", true), block, branches[i], "Scope");
    }
    const Tensor mask = cast(condition, DType::kInt32);
    TensorList results;
    for (const Var* var : node.results()) {
      Draft select = writer_.op("select_input");
      select.inputs("X", {branches[1][var->index()], branches[0][var->index()]});
      results.push_back(select.input("Mask", mask).result("Out", spec_of(var)));
    }
    return results;
  }

  // Its state is the condition and the values that change. ProgramDesc overwrites copies of them.
  TensorList write_loop(const Node& node) {
    const ir::Block& region = node.region();
    const int count = region.parameters().size();
    require(node.results().size() == count, "Paddle's files cannot hold the gradient of a loop");
    Ints changing;
    for (int i = 0; i < count; ++i) {
      if (!ir::is_invariant(node, i)) changing.push_back(i);
    }
    const auto state_of = [&](const TensorList& all) {
      TensorList state = {all[0]};
      for (const int64_t i : changing) state.push_back(all[i + 1]);
      return state;
    };
    const auto with_state = [&](const TensorList& state) {
      TensorList values = operands_after_condition(node);
      for (int i = 0; i < changing.size(); ++i) values[changing[i]] = state[i + 1];
      return values;
    };
    const auto fresh_state = [&](const TensorList& like) {
      TensorList state = {like[0]};
      for (int i = 1; i < like.size(); ++i) state.push_back(fresh(Spec::of(like[i])));
      return state;
    };
    TensorList state = state_of(values_of(node.operands()));
    for (int i = 0; i < state.size(); ++i)
      state[i] = copy(state[i], spec_of(i == 0 ? node.operand(0) : node.result(changing[i - 1])));

    Draft loop = writer_.op("while");
    if (!writer_.is_pir()) {
      loop.input("Condition", state[0]).inputs("X", state).flag("is_test", false);
      const int block = writer_.write_block(
          [&](int) { overwrite(state, state_of(write_region(region, with_state(state)))); });
      finish_with_block(loop, block, state, "StepScopes");
      return with_state(state);
    }
    for (const Tensor& value : state) loop.input({}, value);
    loop.operation().blocks = {writer_.write_block([&](int block) {
      const TensorList current = fresh_state(state);
      program().blocks[block].arguments = variables_of({current.begin() + 1, current.end()});
      yield(block, state_of(write_region(region, with_state(current))), state);
    })};
    const TensorList last = fresh_state(state);
    finish_with_results(loop, {last.begin() + 1, last.end()});
    return with_state(last);
  }

  void note_failure(const Node& node, const Error& error) {
    std::string line = node.location.is_known() ? to_string(node.location) + ": " : "";
    const std::string name = node.op().name() + ": ";
    line += std::string_view(error.what()).starts_with(name) ? error.what() : name + error.what();
    if (std::ranges::find(failures_, line) == failures_.end()) failures_.push_back(line);
  }

  [[noreturn]] void raise_failures() {
    std::string lines;
    for (const std::string& line : failures_) lines.append("\n  ").append(line);
    fail(ErrorKind::kNotImplemented, "these ops cannot be exported to {}:{}", program().dialect,
         lines);
  }

  Model finish() {
    Model model = {.program = std::move(program())};
    tidy(model.program);
    for (const VariableId id : model.program.weights())
      model.weights.push_back(weights_.at(model.program.variables[id].name));
    return model;
  }

  Writer writer_;
  std::string constant_prefix_;
  int constant_count_ = 0;
  std::set<std::string> names_;
  std::map<std::string, Tensor> weights_;
  std::unordered_map<const Var*, Tensor> values_;
  std::vector<std::string> failures_;
};

}  // namespace

Model export_graph(const ir::Captured& captured, const Interface& interface, Dialect dialect) {
  return Exporter(dialect, interface.constant_prefix).run(captured, interface);
}

}  // namespace sculler::formats::paddle
