// Entries for resizing and for sampling between cells.
#include <cmath>

#include "formats/export/windows.h"
#include "formats/onnx/export/entry.h"
#include "ops/along.h"
#include "sculler/ops/indexing.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;
using Mode = const std::string&;

constexpr double kCubicSlope = -0.75;

bool aligns_centers(const Resampling& how) {
  return !how.align_corners && how.mode != "nearest" &&
         (how.mode == "cubic" || how.align_mode != 1);
}

// The distance between outputs, in inputs.
Tensor step_along(int axis, Dim from, Dim to, const Resampling& how) {
  const auto real = [](Dim size) { return full({}, size, DType::kFloat64); };
  const Tensor step = how.align_corners   ? real(from - 1) / real(max(to - 1, 1))
                      : how.scale.empty() ? real(from) / real(to)
                                          : full({}, 1 / how.scale[axis], DType::kFloat64);
  return how.align_mode == kLoneAtStart ? step * real(min(to - 1, 1)) : step;
}

Tensor weight_at(In distance, Mode mode) {
  if (mode == "linear") return 1 - distance;
  return where(distance > 1, (((distance - 5) * distance + 8) * distance - 4) * kCubicSlope,
               ((kCubicSlope + 2) * distance - (kCubicSlope + 3)) * distance * distance + 1);
}

// As the kernel does, which matters for the cell that a position on a border falls in.
Tensor resample_by_gathers(Tensor x, const Dims& size, const Resampling& how) {
  for (int i = 0; i < size.size(); ++i) {
    const Dim from = x.dim(i + 2);
    if (from == size[i] && (how.scale.empty() || how.scale[i] == 1)) continue;
    const auto at = [&](In places) {
      return gather(x, {clip(cast(places, DType::kInt64), 0, from - 1)}, i + 2);
    };
    const Tensor step = step_along(i, from, size[i], how);
    if (how.mode == "nearest") {
      const Tensor places = cast(iota(size[i]), DType::kFloat32) * cast(step, DType::kFloat32);
      x = at(how.align_corners ? cast(places, DType::kFloat64) + 0.5 : places);
      continue;
    }
    const double half = aligns_centers(how) ? 0.5 : 0;
    const Tensor places = (cast(iota(size[i]), DType::kFloat64) + half) * step - half;
    const int radius = how.mode == "cubic" ? 2 : 1;
    Tensor total;
    for (int tap = 1 - radius; tap <= radius; ++tap) {
      const Tensor cells = floor(places) + tap;
      const Tensor weights = as_dtype(weight_at(abs(places - cells), how.mode), x.dtype());
      const Tensor share = at(cells) * lying_along(weights, i + 2, x.rank());
      total = total.defined() ? total + share : share;
    }
    x = total;
  }
  return x;
}

// The factors with which Resize, which computes in float32, gives these sizes from these positions.
// None if there are no such. Only whole ones keep 'nearest' off the borders of cells.
Floats exact_factors(In x, const Dims& size, const Resampling& how) {
  Floats factors;
  for (int i = 0; i < size.size(); ++i) {
    const Dim from = x.dim(i + 2), ratio = size[i] / max(from, 1);
    double factor = how.scale.empty() ? 0 : how.scale[i];
    if (how.scale.empty())
      factor = size[i] == from ? 1 : (ratio.is_int() ? static_cast<double>(ratio.value()) : 0);
    const int64_t unit = how.mode == "nearest" ? 1 : 16;
    const double units = factor * static_cast<double>(unit);
    if (units != std::floor(units) || from * static_cast<int64_t>(units) / unit != size[i])
      return {};
    factors.push_back(factor);
  }
  return factors;
}

// By the factors if there are any, and otherwise by the sizes.
Tensor resize(NodeWriter& w, In x, const Dims& size, const Floats& factors, const Resampling& how) {
  // Before opset 13, an input that is not used is empty rather than absent.
  const Tensor unused = w.has_opset(13) ? Tensor() : zeros({0}, DType::kFloat32);
  std::vector<float> scales = {1, 1};
  scales.insert(scales.end(), factors.begin(), factors.end());
  NodeDraft op =
      factors.empty()
          ? w.op({x, unused, unused, w.sizes(with_spatial_sizes(x, size))})
          : w.op({x, unused,
                  w.constant(Tensor::from_data(scales.data(), {x.rank()}, DType::kFloat32))});
  const char* centered = how.align_mode == kLoneAtStart ? "pytorch_half_pixel" : "half_pixel";
  op.text("coordinate_transformation_mode",
          how.align_corners ? "align_corners" : (aligns_centers(how) ? centered : "asymmetric"));
  if (how.mode == "nearest") op.text("nearest_mode", "floor");
  return op.text("mode", how.mode).result();
}

Tensor write_resample(NodeWriter& w, In x, const Dims& size, const Floats& scale, Mode mode,
                      bool align_corners, int64_t align_mode, bool antialias) {
  const Resampling how = {scale, mode, align_corners, align_mode, antialias};
  if (size == spatial_sizes(x)) return x;
  if (mode != "nearest" && !kFloating.contains(x.dtype())) {
    const Tensor real =
        resample(cast(x, DType::kFloat32), size, scale, mode, align_corners, align_mode, antialias);
    return clip(round(real), 0, UINT8_MAX);
  }
  if (antialias) return resample_by_matrices(w, x, size, how);
  // ONNX Runtime has no other kernels, and puts a lone cubic output elsewhere.
  const bool has_kernel = x.dtype() == DType::kFloat32 &&
                          (mode != "cubic" || (x.rank() == 4 && align_mode != kLoneAtStart));
  const Floats factors = align_corners ? Floats() : exact_factors(x, size, how);
  const bool follows_sizes = mode != "nearest" && (scale.empty() || align_corners);
  if (has_kernel && (follows_sizes || !factors.empty())) return resize(w, x, size, factors, how);
  return resample_by_gathers(x, size, how);
}

Tensor write_grid_sample(NodeWriter& w, In x, In grid, Mode mode, Mode padding,
                         bool align_corners) {
  if (!w.has_opset(16) || x.rank() != 4 || mode != "bilinear" || x.dtype() != DType::kFloat32)
    return {};
  NodeDraft op = w.op({x, as_dtype(grid, x.dtype())});
  return op.text("padding_mode", padding).integer("align_corners", align_corners).result();
}

void register_resizing(NodeEntries& table) {
  table.add({.ops = "resample = Resize", .write = write_resample});
  table.add({.ops = "pixel_shuffle = DepthToSpace",
             .dtypes = kAnyDType,
             .write = [](NodeWriter& w, In x, int64_t factor) {
               if (!kWideFloats.contains(x.dtype())) return Tensor();
               return w.op({x}).integer("blocksize", factor).text("mode", "CRD").result();
             }});
  table.add({.ops = "grid_sample = GridSample", .dtypes = kWideFloats, .write = write_grid_sample});
}

const EntryFamily family(register_resizing);

}  // namespace
}  // namespace sculler::formats::onnx
