#include "rewrite/builtin_rules.h"

namespace sculler::rewrite {
namespace {

constexpr std::string_view kAbsorption = R"(
# Model files keep a convolution's bias, and any scaling of its result, as operators of their own.
define is_fixed(t) = t == none or (is_weight(t) and dtype(t) == dtype(y))
define is_by_channel(t) = is_weight(t)
  and (numel(t) == 1 or (numel(t) == shape(y)[1] and shape(t)[1 - rank(y)] == shape(y)[1]))
define can_absorb(t) = dtype(y) == float32 and same_type(sums, y) and is_fixed(weight)
  and is_fixed(bias) and is_by_channel(t)
define by_channel(t) = broadcast(reshape(cast(t, float32), [numel(t)]), [shape(y)[1]])
define bias_plus(t) = clone(by_channel(t)) if bias == none else bias + by_channel(t)
define bias_times(t) = none if bias == none else bias * by_channel(t)
define weight_times(t, axis) =
  weight * reshape(by_channel(t), [shape(y)[1]] + [1] * (rank(weight) - 1 - axis))

rule conv_shift
  match sums = conv(x, weight, bias?, stride, padding, dilation, groups)
  match y = sums + shift
  where can_absorb(shift)
  emit y = conv(x, weight, bias_plus(shift), stride, padding, dilation, groups)

rule conv_same_shift
  match sums = conv_same(x, weight, bias?, stride, dilation, groups)
  match y = sums + shift
  where can_absorb(shift)
  emit y = conv_same(x, weight, bias_plus(shift), stride, dilation, groups)

rule conv_scale
  match sums = conv(x, weight, bias?, stride, padding, dilation, groups)
  match y = sums * scale
  where can_absorb(scale)
  emit y = conv(x, weight_times(scale, 0), bias_times(scale), stride, padding, dilation, groups)

rule conv_transpose_shift
  match sums = conv_transpose(x, weight, bias?, stride, padding, dilation, groups, extra, size)
  match y = sums + shift
  where can_absorb(shift)
  emit y = conv_transpose(x, weight, bias_plus(shift), stride, padding, dilation, groups, extra, size)

rule conv_transpose_scale
  match sums = conv_transpose(x, weight, bias?, stride, padding, dilation, 1, extra, size)
  match y = sums * scale
  where can_absorb(scale)
  emit y = conv_transpose(x, weight_times(scale, 1), bias_times(scale), stride, padding, dilation, 1,
                          extra, size)

# The two rules above, or an epilogue, take what this leaves.
rule conv_transpose_batch_norm
  match sums = conv_transpose(x, weight, bias?, stride, padding, dilation, groups, extra, size)
  match y = batch_norm_frozen(sums, mean, variance, gamma, beta, epsilon)
  where dtype(y) == float32 and is_fixed(mean) and is_fixed(variance) and is_fixed(gamma)
    and is_fixed(beta)
  let column = [shape(y)[1]] + [1] * (rank(y) - 2)
  emit scale = gamma / sqrt(variance + epsilon)
  emit y = conv_transpose(x, weight, bias, stride, padding, dilation, groups, extra, size)
    * reshape(scale, column) + reshape(beta - mean * scale, column)
)";

constexpr std::string_view kForSpeed = R"(
# Squeeze-and-excitation after a widening convolution. With the mean taken first, the wide result is
# needed only once its scale is known, which then becomes an epilogue.
rule mean_before_pointwise_conv
  match sums = conv(x, weight, bias?, [1, 1], [0, 0, 0, 0], dilation, 1)
  match y = adaptive_avg_pool(sums, [1, 1])
  share sums
  where shape(weight)[2:] == [1, 1] and shape(weight)[1] < shape(weight)[0] and dtype(y) == float32
  emit y = conv(adaptive_avg_pool(x, [1, 1]), weight, bias, [1, 1], [0, 0, 0, 0], dilation, 1)

# ONNX's Gemm takes only matrices. Without the reshape, what follows it can be an epilogue.
rule reshape_before_linear
  match y = reshape(linear(x, weight, bias?), _)
  where rank(x) == 2 and rank(weight) == 2 and rank(y) > 2 and shape(y)[-1] == shape(weight)[1]
  where bias == none or rank(bias) == 1
  emit y = linear(reshape(x, shape(y)[:-1] + shape(x)[1:]), weight, bias)

# ShuffleNet's shuffle of two halves would otherwise leave channels-last, at three copies a unit.
rule channel_shuffle
  match joined = concat([a, b], 1)
  match grouped = reshape(joined, _)
  match y = reshape(transpose(grouped, [0, 2, 1, 3, 4]), _)
  where same_type(a, b) and rank(a) == 4 and same_type(joined, y)
  where shape(grouped) == [shape(a)[0], 2] + shape(a)[1:]
  emit y = interleave_channels(a, b)

rule part_of_channel_shuffle
  match y = narrow(interleave_channels(a, b), 1, start, length)
  share _
  where start >= 0 and start % 2 == 0 and length % 2 == 0
  emit y = interleave_channels(narrow(a, 1, start // 2, length // 2),
                               narrow(b, 1, start // 2, length // 2))
)";

}  // namespace

const RuleSet& absorption_rules() {
  static const auto* const rules = new RuleSet(kAbsorption);
  return *rules;
}

const RuleSet& inference_rules() {
  static const auto* const rules = new RuleSet(std::string(kAbsorption).append(kForSpeed));
  return *rules;
}

}  // namespace sculler::rewrite
