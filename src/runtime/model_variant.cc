#include "runtime/model_variant.h"

#include <algorithm>

#include "core/accelerator.h"
#include "ir/capture.h"
#include "ops/slots.h"
#include "rewrite/quantized/lowering.h"
#include "rewrite/quantized/mark.h"
#include "runtime/pipeline.h"

namespace sculler::runtime {
namespace {

using formats::Held;

Dims shape_of(const InputPattern& pattern) {
  Dims shape;
  for (const int64_t size : pattern.sizes)
    shape.push_back(size >= 0 ? Dim(size) : Dim::symbol(format("n{}", -1 - size)));
  return shape;
}

TensorList flattened(const ModelVariant::Inputs& inputs) {
  TensorList tensors;
  for (const Held& input : inputs) {
    tensors.push_back(input.tensors[0]);
    tensors.append(input.lod.begin(), input.lod.end());
  }
  return tensors;
}

// Runs a step under the capture, and marks its nodes if an engine is to leave them out.
void run_marking(const formats::Runnable& runner, int step, formats::Runnable::State& state,
                 const ir::Block& block, const Offloader& offloader) {
  ir::Location mark;
  const auto see = [&](std::string_view type, std::string_view variable, const Tensor& /*value*/) {
    for (const std::string_view name : {type, variable}) {
      if (offloader.excludes_operator(name)) mark = {name, step};
    }
  };
  const FunctionRef<void(std::string_view, std::string_view, const Tensor&)> observer = see;
  const ir::Node* last = block.yield()->previous();
  runner.run_step(step, state, {.observer = &observer});
  if (!mark.is_known()) return;
  for (ir::Node* node = block.yield()->previous(); node != last; node = node->previous())
    node->location = mark;
}

}  // namespace

ModelVariant::ModelVariant(const Runner& runner, ir::WeightLedger& weights, InputPatterns patterns,
                           const Offloader* offloader, DeviceContext& device)
    : runner_(runner),
      weights_(weights),
      patterns_(std::move(patterns)),
      offloader_(offloader),
      device_(device),
      step_count_(runner.step_count()) {
  const HostScope on_host;
  const std::vector<Tensor> originals = weights.originals();
  // A step that fails may leave nodes behind, so the steps before it are captured anew.
  for (int reached = 0; (reached = capture(originals, step_count_)) < step_count_;)
    step_count_ = reached;
}

int ModelVariant::capture(const std::vector<Tensor>& weights, int steps) {
  ir::Capture capture;
  const Tracing tracing(&capture);
  const auto add_input = [&](const Dims& shape, DType dtype) {
    return capture.add_argument(Tensor::storageless(shape, dtype), shape, {});
  };
  Inputs inputs;
  for (const InputPattern& pattern : patterns_) {
    Held input = Held::of(add_input(shape_of(pattern), pattern.dtype));
    for (int level = 0; level < pattern.lod_levels; ++level) {
      const Dim length = Dim::symbol(format("lod{}_{}", inputs.size(), level));
      input.lod.push_back(add_input({length}, DType::kInt64));
    }
    inputs.push_back(std::move(input));
  }
  const int parameter_count = capture.block().parameters().size();
  Runner::State state = runner_.start(std::move(inputs), weights, true);
  for (int step = 0; step < steps; ++step) {
    try {
      if (offloader_ != nullptr) {
        run_marking(runner_, step, state, capture.block(), *offloader_);
      } else {
        runner_.run_step(step, state, {});
      }
    } catch (const Error& error) {
      obstacle_ = error.what();
      return step;
    }
  }

  variable_count_ = state.size();
  for (int cell = 0; cell < std::ssize(state); ++cell) {
    Held& held = state[cell];
    if (!held.is_set) continue;
    for (TensorList* tensors : {&held.tensors, &held.lod}) {
      for (Tensor& tensor : *tensors) {
        if (tensor.has_storage()) continue;
        capture.block().add_result(capture.value_of(tensor));
        tensor = {};
      }
    }
    remainder_.emplace_back(cell, std::move(held));
  }
  graph_ = ir::clone(capture.graph());
  // Tensors that an operator made on the host entered as parameters.
  ir::Block& body = graph_->body;
  for (int i = body.parameters().size() - 1; i >= parameter_count; --i) {
    ir::Builder builder(body.first());
    body.parameters()[i]->replace_uses_with(builder.var_for(capture.imports()[i].outer));
    body.erase_parameter(i);
  }
  for (const ir::Var* parameter : body.parameters())
    parameter_shapes_.push_back(parameter->type.shape());
  guards_ = std::move(graph_->guards);
  const auto key = [](const Guard& g) {
    return std::tuple(g.left.bits(), g.right.bits(), g.is_equality);
  };
  std::ranges::sort(guards_, {}, key);
  guards_.erase(std::ranges::unique(guards_, {}, key).begin(), guards_.end());
  return steps;
}

bool ModelVariant::accepts(const Inputs& inputs) const {
  const TensorList tensors = flattened(inputs);
  ir::SymbolBindings symbols;
  for (int i = 0; i < tensors.size(); ++i) symbols.bind(parameter_shapes_[i], tensors[i].shape());
  try {
    return std::ranges::all_of(guards_, [&](const Guard& guard) { return symbols.allows(guard); });
  } catch (const Error&) {
    return false;  // a size divides by 0, or overflows
  }
}

const Executable& ModelVariant::executable() const {
  if (!is_compiled_.load(std::memory_order_acquire)) {
    const InterpreterReleased released;
    const std::scoped_lock lock(mutex_);
    if (!executable_) {
      if (!graph_) {
        const ModelVariant again(runner_, weights_, patterns_, offloader_, device_);
        graph_ = std::move(again.graph_);
        remainder_ = std::move(again.remainder_);
      }
      // Nothing else holds its constants, so each is freed as soon as it is folded or packed.
      std::unique_ptr<ir::Graph> graph = std::move(graph_);
      if (offloader_ != nullptr) {
        const HostScope on_host;
        std::vector<Dims> shapes(patterns_.size());
        std::ranges::transform(patterns_, shapes.begin(), shape_of);
        offloaded_ = offloader_->offload(*graph, shapes);
      }
      CompileOptions options = {.device = &device_};
      if (offloader_ == nullptr && rewrite::has_marks(graph->body)) {
        options.after_pass = [this](std::string_view, std::string_view pass, const ir::Graph& now) {
          if (pass == "int8") layers_ = rewrite::describe_layers(now.body);
        };
      }
      const bool runs_here = offloader_ == nullptr && &device_ == &cpu_device();
      const ir::WeightLedger::Scope reporting(runs_here ? &weights_ : nullptr);
      executable_ = compile_for_inference(std::move(graph), options);
      is_compiled_.store(true, std::memory_order_release);
    }
  }
  return *executable_;
}

const SlicedBatch& ModelVariant::sliced_batch() const {
  if (!has_sliced_batch_.load(std::memory_order_acquire)) {
    const ir::Graph& graph = executable().graph();
    const InterpreterReleased released;
    const std::scoped_lock lock(mutex_);
    if (!sliced_batch_) sliced_batch_ = std::make_unique<SlicedBatch>(graph);
    has_sliced_batch_.store(true, std::memory_order_release);
  }
  return *sliced_batch_;
}

TensorList ModelVariant::run_graph(TensorList inputs) const {
  if (&device_ == &cpu_device() && offloader_ == nullptr && SlicedBatch::is_batch(inputs)) {
    if (std::optional<TensorList> results = sliced_batch().run(inputs)) return std::move(*results);
  }
  ir::SymbolBindings symbols;
  return executable().run(std::move(inputs), symbols);
}

ModelVariant::Runner::State ModelVariant::run(const Inputs& inputs) const {
  TensorList results = run_graph(flattened(inputs));
  Tensor* next = results.begin();
  Runner::State state(variable_count_);
  for (const auto& [cell, held] : remainder_) {
    Held& own = state[cell] = held;
    for (TensorList* tensors : {&own.tensors, &own.lod}) {
      for (Tensor& tensor : *tensors)
        tensor = tensor.defined() ? tensor.alias() : std::move(*next++);
    }
  }
  return state;
}

void ModelVariant::forget_plans() const {
  if (is_compiled_.load(std::memory_order_acquire)) executable_->forget_plans();
  if (has_sliced_batch_.load(std::memory_order_acquire)) sliced_batch_->forget_plans();
}

void ModelVariant::forget_capture() const {
  const std::unique_lock lock(mutex_, std::try_to_lock);  // whoever holds it is compiling
  if (!lock || executable_) return;
  graph_.reset();
  remainder_.clear();
}

std::string ModelVariant::explain() const {
  if (!is_compiled_.load(std::memory_order_acquire)) return {};
  std::string text;
  for (const InputPattern& pattern : patterns_)
    text += format("{}{}{}", text.empty() ? "" : ", ", pattern.dtype, shape_of(pattern));
  const std::string details = offloaded_ ? offloaded_->explain() : layers_;
  if (obstacle_.empty()) return format("({}): compiled whole\n{}", text, details);
  return format(
      "({}): the first {} operations are compiled, and the rest run op by op because of {}\n{}",
      text, step_count_, obstacle_, details);
}

}  // namespace sculler::runtime
