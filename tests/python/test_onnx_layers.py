"""ONNX's operators for network layers, in what the standard's node tests leave out."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import sculler
from sculler import _core

onnxruntime.set_default_logger_severity(4)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def floats(*values):
    return np.array(values, "float32")


def ints(*values, dtype="int64"):
    return np.array(values, dtype)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


class Node:
    """A model of one node. Tuples are fed inputs with free sizes; arrays are initializers."""

    def __init__(self, operator, opset, *inputs, outputs=1, dtype="float32", **attributes):
        self.operator, self.opset, self.inputs = operator, opset, inputs
        self.outputs, self.dtype, self.attributes = outputs, np.dtype(dtype), attributes

    def __str__(self):
        settings = ",".join(f"{name}={value}" for name, value in self.attributes.items())
        return f"{self.operator}-{self.opset}-{settings}".replace(" ", "")

    def model(self):
        names = ["" if each is None else f"x{i}" for i, each in enumerate(self.inputs)]
        named = list(zip(names, self.inputs, strict=True))
        outputs = [f"y{i}" for i in range(self.outputs)]
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            [helper.make_node(self.operator, names, outputs, **self.attributes)],
            "node",
            [helper.make_tensor_value_info(n, element, x) for n, x in named if type(x) is tuple],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(x, n) for n, x in named if isinstance(x, np.ndarray)],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def feeds(self, **sizes):
        sizes = {"n": 2, "h": 7, "w": 10, **sizes}
        shapes = [[sizes.get(s, s) for s in x] for x in self.inputs if type(x) is tuple]
        if self.dtype.kind != "f":
            return [codes(self.dtype, *shape) for shape in shapes]
        return [np.roll(normal(*shape), i).astype(self.dtype) for i, shape in enumerate(shapes)]

    def expected(self, feeds):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.model(), options)
        names = [port.name for port in session.get_inputs()]
        return session.run(None, dict(zip(names, feeds, strict=True)))

    def run(self, tensors):
        runner = _core.OnnxRunner(_core.OnnxModel.parse(self.model()))
        return runner(tensors, runner.take_weights())


def tensors_of(arrays):
    return [sculler.to_tensor(each) for each in arrays]


def assert_agree(tensors, arrays):
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_allclose(tensor.numpy(), array, rtol=2e-4, atol=5e-5, strict=True)


IMAGE, STEPS, HEADS = ("n", 4, "h", "w"), ("h", 3, 5), ("n", 4, "h", 8)
FILTERS, CHANNELS = normal(4, 2, 3, 2), normal(4)
STATISTICS = CHANNELS, CHANNELS + 1, CHANNELS - 1, CHANNELS**2 + 1
BOXES = floats([1, 1, 6, 5], [-3, 0.5, 4, 20], [2, 2, 2.2, 2.4])
LENGTHS = ints(7, 2, 5, dtype="int32")
SCALE, ZERO = np.array(0.02, "float32"), np.array(120, "uint8")


def recurrent(operator, *more, **attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    width = 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    weights = [normal(directions, width, size) / 2 for size in (5, 4)]
    inputs = STEPS, *weights, normal(directions, 2 * width), *more
    outputs = 3 if operator == "LSTM" else 2
    return Node(operator, 14, *inputs, outputs=outputs, hidden_size=4, **attributes)


def resize(mapping, *, scales=None, sizes=None, roi=None, **attributes):
    scales, sizes = scales and floats(*scales), sizes and ints(*sizes)
    attributes["coordinate_transformation_mode"] = mapping
    return Node("Resize", 19, IMAGE, roi, scales, sizes, axes=[2, 3], **attributes)


MAPPINGS = "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric"
ROUNDED_UP = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
COMPILED = [
    Node("Gemm", 7, ("n", 5), normal(4, 5), CHANNELS, transB=1),
    Node("Gemm", 11, (5, "n"), normal(5, 4), floats([2]), transA=1, alpha=0.5, beta=3.0),
    Node("Einsum", 12, IMAGE, IMAGE, equation="n...w,n...w->n..."),
    Node("Det", 11, ("n", 5, 5)),
    Node("MatMulInteger", 10, ("n", 300), codes("uint8", 300, 4), ZERO, dtype="uint8"),
    Node("ConvInteger", 10, IMAGE, codes("uint8", 3, 4, 3, 3), ZERO, dtype="uint8", pads=[1] * 4),
    Node(
        "QLinearConv",
        10,
        *(IMAGE, SCALE, ZERO, codes("uint8", 3, 4, 2, 2), floats(0.01, 0.02, 0.03)),
        *(np.full(3, ZERO), floats(0.14), ZERO, ints(5, -700, 90, dtype="int32")),
        dtype="uint8",
    ),
    Node("Conv", 7, IMAGE, FILTERS, CHANNELS, group=2, pads=[0, 1, 2, 3], dilations=[2, 1]),
    Node("Conv", 11, IMAGE, FILTERS, group=2, auto_pad="SAME_LOWER", strides=[2, 3]),
    Node("ConvTranspose", 7, IMAGE, FILTERS, CHANNELS, group=2, strides=[2, 3], pads=[0, 1, 2, 0]),
    Node("ConvTranspose", 11, IMAGE, FILTERS, auto_pad="SAME_LOWER", strides=[2, 2]),
    Node("ConvTranspose", 11, IMAGE, FILTERS, strides=[2, 2], output_padding=[1, 0]),
    Node("ConvTranspose", 11, (1, 4, 3, 3), FILTERS, strides=[2, 2], output_shape=[6, 7]),
    Node("Col2Im", 18, ("n", 8, 12), ints(5, 4), ints(2, 2), pads=[1, 0, 0, 1], strides=[2, 1]),
    Node("MaxPool", 8, IMAGE, outputs=2, kernel_shape=[3, 2], strides=[2, 2], storage_order=1),
    Node("MaxPool", 12, IMAGE, outputs=2, kernel_shape=[2, 3], dilations=[2, 2], pads=[1] * 4),
    Node("MaxPool", 12, IMAGE, dtype="int8", kernel_shape=[3, 3], auto_pad="SAME_UPPER"),
    Node("MaxPool", 10, IMAGE, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    Node("AveragePool", 7, IMAGE, kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_LOWER"),
    Node("AveragePool", 19, IMAGE, **ROUNDED_UP, count_include_pad=1),
    Node("AveragePool", 19, IMAGE, **ROUNDED_UP, dilations=[2, 2]),
    Node("LpPool", 18, IMAGE, kernel_shape=[2, 2], p=3, dilations=[1, 2]),
    Node("GlobalLpPool", 7, IMAGE),
    Node("GlobalAveragePool", 7, IMAGE),
    Node("MaxRoiPool", 7, IMAGE, np.c_[floats(1, 0, 1), BOXES], pooled_shape=[2, 3]),
    *(
        Node("RoiAlign", opset, IMAGE, BOXES, ints(1, 0, 1), output_height=2, mode=mode)
        for opset in (10, 16)
        for mode in ("avg", "max")
    ),
    Node("BatchNormalization", 9, IMAGE, *STATISTICS),
    Node("BatchNormalization", 7, ("n", 4, 2), *[normal(4, 2) ** 2] * 4, spatial=0),
    Node("BatchNormalization", 15, IMAGE, *STATISTICS, outputs=3, training_mode=1, momentum=0.6),
    Node("InstanceNormalization", 7, IMAGE, CHANNELS, CHANNELS + 1),
    Node("GroupNormalization", 21, IMAGE, CHANNELS, CHANNELS + 1, num_groups=2),
    Node("LayerNormalization", 17, HEADS, normal(8), normal(8) + 1, outputs=3),
    Node("LayerNormalization", 17, HEADS, normal(1, 8), axis=2),
    Node("RMSNormalization", 23, HEADS, normal(8)),
    Node("LpNormalization", 7, IMAGE, p=1, axis=1),
    Node("LRN", 7, IMAGE, size=3, alpha=0.5),
    *(Node(operator, 11, IMAGE) for operator in ("Softmax", "LogSoftmax", "Hardmax")),
    Node("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 3.0]),
    Node("Upsample", 9, IMAGE, floats(1, 1, 1.5, 2), mode="linear"),
    Node("Resize", 10, IMAGE, floats(1, 1, 0.7, 1.3)),
    Node("Resize", 11, IMAGE, floats(), floats(1, 1, 2, 3)),
    *(resize(m, scales=[0.7, 1.5], mode=k) for m in MAPPINGS for k in ("linear", "cubic")),
    *(resize(m, sizes=[1, 23], mode="linear") for m in (*MAPPINGS, "align_corners")),
    *(resize(m, sizes=[21, 46], nearest_mode=k) for m in MAPPINGS for k in ("floor", "ceil")),
    resize("half_pixel", sizes=[3, 4], mode="linear", antialias=1, exclude_outside=1),
    resize("half_pixel", sizes=[3, 14], mode="cubic", antialias=1),
    resize("tf_crop_and_resize", sizes=[4, 5], roi=floats(0.2, -0.1, 1.2, 0.7), mode="linear"),
    *(
        Node("GridSample", 20, IMAGE, ("n", 5, 6, 2), mode=m, padding_mode=p, align_corners=a)
        for m in ("linear", "cubic")
        for p, a in (("zeros", 0), ("border", 0), ("reflection", 0), ("reflection", 1))
    ),
    Node("DeformConv", 19, IMAGE, FILTERS, ("n", 12, "h", "w"), group=2, pads=[1, 0, 1, 1]),
    Node("AffineGrid", 20, (2, 2, 3), ints(2, 1, 3, 4)),
    Node("Attention", 23, HEADS, *[("n", 2, "h", 8)] * 2, is_causal=1),
    Node("Attention", 23, HEADS, HEADS, HEADS, ("h", "h"), softcap=2.0),
    Node("Attention", 24, *[HEADS] * 3, None, *[("n", 4, "w", 8)] * 2, outputs=3, is_causal=1),
    Node("Attention", 23, HEADS, *[("n", 2, "w", 8)] * 2, is_causal=1),
    Node("RotaryEmbedding", 23, HEADS, *[("n", "h", 2)] * 2, rotary_embedding_dim=4, interleaved=1),
    recurrent("RNN", LENGTHS, direction="reverse", activations=["Relu"]),
    recurrent("GRU", LENGTHS, normal(2, 3, 4), direction="bidirectional", linear_before_reset=1),
    recurrent("LSTM", LENGTHS, normal(2, 3, 4), normal(2, 3, 4) + 1, direction="bidirectional"),
    Node("SoftmaxCrossEntropyLoss", 12, (3, 4), ints(3, 0, 1), CHANNELS**2, ignore_index=0),
    Node("DFT", 17, ("n", "h", 1), np.array(9), onesided=1),
    Node("DFT", 17, ("n", "h", 2), inverse=1),
    Node("STFT", 17, ("n", "w", 1), np.array(2), normal(4)),
]
UNROLLED = [
    recurrent("LSTM", ints(0, 7, 1, dtype="int32"), normal(1, 3, 4), normal(1, 3, 4)),
    recurrent("GRU", LENGTHS, direction="bidirectional", clip=0.8),
    recurrent("LSTM", LENGTHS, None, None, normal(1, 12), direction="reverse", input_forget=1),
    recurrent(
        "LSTM",
        activations=["HardSigmoid", "Softsign", "ScaledTanh"],
        activation_alpha=[0.3, 1.5],
        activation_beta=[0.4, 0.7],
    ),
]


@pytest.mark.parametrize("node", COMPILED, ids=str)
def test_one_graph_agrees_with_onnx_runtime_at_two_sizes(node):
    predictor = _core.Predictor.from_memory(node.model(), b"")
    for feeds in node.feeds(), node.feeds(n=3, h=12, w=9):
        expected = node.expected(feeds)
        assert_agree(node.run(tensors_of(feeds)), expected)
        assert_agree(predictor.run(tensors_of(feeds)), expected)
    assert "op by op" not in predictor.explain()


@pytest.mark.parametrize("node", UNROLLED, ids=str)
def test_unusual_cells_agree_with_onnx_runtime(node):
    feeds = node.feeds()
    predictor = _core.Predictor.from_memory(node.model(), b"")
    assert_agree(predictor.run(tensors_of(feeds)), node.expected(feeds))


@pytest.mark.parametrize(
    "node",
    [n for n in COMPILED + UNROLLED if n.dtype.kind == "f" and n.operator != "Hardmax"],
    ids=str,
)
def test_gradients_match_differences(node):
    def widened(each):
        return each.astype("float64") if getattr(each, "dtype", None) == "float32" else each

    wide = Node(node.operator, node.opset, *map(widened, node.inputs), dtype="float64")
    wide.attributes, wide.outputs = node.attributes, node.outputs

    def loss(tensors):
        y = wide.run(tensors)[0]
        return (y * sculler.to_tensor(normal(*y.shape).astype("float64"))).sum()

    feeds, step = wide.feeds(), 1e-7
    moves = [np.cos(np.arange(x.size) + i).reshape(x.shape) for i, x in enumerate(feeds)]
    leaves = [sculler.to_tensor(each, stop_gradient=False) for each in feeds]
    loss(leaves).backward()
    slope = sum((x.grad.numpy() * move).sum() for x, move in zip(leaves, moves, strict=True))
    above, below = (
        float(loss(tensors_of(x + size * move for x, move in zip(feeds, moves, strict=True))))
        for size in (step, -step)
    )
    assert slope == pytest.approx((above - below) / (2 * step), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("length", [512, 1031, 6000])
def test_long_transforms(length):
    node = Node("DFT", 20, (2, length, 1), dtype="float64")
    (x,) = node.feeds()
    spectrum = np.fft.fft(x[..., 0])
    assert_agree(node.run(tensors_of([x])), [np.stack([spectrum.real, spectrum.imag], -1)])


@pytest.mark.parametrize("mapping", ["asymmetric", "half_pixel"])
@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor", "round_prefer_ceil"])
def test_positions_on_the_borders_of_cells(mapping, rounding):
    for size in range(1, 50, 3):
        node = resize(mapping, sizes=[size, 2 * size], nearest_mode=rounding)
        feeds = node.feeds(n=1, h=14, w=26)
        assert_agree(node.run(tensors_of(feeds)), node.expected(feeds))


def test_mel_filters_of_a_speech_model():
    settings = *map(np.array, (80, 400, 16000)), *map(np.asarray, floats(20, 7600))
    node = Node("MelWeightMatrix", 17, *settings)
    assert_agree(node.run([]), node.expected([]))


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression_limits_each_class_and_keeps_boxes_without_area(centered):
    limits = ints(9), floats(0.1), floats(-0.5)
    node = Node("NonMaxSuppression", 11, ("n", "h", 4), ("n", 3, "h"), *limits)
    node.attributes = {"center_point_box": centered}
    boxes, scores = node.feeds(h=30)
    feeds = [np.abs(boxes), scores]
    feeds[0][:, :4] = 0
    predictor = _core.Predictor.from_memory(node.model(), b"")
    assert_agree(predictor.run(tensors_of(feeds)), node.expected(feeds))


def test_an_even_window_of_channels_reaches_further_forwards():
    node = Node("LRN", 13, (1, 3, 1), size=2, alpha=2.0, beta=1.0, bias=0.0)
    x = floats(1, 2, 3).reshape(1, 3, 1)
    assert_agree(node.run(tensors_of([x])), [x / floats(5, 13, 9).reshape(x.shape)])


def test_running_statistics_are_not_trained():
    layer = sculler.onnx.load(Node("BatchNormalization", 15, IMAGE, *STATISTICS).model())
    assert [name for name, _ in layer.named_parameters()] == ["x1", "x2"]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Gemm", 13, (2, 5), normal(5, 4), normal(3, 2, 4)), "does not broadcast"),
        (Node("Conv", 11, IMAGE, FILTERS, group=2, strides=[0, 1]), "strides"),
        (Node("Conv", 11, IMAGE, FILTERS, group=2, pads=[1, 1]), "pads .* 4 entries"),
        (Node("Conv", 11, IMAGE, FILTERS, group=2, auto_pad="SAME"), "auto_pad"),
        (Node("Conv", 11, IMAGE, FILTERS, group=2, kernel_shape=[3, 3]), "kernel_shape"),
        (Node("ConvTranspose", 11, IMAGE, FILTERS, output_shape=[10**9, 9]), "output_shape"),
        (Node("Col2Im", 18, (1, 8, 5), ints(10**6, 10**6), ints(2, 2)), "blocks"),
        (Node("MaxPool", 12, IMAGE, kernel_shape=[2]), "each spatial axis"),
        (Node("MaxPool", 12, IMAGE, kernel_shape=[5, 5], dilations=[9, 9]), "larger than"),
        (Node("Resize", 13, IMAGE), "one of scales and sizes"),
        (resize("half_pixel", scales=[1, np.nan]), "scale must be positive"),
        (resize("corners", scales=[1, 2]), "coordinate_transformation_mode"),
        (Node("Attention", 23, *[(1, 2, 6)] * 3, q_num_heads=4, kv_num_heads=4), "4 heads"),
        (recurrent("RNN", activations=["Swish"]), "no activation 'swish'"),
        (recurrent("LSTM", activations=["Tanh"]), "3 functions"),
        (Node("DFT", 17, (2, 4, 3)), "must be 1 or 2"),
        (Node("STFT", 17, (1, 9, 1), np.array(0), normal(4)), "frame_step"),
    ],
    ids=str,
)
def test_a_bad_node_is_refused_with_the_cause(node, message):
    with pytest.raises(ValueError, match=message):
        node.run(tensors_of(node.feeds()))
