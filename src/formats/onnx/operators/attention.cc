// Attention and rotary embeddings. Heads are held as Sculler's op takes them:
// [batch, length, heads, size].
#include "sculler/ops/attention.h"

#include <cmath>

#include "formats/onnx/import/frame.h"
#include "formats/onnx/operators/layers.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/linalg.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/softmax.h"

namespace sculler::formats::onnx {
namespace {

using layers::In;

Tensor swap_heads(In x) { return transpose(x, {0, 2, 1, 3}); }

// An input that is [batch, heads, length, size], or has its heads packed in a third axis.
Tensor heads_in(const Call& call, int index, Call::Name count) {
  const Tensor x = call.input(index);
  if (x.rank() == 4) return swap_heads(x);
  require(x.rank() == 3, "input {} must have 3 or 4 axes, but its shape is {}", index, x.shape());
  return layers::unpacked_heads(x, call.integer(count));
}

Tensor laid_out_like(In input, In heads) {
  return input.rank() == 4 ? swap_heads(heads) : flatten(heads, 2);
}

std::optional<double> scale_of(const Call& call) {
  return call.has("scale") ? std::optional(call.real("scale")) : std::nullopt;
}

// [batch, heads, queries, keys]
Tensor scores_of(In query, In key, std::optional<double> scale) {
  require(unify(query.dim(0), key.dim(0)), "Q and K must have the same batch size");
  const Tensor keys = layers::repeated_heads(layers::widened(key), 2, query.dim(2));
  const Tensor products = matmul(swap_heads(layers::widened(query)), swap_heads(keys), false, true);
  return scale ? products * *scale
               : products * rsqrt(layers::as_number(query.dim(3), products.dtype()));
}

Tensor weighted_values(In weights, In value) {
  require(unify(weights.dim(0), value.dim(0)), "Q and V must have the same batch size");
  const Tensor values = layers::repeated_heads(layers::widened(value), 2, weights.dim(1));
  return swap_heads(matmul(as_dtype(weights, values.dtype()), swap_heads(values)));
}

// Adds the cache before the new keys or values, and sets the new cache.
Tensor with_cache(Call& call, In fresh, int input, int output) {
  if (!call.has_input(input)) {
    if (call.wants(output)) call.set(swap_heads(fresh), output);
    return fresh;
  }
  const Tensor present = concat({call.input(input), swap_heads(fresh)}, 2);
  call.set(present, output);
  return swap_heads(present);
}

// The keys that each query may see, for the reasons other than attn_mask.
class Visibility {
 public:
  Visibility(const Call& call, In query, Dim keys, Dim cached_keys)
      : left_(call.integer("left_window_size", -1)),
        right_(call.integer("right_window_size", -1)),
        lengths_(call.optional_input(6)),
        queries_(query.dim(1)),
        keys_(keys),
        cached_keys_(cached_keys) {
    require(left_ >= -1 && right_ >= -1, "a window size must be -1 or more, not {} and {}", left_,
            right_);
    require(!lengths_.defined() || !call.has_input(4),
            "nonpad_kv_seqlen and past_key exclude each other");
    require_shape("nonpad_kv_seqlen", lengths_, {query.dim(0)});
    if (call.flag("is_causal", false)) right_ = 0;
  }

  // Whether query i sees just the keys up to i.
  bool is_triangular() const {
    return left_ < 0 && right_ == 0 && cached_keys_ == 0 && !lengths_.defined();
  }

  // Undefined if all are visible.
  Tensor mask() const {
    Tensor visible;
    const auto narrow_to = [&](In condition) {
      visible = visible.defined() ? visible & condition : condition;
    };
    Tensor positions = unsqueeze(iota(queries_), {1}) + cached_keys_;
    if (lengths_.defined()) {
      const Tensor lengths = layers::starting_at(lengths_, 0, 4);
      narrow_to(iota(keys_) < lengths);
      positions = positions + lengths - queries_;
    }
    if (left_ >= 0) narrow_to(positions - iota(keys_) <= left_);
    if (right_ >= 0) narrow_to(iota(keys_) - positions <= right_);
    return visible;
  }

