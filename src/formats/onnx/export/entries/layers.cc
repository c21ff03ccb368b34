// Entries for matrix products, normalisation, softmax and recurrence.
#include "formats/export/operands.h"
#include "formats/onnx/export/entry.h"
#include "ops/along.h"
#include "ops/cells.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;

Tensor write_matmul(NodeWriter& w, In x, In y, bool transpose_x, bool transpose_y) {
  const auto turned = [](In z, bool turns) {
    return turns && z.rank() > 1 ? swap_axes(z, -1, -2) : z;
  };
  return w.op({turned(x, transpose_x), turned(y, transpose_y)}).result();
}

Tensor write_linear(NodeWriter& w, In x, In weight, In bias) {
  const bool is_plain = x.rank() == 2 && weight.rank() == 2 && bias.defined() && bias.rank() == 1;
  return is_plain && kFloating.contains(x.dtype()) ? w.op({x, weight, bias}).result() : Tensor();
}

// Before opset 13 the operators work on all the axes from `axis` on.
Tensor write_softmax(NodeWriter& w, In x, int64_t given_axis) {
  if (x.rank() == 0) return {};
  const int64_t axis = existing_axis(x, given_axis), last = x.rank() - 1;
  if (w.has_opset(13) || axis == last) return w.op({x}).integer("axis", axis).result();
  const Tensor turned = swap_axes(x, axis, last);
  return swap_axes(w.op({turned}).integer("axis", last).result(Spec::of(turned)), axis, last);
}

// x, and a scale and a shift for each channel.
TensorList with_affine(In x, In weight, In bias) {
  return {x, or_filled(weight, x.dim(1), 1, x.dtype()), or_filled(bias, x.dim(1), 0, x.dtype())};
}

Tensor write_batch_norm(NodeWriter& w, In x, In mean, In variance, In weight, In bias,
                        double epsilon) {
  TensorList inputs = with_affine(x, weight, bias);
  for (const Tensor& statistic : {mean, variance}) inputs.push_back(as_dtype(statistic, x.dtype()));
  return w.op(inputs).real("epsilon", epsilon).result();
}

Tensor write_instance_norm(NodeWriter& w, In x, In weight, In bias, double epsilon) {
  if (x.rank() < 3 || x.dtype() == DType::kFloat64) return {};
  return w.op(with_affine(x, weight, bias)).real("epsilon", epsilon).result();
}

// The operator's statistics are float32.
Tensor write_layer_norm(NodeWriter& w, In x, const Dims& normalized, In weight, In bias,
                        double epsilon) {
  if (!w.has_opset(17) || normalized.empty() || x.dtype() == DType::kFloat64) return {};
  const auto shaped = [&](In given) { return reshape(as_dtype(given, x.dtype()), normalized); };
  NodeDraft op = w.op({x, weight.defined() ? shaped(weight) : ones(normalized, x.dtype()),
                       bias.defined() ? shaped(bias) : bias});
  return op.integer("axis", x.rank() - normalized.size()).real("epsilon", epsilon).result();
}

// Of each direction's four weights, those at `kinds` laid end to end, with their gates in ONNX's
// order.
Tensor packed(NodeWriter& w, const TensorList& weights, CellKind cell, const Ints& kinds) {
  const Ints order = cell == CellKind::kLstm ? Ints{0, 3, 1, 2}
                                             : (cell == CellKind::kGru ? Ints{1, 0, 2} : Ints{0});
  return w.precomputed(weights, [&](const TensorList& all) {
    TensorList directions;
    for (int first = 0; first < all.size(); first += 4) {
      TensorList gates;
      for (const int64_t kind : kinds) {
        const TensorList own = chunk(all[first + kind], order.size());
        for (const int64_t gate : order) gates.push_back(own[gate]);
      }
      directions.push_back(concat(gates));
    }
    return stack(directions);
  });
}

TensorList write_rnn(NodeWriter& w, In x, In hidden, In cell, const TensorList& weights, In lengths,
                     const std::string& mode) {
  require(all_ints(weights[1].shape()), "ONNX needs fixed sizes for the weights, not {}",
          weights[1].shape());
  const CellKind kind = cell_kind(mode);
  const int directions = weights.size() / 4;
  const Tensor steps = lengths.defined()
                           ? cast(clip(cast(lengths, DType::kInt64), 0, x.dim(0)), DType::kInt32)
                           : lengths;
  NodeDraft op = w.op(gate_count(kind) > 1 ? mode : "RNN",
                      {x, packed(w, weights, kind, {0}), packed(w, weights, kind, {1}),
                       packed(w, weights, kind, {2, 3}), steps, hidden, cell});
  op.integer("hidden_size", weights[1].size(1));
  op.text("direction", directions == 2 ? "bidirectional" : "forward");
  if (kind == CellKind::kGru) op.integer("linear_before_reset", 1);
  if (kind == CellKind::kRelu)
    op.texts("activations", std::vector<std::string>(directions, "Relu"));
  Specs specs(cell.defined() ? 3 : 2, Spec::of(hidden));
  specs[0].shape.insert(0, x.dim(0));
  TensorList results = op.results(specs);
  results[0] = flatten(swap_axes(results[0], 1, 2), 2);
  // A sample without steps keeps its states.
  for (int i = 1; steps.defined() && i < results.size(); ++i)
    results[i] = where(lying_along(steps, 1, 3) > 0, results[i], i == 1 ? hidden : cell);
  return results;
}

void register_layers(NodeEntries& table) {
  table.add({.ops = "matmul = MatMul", .dtypes = kPlainNumbers, .write = write_matmul});
  table.add({.ops = "linear = Gemm", .dtypes = kPlainNumbers, .write = write_linear});
  const auto add = [&](std::string_view ops, Rule<TensorList, NodeWriter&> write) {
    table.add({.ops = ops, .dtypes = kWideFloats, .write = write});
  };
  add("softmax = Softmax, log_softmax = LogSoftmax", write_softmax);
  add("batch_norm_frozen = BatchNormalization", write_batch_norm);
  add("instance_norm = InstanceNormalization", write_instance_norm);
  add("layer_norm = LayerNormalization", write_layer_norm);
  add("rnn", write_rnn);
}

const EntryFamily family(register_layers);

}  // namespace
}  // namespace sculler::formats::onnx
