"""Making and decoding boxes."""

import itertools

import numpy as np

from .case import Case, Differs, Input, Size, indices, normal, uniform

B = Size("b", 2, large=3, least=1)
H = Size("h", 3, large=13, least=1)
W = Size("w", 4, large=11, least=1)
R = Size("r", 9, large=83)
P = Size("p", 5, large=31)

WIDE = ["float32", "float64"]
VARIANCES = [0.125, 0.25, 0.5, 0.75]
OPERATOR = Differs("only model files have it, and test_operators.py compares those")


def boxes(*shape, reach=8.0, size=6.0):
    def corners(values):
        near = values[..., :2] * reach
        return np.concatenate([near, near + (values[..., 2:] + 0.1) * size], -1)

    return uniform(0, 1, (*shape, 4)).then(corners).constant()


def counts(images, rows):
    """Some division of `rows` among the images."""

    def draw(generator, shape, _dtype, total):
        return np.bincount(generator.integers(0, shape[0], total), minlength=shape[0])

    return Input(draw, (images,), (rows,), "int32")


def around(centers, sizes):
    return np.concatenate([centers - np.divide(sizes, 2), centers + np.divide(sizes, 2)], -1)


def cells(x):
    return np.stack(np.meshgrid(np.arange(x.shape[3]), np.arange(x.shape[2])), -1)[:, :, None]


def with_variances(values):
    return values, np.broadcast_to(VARIANCES, values.shape)


def prior_box(x, image, least, most, ratios, variances, flip, clip, steps, offset, squares_first):
    extent = np.array(image.shape[:1:-1])
    step = steps if all(steps) else extent / x.shape[:1:-1]
    ratios = [r for ratio in ratios for r in ([ratio, 1 / ratio] if flip else [ratio])]
    sizes = []
    for i, size in enumerate(least):
        large = [[np.sqrt(size * most[i])] * 2] if most else []
        oblong = [[size * r**0.5, size / r**0.5] for r in ratios]
        sizes += [[size, size], *(large + oblong if squares_first else oblong + large)]
    values = around((cells(x) + offset) * step, sizes) / np.tile(extent, 2)
    return with_variances(values.clip(0, 1) if clip else values)


def density_prior_box(x, image, densities, sizes, ratios, variances, clip, steps, offset):
    side, values = int(sum(steps) / 2), []
    for (density, size), r in itertools.product(zip(densities, sizes, strict=True), ratios):
        for row, column in np.ndindex(density, density):
            shift = side // density * (np.array([column, row]) + 0.5) - side / 2
            centers = (cells(x) + offset) * steps + shift
            values.append(around(centers, [size * r**0.5, size / r**0.5]))
    values = np.concatenate(values, 2) / np.tile(image.shape[:1:-1], 2)
    return with_variances(values.clip([0, 0, -np.inf, -np.inf], [np.inf, np.inf, 1, 1]))


def anchor_boxes(x, sizes, ratios, variances, stride, offset):
    widths = np.round(np.sqrt(np.prod(stride) / np.array(ratios)))
    bases = np.stack([widths, np.round(widths * ratios)], -1) / stride
    centers = cells(x) * stride + offset * (np.array(stride) - 1)
    return with_variances(around(centers, [b * size - 1 for b in bases for size in sizes]))


def yolo_box(x, img_size, anchors, classes, threshold, ratio, clip, scale, aware, factor):
    batch, count, grid = len(x), len(anchors) // 2, np.array(x.shape[:1:-1])
    raw = np.moveaxis(x[:, count * aware :].reshape(batch, count, -1, *x.shape[2:]), 2, -1)
    chances = 1 / (1 + np.exp(-raw))
    confidence = chances[..., 4:5]
    if aware:
        confidence = confidence ** (1 - factor) / (1 + np.exp(-x[:, :count, ..., None])) ** factor
    image = img_size[:, None, None, None, ::-1]
    centers = (cells(x)[:, :, 0] + (chances[..., :2] - 0.5) * scale + 0.5) / grid
    sizes = np.exp(raw[..., 2:4]) * np.reshape(anchors, (-1, 1, 1, 2)) / grid / ratio
    near, far = (centers - sizes / 2) * image, (centers + sizes / 2) * image
    corners = [np.maximum(near, 0), np.minimum(far, image - 1)] if clip else [near, far]
    results = np.concatenate(corners, -1), confidence * chances[..., 5:]
    return tuple((y * (confidence >= threshold)).reshape(batch, -1, y.shape[-1]) for y in results)


