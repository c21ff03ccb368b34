#include "formats/onnx/import/runner.h"

#include <algorithm>

#include "formats/onnx/import/frame.h"
#include "formats/onnx/import/loaded_model.h"
#include "ops/tracer.h"
#include "sculler/ops/conversion.h"

namespace sculler::formats::onnx {
namespace {

using Kind = ValueType::Kind;

// The port's type inside those of the wrappers that it has, which go from the outside in.
const ValueType& unwrapped(const ValueInfo& port, std::initializer_list<Kind> wrappers) {
  static const ValueType unknown;
  const ValueType* type = &port.type;
  for (const Kind wrapper : wrappers) {
    if (type->kind == wrapper) type = type->content.empty() ? &unknown : type->content.data();
  }
  return *type;
}

const ValueType& tensor_type_of(const ValueInfo& port) {
  return unwrapped(port, {Kind::kOptional, Kind::kSequence});
}

std::string text_of_shape(const std::vector<Size>& shape) {
  std::vector<std::string> sizes;
  for (const Size& size : shape) {
    const std::string name = size.name.empty() ? "?" : size.name;
    sizes.push_back(is_fixed(size) ? text_of(*size.value) : name);
  }
  return text_of(sizes);
}

void check_tensor(const ValueInfo& port, const Tensor& value) {
  const ValueType& type = tensor_type_of(port);
  require(value.defined(), "the input {} has no value", port.name);
  const std::optional<DType> dtype = carrier_of(type.element);
  if (dtype && value.dtype() != *dtype) {
    fail(ErrorKind::kDType, "the input {} must be {}{}, not {}", port.name, *dtype,
         is_carried(type.element) ? format(", which carries its {}", type.element) : "",
         value.dtype());
  }
  // The tensors of a sequence often differ from the one shape that it declares.
  if (!type.shape || unwrapped(port, {Kind::kOptional}).kind == Kind::kSequence) return;
  const std::vector<Size>& shape = *type.shape;
  bool fits = value.rank() == std::ssize(shape);
  for (int axis = 0; fits && axis < value.rank(); ++axis)
    fits = !is_fixed(shape[axis]) || unify(value.dim(axis), *shape[axis].value);
  if (!fits) {
    fail(ErrorKind::kValue, "the input {} must have the shape {}, not {}", port.name,
         text_of_shape(shape), value.shape());
  }
}

void check_kind(const ValueInfo& port, const Held& value) {
  const Kind kind = unwrapped(port, {Kind::kOptional}).kind;
  if (value.tensors.empty() && !value.is_sequence) {
    require(port.type.kind == Kind::kOptional, "the input {} has no value", port.name);
  } else if (kind != Kind::kUnknown) {
    require(value.is_sequence == (kind == Kind::kSequence), "the input {} must be a {}", port.name,
            value.is_sequence ? "tensor" : "sequence");
  }
}

void check_supported(const ValueInfo& port) {
  const ValueType& type = tensor_type_of(port);
  if (type.kind != Kind::kTensor && type.kind != Kind::kUnknown) {
    fail(ErrorKind::kNotImplemented,
         "{} is a map, a sparse tensor or a nested sequence, which Sculler lacks", port.name);
  }
  if (type.element != Element::kUndefined && !carrier_of(type.element))
    fail(ErrorKind::kNotImplemented, "{} holds {}, which Sculler lacks", port.name, type.element);
}

}  // namespace

std::vector<Held> run_node(const Node& node, int64_t version, std::span<const Held> inputs) {
  Step step = {&node, find_operator(node.domain, node.type), version};
  if (step.row == nullptr)
    fail(ErrorKind::kNotImplemented, "Sculler lacks the ONNX operator {}", qualified_type(node));
  check_version(node, version);
  require(inputs.size() <= node.inputs.size(), "{} has {} inputs, not {}", node.type,
          node.inputs.size(), inputs.size());
  Runnable::State state(node.outputs.size());
  for (Cell cell = 0; std::cmp_less(cell, given_count(node.outputs)); ++cell)
    step.outputs.push_back(node.outputs[cell].empty() ? kNoCell : cell);
  for (const Held& input : inputs) {
    step.inputs.push_back(input.is_set ? static_cast<Cell>(state.size()) : kNoCell);
    state.push_back(input);
  }
  while (!step.inputs.empty() && step.inputs.back() == kNoCell) step.inputs.pop_back();
  for (const Attribute& attribute : node.attributes) {
    require(attribute.reference.empty(), "the attribute {} of {} is its caller's", attribute.name,
            node.type);
    step.attributes.push_back({attribute.name, &attribute});
  }
  Frame(nullptr, state, {}).run(step);
  state.resize(node.outputs.size());
  return state;
}

Held constant_of(const TensorData& data) {
  if (!carrier_of(data.element)) {
    fail(ErrorKind::kNotImplemented, "the tensor '{}' holds {}, which Sculler lacks", data.name,
         data.element);
  }
  const Tracing paused(nullptr);
  Held held = Held::of(to_tensor(data), true);
  held.element = carried_code(data.element);
  return held;
}

Runner::Runner(const Model& model, bool takes_levels)
    : script_(std::make_unique<Script>(model, takes_levels)) {
  for (const ValueInfo* input : script_->inputs) check_supported(*input);
  for (const ValueInfo& output : model.graph.outputs) check_supported(output);
}

Runner::~Runner() = default;

const std::vector<const TensorData*>& Runner::weights() const { return script_->weights; }

void Runner::check_input(int index, const Tensor& value) const {
  check_tensor(*script_->inputs[index], value);
}

Runner::State Runner::start(std::vector<Held> inputs, const std::vector<Tensor>& weights,
                            bool weights_are_constant) const {
  require(inputs.size() == script_->inputs.size(), "the model takes {} inputs, not {}",
          script_->inputs.size(), inputs.size());
  require(weights.size() == script_->weights.size(), "the model has {} weights, not {}",
          script_->weights.size(), weights.size());
  State state(script_->cell_count);
  // Aliases, since other threads may be using the same tensors.
  for (const auto& [cell, value] : script_->constants) {
    state[cell] = value;
    state[cell].tensors[0] = value.tensors[0].alias();
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    state[script_->weight_cells[i]] =
        Held::of(weights_are_constant ? weights[i].alias() : weights[i], weights_are_constant);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo& port = *script_->inputs[i];
    check_kind(port, inputs[i]);
    for (const Tensor& tensor : inputs[i].tensors) check_tensor(port, tensor);
    require(inputs[i].lod.empty(), "the input {} has a LoD, which ONNX lacks", port.name);
    inputs[i].element = carried_code(tensor_type_of(port).element);
    const Cell cell = script_->blocks[0].arguments[i];
    if (cell != kNoCell) state[cell] = std::move(inputs[i]);
  }
  return state;
}

int Runner::step_count() const { return static_cast<int>(script_->blocks[0].steps.size()); }

void Runner::run_step(int step, State& state, const RunSettings& settings) const {
  Frame(script_.get(), state, settings).run(script_->blocks[0].steps[step]);
}

std::vector<Held> Runner::finish(const State& state, const std::vector<Tensor>&) const {
  const BlockScript& main = script_->blocks[0];
  std::vector<Held> outputs;
  for (size_t i = 0; i < main.results.size(); ++i) {
    const ValueInfo& port = main.graph->outputs[i];
    Held held = usable(state[main.results[i]]);
    const Element declared = tensor_type_of(port).element;
    if (!held.tensors.empty() && declared != Element::kUndefined && element_in(held) != declared) {
      fail(ErrorKind::kDType, "the model declares its output {} as {}, but computes {}", port.name,
           declared, element_in(held));
    }
    // The caller may write into its results, which must not change the next run.
    for (Tensor& tensor : held.tensors) {
      const auto is_under = [&](const auto& constant) {
        return constant.second.tensors[0].impl().storage.get() == tensor.impl().storage.get();
      };
      if (tensor.has_storage() && !tensor.impl().storage->has_one_owner() &&
          std::ranges::any_of(script_->constants, is_under))
        tensor = clone(tensor);
    }
    outputs.push_back(std::move(held));
  }
  return outputs;
}

}  // namespace sculler::formats::onnx
