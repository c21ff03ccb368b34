#include "sculler/predictor.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>

#include "core/solo.h"
#include "core/thread_pool.h"
#include "ops/devices.h"
#include "ops/slots.h"
#include "ops/tracer.h"
#include "ops/transfer.h"
#include "ops/view_link.h"
#include "runtime/model_variant.h"
#include "runtime/pacer.h"
#include "runtime/servable.h"
#include "runtime/shape_collector.h"
#include "sculler/access.h"
#include "sculler/grad_mode.h"

namespace sculler {
namespace {

using formats::Held;
using runtime::InputPatterns;
using runtime::ModelVariant;
using runtime::Servable;
using Values = std::vector<Held>;

// Inputs that need one more variant run op by op.
constexpr size_t kMaxVariants = 16;
constexpr size_t kMaxRememberedShapes = 256;

// A size is fixed where it is the declared one. Free sizes that are equal share a symbol if the
// file gives them one name or, where it gives none, if they are on the same axis.
InputPatterns patterns_for(const Values& inputs, const Servable& model, bool fixes_ones) {
  const std::vector<PortInfo>& ports = model.inputs;
  InputPatterns patterns;
  std::vector<std::tuple<std::string_view, int, int64_t>> symbols;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = inputs[i].tensors[0];
    Ints sizes = to_ints(x.shape());
    for (int axis = 0; axis < sizes.size(); ++axis) {
      const bool is_declared = axis < ports[i].shape.size() && ports[i].shape[axis] == sizes[axis];
      if (is_declared || (fixes_ones && sizes[axis] == 1)) continue;
      const std::vector<std::string>& names = model.size_names[i];
      const std::string_view name = axis < std::ssize(names) ? names[axis] : std::string_view();
      const std::tuple symbol(name, name.empty() ? axis : 0, sizes[axis]);
      const int64_t number = std::ranges::find(symbols, symbol) - symbols.begin();
      if (number == std::ssize(symbols)) symbols.push_back(symbol);
      sizes[axis] = -1 - number;
    }
    patterns.push_back({x.dtype(), std::move(sizes), inputs[i].lod.size()});
  }
  return patterns;
}

std::vector<int64_t> key_of(const Values& inputs) {
  std::vector<int64_t> key;
  for (const Held& input : inputs) {
    const Tensor& x = input.tensors[0];
    key.insert(key.end(), {static_cast<int64_t>(x.dtype()), x.rank(), input.lod.size()});
    for (const Dim size : x.shape()) key.push_back(size.value());
    for (const Tensor& level : input.lod) key.push_back(level.numel());
  }
  return key;
}

// Each level's offsets lead into the next level, and the last one's into the rows.
TensorList offsets_of(const LodTensor& input, const std::string& name) {
  TensorList levels;
  for (size_t i = 0; i < input.lod.size(); ++i) {
    const Ints& level = input.lod[i];
    const int64_t rows = input.tensor.rank() > 0 ? input.tensor.size(0) : 0;
    const int64_t end = i + 1 < input.lod.size() ? input.lod[i + 1].size() - 1 : rows;
    require(!level.empty() && level.front() == 0 && level.back() == end &&
                std::ranges::is_sorted(level),
            "level {} of the LoD of the input {} must rise from 0 to {}, unlike {}", i, name, end,
            level);
    levels.push_back(Tensor::from_data(level.data(), {level.size()}, DType::kInt64));
  }
  return levels;
}

LodTensor hand_over(Held output, bool keeps_layout) {
  LodTensor result = {std::move(output.tensors[0])};
  const TensorImpl& impl = result.tensor.impl();
  const bool has_layout = result.tensor.is_contiguous() ||
                          (keeps_layout && result.tensor.rank() > 2 &&
                           result.tensor.has_strides(channels_last_strides(result.tensor.shape())));
  if (!has_layout || !impl.has_one_owner() || !impl.storage->has_one_owner() ||
      impl.storage->is_foreign())
    result.tensor = contiguous_copy(result.tensor);
  for (const Tensor& level : output.lod) {
    const Tensor offsets = Tensor::empty(level.shape(), DType::kInt64);
    write_elements(offsets, level);
    result.lod.emplace_back(offsets.data<int64_t>(), offsets.data<int64_t>() + offsets.numel());
  }
  return result;
}

}  // namespace

