// Operators that reshape, join, cut, repeat and rearrange.
#include "sculler/ops/manipulation.h"

#include <algorithm>

#include "formats/paddle/import/frame.h"
#include "formats/paddle/operators/operands.h"
#include "ops/tracer.h"
#include "sculler/ops/indexing.h"

namespace sculler::formats::paddle {
namespace {

using namespace operands;

// The input "Shape", if a graph knows none of its sizes. A symbol cannot be negative, so the graph
// itself must then work out what a -1 stands for.
Tensor opaque_shape(const Call& call) {
  if (current_tracer() == nullptr || call.inputs("Shape").size() != 1) return {};
  const Tensor shape = call.input("Shape");
  if (shape.rank() != 1 || !shape.dim(0).is_int() || shape.size(0) > kMaxRank) return {};
  if (shape.dim(0) == 0 || known_sizes(shape)) return {};
  for (const Tensor& size : unbind(shape)) {
    if (known_sizes(size)) return {};
  }
  return as_dtype(shape, DType::kInt64);
}

Dim count_without_zeros(const Dims& shape) {
  Dim count = 1;
  for (const Dim size : shape) count = size == 0 || size == -1 ? count : count * size;
  return count;
}

// A 0 copies the size of X.
Dims reshape_target(const Call& call, const Tensor& x) {
  if (const Tensor given = call.has_input("ShapeTensor") ? Tensor() : opaque_shape(call);
      given.defined()) {
    Dims own = x.shape();
    own.resize(given.size(0), 0);
    const Tensor copied = where(equal(given, 0), tensor_of_sizes(own, DType::kInt64), given);
    const Tensor rest = floor_divide(numel(x.shape()), maximum(abs(prod(copied)), 1));
    return current_tracer()->sizes_in(where(equal(copied, -1), rest, copied));
  }
  const Dims given = call.sizes({"ShapeTensor", "Shape", "shape"});
  Dims shape = given;
  for (int axis = 0; axis < std::min(shape.size(), x.rank()); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.dim(axis);
  }
  if (!x.shape().contains(0)) return shape;
  // Of an empty X, a 0 may mean 0, and a -1 beside it stands for what the other axes leave.
  if (given.contains(0) && (call.is_pir() || !shape.contains(0))) shape = given;
  if (shape.contains(0) && shape.contains(-1))
    *std::ranges::find(shape, Dim(-1)) =
        count_without_zeros(x.shape()) / count_without_zeros(shape);
  return shape;
}

// A free size that is named is 1, as Paddle assumed when it declared the result.
Tensor squeezed(const Call& call, const Tensor& x) {
  Ints axes;
  for (const int64_t axis : fixed_integers(call, {"axes"})) {
    axes.push_back(normalize_axis(axis, x.rank()));
  }
  if (axes.empty()) return with_declared_rank(call, squeeze(x));
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes.contains(axis) || !unify(x.dim(axis), 1)) shape.push_back(x.dim(axis));
  }
  return with_declared_rank(call, reshaped(x, shape));
}

Tensor as_matrix(const Call& call, const Tensor& x) {
  int64_t axis = call.integer("axis", 1);
  require(axis >= -x.rank() && axis <= x.rank(), "axis {} cannot cut the shape {}", axis,
          x.shape());
  if (axis < 0) axis += x.rank();
  const Dim* cut = x.shape().begin() + axis;
  return reshape(x, {numel(Dims(x.shape().begin(), cut)), numel(Dims(cut, x.shape().end()))});
}

// Lists of sizes mix int32 and int64.
TensorList in_one_dtype(TensorList parts) {
  require(!parts.empty(), "X must hold at least one tensor");
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) dtype = promote(dtype, part.dtype());
  for (Tensor& part : parts) part = as_dtype(part, dtype);
  return parts;
}

Tensor joined(const Call& call) {
  const TensorList given = in_one_dtype(call.inputs("X"));
  const int64_t axis = fixed_integer(call, {"AxisTensor", "axis"}, 0);
  TensorList parts;
  for (const Tensor& part : given) {
    if (!part.shape().contains(0)) parts.push_back(part);
  }
  if (parts.empty()) parts = given;
  return parts.size() == 1 ? parts[0] : concat(parts, axis);
}

