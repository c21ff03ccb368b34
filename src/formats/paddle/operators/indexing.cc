// Operators that read and write at positions that tensors hold.
#include "sculler/ops/indexing.h"

#include "formats/paddle/operators/operands.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::paddle {
namespace {

using namespace operands;

Tensor put_at_indices(const Call& call) {
  const Tensor x = call.input("x");
  const TensorList indices = call.inputs("indices");
  Tensor value = call.input("value");
  const bool accumulates = call.flag("accumulate", false);
  if (numel(value.shape()) == 1) value = reshaped(value, {});
  // One number under one mask needs no list of positions, whose length would depend on the data.
  if (value.rank() == 0 && !accumulates && indices.size() == 1 &&
      indices[0].dtype() == DType::kBool && indices[0].rank() <= x.rank()) {
    Dims shape = x.shape();
    for (int axis = indices[0].rank(); axis < x.rank(); ++axis) shape[axis] = 1;
    require_shape("the mask", indices[0], Dims(shape.begin(), shape.begin() + indices[0].rank()));
    return masked_fill(x, reshaped(indices[0], shape), value);
  }
  return index_put(x, indices, value, accumulates);
}

Tensor put_along(const Call& call) {
  const std::string reduce = call.text("Reduce", "assign");
  return put_along_axis(call.input("Input"), call.input("Index"), call.input("Value"),
                        call.integer("Axis"), reduce == "mul" ? "multiply" : reduce,
                        call.flag("Include_self", true), false);
}

// Row i of the result is row i of the candidate Ids[i].
Tensor multiplexed(const Call& call) {
  const Tensor ids = flatten(call.input("Ids"));
  return gather(stack(call.inputs("X")), {ids, iota(ids.dim(0))}, 0, false);
}

Tensor within_shard(const Call& call, const Tensor& x) {
  const int64_t shards = call.integer("nshards");
  require(shards > 0, "nshards must be positive, not {}", shards);
  const Dim size = ceil_div(call.integer("index_num"), shards);
  return where(equal(floor_divide(x, size), call.integer("shard_id")), remainder(x, size),
               call.integer("ignore_value", -1));
}

Tensor counted(const Call& call, const Tensor& x) {
  require_rank("X", x, 1);
  const Tensor least = filled({1}, call.size({"minlength"}, 0), DType::kInt64);
  const Dim bins = size_in(amax(concat({as_dtype(x, DType::kInt64) + 1, least})));
  Tensor weights = call.has_input("Weights") ? call.input("Weights") : ones({}, DType::kInt64);
  if (weights.rank() > 0 && weights.dtype() != DType::kFloat32)
    weights = as_dtype(weights, DType::kFloat64);
  return scatter(blank({bins}, weights.dtype()), {x}, weights, 0, "add", false);
}

void register_reading(OperatorTable& table) {
  table.add({"gather|index_select", "gather(X, Index, axis) -> Out; index_select(X, Index) -> Out",
             giving([](Call& call, const Tensor& x) {
               const int64_t axis = fixed_integer(call, {"Axis", "axis", "dim"}, 0);
               return index_select(x, call.input("Index"), axis);
             })});
  table.add({"gather_nd", "gather_nd(X, Index) -> Out", giving([](Call& call, const Tensor& x) {
               const Tensor index = call.input("Index");
               if (index.rank() > 0 && !index.dim(-1).is_int()) {
                 fail(ErrorKind::kCapture, "the last size of Index {} is free", index.shape());
               }
               return with_declared_rank(call, gather_nd(x, index));
             })});
  table.add(
      {"index_sample", "index_sample(X, Index) -> Out",
       giving([](Call& call, const Tensor& x) { return index_sample(x, call.input("Index")); })});
  table.add({"take_along_axis", "take_along_axis(Input, Index) -> Result with Axis = axis",
             giving(
                 [](Call& call) {
                   return take_along_axis(call.input("Input"), call.input("Index"),
                                          call.integer("Axis"), false);
                 },
                 "Result")});
  table.add(
      {"masked_select", "masked_select(X, Mask) -> Y",
       giving([](Call& call, const Tensor& x) { return masked_select(x, call.input("Mask")); },
              "Y")});
  table.add({"where_index", "nonzero(Condition) -> Out",
             giving([](Call& call) { return nonzero(call.input("Condition")); })});
  table.add({"multiplex", "multiplex(X, Ids) -> Out", giving(multiplexed)});
  table.add({"shard_index", "shard_index(X) -> Out", giving(within_shard)});
}

void register_writing(OperatorTable& table) {
  table.add({"scatter", "scatter(X, Ids, Updates) -> Out", giving([](Call& call, const Tensor& x) {
               return scatter_rows(x, call.input("Ids"), call.input("Updates"),
                                   call.flag("overwrite", true));
             })});
  table.add({"scatter_nd_add", "scatter_nd_add(X, Index, Updates) -> Out",
             giving([](Call& call, const Tensor& x) {
               return scatter_nd_add(x, call.input("Index"), call.input("Updates"));
             })});
  table.add(
      {"index_add", "index_add(X, Index, AddValue) -> Out", giving([](Call& call, const Tensor& x) {
         return index_add(x, call.input("Index"), call.integer("axis", 0), call.input("AddValue"));
       })});
  table.add({"index_put", "index_put(x, indices, value) -> out", giving(put_at_indices, "out")});
  table.add({"put_along_axis",
             "put_along_axis(Input, Index, Value) -> Result"
             " with Axis = axis, Reduce = reduce, Include_self = include_self",
             giving(put_along, "Result")});
  table.add({"", "masked_fill(X, Mask, Value) -> Out", giving([](Call& call, const Tensor& x) {
               return masked_fill(x, call.input("Mask"), call.input("Value"));
             })});
  table.add({"bincount", "bincount(X, Weights, minlength) -> Out", giving(counted)});
}

const OperatorFamily reading(register_reading);
const OperatorFamily writing(register_writing);

}  // namespace
}  // namespace sculler::formats::paddle
