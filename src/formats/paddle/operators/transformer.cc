// Attention, and the fused operators of Transformer models. Most have kernels only on Paddle's
// GPUs.
#include <cmath>

#include "formats/paddle/operators/layers.h"
#include "sculler/ops/attention.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/linalg.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/random.h"
#include "sculler/ops/softmax.h"

namespace sculler::formats::paddle::layers {
namespace {

using In = const Tensor&;

// [queries, keys], where the last query sees all keys.
Tensor causal_mask(Dim queries, Dim keys) {
  return iota(keys) <= unsqueeze(iota(queries), {1}) + (keys - queries);
}

// On [batch, length, heads, size].
Tensor attend(const Call& call, const TensorList& qkv, In mask, double dropout,
              std::optional<double> scale = {}, bool is_causal = false) {
  const double p = call.is_training() ? dropout : 0;
  return attention(qkv[0], qkv[1], qkv[2], mask, p > 0 ? random_key() : Tensor(), p, is_causal,
                   scale)[0];
}

void flash_attention(Call& call) {
  const Tensor q = call.input("q"), k = call.input("k");
  require_rank("q", q, 4);
  require_rank("k", k, 4);
  Tensor mask = call.optional_input("attn_mask");
  const bool is_causal = call.flag("causal", false), is_square = q.dim(1) == k.dim(1);
  require(!is_causal || !mask.defined(), "causal and attn_mask exclude each other");
  if (is_causal && !is_square) mask = causal_mask(q.dim(1), k.dim(1));
  call.set("out", attend(call, {q, k, call.input("v")}, mask, call.real("dropout", 0), {},
                         is_causal && is_square));
}

// Queries, keys and values, from [batch, length, 3 * heads * size].
TensorList split_heads(In sums, Dim heads) {
  require_rank("the input", sums, 3);
  require(ensure_at_most(1, heads), "the number of heads must be positive, not {}", heads);
  return unbind(reshape(sums, {sums.dim(0), sums.dim(1), 3, heads, sums.dim(2) / 3 / heads}), 2);
}

void self_attention(Call& call) {
  require(!call.flag("transpose_Q", false) && call.flag("transpose_K", true) &&
              !call.flag("transpose_V", false),
          "only K may be transposed, and it must be");
  const Tensor sums =
      flat_linear(call.input("Input"), 2, flatten(call.input("W"), 1), call.input("Bias"));
  call.set("Out", flatten(attend(call, split_heads(sums, call.integer("head_number", 1)),
                                 call.optional_input("BiasQK"), 0, call.real("alpha", 1)),
                          2));
}

// `prefix` starts the names of the slots for the weight and the bias.
Tensor normalized(const Call& call, In x, const std::string& prefix, Call::Name epsilon = "epsilon",
                  int64_t begin_axis = -1) {
  return normalize_from(x, begin_axis, call.optional_input(prefix + "Scale"),
                        call.optional_input(prefix + "Bias"), call.real(epsilon, 1e-5));
}

// `prefix` starts the names of the attributes.
Tensor dropped(const Call& call, In x, const std::string& prefix) {
  return apply_dropout(call, x, call.real(prefix + "_rate", call.real(prefix + "_prob", 0.5)),
                       call.text(prefix + "_implementation", "downgrade_in_infer"));
}

Tensor with_residual(const Call& call, In y) {
  if (call.integer("ring_id", -1) != -1) {
    fail(ErrorKind::kNotImplemented, "it is one part of a model that is split over devices");
  }
  return call.flag("add_residual", true) ? call.input("X") + y : y;
}

void attention_block(Call& call) {
  const bool normalizes_first = call.flag("pre_layer_norm", false);
  const Tensor x = normalizes_first ? normalized(call, call.input("X"), "Ln") : call.input("X");
  Tensor weight = call.input("QKVW");
  Dim heads = call.integer("num_heads", -1);
  if (!call.flag("transpose_qkv_wb", false)) {
    require_rank("QKVW", weight, 4);
    heads = weight.dim(1);
    weight = transpose(flatten(weight, 0, 2), {1, 0});
  }
  TensorList qkv = split_heads(flat_linear(x, 2, weight, call.optional_input("QKVBias")), heads);
  if (call.has_input("CacheKV")) {
    // [2, batch, heads, length, size]
    const Tensor cache =
        concat({call.input("CacheKV"), swap_axes(stack({qkv[1], qkv[2]}), 2, 3)}, 3);
    call.set("CacheKVOut", cache);
    for (const int i : {0, 1}) qkv[i + 1] = swap_axes(select(cache, 0, i), 1, 2);
  }
  const double p = call.real("attn_dropout_rate", 0.5);
  Tensor y = flatten(attend(call, qkv, call.optional_input("SrcMask"), p), 2);
  if (call.text("attn_dropout_implementation", "upscale_in_train") != "upscale_in_train")
    y = y * (1 - p);
  y = flat_linear(y, 2, call.input("OutLinearW"), call.optional_input("OutLinearBias"));
  y = with_residual(call, dropped(call, y, "dropout"));
  call.set("Y", normalizes_first ? y : normalized(call, y, "Ln2", "ln_epsilon"));
}

void feedforward_block(Call& call) {
  const bool normalizes_first = call.flag("pre_layer_norm", false);
  Tensor y = call.input("X");
  if (normalizes_first) y = normalized(call, y, "Ln1", "ln1_epsilon");
  y = linear(y, call.input("Linear1Weight"), call.optional_input("Linear1Bias"));
  y = dropped(call, activate(y, call.text("act_method", "gelu")), "dropout1");
  y = linear(y, call.input("Linear2Weight"), call.optional_input("Linear2Bias"));
  y = with_residual(call, dropped(call, y, "dropout2"));
  call.set("Out", normalizes_first ? y : normalized(call, y, "Ln2", "ln2_epsilon"));
}

void residual_norm(Call& call) {
  const Tensor y =
      dropped(call, plus_optional(call.input("X"), call.optional_input("Bias")), "dropout");
  call.set("Y", normalized(call, call.input("Residual") + y, "Ln", "ln_epsilon"));
}

void skip_norm(Call& call) {
  call.set("Out", normalized(call, call.input("X") + call.input("Y"), "", "epsilon",
                             call.integer("begin_norm_axis", -1)));
}

void linear_skip_norm(Call& call) {
  const Tensor y = flat_linear(call.input("X"), call.integer("x_num_col_dims", 1), call.input("W"),
                               call.optional_input("Bias0"));
  call.set("Out", normalize_from(activate(y, call.text("activation_type", "")) + call.input("Y"),
                                 call.integer("begin_norm_axis", 1), call.optional_input("Scale"),
                                 call.optional_input("Bias1"), call.real("epsilon", 1e-5)));
}

void embeddings_norm(Call& call) {
  const TensorList ids = call.inputs("Ids"), tables = call.inputs("Embs");
  require(!ids.empty() && ids.size() == tables.size(), "{} Ids do not match {} Embs", ids.size(),
          tables.size());
  Tensor total;
  for (int i = 0; i < ids.size(); ++i) {
    total = plus_optional(embedding(tables[i], ids[i].rank() == 3 ? flatten(ids[i], 1) : ids[i]),
                          total);
  }
  call.set("Out", normalized(call, total, ""));
}

void causal_softmax(Call& call) {
  const Tensor x = call.input("X");
  require_rank("X", x, 4);
  call.set("Out", softmax(where(causal_mask(x.dim(2), x.dim(3)), x, -INFINITY)));
}

void add_positions(Call& call) {
  const Tensor x = call.input("X");
  require_rank("X", x, 3);
  const Dim half = x.dim(2) / 2;
  const auto counting = [](Dim count) { return cast(iota(count), DType::kFloat64); };
  const Tensor periods = pow(10000.0, counting(half) / max(half - 1, 1));
  const Tensor angles =
      unsqueeze(counting(x.dim(1)), {1}) / (half == 1 ? periods * 10000 : periods);
  const Tensor waves = cast(concat({sin(angles), cos(angles)}, 1), x.dtype());
  call.set("Out", x * call.real("alpha", 1) + waves * call.real("beta", 1));
}

void register_transformer(OperatorTable& table) {
  table.add({.desc = "flash_attn",
             .pir = "flash_attn(q, k, v, fixed_seed_offset, attn_mask) -> out",
             .run = flash_attention,
             .is_random = true});
  table.add({.desc = "multihead_matmul",
             .pir =
                 "multihead_matmul(Input, W, Bias, BiasQK) -> Out with transpose_Q = transpose_q,"
                 " transpose_K = transpose_k, transpose_V = transpose_v",
             .run = self_attention});
  table.add({.desc = "fused_attention",
             .pir =
                 "fused_attention(X, LnScale, LnBias, QKVW, QKVBias, CacheKV, SrcMask, OutLinearW,"
                 " OutLinearBias, Ln2Scale, Ln2Bias) -> LnMean, LnVariance, LnOut, QKVOut,"
                 " QKVBiasOut, TransposeOut2, QKOut, QKTVOut, SoftmaxOut, AttnDropoutMaskOut,"
                 " AttnDropoutOut, SrcMaskOut, FMHAOut, OutLinearOut, DropoutMaskOut, Ln2Mean,"
                 " Ln2Variance, BiasDropoutResidualOut, CacheKVOut, Y",
             .run = attention_block,
             .is_random = true});
  table.add({.desc = "fused_feedforward",
             .pir = "fused_feedforward(X, Dropout1Seed, Dropout2Seed, Linear1Weight, Linear1Bias,"
                    " Linear2Weight, Linear2Bias, Ln1Scale, Ln1Bias, Ln2Scale, Ln2Bias) -> Out",
             .run = feedforward_block,
             .is_random = true});
  table.add(
      {.desc = "fused_bias_dropout_residual_layer_norm",
       .pir = "fused_bias_dropout_residual_layer_norm(X, Residual, Bias, LnScale, LnBias) -> Y",
       .run = residual_norm,
       .is_random = true});
  table.add({.desc = "skip_layernorm",
             .pir = "skip_layernorm(X, Y, Scale, Bias) -> Out",
             .run = skip_norm});
  table.add({.desc = "fused_fc_elementwise_layernorm",
             .pir = "fused_fc_elementwise_layernorm(X, W, Y, Bias0, Scale, Bias1) -> Out",
             .run = linear_skip_norm});
  table.add({.desc = "fused_embedding_eltwise_layernorm",
             .pir = "fused_embedding_eltwise_layernorm(Ids, Embs, Bias, Scale) -> Out",
             .run = embeddings_norm});
  table.add(
      {.desc = "fused_softmax_mask",
       .pir = "fused_softmax_mask(X, Mask) -> Out",
       .run = [](Call& call) { call.set("Out", softmax(call.input("X") + call.input("Mask"))); }});
  table.add({.desc = "fused_softmax_mask_upper_triangle",
             .pir = "fused_softmax_mask_upper_triangle(X) -> Out",
             .run = causal_softmax});
  table.add({.desc = "add_position_encoding",
             .pir = "add_position_encoding(X) -> Out",
             .run = add_positions});
}

const OperatorFamily family(register_transformer);

}  // namespace
}  // namespace sculler::formats::paddle::layers
