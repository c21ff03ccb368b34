#include "formats/paddle/import/runner.h"

#include "formats/paddle/import/frame.h"
#include "sculler/access.h"
#include "sculler/grad_mode.h"

namespace sculler::formats::paddle {

Runner::Runner(const Program& program) : script_(std::make_unique<Script>(program)) {}

Runner::~Runner() = default;

void Runner::check_input(int index, const Tensor& value) const {
  const Port& port = script_->program.inputs[index];
  const Variable& declared = script_->program.variables[port.variable];
  require(value.defined(), "the input {} has no value", port.name);
  if (declared.dtype && value.dtype() != *declared.dtype) {
    fail(ErrorKind::kDType, "the input {} must be {}, not {}", port.name, *declared.dtype,
         value.dtype());
  }
  // Before Paddle 2.5 a scalar had the shape [1], and an unknown shape was written as none.
  const bool may_be_unknown = script_->program.dialect == Dialect::kProgramDesc && declared.shape &&
                              declared.shape->empty();
  if (!declared.shape || may_be_unknown) return;
  require(value.rank() == declared.shape->size(),
          "the input {} must have {} axes, like {}, but its shape is {}", port.name,
          declared.shape->size(), *declared.shape, value.shape());
}

Runner::State Runner::start(std::vector<Held> inputs, const std::vector<Tensor>& weights,
                            bool weights_are_constant) const {
  const Program& program = script_->program;
  require(inputs.size() == program.inputs.size(), "the model takes {} inputs, not {}",
          program.inputs.size(), inputs.size());
  require(weights.size() == script_->weights.size(), "the model has {} weights, not {}",
          script_->weights.size(), weights.size());
  State state(program.variables.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    // An alias, since other threads may be using the same tensor.
    state[script_->weights[i]] =
        Held::of(weights_are_constant ? weights[i].alias() : weights[i], weights_are_constant);
  }
  for (int i = 0; i < std::ssize(inputs); ++i) {
    check_input(i, inputs[i].tensors.front());
    state[program.inputs[i].variable] = std::move(inputs[i]);
  }
  return state;
}

int Runner::step_count() const { return static_cast<int>(script_->blocks[0].steps.size()); }

bool Runner::is_stateful() const { return !script_->stateful_weights.empty(); }

void Runner::run_step(int step, State& state, const RunSettings& settings) const {
  Frame(*script_, state, settings).run(script_->blocks[0].steps[step]);
}

std::vector<Held> Runner::finish(const State& state, const std::vector<Tensor>& weights) const {
  std::vector<Held> outputs;
  for (size_t i = 0; i < script_->outputs.size(); ++i) {
    const Held& held = state[script_->outputs[i]];
    require(held.is_set && held.tensors.size() == 1,
            "the program gives no tensor for its output {}", script_->program.outputs[i].name);
    outputs.push_back(usable(held));
  }
  const NoGrad no_grad;
  for (const int index : script_->stateful_weights) {
    const Held held = usable(state[script_->weights[index]]);
    if (held.tensors.size() == 1 && !held.tensors[0].is_same(weights[index]))
      assign(weights[index], held.tensors[0]);
  }
  return outputs;
}

}  // namespace sculler::formats::paddle