 private:
  int64_t left_;
  int64_t right_;
  Tensor lengths_;
  Dim queries_;
  Dim keys_;
  Dim cached_keys_;
};

// attn_mask as booleans or floats, with a column for each key.
Tensor given_mask(const Call& call, Dim keys, DType dtype) {
  Tensor mask = call.optional_input(3);
  if (!mask.defined()) return mask;
  const bool is_boolean = mask.dtype() == DType::kBool;
  if (!is_boolean) mask = as_dtype(mask, dtype);
  if (mask.rank() == 0 || mask.dim(-1) == keys || (call.version() < 24 && mask.dim(-1) == 1))
    return mask;
  require(ensure_at_most(mask.dim(-1), keys), "attn_mask {} has more columns than the {} keys",
          mask.shape(), keys);
  const Dims none(mask.rank(), 0);
  return pad(mask, none, with_size(none, -1, keys - mask.dim(-1)), "constant",
             is_boolean ? Scalar(false) : Scalar(-HUGE_VAL));
}

Tensor joined(In mask, In visible) {
  if (!mask.defined() || !visible.defined()) return mask.defined() ? mask : visible;
  return mask.dtype() == DType::kBool ? mask & visible : where(visible, mask, -INFINITY);
}

// For a soft cap, and for the output that shows a stage of the scores.
Tensor attended_in_stages(Call& call, In query, In key, In value, In mask, DType precision) {
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  require(shown >= 0 && shown <= 3, "qk_matmul_output_mode must be from 0 to 3, not {}", shown);
  const Tensor scores = scores_of(query, key, scale_of(call));
  const double cap = call.real("softcap", 0);
  const Tensor capped = cap == 0 ? scores : tanh(scores / cap) * cap;
  Tensor masked = capped;
  if (mask.defined()) {
    require(broadcasts_to(mask.shape(), scores.shape()),
            "attn_mask {} does not broadcast to the scores {}", mask.shape(), scores.shape());
    masked = mask.dtype() == DType::kBool ? where(mask, capped, -INFINITY)
                                          : capped + as_dtype(mask, capped.dtype());
  }
  const Tensor is_blind = all(equal(masked, -INFINITY), {3}, kKeepDim);
  const Tensor weights =
      where(is_blind, 0, softmax(as_dtype(where(is_blind, 0, masked), precision)));
  if (call.wants(3))
    call.set(as_dtype(TensorList{scores, capped, masked, weights}[shown], query.dtype()), 3);
  return as_dtype(weighted_values(weights, value), query.dtype());
}

void attend(Call& call) {
  require(call.has_input(4) == call.has_input(5), "past_key and past_value go together");
  const Tensor query = heads_in(call, 0, "q_num_heads"), fresh = heads_in(call, 1, "kv_num_heads");
  const Tensor key = with_cache(call, fresh, 4, 1);
  const Tensor value = with_cache(call, heads_in(call, 2, "kv_num_heads"), 5, 2);
  const Visibility visibility(call, query, key.dim(1), key.dim(1) - fresh.dim(1));
  const Tensor mask = given_mask(call, key.dim(1), query.dtype());
  const DType usual = layers::working_dtype(query.dtype());
  const DType precision = layers::float_type_named(call, "softmax_precision", usual);
  Tensor y;
  if (call.wants(3) || call.real("softcap", 0) != 0 ||
      (precision != usual && precision != query.dtype())) {
    y = attended_in_stages(call, query, key, value, joined(mask, visibility.mask()), precision);
  } else {
    const bool is_causal = visibility.is_triangular();
    y = attention(query, key, as_dtype(value, query.dtype()),
                  is_causal ? mask : joined(mask, visibility.mask()), {}, 0, is_causal,
                  scale_of(call))[0];
  }
  call.set(laid_out_like(call.input(0), y));
}

// What the graph in an attribute makes of `x`, if there is one.
Tensor modified(const Call& call, Call::Name name, In x) {
  if (!call.has(name)) return x;
  const BlockScript& graph = graph_of(call, name);
  require(graph.arguments.size() == 1 && graph.results.size() == 1,
          "{} must have one input and one output", name);
  const Held result = usable(call.invocation().frame.run_block(graph, {Held::of(x)})[0]);
  require(result.tensors.size() == 1 && !result.is_sequence, "{} must give a tensor", name);
  Tensor y = result.tensors[0];
  require(y.dtype() == x.dtype() && unify(y.shape(), x.shape()), "{} must give {}, not {}", name, x,
          y);
  return y;
}

Tensor attended_flexibly(const Call& call) {
  for (int index = 0; index < 3; ++index) require_rank("each of Q, K and V", call.input(index), 4);
  const Tensor query = swap_heads(call.input(0)), key = swap_heads(call.input(1));
  const Tensor value = swap_heads(call.input(2));
  const DType usual = layers::working_dtype(query.dtype());
  const DType precision = layers::float_type_named(call, "softmax_precision", usual);
  if (!call.has("score_mod") && !call.has("prob_mod") && precision == usual) {
    return swap_heads(attention(query, key, value, {}, {}, 0, false, scale_of(call))[0]);
  }
  const Tensor scores = as_dtype(scores_of(query, key, scale_of(call)), precision);
  const Tensor weights = modified(call, "prob_mod", softmax(modified(call, "score_mod", scores)));
  return as_dtype(swap_heads(weighted_values(weights, value)), query.dtype());
}

Tensor rotated(const Call& call) {
  const Tensor input = call.input(0), x = layers::widened(heads_in(call, 0, "num_heads"));
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  const Dim width = stated == 0 ? x.dim(3) : stated, half = width / 2;
  require(stated >= 0 && unify(width % 2, 0) && ensure_at_most(width, x.dim(3)),
          "the rotated size {} must be even and at most the head size {}", width, x.dim(3));
  const auto per_token = [&](int index) {
    Tensor table = call.input(index);
    if (call.has_input(3)) table = gather(table, {call.input(3)}, 0, /*wraps=*/false);
    require(table.rank() == 3 && unify(table.dim(2), half) &&
                broadcasts_to(table.shape(), {x.dim(0), x.dim(1), half}),
            "the caches must give {} angles for each token of X {}, not {}", half, input.shape(),
            table.shape());
    return unsqueeze(layers::widened(table), {2});
  };
  const Tensor cosines = per_token(1), sines = per_token(2);
  const bool interleaves = call.flag("interleaved", false);
  const Tensor first = interleaves ? slice(x, 3, 0, width, 2) : narrow(x, 3, 0, half);
  const Tensor second = interleaves ? slice(x, 3, 1, width, 2) : narrow(x, 3, half, half);
  const TensorList parts = {first * cosines - second * sines, first * sines + second * cosines};
  Tensor y = interleaves ? flatten(stack(parts, 4), 3) : concat(parts, 3);
  if (width != x.dim(3)) y = concat({y, slice(x, 3, width)}, 3);
  return laid_out_like(input, as_dtype(y, input.dtype()));
}

void register_attention(OperatorTable& table) {
  table.add({"Attention", attend});
  table.add({"ai.onnx.preview:FlexAttention", layers::giving(attended_flexibly)});
  table.add({"RotaryEmbedding", layers::giving(rotated), Carried::kRefuses, {1, 2}});
}

const OperatorFamily family(register_attention);

}  // namespace
}  // namespace sculler::formats::onnx
