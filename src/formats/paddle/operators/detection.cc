// The operators of object detectors. Lists of boxes are grouped by image: through an input of
// counts or, in Paddle 1.x, through their sequence offsets.
#include "formats/paddle/import/operator.h"
#include "ops/rules.h"
#include "sculler/ops/boxes.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/regions.h"
#include "sculler/ops/scan.h"
#include "sculler/ops/sorting.h"
#include "sculler/ops/suppression.h"

namespace sculler::formats::paddle {
namespace {

Tensor counts_of(const Tensor& offsets) {
  return cast(slice(offsets, 0, 1) - slice(offsets, 0, 0, -1), DType::kInt32);
}

Tensor offsets_of(const Tensor& counts) {
  return concat({zeros({1}, DType::kInt64), cumsum(cast(counts, DType::kInt64), 0)});
}

// Boxes that nothing groups belong to one image.
Tensor counts_by_offsets(const TensorList& lod, const Tensor& boxes) {
  require(boxes.rank() > 0, "a list of boxes must have an axis");
  return lod.empty() ? full({1}, boxes.dim(0), DType::kInt32) : counts_of(lod.back());
}

Tensor box_counts(const Call& call, Call::Name boxes) {
  if (call.has_input("RoisNum")) return call.input("RoisNum");
  return counts_by_offsets(call.lod(boxes), call.input(boxes));
}

void set_grouped(Call& call, Call::Name slot, const Tensor& rows, const Tensor& counts) {
  call.set(slot, rows);
  call.set_lod(slot, {offsets_of(counts)});
}

void set_priors(Call& call, Call::Name slot, const Tensor& boxes, const Tensor& variances) {
  call.set(slot, boxes);
  call.set("Variances", variances);
}

Floats steps_of(const Call& call) { return {call.real("step_w", 0), call.real("step_h", 0)}; }

void run_prior_box(Call& call) {
  const auto [boxes, variances] = prior_box(
      call.input("Input"), call.input("Image"), call.reals("min_sizes"),
      call.reals("max_sizes", Floats()), call.reals("aspect_ratios", Floats()),
      call.reals("variances"), call.flag("flip", true), call.flag("clip", true), steps_of(call),
      call.real("offset", 0.5), call.flag("min_max_aspect_ratios_order", false));
  set_priors(call, "Boxes", boxes, variances);
}

void run_density_prior_box(Call& call) {
  const auto [boxes, variances] = density_prior_box(
      call.input("Input"), call.input("Image"), call.integers("densities"),
      call.reals("fixed_sizes"), call.reals("fixed_ratios"), call.reals("variances"),
      call.flag("clip", true), steps_of(call), call.real("offset", 0.5));
  const int last = call.flag("flatten_to_2d", false) ? 2 : 0;
  set_priors(call, "Boxes", flatten(boxes, 0, last), flatten(variances, 0, last));
}

void run_anchor_generator(Call& call) {
  const auto [boxes, variances] = anchor_boxes(
      call.input("Input"), call.reals("anchor_sizes"), call.reals("aspect_ratios"),
      call.reals("variances"), call.reals("stride", Floats{16.0, 16.0}), call.real("offset", 0.5));
  set_priors(call, "Anchors", boxes, variances);
}

void run_yolo_box(Call& call) {
  const auto [boxes, scores] = yolo_box(
      call.input("X"), call.input("ImgSize"), call.integers("anchors"),
      call.integer("class_num", 1), call.real("conf_thresh", 0.01),
      call.integer("downsample_ratio", 32), call.flag("clip_bbox", true), call.real("scale_x_y", 1),
      call.flag("iou_aware", false), call.real("iou_aware_factor", 0.5));
  call.set("Boxes", boxes);
  call.set("Scores", scores);
}

void run_box_coder(Call& call) {
  const std::string type = call.text("code_type", "encode_center_size");
  const bool decodes = type == "decode_center_size";
  require(decodes || type == "encode_center_size",
          "code_type must be 'encode_center_size' or 'decode_center_size', not '{}'", type);
  const int64_t axis = call.integer("axis", 0);
  call.set("OutputBox", box_coder(call.input("PriorBox"), call.optional_input("PriorBoxVar"),
                                  call.input("TargetBox"), call.reals("variance", Floats()),
                                  decodes, call.flag("box_normalized", true), axis));
  const TensorList lod = call.lod(decodes && axis == 1 ? "PriorBox" : "TargetBox");
  if (!lod.empty()) call.set_lod("OutputBox", lod);
}

// Clips to each image as it was before it was resized. ImInfo has (height, width, scale).
void run_box_clip(Call& call) {
  const Tensor boxes = call.input("Input"), info = call.input("ImInfo");
  require(boxes.rank() >= 2 && unify(boxes.dim(-1) % 4, 0),
          "the last axis of Input {} must hold boxes of 4 numbers", boxes.shape());
  require_rank("ImInfo", info, 2);
  require_shape("ImInfo", info, {info.dim(0), 3});
  const Tensor sizes = floor(flip(slice(info, 1, 0, 2), {1}) / slice(info, 1, 2) + 0.5);
  const Tensor images = row_owners(counts_by_offsets(call.lod("Input"), boxes), boxes.dim(0));
  const Tensor limits = unsqueeze(gather(as_dtype(sizes - 1, boxes.dtype()), {images}), {1});
  const Dim corners = numel(Dims(boxes.shape().begin() + 1, boxes.shape().end())) / 2;
  const Tensor points = reshape(boxes, {boxes.dim(0), corners, 2});
  call.set("Output", reshape(maximum(minimum(points, limits), 0), boxes.shape()));
}

// Without an Index output, no detection is reported as [[-1]], with the offsets [0, 1].
void set_detections_or_marker(Call& call, const Tensor& rows, const Tensor& counts) {
  const Dim found = min(rows.dim(0), 1), missing = 1 - found;
  const Dims shape = {rows.dim(0) + missing, rows.dim(1) * found + missing};
  const Tensor numbers = concat({flatten(rows), full({missing}, -1, rows.dtype())});
  call.set("Out", reshape(narrow(numbers, 0, 0, numel(shape)), shape));
  const Tensor offsets = offsets_of(counts);
  call.set_lod(
      "Out",
      {concat({narrow(offsets, 0, 0, counts.dim(0) * found + 1), ones({missing}, DType::kInt64)})});
}

void run_multiclass_nms(Call& call) {
  const Tensor scores = call.input("Scores");
  const auto [rows, index, counts] = multiclass_nms(
      call.input("BBoxes"), scores, scores.rank() == 2 ? box_counts(call, "BBoxes") : Tensor(),
      call.real("score_threshold"), call.integer("nms_top_k"), call.integer("keep_top_k"),
      call.real("nms_threshold", 0.3), call.flag("normalized", true), call.real("nms_eta", 1),
      call.integer("background_label", 0));
  call.set("NmsRoisNum", counts);
  if (call.type() == "multiclass_nms") return set_detections_or_marker(call, rows, counts);
  if (call.type() == "multiclass_nms2") {
    set_grouped(call, "Out", rows, counts);
    set_grouped(call, "Index", index, counts);
  } else {
    call.set("Out", rows);
    call.set("Index", index);
  }
}

void run_matrix_nms(Call& call) {
  const auto [rows, index, counts] = matrix_nms(
      call.input("BBoxes"), call.input("Scores"), call.real("score_threshold"),
      call.real("post_threshold", 0), call.integer("nms_top_k"), call.integer("keep_top_k"),
      call.flag("use_gaussian", false), call.real("gaussian_sigma", 2),
      call.integer("background_label", 0), call.flag("normalized", true));
  call.set("Index", index);
  call.set("RoisNum", counts);
  // Files from before the counts were an output have only the offsets to tell images apart.
  if (call.output_count("RoisNum") == 0) return set_grouped(call, "Out", rows, counts);
  call.set("Out", rows);
}

void run_generate_proposals(Call& call) {
  const auto [boxes, scores, counts] = generate_proposals(
      call.input("Scores"), call.input("BboxDeltas"),
      call.input(call.has_input("ImInfo") ? "ImInfo" : "ImShape"), call.input("Anchors"),
      call.input("Variances"), call.integer("pre_nms_topN"), call.integer("post_nms_topN"),
      call.real("nms_thresh"), call.real("min_size"), call.real("eta"),
      call.flag("pixel_offset", true));
  set_grouped(call, "RpnRois", boxes, counts);
  set_grouped(call, "RpnRoiProbs", scores, counts);
  call.set("RpnRoisNum", counts);
  if (call.wants("RpnRoisLod")) call.set("RpnRoisLod", slice(offsets_of(counts), 0, 1));
}

void run_distribute_fpn_proposals(Call& call) {
  const TensorList results = distribute_fpn_proposals(
      call.input("FpnRois"), box_counts(call, "FpnRois"), call.integer("min_level"),
      call.integer("max_level"), call.integer("refer_level"), call.real("refer_scale"),
      call.flag("pixel_offset", true));
  const int levels = results.size() / 2;
  const TensorList counts(results.begin() + levels, results.end() - 1);
  call.set_all("MultiFpnRois", TensorList(results.begin(), results.begin() + levels));
  if (call.output_count("MultiLevelRoIsNum") > 0) call.set_all("MultiLevelRoIsNum", counts);
  call.set("RestoreIndex", results.back());
  if (call.has_input("RoisNum")) return;
  for (int level = 0; level < levels && !call.is_pir(); ++level) {
    call.set_lod("MultiFpnRois", {offsets_of(counts[level])}, level);
  }
}

// The best boxes of all levels and images together, grouped by image.
void run_collect_fpn_proposals(Call& call) {
  const TensorList boxes = call.inputs("MultiLevelRois"), given = call.inputs("MultiLevelRoIsNum");
  require(!boxes.empty() && (given.empty() || given.size() == boxes.size()),
          "{} levels of boxes do not fit {} of counts", boxes.size(), given.size());
  TensorList owners;
  Dim images;
  for (int level = 0; level < boxes.size(); ++level) {
    require_rank("MultiLevelRois", boxes[level], 2);
    const Tensor counts = given.empty()
                              ? counts_by_offsets(call.lod("MultiLevelRois", level), boxes[level])
                              : given[level];
    owners.push_back(row_owners(counts, boxes[level].dim(0)));
    images = counts.dim(0);
  }
  const Tensor scores = flatten(concat(call.inputs("MultiLevelScores"))), rois = concat(boxes);
  require_shape("MultiLevelScores", scores, {rois.dim(0)});
  // Of equal scores, the last goes first.
  const Tensor best = slice(flip(argsort(scores), {0}), 0, 0, call.integer("post_nms_topN"));
  const Tensor chosen_owners = gather(concat(owners), {best});
  const Tensor counts =
      cast(sum(one_hot(chosen_owners, images, DType::kInt64), {0}), DType::kInt32);
  set_grouped(call, "FpnRois", gather(rois, {gather(best, {argsort(chosen_owners)})}), counts);
  call.set("RoisNum", counts);
}

// What the operators that pool regions share.
struct Regions {
  explicit Regions(const Call& call)
      : x(call.input("X")),
        boxes(call.input("ROIs")),
        // Paddle 1.8 could pass the offsets as a tensor.
        counts(call.has_input("RoisLod") ? counts_of(call.input("RoisLod"))
                                         : box_counts(call, "ROIs")),
        size{call.integer("pooled_height", 1), call.integer("pooled_width", 1)},
        scale(call.real("spatial_scale", 1)) {}

