// Pooling regions of images, and non-maximum suppression.
#include <cmath>

#include "formats/onnx/operators/layers.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/regions.h"
#include "sculler/ops/sorting.h"
#include "sculler/ops/suppression.h"

namespace sculler::formats::onnx {
namespace {

using layers::In;

// Sculler's ops take boxes sorted by image, and their counts.
class Regions {
 public:
  Regions(In x, In boxes, In images) : boxes_(boxes) {
    require_rank("X", x, 4);
    require_rank("rois", boxes, 2);
    require_shape("rois", boxes, {boxes.dim(0), 4});
    require_shape("batch_indices", images, {boxes.dim(0)});
    counts_ = scatter(zeros({x.dim(0)}, DType::kInt32), {images}, ones({}, DType::kInt32), 0, "add",
                      /*wraps=*/false);
    if (x.dim(0) != 1) order_ = argsort(images, 0);
  }

  Tensor boxes() const { return order_.defined() ? gather(boxes_, {order_}) : boxes_; }
  const Tensor& counts() const { return counts_; }
  Tensor unsorted(In y) const { return order_.defined() ? gather(y, {argsort(order_, 0)}) : y; }

 private:
  Tensor boxes_;
  Tensor counts_;
  Tensor order_;
};

Tensor region_maxima(const Call& call) {
  const Tensor x = call.input(0), rows = call.input(1);
  require_rank("rois", rows, 2);
  require_shape("rois", rows, {rows.dim(0), 5});
  const Regions regions(x, slice(rows, 1, 1), cast(select(rows, 1, 0), DType::kInt64));
  return regions.unsorted(roi_pool(x, regions.boxes(), regions.counts(),
                                   call.integers("pooled_shape"),
                                   call.real("spatial_scale", 1))[0]);
}

struct Alignment {
  Ints bins;
  double scale;
  int64_t sampling_ratio;
  bool is_shifted;
};

// The cells that the samples of each bin read along one axis, and their weights.
struct BinTaps {  // both [boxes, bins, taps]
  BinTaps(In boxes, int axis, Dim size, const Alignment& alignment) {
    constexpr int64_t kMostSamples = 1024;
    const DType dtype = boxes.dtype();
    const auto edge = [&](int column) {
      return layers::starting_at(select(boxes, 1, column), 0, 3) * alignment.scale -
             (alignment.is_shifted ? 0.5 : 0.0);
    };
    const Tensor start = edge(1 - axis), extent = edge(3 - axis) - start;
    const Tensor bin = (alignment.is_shifted ? extent : maximum(extent, 1)) / alignment.bins[axis];
    const bool adapts = alignment.sampling_ratio == 0;
    const Tensor samples = adapts ? ceil(bin) : full(bin.shape(), alignment.sampling_ratio, dtype);
    const Dim most = adapts ? size_in(amax(concat({flatten(samples), ones({1}, dtype)})))
                            : alignment.sampling_ratio;
    require(ensure_at_most(1, most) && ensure_at_most(most, kMostSamples),
            "a bin may have at most {} samples along an axis", kMostSamples);
    // A box with fewer samples repeats its last, which changes no maximum.
    const Tensor sample = minimum(cast(iota(most), dtype), samples - 1) + 0.5;
    const Tensor exact =
        start + bin * (unsqueeze(cast(iota(alignment.bins[axis]), dtype), {1}) + sample / samples);
    const Tensor counts = (exact >= -1) & (exact <= size) & (samples > 0);
    const Tensor position = where(counts, clip(exact, 0, size - 1), 0), below = floor(position);
    cells = cast(concat({below, minimum(below + 1, size - 1)}, 2), DType::kInt64);
    weights = concat({where(counts, 1 - (position - below), 0), position - below}, 2);
  }

