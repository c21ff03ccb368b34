// Normalisations, and the softmax family.
#include "sculler/ops/normalization.h"

#include "formats/onnx/operators/layers.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/softmax.h"

namespace sculler::formats::onnx {
namespace {

using layers::In;

double epsilon_of(const Call& call) { return call.real("epsilon", 1e-5); }

// An optional input, in the dtype that the norms compute in for `x`.
Tensor parameter(const Call& call, int index, In x) {
  return layers::converted(call.optional_input(index), layers::working_dtype(x.dtype()));
}

// The node says whether it uses the batch's statistics, whatever mode its layer is in.
void by_batch(Call& call) {
  const Tensor input = call.input(0), old_mean = call.input(3), old_variance = call.input(4);
  // Without `spatial`, each position of each channel has statistics of its own.
  const bool is_flat = input.rank() == 1 || (call.version() < 9 && !call.flag("spatial", true));
  const Tensor x = is_flat && input.rank() > 0
                       ? reshape(input, {input.dim(0), numel(layers::sizes_from(input, 1))})
                       : input;
  const auto vector = [&](int index) {
    const Tensor values = parameter(call, index, x);
    return is_flat && values.defined() ? flatten(values) : values;
  };
  const auto set_result = [&](In y) { call.set(is_flat ? reshape(y, input.shape()) : y); };
  const bool trains =
      call.version() >= 14 ? call.flag("training_mode", false) : call.output_count() > 1;
  if (!trains) {
    require(!call.wants(1) && !call.wants(2), "the running statistics need training_mode");
    return set_result(
        batch_norm_frozen(x, vector(3), vector(4), vector(1), vector(2), epsilon_of(call)));
  }
  const auto results = batch_norm(x, vector(1), vector(2), epsilon_of(call));
  set_result(results[0]);
  const double rate = 1 - call.real("momentum", 0.9);
  const auto set_statistic = [&](int index, In old, In fresh) {
    const Tensor current = reshape(fresh, old.shape());
    call.set(as_dtype(lerp(as_dtype(old, fresh.dtype()), current, rate), old.dtype()), index);
    call.set(as_dtype(current, old.dtype()), index + 2);
  };
  set_statistic(1, old_mean, results[1]);
  set_statistic(2, old_variance, results[3]);
}

Tensor by_instance(const Call& call) {
  return instance_norm(call.input(0), call.input(1), call.input(2), epsilon_of(call));
}

Tensor by_group(const Call& call) {
  const Tensor x = call.input(0);
  const int64_t groups = call.integer("num_groups");
  require(x.rank() >= 2 && groups > 0, "X {} has no {} groups of channels", x.shape(), groups);
  const auto per_channel = [&](In values) {
    if (call.version() >= 21) return values;
    require_shape("a scale or bias of opset 18", values, {groups});
    return repeat_interleave(values, x.dim(1) / groups, 0);
  };
  return group_norm(x, groups, per_channel(call.input(1)), per_channel(call.input(2)),
                    epsilon_of(call))[0];
}

// The rows that layer and RMS norm work on. A scale or a bias may broadcast to all of x, and the
// fused ops take only one that has the row's shape.
struct Rows {
  Rows(const Call& call, In x)
      : axis(existing_axis(x, call.integer("axis", -1))), shape(layers::sizes_from(x, axis)) {}

  bool fits(In values) const {
    if (!values.defined()) return true;
    if (values.rank() != shape.size()) return false;
    for (int i = 0; i < shape.size(); ++i) {
      if (values.dim(i) == 1 && shape[i] != 1) return false;
    }
    return true;
  }

