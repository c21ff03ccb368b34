"""ONNX's operators on plain tensors, where the node tests are silent: older opsets, free sizes,
empty tensors, the carried types, and bad attributes."""

import re

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnx.reference
import onnxruntime
import pytest

import sculler
from sculler import _core

MOST = 2**63 - 1


def model_of(body, opset, inputs):
    """`body` gives y. In it, `[1, 2]L` and `1L` are constants of int64, and `1F` is a float."""
    constants = []

    def named(match):
        value, kind = match.groups()
        shape = f"[{len(re.findall(r'[^][, ]+', value))}]" if value[0] == "[" else ""
        kind = "int64" if kind == "L" else "float"
        constants.append(f"{kind}{shape} c{len(constants)} = {{{value.strip('[]')}}}")
        return f"c{len(constants) - 1}"

    nodes = re.sub(r"(\[[^][]*\]|-?[\d.]+)([LF])\b", named, body).replace(";", "\n")
    declared = f"<{', '.join(constants)}>" if constants else ""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g () => (y) {declared} {{ {nodes} }}'
    )
    for name, value in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        shape = [f"{name}{axis}" for axis in range(value.ndim)]
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    return model


def carried(array):
    wider = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64}
    return array.astype(wider.get(array.dtype.name, array.dtype))


def tensors(inputs):
    return [sculler.to_tensor(carried(value)) for value in inputs.values()]


def eager(model, inputs):
    runner = _core.OnnxRunner(_core.OnnxModel.parse(model.SerializeToString()))
    return runner(tensors(inputs), runner.take_weights())[0].numpy()


def from_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


def from_reference(model, inputs):
    with np.errstate(all="ignore"):
        return onnx.reference.ReferenceEvaluator(model).run(None, inputs)[0]


def check(body, opset, *input_sets, oracle=from_onnxruntime, rtol=1e-5):
    """Compares both ways of running with the oracle, and gives the predictor's explanation."""
    model = model_of(body, opset, input_sets[0])
    predictor = _core.Predictor.from_memory(model.SerializeToString(), b"")
    for inputs in input_sets:
        wanted = carried(np.asarray(oracle(model, inputs)))
        for got in (eager(model, inputs), predictor.run(tensors(inputs))[0].numpy()):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol / 10, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)
    return predictor.explain()


def floats(*shape):
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


