// The nodes for op calls and assignments, and the dispatcher's slots that make them.
#include <algorithm>
#include <array>
#include <typeinfo>

#include "autograd/node.h"
#include "autograd/packing.h"
#include "autograd/recipe.h"
#include "autograd/split_backward.h"
#include "ops/dispatch.h"
#include "ops/placer.h"
#include "ops/rules.h"
#include "ops/saved_part.h"
#include "ops/slots.h"
#include "ops/tracer.h"
#include "ops/view_link.h"

namespace sculler::autograd {
namespace {

// An activation's whole gradient rule is `NAME_backward(grad, what it saved)`. That op, if it may
// overwrite a large `grad` and so spare a tensor of that size; otherwise null.
const Op* backward_op_in_place(const Op& op, const Tensor& grad) {
  constexpr int64_t kLeastElements = 1 << 16;
  constexpr std::array<std::string_view, 7> kActivations = {
      "relu", "relu6", "sigmoid", "silu", "hardswish", "gelu", "gelu_tanh"};
  if (!grad.defined() || !grad.has_storage() || grad.numel() < kLeastElements ||
      std::ranges::find(kActivations, op.name()) == kActivations.end() || is_grad_enabled() ||
      current_tracer() != nullptr || !is_exclusive(grad))
    return nullptr;
  return &op_table().at(op.name() + "_backward");
}

class CallNode final : public Node {
 public:
  CallNode(const Op& op, Args args, const TensorList& results)
      : op_(op), args_(args.begin(), args.end()) {
    Op::ArgumentMask wanted = 0;
    for (size_t i = 0; i < args.size(); ++i) {
      for (const Tensor& tensor : args[i].tensors()) {
        depend_on(tensor);
        if (edges.back().node) wanted |= Op::ArgumentMask{1} << i;
      }
    }
    for (int i = 0; i < args_.size(); ++i) {
      for (Tensor& tensor : args_[i].tensors()) {
        tensor =
            keep(tensor, (op.saved_arguments[i] & wanted) != 0, op.signature.parameters[i].name);
      }
    }
    if (is_placing(op)) args_[0] = gradient_site(args[0].as<Tensor>());
    if (Recipe::suits(op, results)) {
      const auto& x = args[0].as<Tensor>();
      recipe_ = Recipe::of(op, args, results[0], recipe_for(x), convolution_depth(x));
    }
    output_count = results.size();
    for (int i = 0; i < output_count; ++i) {
      const bool is_saved =
          std::cmp_less(i, op.saved_results.size()) && (op.saved_results[i] & wanted) != 0;
      outputs_.push_back(keep(results[i], is_saved, "result"));
    }
  }

  std::string name() const override { return op_.name(); }

  Grads apply(TensorList& grads, const Needed& needed) override {
    if (is_released_) {
      fail(ErrorKind::kRuntime,
           "its saved tensors were freed by an earlier backward pass; give that pass "
           "retain_graph=True to go through the graph twice");
    }
    for (const Saved& saved : saved_) {
      if (!saved.part || !saved.part->is_copied()) saved.tensor.get(saved.name);
    }
    if (!grads[0].defined() && outputs_[0].defined()) grads[0] = zeros_like(outputs_[0]);
    if (!is_grad_enabled() && packed_.empty()) return differentiate(grads, needed, args_, outputs_);

    ValueList args = args_;
    TensorList outputs = outputs_;
    for (const PackedTensor& packed : packed_) {
      for (Value& value : args) packed.restore_in(value.tensors());
      packed.restore_in(outputs);
    }
    // Saved results hold no link to this node, which would be a cycle, until it is needed.
    for (int i = 0; i < outputs.size() && is_grad_enabled(); ++i) {
      if (!carries_gradient(outputs[i], i) || !outputs[i].impl().storage) continue;
      outputs[i] = outputs[i].alias();
      attach(outputs[i], Ref<Node>::share(this), i);
    }
    return differentiate(grads, needed, args, outputs);
  }

  bool picks_part() const override {
    // A view that decomposes into a gather may show an element several times.
    if (!op_.view || op_.decompose || !all_ints(edges[0].spec.shape) ||
        !all_ints(outputs_[0].shape()))
      return false;
    return outputs_[0].numel() < numel(edges[0].spec.shape).value();
  }

  void add_to_part(const Tensor& total, const Tensor& grad) override {
    static const Op& add = op_table().at("add");
    ValueList args = args_;
    args[0] = total;
    std::array<Value, 2> operands = {call(op_, args).front(), grad};
    call_in_place(add, operands);
  }

  void release_saved() override {
    recipe_ = {};
    if (saved_.empty() && packed_.empty()) return;
    is_released_ = true;
    packed_.clear();
    saved_.clear();
    args_.clear();
    outputs_.clear();
  }

  // As in a product: the gradient of each argument reads only the others.
  bool is_multilinear() const {
    const auto& readers = op_.saved_arguments;
    for (int i = 0; std::cmp_less(i, readers.size()); ++i) {
      if ((readers[i] & (Op::ArgumentMask{1} << i)) != 0) return false;
    }
    const auto is_saved = [](Op::ArgumentMask mask) { return mask != 0; };
    return std::ranges::any_of(readers, is_saved) &&
           std::ranges::none_of(op_.saved_results, is_saved);
  }

  bool carries_gradient(const Tensor& result, int index) const {
    return result.defined() && index < op_.differentiable_results &&
           kInexact.contains(result.dtype());
  }

