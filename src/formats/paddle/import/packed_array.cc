#include "formats/paddle/import/packed_array.h"

#include "ops/along.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/scan.h"
#include "sculler/ops/tracing.h"

namespace sculler::formats::paddle {
namespace {

Dim size_in(const Tensor& count) { return sized_by(count).dim(0); }

Dims pattern_of(Dims shape) {
  for (Dim& size : shape) size = size.is_int() ? size : 0;
  shape.insert(0, 0);
  return shape;
}

Tensor spliced(const Tensor& x, Dim start, Dim stop, const Tensor& part) {
  return concat({slice(x, 0, 0, start), part, slice(x, 0, stop)});
}

}  // namespace

PackedArray::PackedArray(const Held& array, const Held& like) {
  const TensorList tensors = usable(array).tensors;
  if (is_in(array)) {
    values_ = tensors[0];
    table_ = tensors[1];
    pattern_ = tensors[2];
    return;
  }
  const Held& source = tensors.empty() ? like : array;
  require(!source.tensors.empty(), "the array is empty");
  const Tensor& last = source.tensors.back();
  const Dims shape =
      is_in(source) ? Dims(last.shape().begin() + 1, last.shape().end()) : last.shape();
  values_ = zeros({0}, last.dtype());
  table_ = zeros({0, shape.size() + 1}, DType::kInt64);
  pattern_ = zeros(pattern_of(shape), last.dtype());
  for (const Tensor& x : tensors) write(length(), x);
}

Held PackedArray::held() const {
  return {.tensors = {values_, table_, pattern_}, .is_set = true, .is_sequence = true};
}

Dim PackedArray::offset_of(Dim index) const {
  return index == 0 ? 0 : size_in(sum(slice(select(table_, 1, 0), 0, 0, index)));
}

Dims PackedArray::shape_in(const Tensor& rows) const {
  const Tensor largest = amax(pad(rows, {1, 0}, {0, 0}), {0});
  Dims shape;
  for (int axis = 1; axis <= rank(); ++axis) {
    const Dim size = pattern_.dim(axis);
    shape.push_back(size.is_int() && size != 0 ? size : size_in(select(largest, 0, axis)));
  }
  return shape;
}

Tensor PackedArray::at(Dim index) const {
  // Unlike a slice, a gather fails on a position that is out of range.
  const Dims shape = shape_in(gather(table_, {tensor_of_sizes({index}, DType::kInt64)}));
  return reshape(gather(values_, {iota(numel(shape)) + offset_of(index)}, 0, false), shape);
}

void PackedArray::write(Dim index, const Tensor& x) {
  if (x.rank() != rank() || x.dtype() != values_.dtype()) {
    fail(ErrorKind::kCapture,
         "a tensor array whose length depends on a branch or a loop cannot hold both {} and {} "
         "tensors of rank {}",
         x, values_.dtype(), rank());
  }
  Dims entry = x.shape(), pattern = pattern_of(x.shape());
  entry.insert(0, numel(x.shape()));
  const Tensor row = unsqueeze(tensor_of_sizes(entry, DType::kInt64), {0});
  const Tensor flat = reshape(x, {entry[0]});
  if (index == length()) {
    values_ = concat({values_, flat});
    table_ = concat({table_, row});
  } else {
    values_ = spliced(values_, offset_of(index), offset_of(index + 1), flat);
    table_ = spliced(pad(table_, {0, 0}, {max(index - length(), 0), 0}), index, index + 1, row);
  }
  for (int axis = 1; axis < pattern.size(); ++axis) {
    if (pattern[axis] != pattern_.dim(axis)) pattern[axis] = 0;
  }
  pattern_ = zeros(pattern, x.dtype());
}

void PackedArray::keep(Dim start, Dim stop) {
  values_ = slice(values_, 0, offset_of(start), offset_of(stop));
  table_ = slice(table_, 0, start, stop);
}

void PackedArray::erase(Dim index) {
  values_ = spliced(values_, offset_of(index), offset_of(index + 1), slice(values_, 0, 0, 0));
  table_ = spliced(table_, index, index + 1, slice(table_, 0, 0, 0));
}

Tensor PackedArray::sizes_along(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) return ones({length()}, DType::kInt64);
  return select(table_, 1, normalize_axis(axis, rank()) + 1);
}

Tensor PackedArray::stacked(int64_t axis) const {
  Dims shape = shape_in(table_);
  shape.insert(0, length());
  Ints order;
  for (int i = 1; i <= rank(); ++i) order.push_back(i);
  order.insert(normalize_axis(axis, rank() + 1), 0);
  return transpose(reshape(values_, shape), order);
}

Tensor PackedArray::concatenated(int64_t axis) const {
  require(rank() > 0, "0-D tensors cannot be concatenated");
  axis = normalize_axis(axis, rank());
  const Tensor lengths = sizes_along(axis);
  Dims shape = shape_in(table_);
  if (axis == 0) return reshape(values_, with_size(shape, 0, size_in(sum(lengths))));
  // Each element is [outer, its length] runs of `inner` values.
  const Dim outer = numel(Dims(shape.begin(), shape.begin() + axis));
  const Dim inner = numel(Dims(shape.begin() + axis + 1, shape.end()));
  const Tensor owners = repeat_indices(lengths);
  shape[axis] = owners.dim(0);
  const Tensor starts = gather(cumsum(lengths, 0) - lengths, {owners});
  const Tensor runs = starts * (outer - 1) + iota(shape[axis]) +
                      unsqueeze(iota(outer), {1}) * gather(lengths, {owners});
  return reshape(gather(reshape(values_, {outer * shape[axis], inner}), {runs}, 0, false), shape);
}

}  // namespace sculler::formats::paddle
