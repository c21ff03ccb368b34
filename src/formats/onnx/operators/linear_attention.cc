// Attention whose state is a matrix for each head, updated token by token.
#include "formats/onnx/operators/layers.h"
#include "sculler/ops/linalg.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx {
namespace {

using layers::In;

// The inputs as [batch, length, heads, rows, columns], to meet states [batch, heads, keys, values].
struct Tokens {
  explicit Tokens(const Call& call) {
    const std::string rule =
        layers::choice(call, "update_rule", {"gated_delta", "linear", "gated", "delta"});
    require(call.has_input(4) == rule.starts_with("gated") &&
                call.has_input(5) == rule.ends_with("delta"),
            "decay must be given just for the gated rules and beta for the delta rules, and "
            "update_rule is '{}'",
            rule);
    const int64_t query_heads = call.integer("q_num_heads"),
                  key_heads = call.integer("kv_num_heads");
    const int64_t value_heads = call.integer("v_num_heads", 0);
    require(value_heads == 0 || query_heads == key_heads,
            "with v_num_heads, q_num_heads must equal kv_num_heads");
    const int64_t heads = value_heads == 0 ? key_heads : value_heads;
    const auto heads_in = [&](int index, int64_t count) {
      return layers::unpacked_heads(layers::widened(call.input(index)), count);
    };
    const Tensor q = heads_in(0, query_heads), k = heads_in(1, key_heads), v = heads_in(2, heads);
    const Dim batch = q.dim(0), length = q.dim(1), size = q.dim(3);
    require_shape("key", k, {batch, length, key_heads, size});
    require_shape("value", v, {batch, length, heads, v.dim(3)});
    require(ensure_at_most(1, size) && ensure_at_most(1, v.dim(3)), "a head must not be empty");
    require(query_heads % key_heads == 0, "q_num_heads must be a multiple of kv_num_heads");
    const Dim readers = query_heads / key_heads;
    queries = reshape(layers::repeated_heads(q, 2, readers * heads),
                      {batch, length, heads, readers, size});
    keys = unsqueeze(layers::repeated_heads(k, 2, heads), {4});
    values = unsqueeze(v, {3});
    if (call.has_input(4)) {
      const Tensor logs = heads_in(4, heads);
      require_shape("decay", logs, {batch, length, heads, logs.dim(3) == 1 ? 1 : size});
      decays = unsqueeze(exp(logs), {4});
    }
    if (call.has_input(5)) {
      const Tensor beta = layers::widened(call.input(5));
      require_shape("beta", beta, {batch, length, length_along(beta, -1) == 1 ? 1 : heads});
      rates = unsqueeze(beta, {3, 4});
    }
  }

  Tensor updated(Tensor state, int64_t token) const {
    const auto now = [token](In sequence) { return select(sequence, 1, token); };
    if (decays.defined()) state = state * now(decays);
    Tensor update = now(values);
    if (rates.defined()) update = now(rates) * (update - matmul(now(keys), state, true));
    return state + now(keys) * update;
  }

  Tensor queries, keys, values, decays, rates;
};

void attend_linearly(Call& call) {
  const Tokens tokens(call);
  const Tensor& queries = tokens.queries;
  const Dim batch = queries.dim(0), length = queries.dim(1), heads = queries.dim(2);
  const Dims shape = {batch, heads, queries.dim(4), tokens.values.dim(4)};
  const Tensor past = call.optional_input(3);
  require_shape("past_state", past, shape);
  const DType dtype = call.input(0).dtype(), state_dtype = past.defined() ? past.dtype() : dtype;

  Tensor state = past.defined() ? as_dtype(past, queries.dtype()) : zeros(shape, queries.dtype());
  TensorList outputs, states;
  const int64_t steps = batch == 0 ? 0 : layers::fixed(length, "the number of tokens");
  for (int64_t token = 0; token < steps; ++token) {
    state = tokens.updated(state, token);
    outputs.push_back(flatten(matmul(select(queries, 1, token), state), 1));
    if (call.wants(2)) states.push_back(state);
  }
  const auto over_time = [&](const TensorList& parts, Dims sizes) {
    sizes.insert(1, length);
    return parts.empty() ? zeros(sizes, queries.dtype()) : stack(parts, 1);
  };
  const Tensor y = over_time(outputs, {batch, heads * queries.dim(3) * shape[3]});
  const double scale = call.real("scale", 0);
  call.set(
      as_dtype(scale != 0 ? y * scale : y * rsqrt(layers::as_number(shape[2], y.dtype())), dtype));
  call.set(as_dtype(state, state_dtype), 1);
  if (call.wants(2)) call.set(as_dtype(over_time(states, shape), state_dtype), 2);
}

const OperatorFamily family([](OperatorTable& table) {
  table.add({"LinearAttention", attend_linearly});
});

}  // namespace
}  // namespace sculler::formats::onnx
