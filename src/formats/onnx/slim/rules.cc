#include "formats/onnx/slim/rules.h"

#include "formats/onnx/slim/dialect.h"
#include "formats/onnx/slim/workspace.h"

namespace sculler::formats::onnx::slim {
namespace {

// An attribute that a pattern leaves out must have its default, so none is ignored. A paragraph
// with a $Word stands for one with each of the word's ops; see `expanded_paragraph`.
constexpr std::string_view kCommon = R"(
define is_float32(t) = element(t) == 1
define is_wide(t) = element(t) == 1 or element(t) == 11
define is_whole(t) = element(t) == 6 or element(t) == 7
define is_near(t, number) = abs(uniform(t) - number) <= 2e-6 * abs(number) and fits(t, x)
define reshaped(t, sizes) = Reshape(t, Integers(sizes))
define view(t) = Reshape(t, _, _) | Flatten(t, _) | Squeeze(t, _) | Unsqueeze(t, _) | Transpose(t, _)

)";

constexpr std::string_view kNoOps = R"(
rule NoOpDropout
  match y = Dropout(x, _, training?, _)
  where training == none or uniform(training) == 0
  emit y = x

rule NoOpPad
  match y = Pad(x, pads, _, _, _)
  where uniform(pads) == 0
  emit y = x

rule NoOpCast
  match y = Cast(x, _, _) | CastLike(x, _, _)
  where element(x) == element(y)
  emit y = x

rule NoOpReshape
  match y = Reshape(x, _, _) | Flatten(x, _) | Squeeze(x, _)
  where shape(x) == shape(y)
  emit y = x

rule NoOpSlice
  match y = Slice(x, _, _, _, _)
  where is_whole_slice(y)
  emit y = x

rule NoOpExpand
  match y = Expand(x, _)
  where shape(x) == shape(y)
  emit y = x

rule NoOpTile
  match y = Tile(x, repeats)
  where uniform(repeats) == 1
  emit y = x

rule NoOpGather
  match y = Gather(x, indices, axis)
  where rank(indices) == 1 and integers(indices) == range(shape(x)[axis])
  emit y = x

rule NoOpTranspose
  match y = Transpose(x, perm)
  where perm == range(len(perm)) or (is_view(y) and shape(x) == shape(y))
  emit y = x

rule NoOpArithmetic_zero
  match y = x + c | x - c | Or(x, c)
  where uniform(c) == 0 and fits(c, x)
  emit y = x

rule NoOpArithmetic_one
  match y = x * c | x / c | Pow(x, c) | And(x, c)
  where uniform(c) == 1 and fits(c, x)
  emit y = x

rule NoOpWhere_true
  match y = Where(c, x, other)
  where uniform(c) == 1 and fits(c, x) and fits(other, x)
  emit y = x

rule NoOpWhere_false
  match y = Where(c, other, x)
  where uniform(c) == 0 and fits(c, x) and fits(other, x)
  emit y = x

rule NoOpConcat
  match y = Concat(parts, axis)
  where len(filled_parts(parts, axis)) > 0
  emit y = Concat(filled_parts(parts, axis), axis)
)";

constexpr std::string_view kRearrangements = R"(
rule EliminationTranspose
  match inner = Transpose(x, first)
  match y = Transpose(inner, second)
  share inner
  let before = reversed_axes(rank(x)) if first == none else first
  let after = reversed_axes(rank(x)) if second == none else second
  where len(before) == len(after)
  emit y = x if before[after] == range(len(after)) else Transpose(x, before[after])

rule EliminationSlice
  match inner = Slice(x, _, _, _, _)
  match y = Slice(inner, _, _, _, _)
  share inner
  let cuts = merged_slices(y)
  let n = len(cuts) // 4
  where n > 0
  emit y = Slice(x, Integers(cuts[:n]), Integers(cuts[n:2 * n]), Integers(cuts[2 * n:3 * n]),
                 none if cuts[3 * n:] == [1] * n else Integers(cuts[3 * n:]))

rule EliminationConcat
  match y = Concat(parts, axis)
  where len(flat_parts(parts, axis)) > 0
  emit y = Concat(flat_parts(parts, axis), axis)

rule EliminationUnsqueeze
  match inner = Unsqueeze(x, first)
  match y = Unsqueeze(inner, second)
  share inner
  let axes = joined_axes(sorted_axes(integers(first), rank(inner)),
                         sorted_axes(integers(second), rank(y)))
  where len(axes) > 0
  emit y = Unsqueeze(x, Integers(axes))

