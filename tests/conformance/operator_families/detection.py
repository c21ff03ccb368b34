"""The operators of object detectors."""

import numpy as np
from operator_cases import DESC, PIR, Cases, drawn, floats, given, integers, legacy, paddle

case = Cases()
F32, I32 = "float32", "int32"
VARIANCES = [0.1, 0.1, 0.2, 0.2]


def boxes(*sizes, reach=20.0, size=15.0, whole=False):
    def draw(rng, shape):
        near = rng.uniform(-2, reach, (*shape[:-1], 2))
        corners = np.concatenate([near, near + rng.uniform(0.5, size, near.shape)], -1)
        return (corners.round() if whole else corners).astype(F32)

    return drawn((*sizes, 4), draw)


def polygons(*sizes, corners):
    """Star-shaped, so not always convex, and turning either way."""

    def draw(rng, shape):
        shape = *shape[:-1], corners
        turns = (np.arange(corners) + rng.uniform(0, 0.8, shape)) / corners
        turns *= rng.choice([-1, 1], (*shape[:-1], 1))
        points = rng.uniform(3, 8, shape) * np.exp(2j * np.pi * turns)
        points += rng.uniform(0, 12, (*shape[:-1], 2)).view(complex)
        return points.view(float).astype(F32)

    return drawn((*sizes, 2 * corners), draw)


def scores(*sizes):
    return floats(*sizes, low=0, high=1)


def tied(*sizes):
    return drawn(sizes, lambda rng, shape: (rng.integers(0, 6, shape) / 5).astype(F32))


def counts(*values):
    return given(values, I32, free=[0])


def vision(name, function, *inputs, options=None, **settings):
    """A case of a function in paddle.vision.ops, with all its results in one list."""

    def call(*variables):
        results = getattr(paddle.vision.ops, function)(*variables, **settings)
        return [each for each in paddle.utils.flatten(results) if each is not None]

    case(name, call, *inputs, **(options or {}))


MAPS = floats(-1, 2, -3, -4), floats(-1, 3, -30, -44)
PRIORS = dict(Boxes=F32, Variances=F32)
SIZES = dict(min_sizes=[4.0, 9.0], max_sizes=[8.0, 20.0], aspect_ratios=[1.0, 2.0, 0.5, 3.0])
vision("prior_box", "prior_box", *MAPS, **SIZES, flip=True, clip=True)
vision("prior_box_one_step", "prior_box", *MAPS, min_sizes=[4.0], steps=[8.0, 0.0], offset=0.2)
vision(
    *("prior_box_squares_first", "prior_box", *MAPS),
    **SIZES | dict(steps=[8.0, 6.0], min_max_aspect_ratios_order=True),
)
for label, settings in {
    "": dict(clip=False),
    "_flat": dict(flatten_to_2d=True, step_w=9.0, step_h=6.0, offset=0.3),
}.items():
    case.legacy(
        *(f"density_prior_box{label}", "density_prior_box", dict(Input=MAPS[0], Image=MAPS[1])),
        PRIORS,
        **dict(densities=[4, 3, 1], fixed_sizes=[4.0, 9.0, 30.0], fixed_ratios=[1.0, 2.0]),
        **dict(variances=VARIANCES, **settings),
    )
case.legacy(
    *("anchor_generator", "anchor_generator", dict(Input=MAPS[0])),
    dict(Anchors=F32, Variances=F32),
    **dict(anchor_sizes=[32.0, 64.0], aspect_ratios=[0.5, 1.0, 2.0, 0.3], stride=[16.0, 8.0]),
    **dict(variances=VARIANCES, offset=0.4),
)
case(
    "anchor_generator_pir",
    lambda x: paddle._C_ops.anchor_generator(x, [32.0], [0.5, 2.0], VARIANCES, [4.0, 4.0], 0.5),
    MAPS[0],
    only=PIR,
)

YOLO = dict(anchors=[10, 13, 16, 30], class_num=3, conf_thresh=0.4, downsample_ratio=8)
IMAGE_SIZES = integers(-2, 2, low=30, high=90, dtype=I32)
vision("yolo_box", "yolo_box", floats(-2, 16, -3, -4), IMAGE_SIZES, **YOLO)
vision(
    *("yolo_box_iou_aware", "yolo_box", floats(-2, 18, -3, -4), IMAGE_SIZES),
    **YOLO | dict(clip_bbox=False, scale_x_y=1.2, iou_aware=True, iou_aware_factor=0.3),
)

DECODE = dict(code_type="decode_center_size")
SCALES = floats(-5, 4, low=0.1, high=0.5)
vision("encode", "box_coder", boxes(-5), SCALES, boxes(-3), box_normalized=False)
vision("decode", "box_coder", boxes(-5), SCALES, floats(-3, -5, 4), **DECODE)
case(
    "decode_by_row",
    lambda priors, codes: paddle.vision.ops.box_coder(
        priors, VARIANCES, codes, **DECODE, box_normalized=False, axis=1
    ),
    *(boxes(-5), floats(-5, 3, 4)),
)
case.legacy(
    "encode_plain", "box_coder", dict(PriorBox=boxes(5), TargetBox=boxes(-3)), dict(OutputBox=F32)
)
for normalized in (False, True):
    case.legacy(
        *(f"iou_{normalized}", "iou_similarity", dict(X=boxes(-6), Y=boxes(-5))),
        box_normalized=normalized,
    )
