// Pooling and unpooling.
#include "sculler/ops/pooling.h"

#include <cmath>

#include "formats/paddle/operators/layers.h"
#include "ops/window.h"

namespace sculler::formats::paddle::layers {
namespace {

// The result's spatial sizes, where those define the windows. Otherwise empty.
Dims adaptive_sizes(const Call& call, const Tensor& x) {
  if (call.flag("global_pooling", false)) return Dims(spatial_sizes(x).size(), 1);
  if (!call.flag("adaptive", false)) return {};
  const Dims sizes = call.sizes({"ksize"});
  require(!sizes.empty(), "ksize must not be empty");
  return sizes.size() == 1 ? Dims(spatial_sizes(x).size(), sizes[0]) : sizes;
}

struct Windows {
  Windows(const Call& call, const Tensor& x)
      : kernel(call.integers("ksize")),
        stride(call.integers("strides", Ints{1})),
        padding(call, spatial_sizes(x).size()),
        ceil_mode(call.flag("ceil_mode", false)) {}

  Tensor average(const Tensor& x, bool exclusive, std::optional<double> divisor = {}) const {
    return avg_pool(x, kernel, stride, padding.pairs, padding.is_same, ceil_mode, exclusive,
                    divisor);
  }
  Tensor total(const Tensor& x) const { return average(x, false, 1); }

  Ints kernel;
  Ints stride;
  Padding padding;
  bool ceil_mode;
};

std::array<Tensor, 2> maxima(const Call& call, const Tensor& x, bool with_indices) {
  if (const Dims sizes = adaptive_sizes(call, x); !sizes.empty())
    return adaptive_max_pool(x, sizes);
  const Windows w(call, x);
  return max_pool(x, w.kernel, w.stride, w.padding.pairs, w.padding.is_same, w.ceil_mode,
                  with_indices);
}

Tensor averages(const Call& call, const Tensor& x) {
  if (const Dims sizes = adaptive_sizes(call, x); !sizes.empty())
    return adaptive_avg_pool(x, sizes);
  const Windows w(call, x);
  if (call.flag("exclusive", true)) return w.average(x, true);
  const Window window =
      make_window(spatial_sizes(x), w.kernel, w.stride, w.padding.pairs, w.padding.is_same);
  bool is_even = true;
  for (const WindowAxis& axis : window) is_even &= axis.before == axis.after;
  if (is_even) return w.average(x, false);

  // Paddle counts a window's cells as if an axis had as much padding after it as before.
  Tensor y = w.total(x);
  for (int i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    Dims along(window.size() - i, 1);
    along[0] = y.dim(i + 2);
    const Tensor room = (axis.input + 2 * axis.before) - iota(along[0]) * axis.stride;
    y = y / reshape(cast(clip(room, 1, axis.kernel), y.dtype()), along);
  }
  return y;
}

Tensor power_means(const Call& call, const Tensor& x) {
  const double p = call.real("norm_type");
  require(p != 0, "norm_type must not be 0");
  if (std::isinf(p)) return maxima(call, x, false)[0];
  return pow(Windows(call, x).total(pow(x, p)), 1 / p);
}

Tensor pool(const Call& call, const Tensor& x) {
  const std::string type = call.text("pooling_type");
  require(type == "max" || type == "avg" || type == "lp",
          "pooling_type must be max, avg or lp, not '{}'", type);
  if (type == "max") return maxima(call, x, false)[0];
  return type == "avg" ? averages(call, x) : power_means(call, x);
}

void pool_with_index(Call& call) {
  const auto [y, indices] = maxima(call, call.input("X"), true);
  call.set("Out", y);
  call.set("Mask", indices);
}

void unpool(Call& call) {
  const Tensor x = call.input("X"), indices = as_dtype(call.input("Indices"), DType::kInt32);
  Dims size = call.sizes({"output_size"});
  if (size.empty() || size.contains(0)) {
    const Windows w(call, x);
    size.clear();
    for (const WindowAxis& axis :
         make_window(spatial_sizes(x), w.kernel, w.stride, w.padding.pairs, false)) {
      size.push_back((axis.input - 1) * axis.stride + axis.kernel - axis.before - axis.after);
    }
  }
  // Overlapping windows may name one cell, with one value, which a scatter would add up.
  const Tensor writes = scatter_spatial(ones_like(x), indices, size);
  call.set("Out", scatter_spatial(x, indices, size) / maximum(writes, 1));
}

void register_pooling(OperatorTable& table) {
  table.add({.desc = "pool2d|pool3d|lp_pool2d",
             .pir = "pool2d(X, ksize) -> Out; pool3d|lp_pool2d(X) -> Out with ksize = kernel_size",
             .run = on_channels("Out", pool)});
  table.add({.desc = "max_pool2d_with_index|max_pool3d_with_index",
             .pir = "max_pool2d_with_index|max_pool3d_with_index(X) -> Out, Mask"
                    " with ksize = kernel_size",
             .run = pool_with_index});
  table.add({.desc = "unpool|unpool3d",
             .pir = "unpool(X, Indices, output_size) -> Out with paddings = padding;"
                    " unpool3d(X, Indices) -> Out",
             .run = unpool});
}

const OperatorFamily family(register_pooling);

}  // namespace
}  // namespace sculler::formats::paddle::layers
