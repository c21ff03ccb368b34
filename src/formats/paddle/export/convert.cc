// From one dialect to the other: the program is captured, and the graph exported.
#include <algorithm>

#include "formats/paddle/export/export.h"
#include "formats/paddle/import/runner.h"
#include "ir/symbols.h"
#include "ops/dormant.h"
#include "sculler/grad_mode.h"
#include "sculler/ops/conversion.h"

namespace sculler::formats::paddle {
namespace {

// With `frees_images`, the height and the width of an image are symbols even if the file declares
// them: Paddle takes them as hints, and models are run at other sizes.
Model convert_with(const Model& model, Dialect dialect, bool frees_images) {
  const Program& program = model.program;
  ir::Capture capture;
  const Tracing tracing(&capture);
  Interface interface;
  ir::SymbolBindings declared;
  TensorList inputs;
  for (const Port& port : program.inputs) {
    const Variable& input = program.variables[port.variable];
    require(input.dtype && input.shape, "the input {} has no declared dtype and shape", port.name);
    Dims shape = to_dims(*input.shape);
    for (int axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = shape[axis].value();
      const bool is_hint = frees_images && shape.size() == 4 && axis >= 2 && size > 1;
      if (size < 0 || is_hint) shape[axis] = Dim::symbol(format("x{}_{}", inputs.size(), axis));
      if (is_hint) declared.set(shape[axis], size);
    }
    inputs.push_back(capture.add_argument(Tensor::storageless(shape, *input.dtype), shape, {}));
    interface.sources.push_back({.name = port.name, .stop_gradient = input.stop_gradient});
    interface.inputs.push_back(port.name);
  }
  std::vector<Tensor> weights;
  for (const VariableId id : program.weights()) {
    const Variable& weight = program.variables[id];
    const Tensor& value = model.weights[weights.size()];
    weights.push_back(
        capture.add_argument(Tensor::storageless(value.shape(), value.dtype()), value.shape(), {}));
    interface.sources.push_back({weight.name, value, weight.is_parameter, weight.stop_gradient});
  }
  TensorList outputs = Runner(program)(inputs, weights);
  for (Tensor& output : outputs) output = clone(output);
  for (const Port& port : program.outputs) interface.outputs.push_back(port.name);
  const ir::Captured captured = capture.finish(outputs, false);
  for (const Guard& guard : captured.graph->guards)
    require(declared.allows(guard), "the program does not fit its declared shapes");
  for (size_t i = interface.sources.size(); i < captured.inputs.size(); ++i)
    interface.sources.push_back({.value = captured.inputs[i].external});

  Model converted = export_graph(captured, interface, dialect);
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    converted.program.variables[converted.program.inputs[i].variable].shape =
        program.variables[program.inputs[i].variable].shape;
  }
  converted.origin = model.origin;
  return converted;
}

}  // namespace

Model convert(const Model& model, Dialect dialect) try {
  if (model.program.dialect == dialect) return model;
  require(model.weights.size() == model.program.weights().size(), "it has no weights");
  const NoGrad no_grad;
  const Exporting exporting;
  try {
    return convert_with(model, dialect, true);
  } catch (const Error&) {
    return convert_with(model, dialect, false);
  }
} catch (Error& error) {
  error.add_context(model.origin);
  throw;
}

}  // namespace sculler::formats::paddle