INFO = given([[20, 25, 1.0], [31, 18, 2.0]], free=[0])
case.legacy(
    *("box_clip", "box_clip", dict(Input=boxes(-5, 3).with_lod([0, 2, 5]), ImInfo=INFO)),
    dict(Output=F32),
)

vision("nms", "nms", boxes(-40), iou_threshold=0.2)
vision("nms_of_whole_pixels", "nms", boxes(-60, reach=4, size=3, whole=True), iou_threshold=0.25)
case("nms_by_score", lambda b, s: paddle.vision.ops.nms(b, 0.2, s), boxes(-40), scores(-40))

NMS = dict(
    score_threshold=0.2,
    nms_top_k=25,
    keep_top_k=12,
    nms_threshold=0.25,
    normalized=True,
    nms_eta=1.0,
    background_label=0,
)


def multiclass(name, *inputs, **changes):
    settings = NMS | changes

    def call(regions, values, sizes=None):
        if paddle.framework.in_pir_mode():
            return paddle._C_ops.multiclass_nms3(regions, values, sizes, *settings.values())
        slots = dict(BBoxes=regions, Scores=values) | ({} if sizes is None else dict(RoisNum=sizes))
        return legacy(
            "multiclass_nms3", slots, dict(Out=F32, Index=I32, NmsRoisNum=I32), **settings
        )

    case(name, call, *inputs)


CANDIDATES = boxes(-2, -40), scores(-2, 4, -40)
NO_LIMITS = dict(nms_top_k=-1, keep_top_k=-1, background_label=-1)
multiclass("multiclass", *CANDIDATES)
multiclass("multiclass_unlimited", *CANDIDATES, **NO_LIMITS, normalized=False)
multiclass("multiclass_adaptive", *CANDIDATES, **NO_LIMITS, nms_threshold=0.7, nms_eta=0.6)
multiclass("multiclass_ties", CANDIDATES[0], tied(-2, 4, -40), keep_top_k=20)
multiclass("multiclass_whole", boxes(-2, -40, reach=3, size=2, whole=True), CANDIDATES[1])
multiclass("multiclass_nothing", *CANDIDATES, score_threshold=1.0)
multiclass("multiclass_keep_none", *CANDIDATES, keep_top_k=0)
multiclass("multiclass_by_class", boxes(-40, 3), tied(-40, 3), counts(25, 0, 15))
multiclass("multiclass_by_class_all", boxes(-40, 3), scores(-40, 3), counts(25, 15), **NO_LIMITS)
multiclass("multiclass_quadrilaterals", polygons(-2, -40, corners=4), CANDIDATES[1], **NO_LIMITS)
multiclass("multiclass_octagons", polygons(-2, -40, corners=8), CANDIDATES[1], **NO_LIMITS)

for operator, outputs in {"": dict(Out=F32), "2": dict(Out=F32, Index=I32)}.items():
    for label, slots, changes in [
        ("", CANDIDATES, {}),
        ("_nothing", CANDIDATES, dict(score_threshold=1.0)),
        ("_lod", [x.with_lod([0, 25, 40]) for x in (boxes(-40, 3), scores(-40, 3))], {}),
    ]:
        case.legacy(
            *(f"old_nms{operator}{label}", f"multiclass_nms{operator}"),
            *(dict(BBoxes=slots[0], Scores=slots[1]), outputs),
            **NMS | changes,
        )

MATRIX = dict(score_threshold=0.2, post_threshold=0.3, nms_top_k=25, keep_top_k=30)
for label, values, changes in [
    ("linear", CANDIDATES[1], {}),
    ("gaussian", CANDIDATES[1], dict(use_gaussian=True, gaussian_sigma=1.5, normalized=False)),
    ("unlimited", CANDIDATES[1], NO_LIMITS),
    ("ties", tied(-2, 4, -40), {}),
    ("nothing", CANDIDATES[1], dict(post_threshold=1.0)),
]:
    vision(
        *(f"matrix_{label}", "matrix_nms", CANDIDATES[0], values),
        **MATRIX | changes | dict(return_index=True),
    )