LENGTH = "s = Shape(x); n = Gather(s, [1]L);"
CASES = [
    (7, "y = Clip<min = -0.5>(x)"),
    (7, "y = Slice<starts = [1, -3], ends = [1000, -1], axes = [2, 1]>(x)"),
    (7, "y = Pad<pads = [0, 1, -1, 1, 0, 2], value = 1.5>(x)"),
    (7, "a, y = Split<axis = 2>(x)"),
    (7, "y, i = TopK<k = 2, axis = 1>(x)"),
    (7, "y = ReduceL2<axes = [0, 2], keepdims = 0>(x)"),
    (7, "a, m = Dropout<ratio = 0.3>(x); y = Mean(a, x, x)"),
    (9, "i = ArgMin<axis = 1>(x); u = ReduceMax<axes = [1]>(x); y = Scatter<axis = 1>(x, i, u)"),
    (11, "a = Unsqueeze<axes = [-1, 0, 2]>(x); y = Squeeze<axes = [-4]>(a)"),
    (11, "y = Flatten<axis = 3>(x)"),
    (11, "y = CumSum<exclusive = 1, reverse = 1>(x, 1L)"),
    (11, "a = Round(x); v, f, y, c = Unique<sorted = 0>(a)"),
    (11, "y, s, z = DynamicQuantizeLinear(x)"),
    (13, "a = Round(x); y = ArgMax<axis = 1, select_last_index = 1>(a)"),
    (13, "a = Relu(x); y = NonZero(a)"),
    (13, "y = Clip(x, 0F, 6F)"),
    (13, "y = Mod<fmod = 1>(x, -0.3F)"),
    (13, "y = Pow(x, 3L)"),
    (13, 'y = Pad<mode = "reflect">(x, [0, 2, -1, 0, 1, 2]L)'),
    (13, "y = Slice(x, [-100]L, [-200]L, [1]L, [-1]L)"),
    (13, f"y = Slice(x, [-1, -2]L, [{-MOST - 1}, 0]L, [1, 2]L, [-2, -1]L)"),
    (13, f"y = Slice(x, [{MOST}]L, [{MOST}]L, [1]L)"),
    (13, "a = Unsqueeze(x, [1]L); b = Tile(a, [1, 4, 1, 1]L); y = DepthToSpace<blocksize = 2>(b)"),
    (13, "i = ArgMax<axis = 1>(x); y = GatherElements<axis = 1>(x, i)"),
    (13, "i = ArgMax<axis = 2>(x); y = OneHot<axis = 1>(i, 9L, [2, 3]F)"),
    (14, "i = ArgMax<axis = 1>(x); k = ReduceMin<keepdims = 0>(i); y = Trilu(x, k)"),
    (18, "a, b, y = Split<axis = 1, num_outputs = 3>(x)"),
    (18, "y = CenterCropPad<axes = [1, 2]>(x, [6, 3]L)"),
]
SHAPE_ARITHMETIC = [
    "y = Reshape(x, [0, -1, 2]L)",
    LENGTH + "t = Concat<axis = 0>([-1]L, n, [2]L); y = Reshape(x, t)",
    LENGTH + "m = Div(n, [2]L); y = Slice(x, [0]L, m, [1]L)",
    LENGTH + "a = Sub([4]L, n); b = Div(a, [2]L); m = Add(b, n); y = ConstantOfShape(m)",
    LENGTH + f"m = Neg(n); y = Slice(x, m, [{MOST}]L, [2]L)",
    LENGTH + "y = Slice([1, 2, 3, 4, 5, 6, 7, 8, 9]L, [0]L, n)",
    LENGTH + "m = Squeeze(n); y = Range(1L, m, 2L)",
    # PyTorch's expand
    LENGTH + "t = Concat<axis = 0>([2]L, [-1]L, n, [-1]L); e = Equal(t, [-1, -1, -1, -1]L);"
    "w = Where(e, [1, 1, 1, 1]L, t); y = Expand(x, w)",
    # PyTorch's pad
    LENGTH + "m = Mod(n, [3]L); p = Concat<axis = 0>([0, 1, 0]L, m, [0, 0]L);"
    f"a = Reshape(p, [-1, 2]L); b = Slice(a, [-1]L, [{-MOST}]L, [0]L, [-1]L);"
    "t = Transpose(b); w = Reshape(t, [-1]L); y = Pad(x, w)",
    # TensorFlow's detours through int32 and float
    "s = Shape(x); a = Cast<to = 6>(s); f = Cast<to = 1>(a); b = Slice(f, [0]L, [2]L);"
    "i = Cast<to = 7>(b); p = ReduceProd(i); t = Concat<axis = 0>(p, [-1]L); y = Reshape(x, t)",
]


@pytest.mark.parametrize(("opset", "body"), CASES)
def test_free_sizes_are_compiled(opset, body):
    assert "op by op" not in check(body, opset, floats(2, 5, 4), floats(3, 8, 6))


@pytest.mark.parametrize("body", SHAPE_ARITHMETIC)
def test_shape_arithmetic_stays_visible_as_sizes(body):
    assert "op by op" not in check(body, 13, floats(2, 5, 4), floats(3, 8, 6))
    layer = sculler.onnx.load(model_of(body, 13, floats(2, 5, 4)).SerializeToString())
    free = sculler.jit.to_static(layer, [sculler.static.InputSpec([None] * 3)])
    graph = str(sculler.ir.explain(free, sculler.ones([2, 5, 4])).graph("capture"))
    assert "[2, 5, 4]" not in graph
    assert "sized_by" not in graph


def test_the_least_integer_survives_beside_sizes():
    body = LENGTH + f"t = Concat<axis = 0>(n, [{-MOST - 1}]L); y = Gather(t, [1]L)"
    check(body, 13, floats(2, 3), floats(2, 4))


def test_runs_that_break_what_the_graph_assumed():
    check(LENGTH + "y = Slice([1, 2, 3, 4]L, [0]L, n)", 13, floats(2, 3), floats(2, 6))
    copies = LENGTH + "m = Mod(n, [3]L); t = Concat<axis = 0>(m, [-1]L); y = Reshape(x, t)"
    check(copies, 13, floats(4, 5), floats(4, 6))


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMax(x, [1]L)",
        "y = ReduceProd<keepdims = 0>(x, [1]L)",
        "y = ReduceLogSumExp(x, [1]L)",
        "y = CumSum<exclusive = 1>(x, 1L)",
        "y = Slice(x, [-1]L, [-9]L, [1]L, [-1]L)",
        "y = Pad(x, [0, 1, 0, 0, 2, 0]L, 3F)",
        "y = Concat<axis = 1>(x, x)",
        "y = Flatten<axis = 2>(x)",
        "y = NonZero(x)",
        "y = Trilu(x)",
    ],
)
def test_empty_tensors(body):
    check(body, 18, floats(2, 3, 4), floats(2, 0, 4))