void cut(Call& call) {
  const Tensor x = call.input("X");
  const int64_t axis = fixed_integer(call, {"AxisTensor", "axis"}, 0);
  const int64_t count = call.integer("num", 0);
  if (count <= 0)
    return call.set_all("Out", split(x, call.sizes({"SectionsTensorList", "sections"}), axis));
  require(count == call.output_count("Out"), "num is {}, but there are {} outputs", count,
          call.output_count("Out"));
  call.set_all("Out", chunk(x, count, axis));
}

void take_apart(Call& call, Call::Name output) {
  const Tensor x = call.input("X");
  const int64_t axis = existing_axis(x, call.integer("axis", 0));
  const int count = call.output_count(output);
  require(unify(x.dim(axis), count), "axis {} of X {} does not give {} outputs", axis, x.shape(),
          count);
  TensorList layers;
  for (int i = 0; i < count; ++i)
    layers.push_back(with_declared_rank(call, select(x, axis, i), output));
  call.set_all(output, layers);
}

Tensor expanded_to(const Tensor& x, const Dims& shape) {
  return x.shape() == shape ? x : expand(x, shape);
}

Tensor expanded(const Call& call, const Tensor& x) {
  const Tensor given = opaque_shape(call);
  if (!given.defined())
    return expanded_to(x, call.sizes({"Shape", "expand_shapes_tensor", "shape"}));
  Dims own = x.shape();
  while (own.size() < given.size(0)) own.insert(0, 1);
  const Tensor sizes = where(given < 0, tensor_of_sizes(own, DType::kInt64), given);
  return expand(x, current_tracer()->sizes_in(sizes));
}

// Paddle 1's expand_as repeats each axis a whole number of times.
Tensor tiled_as(const Call& call, const Tensor& x) {
  const Tensor target = call.input("target_tensor");
  require_rank("target_tensor", target, x.rank());
  Dims counts;
  for (int axis = 0; axis < x.rank(); ++axis)
    counts.push_back(target.dim(axis) / max(x.dim(axis), 1));
  return reshaped(tile(x, counts), target.shape());
}

Tensor repeated(const Call& call, const Tensor& x) {
  const int64_t axis = call.integer("dim", 0);
  const Tensor counts = call.optional_input("RepeatsTensor");
  if (!counts.defined()) return repeat_interleave(x, call.integer("Repeats"), axis);
  if (numel(counts.shape()) == 1) return repeat_interleave(x, call.size({"RepeatsTensor"}), axis);
  return repeat_by_counts(x, counts, axis);
}

Tensor rolled(const Call& call, const Tensor& x) {
  const Ints axes = fixed_integers(call, {"axis", "dims"});
  Dims lengths;
  for (const int64_t axis : axes) lengths.push_back(length_along(x, axis));
  if (axes.empty()) lengths.push_back(numel(x.shape()));
  const Call::Name slot = call.has_input("ShiftsTensor") ? "ShiftsTensor" : "shifts";
  if (current_tracer() == nullptr || call.inputs(slot).size() != 1 ||
      known_sizes(call.input(slot))) {
    return roll(x, call.sizes({slot}), axes);
  }
  // A symbol cannot be negative, so the graph wraps the shifts around.
  const Tensor periods = maximum(tensor_of_sizes(lengths, DType::kInt64), 1);
  return roll(x, current_tracer()->sizes_in(remainder(call.input(slot), periods)), axes);
}

Tensor triangle(const Call& call, const Tensor& x) {
  const bool is_lower = call.flag("lower", call.type() != "triu");
  return (is_lower ? tril : triu)(x, call.integer("diagonal", 0));
}

Tensor diagonal_of(const Call& call) {
  return diagonal(call.input("Input"), call.integer("offset", 0), call.integer("axis1", 0),
                  call.integer("axis2", 1));
}

