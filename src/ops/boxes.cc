// Making and decoding the boxes of detectors. A box is (left, top, right, bottom) along the last
// axis. Where boxes count whole pixels, the right and bottom ones lie inside, so sizes gain 1.
#include "sculler/ops/boxes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/rules.h"
#include "sculler/ops/activation.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/scan.h"
#include "sculler/ops/sorting.h"

namespace sculler {
namespace {

using In = const Tensor&;

constexpr int kMaxBoxesPerCell = 1024;
constexpr int kMaxLevels = 64;

void require_boxes(std::string_view name, In boxes, int rank) {
  require(boxes.rank() == rank && unify(boxes.dim(-1), 4),
          "{} must have {} axes, the last of size 4, but its shape is {}", name, rank,
          boxes.shape());
}

Tensor near_corners(In boxes) { return slice(boxes, -1, 0, 2); }
Tensor far_corners(In boxes) { return slice(boxes, -1, 2, 4); }
Tensor extents(In boxes, bool counts_pixels) {
  const Tensor sizes = far_corners(boxes) - near_corners(boxes);
  return counts_pixels ? sizes + 1 : sizes;
}
Tensor areas(In extents) { return select(extents, -1, 0) * select(extents, -1, 1); }

Tensor constants(const Floats& values, const Dims& shape, DType dtype) {
  TensorList numbers;
  for (const double value : values) numbers.push_back(full({}, value, dtype));
  return reshape(stack(numbers), shape);
}

// (width, height) of [batch, channels, height, width].
Tensor plane_size(In x, DType dtype) {
  return stack({full({}, x.dim(3), dtype), full({}, x.dim(2), dtype)});
}

// (column, row) of each cell of `x`, as [height, width, 2].
Tensor cell_positions(In x) {
  const Dims shape = {x.dim(2), x.dim(3)};
  const Tensor columns = cast(iota(x.dim(3)), x.dtype()), rows = cast(iota(x.dim(2)), x.dtype());
  return stack({broadcast(columns, shape), broadcast(unsqueeze(rows, {1}), shape)}, -1);
}

// The half widths and half heights of the boxes that every cell gets.
class CellBoxes {
 public:
  void add(double width, double height) {
    require(count() < kMaxBoxesPerCell, "a cell may have at most {} boxes", kMaxBoxesPerCell);
    halves_.push_back(width / 2);
    halves_.push_back(height / 2);
  }
  void add_of_ratio(double size, double ratio) {
    add(size * std::sqrt(ratio), size / std::sqrt(ratio));
  }
  int count() const { return halves_.size() / 2; }

  // The corners of the boxes around `centers`, which broadcast against [boxes, 2].
  std::pair<Tensor, Tensor> around(In centers) const {
    require(count() > 0, "the sizes and ratios give no box");
    const Tensor halves = constants(halves_, {count(), 2}, centers.dtype());
    return {centers - halves, centers + halves};
  }

