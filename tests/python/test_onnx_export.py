"""`paddle.onnx.export`, and conversion from Paddle's files, judged by ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import sculler
from exported_onnx import checked_session, run_session
from saved_models import SPECS, assert_close, sample, saved  # noqa: F401
from sculler import _core, jit, nn
from sculler.nn import functional as F
from sculler.static import InputSpec

OPSETS = range(_core.OLDEST_EXPORTED_OPSET, _core.NEWEST_EXPORTED_OPSET + 1)
ROWS = InputSpec([None, 3], "float32", "x")
IMAGES = InputSpec([None, 2, None, None], "float32", "x")


@pytest.fixture
def exported(tmp_path):
    def export(function, specs, opset=17, **options):
        sculler.onnx.export(function, tmp_path / "m", specs, opset, **options)
        return onnx.load(tmp_path / "m.onnx")

    return export


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def check(model, function, *calls):
    session = checked_session(model.SerializeToString())
    for arrays in calls:
        expected = function(*map(sculler.to_tensor, arrays))
        expected = expected if isinstance(expected, list | tuple) else [expected]
        assert_close(run_session(session, arrays), [np.asarray(x) for x in expected])


def types_in(model):
    return [node.op_type for node in model.graph.node]


def shapes_of(ports):
    return {
        port.name: [x.dim_param or x.dim_value for x in port.type.tensor_type.shape.dim]
        for port in ports
    }


def test_ports_and_weights_have_names(saved, exported):  # noqa: F811
    network, _ = saved
    model = exported(network, SPECS)
    check(model, network, sample(), sample(3, 4, 9))
    sizes = ["image_dim0", 2, "image_dim2", "image_dim3"]
    assert shapes_of(model.graph.input) == {"image": sizes, "ids": ["ids_dim0"]}
    assert shapes_of(model.graph.output)["fetch_name_1"] == [sizes[0], 4, *sizes[2:]]
    assert {x.name for x in network.parameters()} <= {x.name for x in model.graph.initializer}
    assert types_in(model)[:3] == ["Conv", "BatchNormalization", "Relu"]


@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
def test_conversion(saved, suffix):  # noqa: F811
    network, prefix = saved
    model, _ = _core.convert_to_onnx(_core.Model.load(prefix + suffix), 13, False)
    check(onnx.load_from_string(model.serialize()), network, sample(), sample(3, 4, 9))


def test_a_loaded_layer_needs_no_specs(saved, exported):  # noqa: F811
    network, prefix = saved
    check(exported(jit.load(prefix), None), network, sample(), sample(1, 8, 3))


def test_conversion_frees_only_the_image_sizes_that_may_vary(tmp_path):
    jit.save(lambda x: x + sculler.ones([4, 1]), tmp_path / "m", [numbers(2, 1, 4, 5)])
    model, _ = _core.convert_to_onnx(_core.Model.load(tmp_path / "m.json"), 13, False)
    model = onnx.load_from_string(model.serialize())
    assert shapes_of(model.graph.input) == {"x": [2, 1, 4, "x_dim3"]}


class Mixture(nn.Layer):
    """It has the operators whose form depends on the opset."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(2)

    def forward(self, x):
        wide = F.interpolate(F.hardswish(x), scale_factor=2)
        smooth = F.interpolate(x, size=[x.shape[2] + 3, 5], mode="bilinear")
        left, right = F.softmax(wide, 1).split([1, 1], 1)
        steps = self.norm(smooth.flatten(2).transpose([0, 2, 1]))
        pooled = F.max_pool2d(F.gelu(left), 2).sum(3) + right.amax([2, 3]).unsqueeze(2)
        return pooled.tril(), steps, x.reshape([x.shape[2], x.shape[0], -1]) <= 0


@pytest.mark.parametrize("opset", OPSETS)
def test_each_opset(exported, opset):
    layer = Mixture().eval()
    model = exported(layer, [IMAGES], opset, auto_upgrade_opset=False)
    assert [(x.domain, x.version) for x in model.opset_import] == [("", opset)]
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)
    assert ("LayerNormalization" in types_in(model)) == (opset >= 17)
    assert types_in(model).count("Resize") == 2
    check(model, layer, [numbers(1, 2, 3, 4)], [numbers(2, 2, 6, 5)])


def adding_rows(x):
    return sculler.index_add(x, sculler.to_tensor([0, 0]), 0, x[:2])


def test_the_opset_rises_to_the_least_that_serves(tmp_path, exported):
    with pytest.warns(UserWarning, match="opset 11, not 9"):
        sculler.onnx.export(F.relu, tmp_path / "a" / "relu", [ROWS])
    assert onnx.load(tmp_path / "a" / "relu.onnx").opset_import[0].version == 11
    with pytest.warns(UserWarning, match="opset 16, not 12"):
        check(exported(adding_rows, [ROWS], 12), adding_rows, [numbers(3, 3)])