DELTAS = floats(-2, 12, -4, -5)
ANCHORS = boxes(-4, -5, 3), floats(-4, -5, 3, 4, low=0.1, high=3)
PROPOSALS = dict(pre_nms_top_n=40, post_nms_top_n=15, nms_thresh=0.4, min_size=2.0)
for label, values, changes in [
    ("plain", scores(-2, 3, -4, -5), {}),
    ("pixels", scores(-2, 3, -4, -5), dict(pixel_offset=True, min_size=0.0, post_nms_top_n=0)),
    ("adaptive", scores(-2, 3, -4, -5), dict(nms_thresh=0.9, eta=0.7, pre_nms_top_n=-1)),
    ("ties", tied(-2, 3, -4, -5), {}),
    ("ties_unlimited", tied(-2, 3, -4, -5), dict(pre_nms_top_n=100)),
    ("unsuppressed", scores(-2, 3, -4, -5), dict(nms_thresh=0.0)),
    ("nothing", scores(-2, 3, -4, -5), dict(min_size=100.0)),
]:
    vision(
        *(f"proposals_{label}", "generate_proposals", values, DELTAS),
        *(floats(-2, 2, low=20, high=30), *ANCHORS),
        options=dict(tolerance=5e-5),
        **PROPOSALS | changes | dict(return_rois_num=True),
    )

LEVELS = dict(min_level=2, max_level=5, refer_level=3, refer_scale=16)
for pixel_offset in (False, True):
    case(
        f"distribute_{pixel_offset}",
        lambda rois, sizes, pixel_offset=pixel_offset: paddle.utils.flatten(
            paddle.vision.ops.distribute_fpn_proposals(
                rois, **LEVELS, pixel_offset=pixel_offset, rois_num=sizes
            )
        ),
        *(boxes(-60, size=50, whole=True), counts(35, 2, 23)),
    )


def collect(*variables):
    rois, values, sizes = (list(variables[i::3]) for i in range(3))
    if paddle.framework.in_pir_mode():
        return paddle._C_ops.collect_fpn_proposals(rois, values, sizes, 9)
    slots = dict(MultiLevelRois=rois, MultiLevelScores=values, MultiLevelRoIsNum=sizes)
    return legacy("collect_fpn_proposals", slots, dict(FpnRois=F32, RoisNum=I32), post_nms_topN=9)


case("collect", collect, boxes(-9), tied(-9, 1), counts(4, 5), boxes(-7), tied(-7, 1), counts(5, 2))

REGIONS = floats(-3, 12, -9, -11), boxes(-9), counts(4, 0, 5)
vision("roi_align", "roi_align", *REGIONS, output_size=(2, 3), spatial_scale=0.5)
vision("roi_align_unaligned", "roi_align", *REGIONS, output_size=3, sampling_ratio=2, aligned=False)
ODD_BOXES = given([[5, 5, 2, 1], [-90, -70, 300, 200], [3, 3, 3.1, 3.1], [40, 2, 50, 6.0]])
ODD_REGIONS = floats(1, 4, 9, 11), ODD_BOXES, counts(4)
vision("roi_align_odd", "roi_align", *ODD_REGIONS, output_size=2, sampling_ratio=2)
vision("roi_align_odd_adaptive", "roi_align", *ODD_REGIONS, output_size=2, aligned=False)
vision("roi_pool_odd", "roi_pool", *ODD_REGIONS, output_size=2)
for function in ("roi_pool", "psroi_pool"):
    vision(
        *(function, function, *REGIONS),
        # Paddle 2 leaves the counts out of a program's psroi_pool.
        options=dict(only=PIR if function == "psroi_pool" else None),
        **dict(output_size=(2, 3), spatial_scale=0.5),
    )
    case.legacy(
        *(f"{function}_lod", function, dict(X=REGIONS[0], ROIs=boxes(-9).with_lod([0, 4, 6, 9]))),
        dict(Out=F32) | (dict(Argmax="int64") if function == "roi_pool" else {}),
        **dict(pooled_height=2, pooled_width=2, output_channels=3, spatial_scale=0.4),
    )


def pyramid_of_paddle_1(values, deltas, info, anchors, variances, features):
    """Faster R-CNN's second stage, where only sequence offsets say which image a box is in."""
    slots = dict(BboxDeltas=deltas, ImInfo=info, Anchors=anchors, Variances=variances)
    settings = dict(pre_nms_topN=40, post_nms_topN=15, nms_thresh=0.4, min_size=2.0, eta=1.0)
    outputs = dict(RpnRois=F32, RpnRoiProbs=F32)
    first, second = (
        legacy("generate_proposals", slots | dict(Scores=each), outputs, **settings)
        for each in (values, 1 - values)
    )
    slots = dict(MultiLevelRois=[first[0], second[0]], MultiLevelScores=[first[1], second[1]])
    rois = legacy("collect_fpn_proposals", slots, dict(FpnRois=F32), post_nms_topN=30)
    outputs = dict(MultiFpnRois=[F32] * 2, RestoreIndex=I32)
    *levels, order = legacy(
        "distribute_fpn_proposals", dict(FpnRois=rois), outputs, **LEVELS | dict(max_level=3)
    )
    bins = dict(pooled_height=2, pooled_width=2, spatial_scale=0.3)
    return [rois, order, *(legacy("roi_align", dict(X=features, ROIs=x), **bins) for x in levels)]


case(
    *("pyramid_of_paddle_1", pyramid_of_paddle_1, scores(-2, 3, -4, -5), DELTAS, INFO, *ANCHORS),
    floats(-2, 3, -9, -11),
    only=DESC,
    tolerance=5e-5,
)
