"""Convolution, pooling, norms, activations, products and rearrangement."""

from functools import partial

from operator_cases import PIR, Cases, F, floats, given, integers, paddle

case = Cases()
IMAGE = floats(-2, 4, -7, -9)
LAST = floats(-2, -7, -9, 4)
VOLUME = floats(-2, 4, -5, -6, -7)
CHANNELS = floats(4, low=0.5)


def call(name, *arguments, **keywords):
    return lambda *inputs: getattr(F, name)(*inputs, *arguments, **keywords)


WINDOWS = {
    "plain": {},
    "strided": dict(stride=[2, 3], padding=[1, 2]),
    "uneven": dict(stride=2, padding=[0, 1, 2, 1]),
    "same": dict(stride=2, padding="SAME"),
    "valid": dict(stride=2, padding="VALID"),
}
for label, window in WINDOWS.items():
    case(f"conv_{label}", call("conv2d", dilation=2, **window), IMAGE, floats(6, 4, 3, 2))
    transposed = call("conv2d_transpose", groups=2, **window)
    case(f"transposed_{label}", transposed, IMAGE, floats(4, 3, 3, 4))
    for ceil in {False, label != "valid"}:
        settings = dict(kernel_size=[3, 4], ceil_mode=ceil, **window)
        case(
            f"pool_{label}_{ceil}",
            lambda x, settings=settings: [
                F.max_pool2d(x, **settings),
                F.avg_pool2d(x, exclusive=False, **settings),
                F.avg_pool2d(x, **settings),
            ],
            floats(-2, 4, -8, -11),
        )

case(
    "conv_last", call("conv2d", padding=1, data_format="NHWC"), LAST, floats(6, 4, 3, 3), floats(6)
)
case("depthwise", call("conv2d", groups=4, padding=1), IMAGE, floats(8, 1, 3, 3))
case("conv1d", call("conv1d", stride=2), floats(-2, 4, -9), floats(6, 4, 3))
case("conv3d", call("conv3d", padding=1, stride=[1, 2, 3]), VOLUME, floats(2, 4, 2, 2, 2))
case("transposed3d", call("conv3d_transpose", stride=2), VOLUME, floats(4, 2, 2, 3, 2))
case(
    "transposed_depthwise",
    call("conv2d_transpose", groups=4, dilation=2),
    IMAGE,
    floats(4, 1, 2, 2),
)
case("transposed_last", call("conv2d_transpose", data_format="NHWC"), LAST, floats(4, 2, 2, 3))
for label, extra in dict(output_padding=[1, 0], output_size=[16, 19]).items():
    function = call("conv2d_transpose", stride=2, **{label: extra})
    case(f"transposed_{label}", function, floats(-2, 4, 7, 9), floats(4, 2, 3, 3))
case(
    "transposed_size_tensor",
    lambda x, w, size: F.conv2d_transpose(x, w, stride=2, output_size=size),
    *(IMAGE, floats(4, 2, 3, 3), given([16, 19], "int32")),
)

case("pool_last", call("avg_pool2d", 3, 2, 1, data_format="NHWC"), LAST)
case("pool_larger_than_image", call("max_pool2d", 8, 2), IMAGE)
case("pool3d", lambda x: [F.max_pool3d(x, 2, ceil_mode=True), F.avg_pool3d(x, 3, 2, 1)], VOLUME)
case("adaptive", lambda x: [F.adaptive_avg_pool2d(x, size) for size in (1, [3, 4], 10)], IMAGE)
case("adaptive3d", call("adaptive_avg_pool3d", [2, 4, 3]), VOLUME)
case("adaptive_max", call("adaptive_max_pool2d", [3, 4], return_mask=True), IMAGE)
case("max_with_index", call("max_pool2d", 3, 2, 1, return_mask=True), IMAGE)
case("max_with_index3d", call("max_pool3d", 2, return_mask=True), VOLUME)
case("lp_pool", call("lp_pool2d", 3, 2), floats(-2, 4, 7, 9, low=0.1), only=PIR)
case(
    "unpool",
    lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 2, return_mask=True), 3, 2),
    floats(2, 4, 7, 9),
)
for kind in ("max", "avg"):
    settings = dict(pooling_type=kind, ksize=[2, 3], paddings=[1, 1])
    case.legacy(f"global_{kind}", "pool2d", dict(X=IMAGE), global_pooling=True, **settings)