rule EliminationUnsqueeze_any_rank
  match inner = Unsqueeze(x, first)
  match y = Unsqueeze(inner, second)
  share inner
  let axes = joined_axes(integers(first), integers(second))
  where len(axes) > 0
  emit y = Unsqueeze(x, Integers(axes))

# Two views in a row become the simplest one that gives the same shape.
define are_views() = is_view(inner) and is_view(y) and not (is_op(inner, 'Unsqueeze') and is_op(y, 'Unsqueeze'))
  and not (is_op(inner, 'Transpose') and is_op(y, 'Transpose'))

rule EliminationReshape_none
  match inner = view(x)
  match y = view(inner)
  share inner
  where are_views() and shape(x) == shape(y)
  emit y = x

rule EliminationReshape_constant
  match inner = view(x)
  match y = view(inner)
  share inner
  let target = constant_target(known_shape(x), y)
  where are_views() and len(target) >= 0
  emit y = reshaped(x, target)

rule EliminationReshape_unsqueeze
  match inner = view(x)
  match y = view(inner)
  share inner
  where are_views() and len(added_axes(shape(x), shape(y))) > 0
  emit y = Unsqueeze(x, Integers(added_axes(shape(x), shape(y))))

rule EliminationReshape_squeeze
  match inner = view(x)
  match y = view(inner)
  share inner
  where are_views() and len(added_axes(shape(y), shape(x))) > 0
  emit y = Squeeze(x, Integers(added_axes(shape(y), shape(x))))

rule EliminationReshape_computed
  match inner = view(x)
  match y = Reshape(inner, target, _)
  share inner
  where is_view(inner) and allowzero_for(y, x) >= 0
  emit y = Reshape(x, target, allowzero_for(y, x))

rule EliminationReshape_around
  match inner = view(x)
  match y = view(Unary(inner, type, attributes))
  let target = constant_target(known_shape(x), y)
  where is_view(inner) and is_view(y) and len(target) >= 0
  emit y = reshaped(Unary(x, type, attributes), target)

# A target that is computed from shapes gives way to constants.
rule FusionConcatReshape
  match y = Reshape(x, computed, _)
  let target = constant_target(known_shape(x), y)
  where not is_fixed(computed) and len(target) >= 0
  emit y = reshaped(x, target)

rule FusionConcatReshape_unsqueeze
  match y = Reshape(x, computed, _)
  where not is_fixed(computed) and len(added_axes(shape(x), shape(y))) > 0
  emit y = Unsqueeze(x, Integers(added_axes(shape(x), shape(y))))

rule FusionConcatReshape_squeeze
  match y = Reshape(x, computed, _)
  where not is_fixed(computed) and len(added_axes(shape(y), shape(x))) > 0
  emit y = Squeeze(x, Integers(added_axes(shape(y), shape(x))))

rule FusionConcatReshape_flatten
  match y = Reshape(x, computed, _)
  where not is_fixed(computed) and flatten_axis(shape(x), shape(y)) > 0
    and (opset() >= 9 or is_float(x))
  emit y = Flatten(x, flatten_axis(shape(x), shape(y)))

rule FusionReduce
  match y = Unsqueeze(Reduce(x, axes, type, 0, noop), added)
  where len(integers(axes)) > 0 and (integers(axes) == integers(added)
    or sorted_axes(integers(axes), rank(x)) == sorted_axes(integers(added), rank(y)))
  emit y = Reduce(x, axes, type, 1, noop)

rule FusionReduce_squeeze
  match y = Squeeze(Reduce(x, axes, type, 1, noop), dropped)
  where len(integers(axes)) > 0
    and sorted_axes(integers(axes), rank(x)) == sorted_axes(integers(dropped), rank(x))
  emit y = Reduce(x, axes, type, 0, noop)

rule FusionGather_unsqueeze
  match y = Unsqueeze(Gather(x, index, axis), added)
  where rank(index) == 0 and len(integers(index)) == 1
    and sorted_axes(integers(added), rank(x)) == sorted_axes([axis], rank(x))
  emit y = Gather(x, Integers(integers(index)), axis)

rule FusionGather_slice
  match part = Slice(x, _, _, _, _)
  match y = view(part)
  let pick = picked_position(part)
  where is_view(y) and shape(y) == shape(x)[:pick[0]] + shape(x)[pick[0] + 1:]
  emit y = Gather(x, Folded(reshaped(Integers([pick[1]]), [])), pick[0])

