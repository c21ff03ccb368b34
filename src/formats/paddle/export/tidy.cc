#include "formats/paddle/export/tidy.h"

#include <algorithm>
#include <set>

#include "core/function_ref.h"

namespace sculler::formats::paddle {
namespace {

void each_variable(std::vector<Slot>& slots, FunctionRef<void(VariableId&)> visit) {
  for (Slot& slot : slots) {
    for (VariableId& id : slot.variables) {
      if (id != kNoVariable) visit(id);
    }
  }
}

class Tidier {
 public:
  explicit Tidier(Program& program) : program_(program), is_needed_(program.variables.size()) {}

  void run() {
    for (const VariableId id : program_.weights()) is_needed_[id] = true;
    for (const auto* ports : {&program_.inputs, &program_.outputs}) {
      for (const Port& port : *ports) is_needed_[port.variable] = true;
    }
    prune(0);
    name_variables();
    drop_variables();
  }

 private:
  // Control flow is there because the graph needs it, and an assertion has no outputs. A batch norm
  // names its statistics as outputs, which is no reason to keep it.
  bool is_needed(Operation& operation) const {
    if (operation.outputs.empty() || !operation.blocks.empty() || operation.type == "assign_out_")
      return true;
    if (operation.type == "batch_norm") return is_needed_[operation.outputs[0].variables[0]];
    bool is_read = false;
    each_variable(operation.outputs, [&](VariableId id) { is_read |= is_needed_[id]; });
    return is_read;
  }

  // Gives the variables from outside that the block reads.
  std::set<VariableId> prune(int index) {
    Block& block = program_.blocks[index];
    std::set<VariableId> read;
    const auto need = [&](VariableId id) { is_needed_[id] = true; };
    std::ranges::for_each(block.results, need);
    std::ranges::for_each(block.arguments, need);
    std::vector<Operation> kept;
    for (auto next = block.operations.rbegin(); next != block.operations.rend(); ++next) {
      Operation& operation = *next;
      if (!is_needed(operation)) continue;
      each_variable(operation.outputs, need);
      for (const int inner : operation.blocks) {
        const std::set<VariableId> outer = prune(inner);
        if (program_.dialect == Dialect::kProgramDesc) list_as_inputs(operation, outer);
      }
      each_variable(operation.inputs, [&](VariableId id) {
        need(id);
        if (program_.variables[id].block != index) read.insert(id);
      });
      kept.push_back(std::move(operation));
    }
    std::ranges::reverse(kept);
    block.operations = std::move(kept);
    return read;
  }

  static void list_as_inputs(Operation& operation, std::set<VariableId> variables) {
    std::vector<VariableId>& listed = operation.inputs.back().variables;
    variables.insert(listed.begin(), listed.end());
    listed.assign(variables.begin(), variables.end());
  }

  // As Paddle does: conv2d_0.tmp_0.
  void name_variables() {
    std::set<std::string> taken;
    for (const Variable& variable : program_.variables) taken.insert(variable.name);
    std::map<std::string, int> counts;
    for (Block& block : program_.blocks) {
      for (Operation& operation : block.operations) {
        const int count = counts[operation.type]++;
        int next = 0;
        each_variable(operation.outputs, [&](VariableId id) {
          std::string& name = program_.variables[id].name;
          if (program_.dialect == Dialect::kPir || !name.empty()) return;
          do {
            name = format("{}_{}.tmp_{}", operation.type, count, next++);
          } while (!taken.insert(name).second);
        });
      }
    }
  }

  void drop_variables() {
    std::vector<VariableId> new_ids;
    std::vector<Variable> kept;
    for (size_t id = 0; id < is_needed_.size(); ++id) {
      new_ids.push_back(static_cast<VariableId>(kept.size()));
      if (!is_needed_[id]) continue;
      kept.push_back(std::move(program_.variables[id]));
      if (kept.back().name.empty()) kept.back().name = format("%{}", kept.size());
    }
    program_.variables = std::move(kept);
    const auto renumber = [&](VariableId& id) { id = new_ids[id]; };
    for (Block& block : program_.blocks) {
      std::ranges::for_each(block.arguments, renumber);
      std::ranges::for_each(block.results, renumber);
      for (Operation& operation : block.operations) {
        each_variable(operation.inputs, renumber);
        each_variable(operation.outputs, renumber);
      }
    }
    for (auto* ports : {&program_.inputs, &program_.outputs}) {
      for (Port& port : *ports) renumber(port.variable);
    }
  }

  Program& program_;
  std::vector<bool> is_needed_;
};

}  // namespace

void tidy(Program& program) { Tidier(program).run(); }

}  // namespace sculler::formats::paddle