def test_an_op_that_the_opset_lacks(tmp_path, exported):
    line = adding_rows.__code__.co_firstlineno + 1
    words = rf"{Path(__file__).name}:{line}: index_add: it needs opset 16"
    with pytest.raises(NotImplementedError, match=words):
        exported(adding_rows, [ROWS], 15, auto_upgrade_opset=False)
    for opset in (OPSETS[0] - 1, OPSETS[-1] + 1):
        with pytest.raises(ValueError, match=f"from {OPSETS[0]} to {OPSETS[-1]}, not {opset}"):
            exported(F.relu, [ROWS], opset, auto_upgrade_opset=False)
    assert not list(tmp_path.iterdir())


def branching(x):
    if x.sum() > 0:
        y, z = x[1:], x
    else:
        y = z = sculler.concat([x, -x])
    return y, z, y.shape[0]


def looping(x):
    rows, count = x[:1], sculler.zeros([], "int64")
    while rows.abs().sum() < 20:
        if count % 2 == 0:
            rows = sculler.concat([rows, x * 2])
        count += 1
    x = x * 2
    for i in range(x.shape[0]):
        x[i] = x[i] + i
    return rows, count, x


@pytest.mark.parametrize("opset", [OPSETS[0], OPSETS[-1]])
@pytest.mark.parametrize(("function", "node"), [(branching, "If"), (looping, "Loop")])
def test_control_flow(exported, function, node, opset):
    model = exported(function, [ROWS], opset)
    assert node in types_in(model)
    rows = np.abs(numbers(4, 3))
    check(model, function, [rows], [-rows[:2]], [rows[:1] + 30])


def test_outputs_that_no_node_computes(exported):
    layer = nn.Linear(3, 2)

    def function(x):
        y = x + 1
        return x, y, y, layer.bias, sculler.ones([2])

    check(exported(function, [ROWS]), function, [numbers(2, 3)])
    assert len(exported(function, [ROWS], output_spec=[1]).graph.output) == 1


def test_sizes_that_depend_on_data(exported):
    def function(x):
        kept = x[x[:, 0] > 0]
        return kept.reshape([3, kept.shape[0], x.shape[0] * 0 + 1]), sculler.arange(kept.shape[0])

    check(exported(function, [ROWS]), function, [numbers(6, 3)], [-np.ones((2, 3), "float32")])


def test_slices_of_free_sizes(exported):
    def function(x):
        return x[-3::-1], x[:-5:-2], x[9:0:-1], x[-9:2], x[1::2]

    check(exported(function, [ROWS]), function, *([numbers(n, 3)] for n in (1, 2, 3, 7)))


def test_each_run_draws_anew(exported):
    model = exported(lambda: sculler.stack([sculler.rand([8]), sculler.rand([8])]), [])
    session = checked_session(model.SerializeToString())
    assert np.unique([run_session(session, []) for _ in range(2)]).size > 24


def test_bfloat16_is_widened(exported):
    model = exported(lambda x: (x.astype("bfloat16") * 3).astype("float32"), [ROWS], 13)
    check(model, lambda x: (x.astype("bfloat16") * 3).astype("float32"), [numbers(2, 3)])


def test_refusals(exported):
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("runs", sculler.zeros([1]))

        def forward(self, x):
            self.runs += 1
            return x * self.runs

    with pytest.raises(NotImplementedError, match="keeps nothing between runs"):
        exported(Counter(), [ROWS])
    with pytest.raises(NotImplementedError, match="complex numbers"):
        exported(lambda x: sculler.complex(x, x).abs(), [ROWS])
    with pytest.raises(ValueError, match=r"onnx\.export needs the inputs' shapes"):
        exported(nn.Linear(3, 2), None)
    with pytest.raises(ValueError, match="an option"):
        exported(F.relu, [ROWS], skip_forward=True)


EDGES = np.array([0, -0.0, 1e-20, -0.5, 1, -1, 2.5, -7, 100, np.inf, -np.inf, np.nan], "float32")


@pytest.mark.parametrize(
    "name",
    [
        "atan2",
        "floor_divide",
        "remainder",
        "maximum",
        "less_equal",
        "expm1",
        "log1p",
        "trunc",
        "round",
        "sign",
    ],
)
def test_operators_made_of_several_at_their_edges(exported, name):
    op = getattr(sculler, name)
    is_unary = name in ("expm1", "log1p", "trunc", "round", "sign")
    arrays = [EDGES] if is_unary else [x.copy() for x in np.meshgrid(EDGES, EDGES)]
    model = exported(lambda *xs: op(*xs), list(arrays), 11)
    (actual,) = run_session(checked_session(model.SerializeToString()), arrays)
    np.testing.assert_allclose(actual, op(*map(sculler.to_tensor, arrays)).numpy(), rtol=1e-6)


def test_integers_divide_towards_minus_infinity(exported):
    def function(x, y):
        return x // y, x % y, x // 3

    x, y = np.array([-7, 9, -8, -(2**63), 2**63 - 1]), np.array([3, -4, -5, 3, -2])
    session = checked_session(exported(function, [x, y], 11).SerializeToString())
    np.testing.assert_array_equal(run_session(session, [x, y]), function(x, y))
