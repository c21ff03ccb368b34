"""Non-maximum suppression."""

import numpy as np

from .boxes import OPERATOR, B, around, box_iou, boxes, counts
from .case import Case, Size, indices, normal, uniform

R = Size("r", 12, large=90)
C = Size("c", 3, large=7)
H = Size("h", 2, large=7, least=1)


def nms(regions, threshold, normalized=True):
    overlaps, kept = box_iou(regions, regions, normalized), []
    for i in range(len(regions)):
        if (overlaps[i, kept] <= threshold).all():
            kept.append(i)
    return np.array(kept, "int64")


def best(scores, threshold=-np.inf, limit=None):
    order = np.argsort(-scores, kind="stable")
    return order[scores[order] > threshold][:limit]


def ranked_nms(regions, scores, labels, categories, threshold):
    order = best(scores)
    groups = [order] if labels is None else [order[labels[order] == c] for c in categories]
    kept = np.concatenate([group[nms(regions[group], threshold)] for group in groups])
    return kept[best(scores[kept])]


def report(regions, images):
    """From each image's list of (class, score, index)."""
    found = np.array([each for image in images for each in image]).reshape(-1, 3)
    index = found[:, 2].astype("int32")
    rows = np.concatenate([found[:, :2], regions.reshape(-1, 4)[index]], 1)
    return rows, index[:, None], np.array([len(image) for image in images], "int32")


def highest(found, limit):
    return sorted(found, key=lambda each: -each[1])[:limit]


def multiclass_nms(
    regions, scores, sizes, least, top_k, keep, threshold, normalized, _, background
):
    flat, index = regions.reshape(-1, 4), np.arange(regions.size // 4).reshape(regions.shape[:2])
    if sizes is None:
        index = np.broadcast_to(index[:, None], scores.shape)
    else:
        scores, index = ([y.T for y in np.split(x, np.cumsum(sizes)[:-1])] for x in (scores, index))
    images = []
    for image_scores, image_index in zip(scores, index, strict=True):
        found = []
        for label, (values, places) in enumerate(zip(image_scores, image_index, strict=True)):
            order = best(values, least, 0 if label == background else top_k)
            kept = order[nms(flat[places[order]], threshold, normalized)]
            found += [(label, values[i], places[i]) for i in kept]
        by_class = (lambda each: each[0]) if sizes is None else (lambda each: each[::2])
        images.append(sorted(highest(found, keep), key=by_class))
    return report(regions, images)


def matrix_nms(regions, scores, least, least_after, top_k, keep, gaussian, sigma, _, normalized):
    images = []
    for n, image in enumerate(regions):
        found = []
        for label, values in enumerate(scores[n]):
            order = best(values, least, top_k)
            overlaps = np.triu(box_iou(image[order], image[order], normalized, epsilon=0), 1)
            most = overlaps.max(0, initial=0)[:, None]
            linear = (1 - overlaps) / (1 - most)
            decay = np.exp((most**2 - overlaps**2) * sigma) if gaussian else linear
            lowered = values[order] * decay.min(0, initial=1)
            found += [(label, lowered[i], n * len(image) + row) for i, row in enumerate(order)]
        images.append(highest([each for each in found if each[1] > least_after], keep))
    return report(regions, images)


def generate_proposals(
    scores, deltas, sizes, anchors, variances, before, after, threshold, least, *_
):
    anchors, variances, images = anchors.reshape(-1, 4), variances.reshape(-1, 4), []
    spans = anchors[:, 2:] - anchors[:, :2]
    for n, size in enumerate(sizes):
        values = scores[n].transpose(1, 2, 0).ravel()
        codes = deltas[n].transpose(1, 2, 0).reshape(-1, 4) * variances
        centers = anchors[:, :2] + (codes[:, :2] + 0.5) * spans
        decoded = around(centers, np.exp(codes[:, 2:]) * spans).clip(0, np.tile(size[::-1], 2))
        order = best(values, limit=before)
        order = order[(decoded[order, 2:] - decoded[order, :2] >= least).all(1)]
        kept = order[nms(decoded[order], threshold)][:after]
        rows = np.concatenate([decoded, values[:, None]], 1)[kept]
        images.append(rows if len(rows) else np.zeros((1, 5)))
    rows = np.concatenate(images)
    return rows[:, :4], rows[:, 4:], np.array([len(image) for image in images], "int32")


def paddle_ranked_nms(paddle, regions, scores, labels, categories, threshold):
    return paddle.vision.ops.nms(regions, threshold, scores, labels, categories or None)


def paddle_matrix_nms(paddle, *args):
    rows, sizes, index = paddle.vision.ops.matrix_nms(*args, return_index=True)
    return rows, index, sizes


def scores_of(*shape):
    return uniform(0, 1, shape)


def matrix_row(label, *settings):
    args = boxes(B, R), scores_of(B, C, R), 0.25, 0.125, 40, 15, *settings
    return Case("matrix_nms", *args, ref=matrix_nms, paddle=paddle_matrix_nms, label=label)


CASES = [
    Case("nms", boxes(R), 0.25, ref=nms, paddle="vision.ops.nms"),
    Case(
        *("ranked_nms", boxes(R), scores_of(R), None, [], 0.25),
        ref=ranked_nms,
        paddle=paddle_ranked_nms,
    ),
    Case(
        *("ranked_nms", boxes(R), scores_of(R), indices(R, below=3), [0, 2], 0.125),
        ref=ranked_nms,
        paddle=paddle_ranked_nms,
        label="categories",
    ),
    Case(
        *("multiclass_nms", boxes(B, R), scores_of(B, C, R), None),
        *(0.25, 40, 7, 0.25, True, 1.0, 0),
        ref=multiclass_nms,
        paddle=OPERATOR,
    ),
    Case(
        *("multiclass_nms", boxes(R, C), scores_of(R, C), counts(B, R)),
        *(0.25, 40, 7, 0.25, True, 1.0, -1),
        ref=multiclass_nms,
        paddle=OPERATOR,
        label="boxes by class",
    ),
    matrix_row("linear", False, 2.0, -1, True),
    matrix_row("gaussian", True, 1.5, -1, True),
    Case(
        *("generate_proposals", scores_of(B, 3, H, 4), normal(B, 12, H, 4), uniform(9, 14, (B, 2))),
        *(boxes(H, 4, 3), uniform(0.1, 0.5, (H, 4, 3, 4)), 20, 9, 0.5, 1.5, 1.0, False),
        ref=generate_proposals,
        paddle=lambda paddle, *args: paddle.vision.ops.generate_proposals(*args, True),
        tolerance=4,
    ),
]