def box_coder(priors, scales, target, variance, decode, normalized, axis):
    extra = 0 if normalized else 1
    scales = np.broadcast_to(variance or 1 if scales is None else scales, priors.shape)
    if axis == 1:
        priors, scales = priors[:, None], scales[:, None]
    sizes = priors[..., 2:] - priors[..., :2] + extra
    centers = priors[..., :2] + sizes / 2
    if decode:
        codes = target * scales
        values = around(codes[..., :2] * sizes + centers, np.exp(codes[..., 2:]) * sizes)
        return values - [0, 0, extra, extra]
    near, far = target[:, None, :2], target[:, None, 2:]
    codes = [((near + far) / 2 - centers) / sizes, np.log((far - near + extra) / sizes)]
    return np.concatenate(codes, -1) / scales


def box_iou(x, y, normalized=True, epsilon=1e-10):
    extra, x = 0 if normalized else 1, x[:, None]
    common = np.minimum(x[..., 2:], y[:, 2:]) - np.maximum(x[..., :2], y[:, :2]) + extra
    shared = common.clip(0).prod(-1)
    return shared / (
        sum((b[..., 2:] - b[..., :2] + extra).prod(-1) for b in (x, y)) - shared + epsilon
    )


def row_owners(sizes, rows=None):
    return np.repeat(np.arange(len(sizes)), sizes)


def distribute(rois, sizes, lowest, highest, refer_level, refer_scale, pixel_offset):
    scale = np.sqrt((rois[:, 2:] - rois[:, :2] + pixel_offset).prod(1))
    levels = np.floor(np.log2(scale / refer_scale) + refer_level).clip(lowest, highest)
    chosen = [levels == level for level in range(lowest, highest + 1)]
    by_image = [np.bincount(row_owners(sizes)[c], minlength=len(sizes)) for c in chosen]
    positions = np.argsort(np.argsort(levels, kind="stable"))[:, None]
    return *(rois[c] for c in chosen), *(y.astype("int32") for y in [*by_image, positions])


def paddle_distribute(paddle, rois, sizes, *settings):
    ops = paddle.vision.ops
    levels, positions, by_image = ops.distribute_fpn_proposals(rois, *settings, rois_num=sizes)
    return *levels, *by_image, positions


def paddle_box_coder(paddle, priors, scales, target, variance, decode, *settings):
    kind = "decode_center_size" if decode else "encode_center_size"
    return paddle.vision.ops.box_coder(priors, variance or scales, target, kind, *settings)


def paddle_yolo_box(paddle, *args):
    return paddle.vision.ops.yolo_box(*args[:7], None, *args[7:])


def row(op, ref, paddle, *args, **options):
    return Case(op, *args, ref=ref, paddle=paddle, dtypes=WIDE, tolerance=4, **options)


FEATURES = normal(1, 2, H, W), normal(1, 1, H * 8, W * 6)
IMAGE_SIZES = indices(B, 2, least=30, below=90, dtype="int32")

CASES = [
    row(
        *("prior_box", prior_box, "vision.ops.prior_box", *FEATURES),
        *([4.0, 9.0], [8.0, 20.0], [2.0, 3.0], VARIANCES, True, True, [0.0, 0.0], 0.5, False),
    ),
    row(
        *("prior_box", prior_box, "vision.ops.prior_box", *FEATURES),
        *([4.0], [8.0], [2.0], VARIANCES, False, False, [5.0, 7.0], 0.25, True),
        label="squares first",
    ),
    row(
        *("density_prior_box", density_prior_box, OPERATOR, *FEATURES),
        *([3, 1], [4.0, 9.0], [1.0, 2.0], VARIANCES, False, [6.0, 9.0], 0.5),
    ),
    row(
        *("anchor_boxes", anchor_boxes, OPERATOR, FEATURES[0]),
        *([32.0, 64.0], [0.4, 1.0, 2.0], VARIANCES, [16.0, 8.0], 0.5),
    ),
    row(
        *("yolo_box", yolo_box, paddle_yolo_box, normal(B, 16, H, W), IMAGE_SIZES),
        *([10, 13, 16, 30], 3, 0.25, 8, True, 1.25, False, 0.5),
    ),
    row(
        *("yolo_box", yolo_box, paddle_yolo_box, normal(B, 18, H, W), IMAGE_SIZES),
        *([10, 13, 16, 30], 3, 0.5, 16, False, 1.0, True, 0.25),
        label="iou aware",
    ),
    row(
        *("box_coder", box_coder, paddle_box_coder),
        *(boxes(P), uniform(0.5, 1, (P, 4)), boxes(R), [], False, False, 0),
    ),
    row(
        *("box_coder", box_coder, paddle_box_coder),
        *(boxes(R), None, normal(R, P, 4), VARIANCES, True, False, 1),
        label="decode",
    ),
    row("box_iou", box_iou, OPERATOR, boxes(R), boxes(P), False),
    Case("row_owners", counts(B, R), R, ref=row_owners, paddle=Differs("only other ops use it")),
    row(
        *("distribute_fpn_proposals", distribute, paddle_distribute),
        *(boxes(R, size=30), counts(B, R), 2, 4, 3, 10, True),
    ),
]