 private:
  struct Saved {
    SavedTensor tensor;
    std::string_view name;
    std::shared_ptr<SavedPart> part;
  };

  Grads differentiate(const TensorList& grads, const Needed& needed, Args args,
                      const TensorList& outputs) const {
    if (const Op* backward = backward_op_in_place(op_, grads[0])) {
      const Tensor& saved = op_.saved_arguments[0] != 0 ? args[0].as<Tensor>() : outputs[0];
      std::array<Value, 2> operands = {grads[0], saved};
      if (saved.dtype() == grads[0].dtype()) return call_in_place(*backward, operands);
    }
    return op_.grad({grads, outputs, needed}, grads[0], args);
  }

  static const CallNode* maker_of(const Tensor& x) {
    const RefCounted* node = x.impl().grad_node.get();
    const bool is_call = node != nullptr && typeid(*node) == typeid(CallNode);
    return is_call ? static_cast<const CallNode*>(node) : nullptr;
  }

  // That of the call which made `x`, or the tensor that it is a view of; or null.
  static Ref<Recipe> recipe_for(const Tensor& x) {
    const Tensor* base = &x;
    while (const ViewLink* link = link_of(*base)) base = &link->parent();
    const CallNode* maker = maker_of(*base);
    if (maker == nullptr || !maker->recipe_ || base->impl().generation > 0) return {};
    const Ref<Recipe>& recipe = maker->recipe_;
    return recipe->is_result(*base) && recipe->gives(x) ? recipe : Ref<Recipe>();
  }

  // 0 unless a convolution made `x`.
  static int64_t convolution_depth(const Tensor& x) {
    const CallNode* maker = maker_of(x);
    if (maker == nullptr || maker->is_released_ || maker->op_.name() != "conv") return 0;
    const Dims& filters = maker->args_[1].as<Tensor>().shape();
    return numel(Dims(filters.begin() + 1, filters.end())).value();
  }

  Tensor keep(const Tensor& tensor, bool with_data, std::string_view name) {
    if (!with_data || !tensor.defined()) return placeholder(tensor);
    if (is_packed_when_saved(tensor)) return packed_.emplace_back(tensor).stand_in();
    if (const Ref<Recipe> recipe = recipe_ && recipe_->gives(tensor) ? recipe_ : recipe_for(tensor))
      return packed_.emplace_back(tensor, recipe->reader_of(tensor)).stand_in();
    SavedTensor saved(tensor);
    Tensor snapshot = saved.get(name);
    saved_.push_back({std::move(saved), name, SavedPart::watch(tensor, snapshot)});
    return snapshot;
  }

  const Op& op_;
  ValueList args_;
  TensorList outputs_;
  SmallVector<Saved, 3> saved_;
  std::vector<PackedTensor> packed_;
  Ref<Recipe> recipe_;  // for the first result, or null
  bool is_released_ = false;
};

// Edges: what the base held before, and the value.
class AssignNode final : public Node {
 public:
  AssignNode(const Tensor& base, std::span<const ViewLink* const> path, const Tensor& value) {
    // Old contents that are wholly replaced get zeros, unless the value may lead back to them.
    depend_on(path.empty() && needs_gradient(value) ? Tensor() : base);
    depend_on(value);
    for (const ViewLink* link : path) {
      path_.push_back({link->op, link->args});
      path_.back().args[0] = placeholder(link->parent());
    }
  }

  std::string name() const override { return "assign"; }

  Grads apply(TensorList& grads, const Needed& needed) override {
    Tensor written = grads[0];
    for (Step step : path_) {
      step.args[0] = written;
      written = call(*step.op, step.args).front();
    }
    if (!needed[0]) return {Tensor(), written};
    return {where(coverage(written.shape()), 0, grads[0]), written};
  }

 private:
  struct Step {
    const Op* op;
    ValueList args;
  };

  // A view's gradient rule puts each element back in its place, so it turns ones into a mask.
  Tensor coverage(const Dims& written_shape) const {
    TensorList mask = {broadcast(ones({}, DType::kBool), written_shape)};
    for (auto step = path_.rbegin(); step != path_.rend(); ++step) {
      mask = step->op->grad({mask, {placeholder(mask[0])}, {true}}, mask[0], step->args);
    }
    return mask[0];
  }

  std::vector<Step> path_;
};

void record_call(const Op& op, Args args, const TensorList& results) {
  const auto node = Ref<CallNode>::make(op, args, results);
  for (int i = 0; i < results.size(); ++i) {
    if (node->carries_gradient(results[i], i)) attach(results[i], node, i);
  }
}

void record_assignment(const Tensor& base, std::span<const ViewLink* const> path,
                       const Tensor& value) {
  const auto node = Ref<AssignNode>::make(base, path, value);
  // A retained gradient belongs to the tensor, so it moves to the tensor's new history.
  if (base.impl().grad_node) {
    std::erase_if(static_cast<Node&>(*base.impl().grad_node).hooks, [&](const Node::Hook& hook) {
      if (!hook.is_accumulation || hook.output != base.impl().grad_output) return false;
      node->hooks.push_back({0, hook.function, true, hook.id});
      return true;
    });
  }
  attach(base, node, 0);
}

const bool is_installed = (recorder() = {record_call, record_assignment}, true);

}  // namespace

bool has_separate_gradients(const Node& node) {
  return typeid(node) == typeid(CallNode) && static_cast<const CallNode&>(node).is_multilinear();
}

}  // namespace sculler::autograd
