// Interpolation, as separable maps.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/window/bands.h"
#include "core/element.h"

namespace sculler::cpu {
namespace {

enum class Filter : uint8_t { kNearest, kLinear, kCubic };

// Keys' cubic convolution kernel, whose slope at 1 is `a`.
double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
}

// One axis of a call.
struct Resampling {
  int64_t inputs;
  int64_t outputs;
  double scale;  // 0 if the sizes give it
  Filter filter;
  bool align_corners;
  bool aligns_centers;  // rather than the starts of the first cells
  bool has_lone_start;  // a lone output lies at the start

  // The distance between outputs, in inputs.
  double step() const {
    const auto in = static_cast<double>(inputs), out = static_cast<double>(outputs);
    if (outputs == 1 && (align_corners || has_lone_start)) return 0;
    if (align_corners) return (in - 1) / (out - 1);
    return scale > 0 ? 1 / scale : in / out;
  }
  int64_t radius() const { return filter == Filter::kCubic ? 2 : 1; }
  // The cubic's slope is the one that Paddle and PyTorch use in each case.
  double weight(double offset, double slope) const {
    const double distance = std::abs(offset);
    return filter == Filter::kCubic ? cubic_weight(distance, slope) : std::max(1 - distance, 0.0);
  }
  int64_t clamped(int64_t index) const { return std::clamp<int64_t>(index, 0, inputs - 1); }
};

Bands nearest(const Resampling& r) {
  // Rounding decides which cell a position on a border falls in, so it is done in float32 as
  // Paddle does, while that can tell cells apart.
  const bool is_short = std::max(r.inputs, r.outputs) < (1 << 22);
  Bands result = Bands::identity(r.outputs);
  const double step = r.step();
  for (int64_t o = 0; o < r.outputs; ++o) {
    const double position =
        is_short ? static_cast<float>(step) * static_cast<float>(o) : step * static_cast<double>(o);
    result.bands[o].begin =
        r.clamped(static_cast<int64_t>(r.align_corners ? std::round(position) : position));
  }
  return result;
}

// The input goes on past its ends with the values there.
Bands interpolated(const Resampling& r) {
  constexpr double kSlope = -0.75;
  const double step = r.step(), half = r.aligns_centers ? 0.5 : 0;
  Bands result;
  for (int64_t o = 0; o < r.outputs; ++o) {
    const double position = (static_cast<double>(o) + half) * step - half;
    const auto below = static_cast<int64_t>(std::floor(position));
    const int64_t first = below + 1 - r.radius(), last = below + r.radius();
    const Band band = {r.clamped(first), r.clamped(last) + 1 - r.clamped(first),
                       std::ssize(result.weights)};
    result.bands.push_back(band);
    result.weights.resize(band.weights + band.count);
    for (int64_t i = first; i <= last; ++i) {
      result.weights[band.weights + r.clamped(i) - band.begin] +=
          r.weight(position - static_cast<double>(i), kSlope);
    }
  }
  return result;
}

// Pillow's way: the filter widens by the step when shrinking, is cut off at the ends of the input,
// and is scaled to sum to 1.
Bands antialiased(const Resampling& r) {
  constexpr double kSlope = -0.5;
  const double step = r.step(), widening = std::max(step, 1.0);
  const double reach = widening * static_cast<double>(r.radius());
  Bands result;
  for (int64_t o = 0; o < r.outputs; ++o) {
    const double center = (static_cast<double>(o) + 0.5) * step;
    const int64_t begin = r.clamped(std::llround(center - reach));
    const int64_t end = r.clamped(std::llround(center + reach) - 1) + 1;
    const int64_t start = std::ssize(result.weights);
    result.bands.push_back({begin, end - begin, start});
    double total = 0;
    for (int64_t i = begin; i < end; ++i) {
      result.weights.push_back(
          r.weight((static_cast<double>(i) + 0.5 - center) / widening, kSlope));
      total += result.weights.back();
    }
    for (int64_t i = 0; total != 0 && i < end - begin; ++i) result.weights[start + i] /= total;
  }
  return result;
}

// Both ops end with scale, mode, align_corners, align_mode and antialias.
SeparableMap resampling_map(const Tensor& x, const Tensor& y, Args args) {
  const Args settings = args.last(5);
  const auto& scale = settings[0].as<Floats>();
  const auto& mode = settings[1].as<std::string>();
  const bool align_corners = settings[2].as<bool>(), antialias = settings[4].as<bool>();
  const Filter filter =
      mode == "nearest" ? Filter::kNearest : (mode == "linear" ? Filter::kLinear : Filter::kCubic);
  const auto align_mode = settings[3].as<int64_t>();
  const bool aligns_centers = !align_corners && (filter == Filter::kCubic || align_mode != 1);
  const auto bands_of =
      antialias ? antialiased : (filter == Filter::kNearest ? nearest : interpolated);

  const Extent in = extent_of(x), out = extent_of(y);
  SeparableMap map;
  for (int i = 0; i < kSpatialAxes; ++i) {
    const int given = i - (kSpatialAxes - scale.size());
    const Resampling r = {in[i],          out[i],        given < 0 ? 0 : scale[given],
                          filter,         align_corners, aligns_centers,
                          align_mode == 2};
    // As in Paddle, a scale that changes no length moves nothing.
    const bool stays = in == out || (in[i] == out[i] && (r.step() == 1 || in[i] == 1));
    map[i] = stays ? Bands::identity(in[i]) : bands_of(r);
  }
  return map;
}

// Nearest-neighbour resizing of integers, such as labels, which must not pass through floats.
void copy_nearest(const SeparableMap& map, const Tensor& x, const Tensor& y) {
  const Tensor input = in_c_order(x);
  const Extent in = extent_of(x), out = extent_of(y);
  visit_item_size(x.dtype(), [&]<class T>(T) {
    parallel_for(y.numel() / out[2], grain_for(out[2]), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t image = row / out[1] / out[0];
        const int64_t d = map[0].bands[row / out[1] % out[0]].begin;
        const int64_t h = map[1].bands[row % out[1]].begin;
        const T* from = input.data<T>() + ((image * in[0] + d) * in[1] + h) * in[2];
        T* to = y.data<T>() + row * out[2];
        for (const Band& band : map[2].bands) *to++ = from[band.begin];
      }
    });
  });
}

