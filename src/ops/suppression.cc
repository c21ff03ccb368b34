// Non-maximum suppression: keeping the best of boxes that overlap. How many remain depends on the
// data. A negative limit on a number of boxes means none.
#include "sculler/ops/suppression.h"

#include "ops/rules.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/sorting.h"

namespace sculler {
namespace {

using In = const Tensor&;

Spec nms_spec(In boxes) {
  require_rank("boxes", boxes, 2);
  require_shape("boxes", boxes, {boxes.dim(0), 4});
  return {{Dim::unknown()}, DType::kInt64};
}

Tensor kept_by_score(In boxes, In scores, In category_idxs, const Ints& categories,
                     double threshold) {
  nms_spec(boxes);
  require_shape("scores", scores, {boxes.dim(0)});
  require_shape("category_idxs", category_idxs, {boxes.dim(0)});
  const Tensor order = argsort(scores, 0, true), ranked = gather(boxes, {order});
  if (!category_idxs.defined()) return gather(order, {nms(ranked, threshold)});

  const Tensor ranked_categories = gather(category_idxs, {order});
  Tensor is_kept = zeros(order.shape(), DType::kInt32);
  for (const int64_t category : categories) {
    const Tensor members = select(nonzero(equal(ranked_categories, category)), 1, 0);
    const Tensor kept = gather(members, {nms(gather(ranked, {members}), threshold)});
    is_kept = scatter(is_kept, {kept}, ones(kept.shape(), DType::kInt32));
  }
  return gather(order, {select(nonzero(is_kept), 1, 0)});
}

Specs detection_specs(In boxes, Dim images) {
  return {{{Dim::unknown(), boxes.dim(2) + 2}, boxes.dtype()},
          {{Dim::unknown(), 1}, DType::kInt32},
          {{images}, DType::kInt32}};
}

void check_candidates(In boxes, In scores) {
  require_rank("boxes", boxes, 3);
  require_same_dtype("boxes", boxes, "scores", scores);
  require(scores.rank() == 3 && unify(scores.dim(0), boxes.dim(0)) &&
              unify(scores.dim(2), boxes.dim(1)),
          "scores {} must be [images, classes, boxes] for boxes {}", scores.shape(), boxes.shape());
}

Specs multiclass_specs(In boxes, In scores, In rois_num) {
  require_rank("boxes", boxes, 3);
  const Dim length = boxes.dim(2);
  require(length.is_int() ? Dims{4, 8, 16, 24, 32}.contains(length) : unify(length, 4),
          "the last axis of boxes {} must have 4 entries, or 8, 16, 24 or 32 for polygons",
          boxes.shape());
  if (!rois_num.defined()) {
    check_candidates(boxes, scores);
    return detection_specs(boxes, boxes.dim(0));
  }
  require_same_dtype("boxes", boxes, "scores", scores);
  require_shape("scores", scores, {boxes.dim(0), boxes.dim(1)});
  require_dtype("rois_num", rois_num, kInteger);
  require_rank("rois_num", rois_num, 1);
  return detection_specs(boxes, rois_num.dim(0));
}

Specs matrix_specs(In boxes, In scores) {
  check_candidates(boxes, scores);
  require_shape("boxes", boxes, {boxes.dim(0), boxes.dim(1), 4});
  return detection_specs(boxes, boxes.dim(0));
}

Specs proposal_specs(In scores, In deltas, In img_size, In anchors, In variances) {
  require_rank("scores", scores, 4);
  const Dim images = scores.dim(0), count = scores.dim(1);
  require_shape("bbox_deltas", deltas, {images, count * 4, scores.dim(2), scores.dim(3)});
  require_same_dtype("scores", scores, "bbox_deltas", deltas);
  require_dtype("img_size", img_size, kReal);
  require_rank("img_size", img_size, 2);
  require_shape("img_size", img_size, {images, img_size.dim(1) == 3 ? 3 : 2});
  const Dim numbers = count * 4 * scores.dim(2) * scores.dim(3);
  require(unify(numel(anchors.shape()), numbers) && unify(numel(variances.shape()), numbers),
          "anchors {} and variances {} must hold 4 numbers for each of an image's scores {}",
          anchors.shape(), variances.shape(), scores.shape());
  require_same_dtype("scores", scores, "anchors", anchors);
  require_same_dtype("scores", scores, "variances", variances);
  return {{{Dim::unknown(), 4}, scores.dtype()},
          {{Dim::unknown(), 1}, scores.dtype()},
          {{images}, DType::kInt32}};
}

void register_suppression(OpTable& ops) {
  const auto add = [&](std::string_view schema, Rule<Specs> shape) {
    ops.add({.schema = schema,
             .dtypes = DType::kFloat32 | DTypeSet(DType::kFloat64),
             .shape = shape,
             .differentiable_results = 0});
  };
  // The positions of the boxes that no earlier one that is kept overlaps by more than the
  // threshold.
  add("nms(Tensor boxes, float iou_threshold) -> Tensor", nms_spec);
  // The same from the highest score down, within each of `categories` if boxes have any.
  ops.add({.schema = "ranked_nms(Tensor boxes, Tensor scores, Tensor? category_idxs,"
                     " int[] categories, float iou_threshold) -> Tensor",
           .dtypes = DType::kFloat32 | DTypeSet(DType::kFloat64),
           .differentiable_results = 0,
           .decompose = kept_by_score,
           .keeps_half = true});
  // These two give rows of (class, score, box), each row's position among the boxes, and the rows'
  // counts by image. Boxes are [images, boxes, 4] and scores [images, classes, boxes]; or, with
  // `rois_num` to group them by image, [boxes, classes, 4] and [boxes, classes].
  add("multiclass_nms(Tensor boxes, Tensor scores, Tensor? rois_num, float score_threshold,"
      " int nms_top_k, int keep_top_k, float nms_threshold = 0.3, bool normalized = True,"
      " float nms_eta = 1.0, int background_label = 0) -> Tensor, Tensor, Tensor",
      multiclass_specs);
  // It lowers the scores of boxes that better ones overlap.
  add("matrix_nms(Tensor boxes, Tensor scores, float score_threshold, float post_threshold,"
      " int nms_top_k, int keep_top_k, bool use_gaussian = False, float gaussian_sigma = 2.0,"
      " int background_label = 0, bool normalized = True) -> Tensor, Tensor, Tensor",
      matrix_specs);
  // A region proposal network's boxes, their scores, and their counts by image. `img_size` has rows
  // of (height, width), and perhaps the scale by which the image was resized, which `min_size` then
  // precedes. An image without proposals gets one of zeros.
  add("generate_proposals(Tensor scores, Tensor bbox_deltas, Tensor img_size, Tensor anchors,"
      " Tensor variances, int pre_nms_top_n, int post_nms_top_n, float nms_thresh, float min_size,"
      " float eta, bool pixel_offset) -> Tensor, Tensor, Tensor",
      proposal_specs);
}

const OpFamily family(register_suppression);

}  // namespace
}  // namespace sculler
