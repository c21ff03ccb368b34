// Entries for reading and writing at positions that tensors hold.
#include "sculler/ops/indexing.h"

#include "formats/export/indexed.h"
#include "formats/onnx/export/entry.h"
#include "ops/modes.h"
#include "sculler/ops/scan.h"
#include "sculler/ops/sorting.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;

Tensor as_index(In x) { return x.dtype() == DType::kInt32 ? x : as_dtype(x, DType::kInt64); }

Tensor write_gather(NodeWriter& w, In x, const TensorList& indices, int64_t axis, bool wraps) {
  if (indices.size() == 1)
    return w.op({x, as_index(indices[0])}).integer("axis", existing_axis(x, axis)).result();
  const Indexed indexed(x, indices, axis, wraps);
  return indexed.selection_from_rows(gather(indexed.as_rows(x), {indexed.row_numbers()}));
}

Tensor write_take_along_axis(NodeWriter& w, In x, In indices, int64_t axis) {
  if (x.rank() == 0 || with_size(x.shape(), axis, 0) != with_size(indices.shape(), axis, 0))
    return {};
  return w.op({x, as_index(indices)}).integer("axis", existing_axis(x, axis)).result();
}

Tensor scattered(NodeWriter& w, In x, const TensorList& indices, In updates, int64_t axis,
                 const std::string& reduce, bool wraps) {
  const Indexed indexed(x, indices, axis, wraps);
  if (indexed.count() == 0) return x;
  const Tensor rows = indexed.as_rows(x), values = indexed.selection_as_rows(updates);
  const Tensor places = broadcast(unsqueeze(indexed.row_numbers(), {1}), values.shape());
  NodeDraft op = w.op("ScatterElements", {rows, places, values});
  const ReduceMode mode = reduce_mode(reduce);
  if (mode == ReduceMode::kAdd || mode == ReduceMode::kMultiply) {
    w.need_opset(16);
    op.text("reduction", mode == ReduceMode::kAdd ? "add" : "mul");
  } else if (mode != ReduceMode::kAssign) {
    w.need_opset(18);
    op.text("reduction", mode == ReduceMode::kMax ? "max" : "min");
  }
  return indexed.from_rows(op.result(Spec::of(rows)));
}

Tensor write_nonzero(NodeWriter& w, In x) {
  require(x.rank() > 0, "ONNX needs a tensor with an axis");
  const Spec columns = {{x.rank(), w.spec().shape[0]}, DType::kInt64};
  return swap_axes(w.op({as_dtype(x, DType::kBool)}).result(columns), 0, 1);
}

Tensor write_repeat_indices(NodeWriter& w, In given) {
  const Tensor counts = as_dtype(given, DType::kInt64);
  const Dim total = w.spec().shape[0];
  w.define_size(total, sum(counts));
  return searchsorted(cumsum(counts, 0), iota(total), true);
}

void register_indexing(NodeEntries& table) {
  table.add({.ops = "gather = Gather", .dtypes = kMovableElements, .write = write_gather});
  table.add({.ops = "take_along_axis = GatherElements",
             .dtypes = kMovableElements,
             .write = write_take_along_axis});
  table.add({.ops = "scatter", .write = scattered});
  table.add({.ops = "scatter_reduce",
             .write = [](NodeWriter& w, In x, const TensorList& indices, In updates, int64_t axis,
                         const std::string& reduce) {
               return scattered(w, x, indices, updates, axis, reduce, true);
             }});
  table.add({.ops = "nonzero = NonZero", .dtypes = kReal, .write = write_nonzero});
  table.add({.ops = "repeat_indices", .write = write_repeat_indices});
}

const EntryFamily family(register_indexing);

}  // namespace
}  // namespace sculler::formats::onnx