rule FusionShape
  match y = Gather(Shape(x), indices, 0)
  let positions = integers(indices)
  let first = positions[0]
  where opset() >= 15 and rank(indices) == 1 and first >= 0 and first + len(positions) <= rank(x)
    and positions == range(first, first + len(positions))
  emit y = Shape(x, first, first + len(positions))

rule EliminationCast
  match inner = Cast(x, _, _)
  match y = Cast(inner, to, saturate)
  share inner
  where widens(x, inner) and (element(x) == to or to == 1 or to == 6 or to == 7 or to == 9)
  emit y = Cast(x, to, saturate)

rule EliminationCast_like
  match y = CastLike(x, like, saturate)
  emit y = Cast(x, element(like), saturate)

rule EliminationInvolution
  match y = Unary(Unary(x, type), type)
  where type == 'Not' or type == 'Neg'
  emit y = x

rule EliminationInvolution_where
  match y = Where(Unary(c, 'Not'), a, b)
  emit y = Where(c, b, a)

rule EliminationRepeat
  match y = Unary(Unary(x, type), type)
  where type == 'Relu' or type == 'Abs' or type == 'Floor' or type == 'Ceil'
  emit y = Unary(x, type)

# An Expand is of no use where the node after it broadcasts as far.
rule EliminationExpand_left_$Binary
  match wide = Expand(x, _)
  match y = $Binary(wide, other)
  share wide
  where broadcast(shape(x), shape(other)) == shape(y)
  emit y = $Binary(x, other)

rule EliminationExpand_right_$Binary
  match wide = Expand(x, _)
  match y = $Binary(other, wide)
  share wide
  where broadcast(shape(x), shape(other)) == shape(y)
  emit y = $Binary(other, x)

# A Transpose moves past element-wise nodes to meet the next one.
define turned(c) = c if numel(c) == 1 else
  Folded(Transpose(reshaped(c, [1] * (len(perm) - rank(c)) + shape(c)), inverse(perm)))
define can_turn(c) = is_own(c) and numel(c) > 0 and rank(c) <= len(perm) and leads_to_transpose(y)

rule SinkTranspose_unary
  match y = Unary(Transpose(x, perm), type, attributes)
  where leads_to_transpose(y)
  emit y = Transpose(Unary(x, type, attributes), perm)

rule SinkTranspose_clip
  match y = Clip(Transpose(x, perm), low?, high?)
  where leads_to_transpose(y)
  emit y = Transpose(Clip(x, low, high), perm)

rule SinkTranspose_hard_sigmoid
  match y = HardSigmoid(Transpose(x, perm), alpha, beta)
  where leads_to_transpose(y)
  emit y = Transpose(HardSigmoid(x, alpha, beta), perm)

rule SinkTranspose_gelu
  match y = Gelu(Transpose(x, perm), approximate)
  where leads_to_transpose(y)
  emit y = Transpose(Gelu(x, approximate), perm)

rule SinkTranspose_left_$Binary
  match y = $Binary(Transpose(x, perm), c)
  where can_turn(c)
  emit y = Transpose($Binary(x, turned(c)), perm)

rule SinkTranspose_right_$Binary
  match y = $Binary(c, Transpose(x, perm))
  where can_turn(c)
  emit y = Transpose($Binary(turned(c), x), perm)

rule SinkTranspose_both_$Binary
  match y = $Binary(Transpose(a, perm), Transpose(b, perm))
  where len(perm) > 0
  emit y = Transpose($Binary(a, b), perm)

)";

constexpr std::string_view kConvolutions = R"(
define Conv_of(t, weight, bias) =
  Conv(t, weight, bias, auto_pad, dilations, group, kernel_shape, pads, strides)
define ConvTranspose_of(t, weight, bias) = ConvTranspose(t, weight, bias, auto_pad, dilations, group,
  kernel_shape, pads, strides, output_padding, output_shape)
