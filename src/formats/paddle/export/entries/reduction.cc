// Entries for reductions, scans and orders.
#include "formats/paddle/export/entry.h"
#include "ops/along.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/sorting.h"

namespace sculler::formats::paddle {
namespace {

using In = const Tensor&;
using Type = Attribute::Type;

// Computes in the result's dtype, as Sculler does with integers.
Tensor write_reduction(Writer& w, In given, const Ints& axis, bool keepdim) {
  Tensor x = as_dtype(given, w.spec().dtype);
  if (x.rank() == 0) return x;
  const Ints axes = normalize_axes(axis, x.rank());
  Draft op = w.op();
  op.input("X", x).flag("keep_dim|keepdim", keepdim);
  const std::string type = op.operation().type;
  if (w.is_pir() && x.dtype() == DType::kBool) {
    op.integers("axis", axes, Type::kInt64);
  } else {
    op.sizes("dim", to_dims(axes));
  }
  if (!w.is_pir() || type == "prod") op.flag("reduce_all", false);
  if (type == "sum") op.dtype("dtype", x.dtype());
  return op.result();
}

Tensor write_position(Writer& w, In x, int64_t axis, bool keepdim) {
  if (x.rank() == 0) return zeros({}, DType::kInt64);
  Draft op = w.op();
  op.input("X", x).scalar("axis", existing_axis(x, axis), DType::kInt64).flag("keepdims", keepdim);
  return op.flag("flatten", false).dtype("dtype", DType::kInt64).result();
}

Tensor write_cumsum(Writer& w, In x, int64_t axis, bool reverse) {
  if (x.rank() == 0) return x;
  Draft op = w.op();
  op.input("X", as_dtype(x, w.spec().dtype)).scalar("axis", existing_axis(x, axis), DType::kInt32);
  return op.flag("flatten", false).flag("exclusive", false).flag("reverse", reverse).result();
}

Tensor write_cumprod(Writer& w, In x, int64_t axis) {
  if (x.rank() == 0) return x;
  Draft op = w.op();
  op.input("X", as_dtype(x, w.spec().dtype)).integer("dim", existing_axis(x, axis));
  return op.flag("|exclusive", false).flag("|reverse", false).result();
}

TensorList write_topk(Writer& w, In x, Dim k, int64_t axis, bool largest) {
  if (x.rank() == 0) return {x, zeros({}, DType::kInt64)};
  Draft op = w.op();
  op.input("X", x).scalar("k", k, DType::kInt32, "K").integer("axis", existing_axis(x, axis));
  op.flag("largest", largest).flag("sorted", true);
  return op.results({{"Out", w.spec(0)}, {"Indices", w.spec(1)}});
}

template <int kResult>
Tensor write_sort(Writer& w, In x, int64_t axis, bool descending) {
  if (x.rank() == 0) return {};
  Draft op = w.op("argsort");
  op.input("X", x).integer("axis", existing_axis(x, axis));
  op.flag("descending", descending).flag("|stable", true);
  return op.results({{"Out", Spec::of(x)}, {"Indices", {x.shape(), DType::kInt64}}})[kResult];
}

Tensor write_searchsorted(Writer& w, In sequence, In values, bool right) {
  if (values.rank() == 0) return reshape(searchsorted(sequence, flatten(values), right), {});
  Draft op = w.op();
  op.input("SortedSequence", sequence).input("Values", values);
  return op.flag("out_int32", false).flag("right", right).result();
}

void register_reductions(EntryTable& table) {
  table.add({.ops = "sum = reduce_sum|sum, prod = reduce_prod|prod, mean = reduce_mean|mean,"
                    "amax = reduce_max|max, amin = reduce_min|min",
             .write = write_reduction});
  table.add({.ops = "any = reduce_any|any, all = reduce_all|all",
             .dtypes = kMovable,
             .write = write_reduction});
  table.add({.ops = "argmax = arg_max|argmax, argmin = arg_min|argmin", .write = write_position});
  table.add({.ops = "cumsum", .write = write_cumsum});
  table.add({.ops = "cumprod", .write = write_cumprod});
  table.add({.ops = "topk = top_k_v2|topk", .write = write_topk});
  table.add({.ops = "sort", .write = write_sort<0>});
  table.add({.ops = "argsort", .write = write_sort<1>});
  table.add({.ops = "searchsorted", .write = write_searchsorted});
}

const EntryFamily family(register_reductions);

}  // namespace
}  // namespace sculler::formats::paddle
