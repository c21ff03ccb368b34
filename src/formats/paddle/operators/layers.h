// What the operators of network layers share.
#pragma once

#include <string_view>

#include "formats/paddle/import/operator.h"
#include "ops/rules.h"

namespace sculler::formats::paddle::layers {

// Where an operation's tensors have their channels. Sculler's ops take them second.
class ChannelOrder {
 public:
  explicit ChannelOrder(const Call& call);
  Tensor to_first(const Tensor& x) const;
  Tensor restore(const Tensor& y) const;

 private:
  bool is_last_;
};

// The operator that sets `output` to a function of X, which sees the channels second.
template <class Function>
auto on_channels(Call::Name output, Function function) {
  return [=](Call& call) {
    const ChannelOrder order(call);
    call.set(output, order.restore(function(call, order.to_first(call.input("X")))));
  };
}

// An attribute with one entry for each of `axes`, or one for them all.
Ints per_axis(const Call& call, Call::Name name, int axes, int64_t fallback);

// "paddings", as a pair (before, after) for each of `axes`.
struct Padding {
  Padding(const Call& call, int axes);

  Ints pairs;
  bool is_same;  // the padding follows from the input's size instead
};

// A vector, shaped to broadcast along axis 1 of `x`.
Tensor along_channels(const Tensor& values, const Tensor& x);

// The activation that a fused operator names. "" and "identity" are none.
Tensor activate(const Tensor& x, std::string_view name, double alpha = 0, double beta = 0);
// The one that Paddle's oneDNN passes leave in an operation's attributes.
Tensor fused_activation(const Call& call, const Tensor& x);

// `mode` is Paddle's dropout_implementation. The mask varies along `axes`, or along all.
Tensor apply_dropout(const Call& call, const Tensor& x, double p, std::string_view mode,
                     const Ints& axes = {});

// Layer norm over the axes from `begin_axis`.
Tensor normalize_from(const Tensor& x, int64_t begin_axis, const Tensor& weight, const Tensor& bias,
                      double epsilon);

// `linear` over all the axes of `x` from `lead` on, as one.
Tensor flat_linear(const Tensor& x, int64_t lead, const Tensor& weight, const Tensor& bias = {});

// These keep an absent tensor absent.
Tensor flattened(const Tensor& x);
Tensor plus_optional(const Tensor& x, const Tensor& addend);

}  // namespace sculler::formats::paddle::layers
