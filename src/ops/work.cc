#include "ops/work.h"

#include <algorithm>
#include <initializer_list>

namespace sculler {
namespace {

// A call's arguments by name.
class Named {
 public:
  Named(const Op& op, Args args) : op_(op), args_(args) {}

  bool is(std::initializer_list<std::string_view> names) const {
    return std::ranges::count(names, op_.name()) > 0;
  }
  bool has(std::string_view name) const {
    return std::ranges::count(op_.signature.parameters, name, &Parameter::name) > 0;
  }
  const Value& operator[](std::string_view name) const {
    return args_[op_.signature.index_of(name)];
  }
  const Tensor& tensor(std::string_view name) const { return (*this)[name].tensors().front(); }
  Dim elements(std::string_view name) const { return numel(tensor(name).shape()); }

 private:
  const Op& op_;
  Args args_;
};

Dim elements_per_filter(const Tensor& filters) {
  Dims shape = filters.shape();
  shape.erase(0);
  return numel(shape);
}

// The filters of a convolution or of one of its gradients, or else null.
const Tensor* filters_of(const Named& call, const Tensor& result) {
  if (call.is({"conv_backward_weight"})) return &result;
  if (call.is({"conv", "packed_conv", "quantized_conv", "conv_backward_data"}))
    return &call.tensor("weight");
  return nullptr;
}

bool suits_winograd(const Named& call, const Tensor& filters) {
  const Ints ones = {1, 1};
  if (filters.rank() != 4 || call["dilation"].as<Ints>() != ones ||
      call["groups"].as<int64_t>() != 1)
    return false;
  const int64_t side = std::min(filters.dim(2).value(), filters.dim(3).value());
  return side > 3 || (side == 3 && call["stride"].as<Ints>() == ones);
}

}  // namespace

Dim multiply_adds(const Op& op, Args args, const Tensor& result) {
  if (!result.defined()) return 0;
  const Named call(op, args);
  const Dim outputs = numel(result.shape());
  if (call.is({"linear", "matmul", "packed_matmul", "quantized_matmul", "weight_only_matmul"})) {
    const Tensor& x = call.tensor("x");
    const bool is_transposed = call.has("transpose_x") && call["transpose_x"].as<bool>();
    return outputs * x.dim(is_transposed && x.rank() > 1 ? -2 : -1);
  }
  if (const Tensor* filters = filters_of(call, result))
    return (call.has("grad") ? call.elements("grad") : outputs) * elements_per_filter(*filters);
  if (call.is({"attention", "attention_backward"})) {
    const Dim queries = call.elements("query");
    // The backward pass finds the scores again.
    const Dim per_key = call.has("g") ? queries * 3 + call.elements("g") * 2 : queries + outputs;
    return per_key * call.tensor("key").dim(1) / (call["is_causal"].as<bool>() ? 2 : 1);
  }
  if (call.is({"recurrence", "recurrence_backward"}))
    return call.elements("projected") * call.tensor("hidden").dim(-1) * (call.has("gates") ? 2 : 1);
  return 0;
}

bool is_lookup(const Op& op) { return op.name() == "embedding" || op.name() == "gather"; }

profiler::Work arithmetic_of(const Op& op, Args args, const Tensor& result) {
  const double flops = 2 * static_cast<double>(multiply_adds(op, args, result).value());
  if (flops == 0) return {};
  const Named call(op, args);
  const Tensor* filters = filters_of(call, result);
  const double least_share = filters != nullptr && suits_winograd(call, *filters) ? 1.0 / 4
                             : call.is({"attention_backward"})                    ? 4.0 / 5
                                                                                  : 1;
  return {.flops = flops, .least_flops = least_share * flops};
}

double bytes_in(std::span<const Tensor> tensors) {
  double total = 0;
  for (const Tensor& x : tensors) {
    if (!x.defined()) continue;
    const Ints& strides = x.impl().layout.strides;  // a placeholder has none
    auto bytes = static_cast<double>(item_size(x.dtype()));
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (strides.empty() || strides[axis] != 0 || x.dim(axis) == 0)
        bytes *= static_cast<double>(x.dim(axis).value());
    }
    total += bytes;
  }
  return total;
}

double unread_bytes_in(const Op& op, Args args) {
  const Named call(op, args);
  if (!call.has("packed") || !call.tensor("packed").defined()) return 0;
  return bytes_in(call[call.has("weight") ? "weight" : "y"].tensors());
}

void count_work(const Op& op, Args args, std::span<const Tensor> results) {
  if (!profiler::wants_work() || results.empty()) return;
  profiler::Work work = arithmetic_of(op, args, results.front());
  work.bytes = bytes_in(results);
  if (is_lookup(op)) {
    work.bytes *= 2;
  } else {
    for (const Value& value : args) work.bytes += bytes_in(value.tensors());
    work.bytes -= unread_bytes_in(op, args);
  }
  profiler::add_work(work);
}

}  // namespace sculler