  int64_t axis;
  Dims shape;
};

Tensor affine(In x, In scale, In bias) {
  for (const Tensor& values : {scale, bias}) {
    require(!values.defined() || broadcasts_to(values.shape(), x.shape()),
            "the scale and the bias must broadcast to X {}", x.shape());
  }
  return bias.defined() ? x * scale + bias : x * scale;
}

void by_layer(Call& call) {
  const Tensor x = call.input(0), scale = call.input(1), bias = call.optional_input(2);
  const Rows rows(call, x);
  const bool fuses = rows.fits(scale) && rows.fits(bias);
  const auto results = layer_norm(x, rows.shape, fuses ? scale : Tensor(), fuses ? bias : Tensor(),
                                  epsilon_of(call));
  call.set(fuses ? results[0] : affine(results[0], scale, bias));
  const DType stash = layers::float_type_named(call, "stash_type", DType::kFloat32);
  for (const int index : {1, 2}) {
    if (!call.wants(index)) continue;
    call.set(as_dtype(layers::starting_at(results[index], 0, x.rank()), stash), index);
  }
}

Tensor by_root_mean_square(const Call& call) {
  const Tensor x = call.input(0), scale = call.input(1);
  const Rows rows(call, x);
  if (rows.fits(scale) && scale.dtype() == x.dtype()) {
    return rms_norm(x, rows.shape, scale, epsilon_of(call))[0];
  }
  const Tensor y = rms_norm(x, rows.shape, {}, epsilon_of(call))[0];
  return affine(as_dtype(y, scale.dtype()), scale, {});
}

Tensor by_vector_norm(const Call& call) {
  const Tensor input = call.input(), x = layers::widened(input);
  const int64_t p = call.integer("p", 2), axis = existing_axis(x, call.integer("axis", -1));
  require(p == 1 || p == 2, "p must be 1 or 2, not {}", p);
  const Tensor total = sum(p == 1 ? abs(x) : square(x), {axis}, kKeepDim);
  const Tensor positive = where(equal(total, 0), 1, total);
  return as_dtype(x / (p == 1 ? positive : sqrt(positive)), input.dtype());
}

Tensor by_moments(const Call& call) {
  const Tensor input = call.input(), x = layers::widened(input);
  const Ints axes = call.integers("axes", Ints{0, 2, 3});
  const Tensor centered = x - mean(x, axes, kKeepDim);
  const Tensor deviation = sqrt(mean(square(centered), axes, kKeepDim));
  return as_dtype(centered / (deviation + call.real("epsilon", 1e-9)), input.dtype());
}

Tensor by_neighbours(const Call& call) {
  const int64_t size = call.integer("size");
  // An even window has its odd channel after the centre, and Sculler's has it before.
  const auto turned = [&](In x) { return size % 2 == 0 ? flip(x, {1}) : x; };
  return turned(local_response_norm(turned(call.input()), size, call.real("alpha", 1e-4),
                                    call.real("beta", 0.75), call.real("bias", 1)));
}

Tensor hardmax(In x, int64_t axis) {
  if (numel(x.shape()) == 0) return x;
  return cast(equal(argmax(x, axis, kKeepDim), lying_along(iota(x.dim(axis)), axis, x.rank())),
              x.dtype());
}

// Before opset 13, all the axes from `axis` on count as one.
template <Tensor (*kFunction)(In, int64_t)>
void along_axis(Call& call) {
  const Tensor x = call.input();
  const bool is_old = call.version() < 13;
  const int64_t axis = existing_axis(x, call.integer("axis", is_old ? 1 : -1));
  const bool flattens = is_old && axis < x.rank() - 1;
  call.set(flattens ? reshape(kFunction(flatten(x, axis), axis), x.shape()) : kFunction(x, axis));
}

void register_normalization(OperatorTable& table) {
  // The running statistics are not weights to train.
  table.add({"BatchNormalization", by_batch, Carried::kRefuses, {3, 4}});
  table.add({"InstanceNormalization", layers::giving(by_instance)});
  table.add({"GroupNormalization", layers::giving(by_group)});
  table.add({"LayerNormalization", by_layer});
  table.add({"RMSNormalization", layers::giving(by_root_mean_square)});
  table.add({"LpNormalization", layers::giving(by_vector_norm)});
  table.add({"MeanVarianceNormalization", layers::giving(by_moments)});
  table.add({"LRN", layers::giving(by_neighbours)});
  table.add({"Softmax", along_axis<softmax>});
  table.add({"LogSoftmax", along_axis<log_softmax>});
  table.add({"Hardmax", along_axis<hardmax>});
}

const OperatorFamily family(register_normalization);

}  // namespace
}  // namespace sculler::formats::onnx
