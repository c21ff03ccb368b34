"""Exported rows whose results differ in real Paddle: patterns of their names, and the reasons."""

_IN_BOTH = {
    "pooling.avg_pool-only padding": "Paddle gives NaN for a window that holds only padding",
    "softmax.log_softmax-extremes": "Paddle clamps the shifted logits at -64",
    "sorting.(topk|topk-smallest|topk-ties|kthvalue.*)": "Paddle orders ties arbitrarily",
}

DIFFERENCES = {
    "2.6": _IN_BOTH | {"sorting.unique": "Paddle 2 has no stable sort to find first occurrences"},
    "3.3": _IN_BOTH,
}