class Predictor::State {
 public:
  State(Servable model, const PredictorOptions& options)
      : weights_(std::move(model.weights)),
        model_(std::move(model)),
        runner_(*model_.runner),
        options_(options),
        device_(device_named(options.device)) {
    require(options.threads >= 0, "the thread count must not be negative, unlike {}",
            options.threads);
    if (!options.collected_shapes_path.empty()) {
      refuse_without_engines("it collects shapes");
      collector_ = std::make_unique<runtime::ShapeCollector>(options.collected_shapes_path);
    }
    if (!options.engines.empty()) start_engines();
  }

  Values prepare(const std::vector<LodTensor>& given) const {
    const std::vector<PortInfo>& inputs = model_.inputs;
    require(given.size() == inputs.size(), "the model takes {} inputs, not {}", inputs.size(),
            given.size());
    Values values;
    for (int i = 0; i < std::ssize(given); ++i) {
      const Tensor& x = given[i].tensor;
      runner_.check_input(i, x);
      require(x.has_storage(), "the input {} has no values", inputs[i].name);
      if (offloader_) offloader_->check_input(i, x.shape());
      synchronize(x);
      values.push_back(Held::of(to_device(x.alias(), device_)));
      values.back().lod = offsets_of(given[i], inputs[i].name);
    }
    return values;
  }

  Values run(const Values& values, const Observer& observer) {
    const ThreadLimit limit(options_.threads);
    if (runner_.is_stateful()) {
      std::unique_lock lock(weights_mutex_, std::defer_lock);
      {
        const InterpreterReleased released;
        lock.lock();
      }
      return run_op_by_op(values, observer);
    }
    if (observer) refuse_without_engines("an output hook needs that");
    if (!options_.optimize || observer || collector_) return run_op_by_op(values, observer);
    const std::shared_ptr<Choice> choice = choice_for(values);
    if (choice->variant == nullptr) {
      refuse_without_engines("no graph fits the inputs' shapes");
      return run_op_by_op(values, observer);
    }
    formats::Runnable::State state;
    try {
      state = run_paced(*choice, values);
    } catch (const runtime::EngineError&) {
      throw;
    } catch (const Error& error) {
      // The graph assumes more than the program does of sizes that depend on data. And where the
      // fault is the input's, the operation itself gives the better message.
      if (error.kind() == ErrorKind::kMemory) throw;
      Values results = run_op_by_op(values, observer);
      note_retreat(error.what());
      if (offloader_) offloader_->warn(format("some inputs ran on no engine: {}", error.what()));
      return results;
    }
    if (offloader_ && choice->variant->step_count() < runner_.step_count())
      offloader_->warn("the end of the model runs op by op, on no engine; explain() says why");
    return run_from(choice->variant->step_count(), std::move(state), {});
  }

  void pass_on_warnings() const {
    if (!offloader_) return;
    for (const std::string& message : offloader_->take_warnings()) {
      if (options_.warn) {
        options_.warn(message);
      } else {
        (void)std::fprintf(stderr, "sculler: warning: %s\n", message.c_str());
      }
    }
  }

  DeviceContext& device() const { return device_; }
  bool keeps_layout() const { return options_.keeps_layout; }

  std::string explain() const {
    const std::scoped_lock lock(mutex_);
    if (!options_.optimize) return "runs op by op, since optimisation is off\n";
    if (collector_) return "runs op by op, since it collects shapes\n";
    if (runner_.is_stateful()) return "runs op by op, since it changes its own weights\n";
    std::string text;
    for (const auto& variant : variants_) text += variant->explain();
    // Unqualified, a string argument would choose the std::format that libc++'s <chrono> declares.
    return retreat_.empty() ? text
                            : sculler::format("{}some inputs ran op by op: {}\n", text, retreat_);
  }

