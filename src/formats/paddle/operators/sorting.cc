// Operators that order elements.
#include "sculler/ops/sorting.h"

#include "formats/paddle/operators/operands.h"

namespace sculler::formats::paddle {
namespace {

using namespace operands;

void set_with_indices(Call& call, const std::array<Tensor, 2>& results) {
  call.set("Out", with_declared_rank(call, results[0]));
  call.set("Indices", with_declared_rank(call, results[1], "Indices"));
}

// With "sorted" false any order will do, so the sorted one does.
void largest(Call& call) {
  set_with_indices(call, topk(call.input("X"), call.size({"K", "k"}, 1), call.integer("axis", -1),
                              call.flag("largest", true)));
}

void sorted(Call& call) {
  const Tensor x = call.input("X");
  const int64_t axis = call.integer("axis", -1);
  set_with_indices(call, topk(x, length_along(x, axis), axis, call.flag("descending", false)));
}

// X and the axis to compare its slices along. Without "axis", its elements are compared.
std::pair<Tensor, int64_t> slices_of(const Call& call) {
  const Tensor x = call.input("X");
  if (fixed_integers(call, {"axis"}).empty()) return {flatten(x), 0};
  return {x, fixed_integer(call, {"axis"}, 0)};
}

void set_positions(Call& call, Call::Name output, const Tensor& positions) {
  if (call.wants(output)) call.set(output, as_dtype(positions, call.dtype("dtype", DType::kInt64)));
}

void distinct(Call& call) {
  const auto [x, axis] = slices_of(call);
  // Paddle 1 keeps the order in which the values first occur.
  const auto [values, first, inverse, counts] =
      distinct_slices(x, axis, call.flag("is_sorted", false));
  call.set("Out", values);
  set_positions(call, "Indices", first);
  set_positions(call, "Index", inverse);
  set_positions(call, call.type() == "unique" ? "Counts" : "Count", counts);
}

void distinct_neighbours(Call& call) {
  const auto [x, axis] = slices_of(call);
  const auto [values, inverse, counts] = unique_consecutive(x, axis);
  call.set("Out", values);
  set_positions(call, "Index", inverse);
  set_positions(call, "Counts", counts);
}

void register_sorting(OperatorTable& table) {
  table.add({"top_k|top_k_v2", "topk(X, k) -> Out, Indices", largest});
  table.add({"argsort", "argsort(X) -> Out, Indices", sorted});
  table.add({"kthvalue", "kthvalue(X) -> Out, Indices", [](Call& call) {
               set_with_indices(
                   call, kthvalue(call.input("X"), call.integer("k", 1), call.integer("axis", -1),
                                  call.flag("keepdim", false)));
             }});
  table.add({"unique|unique_with_counts", "unique(X) -> Out, Indices, Index, Counts", distinct});
  table.add(
      {"unique_consecutive", "unique_consecutive(X) -> Out, Index, Counts", distinct_neighbours});
  table.add({"searchsorted", "searchsorted(SortedSequence, Values) -> Out", giving([](Call& call) {
               const Tensor places = searchsorted(call.input("SortedSequence"),
                                                  call.input("Values"), call.flag("right", false));
               return call.flag("out_int32", false) ? cast(places, DType::kInt32) : places;
             })});
}

const OperatorFamily family(register_sorting);

}  // namespace
}  // namespace sculler::formats::paddle
