// Entries for matrix products, normalisation, softmax, recurrence and dropout.
#include "formats/export/operands.h"
#include "formats/paddle/export/entry.h"
#include "ops/rules.h"
#include "sculler/ops/normalization.h"

namespace sculler::formats::paddle {
namespace {

using In = const Tensor&;

constexpr double kUsualMomentum = 0.9;
constexpr double kLargestEpsilon = 0.001;  // that Paddle's norms accept

// With the leading axes of a product of this shape.
Tensor with_batch_of(const Dims& product, In x) {
  Dims shape(product.begin(), product.end() - 2);
  shape.append(x.shape().end() - 2, x.shape().end());
  return broadcast(x, shape);
}

Tensor write_matmul(Writer& w, Tensor x, Tensor y, bool transpose_x, bool transpose_y) {
  // Paddle broadcasts batches of integers wrongly.
  if (kIntegral.contains(x.dtype()) && x.rank() > 2 && y.rank() > 2) {
    x = with_batch_of(w.spec().shape, x);
    y = with_batch_of(w.spec().shape, y);
  }
  Draft op = w.op();
  op.input("X", x).input("Y", y).flag("trans_x|transpose_x", transpose_x && x.rank() > 1);
  return op.flag("trans_y|transpose_y", transpose_y && y.rank() > 1).result();
}

Tensor write_softmax(Writer& w, In x, int64_t axis) {
  return x.rank() == 0 ? Tensor() : w.op().input("X", x).integer("axis", axis).result();
}

Spec scratch_space() { return {{Dim::symbol("scratch")}, DType::kUInt8}; }

bool takes_epsilon(double epsilon) { return epsilon >= 0 && epsilon <= kLargestEpsilon; }

// Without a momentum, training leaves the statistics alone.
Tensor batch_norm_with(Writer& w, In x, In mean, In variance, In weight, In bias, double epsilon,
                       std::optional<double> momentum) {
  if (x.rank() > 5 || !takes_epsilon(epsilon)) return {};
  const Dim channels = x.dim(1);
  const Tensor means = as_dtype(mean, x.dtype()), variances = as_dtype(variance, x.dtype());
  Draft op = w.op("batch_norm|batch_norm_");
  op.input("X", x).input("Mean", means).input("Variance", variances);
  op.input("Scale", or_filled(weight, channels, 1, x.dtype()));
  op.input("Bias", or_filled(bias, channels, 0, x.dtype()));
  op.flag("is_test", true).real("momentum", momentum.value_or(kUsualMomentum));
  op.real("epsilon", epsilon).text("data_layout|data_format", "NCHW");
  op.flag("use_global_stats", !momentum).flag("trainable_statistics", false);
  const Spec each = {{channels}, x.dtype()};
  Tensor y = op.output("Y", w.spec());
  if (w.is_pir()) {
    for (int statistic = 0; statistic < 4; ++statistic) op.output({}, each);
    op.result({}, scratch_space());
    return y;
  }
  op.operation().outputs.push_back({"MeanOut", {w.variable_of(means)}});
  op.operation().outputs.push_back({"VarianceOut", {w.variable_of(variances)}});
  op.results({{"SavedMean", each}, {"SavedVariance", each}});
  return y;
}

Tensor write_layer_norm(Writer& w, In x, const Dims& normalized, In weight, In bias,
                        double epsilon) {
  const int begin = x.rank() - normalized.size();
  if (normalized.empty() || !takes_epsilon(epsilon)) return {};
  if (begin == 0)
    return select(layer_norm(unsqueeze(x, {0}), normalized, weight, bias, epsilon)[0], 0, 0);
  const Spec per_row = {{x.shape().begin(), x.shape().begin() + begin}, x.dtype()};
  Draft op = w.op();
  op.input("X", x).input("Scale", or_filled(weight, numel(normalized), 1, x.dtype()));
  op.input("Bias", or_filled(bias, numel(normalized), 0, x.dtype()));
  op.real("epsilon", epsilon).integer("begin_norm_axis", begin);
  return op.results({{"Y", w.spec()}, {"Mean", per_row}, {"Variance", per_row}})[0];
}

Draft begin_channel_norm(Writer& w, In x, In weight, In bias, double epsilon) {
  Draft op = w.op();
  op.input("X", x).input("Scale", or_filled(weight, x.dim(1), 1, x.dtype()));
  op.input("Bias", or_filled(bias, x.dim(1), 0, x.dtype())).real("epsilon", epsilon);
  return op;
}

Tensor write_group_norm(Writer& w, In x, Dim groups, In weight, In bias, double epsilon) {
  if (!groups.is_int() || !x.dim(1).is_int() || !takes_epsilon(epsilon)) return {};
  const Spec per_group = {{x.dim(0), groups}, x.dtype()};
  Draft op = begin_channel_norm(w, x, weight, bias, epsilon);
  op.integer("groups", groups.value()).text("data_layout|data_format", "NCHW");
  return op.results({{"Y", w.spec()}, {"Mean", per_group}, {"Variance", per_group}})[0];
}

Tensor write_instance_norm(Writer& w, In x, In weight, In bias, double epsilon) {
  if (x.rank() < 3 || x.rank() > 5 || !takes_epsilon(epsilon)) return {};
  const Spec per_plane = {{x.dim(0) * x.dim(1)}, x.dtype()};
  Draft op = begin_channel_norm(w, x, weight, bias, epsilon);
  return op.results({{"Y", w.spec()}, {"SavedMean", per_plane}, {"SavedVariance", per_plane}})[0];
}

Tensor write_dormant_dropout(Writer& w, In x, double p, bool upscale) {
  Draft op = w.op("dropout");
  op.input("X", x).input("Seed", {}).scalar("dropout_prob", p, DType::kFloat32);
  op.text("dropout_implementation|mode", upscale ? "upscale_in_train" : "downgrade_in_infer");
  op.flag("is_test", true).integer("seed", 0).flag("fix_seed", false);
  return op.results({{"Out", w.spec()}, {"Mask", {x.shape(), DType::kUInt8}}})[0];
}

// Paddle lists all the weights, and then all the biases.
TensorList write_rnn(Writer& w, In x, In hidden, In cell, const TensorList& weights, In lengths,
                     const std::string& mode) {
  require(all_ints(weights[0].shape()), "Paddle needs fixed sizes for the weights, not {}",
          weights[0].shape());
  TensorList listed;
  for (const int kind : {0, 2}) {
    for (int at = kind; at < weights.size(); at += 4) listed.append(&weights[at], &weights[at] + 2);
  }
  const TensorList states = cell.defined() ? TensorList{hidden, cell} : TensorList{hidden};
  Draft op = w.op();
  op.input("Input", x).inputs("PreState", states).inputs("WeightList", listed);
  op.input("SequenceLength", lengths.defined() ? as_dtype(lengths, DType::kInt32) : lengths);
  if (w.is_pir()) op.input({}, zeros({1}, DType::kUInt8));
  op.real("dropout_prob", 0).flag("is_bidirec", weights.size() > 4).text("mode", mode);
  op.integer("input_size", weights[0].size(1)).integer("hidden_size", weights[1].size(1));
  op.integer("num_layers", 1).integer("seed", 0).flag("is_test", true);
  TensorList results = {op.output("Out", w.spec())};
  op.output("DropoutState", scratch_space());
  for (const Tensor& state : op.output_list("State", Specs(states.size(), w.spec(1))))
    results.push_back(state);
  op.result("Reserve", scratch_space());
  return results;
}

void register_layers(EntryTable& table) {
  table.add({.ops = "matmul = matmul_v2|matmul", .write = write_matmul});
  const auto add = [&](std::string_view ops, Rule<TensorList, Writer&> write) {
    table.add({.ops = ops, .dtypes = kWideFloats, .write = write});
  };
  add("softmax, log_softmax", write_softmax);
  add("batch_norm_frozen",
      [](Writer& w, In x, In mean, In variance, In weight, In bias, double epsilon) {
        return batch_norm_with(w, x, mean, variance, weight, bias, epsilon, {});
      });
  add("dormant_batch_norm", batch_norm_with);
  add("layer_norm", write_layer_norm);
  add("group_norm", write_group_norm);
  add("instance_norm", write_instance_norm);
  add("rnn", write_rnn);
  add("dormant_dropout", write_dormant_dropout);
}

const EntryFamily family(register_layers);

}  // namespace
}  // namespace sculler::formats::paddle