  const Servable& model() const { return model_; }

 private:
  // For one set of input shapes.
  struct Choice {
    explicit Choice(const ModelVariant* variant) : variant(variant) {}

    const ModelVariant* variant;  // null if none fits
    std::mutex mutex;
    runtime::Pacer pacer;
  };

  void start_engines() {
    if (runtime::offloader_maker() == nullptr) {
      fail(ErrorKind::kNotImplemented,
           "the engine {} needs the full library, but this is the inference-only one",
           options_.engines.front().name);
    }
    if (!options_.optimize) refuse_without_engines("optimisation is off");
    if (runner_.is_stateful()) refuse_without_engines("it changes its own weights");
    offloader_ = runtime::offloader_maker()(options_, model_.inputs);
    pass_on_warnings();
  }

  void refuse_without_engines(std::string_view reason) const {
    if (options_.engines.empty()) return;
    fail(ErrorKind::kValue, "the engine {} cannot run the model, which must run op by op since {}",
         options_.engines.front().name, reason);
  }

  static formats::Runnable::State run_paced(Choice& choice, const Values& values) {
    using Clock = std::chrono::steady_clock;
    std::unique_lock lock(choice.mutex);
    const bool is_solo = choice.pacer.runs_solo();
    lock.unlock();
    const Solo solo(is_solo);
    const Clock::time_point start = Clock::now();
    formats::Runnable::State state = choice.variant->run(values);
    const std::chrono::duration<double> time = Clock::now() - start;
    lock.lock();
    choice.pacer.record(is_solo, time.count());
    return state;
  }

  Values run_from(int first, formats::Runnable::State state,
                  const formats::RunSettings& settings) const {
    for (int step = first; step < runner_.step_count(); ++step)
      runner_.run_step(step, state, settings);
    return runner_.finish(state, runner_.is_stateful() ? placed_weights() : std::vector<Tensor>());
  }

  // The shapes of a run that fails are not ones that the model takes.
  Values run_op_by_op(const Values& values, const Observer& observer) const {
    if (!collector_) return run_steps(values, observer);
    runtime::ShapeCollector::Seen seen;
    for (size_t i = 0; i < values.size(); ++i)
      seen.emplace_back(model_.inputs[i].name, values[i].tensors[0].shape());
    Values results =
        run_steps(values, [&](std::string_view type, std::string_view name, const Tensor& value) {
          // What is assigned to an input's variable says nothing of the input.
          const auto is_named = [&](const PortInfo& input) { return input.name == name; };
          if (std::ranges::none_of(model_.inputs, is_named)) seen.emplace_back(name, value.shape());
          if (observer) observer(type, name, value);
        });
    collector_->add(seen);
    return results;
  }

  Values run_steps(const Values& values, const Observer& observer) const {
    const FunctionRef<void(std::string_view, std::string_view, const Tensor&)> watch = observer;
    return run_from(0, runner_.start(values, placed_weights(), !runner_.is_stateful()),
                    {.observer = observer ? &watch : nullptr});
  }

  // Graphs hold their own copies, so only a run op by op needs these.
  const std::vector<Tensor>& placed_weights() const {
    std::call_once(placing_, [&] {
      std::vector<Tensor> placed = weights_.originals();
      for (Tensor& x : placed) x = x.defined() ? to_device(x, device_) : x;
      placed_weights_ = std::move(placed);
    });
    return placed_weights_;
  }

  void note_retreat(std::string reason) {
    const std::scoped_lock lock(mutex_);
    retreat_ = std::move(reason);
  }