define Conv_channels() = shape(w)[0]
define ConvTranspose_channels() = shape(w)[1] * group
# The weight in a shape whose axes `factors`, one by channel, can be laid along.
define Conv_weight() = w
define ConvTranspose_weight() = reshaped(w, [group, shape(w)[0] // group, shape(w)[1], -1])
define Conv_factors(t) = reshaped(t, [-1] + [1] * (rank(w) - 1))
define ConvTranspose_factors(t) = reshaped(t * Filled(w, 1, [channels]), [group, 1, -1, 1])
define Conv_restored(t) = Folded(t)
define ConvTranspose_restored(t) = Folded(reshaped(t, shape(w)))
define has_own_weights() = is_own(w) and is_float(w) and (b == none or is_own(b))
define is_by_channel(t, count) = is_fixed(t) and rank(t) <= count
  and (numel(t) == 1 or (numel(t) == channels and shape(t)[1 - count] == channels))
define is_statistic(t) = is_fixed(t) and shape(t) == [channels] and element(t) == element(w)
define are_statistics() =
  is_statistic(gamma) and is_statistic(beta) and is_statistic(mean) and is_statistic(variance)
define norm_factors() = Folded(gamma / Unary(variance + Filled(w, epsilon), 'Sqrt'))
define bias_or_zeros() = Filled(w, 0, [channels]) if b == none else b
define row(t) = reshaped(t, [-1])

rule Fusion$ConvBN
  match y = BatchNormalization($Conv_of(x, w, b?), gamma, beta, mean, variance, epsilon, _)
  let channels = $Conv_channels()
  where has_own_weights() and are_statistics()
  emit factors = norm_factors()
  emit y = $Conv_of(x, $Conv_restored($Conv_weight() * $Conv_factors(factors)),
                    Folded(beta + (bias_or_zeros() - mean) * factors))

rule Fusion$ConvAdd_$Shift
  match y = $Shift($Conv_of(x, w, b?), c)
  let channels = $Conv_channels()
  where is_float(w) and (b == none or is_own(b)) and is_by_channel(c, rank(w))
  emit y = $Conv_of(x, w, Folded($Shift(bias_or_zeros(), row(c))))

rule Fusion$ConvMul_$Scale
  match y = $Scale($Conv_of(x, w, b?), c)
  let channels = $Conv_channels()
  where has_own_weights() and is_by_channel(c, rank(w))
  emit y = $Conv_of(x, $Conv_restored($Scale($Conv_weight(), $Conv_factors(row(c)))),
                    none if b == none else Folded($Scale(b, row(c))))

rule FusionPadConv
  match padded = Pad(x, _, value?, _)
  match y = Conv_of(padded, w, b?)
  share padded
  let own = [0] * (2 * rank(w) - 4) if pads == none or auto_pad == 'VALID' else pads
  let total = spatial_pads(padded, rank(w), own)
  where (value == none or uniform(value) == 0) and (auto_pad == 'NOTSET' or auto_pad == 'VALID')
    and len(total) > 0
  emit y = Conv(x, w, b, 'NOTSET', dilations, group, kernel_shape, total, strides)

rule FusionMulConv_$Scale
  match y = Conv_of($Scale(x, c), w, b?)
  where is_own(w) and is_wide(w) and is_fixed(c) and numel(c) == 1 and fits(c, x)
  emit y = Conv_of(x, Folded($Scale(w, reshaped(c, []))), b)

# Padding would not be shifted, and a large shift would cost digits.
rule FusionAddConv
  match y = Conv_of(x + c, w, b?)
  let channels = shape(w)[0]
  where is_fixed(w) and is_wide(w) and (b == none or is_own(b)) and numel(c) == 1 and fits(c, x)
    and abs(uniform(c)) <= 4 and (auto_pad == 'NOTSET' or auto_pad == 'VALID')
    and (pads == none or pads == [0] * len(pads))
  emit y = Conv_of(x, w, Folded(bias_or_zeros()
    + Reduce(w, Integers(range(1, rank(w))), 'ReduceSum', 0) * row(c)))

rule FusionBNMul_$Scale
  match y = $Scale(BatchNormalization(x, w, b, mean, variance, epsilon, momentum), c)
  let channels = numel(w)
  where has_own_weights() and element(c) == element(w) and is_by_channel(c, rank(x))
  emit y = BatchNormalization(x, Folded($Scale(w, row(c))), Folded($Scale(b, row(c))), mean,
                              variance, epsilon, momentum)

rule FusionBNAdd_$Shift
  match y = $Shift(BatchNormalization(x, w, b, mean, variance, epsilon, momentum), c)
  let channels = numel(w)
  where is_own(b) and element(c) == element(b) and is_by_channel(c, rank(x))
  emit y = BatchNormalization(x, w, Folded($Shift(b, row(c))), mean, variance, epsilon, momentum)

)";

constexpr std::string_view kProducts = R"(
define gemm(left, right, bias) = Gemm(left, right, bias, alpha, beta_, trans_a, trans_b)
define gemm_channels() = shape(w)[1 if trans_b == 0 else 0]
define gemm_factors(t) = reshaped(t, [1, -1] if trans_b == 0 else [-1, 1])
# A constant that is one number, or one for each position of the last axis.
define is_row(t, count) = is_fixed(t) and rank(t) <= count
  and (numel(t) == 1 or (numel(t) == channels and shape(t)[-1] == channels))
define is_linear() = rank(w) == 2 and is_float(w) and shape(w)[0] > 0 and rank(b) == 1
  and shape(b)[0] == shape(w)[1] and rank(x) > 2
define flat_rows() = [prod(shape(x)[:-1]), shape(w)[1]]

rule FusionGemm
  match product = MatMul(x, w)
  match y = product + b
  where rank(x) == 2 and rank(w) == 2 and is_float(w) and fits(b, product)
  emit y = Gemm(x, w, b)

# Above rank 2 it takes Reshapes around it, which pays where they merge with others.
rule FusionGemm_before_view
  match y = view(MatMul(x, w) + b)
  let target = constant_target(flat_rows(), y)
  where is_linear() and is_view(y) and len(target) >= 0
    and (rank(y) == 2 or is_op(x, 'Reshape') or uses(x) > 1)
  emit y = reshaped(Gemm(reshaped(x, [-1, shape(w)[0]]), w, b), target)

rule FusionGemm_after_view
  match x = view(rows)
  match y = MatMul(x, w) + b
  share x
  let target = constant_target(flat_rows(), y)
  where is_linear() and is_view(x) and rank(rows) == 2 and shape(rows)[1] == shape(w)[0]
    and len(target) >= 0
  emit y = reshaped(Gemm(rows, w, b), target)

rule FusionTransposeGemm_left
  match y = gemm(Transpose(x, [1, 0]), w, b?)
  emit y = Gemm(x, w, b, alpha, beta_, 1 if trans_a == 0 else 0, trans_b)

rule FusionTransposeGemm_right
  match y = gemm(x, Transpose(w, [1, 0]), b?)
  emit y = Gemm(x, w, b, alpha, beta_, trans_a, 1 if trans_b == 0 else 0)

rule FusionTransposeGemm_matmul_left
  match y = MatMul(Transpose(x, [1, 0]), w)
  where opset() >= 11 and rank(w) == 2 and is_float(w)
  emit y = Gemm(x, w, transA=1)

rule FusionTransposeGemm_matmul_right
  match y = MatMul(x, Transpose(w, [1, 0]))
  where opset() >= 11 and rank(x) == 2 and is_float(x)
  emit y = Gemm(x, w, transB=1)

rule FusionGemmMul_$Scale
  match y = $Scale(gemm(x, w, b?), c)
  let channels = gemm_channels()
  where has_own_weights() and is_row(c, 2)
  emit y = gemm(x, Folded($Scale(w, gemm_factors(c))),
                none if b == none else Folded($Scale(b, row(c))))

rule FusionGemmMul_reshaped_$Scale
  match sums = gemm(x, w, b?)
  match moved = Reshape(sums, target, allowzero)
  match y = $Scale(moved, c)
  let channels = gemm_channels()
  where has_own_weights() and is_row(c, rank(moved)) and (numel(c) == 1 or shape(moved)[-1] == channels)
  emit y = Reshape(gemm(x, Folded($Scale(w, gemm_factors(c))),
                        none if b == none else Folded($Scale(b, row(c)))), target, allowzero)

define shifted_gemm(bias) = Gemm(x, w, Folded(bias), alpha, 1, trans_a, trans_b)
define gemm_bias() = Filled(w, 0, [channels]) if b == none else b * Filled(w, beta_)

rule FusionGemmAdd_$Shift
  match y = $Shift(gemm(x, w, b?), c)
  let channels = gemm_channels()
  where is_float(w) and (b == none or is_own(b)) and is_row(c, 2)
  emit y = shifted_gemm($Shift(gemm_bias(), row(c)))

rule FusionGemmAdd_reshaped_$Shift
  match moved = Reshape(gemm(x, w, b?), target, allowzero)
  match y = $Shift(moved, c)
  let channels = gemm_channels()
  where is_float(w) and (b == none or is_own(b)) and is_row(c, rank(moved))
    and (numel(c) == 1 or shape(moved)[-1] == channels)
  emit y = Reshape(shifted_gemm($Shift(gemm_bias(), row(c))), target, allowzero)

rule FusionGemmAdd_computed
  match product = gemm(x, w, none)
  match y = product + c
  where fits(c, product)
  emit y = Gemm(x, w, c, alpha, 1, trans_a, trans_b)

rule FusionGemmBN
  match y = BatchNormalization(gemm(x, w, b?), gamma, beta, mean, variance, epsilon, _)
  let channels = gemm_channels()
  where has_own_weights() and are_statistics()
  emit factors = norm_factors()
  emit y = Gemm(x, Folded(w * gemm_factors(factors)), Folded(beta + (gemm_bias() - mean) * factors),
                alpha, 1, trans_a, trans_b)

rule FusionMatMulMul_$Scale
  match product = MatMul(x, w)
  match y = $Scale(product, c)
  let channels = shape(w)[1]
  where is_own(w) and is_wide(w) and rank(w) == 2 and is_row(c, 32) and fits(c, product)
  emit y = MatMul(x, Folded($Scale(w, row(c))))

rule FusionMatMulMul_bias_$Scale
  match product = MatMul(x, w)
  match y = $Scale(product + b, c)
  let channels = shape(w)[1]
  where has_own_weights() and is_wide(w) and rank(w) == 2 and is_row(c, 32) and is_row(b, 32)
    and fits(c, product) and fits(b, product)
  emit y = MatMul(x, Folded($Scale(w, row(c)))) + Folded($Scale(row(b), row(c)))

rule FusionMatMulAdd_$Shift
  match product = MatMul(x, w)
  match y = $Shift(product + b, c)
  where is_wide(w) and is_own(b) and is_own(c) and (numel(c) == 1 or shape(b) == shape(c))
  emit y = MatMul(x, w) + Folded($Shift(b, c))

# Attention's scale moves back to the projection that can absorb it.
define can_hoist() = is_fixed(c) and is_wide(c) and numel(c) == 1 and fits(c, moved)
  and comes_from_product(moved)

rule FusionMatMulMul_reshape_$Scale
  match moved = Reshape(x, target, allowzero)
  match y = $Scale(moved, c)
  where can_hoist()
  emit y = Reshape($Scale(x, Folded(reshaped(c, []))), target, allowzero)

rule FusionMatMulMul_transpose_$Scale
  match moved = Transpose(x, perm)
  match y = $Scale(moved, c)
  where can_hoist() and not leads_to_transpose(y)
  emit y = Transpose($Scale(x, Folded(reshaped(c, []))), perm)

)";

