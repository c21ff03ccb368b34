#include "autograd/packing.h"

#include <utility>
#include <vector>

#include "autograd/node.h"
#include "ops/eviction.h"
#include "ops/rules.h"
#include "ops/view_link.h"

namespace sculler::autograd {
namespace {

thread_local std::vector<PackHook> hooks;

// What a hook itself computes is neither recorded nor packed.
class InsideHook {
 public:
  InsideHook() : paused_(std::exchange(hooks, {})) {}
  ~InsideHook() { hooks = std::move(paused_); }
  InsideHook(const InsideHook&) = delete;
  InsideHook& operator=(const InsideHook&) = delete;

  const PackHook& newest() const { return paused_.back(); }

 private:
  std::vector<PackHook> paused_;
  NoGrad no_grad_;
};

void copy_history(const Tensor& target, const Tensor& source) {
  target.impl().stop_gradient = source.impl().stop_gradient;
  target.impl().grad_node = source.impl().grad_node;
  target.impl().grad_output = source.impl().grad_output;
  target.impl().grad_sink = source.impl().grad_sink;
}

}  // namespace

void push_pack_hook(PackHook hook) { hooks.push_back(std::move(hook)); }

void pop_pack_hook() {
  require(!hooks.empty(), "no hooks for saved tensors are in force on this thread");
  hooks.pop_back();
}

bool is_packed_when_saved(const Tensor& x) {
  return (!hooks.empty() && x.has_storage() && !x.impl().is_weak) || fetched_memory(x) != nullptr;
}

PackedTensor::PackedTensor(const Tensor& x, std::function<Tensor()> unpack)
    : stand_in_(placeholder(x)), unpack_(std::move(unpack)) {
  synchronize(x);
  copy_history(stand_in_, x);
}

PackedTensor::PackedTensor(const Tensor& x) : PackedTensor(x, nullptr) {
  if (const FetchedMemory* memory = fetched_memory(x)) {
    unpack_ = [fetch = memory->refetcher(), spec = Spec::of(x), layout = x.impl().layout] {
      return Tensor::over(fetch(), spec.shape, spec.dtype, layout);
    };
    return;
  }
  const Tensor handed = x.alias();
  const InsideHook inside;
  unpack_ = inside.newest()(handed);
  if (!handed.impl().has_one_owner()) watched_ = SavedTensor(x);
}

Tensor PackedTensor::unpacked() const {
  watched_.get("saved tensor");
  const InsideHook inside;
  const Tensor given = unpack_();
  require_shape("the unpacked tensor", given, stand_in_.shape());
  require_same_dtype("the unpacked tensor", given, "the packed one", stand_in_);
  synchronize(given);
  Tensor x = given.alias();
  copy_history(x, stand_in_);
  return x;
}

void PackedTensor::restore_in(std::span<Tensor> tensors) const {
  for (Tensor& tensor : tensors) {
    if (tensor.is_same(stand_in_)) tensor = unpacked();
  }
}

}  // namespace sculler::autograd
