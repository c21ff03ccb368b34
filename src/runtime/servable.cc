#include "runtime/servable.h"

#include "formats/files.h"
#include "formats/foreign_files.h"
#include "formats/onnx/import/loaded_model.h"
#include "formats/onnx/model_files.h"
#include "formats/paddle/import/runner.h"
#include "formats/paddle/model_files.h"

namespace sculler::runtime {
namespace {

namespace onnx = formats::onnx;
namespace paddle = formats::paddle;

std::vector<PortInfo> describe(const paddle::Program& program,
                               const std::vector<paddle::Port>& ports) {
  std::vector<PortInfo> all;
  for (const paddle::Port& port : ports) {
    const paddle::Variable& variable = program.variables[port.variable];
    all.push_back(
        {port.name, variable.dtype.value_or(DType::kFloat32), variable.shape.value_or(Ints())});
  }
  return all;
}

Servable servable(paddle::Model model) {
  struct Loaded {
    explicit Loaded(paddle::Program given) : program(std::move(given)), runner(program) {}

    const paddle::Program program;
    const paddle::Runner runner;
  };
  const auto loaded = formats::naming(
      model.origin, [&] { return std::make_shared<Loaded>(std::move(model.program)); });
  const paddle::Program& program = loaded->program;
  return {{loaded, &loaded->runner},
          std::move(model.weights),
          describe(program, program.inputs),
          describe(program, program.outputs),
          std::vector<std::vector<std::string>>(program.inputs.size())};
}

const onnx::ValueType& tensor_type_of(const onnx::ValueInfo& port, const std::string& origin) {
  using Kind = onnx::ValueType::Kind;
  const bool is_wrapped = port.type.kind == Kind::kOptional && !port.type.content.empty();
  const onnx::ValueType& type = is_wrapped ? port.type.content[0] : port.type;
  if (type.kind == Kind::kSequence) {
    fail(ErrorKind::kNotImplemented,
         "{}: {} is a sequence, and a predictor takes and gives tensors; sculler.onnx.load runs it",
         origin, port.name);
  }
  return type;
}

PortInfo describe(const onnx::ValueInfo& port, const std::string& origin) {
  const onnx::ValueType& type = tensor_type_of(port, origin);
  return {port.name, onnx::carrier_of(type.element).value_or(DType::kFloat32),
          onnx::declared_shape(type).value_or(Ints())};
}

Servable servable(onnx::Model model) {
  const auto loaded = std::make_shared<onnx::LoadedModel>(std::move(model), false);
  const onnx::Graph& graph = loaded->model().graph;
  const std::string& origin = loaded->model().origin;
  Servable result = {{loaded, &loaded->runner()}, loaded->take_weights()};
  for (const onnx::ValueInfo* input : onnx::fed_inputs(graph)) {
    result.inputs.push_back(describe(*input, origin));
    std::vector<std::string>& names = result.size_names.emplace_back();
    const auto& shape = tensor_type_of(*input, origin).shape;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis)
      names.push_back((*shape)[axis].name);
  }
  for (const onnx::ValueInfo& output : graph.outputs)
    result.outputs.push_back(describe(output, origin));
  return result;
}

}  // namespace

Servable Servable::load(const std::string& path, const std::string& weights_path) {
  if (!onnx::is_model_path(path)) return servable(paddle::load_model(path, weights_path));
  require(weights_path.empty(), "{}: an ONNX model finds its own weights, so {} must be left out",
          path, weights_path);
  return servable(onnx::load_model(path));
}

Servable Servable::from_memory(std::string_view program, std::string_view weights) {
  const std::string origin = "the program buffer";
  if (formats::starts_like_onnx(program.substr(0, formats::kSniffedBytes))) {
    require(weights.empty(), "an ONNX model holds its own weights, so their buffer must be empty");
    return servable(onnx::parse_model({program, nullptr}, origin));
  }
  paddle::Model model = {.origin = origin};
  model.program = paddle::parse_program(program, origin);
  model.weights = paddle::parse_weights(model.program, weights, "the weights buffer");
  return servable(std::move(model));
}

}  // namespace sculler::runtime