constexpr std::string_view kFormulas = R"(
# Floats are not summed in another order, since adding a large number and taking it away rounds.
rule FusionConstants_sum
  match y = (x + a) + b
  where is_whole(a) and is_own(a) and is_own(b) and (numel(a) == 1 or numel(b) == 1)
  emit y = x + Folded(a + b)

define is_moderate(t) = abs(uniform(t)) >= 1e-6 and abs(uniform(t)) <= 1e6

rule FusionConstants_product_$Scale
  match y = $Scale(x * a, b)
  where is_wide(a) and numel(a) == 1 and numel(b) == 1 and is_moderate(a) and is_moderate(b)
  emit y = x * Folded($Scale(a, b))

define relu6(t) = Clip(t + three, low, high)
define is_relu6() = is_float32(x) and is_near(three, 3) and uniform(low) == 0 and uniform(high) == 6
define is_sixth() = is_near(six, 6) or is_near(sixth, 1 / 6)

rule FusionHardSigmoid
  match y = relu6(x) / six | relu6(x) * sixth
  where is_relu6() and is_sixth()
  emit y = HardSigmoid(x, 1 / 6, 0.5)

rule FusionHardSigmoid_swish
  match y = x * relu6(x) / six | x * relu6(x) * sixth
  where is_relu6() and is_sixth()
  emit y = x * HardSigmoid(x, 1 / 6, 0.5)

