#include "formats/onnx/slim/slim.h"

#include <algorithm>

#include "formats/files.h"
#include "formats/onnx/import/runner.h"
#include "formats/onnx/slim/precision.h"
#include "sculler/ops/conversion.h"

namespace sculler::formats::onnx::slim {
namespace {

DeclaredInput declared(const ValueInfo& port) {
  const std::optional<DType> dtype = carrier_of(port.type.element);
  if (port.type.kind != ValueType::Kind::kTensor || !dtype)
    fail(ErrorKind::kNotImplemented, "the input {} is no tensor of numbers", port.name);
  DeclaredInput input = {port.name, *dtype, std::nullopt};
  if (!port.type.shape) return input;
  input.shape.emplace();
  for (const Size& size : *port.type.shape) {
    input.shape->push_back(size.value.value_or(-1));
    input.size_names.push_back(size.name);
  }
  return input;
}

// The inputs take the model's dtypes, which a conversion changes.
std::vector<Held> evaluate(const Model& model, TensorList inputs) {
  const Runner runner(model);
  std::vector<Tensor> weights;
  for (const TensorData* data : runner.weights()) weights.push_back(to_tensor(*data));
  const std::vector<const ValueInfo*> ports = fed_inputs(model.graph);
  for (int i = 0; i < inputs.size(); ++i) inputs[i] = cast(inputs[i], declared(*ports.at(i)).dtype);
  return run_op_by_op(runner, inputs, weights);
}

Reference reference_of(const Model& model, const GivenInputs& given) {
  return naming(kCannotBeChecked, [&] {
    std::vector<DeclaredInput> inputs;
    for (const ValueInfo* port : fed_inputs(model.graph)) inputs.push_back(declared(*port));
    std::vector<std::string> outputs(model.graph.outputs.size());
    std::ranges::transform(model.graph.outputs, outputs.begin(), &ValueInfo::name);
    return Reference(inputs, given, outputs,
                     [&](const TensorList& x) { return evaluate(model, x); });
  });
}

// `is_converted` says that the model has another precision than the reference.
Slimmed<Model> optimize_checked(const Model& model, const Options& options,
                                const Reference& reference, bool is_converted) {
  const auto difference_of = [&](const Model& other) {
    return reference.difference([&](const TensorList& x) { return evaluate(other, x); },
                                is_converted);
  };
  std::vector<std::string> rewrites;
  Options own = options;
  own.observer = [&](std::string_view rewrite, std::string_view place) {
    rewrites.push_back(format("{} at '{}'", rewrite, place));
    if (options.observer) options.observer(rewrite, place);
  };
  Slimmed<Model> result = {optimize(model, own)};
  const std::string difference = difference_of(result.model);
  if (difference.empty()) return result;
  own.observer = nullptr;
  result.fault = blame(rewrites, difference, is_converted ? "the conversion" : "writing it again",
                       [&](int64_t count) {
                         own.max_rewrites = count;
                         return difference_of(optimize(model, own));
                       });
  return result;
}

}  // namespace

Slimmed<Model> slim_model(Model model, const Request& request) {
  change_ports(model, request.ports);
  std::optional<Reference> reference;
  if (request.check_inputs) reference = reference_of(model, *request.check_inputs);
  const auto optimized = [&](Model source, bool is_converted) -> Slimmed<Model> {
    if (reference) return optimize_checked(source, request.options, *reference, is_converted);
    return {optimize(std::move(source), request.options)};
  };
  Slimmed<Model> result = optimized(std::move(model), false);
  if (!request.precision || !result.fault.empty()) return result;
  // Weights are folded before they are rounded. Afterwards, some Casts change nothing.
  convert_precision(result.model, *request.precision);
  return optimized(std::move(result.model), true);
}

}  // namespace sculler::formats::onnx::slim