  Tensor cells;
  Tensor weights;
};

// As in ONNX Runtime and the standard's tests, the maximum is over the four weighted terms of each
// sample, and not over their sums.
Tensor largest_terms(In x, In boxes, In images, const Alignment& alignment) {
  const BinTaps rows(boxes, 0, x.dim(2), alignment), columns(boxes, 1, x.dim(3), alignment);
  const auto down = [](In taps) { return unsqueeze(taps, {3, 4}); };
  const auto across = [](In taps) { return unsqueeze(taps, {1, 2}); };
  const Tensor values =
      gather(transpose(x, {0, 2, 3, 1}),
             {layers::starting_at(images, 0, 5), down(rows.cells), across(columns.cells)}, 0,
             /*wraps=*/false);
  const Tensor weights = unsqueeze(down(rows.weights) * across(columns.weights), {5});
  return transpose(amax(values * weights, {2, 4}), {0, 3, 1, 2});
}

Tensor aligned_regions(const Call& call) {
  const Tensor x = call.input(0), boxes = call.input(1), images = call.input(2);
  const Alignment alignment = {
      .bins = {call.integer("output_height", 1), call.integer("output_width", 1)},
      .scale = call.real("spatial_scale", 1),
      .sampling_ratio = call.integer("sampling_ratio", 0),
      .is_shifted = call.version() >= 16 &&
                    layers::choice(call, "coordinate_transformation_mode",
                                   {"half_pixel", "output_half_pixel"}) == "half_pixel"};
  require(alignment.bins[0] > 0 && alignment.bins[1] > 0 && alignment.sampling_ratio >= 0,
          "the output's size {} must be positive, and sampling_ratio {} not negative",
          alignment.bins, alignment.sampling_ratio);
  const Regions regions(x, boxes, images);
  if (layers::choice(call, "mode", {"avg", "max"}) == "max") {
    const Tensor y =
        largest_terms(layers::widened(x), layers::widened(detach(boxes)), images, alignment);
    return as_dtype(y, x.dtype());
  }
  return regions.unsorted(roi_align(x, regions.boxes(), regions.counts(), alignment.bins,
                                    alignment.scale, alignment.sampling_ratio,
                                    alignment.is_shifted));
}

// Rows of the lower corner and the upper. A box without area becomes one that meets no other.
Tensor corners_of(In boxes, bool are_centered) {
  const Tensor first = slice(boxes, 2, 0, 2), second = slice(boxes, 2, 2, 4);
  const Tensor lower = are_centered ? first - second * 0.5 : minimum(first, second);
  const Tensor upper = are_centered ? first + second * 0.5 : maximum(first, second);
  const Tensor has_area = all(lower < upper, {2}, kKeepDim);
  return concat({where(has_area, lower, INFINITY), where(has_area, upper, -INFINITY)}, 2);
}

Tensor selected_boxes(const Call& call) {
  const Tensor boxes = detach(call.input(0)), scores = detach(call.input(1));
  require_rank("scores", scores, 3);
  const Dim images = scores.dim(0), classes = scores.dim(1), count = scores.dim(2);
  require_shape("boxes", boxes, {images, count, 4});
  const int64_t centered = call.integer("center_point_box", 0);
  require(centered == 0 || centered == 1, "center_point_box must be 0 or 1, not {}", centered);
  const int64_t limit = call.has_input(2) ? call.scalar_in(2).to_int() : 0;
  const double overlap = call.has_input(3) ? call.scalar_in(3).real() : 0;
  const double least = call.has_input(4) ? call.scalar_in(4).real() : -INFINITY;
  require(overlap >= 0 && overlap <= 1, "iou_threshold must lie between 0 and 1, not {}", overlap);
  if (limit <= 0 || scores.shape().contains(0)) return zeros({0, 3}, DType::kInt64);
  // Each class stands as an image of its own, so that the op's limit per image is one per class.
  const Tensor repeated =
      broadcast(unsqueeze(corners_of(boxes, centered == 1), {1}), {images, classes, count, 4});
  const Tensor kept =
      multiclass_nms(flatten(repeated, 0, 1), reshape(scores, {images * classes, 1, count}), {},
                     least, /*nms_top_k=*/-1, limit, overlap, /*normalized=*/true,
                     /*nms_eta=*/1.0, /*background_label=*/-1)[1];
  const Tensor rows = cast(kept, DType::kInt64), groups = floor_divide(rows, count);
  return concat({floor_divide(groups, classes), remainder(groups, classes), remainder(rows, count)},
                1);
}

void register_detection(OperatorTable& table) {
  table.add({"MaxRoiPool", layers::giving(region_maxima), Carried::kRefuses, {1}});
  table.add({"RoiAlign", layers::giving(aligned_regions), Carried::kRefuses, {1}});
  table.add({"NonMaxSuppression", layers::giving(selected_boxes), Carried::kRefuses, {3, 4}});
}

const OperatorFamily family(register_detection);

}  // namespace
}  // namespace sculler::formats::onnx