 private:
  Floats halves_;
};

TensorList with_variances(In near, In far, const Floats& variances, bool clips) {
  require(variances.size() == 4, "variances must hold 4 numbers, not {}", variances);
  const Tensor boxes = concat({near, far}, -1);
  return {clips ? clip(boxes, 0, 1) : boxes,
          broadcast(constants(variances, {4}, boxes.dtype()), boxes.shape())};
}

// The distance between the cells of `input`, in pixels of `image`.
Tensor cell_steps(In input, In image, const Floats& steps) {
  require_rank("input", input, 4);
  require_rank("image", image, 4);
  require(steps.size() == 2, "steps must hold a width and a height, not {}", steps);
  const DType dtype = input.dtype();
  if (steps[0] != 0 && steps[1] != 0) return constants(steps, {2}, dtype);
  return plane_size(image, dtype) / plane_size(input, dtype);
}

Floats distinct_ratios(const Floats& given, bool flip) {
  Floats ratios = {1.0};
  for (const double ratio : given) {
    require(ratio > 0, "aspect_ratios must be positive, not {}", given);
    require(ratios.size() < kMaxBoxesPerCell, "a cell may have at most {} boxes", kMaxBoxesPerCell);
    if (std::ranges::any_of(ratios, [&](double r) { return std::abs(r - ratio) < 1e-6; })) continue;
    ratios.push_back(ratio);
    if (flip) ratios.push_back(1 / ratio);
  }
  return ratios;
}

TensorList prior_boxes(In input, In image, const Floats& min_sizes, const Floats& max_sizes,
                       const Floats& aspect_ratios, const Floats& variances, bool flip, bool clips,
                       const Floats& steps, double offset, bool squares_first) {
  require(max_sizes.empty() || max_sizes.size() == min_sizes.size(),
          "max_sizes {} must be empty or as long as min_sizes {}", max_sizes, min_sizes);
  const Floats ratios = distinct_ratios(aspect_ratios, flip);
  CellBoxes cell;
  for (int i = 0; i < min_sizes.size(); ++i) {
    const int large_square_after = squares_first ? 0 : ratios.size() - 1;
    for (int r = 0; r < ratios.size(); ++r) {
      cell.add_of_ratio(min_sizes[i], ratios[r]);
      if (r == large_square_after && !max_sizes.empty()) {
        cell.add_of_ratio(std::sqrt(min_sizes[i] * max_sizes[i]), 1);
      }
    }
  }
  const Tensor step = cell_steps(input, image, steps), size = plane_size(image, input.dtype());
  const auto [near, far] = cell.around(unsqueeze((cell_positions(input) + offset) * step, {2}));
  return with_variances(near / size, far / size, variances, clips);
}

TensorList dense_prior_boxes(In input, In image, const Ints& densities, const Floats& sizes,
                             const Floats& ratios, const Floats& variances, bool clips,
                             const Floats& steps, double offset) {
  require(densities.size() == sizes.size(), "densities {} must be as long as sizes {}", densities,
          sizes);
  CellBoxes cell;
  Floats places, divisions;
  for (int i = 0; i < sizes.size(); ++i) {
    require(densities[i] > 0, "densities must be positive, not {}", densities);
    for (const double ratio : ratios) {
      for (int64_t row = 0; row < densities[i]; ++row) {
        for (int64_t column = 0; column < densities[i]; ++column) {
          cell.add_of_ratio(sizes[i], ratio);
          places.push_back(static_cast<double>(column) + 0.5);
          places.push_back(static_cast<double>(row) + 0.5);
          divisions.push_back(static_cast<double>(densities[i]));
        }
      }
    }
  }
  require(cell.count() > 0, "the sizes and ratios give no box");
  const DType dtype = input.dtype();
  const Tensor step = cell_steps(input, image, steps), size = plane_size(image, dtype);
  // The boxes spread over a square of whole pixels, a whole number of pixels apart.
  const Tensor side = floor(sum(step) * 0.5);
  const Tensor spacing = floor(side / constants(divisions, {cell.count(), 1}, dtype));
  const Tensor spread = spacing * constants(places, {cell.count(), 2}, dtype) - side / 2;
  const auto [near, far] =
      cell.around(unsqueeze((cell_positions(input) + offset) * step, {2}) + spread);
  return with_variances(maximum(near / size, 0), minimum(far / size, 1), variances, clips);
}

TensorList anchors_of(In input, const Floats& sizes, const Floats& ratios, const Floats& variances,
                      const Floats& stride, double offset) {
  require_rank("input", input, 4);
  require(stride.size() == 2 && stride[0] > 0 && stride[1] > 0,
          "stride must hold a positive width and height, not {}", stride);
  CellBoxes cell;
  for (const double ratio : ratios) {
    const auto narrow_ratio = static_cast<float>(ratio);  // its precision decides the rounding
    const float width =
        std::round(std::sqrt(static_cast<float>(stride[0] * stride[1]) / narrow_ratio));
    const float height = std::round(width * narrow_ratio);
    for (const double size : sizes) {
      cell.add(size / stride[0] * width - 1, size / stride[1] * height - 1);
    }
  }
  const Tensor step = constants(stride, {2}, input.dtype());
  const auto [near, far] =
      cell.around(unsqueeze(cell_positions(input) * step + (step - 1) * offset, {2}));
  return with_variances(near, far, variances, false);
}

TensorList yolo_boxes(In x, In img_size, const Ints& anchors, int64_t classes, double threshold,
                      int64_t downsample_ratio, bool clips, double scale_x_y, bool iou_aware,
                      double iou_aware_factor) {
  require_rank("x", x, 4);
  require_dtype("img_size", img_size, kInteger);
  require_shape("img_size", img_size, {x.dim(0), 2});
  require(!anchors.empty() && anchors.size() % 2 == 0,
          "anchors must hold pairs of a width and a height, not {}", anchors);
  require(classes > 0, "class_num must be positive, not {}", classes);
  const Dim batch = x.dim(0), count = anchors.size() / 2, height = x.dim(2), width = x.dim(3);
  const Dim fields = Dim(classes) + 5, leading = iou_aware ? count : 0;
  require(unify(x.dim(1), count * fields + leading),
          "x {} must have {} channels for {} anchors and {} classes", x.shape(),
          count * fields + leading, count, classes);
  const auto by_cell = [&](In planes, Dim length) {
    return transpose(reshape(planes, {batch, count, length, height, width}), {0, 1, 3, 4, 2});
  };
  const Tensor cells = by_cell(slice(x, 1, leading), fields);
  Tensor confidence = sigmoid(slice(cells, -1, 4, 5));
  if (iou_aware) {
    confidence = pow(confidence, 1 - iou_aware_factor) *
                 pow(sigmoid(by_cell(slice(x, 1, 0, count), 1)), iou_aware_factor);
  }

  Floats anchor_sizes;
  for (const int64_t size : anchors) anchor_sizes.push_back(static_cast<double>(size));
  const Tensor image = reshape(flip(cast(img_size, x.dtype()), {1}), {batch, 1, 1, 1, 2});
  const Tensor grid = plane_size(x, x.dtype());
  const Tensor shift = sigmoid(near_corners(cells)) * scale_x_y - 0.5 * (scale_x_y - 1);
  const Tensor centers = (cell_positions(x) + shift) * image / grid;
  const Tensor sizes = exp(far_corners(cells)) *
                       constants(anchor_sizes, {count, 1, 1, 2}, x.dtype()) * image /
                       (grid * downsample_ratio);
  Tensor near = centers - sizes / 2, far = centers + sizes / 2;
  if (clips) {
    near = maximum(near, 0);
    far = minimum(far, image - 1);
  }
  const auto listed = [&](In values) {
    return reshape(where(confidence < threshold, 0, values),
                   {batch, count * height * width, values.dim(-1)});
  };
  return {listed(concat({near, far}, -1)), listed(confidence * sigmoid(slice(cells, -1, 5)))};
}

Tensor coded_boxes(In priors, In prior_variances, In target, const Floats& variance, bool decodes,
                   bool normalized, int64_t axis) {
  require_boxes("prior_box", priors, 2);
  require_boxes("target_box", target, decodes ? 3 : 2);
  require_shape("prior_box_var", prior_variances, priors.shape());
  require(variance.empty() || variance.size() == 4, "variance must hold 4 numbers, not {}",
          variance);
  require(axis == 0 || axis == 1, "axis must be 0 or 1, not {}", axis);
  const auto aligned = [&](In rows) { return decodes && axis == 1 ? unsqueeze(rows, {1}) : rows; };
  Tensor scale;
  if (prior_variances.defined()) {
    scale = aligned(prior_variances);
  } else if (!variance.empty()) {
    scale = constants(variance, {4}, target.dtype());
  }
  const Tensor prior_sizes = aligned(extents(priors, !normalized));
  const Tensor prior_centers = aligned(near_corners(priors)) + prior_sizes / 2;
  if (!decodes) {
    const Tensor boxes = unsqueeze(target, {1});
    const Tensor centers = (near_corners(boxes) + far_corners(boxes)) / 2;
    const Tensor codes = concat({(centers - prior_centers) / prior_sizes,
                                 log(abs(extents(boxes, !normalized) / prior_sizes))},
                                -1);
    return scale.defined() ? codes / scale : codes;
  }
  require(unify(target.dim(1 - axis), priors.dim(0)),
          "axis {} of target_box {} must have an entry for each of prior_box {}", 1 - axis,
          target.shape(), priors.shape());
  const Tensor codes = scale.defined() ? target * scale : target;
  const Tensor centers = near_corners(codes) * prior_sizes + prior_centers;
  const Tensor halves = exp(far_corners(codes)) * prior_sizes / 2;
  return concat({centers - halves, normalized ? centers + halves : centers + halves - 1}, -1);
}

Tensor pairwise_overlap(In x, In y, bool normalized) {
  require_boxes("x", x, 2);
  require_boxes("y", y, 2);
  const Tensor rows = unsqueeze(x, {1});
  const Tensor common = minimum(far_corners(rows), far_corners(y)) -
                        maximum(near_corners(rows), near_corners(y)) + (normalized ? 0 : 1);
  const Tensor shared = areas(maximum(common, 0));
  return shared /
         (areas(extents(rows, !normalized)) + areas(extents(y, !normalized)) - shared + 1e-10);
}

Tensor owners_of_rows(In counts, Dim rows) {
  require_rank("counts", counts, 1);
  return searchsorted(cumsum(cast(counts, DType::kInt64), 0), iota(rows), true);
}

TensorList distributed_by_level(In rois, In rois_num, int64_t min_level, int64_t max_level,
                                int64_t refer_level, double refer_scale, bool pixel_offset) {
  require_boxes("fpn_rois", rois, 2);
  require(0 <= min_level && min_level <= max_level && max_level < kMaxLevels,
          "the levels must rise from 0 or more to less than {}, not from {} to {}", kMaxLevels,
          min_level, max_level);
  const Tensor is_valid = all(far_corners(rois) >= near_corners(rois), {1});
  const Tensor scale = sqrt(where(is_valid, areas(extents(rois, pixel_offset)), 0));
  const Tensor exact = log2(detach(scale) / refer_scale + 1e-6) + refer_level;
  const Tensor levels = cast(clip(floor(exact), min_level, max_level), DType::kInt64);
  const Tensor owners = row_owners(rois_num, rois.dim(0));
  const Tensor in_image = equal(unsqueeze(iota(rois_num.dim(0)), {1}), owners);

  TensorList results, counts;
  for (int64_t level = min_level; level <= max_level; ++level) {
    const Tensor is_chosen = equal(levels, level);
    results.push_back(gather(rois, {select(nonzero(is_chosen), 1, 0)}, 0, false));
    counts.push_back(cast(sum(cast(in_image & is_chosen, DType::kInt64), {1}), DType::kInt32));
  }
  results.append(counts.begin(), counts.end());
  // No two keys are equal, so the order is the same wherever the graph is exported to.
  const Tensor order = argsort(levels * rois.dim(0) + iota(rois.dim(0)));
  results.push_back(unsqueeze(cast(argsort(order), DType::kInt32), {1}));
  return results;
}

void register_boxes(OpTable& ops) {
  const auto add = [&](std::string_view schema, Rule<TensorList> decompose,
                       Promotion promotion = Promotion::kNone) {
    ops.add({.schema = schema,
             .dtypes = kFloating,
             .promotion = promotion,
             .differentiable_results = 0,
             .decompose = decompose});
  };
  // These three give [height, width, boxes, 4] for the cells of `input`, and the variances in the
  // same shape. They read only the shapes of their tensors. A step of 0 divides the image evenly.
  add("prior_box(Tensor input, Tensor image, float[] min_sizes, float[] max_sizes,"
      " float[] aspect_ratios, float[] variances, bool flip, bool clip, float[] steps,"
      " float offset, bool min_max_aspect_ratios_order) -> Tensor, Tensor",
      prior_boxes);
  add("density_prior_box(Tensor input, Tensor image, int[] densities, float[] sizes,"
      " float[] ratios, float[] variances, bool clip, float[] steps, float offset)"
      " -> Tensor, Tensor",
      dense_prior_boxes);
  add("anchor_boxes(Tensor input, float[] sizes, float[] ratios, float[] variances,"
      " float[] stride, float offset) -> Tensor, Tensor",
      anchors_of);
  // Boxes and class scores, which are zero where the confidence is below the threshold.
  add("yolo_box(Tensor x, Tensor img_size, int[] anchors, int class_num, float conf_thresh,"
      " int downsample_ratio, bool clip_bbox = True, float scale_x_y = 1.0,"
      " bool iou_aware = False, float iou_aware_factor = 0.5) -> Tensor, Tensor",
      yolo_boxes);
  // Between boxes and their offsets from the priors. `variance` serves all priors alike.
  add("box_coder(Tensor prior_box, Tensor? prior_box_var, Tensor target_box, float[] variance,"
      " bool decode, bool normalized = True, int axis = 0) -> Tensor",
      coded_boxes, Promotion::kCommon);
  // Intersection over union, for each box of x with each of y.
  add("box_iou(Tensor x, Tensor y, bool normalized = True) -> Tensor", pairwise_overlap,
      Promotion::kCommon);
  // For rows that are grouped by image, `counts[i]` to image i: each row's image.
  ops.add({.schema = "row_owners(Tensor counts, size rows) -> Tensor",
           .dtypes = kInteger,
           .decompose = owners_of_rows});
  // Sorts boxes by size into the levels of a pyramid. It gives each level's boxes, then each
  // level's counts by image, then the positions of the boxes in the levels laid end to end.
  add("distribute_fpn_proposals(Tensor fpn_rois, Tensor rois_num, int min_level, int max_level,"
      " int refer_level, float refer_scale, bool pixel_offset = False) -> Tensor[]",
      distributed_by_level);
}

const OpFamily family(register_boxes);

}  // namespace
}  // namespace sculler