void register_reshaping(OperatorTable& table) {
  table.add(
      {"reshape|reshape2", "reshape(X, Shape) -> Out",
       giving([](Call& call, const Tensor& x) { return reshaped(x, reshape_target(call, x)); })});
  table.add({"squeeze|squeeze2", "squeeze(X, axes) -> Out", giving(squeezed)});
  table.add(
      {"unsqueeze|unsqueeze2", "unsqueeze(X, axes) -> Out", giving([](Call& call, const Tensor& x) {
         return unsqueeze(x, fixed_integers(call, {"AxesTensorList", "AxesTensor", "axes"}));
       })});
  table.add({"flatten|flatten2", "", giving(as_matrix)});
  table.add(
      {"flatten_contiguous_range", "flatten(X) -> Out", giving([](Call& call, const Tensor& x) {
         return flatten(x, call.integer("start_axis", 1), call.integer("stop_axis", 1));
       })});
  table.add(
      {"transpose|transpose2", "transpose(X) -> Out with axis = perm",
       giving([](Call& call, const Tensor& x) { return transpose(x, call.integers("axis")); })});
}

void register_joining(OperatorTable& table) {
  table.add({"concat", "concat(X, axis) -> Out", giving(joined)});
  table.add({"stack", "stack(X) -> Y",
             giving(
                 [](Call& call) {
                   return stack(in_one_dtype(call.inputs("X")), call.integer("axis", 0));
                 },
                 "Y")});
  table.add({"split", "split(X, sections, axis) -> Out; split_with_num(X, axis) -> Out", cut});
  table.add({"unstack", "unstack(X) -> Y", [](Call& call) { take_apart(call, "Y"); }});
  table.add({"unbind", "unbind(X) -> Out", [](Call& call) { take_apart(call, "Out"); }});
}

void register_repeating(OperatorTable& table) {
  table.add({"expand_v2", "expand(X, Shape) -> Out", giving(expanded)});
  table.add({"expand_as_v2", "expand_as(X, Y) -> Out", giving([](Call& call, const Tensor& x) {
               for (const Call::Name slot : {"Y", "target_tensor"}) {
                 if (call.has_input(slot)) return expanded_to(x, call.input(slot).shape());
               }
               return expanded_to(x, call.sizes({"target_shape"}));
             })});
  table.add({"expand_as", "", giving(tiled_as)});
  table.add({"tile|expand", "tile(X, repeat_times) -> Out", giving([](Call& call, const Tensor& x) {
               return tile(x, call.sizes({"RepeatTimes", "repeat_times_tensor", "repeat_times",
                                          "ExpandTimes", "expand_times_tensor", "expand_times"}));
             })});
  table.add({"broadcast_tensors", "broadcast_tensors(X) -> Out",
             [](Call& call) { call.set_all("Out", broadcast_tensors(call.inputs("X"))); }});
  table.add({"repeat_interleave",
             "repeat_interleave(X) -> Out with Repeats = repeats, dim = axis;"
             "repeat_interleave_with_tensor_index(X, RepeatsTensor) -> Out with dim = axis",
             giving(repeated)});
}

void register_rearranging(OperatorTable& table) {
  table.add(
      {"flip|reverse", "flip|reverse(X, axis) -> Out", giving([](Call& call, const Tensor& x) {
         return flip(x, fixed_integers(call, {"axis", "dims"}));
       })});
  table.add({"roll", "roll(X, shifts) -> Out", giving(rolled)});
  table.add({"tril_triu", "tril|triu(X) -> Out", giving(triangle)});
  table.add({"diagonal", "diagonal(Input) -> Out", giving(diagonal_of)});
  table.add({"trace", "trace(Input) -> Out", giving([](Call& call) {
               const Tensor line = diagonal_of(call);
               return with_declared_rank(call, as_dtype(sum(line, {-1}), line.dtype()));
             })});
  table.add({"diag_v2", "diag(X) -> Out", giving([](Call& call, const Tensor& x) {
               const int64_t offset = call.integer("offset", 0);
               if (x.rank() == 2) return diagonal(x, offset);
               return diag_embed(flatten(x), offset, -2, -1, call.scalar("padding_value", 0));
             })});
  table.add({"diag", "", giving([](Call& call) { return diag_embed(call.input("Diagonal")); })});
  table.add({"diag_embed", "diag_embed(Input) -> Out", giving([](Call& call) {
               return diag_embed(call.input("Input"), call.integer("offset", 0),
                                 call.integer("dim1", -2), call.integer("dim2", -1));
             })});
}

const OperatorFamily reshaping(register_reshaping);
const OperatorFamily joining(register_joining);
const OperatorFamily repeating(register_repeating);
const OperatorFamily rearranging(register_rearranging);

}  // namespace
}  // namespace sculler::formats::paddle