case("batch_norm", call("batch_norm", epsilon=1e-3), IMAGE, *[CHANNELS] * 4)
case("batch_norm_last", call("batch_norm", data_format="NHWC"), LAST, *[CHANNELS] * 4)
case("batch_norm_rows", call("batch_norm"), floats(-3, 4), *[CHANNELS] * 4)
case(
    "batch_norm_by_batch",
    lambda x: paddle.nn.BatchNorm2D(4, use_global_stats=False)(x),
    IMAGE,
    only=PIR,
)
case(
    "layer_norm",
    lambda x, w, b: [F.layer_norm(x, [3, 4], w, b, 1e-3), F.layer_norm(x, [4])],
    *(floats(-2, 3, 4), floats(12), floats(12)),
)
for label, x in dict(NCHW=IMAGE, NHWC=LAST).items():
    case(
        f"group_norm_{label}",
        lambda x, label=label: paddle.nn.GroupNorm(2, 4, 0.1, data_format=label)(x),
        x,
    )
    case.legacy(
        f"lrn_{label}",
        "lrn",
        dict(X=x),
        dict(Out="float32", _MidOut="float32"),
        **dict(n=3, alpha=0.3, k=1.5, beta=0.6, data_format=label),
    )
    slots = dict(X=x, Scale=CHANNELS, Bias=CHANNELS)
    case.legacy(f"affine_{label}", "affine_channel", slots, data_layout=label)
    case(f"prelu_{label}", call("prelu", data_format=label), x, CHANNELS)
    case(f"channel_shuffle_{label}", call("channel_shuffle", 2, label), x)
    case(f"temporal_shift_{label}", call("temporal_shift", 2, 0.3, data_format=label), x)
    for mode in ("constant", "reflect", "replicate", "circular"):
        case(f"pad_{mode}_{label}", call("pad", [1, 2, 3, 0], mode, 1.5, label), x)

    case(f"pixel_shuffle_{label}", call("pixel_shuffle", 2, label), x)
    case(f"pixel_unshuffle_{label}", call("pixel_unshuffle", 2, label), floats(-2, 4, 6, 4))
case(
    "instance_norm", lambda x, w, b: F.instance_norm(x, weight=w, bias=b), IMAGE, CHANNELS, CHANNELS
)
case("local_response_norm", call("local_response_norm", 3, 0.3), floats(2, 4, 5, 6))
case("spectral_norm", lambda w: paddle.nn.SpectralNorm(w.shape, 1, 2)(w), floats(2, 4, 3, 3))

ACTIVATIONS = {
    **dict.fromkeys(
        ["relu", "relu6", "sigmoid", "log_sigmoid", "silu", "swish", "hardswish", "mish"], ()
    ),
    **dict.fromkeys(["softsign", "tanhshrink", "gelu", "softmax", "log_softmax", "glu"], ()),
    **dict.fromkeys(
        ["elu", "celu", "leaky_relu", "hardshrink", "softshrink", "thresholded_relu"], (1.5,)
    ),
    "selu": (1.2, 1.5),
    "hardtanh": (-2.0, 3.0),
    "hardsigmoid": (0.3, 0.4),
    "softplus": (2.0, 3.0),
}
WIDE = floats(-5, 8, low=-8, high=8)
for name, arguments in ACTIVATIONS.items():
    case(name, call(name, *arguments), WIDE)
