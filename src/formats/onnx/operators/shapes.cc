// Operators that read a shape, or give the same elements another one.
#include <algorithm>

#include "formats/onnx/operators/operands.h"
#include "ops/slice_range.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx {
namespace {

using namespace operands;

void give_shape(Call& call) {
  const Dims shape = call.input().shape();
  const SliceRange part(shape.size(), call.integer("start", 0), call.integer("end", shape.size()),
                        1);
  const Dim* first = shape.begin() + part.first.value();
  call.set(tensor_of_sizes(Dims(first, first + part.count.value()), DType::kInt64));
}

void give_size(Call& call) {
  call.set(reshape(tensor_of_sizes({numel(call.input().shape())}, DType::kInt64), {}));
}

Tensor with_shape(Of call, In x) {
  Dims shape = call.sizes_in(1);
  if (call.flag("allowzero", false)) return reshaped(x, shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) {
      require(axis < x.rank(), "the 0 in the shape {} copies an axis that data {} lacks", shape,
              x.shape());
      shape[axis] = x.dim(axis);
    } else if (!shape[axis].is_int() && axis < x.rank() && shape[axis] != x.dim(axis)) {
      // The graph is not for runs in which this size is 0 and so copies another.
      ensure_at_most(min(x.dim(axis), 1), shape[axis]);
    }
  }
  return reshaped(x, shape);
}

Tensor as_matrix(Of call, In x) {
  const int64_t axis = call.integer("axis", 1);
  if (axis < -x.rank() || axis > x.rank())
    fail(ErrorKind::kOutOfRange, "axis {} is out of range for the input {}", axis, x.shape());
  const Dim* cut = (axis < 0 ? x.shape().end() : x.shape().begin()) + axis;
  return reshaped(x, {numel(Dims(x.shape().begin(), cut)), numel(Dims(cut, x.shape().end()))});
}

Tensor squeezed(Of call, In x) {
  const std::optional<Ints> given = call.integers_or_input("axes", 1);
  if (!given) return squeeze(x);
  const Ints axes = named_axes(given, x);
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.contains(axis)) {
      require(unify(x.dim(axis), 1), "axis {} of data {} does not have size 1", axis, x.shape());
    } else {
      shape.push_back(x.dim(axis));
    }
  }
  return reshaped(x, shape);
}

Tensor unsqueezed(Of call, In x) {
  const std::optional<Ints> axes = call.integers_or_input("axes", 1);
  require(axes.has_value(), "the axes are missing");
  require(x.rank() + axes->size() <= kMaxRank, "a tensor has at most {} axes", kMaxRank);
  if (axes->empty()) return x;
  Dims shape = x.shape();
  for (const int64_t axis : normalize_axes(*axes, x.rank() + axes->size())) shape.insert(axis, 1);
  return reshape(x, shape);
}

Tensor transposed(Of call, In x) {
  Ints reversed = normalize_axes({}, x.rank());
  std::ranges::reverse(reversed);
  return transpose(x, call.integers("perm", reversed));
}

Tensor expanded(Of call, In x) {
  const Dims sizes = call.sizes_in(1);
  for (const Dim size : sizes)
    require(ensure_at_most(0, size), "the shape {} must not hold a negative size", sizes);
  const Dims shape = broadcast_shapes(sizes, x.shape());
  return shape == x.shape() ? x : broadcast(x, shape);
}

Tensor tiled(Of call, In x) {
  const Dims repeats = call.sizes_in(1);
  require(repeats.size() == x.rank(), "repeats {} must have an entry for each axis of the input {}",
          repeats, x.shape());
  return tile(x, repeats);
}

Tensor joined(Of call, In x) {
  require_one_type(call, 0, call.input_count());
  const int64_t axis = existing_axis(x, call.integer("axis"));
  return call.input_count() == 1 ? x : concat(call.inputs(), axis);
}

Dims sections_of(Of call, Dim length) {
  const int count = call.output_count();
  require(count > 0, "it has no outputs");
  Dims sections = call.has_input(1) ? call.sizes_in(1) : to_dims(call.integers("split", Ints()));
  if (!sections.empty()) {
    require(!call.has("num_outputs"), "it takes split or num_outputs, not both");
    require(sections.size() == count && !sections.contains(-1),
            "split {} must hold a size for each of the {} outputs", sections, count);
    return sections;
  }
  require(call.integer("num_outputs", count) == count, "num_outputs must be {}, as many as it has",
          count);
  require(call.version() >= 18 || unify(length % count, 0),
          "a size of {} does not divide into {} equal parts", length, count);
  const Dim size = call.version() >= 18 ? ceil_div(length, count) : length / count;
  sections.resize(count, size);
  sections.back() = length - size * (count - 1);
  require(ensure_at_most(0, sections.back()), "a size of {} is too small for {} parts", length,
          count);
  return sections;
}

void cut(Call& call) {
  const Tensor x = call.input();
  const int64_t axis = existing_axis(x, call.integer("axis", 0));
  const TensorList parts = split(x, sections_of(call, x.dim(axis)), axis);
  for (int i = 0; i < parts.size(); ++i) call.set(parts[i], i, call.element());
}

int64_t block_size(Of call, In x) {
  require_rank("the input", x, 4);
  const int64_t size = call.integer("blocksize");
  require(size > 0, "blocksize must be positive, not {}", size);
  return size;
}

// Whether a block's place, rather than the channel, is the outer part of the depth.
bool has_place_first(Of call) { return choice_of(call, "mode", {"DCR", "CRD"}) == 0; }

Tensor depth_to_space(Of call, In x) {
  const Dim b = block_size(call, x);
  const Dim n = x.dim(0), c = x.dim(1) / (b * b), h = x.dim(2), w = x.dim(3);
  require(unify(c * b * b, x.dim(1)), "the channels of {} do not make blocks of {} by {}",
          x.shape(), b, b);
  const Tensor blocks = has_place_first(call)
                            ? transpose(reshape(x, {n, b, b, c, h, w}), {0, 3, 4, 1, 5, 2})
                            : transpose(reshape(x, {n, c, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {n, c, h * b, w * b});
}

Tensor space_to_depth(Of call, In x) {
  const Dim b = block_size(call, x);
  const Dim n = x.dim(0), c = x.dim(1), h = x.dim(2) / b, w = x.dim(3) / b;
  require(unify(h * b, x.dim(2)) && unify(w * b, x.dim(3)),
          "the height and width of {} must be multiples of {}", x.shape(), b);
  const Ints order = has_place_first(call) ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  return reshape(transpose(reshape(x, {n, c, h, b, w, b}), order), {n, c * b * b, h, w});
}

void register_shapes(OperatorTable& table) {
  const auto add = [&](std::string_view type, Tensor (*function)(Of, In)) {
    add_function(table, type, function, Carried::kHandles);
  };
  table.add({"Shape", give_shape, Carried::kHandles});
  table.add({"Size", give_size, Carried::kHandles});
  add("Reshape", with_shape);
  add("Flatten", as_matrix);
  add("Squeeze", squeezed);
  add("Unsqueeze", unsqueezed);
  add("Transpose", transposed);
  add("Expand", expanded);
  add("Tile", tiled);
  add("Concat", joined);
  table.add({"Split", cut, Carried::kHandles});
  add("DepthToSpace", depth_to_space);
  add("SpaceToDepth", space_to_depth);
}

const OperatorFamily family(register_shapes);

}  // namespace
}  // namespace sculler::formats::onnx