rule FusionHardSwish
  match y = x * HardSigmoid(x, alpha, 0.5)
  where opset() >= 14 and is_float32(x) and abs(alpha - 1 / 6) < 1e-6
  emit y = Unary(x, 'HardSwish')

define gelu(t) = x * t * half | x * half * t | x * (t * half)
define is_gelu() = opset() >= 20 and is_float32(x) and is_near(half, 0.5) and is_near(one, 1)

rule FusionGelu
  match y = gelu(Unary(x / root | x * inverse_root, 'Erf') + one)
  where is_gelu() and (is_near(root, sqrt(2)) or is_near(inverse_root, sqrt(0.5)))
  emit y = Gelu(x)

rule FusionGelu_tanh
  match y = gelu(Unary((x + (Pow(x, three) | x * x * x) * cubic) * slope, 'Tanh') + one)
  where is_gelu() and (three == none or (uniform(three) == 3 and fits(three, x))) and is_near(cubic, 0.044715)
    and is_near(slope, sqrt(2 / pi))
  emit y = Gelu(x, 'tanh')

define is_last_axis(t) = integers(t) == [-1] or integers(t) == [rank(x) - 1]
define is_by_feature(t) = shape(t) == shape(x)[-1:]

rule FusionLayerNorm
  match centred = x - Reduce(x, axes, 'ReduceMean')
  match variance = Reduce(Pow(centred, two) | centred * centred, more_axes, 'ReduceMean')
  match y = centred / Unary(variance + epsilon, 'Sqrt') * scale
  where opset() >= 17 and is_float32(x) and is_last_axis(axes) and is_last_axis(more_axes)
    and (two == none or (uniform(two) == 2 and fits(two, x))) and numel(epsilon) == 1 and fits(epsilon, x)
    and uniform(epsilon) >= 0 and is_by_feature(scale)
  emit y = LayerNormalization(x, scale, none, -1, uniform(epsilon))

