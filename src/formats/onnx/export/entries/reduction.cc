// Entries for reductions, scans and orders.
#include "formats/onnx/export/entry.h"
#include "ops/along.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;

// Computes in the result's dtype, as Sculler does with integers. The axes are an input from that
// opset.
template <int64_t kOpset>
Tensor write_reduction(NodeWriter& w, In given, const Ints& axis, bool keepdim) {
  Tensor x = as_dtype(given, w.spec().dtype);
  if (x.rank() == 0) return x;
  NodeDraft op = w.op({x});
  return op.integers_until(kOpset, "axes", normalize_axes(axis, x.rank()))
      .integer("keepdims", keepdim)
      .result();
}

// ONNX leaves the mean of nothing open.
Tensor write_mean(NodeWriter& w, In x, const Ints& axis, bool keepdim) {
  if (x.shape().contains(0) || !kFloating.contains(w.spec().dtype)) return {};
  return write_reduction<18>(w, x, axis, keepdim);
}

Tensor write_position(NodeWriter& w, In x, int64_t axis, bool keepdim) {
  if (x.rank() == 0) return zeros({}, DType::kInt64);
  return w.op({x}).integer("axis", existing_axis(x, axis)).integer("keepdims", keepdim).result();
}

Tensor write_cumsum(NodeWriter& w, In x, int64_t axis, bool reverse) {
  if (x.rank() == 0) return x;
  NodeDraft op = w.op({as_dtype(x, w.spec().dtype), w.size(existing_axis(x, axis))});
  return op.integer("reverse", reverse).result();
}

// Without the operator, each round doubles the reach of every partial product.
Tensor write_cumprod(NodeWriter& w, In given, int64_t axis) {
  Tensor x = as_dtype(given, w.spec().dtype);
  if (x.rank() == 0) return x;
  const Dim length = length_along(x, axis);
  if (w.has_opset(26) || !length.is_int()) {
    w.need_opset(26);
    return w.op({x, w.size(existing_axis(x, axis))}).result();
  }
  const Dims none(x.rank(), 0);
  for (int64_t reach = 1; reach < length.value(); reach *= 2)
    x = x * pad(x, with_size(none, axis, reach), with_size(none, axis, -reach), "constant", 1);
  return x;
}

TensorList write_topk(NodeWriter& w, In x, Dim k, int64_t axis, bool largest) {
  if (x.rank() == 0) return {x, zeros({}, DType::kInt64)};
  NodeDraft op = w.op({x, w.sizes({k})});
  return op.integer("axis", existing_axis(x, axis)).integer("largest", largest).results(w.specs());
}

// Counts by comparing each value with its whole row. NaN is the largest.
Tensor write_searchsorted(NodeWriter& /*w*/, In sequence, In values, bool right) {
  const Tensor rows = sequence.rank() > 1 ? unsqueeze(sequence, {-2}) : sequence;
  const Tensor each = unsqueeze(values, {-1});
  Tensor is_before = right ? rows <= each : rows < each;
  if (kFloating.contains(values.dtype()))
    is_before = is_before | (right ? isnan(each) : isnan(each) & ~isnan(rows));
  return sum(cast(is_before, DType::kInt64), {-1});
}

void register_reductions(NodeEntries& table) {
  table.add({.ops = "sum = ReduceSum", .write = write_reduction<13>});
  table.add({.ops = "prod = ReduceProd, amax = ReduceMax, amin = ReduceMin",
             .write = write_reduction<18>});
  table.add({.ops = "mean = ReduceMean", .write = write_mean});
  table.add({.ops = "argmax = ArgMax, argmin = ArgMin", .write = write_position});
  table.add({.ops = "cumsum = CumSum", .write = write_cumsum});
  table.add({.ops = "cumprod = CumProd", .write = write_cumprod});
  table.add({.ops = "topk = TopK", .write = write_topk});
  table.add({.ops = "searchsorted", .write = write_searchsorted});
}

const EntryFamily family(register_reductions);

}  // namespace
}  // namespace sculler::formats::onnx
