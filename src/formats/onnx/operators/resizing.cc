// Resize and Upsample. The usual modes are `resample`; the others gather along one axis at a time.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "formats/onnx/operators/layers.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/resize.h"

namespace sculler::formats::onnx {
namespace {

using layers::In;

// Up to this length float32 tells positions between cells apart.
constexpr int64_t kShortLength = 1 << 22;

bool is_old(const Call& call) { return call.type() == "Upsample" || call.version() < 11; }

struct Method {
  explicit Method(const Call& call)
      : mode(is_old(call) ? layers::choice(call, "mode", {"nearest", "linear", "bilinear"})
                          : layers::choice(call, "mode", {"nearest", "linear", "cubic"})),
        mapping(is_old(call) ? "asymmetric"
                             : layers::choice(call, "coordinate_transformation_mode",
                                              {"half_pixel", "half_pixel_symmetric",
                                               "pytorch_half_pixel", "align_corners", "asymmetric",
                                               "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding(is_old(call) ? "by_direction"
                              : layers::choice(
                                    call, "nearest_mode",
                                    {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        slope(call.real("cubic_coeff_a", -0.75)),
        excludes_outside(call.flag("exclude_outside", false)),
        antialiases(mode != "nearest" && call.flag("antialias", false)) {
    if (mode == "bilinear") mode = "linear";
  }

  bool crops() const { return mapping == "tf_crop_and_resize"; }
  bool aligns_centers() const { return mapping == "half_pixel" || mapping == "pytorch_half_pixel"; }

  std::string mode;
  std::string mapping;
  std::string rounding;
  double slope;
  bool excludes_outside;
  bool antialiases;
};

// What happens to one axis.
struct Stretch {
  bool is_identity() const { return from == to && scale.value_or(1) == 1 && !start.defined(); }

  Dim from;
  Dim to;
  std::optional<double> scale = {};  // where it is not the ratio of the lengths
  Tensor start = {};                 // of the region to crop
  Tensor end = {};
};

// floor(length * scale). The product is a float32, as in ONNX's shape inference.
Dim scaled_length(Dim length, double scale) {
  require(scale > 0 && scale < INT32_MAX, "a scale must be positive and below 2^31, not {}", scale);
  constexpr int64_t kDenominator = 64;
  if (const double numerator = scale * kDenominator; numerator == std::floor(numerator)) {
    const int64_t common = std::gcd(static_cast<int64_t>(numerator), kDenominator);
    return length * (static_cast<int64_t>(numerator) / common) / (kDenominator / common);
  }
  if (!length.is_int()) {
    return size_in(floor(layers::as_number(length, DType::kFloat32) * scale));
  }
  const float product = static_cast<float>(length.value()) * static_cast<float>(scale);
  require(product < 0x1p62F, "the scale {} makes the length {} too large", scale, length);
  return static_cast<int64_t>(product);
}

bool has_elements(const Call& call, int index) {
  return call.has_input(index) && numel(call.input(index).shape()) != 0;
}

void keep_aspect_ratio(std::vector<Stretch>& stretches, const Ints& axes, bool takes_least) {
  const auto length = [](Dim size) {
    return static_cast<double>(layers::fixed(size, "a size whose aspect ratio is kept"));
  };
  double scale = takes_least ? HUGE_VAL : 0;
  for (const int64_t axis : axes) {
    require(stretches[axis].from != 0, "an empty axis has no aspect ratio");
    const double ratio = length(stretches[axis].to) / length(stretches[axis].from);
    scale = takes_least ? std::min(scale, ratio) : std::max(scale, ratio);
  }
  for (const int64_t axis : axes) {
    stretches[axis].scale = scale;
    stretches[axis].to = std::llround(scale * length(stretches[axis].from));
  }
}

std::vector<Stretch> stretches_of(const Call& call, In x, const Method& method) {
  require(x.rank() > 0, "a 0-D tensor cannot be resized");
  std::vector<Stretch> stretches;
  for (const Dim size : x.shape()) stretches.push_back({size, size});
  Ints axes = call.integers("axes", Ints());
  const Ints sorted = normalize_axes(axes, x.rank());
  if (axes.empty()) axes = sorted;
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());

  if (!is_old(call)) {
    require(has_elements(call, 2) != has_elements(call, 3), "give one of scales and sizes");
  }
  if (!is_old(call) && has_elements(call, 3)) {
    const Dims sizes = call.sizes_in(3);
    require(sizes.size() == axes.size(), "sizes {} must have {} entries", sizes, axes.size());
    for (int i = 0; i < axes.size(); ++i) {
      require(ensure_at_most(0, sizes[i]), "sizes {} must not be negative", sizes);
      stretches[axes[i]].to = sizes[i];
    }
    const std::string policy =
        layers::choice(call, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy != "stretch") keep_aspect_ratio(stretches, axes, policy == "not_larger");
  } else {
    const Floats scales =
        call.has("scales") ? call.reals("scales") : call.reals_in(is_old(call) ? 1 : 2);
    require(scales.size() == axes.size(), "scales {} must have {} entries", scales, axes.size());
    for (int i = 0; i < axes.size(); ++i) {
      stretches[axes[i]].scale = scales[i];
      stretches[axes[i]].to = scaled_length(x.dim(axes[i]), scales[i]);
    }
  }
  if (method.crops() && has_elements(call, 1)) {
    const Tensor region = call.input(1);
    require_shape("roi", region, {2 * axes.size()});
    for (int i = 0; i < axes.size(); ++i) {
      stretches[axes[i]].start = select(region, 0, i);
      stretches[axes[i]].end = select(region, 0, axes.size() + i);
    }
  }
  return stretches;
}

// Whether the nearest cells are each cell a few times over. At other ratios, the ways to compute a
// position that lies on a border round differently.
bool repeats_cells(const Stretch& stretch, const Method& method) {
  for (int64_t factor = 1; factor <= 8; ++factor) {
    if (stretch.to != stretch.from * factor) continue;
    if (stretch.scale && *stretch.scale != static_cast<double>(factor)) return false;
    if (method.aligns_centers()) return method.rounding.starts_with("round");
    return method.mapping == "asymmetric" &&
           (method.rounding == "floor" || method.rounding == "by_direction" ||
            (method.rounding == "round_prefer_floor" && factor <= 2));
  }
  return false;
}

bool is_native(const std::vector<Stretch>& stretches, const Method& method) {
  if (stretches.size() < 3 || stretches.size() > 5) return false;
  if (method.mode == "nearest") {
    return std::ranges::all_of(stretches, [&](auto& s) { return repeats_cells(s, method); });
  }
  const bool is_cubic = method.mode == "cubic";
  if (method.antialiases) {
    return method.mapping == "half_pixel" && method.excludes_outside &&
           (!is_cubic || method.slope == -0.5);
  }
  if (is_cubic && (method.excludes_outside || method.slope != -0.75)) return false;
  return method.mapping == "half_pixel" || method.mapping == "align_corners" ||
         (!is_cubic && (method.mapping == "pytorch_half_pixel" || method.mapping == "asymmetric"));
}

Tensor resampled(In x, const std::vector<Stretch>& stretches, const Method& method) {
  Dims size;
  Floats scale;
  for (int axis = 2; axis < x.rank(); ++axis) {
    size.push_back(stretches[axis].to);
    scale.push_back(stretches[axis].scale.value_or(1));
  }
  if (std::ranges::none_of(stretches, [](auto& s) { return s.scale.has_value(); })) scale.clear();
  const bool starts_alone = method.mode != "nearest" && method.mapping == "pytorch_half_pixel";
  const int64_t align_mode = method.mapping == "asymmetric" ? 1 : (starts_alone ? 2 : 0);
  return resample(x, size, scale, method.mode, method.mapping == "align_corners", align_mode,
                  method.antialiases);
}

// One axis of the general case.
class AxisResizer {
 public:
  AxisResizer(const Stretch& stretch, const Method& method, int axis)
      : stretch_(stretch), method_(method), axis_(axis) {
    // Rounding decides the cell of a position on a border, and other runtimes round in float32.
    const bool is_short = method.mode == "nearest" && ensure_at_most(stretch.from, kShortLength) &&
                          ensure_at_most(stretch.to, kShortLength);
    dtype_ = is_short ? DType::kFloat32 : DType::kFloat64;
    scale_ = stretch.scale ? full({}, *stretch.scale, dtype_)
                           : number(stretch.to) / number(stretch.from);
    positions_ = source_positions();
  }

  Tensor resized(In x) const {
    return method_.mode == "nearest" ? cells_of(x, nearest()) : filtered(x);
  }

  Tensor is_outside(int rank) const {
    return lying_along((positions_ < 0) | (positions_ > stretch_.from - 1), axis_, rank);
  }

 private:
  Tensor number(Dim size) const { return layers::as_number(size, dtype_); }

  Tensor source_positions() const {
    const std::string& mapping = method_.mapping;
    const Tensor index = cast(iota(stretch_.to), dtype_), last = number(stretch_.from - 1);
    const Tensor steps = number(max(stretch_.to - 1, 1)), is_alone = equal(number(stretch_.to), 1);
    if (mapping == "asymmetric") return index / scale_;
    if (mapping == "tf_half_pixel_for_nn") return (index + 0.5) / scale_;
    if (mapping == "align_corners") return index * last / steps;
    if (method_.crops()) {
      const bool has_region = stretch_.start.defined();
      const Tensor start = has_region ? as_dtype(stretch_.start, dtype_) : number(0);
      const Tensor end = has_region ? as_dtype(stretch_.end, dtype_) : number(1);
      return where(is_alone, (start + end) * last * 0.5,
                   start * last + index * (end - start) * last / steps);
    }
    Tensor centers = (index + 0.5) / scale_ - 0.5;
    if (mapping == "half_pixel") return centers;
    if (mapping == "pytorch_half_pixel") return where(is_alone, 0, centers);
    return centers + (number(stretch_.from) - number(stretch_.to) / scale_) * 0.5;
  }

  Tensor cells_of(In x, In cells) const {
    return gather(x, {clip(cast(cells, DType::kInt64), 0, stretch_.from - 1)}, axis_);
  }

  Tensor nearest() const {
    const std::string& rounding = method_.rounding;
    const bool shrinks = stretch_.scale.value_or(1) < 1;
    if (rounding == "ceil" || (rounding == "by_direction" && shrinks)) return ceil(positions_);
    const Tensor below = floor(positions_), fraction = positions_ - below;
    constexpr double kTie = 1e-6;  // a position this near to a half was meant to be one
    if (rounding == "round_prefer_floor") return where(fraction > 0.5 + kTie, below + 1, below);
    return rounding == "round_prefer_ceil" ? where(fraction >= 0.5 - kTie, below + 1, below)
                                           : below;
  }

  // How many cells the filter covers on each side.
  Dim reach() const {
    const int64_t radius = method_.mode == "cubic" ? 2 : 1;
    if (!method_.antialiases) return radius;
    if (!stretch_.scale) return max(ceil_div(stretch_.from * radius, max(stretch_.to, 1)), radius);
    return static_cast<int64_t>(
        std::ceil(static_cast<double>(radius) / std::min(*stretch_.scale, 1.0)));
  }

  Tensor filtered(In x) const {
    const Tensor positions = unsqueeze(positions_, {1});
    const Tensor cells = floor(detach(positions)) + cast(iota(reach() * 2) - (reach() - 1), dtype_);
    Tensor distance = abs(cells - positions);
    if (method_.antialiases) distance = distance * minimum(scale_, 1.0);
    Tensor weights = method_.mode == "cubic" ? layers::cubic_weight(distance, method_.slope)
                                             : layers::linear_weight(distance);
    if (method_.excludes_outside)
      weights = where((cells >= 0) & (cells < stretch_.from), weights, 0);
    if (method_.excludes_outside || method_.antialiases) {
      const Tensor total = sum(weights, {1}, kKeepDim);
      weights = weights / where(equal(total, 0), 1, total);
    }
    const Tensor shares = layers::starting_at(as_dtype(weights, x.dtype()), axis_, x.rank() + 1);
    return sum(where(equal(shares, 0), 0, cells_of(x, cells) * shares), {axis_ + 1});
  }

  const Stretch& stretch_;
  const Method& method_;
  int axis_;
  DType dtype_;
  Tensor scale_;
  Tensor positions_;
};

Tensor resized(const Call& call) {
  const Tensor input = call.input();
  const Method method(call);
  std::vector<Stretch> stretches = stretches_of(call, input, method);
  Dims shape;
  for (const Stretch& stretch : stretches) shape.push_back(stretch.to);
  if (shape.contains(0)) return zeros(shape, input.dtype());
  require(!input.shape().contains(0), "the empty input {} cannot be resized to {}", input.shape(),
          shape);

  // Two spellings of a batch size are nearly always equal, which a guard then checks.
  const auto is_kept = [&](Stretch& stretch) {
    if (!stretch.scale && unify(stretch.from, stretch.to)) stretch.to = stretch.from;
    return stretch.is_identity();
  };
  const bool interpolates = method.mode != "nearest";
  const bool keeps_planes =
      input.rank() >= 3 && is_kept(stretches[0]) && stretches[1].is_identity();
  if (keeps_planes && is_native(stretches, method) && kFloating.contains(input.dtype())) {
    return resampled(input, stretches, method);
  }
  Tensor y = interpolates ? layers::widened(input) : input, is_outside;
  for (int axis = input.rank() - 1; axis >= 0; --axis) {
    if (stretches[axis].is_identity()) continue;
    const AxisResizer resizer(stretches[axis], method, axis);
    y = resizer.resized(y);
    if (!method.crops()) continue;
    const Tensor here = resizer.is_outside(y.rank());
    is_outside = is_outside.defined() ? is_outside | here : here;
  }
  if (is_outside.defined()) {
    y = where(is_outside, full({}, call.real("extrapolation_value", 0), y.dtype()), y);
  }
  return interpolates ? layers::narrowed(y, input.dtype()) : y;
}

void register_resizing(OperatorTable& table) {
  table.add({"Resize|Upsample", layers::giving(resized), Carried::kRefuses, {1, 2}});
}

const OperatorFamily family(register_resizing);

}  // namespace
}  // namespace sculler::formats::onnx
