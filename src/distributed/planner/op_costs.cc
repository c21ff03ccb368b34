#include "distributed/planner/op_costs.h"

#include <algorithm>

#include "core/accelerator.h"
#include "distributed/planner/measure.h"
#include "ir/builder.h"
#include "ir/structure.h"
#include "ir/text.h"
#include "ops/dispatch.h"
#include "ops/rules.h"
#include "ops/transfer.h"
#include "ops/work.h"
#include "runtime/node_traits.h"
#include "sculler/autograd.h"

namespace sculler::planner {
namespace {

double elements_of(const Tensor& x) {
  return x.defined() ? runtime::estimated_elements(x.shape()) : 0;
}

double bytes_of(const Tensor& x) {
  return x.defined() ? elements_of(x) * static_cast<double>(item_size(x.dtype())) : 0;
}

TensorList operands_of(const LocalCall& call) {
  TensorList operands;
  for (const Value& value : call.args)
    operands.append(value.tensors().begin(), value.tensors().end());
  return operands;
}

std::string text_of(const LocalCall& call) {
  ir::Graph graph;
  ir::Builder builder(graph.body);
  const Tracing tracing(&builder);
  ValueList args = call.args;
  std::string traits;
  for (Value& value : args) {
    for (Tensor& x : value.tensors()) {
      if (x.defined()) x = builder.tensor_for(graph.body.add_parameter(ir::Type::of(x)));
    }
  }
  for (const LocalCall::Slot& slot : call.slots)
    traits += static_cast<char>('0' + slot.needs_gradient + 2 * slot.is_channels_last);
  sculler::call(*call.op, args);
  return ir::to_text(graph, {.locations = false}) + traits;
}

Tensor example_of(const Tensor& like, bool is_channels_last) {
  const Ints strides =
      is_channels_last ? channels_last_strides(like.shape()) : contiguous_strides(like.shape());
  Tensor x = Tensor::empty(like.shape(), like.dtype(), strides, default_device());
  write_elements(x, Tensor::from_scalar(kInexact.contains(like.dtype()) ? 0.5 : 0, like.dtype()));
  x.impl().is_weak = like.impl().is_weak;
  return x;
}

ValueList examples_for(const LocalCall& call) {
  ValueList args = call.args;
  const LocalCall::Slot* slot = call.slots.data();
  for (Value& value : args) {
    for (Tensor& x : value.tensors()) {
      if (x.defined()) x = example_of(x, slot->is_channels_last);
      if (slot++->needs_gradient) set_stop_gradient(x, false);
    }
  }
  if (call.op->name() == "embedding") {  // ids that are all alike would stay in the cache
    constexpr int64_t kStride = 7919;
    const Tensor ids = args[1].as<Tensor>();
    const Tensor spread = remainder(iota(ids.numel()) * kStride, args[0].as<Tensor>().dim(0));
    args[1] = as_dtype(reshape(spread, ids.shape()), ids.dtype());
  }
  return args;
}

OpTime measure(const LocalCall& local) {
  const GradMode recording(true);
  const ValueList args = examples_for(local);
  const auto run = [&] {
    ValueList own = args;
    return call(*local.op, own);
  };
  OpTime time = {.forward = typical_seconds([&] { run(); })};
  TensorList sources;
  for (const Value& value : args) {
    for (const Tensor& x : value.tensors()) {
      if (x.defined() && !x.stop_gradient()) sources.push_back(x);
    }
  }
  const Tensor result = run().front();
  if (sources.empty() || result.stop_gradient()) return time;
  const GradOptions options = {
      .seeds = {clone(detach(result))}, .retain_graph = true, .allow_unused = true};
  time.backward = typical_seconds([&] { grad({result}, sources, options); });
  return time;
}

}  // namespace

OpTime OpCosts::analytic(const LocalCall& call) const {
  if (call.results.empty()) return {machine_.op_overhead, 0};
  const TensorList operands = operands_of(call);
  double read = 0, written = 0, gradients = 0;
  for (int slot = 0; slot < operands.size(); ++slot) {
    read += bytes_of(operands[slot]);
    gradients += call.slots[slot].needs_gradient ? bytes_of(operands[slot]) : 0;
  }
  for (const Tensor& result : call.results) written += bytes_of(result);
  if (is_lookup(*call.op)) read = written;
  const double products =
      2 * runtime::estimated_elements({multiply_adds(*call.op, call.args, call.results.front())});
  const bool is_half = products > 0 && kHalf.contains(operands[0].dtype());
  const auto seconds = [&](double flops, double bytes) {
    return machine_.op_overhead + std::max(flops / (is_half ? machine_.half_flops : machine_.flops),
                                           bytes / machine_.memory_bandwidth);
  };
  OpTime time = {.forward = seconds(products, read + written)};
  if (gradients == 0) return time;
  // Attention finds its scores again.
  const double passes = products == 0 ? 0
                        : call.op->name() == "attention"
                            ? 2.5
                            : call.slots[0].needs_gradient + call.slots[1].needs_gradient;
  time.backward =
      seconds(passes * products, written + gradients + (call.op->saves.empty() ? 0 : read));
  return time;
}

OpTime OpCosts::of(const LocalCall& call) {
  const Op& op = *call.op;
  const TensorList operands = operands_of(call);
  // A view is free, and so is its gradient, unless that is padded or summed.
  const bool keeps_elements = !operands.empty() && !call.results.empty() &&
                              elements_of(operands[0]) == elements_of(call.results[0]);
  if ((op.view && keeps_elements) || op.name() == "clone" || op.name() == "place") return {};
  OpTime time = analytic(call);
  if (op.view) time.forward = 0;
  double bytes = 0;
  bool is_concrete = std::ranges::none_of(call.args, &Value::is_symbolic);
  for (const TensorList* list : {&operands, &call.results}) {
    for (const Tensor& x : *list) {
      bytes += 2 * bytes_of(x);  // with its gradient
      is_concrete &= !x.defined() || all_ints(x.shape());
    }
  }
  if (!measures_ || !is_concrete || bytes > room_ || ir::is_structural(op) ||
      op.effect != Effect::kNone)
    return time;
  auto& [mean, samples] = measured[text_of(call)];
  if (samples >= wanted_samples) return mean;
  try {
    time = measure(call);
  } catch (const Error& error) {
    // The op refuses the made-up values, as Cholesky does, and on all ranks alike.
    if (error.kind() != ErrorKind::kValue && error.kind() != ErrorKind::kOutOfRange) throw;
  }
  ++samples;
  mean.forward += (time.forward - mean.forward) / samples;
  mean.backward += (time.backward - mean.backward) / samples;
  return mean;
}

}  // namespace sculler::planner
