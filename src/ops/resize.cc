// Changing the spatial size of [batch, channels, ...]: interpolation, and moving pixels between
// channels and space.
#include "sculler/ops/resize.h"

#include <cmath>

#include "ops/rules.h"
#include "ops/window.h"
#include "sculler/ops/pooling.h"

namespace sculler {
namespace {

using In = const Tensor&;
using Mode = const std::string&;

// floor(length * factor), where the product is rounded to a double first.
Dim scaled_length(Dim length, double factor) {
  constexpr double kLargest = 0x1p53;
  require(factor > 0 && factor < kLargest, "scale_factor must be positive and finite, not {}",
          factor);
  if (length.is_int()) {
    const double product = static_cast<double>(length.value()) * factor;
    require(product < kLargest, "scale_factor {} makes the length {} too large", factor, length);
    return static_cast<int64_t>(product);
  }
  // Symbols take integer arithmetic, which agrees only where nothing is rounded.
  for (int64_t denominator = 1; denominator <= 1024; denominator *= 2) {
    const double numerator = factor * static_cast<double>(denominator);
    if (numerator == std::floor(numerator)) {
      return length * static_cast<int64_t>(numerator) / denominator;
    }
  }
  return Dim::fresh_symbol();
}

void check_resampling(const Dims& from, const Dims& to, const Floats& scale, Mode mode,
                      int64_t align_mode, bool antialias) {
  require(mode == "nearest" || mode == "linear" || mode == "cubic",
          "mode must be 'nearest', 'linear' or 'cubic', not '{}'", mode);
  require(mode != "nearest" || !antialias, "antialias does not apply to the mode 'nearest'");
  require(align_mode >= 0 && align_mode <= 2, "align_mode must be 0, 1 or 2, not {}", align_mode);
  require(scale.empty() || scale.size() == from.size(),
          "scale_factor {} must have an entry for each axis of the spatial size {}", scale, from);
  for (int i = 0; i < from.size(); ++i) {
    require(ensure_at_most(1, from[i]) && ensure_at_most(1, to[i]),
            "cannot resize {} to {}; every length must be positive", from, to);
  }
  for (const double factor : scale) {
    require(factor > 1.0 / INT32_MAX && factor < INT32_MAX, "scale_factor {} is out of range",
            scale);
  }
}

Spec resample_spec(In x, const Dims& size, const Floats& scale, Mode mode, bool /*align_corners*/,
                   int64_t align_mode, bool antialias) {
  const Dims shape = with_spatial_sizes(x, size);
  check_resampling(spatial_sizes(x), size, scale, mode, align_mode, antialias);
  if (mode != "nearest") require_dtype("x", x, kFloating | DType::kUInt8);
  return {shape, x.dtype()};
}

Spec resample_backward_spec(In grad, const Dims& size, const Floats& scale, Mode mode,
                            bool /*align_corners*/, int64_t align_mode, bool antialias) {
  const Dims shape = with_spatial_sizes(grad, size);
  check_resampling(size, spatial_sizes(grad), scale, mode, align_mode, antialias);
  return {shape, grad.dtype()};
}

Tensor interpolation(In x, const std::optional<Dims>& given_size,
                     const std::optional<Floats>& factor, Mode mode, bool align_corners,
                     int64_t align_mode, bool antialias, bool recompute_scale_factor) {
  require(given_size.has_value() != factor.has_value(), "give one of size and scale_factor");
  require(mode != "nearest" || !(align_corners || antialias),
          "align_corners and antialias do not apply to the mode 'nearest'");
  require(align_mode == 0 || align_mode == 1, "align_mode must be 0 or 1, not {}", align_mode);
  Dims size = given_size.value_or(spatial_sizes(x));
  Floats scale;
  if (factor) {
    scale = factor->size() == 1 ? Floats(size.size(), factor->front()) : *factor;
    require(scale.size() == size.size(),
            "scale_factor {} must hold one value, or one for each spatial axis of x {}", *factor,
            x.shape());
    for (int i = 0; i < size.size(); ++i) size[i] = scaled_length(size[i], scale[i]);
    if (recompute_scale_factor) scale.clear();
  }
  if (mode != "area") return resample(x, size, scale, mode, align_corners, align_mode, antialias);
  require(!antialias, "antialias does not apply to the mode 'area'");
  return adaptive_avg_pool(x, size);
}

void check_shuffle(In x, int64_t factor) {
  require_rank("x", x, 4);
  require(factor > 0, "the factor must be positive, not {}", factor);
}

Tensor channels_to_pixels(In x, int64_t factor) {
  check_shuffle(x, factor);
  const Dim n = x.dim(0), area = Dim(factor) * factor, h = x.dim(2), w = x.dim(3);
  require(unify(x.dim(1) % area, 0), "the channels of x {} must be a multiple of {} squared",
          x.shape(), factor);
  const Dim c = x.dim(1) / area;
  const Tensor cells = transpose(reshape(x, {n, c, factor, factor, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(cells, {n, c, h * factor, w * factor});
}

Tensor pixels_to_channels(In x, int64_t factor) {
  check_shuffle(x, factor);
  require(unify(x.dim(2) % factor, 0) && unify(x.dim(3) % factor, 0),
          "the height and the width of x {} must be multiples of {}", x.shape(), factor);
  const Dim n = x.dim(0), c = x.dim(1), h = x.dim(2) / factor, w = x.dim(3) / factor;
  const Tensor cells = transpose(reshape(x, {n, c, h, factor, w, factor}), {0, 1, 3, 5, 2, 4});
  return reshape(cells, {n, c * factor * factor, h, w});
}

void register_resizing(OpTable& ops) {
  // Positions step by 1 / `scale` where it is given, and otherwise by the ratio of the sizes.
  // `mode` is 'nearest', 'linear' or 'cubic', along every spatial axis. Two settings serve model
  // files: 'nearest' rounds positions with `align_corners`, and `align_mode` 2 is 0 but for an axis
  // with a lone output, which Paddle puts at the start.
  ops.add({.schema = "resample(Tensor x, size[] size, float[] scale, str mode, bool align_corners,"
                     " int align_mode, bool antialias) -> Tensor",
           .dtypes = kReal,
           .shape = resample_spec,
           .axes = per_plane_axes<1>,
           .grad = [](const Backward&, In g, In x, const Dims&, const Floats& scale, Mode mode,
                      bool align_corners, int64_t align_mode, bool antialias) {
             return resample_backward(g, spatial_sizes(x), scale, mode, align_corners, align_mode,
                                      antialias);
           }});
  // `size` is the spatial shape of the x that this is the gradient of.
  ops.add({.schema = "resample_backward(Tensor grad, size[] size, float[] scale, str mode,"
                     " bool align_corners, int align_mode, bool antialias) -> Tensor",
           .dtypes = kFloating,
           .shape = resample_backward_spec,
           .axes = per_plane_axes<1>,
           .grad = [](const Backward&, In g, In grad, const Dims&, const Floats& scale, Mode mode,
                      bool align_corners, int64_t align_mode, bool antialias) {
             return resample(g, spatial_sizes(grad), scale, mode, align_corners, align_mode,
                             antialias);
           }});
  // Takes the modes of `resample`, and 'area'.
  ops.add({.schema = "interpolate(Tensor x, size[]? size = None, float[]? scale_factor = None,"
                     " str mode = 'nearest', bool align_corners = False, int align_mode = 0,"
                     " bool antialias = False, bool recompute_scale_factor = False) -> Tensor",
           .dtypes = kReal,
           .decompose = interpolation,
           .keeps_half = true});

  ops.add({.schema = "pixel_shuffle(Tensor x, int upscale_factor) -> Tensor",
           .decompose = channels_to_pixels,
           .keeps_half = true});
  ops.add({.schema = "pixel_unshuffle(Tensor x, int downscale_factor) -> Tensor",
           .decompose = pixels_to_channels,
           .keeps_half = true});
}

const OpFamily family(register_resizing);

}  // namespace
}  // namespace sculler
