// A tensor array as three tensors, which can pass through a graph's loops and branches whatever its
// length. Only exports use it: a model that runs here falls back to a list, which appends in place.
#pragma once

#include "formats/runnable.h"

namespace sculler::formats::paddle {

// Its elements have one rank and dtype.
class PackedArray {
 public:
  static bool is_in(const Held& held) { return held.is_sequence; }

  // An empty list takes its elements' type from `like`, a tensor or an array, of any region.
  explicit PackedArray(const Held& array, const Held& like = {});

  Held held() const;
  Dim length() const { return table_.dim(0); }
  Tensor at(Dim index) const;
  void write(Dim index, const Tensor& x);
  void keep(Dim start, Dim stop);
  void erase(Dim index);
  Tensor stacked(int64_t axis) const;
  Tensor concatenated(int64_t axis) const;
  // Each element's size along the axis; 1 if it has no such axis.
  Tensor sizes_along(int64_t axis) const;

 private:
  int rank() const { return pattern_.rank() - 1; }
  Dim offset_of(Dim index) const;
  // The largest sizes in those rows of the table.
  Dims shape_in(const Tensor& rows) const;

  Tensor values_;   // the elements, flattened and laid end to end
  Tensor table_;    // a row for each: its number of values, then its shape
  Tensor pattern_;  // empty; after its first axis, a fixed positive size is that of every element
};

}  // namespace sculler::formats::paddle
