// Entries for reading and writing at positions that tensors hold.
#include "sculler/ops/indexing.h"

#include "formats/export/indexed.h"
#include "formats/paddle/export/entry.h"
#include "ops/along.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::paddle {
namespace {

using In = const Tensor&;
using Type = Attribute::Type;

Tensor take(Writer& w, In x, In list, int64_t axis) {
  Draft op = w.op("gather");
  op.input("X", x).input("Index", list).scalar("axis", axis, DType::kInt32);
  return op.result("Out", {with_size(x.shape(), axis, list.dim(0)), x.dtype()});
}

Tensor write_gather(Writer& w, In x, const TensorList& indices, int64_t axis, bool wraps) {
  const Indexed indexed(x, indices, axis, wraps);
  if (indices.size() == 1)
    return reshape(take(w, x, flatten(indexed.index(0)), indexed.first()), w.spec().shape);
  return indexed.selection_from_rows(take(w, indexed.as_rows(x), indexed.row_numbers(), 0));
}

Tensor write_scatter(Writer& w, In x, const TensorList& indices, In updates, int64_t axis,
                     const std::string& reduce, bool wraps) {
  const Indexed indexed(x, indices, axis, wraps);
  if (indexed.count() == 0) return x;
  const Tensor rows = indexed.as_rows(x), numbers = indexed.row_numbers();
  const bool adds = reduce == "add";
  Draft op = w.op(adds ? "scatter_nd_add" : "scatter");
  op.input("X", rows).input(adds ? "Index" : "Ids", adds ? unsqueeze(numbers, {1}) : numbers);
  op.input("Updates", indexed.selection_as_rows(updates));
  if (!adds) op.flag("overwrite", true);
  return indexed.from_rows(op.result("Out", Spec::of(rows)));
}

Tensor write_scatter_reduce(Writer& w, In x, const TensorList& indices, In updates, int64_t axis,
                            const std::string& reduce) {
  const Indexed indexed(x, indices, axis, true);
  if (indexed.count() == 0) return x;
  const Tensor rows = indexed.as_rows(x), values = indexed.selection_as_rows(updates);
  Draft op = w.op("put_along_axis");
  op.input("Input", rows);
  op.input("Index", broadcast(unsqueeze(indexed.row_numbers(), {1}), values.shape()));
  op.input("Value", values).integer("Axis|axis", 0).flag("Include_self|include_self", true);
  op.text("Reduce|reduce", reduce == "multiply" ? "mul" : reduce);
  return indexed.from_rows(op.result("Result", Spec::of(rows)));
}

Tensor write_nonzero(Writer& w, In x) {
  require(x.rank() > 0, "Paddle needs a tensor with an axis");
  return w.op().input("Condition", x).result();
}

Tensor write_repeat_indices(Writer& w, In counts) {
  Draft op = w.op("repeat_interleave|repeat_interleave_with_tensor_index");
  op.input("X", iota(counts.dim(0))).input("RepeatsTensor", counts);
  return op.integer("Repeats|", 0).integer("dim|axis", 0).result();
}

Tensor write_embedding(Writer& w, In weight, In ids, std::optional<int64_t> padding) {
  if (!kFloating.contains(weight.dtype()) || !weight.dim(0).is_int() || ids.rank() == 0) return {};
  const int64_t row = padding ? *padding + (*padding < 0 ? weight.size(0) : 0) : -1;
  Draft op = w.op();
  op.input("Ids", ids.dtype() == DType::kInt32 ? ids : as_dtype(ids, DType::kInt64));
  op.input("W", weight).integer("padding_idx", row, Type::kInt64);
  return op.flag("is_sparse|sparse", false).result();
}

Tensor write_one_hot(Writer& w, In x, Dim classes) {
  Draft op = w.op();
  op.input("X", x).scalar("depth", classes, DType::kInt32, "depth_tensor");
  return op.result("Out", {w.spec().shape, DType::kFloat32});
}

void register_indexing(EntryTable& table) {
  table.add({.ops = "gather", .write = write_gather});
  table.add({.ops = "scatter", .write = write_scatter});
  table.add({.ops = "scatter_reduce", .write = write_scatter_reduce});
  table.add({.ops = "nonzero = where_index|nonzero", .dtypes = kMovable, .write = write_nonzero});
  table.add({.ops = "repeat_indices", .write = write_repeat_indices});
  table.add({.ops = "embedding = lookup_table_v2|embedding", .write = write_embedding});
  table.add({.ops = "one_hot = one_hot_v2|one_hot", .write = write_one_hot});
}

const EntryFamily family(register_indexing);

}  // namespace
}  // namespace sculler::formats::paddle
