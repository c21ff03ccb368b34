// Operators that reduce or scan along axes, and norms.
#include <cmath>

#include "formats/paddle/operators/operands.h"
#include "formats/paddle/program.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/scan.h"

namespace sculler::formats::paddle {
namespace {

using namespace operands;
using Reduction = Tensor (*)(const Tensor&, const Ints&, bool);

Tensor reduced(const Call& call, const Tensor& x, Reduction reduce) {
  const Ints axes = call.flag("reduce_all", false)
                        ? Ints()
                        : fixed_integers(call, {"AxisTensor", "AxisTensorList", "dim", "axis"});
  const bool keeps = call.flag("keep_dim", call.flag("keepdim", false));
  return with_declared_rank(call, reduce(x, axes, keeps));
}

Tensor summed(const Call& call, const Tensor& x) {
  const bool is_integral = kIntegral.contains(x.dtype());
  // Whether integers are widened depends on Paddle's version, so on what the file declares.
  const Variable* declared = call.is_pir() ? nullptr : call.declared_output("Out");
  const DType widened =
      declared != nullptr && declared->dtype == x.dtype() && x.dtype() != DType::kBool
          ? x.dtype()
          : DType::kInt64;
  const DType dtype = call.dtype("out_dtype", is_integral ? widened : x.dtype());
  const Tensor terms = is_integral && dtype == DType::kInt64 ? x : as_dtype(x, dtype);
  return as_dtype(reduced(call, terms, sum), dtype);
}

Tensor euclidean(const Tensor& x, const Ints& axes, bool keeps) {
  return sqrt(sum(square(kComplex.contains(x.dtype()) ? abs(x) : x), axes, keeps));
}

Tensor vector_norm(const Tensor& x, double order, const Ints& axes, bool keeps) {
  if (order == 2) return euclidean(x, axes, keeps);
  if (order == 1) return sum(abs(x), axes, keeps);
  if (order == 0) return sum(cast(not_equal(x, 0), real_dtype(x.dtype())), axes, keeps);
  if (std::isinf(order)) return (order > 0 ? amax : amin)(abs(x), axes, keeps);
  return pow(sum(pow(abs(x), order), axes, keeps), 1 / order);
}

Tensor p_norm(const Call& call, const Tensor& x) {
  const Ints axes = call.flag("asvector", false) ? Ints() : Ints{call.integer("axis", -1)};
  return with_declared_rank(
      call, vector_norm(x, call.real("porder", 2), axes, call.flag("keepdim", false)));
}

void normalize(Call& call) {
  const Tensor x = call.input("X");
  const Tensor length =
      sqrt(sum(square(x), {call.integer("axis", 1)}, kKeepDim) + call.real("epsilon", 1e-10));
  call.set("Out", x / length);
  call.set("Norm", length);
}

Tensor extreme_position(const Call& call, const Tensor& x) {
  const auto find = call.type().ends_with("max") ? argmax : argmin;
  const bool keeps = call.flag("keepdims", false);
  const Tensor position = call.flag("flatten", false)
                              ? reshape(find(flatten(x), 0, false), Dims(keeps ? x.rank() : 0, 1))
                              : find(x, fixed_integer(call, {"axis"}, 0), keeps);
  return with_declared_rank(call, as_dtype(position, call.dtype("dtype", DType::kInt64)));
}

// With "exclusive", each element gets what came before it, and the first gets `neutral`.
Tensor scan_operand(const Call& call, const Tensor& x, int64_t axis, int neutral) {
  if (!call.flag("exclusive", false)) return x;
  if (x.rank() == 0) return full({}, neutral, x.dtype());
  const int64_t shift = call.flag("reverse", false) ? -1 : 1;
  const Dims none(x.rank(), 0);
  return pad(x, with_size(none, axis, shift), with_size(none, axis, -shift), "constant", neutral);
}

Tensor running_sum(const Call& call, const Tensor& x) {
  const bool flattens = call.flag("flatten", false);
  const int64_t axis = flattens ? 0 : fixed_integer(call, {"axis"}, -1);
  const Tensor terms = scan_operand(call, flattens ? flatten(x) : x, axis, 0);
  return as_dtype(cumsum(terms, axis, call.flag("reverse", false)), x.dtype());
}

Tensor running_product(const Call& call, const Tensor& x) {
  const int64_t axis = call.integer("dim");
  const Tensor factors = scan_operand(call, x, axis, 1);
  if (!call.flag("reverse", false)) return cumprod(factors, axis);
  return flip(cumprod(flip(factors, {axis}), axis), {axis});
}

void register_reductions(OperatorTable& table) {
  // `keeps_dtype` is for those whose ops widen integers, which Paddle's do not.
  const auto add_reduction = [&](std::string_view desc, std::string_view pir, Reduction reduce,
                                 bool keeps_dtype = false) {
    table.add({desc, pir.empty() ? "" : format("{}(X, axis) -> Out", pir),
               giving([=](Call& call, const Tensor& x) {
                 const Tensor result = reduced(call, x, reduce);
                 return keeps_dtype ? as_dtype(result, x.dtype()) : result;
               })});
  };
  table.add({"reduce_sum", "sum(X, axis) -> Out with out_dtype = dtype", giving(summed)});
  add_reduction("reduce_mean|mean", "mean|mean_all", mean, true);
  add_reduction("reduce_prod", "prod", prod, true);
  add_reduction("reduce_max|reduce_amax", "max|amax", amax);
  add_reduction("reduce_min|reduce_amin", "min|amin", amin);
  add_reduction("reduce_any", "any", any);
  add_reduction("reduce_all", "all", all);
  add_reduction("logsumexp", "logsumexp", logsumexp);
  add_reduction("frobenius_norm", "frobenius_norm", euclidean);
  table.add({"arg_max|arg_min", "argmax|argmin(X, axis) -> Out", giving(extreme_position)});
  table.add({"cumsum", "cumsum(X, axis) -> Out", giving(running_sum)});
  table.add({"cumprod", "cumprod(X) -> Out", giving(running_product)});

  table.add({"p_norm", "p_norm(X) -> Out", giving(p_norm)});
  table.add({"norm", "norm(X) -> Out, Norm", normalize});
  table.add({"l1_norm", "l1_norm(X) -> Out", giving([](Call& call, const Tensor& x) {
               return with_declared_rank(call, sum(abs(x)));
             })});
  table.add({"squared_l2_norm", "squared_l2_norm(X) -> Out",
             giving([](Call&, const Tensor& x) { return reshape(sum(square(x)), {1}); })});
  table.add({"dist", "dist(X, Y) -> Out", giving([](Call& call, const Tensor& x) {
               return with_declared_rank(
                   call, vector_norm(x - call.input("Y"), call.real("p", 2), {}, false));
             })});
  table.add({"clip_by_norm", "clip_by_norm(X) -> Out", giving([](Call& call, const Tensor& x) {
               const double most = call.real("max_norm");
               return x * (most / maximum(euclidean(x, {}, false), most));
             })});
}

const OperatorFamily family(register_reductions);

}  // namespace
}  // namespace sculler::formats::paddle