  Tensor x;
  Tensor boxes;
  Tensor counts;
  Ints size;
  double scale;
};

void set_pooled(Call& call, const Tensor& pooled) {
  call.set("Out", pooled);
  const TensorList lod = call.lod("ROIs");
  if (!lod.empty()) call.set_lod("Out", lod);
}

void run_roi_align(Call& call) {
  const Regions r(call);
  set_pooled(call, roi_align(r.x, r.boxes, r.counts, r.size, r.scale,
                             call.integer("sampling_ratio", -1), call.flag("aligned", false)));
}

void run_roi_pool(Call& call) {
  const Regions r(call);
  const auto [largest, cells] = roi_pool(r.x, r.boxes, r.counts, r.size, r.scale);
  set_pooled(call, largest);
  call.set("Argmax", cells);
}

void run_psroi_pool(Call& call) {
  const Regions r(call);
  const Tensor pooled = psroi_pool(r.x, r.boxes, r.counts, r.size, r.scale);
  require(unify(pooled.dim(1), call.integer("output_channels", 1)),
          "X {} does not have output_channels ({}) channels for each of the bins {}", r.x.shape(),
          call.integer("output_channels", 1), r.size);
  set_pooled(call, pooled);
}

void register_detection(OperatorTable& table) {
  table.add({.desc = "prior_box",
             .pir = "prior_box(Input, Image) -> Boxes, Variances",
             .run = run_prior_box});
  table.add({.desc = "density_prior_box", .run = run_density_prior_box});
  table.add({.desc = "anchor_generator",
             .pir = "anchor_generator(Input) -> Anchors, Variances",
             .run = run_anchor_generator});
  table.add(
      {.desc = "yolo_box", .pir = "yolo_box(X, ImgSize) -> Boxes, Scores", .run = run_yolo_box});
  table.add({.desc = "box_coder",
             .pir = "box_coder(PriorBox, PriorBoxVar, TargetBox) -> OutputBox",
             .run = run_box_coder});
  table.add({.desc = "box_clip", .pir = "box_clip(Input, ImInfo) -> Output", .run = run_box_clip});
  table.add({.desc = "iou_similarity", .run = [](Call& call) {
               call.set("Out", box_iou(call.input("X"), call.input("Y"),
                                       call.flag("box_normalized", true)));
             }});

  table.add({.desc = "nms",
             .pir = "nms(Boxes) -> KeepBoxesIdxs with iou_threshold = threshold",
             .run = [](Call& call) {
               call.set("KeepBoxesIdxs", nms(call.input("Boxes"), call.real("iou_threshold", 1)));
             }});
  table.add({.desc = "multiclass_nms|multiclass_nms2|multiclass_nms3",
             .pir = "multiclass_nms3(BBoxes, Scores, RoisNum) -> Out, Index, NmsRoisNum",
             .run = run_multiclass_nms});
  table.add({.desc = "matrix_nms",
             .pir = "matrix_nms(BBoxes, Scores) -> Out, Index, RoisNum",
             .run = run_matrix_nms});
  table.add({.desc = "generate_proposals|generate_proposals_v2",
             .pir = "generate_proposals(Scores, BboxDeltas, ImShape, Anchors, Variances)"
                    " -> RpnRois, RpnRoiProbs, RpnRoisNum"
                    " with pre_nms_topN = pre_nms_top_n, post_nms_topN = post_nms_top_n",
             .run = run_generate_proposals});
  table.add({.desc = "distribute_fpn_proposals",
             .pir = "distribute_fpn_proposals(FpnRois, RoisNum)"
                    " -> MultiFpnRois, MultiLevelRoIsNum, RestoreIndex",
             .run = run_distribute_fpn_proposals});
  table.add({.desc = "collect_fpn_proposals",
             .pir = "collect_fpn_proposals(MultiLevelRois, MultiLevelScores, MultiLevelRoIsNum)"
                    " -> FpnRois, RoisNum with post_nms_topN = post_nms_topn",
             .run = run_collect_fpn_proposals});

  table.add(
      {.desc = "roi_align", .pir = "roi_align(X, ROIs, RoisNum) -> Out", .run = run_roi_align});
  table.add({.desc = "roi_pool",
             .pir = "roi_pool(X, ROIs, RoisNum) -> Out, Argmax",
             .run = run_roi_pool});
  table.add(
      {.desc = "psroi_pool", .pir = "psroi_pool(X, ROIs, RoisNum) -> Out", .run = run_psroi_pool});
}

const OperatorFamily family(register_detection);

}  // namespace
}  // namespace sculler::formats::paddle
