// Assignment, and ops in place: the pure op plus an assignment.
#include <algorithm>
#include <vector>

#include "core/accelerator.h"
#include "ops/dispatch.h"
#include "ops/eviction.h"
#include "ops/kernel.h"
#include "ops/placer.h"
#include "ops/prepare.h"
#include "ops/rules.h"
#include "ops/saved_part.h"
#include "ops/slots.h"
#include "ops/tracer.h"
#include "ops/transfer.h"
#include "ops/view_link.h"
#include "ops/work.h"
#include "sculler/access.h"
#include "sculler/grad_mode.h"

namespace sculler {
namespace {

bool is_trainable_leaf(const Tensor& x) { return needs_gradient(x) && !x.impl().grad_node; }

// Rewrites the history of the tensor that `target` is part of. As in Paddle, a view of a trainable
// leaf may be assigned to: it then takes a history of its own.
void record_assignment(const Tensor& target, const Tensor& value) {
  std::vector<const ViewLink*> path;
  Tensor base = target;
  while (ViewLink* link = live_link(base)) {
    if (is_trainable_leaf(link->parent())) link->tracks_grad = false;
    if (!link->tracks_grad) break;
    path.push_back(link);
    base = link->parent();
  }
  if (!needs_gradient(base) && !needs_gradient(value)) return;
  std::ranges::reverse(path);
  recorder().record_assignment(base, path, value);
}

void assign_tensor(const Tensor& target, Tensor value) {
  if (!target.has_storage() || !value.has_storage()) fetch_evicted(TensorList{target, value});
  synchronize(target);
  synchronize(value);
  require(broadcasts_to(value.shape(), target.shape()),
          "the value {} does not broadcast to the target {}", value.shape(), target.shape());
  require(!repeats_elements(target), "the target repeats its elements in memory; clone it first");
  const bool records = is_grad_enabled() && kInexact.contains(target.dtype());
  require(!records || !is_trainable_leaf(target),
          "a leaf that needs a gradient cannot be changed in place; do it under no_grad");
  if (is_placed(target)) {
    write_placed(target, value);
  } else if (Tracer* tracer = current_tracer()) {
    return trace_assignment(*tracer, target, gathered(value));
  } else {
    if (may_overlap(target, value)) value = clone(value);
    const Tensor whole = gathered(value);
    SavedPart::copy_before_write(target);
    write_elements(target, whole);
  }
  if (records) record_assignment(target, value);
  publish_write(target);
}

bool is_same_memory(const Tensor& a, const Tensor& b) {
  return a.bytes() == b.bytes() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.has_strides(b.strides());
}

// Element-wise kernels read an element before they write it, so they may also read a target
// through another argument. Any other overlap needs the results to be computed apart.
bool is_read_elsewhere(const Op& op, Args args, int updated) {
  const auto& target = args[updated].as<Tensor>();
  for (int i = 0; std::cmp_less(i, args.size()); ++i) {
    for (const Tensor& other : args[i].tensors()) {
      if (i == updated || !other.defined() || !may_overlap(target, other)) continue;
      if (!op.keeps_numbers_wide || !is_same_memory(target, other)) return true;
    }
  }
  return false;
}

// Whether the op's result for a target is that target's whole new value.
bool takes_result(const Tensor& target, const Value& argument, const Spec& spec) {
  return target.is_same(argument.as<Tensor>()) && target.dtype() == spec.dtype &&
         target.shape() == spec.shape && !(is_grad_enabled() && needs_gradient(target));
}

bool overwrite_placed(const Op& op, Args args, const TensorList& targets) {
  const Specs specs = op.shape(args);
  if (specs.size() != targets.size() || is_placing(op)) return false;
  for (int i = 0; i < targets.size(); ++i) {
    const Tensor& target = targets[i];
    if (target.defined() != specs[i].is_present) return false;
    if (target.defined() && (!is_placed(target) || is_placed_part(target) ||
                             !takes_result(target, args[op.updated_arguments[i]], specs[i])))
      return false;
  }
  const NoGrad no_grad;
  if (!placer().overwrite(op, args, specs, targets)) return false;
  for (const Tensor& target : targets) {
    if (target.defined()) publish_write(target);
  }
  return true;
}

// Runs the kernel straight into the targets, if that cannot be told from an assignment.
bool overwrite(const Op& op, Args args, const CallFacts& facts, TensorList& targets) {
  if (facts.is_placed) return !facts.needs_grad && op.shape && overwrite_placed(op, args, targets);
  if (facts.needs_grad || facts.is_storageless || !facts.dtype || !op.shape) return false;
  const Specs specs = op.shape(args);
  const Kernel* kernel = kernel_table(*facts.device).find(op, *facts.dtype, args);
  if (kernel == nullptr || !kernel->works_in_place || specs.size() != targets.size()) return false;
  bool has_work = false;
  for (int i = 0; i < targets.size(); ++i) {
    const Tensor& target = targets[i];
    if (target.defined() != specs[i].is_present) return false;
    if (!target.defined()) continue;
    const int argument = op.updated_arguments[i];
    if (!takes_result(target, args[argument], specs[i]) || repeats_elements(target) ||
        &target.device() != facts.device || is_read_elsewhere(op, args, argument)) {
      return false;
    }
    has_work |= target.numel() > 0;
  }
  for (const Tensor& target : targets) {
    if (target.defined()) SavedPart::copy_before_write(target);
  }
  if (has_work) {
    const DeviceScope scope(facts.device);
    const InterpreterReleased released(is_long_work(targets, args));
    kernel->run(targets, args);
    if (profiler::is_recording()) count_work(op, args, targets);
  }
  for (const Tensor& target : targets) {
    if (target.defined()) publish_write(target);
  }
  return true;
}

// The gradient rule must see the values from before the assignment.
void copy_what_may_be_saved(const Op& op, std::span<Value> args, const TensorList& targets) {
  for (size_t i = 0; i < args.size(); ++i) {
    if (op.grad && op.saved_arguments[i] == 0) continue;
    for (Tensor& tensor : args[i].tensors()) {
      const auto is_family = [&](const Tensor& target) {
        return target.defined() && &versioned_storage(target) == &versioned_storage(tensor);
      };
      if (tensor.defined() && std::ranges::any_of(targets, is_family)) tensor = clone(tensor);
    }
  }
}

void check_fits(const Tensor& result, const Tensor& target) {
  require(unify(result.shape(), target.shape()),
          "the result {} cannot be written in place into a tensor of shape {}", result.shape(),
          target.shape());
  if (promote_with_scalar(target.dtype(), result.dtype()) != target.dtype()) {
    fail(ErrorKind::kDType, "a {} result cannot be written in place into a {} tensor",
         result.dtype(), target.dtype());
  }
}

}  // namespace

void assign(const Tensor& target, const Operand& value) try {
  require(target.defined() && value.defined(), "the target and the value must not be None");
  assign_tensor(traced(target), traced(value));
} catch (Error& error) {
  error.add_context("assign");
  throw;
}

TensorList call_in_place(const Op& op, std::span<Value> args) try {
  require(!op.updated_arguments.empty(), "it has no form in place");
  TensorList targets;
  for (const int index : op.updated_arguments) {
    Tensor& target = args[index].tensors().front();
    targets.push_back(target = traced(target));
  }
  if (op.view || op.returns_views) {
    view_in_place(op, args);
    return targets;
  }
  const CallFacts facts = prepare_call(op, args);
  profiler::Scope scope;
  if (profiler::is_recording()) open_event(scope, op.name() + "_", args, facts);
  if (overwrite(op, args, facts, targets)) return targets;
  if (facts.needs_grad) copy_what_may_be_saved(op, args, targets);
  const TensorList results = call_prepared(op, args, facts);
  for (int i = 0; i < targets.size(); ++i) {
    if (targets[i].defined() && results[i].defined()) check_fits(results[i], targets[i]);
  }
  for (int i = 0; i < targets.size(); ++i) {
    if (targets[i].defined() && results[i].defined()) assign_tensor(targets[i], results[i]);
  }
  return targets;
} catch (Error& error) {
  error.add_context(op.name() + "_");
  throw;
}

}  // namespace sculler