  // The choice depends on the shapes alone, so no earlier call changes a result's bits.
  std::shared_ptr<Choice> choice_for(const Values& values) {
    std::vector<int64_t> key = key_of(values);
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = choices_.find(key); found != choices_.end()) return found->second;
    }
    const ModelVariant* best = nullptr;
    for (const bool fixes_ones : {false, true}) {
      const ModelVariant* variant = variant_with(patterns_for(values, model_, fixes_ones));
      if (variant == nullptr || variant == best) continue;
      if (variant->accepts(values) && (!best || variant->step_count() > best->step_count()))
        std::swap(best, variant);
      if (variant != nullptr) variant->forget_capture();
      if (best != nullptr && best->step_count() == runner_.step_count()) break;
    }
    if (best == nullptr) note_retreat("no graph fits their shapes");
    const std::scoped_lock lock(mutex_);
    if (choices_.size() == kMaxRememberedShapes) forget_shapes();
    return choices_[std::move(key)] = std::make_shared<Choice>(best);
  }

  // With the plans, or a variant that few inputs need would gather them for thousands of runs.
  void forget_shapes() {
    choices_.clear();
    for (const auto& variant : variants_) variant->forget_plans();
  }

  const ModelVariant* variant_with(InputPatterns patterns) {
    const InterpreterReleased released;
    const std::scoped_lock capturing(capture_mutex_);
    const auto found = std::ranges::find(variants_, patterns, &ModelVariant::patterns);
    if (found != variants_.end()) return found->get();
    if (variants_.size() == kMaxVariants) return nullptr;
    auto variant = std::make_unique<ModelVariant>(runner_, weights_, std::move(patterns),
                                                  offloader_.get(), device_);
    const std::scoped_lock lock(mutex_);
    return variants_.emplace_back(std::move(variant)).get();
  }

  ir::WeightLedger weights_;
  const Servable model_;  // without them
  const formats::Runnable& runner_;
  const PredictorOptions options_;
  std::unique_ptr<runtime::Offloader> offloader_;  // null without engines
  DeviceContext& device_;
  mutable std::once_flag placing_;
  mutable std::vector<Tensor> placed_weights_;
  std::unique_ptr<runtime::ShapeCollector> collector_;

  std::mutex weights_mutex_;
  std::mutex capture_mutex_;  // with mutex_, guards changes to variants_
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<ModelVariant>> variants_;
  std::map<std::vector<int64_t>, std::shared_ptr<Choice>> choices_;
  std::string retreat_;
};

Predictor Predictor::load(const std::string& path, const std::string& weights_path,
                          const PredictorOptions& options) {
  const HostScope on_host;
  return Predictor(std::make_shared<State>(Servable::load(path, weights_path), options));
}

Predictor Predictor::from_memory(std::string_view program, std::string_view weights,
                                 const PredictorOptions& options) {
  const HostScope on_host;
  return Predictor(std::make_shared<State>(Servable::from_memory(program, weights), options));
}

const std::vector<PortInfo>& Predictor::inputs() const { return state_->model().inputs; }

const std::vector<PortInfo>& Predictor::outputs() const { return state_->model().outputs; }

std::vector<LodTensor> Predictor::run_with_lod(const std::vector<LodTensor>& inputs,
                                               const Observer& observer) const {
  const Tracing paused(nullptr);
  const NoGrad no_grad;
  const DeviceScope scope(state_->device());
  std::vector<LodTensor> results;
  for (Held& output : state_->run(state_->prepare(inputs), observer)) {
    require(output.tensors.size() == 1 && !output.is_sequence,
            "the model gives no tensor for its output {}", outputs()[results.size()].name);
    if (has_accelerators()) output.tensors[0] = to_device(output.tensors[0], state_->device());
    results.push_back(hand_over(std::move(output), state_->keeps_layout()));
  }
  state_->pass_on_warnings();
  return results;
}

TensorList Predictor::run(const TensorList& inputs) const {
  std::vector<LodTensor> given;
  for (const Tensor& input : inputs) given.push_back({input});
  TensorList results;
  for (LodTensor& result : run_with_lod(given)) results.push_back(std::move(result.tensor));
  return results;
}

std::string Predictor::explain() const { return state_->explain(); }

}  // namespace sculler
