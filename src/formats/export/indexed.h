// Gathers and scatters along several axes, as those of a matrix's rows.
#pragma once

#include "ops/along.h"

namespace sculler::formats {

// The axes of x that a gather or a scatter indexes. Operators want them as one axis in front, and
// not all take a negative index.
class Indexed {
 public:
  Indexed(const Tensor& x, const TensorList& indices, int64_t axis, bool wraps)
      : first_(existing_axis(x, axis)), shape_(x.shape()) {
    for (const Tensor& given : indices) {
      const Tensor index = as_dtype(given, DType::kInt64);
      const Dim size = shape_[first_ + indices_.size()];
      indices_.push_back(wraps ? where(index < 0, index + size, index) : index);
      positions_ = broadcast_shapes(positions_, index.shape());
    }
  }

  int64_t first() const { return first_; }
  const Tensor& index(int i) const { return indices_[i]; }
  Dim count() const { return numel(positions_); }

  // [indexed elements, the others], from x or from a tensor like what the indices select.
  Tensor as_rows(const Tensor& x) const { return fold(x, indices_.size()); }
  Tensor selection_as_rows(const Tensor& values) const {
    return fold(broadcast(values, with_middle(positions_)), positions_.size());
  }
  Tensor from_rows(const Tensor& rows) const {
    const Dim* indexed = shape_.begin() + first_;
    return unfold(rows, {indexed, indexed + indices_.size()});
  }
  Tensor selection_from_rows(const Tensor& rows) const { return unfold(rows, positions_); }

  // The row for each position.
  Tensor row_numbers() const {
    Tensor rows = indices_[0];
    for (int i = 1; i < indices_.size(); ++i) rows = rows * shape_[first_ + i] + indices_[i];
    return flatten(broadcast(rows, positions_));
  }

 private:
  Dims with_middle(const Dims& middle) const {
    Dims shape(shape_.begin(), shape_.begin() + first_);
    shape.append(middle.begin(), middle.end());
    shape.append(shape_.begin() + first_ + indices_.size(), shape_.end());
    return shape;
  }

  Dim before() const { return numel({shape_.begin(), shape_.begin() + first_}); }
  Dim after() const { return numel({shape_.begin() + first_ + indices_.size(), shape_.end()}); }

  Tensor fold(const Tensor& x, int axes) const {
    const Dim* middle = x.shape().begin() + first_;
    const Dim rows = numel({middle, middle + axes});
    const Tensor moved = first_ == 0 ? x : swap_axes(reshape(x, {before(), rows, after()}), 0, 1);
    return reshape(moved, {rows, before() * after()});
  }

  Tensor unfold(const Tensor& rows, const Dims& middle) const {
    const Tensor moved =
        first_ == 0 ? rows : swap_axes(reshape(rows, {rows.dim(0), before(), after()}), 0, 1);
    return reshape(moved, with_middle(middle));
  }

  int64_t first_;
  Dims shape_;
  TensorList indices_;
  Dims positions_;
};

}  // namespace sculler::formats
