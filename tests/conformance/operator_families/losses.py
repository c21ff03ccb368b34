from operator_cases import Cases, F, floats, integers, paddle

case = Cases()
LOGITS = floats(-6, 4)
CHANCES = floats(-6, 4, low=0.05, high=0.95)
LABELS = integers(-6, 1, high=4)

case("cross_entropy", lambda x, y: F.cross_entropy(x, y, ignore_index=1), LOGITS, LABELS)
case("soft_labels", lambda x, y: F.cross_entropy(x, y, soft_label=True), LOGITS, CHANCES)
case("of_chances", lambda x, y: F.cross_entropy(x, y, use_softmax=False), CHANCES, LABELS)
case(
    "with_softmax",
    lambda x, y: F.softmax_with_cross_entropy(x, y, return_softmax=True, axis=1),
    *(floats(-2, 4, 3), integers(-2, 1, 3, high=4)),
)
for label, y in dict(hard=LABELS, soft=CHANCES).items():
    slots = dict(X=CHANCES, Label=y)
    settings = dict(soft_label=label == "soft", ignore_index=1)
    case.legacy(f"old_{label}", "cross_entropy", slots, dict(Y="float32"), **settings)
case("binary", lambda x, y: F.binary_cross_entropy(x, y), CHANCES, CHANCES)
case("binary_logits", lambda x, y: F.binary_cross_entropy_with_logits(x, y), LOGITS, CHANCES)
case.legacy(
    "binary_normalized",
    "sigmoid_cross_entropy_with_logits",
    dict(X=LOGITS, Label=integers(-6, 4, low=-1, high=2, dtype="float32")),
    **dict(normalize=True, ignore_index=-1),
)
case("huber", lambda x, y: F.smooth_l1_loss(x, y, delta=0.7), LOGITS, LOGITS)
case("divergence", lambda x, y: F.kl_div(x, y, "batchmean"), LOGITS, CHANCES)
case("likelihood", lambda *x: F.nll_loss(*x, 1), LOGITS, integers(-6, high=4), floats(4, low=0.5))
case("log_loss", lambda x, y: F.log_loss(x, y, 0.01), *[floats(-6, 1, low=0.05, high=0.95)] * 2)
case(
    "smoothing", lambda y, p: [F.label_smooth(y), F.label_smooth(y, p, 0.3)], CHANCES, floats(1, 4)
)
case("accuracy", lambda x, y: paddle.static.accuracy(x, y, 2), LOGITS, LABELS)
