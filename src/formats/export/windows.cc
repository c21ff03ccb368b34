#include "formats/export/windows.h"

#include <cmath>

#include "ops/along.h"
#include "sculler/ops/linalg.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats {

Tensor padded(const Tensor& x, const Dims& pairs, const Scalar& value) {
  Dims before = {0, 0}, after = {0, 0};
  for (int i = 0; i < pairs.size(); ++i) (i % 2 == 0 ? before : after).push_back(pairs[i]);
  return pad(x, before, after, "constant", value);
}

Tensor convolve_transposed(
    const Tensor& x, const Tensor& weight, Spec spec, const Ints& stride, const Dims& padding,
    const Ints& dilation,
    FunctionRef<Tensor(const Ints& pairs, const Ints& extra, const Spec&)> write) {
  const Dims size(spec.shape.begin() + 2, spec.shape.end());
  const bool is_fixed = all_ints(padding);
  const Ints pairs = is_fixed ? to_ints(padding) : Ints(padding.size());
  Ints extra;
  for (int i = 0; i < size.size(); ++i) {
    const Dim least = (x.dim(i + 2) - 1) * stride[i] + (weight.dim(i + 2) - 1) * dilation[i] + 1 -
                      pairs[2 * i] - pairs[2 * i + 1];
    const Dim rest = size[i] - least;
    extra.push_back(is_fixed && rest.is_int() ? rest.value() : stride[i] - 1);
    spec.shape[i + 2] = least + extra.back();
  }
  Tensor y = write(pairs, extra, spec);
  for (int i = 0; i < size.size(); ++i)
    y = narrow(y, i + 2, is_fixed ? 0 : padding[2 * i], size[i]);
  return y;
}

Tensor winners(const Tensor& x, const Pool& pool, const Spec& spec,
               FunctionRef<Tensor(const Tensor&)> places_in) {
  const Dims& shape = spec.shape;
  const Tensor wide = padded(x, pool.covering_pairs(x, shape), -INFINITY);
  const bool gives_taps = spec.dtype == DType::kUInt8;
  Tensor rest = cast(places_in(wide), DType::kInt64);
  Tensor found = zeros({}, DType::kInt64), is_inside = rest >= 0;
  Dim step = 1;
  for (int i = pool.kernel.size() - 1; i >= 0; --i) {
    const Tensor at = remainder(rest, wide.dim(i + 2)), own = at - pool.pairs[2 * i];
    const Tensor start = lying_along(iota(shape[i + 2]) * pool.stride[i], i + 2, x.rank());
    found = found + (gives_taps ? at - start : own) * step;
    is_inside = is_inside & (own >= 0) & (own < x.dim(i + 2));
    rest = floor_divide(rest, wide.dim(i + 2));
    step = step * (gives_taps ? pool.kernel[i] : x.dim(i + 2));
  }
  return where(is_inside, found, gives_taps ? kNoTap : -1);
}

Tensor along_each_axis(Tensor x, FunctionRef<Tensor(int axis)> matrix_for) {
  for (int axis = 2; axis < x.rank(); ++axis)
    x = swap_axes(matmul(swap_axes(x, axis, -1), matrix_for(axis - 2)), axis, -1);
  return x;
}

Tensor matrix_of(Dim length, DType dtype, FunctionRef<Tensor(const Tensor&)> op) {
  return select(op(unsqueeze(eye(length, length, dtype), {0})), 0, 0);
}

Tensor resample_by_matrices(OpWriter& w, const Tensor& x, const Dims& size, const Resampling& how) {
  require(all_ints(size) && all_ints(spatial_sizes(x)),
          "antialiasing, and the cubic mode on a volume, need fixed sizes");
  return along_each_axis(x, [&](int i) {
    const Tensor matrix = [&] {
      const Tracing paused(nullptr);
      return matrix_of(x.dim(i + 2), x.dtype(),
                       [&](const Tensor& line) { return how.along(line, i, size[i]); });
    }();
    return w.constant(matrix);
  });
}

bool follows_from_scale(const Tensor& x, const Dims& size, const Floats& scale) {
  for (int i = 0; i < scale.size(); ++i) {
    const Dim from = x.dim(i + 2);
    if (!size[i].is_int()) continue;
    if (!from.is_int()) return false;
    const float product = static_cast<float>(from.value()) * static_cast<float>(scale[i]);
    if (static_cast<int64_t>(product) != size[i].value()) return false;
  }
  return !scale.empty();
}

}  // namespace sculler::formats
