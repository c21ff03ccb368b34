#include "autograd/recipe.h"

#include <algorithm>
#include <string_view>

#include "autograd/node.h"
#include "autograd/packing.h"
#include "ops/dispatch.h"
#include "ops/lending.h"
#include "ops/tracer.h"
#include "ops/transfer.h"
#include "ops/view_link.h"

namespace sculler::autograd {
namespace {

constexpr int64_t kLeastBytes = 1 << 20;
// Batch norm takes three passes. Beside a shallower convolution, such as a depthwise one, they
// show.
constexpr int64_t kLeastDepth = 128;

// What must hold of the call's first argument.
enum class Condition : uint8_t { kNone, kIsMadeAgain, kIsDeepConvolution };

// The gradients of these ops read their first argument, or else their result.
std::optional<Condition> condition_for(const Op& op) {
  using enum Condition;
  static constexpr std::pair<std::string_view, Condition> kCheapOps[] = {
      {"gelu", kNone},        {"gelu_tanh", kNone},    {"silu", kNone},
      {"hardswish", kNone},   {"layer_norm", kNone},   {"rms_norm", kNone},
      {"relu", kIsMadeAgain}, {"relu6", kIsMadeAgain}, {"batch_norm", kIsDeepConvolution}};
  for (const auto& [name, condition] : kCheapOps) {
    if (name == op.name()) return condition;
  }
  return std::nullopt;
}

// Another library could change foreign memory unseen, and a hook wants the tape to let go.
bool can_be_held(const Tensor& x) {
  return !x.defined() ||
         (x.has_storage() && !x.impl().storage->is_foreign() && !is_packed_when_saved(x));
}

}  // namespace

bool Recipe::suits(const Op& op, const TensorList& results) {
  if (results.empty() || !results[0].defined() || !results[0].has_storage()) return false;
  const Tensor& y = results[0];
  return y.numel() * static_cast<int64_t>(item_size(y.dtype())) >= kLeastBytes &&
         &y.device() == &cpu_device() && condition_for(op).has_value();
}

Ref<Recipe> Recipe::of(const Op& op, Args args, const Tensor& result, const Ref<Recipe>& source,
                       int64_t depth) {
  const std::optional<Condition> condition = condition_for(op);
  if ((condition == Condition::kIsMadeAgain && !source) ||
      (condition == Condition::kIsDeepConvolution && depth < kLeastDepth))
    return {};
  for (const Value& value : args) {
    if (!std::ranges::all_of(value.tensors(), can_be_held)) return {};
  }
  return Ref<Recipe>::make(op, args, result, source);
}

Recipe::Recipe(const Op& op, Args args, const Tensor& result, const Ref<Recipe>& source)
    : op_(op),
      args_(args.begin(), args.end()),
      storage_(result.impl().storage.get()),
      version_(content_version(*storage_)),
      strides_(result.strides()) {
  if (source) {
    read_source_ = source->reader_of(args[0].as<Tensor>());
    args_[0] = Tensor();
  }
  for (Value& value : args_) {
    for (Tensor& tensor : value.tensors()) {
      if (!tensor.defined()) continue;
      SavedTensor saved(tensor);
      const Tensor snapshot = saved.get({});
      ingredients_.push_back({std::move(saved), SavedPart::watch_any(tensor, snapshot)});
      tensor = snapshot;
    }
  }
}

bool Recipe::gives(const Tensor& x) const {
  return x.impl().storage.get() == storage_ && version_ && content_version(*storage_) == version_;
}

std::function<Tensor()> Recipe::reader_of(const Tensor& x) {
  const std::scoped_lock lock(mutex_);
  ++readers_;
  return [self = Ref<Recipe>::share(this), shape = x.shape(), layout = x.impl().layout] {
    return self->read().alias(shape, layout.strides, layout.offset);
  };
}

Tensor Recipe::read() {
  std::unique_lock lock(mutex_);
  Tensor result = computed_;
  lock.unlock();  // a kernel may wait for the interpreter's lock
  if (!result.defined()) result = compute();
  lock.lock();
  reads_ = (reads_ + 1) % readers_;
  computed_ = reads_ > 0 ? result : Tensor();
  return result;
}

Tensor Recipe::compute() const {
  for (const Ingredient& ingredient : ingredients_) {
    if (!ingredient.part->is_copied()) ingredient.tensor.get("source of a saved tensor");
  }
  const Tracing paused(nullptr);
  const NoGrad no_grad;
  ValueList args = args_;
  if (read_source_) args[0] = read_source_();
  const bool overwrites =
      read_source_ && op_.keeps_numbers_wide && is_exclusive(args[0].as<Tensor>());
  Tensor result = (overwrites ? call_in_place(op_, args) : call(op_, args)).front();
  if (result.has_strides(strides_)) return result;
  // An argument that was copied before a write may have another layout.
  Tensor laid_out = Tensor::empty(result.shape(), result.dtype(), strides_, cpu_device());
  write_elements(laid_out, result);
  return laid_out;
}

}  // namespace sculler::autograd
