// The interpolation family.
#include <cmath>

#include "formats/paddle/operators/layers.h"
#include "ops/window.h"
#include "sculler/ops/resize.h"
#include "sculler/ops/tracing.h"

namespace sculler::formats::paddle::layers {
namespace {

// Paddle multiplies in float32, so 10 * 0.7 is 7.
Dim scaled(Dim length, double factor) {
  constexpr int64_t kFinest = 1024;
  require(factor < INT32_MAX, "the scale {} is too large", factor);
  if (length.is_int()) {
    const float product = static_cast<float>(length.value()) * static_cast<float>(factor);
    require(product < 0x1p53F, "the scale {} makes the length {} too large", factor, length);
    return static_cast<int64_t>(product);
  }
  for (int64_t denominator = 1; denominator <= kFinest; denominator *= 2) {
    const double numerator = factor * static_cast<double>(denominator);
    if (numerator == std::floor(numerator)) {
      return length * static_cast<int64_t>(numerator) / denominator;
    }
  }
  return sized_by(cast(full({}, length, DType::kFloat32) * factor, DType::kInt64)).dim(0);
}

// Empty unless a scale is given for the result's size.
Floats scale_of(const Call& call, int axes) {
  if (call.has_input("SizeTensor")) return {};
  Floats scale = call.reals(call.has_input("Scale") ? "Scale" : "scale", Floats());
  for (const double factor : scale) {
    if (!(factor > 0)) return {};
  }
  if (scale.size() == 1) return Floats(axes, scale[0]);
  require(scale.empty() || scale.size() == axes, "the scale {} must have {} entries", scale, axes);
  return scale;
}

Dims size_of(const Call& call, const Dims& from, const Floats& scale) {
  Dims size = call.sizes({"SizeTensor", "OutSize"});
  if (!size.empty()) return size;
  constexpr std::array<Call::Name, 3> kAttributes = {"out_d", "out_h", "out_w"};
  for (int i = 0; i < from.size(); ++i) {
    size.push_back(scale.empty() ? call.integer(kAttributes[kAttributes.size() - from.size() + i])
                                 : scaled(from[i], scale[i]));
  }
  return size;
}

Tensor resize(const Call& call, const Tensor& x) {
  const std::string method = call.text("interp_method", "bilinear");
  require(method == "nearest" || method == "bicubic" || method.ends_with("linear"),
          "there is no interp_method '{}'", method);
  const char* mode = method == "nearest" ? "nearest" : (method == "bicubic" ? "cubic" : "linear");
  const Dims from = spatial_sizes(x);
  const Floats scale = scale_of(call, from.size());
  // The first generation steps by the ratio of the sizes, whatever the scale.
  const bool steps_by_scale = call.is_pir() || call.type().ends_with("_v2");
  const bool antialias = call.type() == "interp_antialias";
  const bool aligns_corners = call.flag("align_corners", true);
  const bool aligns_centers = method == "bicubic" || call.integer("align_mode", 1) == 0;
  // Paddle 3.3 centres a lone output in the modes linear and trilinear, and only in those.
  const bool has_lone_start = aligns_centers && !aligns_corners && !antialias &&
                              method != "nearest" && (!call.is_pir() || from.size() == 2);
  return resample(x, size_of(call, from, scale), steps_by_scale ? scale : Floats(), mode,
                  aligns_corners, has_lone_start ? 2 : (aligns_centers ? 0 : 1), antialias);
}

void register_interpolation(OperatorTable& table) {
  table.add({.desc = "nearest_interp|linear_interp|bilinear_interp|trilinear_interp|bicubic_interp|"
                     "nearest_interp_v2|linear_interp_v2|bilinear_interp_v2|trilinear_interp_v2|"
                     "bicubic_interp_v2",
             .pir = "nearest_interp|linear_interp|bilinear_interp|trilinear_interp|bicubic_interp|"
                    "interp_antialias(X, OutSize, SizeTensor, Scale) -> Out",
             .run = on_channels("Out", resize)});
}

const OperatorFamily family(register_interpolation);

}  // namespace
}  // namespace sculler::formats::paddle::layers
