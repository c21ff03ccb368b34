// Entries for suppression and for pooling regions.
#include <cmath>

#include "formats/onnx/export/entry.h"
#include "ops/along.h"
#include "sculler/ops/boxes.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/scan.h"
#include "sculler/ops/sorting.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;

// Rows of (image, class, box), for boxes [images, boxes, 4] and scores [images, classes, boxes].
Tensor survivors(NodeWriter& w, In boxes, In scores, Dim limit, double threshold,
                 double least_score) {
  const auto real = [](double value) { return full({1}, value, DType::kFloat32); };
  NodeDraft op = w.op("NonMaxSuppression",
                      {as_dtype(boxes, DType::kFloat32), as_dtype(scores, DType::kFloat32),
                       w.sizes({limit}), real(std::min(threshold, 1.0)), real(least_score)});
  Tensor rows = op.result({{Dim::fresh_symbol(), 3}, DType::kInt64});
  w.learn_sizes(rows);
  return rows;
}

Tensor write_nms(NodeWriter& w, In boxes, double threshold) {
  require(threshold >= 0, "ONNX takes no negative threshold");
  const Dim count = boxes.dim(0);
  const Tensor scores = reshape(count - iota(count), {1, 1, count});
  return select(survivors(w, unsqueeze(boxes, {0}), scores, count, threshold, 0), 1, 2);
}

// Those that are not the best `limit` of their class, or that are the background's, become -inf.
Tensor candidate_scores(Tensor scores, int64_t limit, int64_t background) {
  if (limit >= 0 && !known_at_most(scores.dim(2), limit)) {
    const auto [best, places] = topk(scores, min(scores.dim(2), limit));
    scores = put_along_axis(full(scores.shape(), -INFINITY, scores.dtype()), places, best, 2);
  }
  if (background < 0) return scores;
  return where(lying_along(equal(iota(scores.dim(1)), background), 1, 3), -INFINITY, scores);
}

TensorList write_multiclass_nms(NodeWriter& w, In boxes, In scores, In counts,
                                double score_threshold, int64_t nms_top_k, int64_t keep_top_k,
                                double threshold, bool normalized, double eta, int64_t background) {
  require(
      !counts.defined() && boxes.dim(2) == 4 && (eta >= 1 || threshold <= 0.5) && threshold >= 0,
      "ONNX takes no boxes for each class, no polygons, and no threshold that adapts or is "
      "negative");
  const Dim classes = scores.dim(1), count = scores.dim(2);
  const Tensor extents = normalized ? boxes : boxes + cast(iota(4) > 1, boxes.dtype());
  Tensor rows = survivors(w, extents, candidate_scores(scores, nms_top_k, background),
                          keep_top_k < 0 ? count : Dim(keep_top_k), threshold, score_threshold);
  const auto column = [&](int index) { return select(rows, 1, index); };
  const auto row_scores = [&] {
    return gather(scores, {column(0), column(1), column(2)}, 0, false);
  };
  const auto is_in_image = [&] {
    return cast(equal(unsqueeze(column(0), {1}), iota(boxes.dim(0))), DType::kInt64);
  };
  // Each sort keeps the order of the last among equals.
  rows = gather(rows, {argsort(column(1) * count + column(2))});
  rows = gather(rows, {argsort(row_scores(), 0, true)});
  if (keep_top_k >= 0) {
    const Tensor members = is_in_image(), ranks = sum(cumsum(members, 0) * members, {1});
    rows = gather(rows, {select(nonzero(ranks <= keep_top_k), 1, 0)});
  }
  rows = gather(rows, {argsort(column(0) * classes + column(1))});
  const Tensor heads = stack({cast(column(1), scores.dtype()), row_scores()}, 1);
  return {concat({heads, gather(boxes, {column(0), column(2)}, 0, false)}, 1),
          unsqueeze(column(0) * count + column(2), {1}), sum(is_in_image(), {0})};
}

Tensor write_roi_align(NodeWriter& w, In x, In boxes, In counts, const Ints& size, double scale,
                       int64_t sampling_ratio, bool aligned) {
  NodeDraft op = w.op(
      {x, as_dtype(boxes, x.dtype()), as_dtype(row_owners(counts, boxes.dim(0)), DType::kInt64)});
  op.integer("output_height", size[0])
      .integer("output_width", size[1])
      .real("spatial_scale", scale);
  op.integer("sampling_ratio", std::max<int64_t>(sampling_ratio, 0));
  if (aligned) w.need_opset(16);
  if (w.has_opset(16))
    op.text("coordinate_transformation_mode", aligned ? "half_pixel" : "output_half_pixel");
  return op.result();
}

void register_detection(NodeEntries& table) {
  table.add({.ops = "nms", .dtypes = kWideFloats, .write = write_nms});
  table.add({.ops = "multiclass_nms", .dtypes = kWideFloats, .write = write_multiclass_nms});
  table.add({.ops = "roi_align = RoiAlign", .dtypes = kWideFloats, .write = write_roi_align});
}

const EntryFamily family(register_detection);

}  // namespace
}  // namespace sculler::formats::onnx
