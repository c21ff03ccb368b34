#include "ops/dispatch.h"

#include <algorithm>

#include "ops/devices.h"
#include "ops/kernel.h"
#include "ops/placer.h"
#include "ops/prepare.h"
#include "ops/rules.h"
#include "ops/slots.h"
#include "ops/tracer.h"
#include "ops/transfer.h"
#include "ops/view_link.h"
#include "ops/work.h"
#include "sculler/grad_mode.h"

namespace sculler {
namespace {

bool is_half(const Tensor& x) { return x.defined() && kHalf.contains(x.dtype()); }

ValueList widened(Args args) {
  ValueList wide(args.begin(), args.end());
  for (Value& value : wide) {
    for (Tensor& tensor : value.tensors()) {
      if (is_half(tensor)) tensor = cast(tensor, DType::kFloat32);
    }
  }
  return wide;
}

// Without specs, what came out as float32 goes back to the half type.
void narrow(TensorList& results, const Specs& specs, DType half) {
  for (int i = 0; i < results.size(); ++i) {
    if (!results[i].defined() || results[i].dtype() != DType::kFloat32) continue;
    results[i] = as_dtype(results[i], specs.empty() ? half : specs[i].dtype);
  }
}

bool shares_storage(const Tensor& x, std::span<const Tensor> others) {
  return std::ranges::any_of(others, [&](const Tensor& other) {
    return other.defined() && other.impl().storage.get() == x.impl().storage.get();
  });
}

// How an op is composed must not show: each result gets elements of its own and is no view.
void make_independent(TensorList& results, Args args) {
  for (Tensor& result : results) {
    if (!result.defined()) continue;
    const bool is_shared = shares_storage(result, {results.begin(), &result}) ||
                           std::ranges::any_of(args, [&](const Value& v) {
                             return shares_storage(result, v.tensors());
                           });
    if (is_shared || (result.has_storage() ? !result.is_dense() : is_placed_part(result)))
      result = clone(result);
    result.impl().view = {};
  }
}

TensorList decompose(const Op& op, Args args, const CallFacts& facts, const Specs& specs) {
  if (!op.decompose) {
    fail(ErrorKind::kNotImplemented, "the device {} has no kernel for these arguments in {}",
         facts.device->name, facts.dtype ? *facts.dtype : specs.front().dtype);
  }
  TensorList results;
  if (facts.dtype && kHalf.contains(*facts.dtype) && !op.keeps_half) {
    results = op.decompose(widened(args));
    narrow(results, specs, *facts.dtype);
  } else {
    results = op.decompose(args);
  }
  if (!op.returns_views) make_independent(results, args);
  if (has_accelerators() && !facts.is_storageless) {
    for (Tensor& result : results) {
      if (result.defined()) result = to_device(result, *facts.device);
    }
  }
  return results;
}

TensorList storageless_results(const Specs& specs) {
  TensorList results;
  for (Spec spec : specs) {
    for (Dim& size : spec.shape) {
      if (size == Dim::unknown()) size = Dim::fresh_symbol();
    }
    results.push_back(spec.is_present ? Tensor::storageless(spec.shape, spec.dtype) : Tensor());
  }
  return results;
}

TensorList run_kernel(const Op& op, const Kernel& kernel, Args args, const Specs& specs,
                      DeviceContext& device) {
  TensorList results(specs.size());
  bool has_work = op.effect == Effect::kCommunication;  // other ranks wait even for empty tensors
  for (int i = 0; i < specs.size(); ++i) {
    const Spec& spec = specs[i];
    if (!spec.is_present) continue;
    if (spec.shape.contains(Dim::unknown())) {
      has_work = true;
      continue;
    }
    Ints strides =
        kernel.strides ? kernel.strides(i, spec.shape, args) : contiguous_strides(spec.shape);
    results[i] = Tensor::empty(spec.shape, spec.dtype, std::move(strides), device);
    has_work |= !spec.shape.contains(0);
  }
  if (has_work) {
    const InterpreterReleased released(is_long_work(results, args));
    kernel.run(results, args);
    if (profiler::is_recording()) count_work(op, args, results);
  }
  return results;
}

// The results, unknown to autograd.
TensorList compute(const Op& op, Args args, const CallFacts& facts, const Specs& specs) {
  if (op.view) return {make_view(op, args, specs.front())};
  if (facts.is_placed) {
    const NoGrad no_grad;
    std::optional<TensorList> results = placer().compute(op, args, specs);
    return results ? *std::move(results) : decompose(op, args, facts, specs);
  }
  if (facts.is_storageless || specs.empty()) return storageless_results(specs);
  const DType dtype = facts.dtype.value_or(specs.front().dtype);
  const KernelTable& kernels = kernel_table(*facts.device);
  if (const Kernel* kernel = kernels.find(op, dtype, args)) {
    return run_kernel(op, *kernel, args, specs, *facts.device);
  }
  const NoGrad no_grad;
  if (kHalf.contains(dtype) && kernels.has_any(op)) {
    const ValueList wide = widened(args);
    if (const Kernel* kernel = kernels.find(op, DType::kFloat32, wide)) {
      Specs wide_specs = specs;
      for (Spec& spec : wide_specs) {
        if (kHalf.contains(spec.dtype)) spec.dtype = DType::kFloat32;
      }
      TensorList results = run_kernel(op, *kernel, wide, wide_specs, *facts.device);
      narrow(results, specs, dtype);
      return results;
    }
  }
  return decompose(op, args, facts, specs);
}

bool any_inexact(const Specs& specs) {
  return std::ranges::any_of(specs, [](const Spec& spec) { return kInexact.contains(spec.dtype); });
}

}  // namespace

void open_event(profiler::Scope& scope, std::string_view name, Args args, const CallFacts& facts) {
  if (facts.is_storageless) return;
  scope.open(profiler::Category::kOp, name);
  for (const Value& value : args) scope.add_shapes(value.tensors());
}

TensorList call_prepared(const Op& op, Args args, const CallFacts& facts) {
  const DeviceScope scope(facts.is_storageless ? nullptr : facts.device);
  if (!op.shape) {
    if (facts.tracer != nullptr && facts.tracer->keeps_composites && !facts.needs_grad &&
        !op.returns_views && !facts.is_placed) {
      if (std::optional<TensorList> whole = trace_composite(*facts.tracer, op, args)) return *whole;
    }
    return decompose(op, args, facts, {});
  }
  const Specs specs = op.shape(args);
  const bool records = facts.needs_grad && any_inexact(specs);
  if (records && !op.grad) return decompose(op, args, facts, specs);
  TensorList results = compute(op, args, facts, specs);
  if (facts.tracer != nullptr && !facts.is_placed) facts.tracer->record(op, args, results, records);
  if (records) recorder().record_call(op, args, results);
  return results;
}

TensorList call(const Op& op, std::span<Value> args) try {
  const CallFacts facts = prepare_call(op, args);
  profiler::Scope scope;
  if (profiler::is_recording()) open_event(scope, op.name(), args, facts);
  return call_prepared(op, args, facts);
} catch (Error& error) {
  error.add_context(op.name());
  throw;
}

TensorList call_decomposed(const Op& op, std::span<Value> args) try {
  require(static_cast<bool>(op.decompose), "it has no decomposition");
  const CallFacts facts = prepare_call(op, args);
  const DeviceScope scope(facts.is_storageless ? nullptr : facts.device);
  const GradMode mode(is_grad_enabled() && op.differentiable_results > 0);
  return decompose(op, args, facts, op.shape ? op.shape(args) : Specs());
} catch (Error& error) {
  error.add_context(op.name());
  throw;
}

}  // namespace sculler