// As in Paddle the result is rounded down, but not past a whole number that it misses by a
// rounding error. What a cubic overshoots is clipped.
void blend_bytes(const SeparableMap& map, const Tensor& x, const Tensor& y) {
  constexpr double kSlack = 1e-9;
  const Tensor input = in_dtype(x, DType::kFloat64);
  const Tensor blend =
      Tensor::empty(y.shape(), DType::kFloat64, mapped_strides(0, y.shape(), input), y.device());
  apply_map(map, input, blend);
  auto* values = blend.data<double>();
  std::transform(values, values + blend.numel(), values,
                 [](double value) { return std::clamp(value + kSlack, 0.0, 255.0); });
  copy_into(y, blend);
}

void register_resampling(KernelTable& kernels) {
  constexpr DTypeSet kFloats = DType::kFloat32 | DTypeSet(DType::kFloat64);
  kernels.add({.op = "resample",
               .dtypes = kFloats,
               .strides = mapped_strides,
               .run = [](TensorList& out, const Tensor& x, Args args) {
                 apply_map(resampling_map(x, out[0], args), x, out[0]);
               }});
  kernels.add({.op = "resample",
               .dtypes = kIntegral,
               .run = [](TensorList& out, const Tensor& x, const Dims&, const Floats&,
                         const std::string& mode, Args args) {
                 const auto run = mode == "nearest" ? copy_nearest : blend_bytes;
                 run(resampling_map(x, out[0], args), x, out[0]);
               }});
  kernels.add({.op = "resample_backward",
               .dtypes = kFloats,
               .strides = mapped_strides,
               .run = [](TensorList& out, const Tensor& grad, Args args) {
                 apply_transposed_map(resampling_map(out[0], grad, args), grad, out[0]);
               }});
}

const KernelFamily family(register_resampling);

}  // namespace
}  // namespace sculler::cpu
