#include "formats/paddle/export/capture.h"

#include <algorithm>

#include "formats/paddle/import/runner.h"
#include "ir/symbols.h"
#include "ops/dormant.h"
#include "sculler/grad_mode.h"
#include "sculler/ops/conversion.h"

namespace sculler::formats::paddle {
namespace {

constexpr int kMaxLevels = 16;  // a damaged file may declare any number

using Write = FunctionRef<void(const ir::Captured&, const Interface&)>;

Dim symbol_for(size_t input, int axis) { return Dim::symbol(format("x.{}.{}", input, axis)); }

// The symbols for the declared heights and widths.
Dims image_sizes(const Program& program) {
  Dims symbols;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const std::optional<Ints>& shape = program.variables[program.inputs[i].variable].shape;
    for (int axis = 2; shape && shape->size() == 4 && axis < 4; ++axis) {
      if ((*shape)[axis] > 1) symbols.push_back(symbol_for(i, axis));
    }
  }
  return symbols;
}

// Only one, since fixing it may free those that share its condition.
Dims without_first_constrained(Dims symbols, const std::vector<Guard>& guards) {
  for (int i = 0; i < symbols.size(); ++i) {
    const auto constrains = [&](const Guard& guard) {
      return guard.is_equality && symbols_in(guard.left - guard.right).contains(symbols[i]);
    };
    if (std::ranges::none_of(guards, constrains)) continue;
    symbols.erase(i);
    break;
  }
  return symbols;
}

// Whether an operator may read the offsets of sequences. Many programs declare some in vain.
bool works_on_sequences(const Program& program) {
  for (const Block& block : program.blocks) {
    for (const Operation& operation : block.operations) {
      const std::string& type = operation.type;
      if ((type.starts_with("sequence_") && type != "sequence_mask") || type == "lstm" ||
          type == "gru" || type == "crf_decoding")
        return true;
    }
  }
  return false;
}

// The declared sizes whose symbols are in `freed` become those symbols. With `takes_offsets`, each
// level of an input's offsets is one more input.
ir::Captured capture_with(const Model& model, const Dims& freed, bool takes_offsets,
                          Interface& interface) {
  interface = {};
  const Program& program = model.program;
  ir::Capture capture;
  const Tracing tracing(&capture);
  ir::SymbolBindings declared;
  std::vector<Held> inputs;
  for (const Port& port : program.inputs) {
    const Variable& input = program.variables[port.variable];
    require(input.dtype && input.shape, "the input {} has no declared dtype and shape", port.name);
    Dims shape = to_dims(*input.shape);
    for (int axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = shape[axis].value();
      const bool is_hint = freed.contains(symbol_for(inputs.size(), axis));
      if (size < 0 || is_hint) shape[axis] = symbol_for(inputs.size(), axis);
      if (is_hint) declared.set(shape[axis], size);
    }
    inputs.push_back(
        Held::of(capture.add_argument(Tensor::storageless(shape, *input.dtype), shape, {})));
    interface.sources.push_back({.name = port.name, .stop_gradient = input.stop_gradient});
    interface.inputs.push_back(port.name);
    for (int level = 0; takes_offsets && level < std::min(input.lod_level, kMaxLevels); ++level) {
      const Dims length = {Dim::symbol(format("x.{}.lod.{}", inputs.size() - 1, level))};
      inputs.back().lod.push_back(
          capture.add_argument(Tensor::storageless(length, DType::kInt64), length, {}));
      interface.inputs.push_back(format("{}.lod{}", port.name, level));
      interface.sources.push_back({.name = interface.inputs.back()});
    }
  }
  std::vector<Tensor> weights;
  for (const VariableId id : program.weights()) {
    const Variable& weight = program.variables[id];
    const Tensor& value = model.weights[weights.size()];
    weights.push_back(
        capture.add_argument(Tensor::storageless(value.shape(), value.dtype()), value.shape(), {}));
    interface.sources.push_back({weight.name, value, weight.is_parameter, weight.stop_gradient});
  }
  const Runner runner(program);
  Runner::State state = runner.start(std::move(inputs), weights, false);
  for (int step = 0; step < runner.step_count(); ++step) runner.run_step(step, state, {});
  TensorList outputs;
  for (const Held& output : runner.finish(state, weights)) {
    require(output.tensors.size() == 1, "output {} is no tensor", outputs.size());
    outputs.push_back(clone(output.tensors[0]));
  }
  for (const Port& port : program.outputs) interface.outputs.push_back(port.name);
  ir::Captured captured = capture.finish(outputs, false);
  // The line of Python that asked for a conversion says nothing about an op.
  ir::walk(captured.graph->body, [](ir::Node& node) { node.location = {}; });
  for (const Guard& guard : captured.graph->guards)
    require(declared.allows(guard), "the program does not fit its declared shapes");
  for (size_t i = interface.sources.size(); i < captured.inputs.size(); ++i)
    interface.sources.push_back({.value = captured.inputs[i].external});
  return captured;
}

void write_with(const Model& model, const Dims& freed, ImageSizes sizes, bool takes_offsets,
                Write write) {
  Interface interface;
  const ir::Captured captured = capture_with(model, freed, takes_offsets, interface);
  const Dims kept =
      sizes == ImageSizes::kFree ? freed : without_first_constrained(freed, captured.graph->guards);
  if (kept != freed) return write_with(model, kept, sizes, takes_offsets, write);
  write(captured, interface);
}

}  // namespace

void capture_for_export(const Model& model, ImageSizes sizes, Write write,
                        bool offsets_as_inputs) try {
  require(model.weights.size() == model.program.weights().size(), "it has no weights");
  const NoGrad no_grad;
  const Exporting exporting;
  const bool takes_offsets = offsets_as_inputs && works_on_sequences(model.program);
  const Dims freed = image_sizes(model.program);
  try {
    write_with(model, freed, sizes, takes_offsets, write);
  } catch (const Error&) {
    if (freed.empty()) throw;
    write_with(model, {}, sizes, takes_offsets, write);
  }
} catch (Error& error) {
  error.add_context(model.origin);
  throw;
}

}  // namespace sculler::formats::paddle