rule FusionLayerNorm_bias
  match y = LayerNormalization(x, scale, none, axis, epsilon, stash_type) + b
  where is_fixed(b) and shape(b) == shape(scale)
  emit y = LayerNormalization(x, scale, b, axis, epsilon, stash_type)
)";

std::string replaced(std::string text, std::string_view word, std::string_view by) {
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + by.size()))
    text.replace(at, word.size(), by);
  return text;
}

std::string expanded_paragraph(const std::string& text) {
  static const std::map<std::string_view, std::vector<std::string_view>> words = {
      {"$Binary", {"Add", "Sub", "Mul", "Div"}},
      {"$Conv", {"Conv", "ConvTranspose"}},
      {"$Scale", {"Mul", "Div"}},
      {"$Shift", {"Add", "Sub"}}};
  for (const auto& [word, ops] : words) {
    if (text.find(word) == std::string::npos) continue;
    std::string all;
    for (const std::string_view op : ops) all += expanded_paragraph(replaced(text, word, op));
    return all;
  }
  return text + "\n\n";
}

std::vector<rewrite::Rule> compiled(std::initializer_list<std::string_view> parts) {
  std::string text;
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const size_t length = std::min(part.find("\n\n", 1), part.size());
      text += expanded_paragraph(std::string(part.substr(0, length)));
      part.remove_prefix(length);
    }
  }
  return rewrite::compile_rules(text, onnx_dialect());
}

const std::vector<rewrite::Rule>& no_op_rules() {
  static const auto* const rules = new std::vector(compiled({kCommon, kNoOps}));
  return *rules;
}

const std::vector<rewrite::Rule>& fusion_rules() {
  static const auto* const rules =
      new std::vector(compiled({kCommon, kRearrangements, kConvolutions, kProducts, kFormulas}));
  return *rules;
}

void apply(ir::Block& block, const std::vector<rewrite::Rule>& rules) {
  rewrite::apply_rules(block, rules, [](std::string_view rule, ir::Location place) {
    Workspace::current().note(pattern_of(rule), place);
  });
}

}  // namespace

void apply_no_op_rules(ir::Block& block) {
  if (Workspace::current().runs("dead_node_elimination")) slim::apply(block, no_op_rules());
}

void apply_fusion_rules(ir::Block& block) {
  if (Workspace::current().runs("graph_fusion")) slim::apply(block, fusion_rules());
}

std::vector<std::string> rule_patterns() {
  std::vector<std::string> names;
  for (const auto* rules : {&no_op_rules(), &fusion_rules()}) {
    for (const rewrite::Rule& rule : *rules) names.emplace_back(pattern_of(rule.name));
  }
  return names;
}

}  // namespace sculler::formats::onnx::slim