case("rrelu", call("rrelu", 0.1, 0.3, False), WIDE, only=PIR)
case("gelu_tanh", call("gelu", True), WIDE)
case("softmax_first", lambda x: [F.softmax(x, 0), F.log_softmax(x, 1)], IMAGE)
case("stanh", lambda x: paddle.stanh(x, 0.3, 2.0), WIDE)
case("maxout", lambda x: [F.maxout(x, 2), F.maxout(x, 3, 3)], floats(-2, 4, 5, 6))
case("prelu_all", call("prelu"), IMAGE, floats(1))
case.legacy(
    "prelu_element", "prelu", dict(X=floats(-2, 3, 4), Alpha=floats(1, 3, 4)), mode="element"
)
case.legacy("soft_relu", "soft_relu", dict(X=WIDE), threshold=3.0)
case.legacy("mish_threshold", "mish", dict(X=WIDE), threshold=1.0)
case("swiglu", lambda x: paddle.incubate.nn.functional.swiglu(x), WIDE, only=PIR)
for mode in ("upscale_in_train", "downscale_in_infer"):
    case(f"dropout_{mode}", call("dropout", 0.3, training=False, mode=mode), WIDE)

for flags in [(False, False), (True, False), (False, True), (True, True)]:
    label = "".join("NT"[flag] for flag in flags)
    x, y = floats(-2, 1, 4, 4), floats(3, 4, 4)
    case(f"matmul_{label}", lambda x, y, flags=flags: paddle.matmul(x, y, *flags), x, y)
    settings = dict(transpose_X=flags[0], transpose_Y=flags[1], alpha=0.5)
    case.legacy(f"matmul_old_{label}", "matmul", dict(X=floats(-3, 4, 4), Y=y), **settings)
case("matmul_vectors", lambda x, y: paddle.matmul(x, y), floats(4), floats(4))
case.legacy("matmul_old_vectors", "matmul", dict(X=floats(4), Y=floats(4)))
case.legacy("mul", "mul", dict(X=floats(-2, 3, 4), Y=floats(12, 5)))
flat = dict(X=floats(-2, 3, 2, 3), Y=floats(3, 2, 5, 2))
case.legacy("mul_flattened", "mul", flat, x_num_col_dims=2, y_num_col_dims=2)
slots = dict(Input=floats(-2, 3, 4), W=floats(4, 5), Bias=floats(5))
case.legacy("fc", "fc", slots, in_num_col_dims=2, activation_type="relu")
case("linear", call("linear"), *slots.values())
case("bilinear", call("bilinear"), floats(-2, 3), floats(-2, 4), floats(5, 3, 4), floats(1, 5))
case(
    "baddbmm",
    lambda z, x, y: paddle.baddbmm(z, x, y, beta=0.5, alpha=2.0),
    *(floats(2, 3, 5), floats(2, 3, 4), floats(2, 4, 5)),
    only=PIR,
)
case("embedding", call("embedding", padding_idx=2), integers(-4, -5, high=4), floats(4, 3))
case.legacy(
    "lookup", "lookup_table", dict(W=floats(4, 3), Ids=integers(-9, 1, high=4)), padding_idx=1
)

case("pad_all", call("pad", [0, 1, 1, 0, 2, 1, 0, 3], value=2.0), IMAGE)
case("pad_by_tensor", call("pad", data_format="NCDHW"), VOLUME, given([1, 2, 0, 1, 2, 0], "int32"))
case.legacy("shuffle_channel", "shuffle_channel", dict(X=IMAGE), group=2)
patches = dict(kernel_sizes=[2, 3], strides=[2, 1], paddings=[1, 0, 2, 1], dilations=[1, 2])
case("unfold", call("unfold", **patches), IMAGE)
case("fold", call("fold", [7, 9], [2, 3], [2, 1], [1, 2], [1, 2]), floats(2, 12, 36))
patches = partial(case.legacy, kernels=[2, 3], strides=[2, 1], paddings=[1, 0, 2, 1])
patches("im2sequence", "im2sequence", dict(X=IMAGE))
patches(
    "im2sequence_sized",
    "im2sequence",
    dict(X=floats(2, 4, 7, 9), Y=given([[14.0, 18.0], [7.0, 11.0]])),
    out_stride=[2, 2],
)
case(
    "attention",
    call("scaled_dot_product_attention", is_causal=True, training=False),
    *[floats(2, 5, 3, 4)] * 3,
    only=PIR,
)
case.legacy("positions", "add_position_encoding", dict(X=floats(-2, -5, 8)), alpha=0.5, beta=2.0)
