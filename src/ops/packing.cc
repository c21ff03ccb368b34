// Weights rearranged for a device's kernels, once, and the ops that read them. Only the compiler
// inserts these. A packed tensor is opaque, and its readers take the plain weight too: they mean
// the same as the plain ops, and fall back on it where the packing does not suit the call.
#include "sculler/ops/packing.h"

#include "ops/rules.h"
#include "sculler/ops/convolution.h"
#include "sculler/ops/linalg.h"

namespace sculler {
namespace {

// Room for the layout of any instruction set.
constexpr int64_t kHeaderSize = 16, kWidestVector = 16, kWidestPanel = 64, kOddPanel = 24;
constexpr int64_t kWinogradPoints = 36, kWinogradSpareRows = 2;

Dim padded_outputs(Dim outputs) {
  require(outputs.is_int(), "the number of outputs must be fixed, not {}", outputs);
  const int64_t unit = outputs.value() > kWidestPanel ? kWidestPanel : kWidestVector;
  const auto padded = [&](int64_t multiple) {
    return (ceil_div(outputs, multiple) * multiple).value();
  };
  return unit == kWidestPanel ? std::max(padded(unit), padded(kOddPanel)) : padded(unit);
}

Dim packed_size(const Tensor& weight, const std::string& form, int64_t groups) {
  require(groups == 1 || (groups > 1 && form == "rows"), "the form '{}' cannot have {} groups",
          form, groups);
  if (form == "columns") {
    require_rank("weight", weight, 2);
    return weight.dim(0) * padded_outputs(weight.dim(1));
  }
  require(form == "rows" || form == "taps" || form == "winograd",
          "form must be 'columns', 'rows', 'taps' or 'winograd', not '{}'", form);
  require(weight.rank() >= 2, "weight {} must have at least two axes", weight.shape());
  if (form == "taps") return numel(weight.shape());
  const Dims inputs(weight.shape().begin() + 1, weight.shape().end());
  if (form == "rows") {
    require(unify(weight.dim(0) % groups, 0), "the rows of weight {} do not make {} groups",
            weight.shape(), groups);
    return numel(inputs) * padded_outputs(weight.dim(0) / groups) * groups;
  }
  require_shape("weight", weight, {weight.dim(0), weight.dim(1), 3, 3});
  return (weight.dim(1) + kWinogradSpareRows) * padded_outputs(weight.dim(0)) * kWinogradPoints;
}

void check_packed(const Tensor& x, const Tensor& packed) {
  require_same_dtype("x", x, "packed", packed);
  require_rank("packed", packed, 1);
}

Specs packed_matmul_spec(const Tensor& packed, const Tensor& x, const Tensor& weight,
                         const Tensor& bias, bool transpose_x, bool transpose_y) {
  check_packed(x, packed);
  require_rank("weight", weight, 2);
  require_same_dtype("x", x, "bias", bias);
  require_shape("bias", bias, {weight.dim(transpose_y ? 0 : 1)});
  static const Op& matmul = op_table().at("matmul");
  return matmul.shape(ValueList{x, weight, transpose_x, transpose_y});
}

Specs packed_conv_spec(Args args) {
  check_packed(args[1].as<Tensor>(), args[0].as<Tensor>());
  static const Op& conv = op_table().at("conv");
  return conv.shape(args.subspan(1));
}

void register_packing(OpTable& ops) {
  // The form says where the outputs are. "columns": a matrix [inputs, outputs]. "rows": a matrix or
  // filters, [outputs, inputs...]. "taps": depthwise filters. "winograd": 3x3 filters, to be
  // transformed.
  ops.add({.schema = "pack_weight(Tensor weight, str form, int groups = 1) -> Tensor",
           .dtypes = DType::kFloat32,
           .shape =
               [](const Tensor& weight, const std::string& form, int64_t groups) {
                 return Spec{{packed_size(weight, form, groups) + kHeaderSize}, weight.dtype()};
               },
           .differentiable_results = 0});
  ops.add({.schema = "packed_matmul(Tensor packed, Tensor x, Tensor weight, Tensor? bias = None,"
                     " bool transpose_x = False, bool transpose_y = False) -> Tensor",
           .dtypes = kFloating,
           .shape = packed_matmul_spec,
           .decompose = [](const Tensor& /*packed*/, const Tensor& x, const Tensor& weight,
                           const Tensor& bias, bool transpose_x, bool transpose_y) {
             const Tensor product = matmul(x, weight, transpose_x, transpose_y);
             return bias.defined() ? product + bias : product;
           }});
  ops.add({.schema = "packed_conv(Tensor packed, Tensor x, Tensor weight, Tensor? bias,"
                     " int[] stride, size[] padding, int[] dilation, int groups = 1) -> Tensor",
           .dtypes = kFloating,
           .shape = packed_conv_spec,
           .decompose = [](const Tensor& /*packed*/, const Tensor& x, const Tensor& weight,
                           const Tensor& bias, const Ints& stride, const Dims& padding,
                           const Ints& dilation, int64_t groups) {
             return conv(x, weight, bias, stride, padding, dilation, groups);
           }});
}

const OpFamily family(register_packing);

}  // namespace
}  // namespace sculler
