// What formats share in writing convolution, pooling and resizing.
#pragma once

#include "formats/export/op_writer.h"
#include "ops/window.h"
#include "sculler/ops/resize.h"

namespace sculler::formats {

struct Pool {
  Pool(const Tensor& x, const Ints& given_kernel, const Ints& given_stride, const Ints& padding,
       bool same, bool ceil_mode)
      : is_same(same), ceils(ceil_mode) {
    for (const WindowAxis& axis :
         make_window(spatial_sizes(x), given_kernel, given_stride, padding, same)) {
      kernel.push_back(axis.kernel);
      stride.push_back(axis.stride);
      pairs.push_back(axis.before);
      pairs.push_back(axis.after);
    }
  }
  explicit Pool(const Dims& output_size)
      : kernel(output_size),
        stride(output_size.size(), 1),
        pairs(2 * output_size.size(), 0),
        is_adaptive(true) {}

  bool is_even() const {
    for (int i = 0; i < pairs.size(); i += 2) {
      if (pairs[i] != pairs[i + 1]) return false;
    }
    return true;
  }

  // The padding with which windows that all fit give that shape.
  Dims covering_pairs(const Tensor& x, const Dims& shape) const {
    Dims covering = pairs;
    for (int i = 0; i < kernel.size(); ++i) {
      const Dim reach = (shape[i + 2] - 1) * stride[i] + kernel[i];
      covering[2 * i + 1] = max(reach - x.dim(i + 2) - pairs[2 * i], 0);
    }
    return covering;
  }

  Dims kernel;
  Ints stride;
  Dims pairs;
  bool is_same = false;
  bool ceils = false;
  bool is_adaptive = false;
};

// The align_mode that is 0, except that a lone output reads the start of its axis.
constexpr int64_t kLoneAtStart = 2;

struct Resampling {
  const Floats& scale;
  const std::string& mode;
  bool align_corners;
  int64_t align_mode;
  bool antialias;

  Tensor along(const Tensor& line, int axis, Dim size) const {
    return resample(line, {size}, scale.empty() ? scale : Floats{scale[axis]}, mode, align_corners,
                    align_mode, antialias);
  }
};

// `pairs` has what to add before and after on each spatial axis.
Tensor padded(const Tensor& x, const Dims& pairs, const Scalar& value = 0);

// `write` gets the fixed padding, the output padding and the spec of the operator's result. What
// only a run can tell of the padding or the size is cut from the largest result.
Tensor convolve_transposed(
    const Tensor& x, const Tensor& weight, Spec spec, const Ints& stride, const Dims& padding,
    const Ints& dilation,
    FunctionRef<Tensor(const Ints& pairs, const Ints& extra, const Spec&)> write);

// Where each maximum was, in the form that max_pool gives, which has this spec. `places_in` pools
// a tensor that needs no padding, and gives the flat positions of the maxima.
Tensor winners(const Tensor& x, const Pool& pool, const Spec& spec,
               FunctionRef<Tensor(const Tensor&)> places_in);

// Multiplies each spatial axis by a matrix [its size, its new size].
Tensor along_each_axis(Tensor x, FunctionRef<Tensor(int axis)> matrix_for);

// The matrix of a linear op over one spatial axis of this length.
Tensor matrix_of(Dim length, DType dtype, FunctionRef<Tensor(const Tensor&)> op);

// For what a format has no operator for. The weights are worked out here.
Tensor resample_by_matrices(OpWriter& w, const Tensor& x, const Dims& size, const Resampling& how);

// Whether a runtime, which multiplies in float32, gets the fixed ones of these sizes from the
// scale.
bool follows_from_scale(const Tensor& x, const Dims& size, const Floats& scale);

}  // namespace sculler::formats
