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

# Paddle writes a convolution of sequences as one of images of one line. Without the reshapes, what
# follows can be folded or be an epilogue, and threads can share a sample.
rule conv_of_one_line
  match image = unsqueeze(x, _) | reshape(x, _)
  match sums = conv(image, weight, bias?, stride, padding, dilation, groups)
  match y = squeeze(sums, _) | reshape(sums, _)
  where rank(x) == 3 and shape(image) == shape(x)[:2] + [1] + shape(x)[2:] and padding[:2] == [0, 0]
  where shape(y) == shape(sums)[[0, 1, 3]]
  emit y = conv(x, reshape(weight, shape(weight)[[0, 1, 3]]), bias, stride[1:], padding[2:],
                dilation[1:], groups)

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

constexpr std::string_view kLowered = R"(
# In a detector's neck. Resampling commutes with a pointwise convolution, which has fewer pixels first.
define pointwise(t, first, shift) = conv(t, narrow(weight, 1, first, shape(t)[1]), shift, [1, 1],
                                         [0, 0, 0, 0], [1, 1], 1)
rule pointwise_conv_before_upsampling
  match large = resample(small, size, scale, mode, corners, alignment, antialias)
  match joined = concat([large, after], 1) | concat([before, large], 1)
  match y = conv(joined, weight, bias?, [1, 1], [0, 0, 0, 0], dilation, 1)
  where shape(weight)[2:] == [1, 1] and is_weight(weight) and dtype(y) == float32
  where shape(large)[2] >= 2 * shape(small)[2] and shape(large)[3] >= 2 * shape(small)[3]
  where shape(after if before == none else before)[[0, 2, 3]] == shape(large)[[0, 2, 3]]
  emit coarse = resample(pointwise(small, 0 if before == none else shape(before)[1], none), size,
                         scale, mode, corners, alignment, antialias)
  emit y = coarse + (pointwise(after, shape(small)[1], bias) if before == none
                     else pointwise(before, 0, bias))

# A U-Net's deep upsampling layers. As a product's, the weight is packed once rather than at each
# run, and beside so deep a sum it costs little to put the results in order afterwards.
rule deep_conv_transpose
  match y = conv_backward_data(x, weight, _, stride, [0, 0, 0, 0], [1, 1], 1) + shift
  where dtype(y) == float32 and dtype(shift) == float32 and is_weight(weight) and shape(weight)[2:] == stride
  where shape(weight)[0] >= 256 and is_weight(shift) and shape(shift) == [1, shape(y)[1], 1, 1]
  where shape(y) == shape(x)[:1] + [shape(weight)[1], shape(x)[2] * stride[0], shape(x)[3] * stride[1]]
  let cell = stride + [shape(y)[1]]
  emit cells = linear(transpose(x, [0, 2, 3, 1]),
                      reshape(transpose(weight, [0, 2, 3, 1]), [shape(weight)[0], prod(cell)]),
                      reshape(broadcast(reshape(shift, cell[2:]), cell), [prod(cell)]))
  emit lines = transpose(reshape(cells, shape(x)[[0, 2, 3]] + cell), [0, 1, 3, 2, 4, 5])
  emit y = transpose(reshape(lines, shape(y)[[0, 2, 3, 1]]), [0, 3, 1, 2])

# The residual is transposed instead, which moves nothing, and the sum becomes an epilogue.
define is_residual(t) = same_type(t, y) and uses(t) > 1
define with_residual(t) = transpose(t + transpose(residual, inverse(perm)), perm)

rule residual_of_transposed_linear
  match sums = linear(x, weight, bias?)
  match y = transpose(sums * scale | sums, perm) + residual
  where is_residual(residual)
  emit product = linear(x, weight, bias)
  emit y = with_residual(product if scale == none else product * scale)

rule residual_of_transposed_conv
  match y = transpose(conv(x, weight, bias?, stride, padding, dilation, groups), perm) + residual
  where is_residual(residual)
  emit y = with_residual(conv(x, weight, bias, stride, padding, dilation, groups))

# Grouped queries. The op shares a head among its queries itself, so no copies of it are needed.
define repeats_along(axis, once, spread, all) = rank(all) == 4 and rank(once) > 4
  and rank(once) == rank(spread)
  and shape(once)[:axis + 1] == shape(spread)[:axis + 1] and shape(once)[:axis] == shape(all)[:axis]
  and shape(once)[axis - 3:] == shape(spread)[axis - 3:]
  and shape(once)[axis - 3:] == shape(all)[axis - 3:]
  and prod(shape(once)[axis + 1:axis - 3]) == 1
define heads(axis, once) = reshape(once, shape(once)[:axis + 1] + shape(once)[axis - 3:])
define heads_third(once) = heads(2, once) if perm == none else transpose(heads(1, once), perm)

rule shared_heads
  match k_spread = broadcast(k, _)
  match v_spread = broadcast(v, _)
  match keys = reshape(k_spread, _)
  match values = reshape(v_spread, _)
  match out, largest, total = attention(q, transpose(keys, perm) | keys,
                                        transpose(values, v_perm) | values, mask?, none, 0.0,
                                        is_causal, scale)
  share _
  where (perm == none and v_perm == none) or (perm == [0, 2, 1, 3] and v_perm == perm)
  let axis = 2 if perm == none else 1
  where repeats_along(axis, k, k_spread, keys) and repeats_along(axis, v, v_spread, values)
  where shape(k)[axis] == shape(v)[axis]
  emit out, largest, total = attention(q, heads_third(k), heads_third(v), mask, none, 0.0, is_causal,
                                       scale)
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

const RuleSet& lowered_inference_rules() {
  static const auto* const rules = new RuleSet(kLowered);
  return *rules;
}

}  // namespace sculler::rewrite