def integer_pairs(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([least + 1, most, most - 1, most // 2 + 1, most // 3, 1, 2, 7], dtype)
    return {"a": values[:, None], "b": values}


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint16", "uint32", "uint64"])
def test_integers_wrap_and_compare_as_their_type(dtype):
    inputs = integer_pairs(dtype)
    a, b = (value.astype(object) for value in inputs.values())
    quotient = abs(a) // abs(b) * np.where((a < 0) == (b < 0), 1, -1).astype(object)
    bits = np.iinfo(dtype).bits
    inputs["n"] = np.array([0, 1, 5, bits - 2, bits - 1, bits, bits + 1, 100], dtype)
    inputs["c"] = inputs["b"][2:4]
    n = inputs["n"].astype(object)
    for body, exact in {
        "Sub(a, b)": a - b,
        "Mul(a, b)": a * b,
        "Div(a, b)": quotient,
        "Mod(a, b)": a % b,
        "Mod<fmod = 1>(a, b)": a - quotient * b,
        "Max(a, b)": np.maximum(a, b),
        'BitShift<direction = "LEFT">(a, n)': a << n,
        'BitShift<direction = "RIGHT">(a, n)': a >> n,
        "CumSum(b, 0L)": b.cumsum(),
        'ScatterElements<reduction = "mean">(b, [1, 1]L, c)': np.where(
            np.arange(8) == 1, (b[1] + b[2] + b[3]) // 3, b
        ),
        "ReduceMin(b)": b.min(keepdims=True),
    }.items():
        wanted = (exact % 2**bits).astype(f"uint{bits}").view(dtype)
        check(f"y = {body}", 28, inputs, oracle=lambda *_, wanted=wanted: wanted)
    check("y = Less(a, b)", 28, inputs, oracle=lambda *_: a < b)
    check("y = Cast<to = 11>(b)", 28, inputs, oracle=lambda *_: b.astype(float), rtol=0)


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
)
def test_every_half_rounds_to_a_small_float_as_in_ml_dtypes(name):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x, dtype = x[~np.isnan(x)], np.dtype(getattr(ml_dtypes, name))
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    body = f"a = Cast<to = {code}, saturate = 0>(x); y = Cast<to = 1>(a)"
    check(body, 24, {"x": x}, oracle=lambda *_: x.astype(dtype).astype(np.float32), rtol=0)


def test_a_running_log_sum_keeps_prefixes_far_below_the_largest():
    x = np.array([-np.inf, -900, -901, 3, 800, 1, np.inf, 0], np.float32)
    check("y = LogCumSumExp(x)", 29, {"x": x}, oracle=lambda *_: np.logaddexp.accumulate(x))


BLOCKS = {
    (32, 18): "q4_0 iq4_nl",
    (32, 20): "q4_1",
    (32, 22): "q5_0",
    (32, 24): "q5_1",
    (32, 34): "q8_0",
    (32, 36): "q8_1",
    (32, 17): "mxfp4",
    (64, 36): "nvfp4",
    (64, 18): "q2_0",
    (128, 18): "q1_0",
    (256, 84): "q2_k",
    (256, 110): "q3_k",
    (256, 144): "q4_k",
    (256, 176): "q5_k",
    (256, 210): "q6_k",
    (256, 292): "q8_k",
    (256, 136): "iq4_xs",
    (256, 54): "tq1_0",
    (256, 66): "tq2_0",
}


def test_packed_blocks():
    for (elements, size), names in BLOCKS.items():
        x = np.random.default_rng(size).integers(0, 256, 4 * size, np.uint8)
        for name in names.split():
            body = f'y = DequantizePacked<format = "gguf:{name}", shape = [4, {elements}]>(x)'
            check(body, 29, {"x": x}, oracle=from_reference, rtol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "a = ReduceSum<keepdims = 0>(x); y = Pad(x, [1, 0, 0, 2]L, a)",
        "y = LogCumSumExp<axis = 1>(x)",
        "y = CumProd<exclusive = 1, reverse = 1>(x, 1L)",
        "y = Mod<fmod = 1>(x, 0.7F)",
        'y = ScatterND<reduction = "mean">(x, i, x)',
    ],
)
def test_gradients_agree_with_differences(body):
    body = "i = Constant<value = int64[2, 1] {1, 1}>();" + body
    x = floats(2, 3)["x"]
    layer = sculler.onnx.load(model_of(body, 29, {"x": x}).SerializeToString())

    def loss(value):
        return layer(value).sin().sum()

    leaf = sculler.to_tensor(x, stop_gradient=False)
    loss(leaf).backward()
    steps = 1e-2 * np.eye(x.size, dtype=np.float32).reshape(-1, *x.shape)
    slopes = [float(loss(x + step) - loss(x - step)) / 2e-2 for step in steps]
    np.testing.assert_allclose(leaf.grad.numpy().ravel(), slopes, atol=5e-3)


def drawn(body, **inputs):
    return eager(model_of(body, 22, inputs), inputs)


def test_random_operators_follow_their_distributions():
    x = np.full(20000, 0.25, np.float32)
    normal = drawn("y = RandomNormalLike<mean = 2.0, scale = 3.0, seed = 1.0>(x)", x=x)
    np.testing.assert_allclose([normal.mean(), normal.std()], [2, 3], atol=0.15)
    uniform = drawn("y = RandomUniform<low = 1.0, high = 3.0, shape = [20000]>()")
    np.testing.assert_allclose(np.quantile(uniform, [0, 0.5, 1]), [1, 2, 3], atol=0.05)
    assert drawn("y = Bernoulli(x)", x=x).mean() == pytest.approx(0.25, abs=0.03)
    classes = drawn("y = Multinomial<sample_size = 20000>(x)", x=np.log(np.float32([[3, 1]])))
    assert classes.dtype == np.int32
    assert classes.mean() == pytest.approx(0.25, abs=0.03)
    dropped = drawn("y = Dropout(x, 0.75F, t)", x=x, t=np.array(True))
    assert set(dropped) == {0, 1}
    assert dropped.mean() == pytest.approx(0.25, abs=0.03)


def test_a_seed_repeats_the_draw():
    first, again, other = (
        drawn(f"y = RandomNormal<shape = [4], seed = {seed}>()") for seed in (0.25, 0.25, 0.5)
    )
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, 1L)", "input 0 is float32 but input 1 is int64"),
        ("y = Div(1L, 0L)", "division by zero"),
        ('y = Gelu<approximate = "fast">(x)', "approximate must be one of"),
        ("y = Cast<to = 99>(x)", "not supported"),
        ("y = BitCast<to = 7>(x)", "float32 has 32 bits but int64 has 64"),
        ("y = Reshape(x, [0, 0, 0]L)", "copies an axis"),
        ("y = Flatten<axis = 3>(x)", "out of range"),
        ("y = Squeeze(x, [0]L)", "does not have size 1"),
        ("y = Unsqueeze(x, [1, -3]L)", "twice"),
        ("y = Expand(x, [-1, 3]L)", "negative size"),
        ("y = ConstantOfShape([-2]L)", "negative size"),
        ("a, y = Split<axis = 1>(x, [-1, 1]L)", "a size for each"),
        ("y = Slice(x, [0]L, [1]L, [0]L, [0]L)", "must not be 0"),
        ("y = Slice(x, [0, 0]L, [1]L)", "an entry for each"),
        ("y = Pad(x, [1, 1]L)", "two widths"),
        ("y = Gather(x, [2]L)", "out of range"),
        ("y = GatherND<batch_dims = 2>(x, [0]L)", "more than 2 axes"),
        ("y = ReverseSequence(x, [1, -1, 2]L)", "out of range"),
        ("y, i = TopK(x, [4]L)", "does not have 4 elements"),
        ("y = Range(0F, 1F, 0F)", "must not be 0"),
        ("y = OneHot(x, 0L, [0, 1]F)", "depth must be positive"),
        ("y = QuantizeLinear(x, [1, 2]F)", "y_scale"),
        ("a = Cast<to = 2>(x); y = Pack<radix = 3, group_size = 99>(a)", "do not fit int64"),
        ('y = DequantizePacked<format = "gguf:iq2_s", shape = [256]>(x)', "not supported"),
    ],
)
def test_bad_nodes_are_refused(body, message):
    with pytest.raises((ValueError, TypeError, IndexError, NotImplementedError), match=message):
        eager(model_of(body, 29, floats(2, 3)), floats(2, 3))
