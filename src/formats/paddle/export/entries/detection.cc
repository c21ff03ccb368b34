// Entries for boxes, regions, suppression, sampling between cells, and decoding.
#include "formats/paddle/export/entry.h"
#include "ops/along.h"
#include "ops/rules.h"

namespace sculler::formats::paddle {
namespace {

using In = const Tensor&;
using List = const Ints&;
using Reals = const Floats&;
using Mode = const std::string&;

// Paddle counts boxes, and measures images, in int32.
Tensor as_int32(In x) { return x.defined() ? as_dtype(x, DType::kInt32) : x; }

TensorList write_prior_box(Writer& w, In input, In image, Reals min_sizes, Reals max_sizes,
                           Reals aspect_ratios, Reals variances, bool flip, bool clip, Reals steps,
                           double offset, bool min_max_order) {
  Draft op = w.op();
  op.input("Input", input).input("Image", as_dtype(image, input.dtype()));
  op.reals("min_sizes", min_sizes).reals("max_sizes", max_sizes);
  op.reals("aspect_ratios", aspect_ratios).reals("variances", variances);
  op.flag("flip", flip).flag("clip", clip).real("step_w", steps[0]).real("step_h", steps[1]);
  op.real("offset", offset).flag("min_max_aspect_ratios_order", min_max_order);
  return op.results({{"Boxes", w.spec(0)}, {"Variances", w.spec(1)}});
}

TensorList write_yolo_box(Writer& w, In x, In img_size, List anchors, int64_t classes,
                          double threshold, int64_t downsample_ratio, bool clip, double scale_x_y,
                          bool iou_aware, double iou_aware_factor) {
  Draft op = w.op();
  op.input("X", x).input("ImgSize", as_int32(img_size)).integers("anchors", anchors);
  op.integer("class_num", classes).real("conf_thresh", threshold);
  op.integer("downsample_ratio", downsample_ratio).flag("clip_bbox", clip);
  op.real("scale_x_y", scale_x_y).flag("iou_aware", iou_aware);
  op.real("iou_aware_factor", iou_aware_factor);
  return op.results({{"Boxes", w.spec(0)}, {"Scores", w.spec(1)}});
}

Tensor write_box_coder(Writer& w, In priors, In prior_variances, In targets, Reals variance,
                       bool decodes, bool normalized, int64_t axis) {
  if (targets.rank() != (decodes ? 3 : 2)) return {};
  Draft op = w.op();
  op.input("PriorBox", priors).input("PriorBoxVar", prior_variances).input("TargetBox", targets);
  op.text("code_type", decodes ? "decode_center_size" : "encode_center_size");
  op.flag("box_normalized", normalized).integer("axis", axis);
  return op.reals("variance", prior_variances.defined() ? Floats() : variance).result("OutputBox");
}

Tensor write_nms(Writer& w, In boxes, double threshold) {
  Draft op = w.op();
  op.input("Boxes", boxes).real("iou_threshold|threshold", threshold);
  return op.result("KeepBoxesIdxs");
}

TensorList write_multiclass_nms(Writer& w, In boxes, In scores, In counts, double score_threshold,
                                int64_t nms_top_k, int64_t keep_top_k, double nms_threshold,
                                bool normalized, double eta, int64_t background) {
  Draft op = w.op();
  op.input("BBoxes", boxes).input("Scores", scores).input("RoisNum", as_int32(counts));
  op.real("score_threshold", score_threshold).integer("nms_top_k", nms_top_k);
  op.integer("keep_top_k", keep_top_k).real("nms_threshold", nms_threshold);
  op.flag("normalized", normalized).real("nms_eta", eta).integer("background_label", background);
  return op.results({{"Out", w.spec(0)}, {"Index", w.spec(1)}, {"NmsRoisNum", w.spec(2)}});
}

TensorList write_matrix_nms(Writer& w, In boxes, In scores, double score_threshold,
                            double post_threshold, int64_t nms_top_k, int64_t keep_top_k,
                            bool use_gaussian, double sigma, int64_t background, bool normalized) {
  Draft op = w.op();
  op.input("BBoxes", boxes).input("Scores", scores).real("score_threshold", score_threshold);
  op.integer("nms_top_k", nms_top_k).integer("keep_top_k", keep_top_k);
  op.real("post_threshold", post_threshold).flag("use_gaussian", use_gaussian);
  op.real("gaussian_sigma", sigma).integer("background_label", background);
  op.flag("normalized", normalized);
  return op.results({{"Out", w.spec(0)}, {"Index", w.spec(1)}, {"RoisNum", w.spec(2)}});
}

TensorList write_proposals(Writer& w, In scores, In deltas, In img_size, In anchors, In variances,
                           int64_t pre_nms_top_n, int64_t post_nms_top_n, double threshold,
                           double min_size, double eta, bool pixel_offset) {
  require(img_size.dim(1) != 3, "only Paddle 1.x takes a scale with each image's size");
  Draft op = w.op();
  op.input("Scores", scores).input("BboxDeltas", deltas);
  op.input("ImShape", as_dtype(img_size, scores.dtype()));
  op.input("Anchors", anchors).input("Variances", variances);
  op.integer("pre_nms_topN|pre_nms_top_n", pre_nms_top_n);
  op.integer("post_nms_topN|post_nms_top_n", post_nms_top_n).real("nms_thresh", threshold);
  op.real("min_size", min_size).real("eta", eta).flag("pixel_offset", pixel_offset);
  return op.results(
      {{"RpnRois", w.spec(0)}, {"RpnRoiProbs", w.spec(1)}, {"RpnRoisNum", w.spec(2)}});
}

Draft begin_pooling(Writer& w, In x, In boxes, In counts, List size, double scale) {
  Draft op = w.op();
  op.input("X", x).input("ROIs", as_dtype(boxes, x.dtype())).input("RoisNum", as_int32(counts));
  op.integer("pooled_height", size[0]).integer("pooled_width", size[1]);
  op.real("spatial_scale", scale);
  return op;
}

Tensor write_roi_align(Writer& w, In x, In boxes, In counts, List size, double scale,
                       int64_t sampling_ratio, bool aligned) {
  Draft op = begin_pooling(w, x, boxes, counts, size, scale);
  return op.integer("sampling_ratio", sampling_ratio).flag("aligned", aligned).result();
}

TensorList write_roi_pool(Writer& w, In x, In boxes, In counts, List size, double scale) {
  Draft op = begin_pooling(w, x, boxes, counts, size, scale);
  return op.results({{"Out", w.spec(0)}, {"Argmax", w.spec(1)}});
}

Tensor write_psroi_pool(Writer& w, In x, In boxes, In counts, List size, double scale) {
  const Dim channels = w.spec().shape[1];
  require(channels.is_int(), "Paddle needs a fixed number of channels, not {}", x.dim(1));
  Draft op = begin_pooling(w, x, boxes, counts, size, scale);
  return op.integer("output_channels", channels.value()).result();
}

Tensor write_grid_sample(Writer& w, In x, In grid, Mode mode, Mode padding, bool align_corners) {
  Draft op = w.op();
  op.input("X", x).input("Grid", as_dtype(grid, x.dtype())).text("mode", mode);
  return op.text("padding_mode", padding).flag("align_corners", align_corners).result("Output");
}

Tensor write_affine_grid(Writer& w, In theta, const Dims& size, bool align_corners) {
  Dims shape = {theta.dim(0), 1};
  shape.append(size.begin(), size.end());
  Draft op = w.op();
  op.input("Theta", theta).sizes("output_shape", shape, "OutputShape");
  return op.flag("align_corners", align_corners).result("Output");
}

Tensor write_deform_conv(Writer& w, In x, In offset, In weight, In bias, In mask, List stride,
                         List padding, List dilation, int64_t deformable_groups, int64_t groups) {
  Draft op = w.op(mask.defined() ? "deformable_conv" : "deformable_conv_v1|deformable_conv");
  op.input("Input", x).input("Offset", offset).input("Filter", weight).input("Mask", mask);
  op.integers("strides", stride).integers("paddings", padding).integers("dilations", dilation);
  op.integer("deformable_groups", deformable_groups).integer("groups", groups);
  const Tensor y = op.integer("im2col_step", 1).result("Output");
  return bias.defined() ? y + lying_along(bias, 1, y.rank()) : y;
}

TensorList write_viterbi(Writer& w, In potentials, In transitions, In lengths, bool has_ends) {
  Draft op = w.op();
  op.input("Input", potentials).input("Transition", transitions);
  op.input("Length", as_dtype(lengths, DType::kInt64)).flag("include_bos_eos_tag", has_ends);
  return op.results({{"Scores", w.spec(0)}, {"Path", w.spec(1)}});
}

Tensor write_gather_tree(Writer& w, In ids, In parents) {
  return w.op().input("Ids", ids).input("Parents", as_dtype(parents, ids.dtype())).result();
}

void register_detection(EntryTable& table) {
  const auto add = [&](std::string_view ops, Rule<TensorList, Writer&> write) {
    table.add({.ops = ops, .dtypes = kWideFloats, .write = write});
  };
  add("prior_box", write_prior_box);
  add("yolo_box", write_yolo_box);
  add("box_coder", write_box_coder);
  add("nms", write_nms);
  add("multiclass_nms = multiclass_nms3", write_multiclass_nms);
  add("matrix_nms", write_matrix_nms);
  add("generate_proposals = generate_proposals_v2|generate_proposals", write_proposals);
  add("roi_align", write_roi_align);
  add("roi_pool", write_roi_pool);
  add("psroi_pool", write_psroi_pool);
  add("grid_sample = grid_sampler|grid_sample", write_grid_sample);
  add("affine_grid", write_affine_grid);
  add("deform_conv", write_deform_conv);
  add("viterbi_decode", write_viterbi);
  table.add({.ops = "gather_tree", .write = write_gather_tree});
}

const EntryFamily family(register_detection);

}  // namespace
}  // namespace sculler::formats::paddle
