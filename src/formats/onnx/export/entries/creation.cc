// Entries for tensors made from sizes, numbers and chance. A runtime draws from its own generator.
#include "formats/onnx/export/entry.h"
#include "ops/along.h"
#include "sculler/ops/random.h"
#include "sculler/ops/sorting.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;

Tensor filled(NodeWriter& w, const Dims& shape, const Scalar& value, DType dtype) {
  const Tensor element = Tensor::from_scalar(value, dtype).alias({1}, {1});
  return w.op("ConstantOfShape", {w.sizes(shape)}).tensor("value", element).result({shape, dtype});
}

Tensor write_full(NodeWriter& w, const Dims& shape, const Scalar& value, DType dtype) {
  if (value.is_symbolic()) return broadcast(w.number(value, dtype, false), shape);
  return filled(w, shape, value, dtype == DType::kBFloat16 ? DType::kFloat32 : dtype);
}

// `name` and `other` are the two settings of the distribution.
Tensor draw(NodeWriter& w, std::string_view name, double value, std::string_view other,
            double other_value) {
  const Spec spec = {w.spec().shape,
                     w.spec().dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32};
  return w.op({zeros(spec.shape, spec.dtype)})
      .real(name, value)
      .real(other, other_value)
      .result(spec);
}

Tensor write_integers(NodeWriter& /*w*/, In key, const Dims& shape, int64_t low, int64_t high) {
  const double count = static_cast<double>(high) - static_cast<double>(low);
  require(count <= 0x1p53, "ONNX draws only floats, which cannot tell all of {} to {} apart", low,
          high);
  const Tensor steps = floor(random_uniform(key, shape, 0, 1, DType::kFloat64) * count);
  return minimum(cast(steps, DType::kInt64) + low, high - 1);
}

// A race, in which each class arrives after an exponential wait at the rate of its weight.
Tensor write_multinomial(NodeWriter& /*w*/, In x, In key, Dim samples, bool replacement) {
  const auto speeds = [&](In weights, const Dims& shape) {
    const Tensor waits = -log(random_uniform(key, shape, 0, 1, DType::kFloat64));
    return where(weights > 0, cast(weights, DType::kFloat64) / abs(waits), -1);
  };
  if (!replacement) return topk(speeds(x, x.shape()), samples)[1];
  const Tensor rows = unsqueeze(x, {-2});
  return argmax(speeds(rows, with_size(rows.shape(), -2, samples)), -1);
}

void register_creation(NodeEntries& table) {
  table.add({.ops = "full", .write = write_full});
  table.add({.ops = "iota = Range", .write = [](NodeWriter& w, Dim count) {
               return w.op({w.size(0), w.size(count), w.size(1)}).result();
             }});
  // ONNX has no way to raise.
  table.add({.ops = "check_that", .dtypes = DType::kBool, .write = [](NodeWriter&, In condition) {
               return condition;
             }});

  // No constant, or the draws would be made once, here.
  table.add({.ops = "random_key, random_state",
             .write = [](NodeWriter& w) { return filled(w, w.spec().shape, 0, DType::kInt64); }});
  table.add({.ops = "random_uniform = RandomUniformLike",
             .write = [](NodeWriter& w, In, const Dims&, double low, double high) {
               return draw(w, "low", low, "high", high);
             }});
  table.add({.ops = "random_normal = RandomNormalLike",
             .write = [](NodeWriter& w, In, const Dims&, double mean, double deviation) {
               return draw(w, "mean", mean, "scale", deviation);
             }});
  table.add({.ops = "random_integers", .write = write_integers});
  table.add({.ops = "multinomial", .write = write_multinomial});
}

const EntryFamily family(register_creation);

}  // namespace
}  // namespace sculler::formats::onnx
