"""A predictor holds its weights once, and can still give every path the plain ones."""

import gc
import itertools
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sculler
from op_table.harness.calls import each_instruction_set
from processes import environment, run
from rewriting import assert_same, normal
from sculler import _core, inference, nn
from sculler.static import InputSpec


class Network(nn.Layer):
    """Packed weights of each kind, with sizes that leave panels partly filled."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2D(64, 402, 1),
            nn.BatchNorm2D(402),
            nn.ReLU(),
            nn.Conv2D(402, 186, 3, stride=2, padding=1, groups=3),
            nn.BatchNorm2D(186),
        )
        self.columns = nn.Linear(186, 1001)
        self.rows = self.create_parameter([317, 1001])

    def forward(self, x):
        hidden = self.columns(self.features(x).mean([2, 3]))
        return sculler.matmul(hidden, self.rows, transpose_y=True)


def images(side=8):
    return normal(2, 64, side, side)


def live_bytes():
    gc.collect()
    return _core.memory_stats()["live_bytes"]


def size_of(model):
    return 4 * sum(p.numel().item() for p in model.parameters())


def load(path):
    return inference.create_predictor(inference.Config(str(path)))


@pytest.fixture
def model(tmp_path):
    sculler.seed(0)
    model = Network()
    model.eval()
    for norm in model.features[1::3]:
        # The last two leave no way from a folded filter back to the plain one.
        scales = np.random.default_rng(0).uniform(-2, 2, norm.weight.shape).astype("float32")
        scales[-2:] = 0, 1e-41
        norm.weight.set_value(scales)
    sculler.jit.save(model, str(tmp_path / "saved/model"), [InputSpec([None, 64, 8, 8])])
    return model


def test_weights_are_held_once_for_all_graphs(model, tmp_path):
    before = live_bytes()
    predictor = load(tmp_path / "saved/model.json")
    shutil.rmtree(tmp_path / "saved")
    for side in (8, 9):  # the second departs from the declared size
        assert_same(predictor.run([images(side)]), [model(images(side))], 2e-5)
        assert live_bytes() - before < 1.2 * size_of(model)
    assert predictor.explain().count("compiled whole") == 2


def test_loading_and_compiling_peak_near_the_size_of_the_weights(tmp_path):
    layers = [each for _ in range(16) for each in (nn.Conv2D(256, 256, 1), nn.BatchNorm2D(256))]
    model = nn.Sequential(*layers)
    sculler.jit.save(model, str(tmp_path / "model"), [InputSpec([1, 256, 2, 2])])
    script = """
import sys, sculler
from sculler import inference
inference.create_predictor(inference.Config(sys.argv[1])).run([sculler.ones([1, 256, 2, 2])])
print(sculler._core.memory_stats()["peak_bytes"])
"""
    peak = run(sys.executable, "-c", script, tmp_path / "model.json", env=environment()).stdout
    assert int(peak) < 1.3 * size_of(model)


class Thin(nn.Layer):
    """Every pair of small sizes, where kernels take shortcuts."""

    def __init__(self, biased):
        super().__init__()
        self.pairs = list(itertools.product((1, 2, 17), repeat=2))
        forms = [(1, 1), (1, 2), (3, 1), (5, 1), (7, 2)]
        self.convolutions = nn.LayerList(
            nn.Conv2D(*pair, kernel, stride, kernel // 2, bias_attr=biased)
            for pair, (kernel, stride) in itertools.product(self.pairs, forms)
        )
        self.linears = nn.LayerList(nn.Linear(*pair, bias_attr=biased) for pair in self.pairs)

    def forward(self, x):
        rows = x.transpose([0, 2, 3, 1])
        return [
            *(layer(x[:, : layer.weight.shape[1]]) for layer in self.convolutions),
            *(layer(rows[..., : layer.weight.shape[0]]) for layer in self.linears),
        ]


@pytest.mark.parametrize("biased", [None, False])
def test_no_shortcut_reads_the_weight_that_was_given_up(tmp_path, biased):
    model = Thin(biased)
    sculler.jit.save(model, str(tmp_path / "model"), [InputSpec([None, 17, None, None])])
    predictor = load(tmp_path / "model.json")
    for batch, side in [(1, 1), (3, 2), (1, 24)]:
        x = normal(batch, 17, side, side)
        assert_same(predictor.run([x]), model(x), 2e-5)


def seen_op_by_op(predictor):
    seen = []
    predictor.register_output_hook(lambda _type, _name, x: seen.append(np.array(x)))
    predictor.run([images()])
    return seen


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_later_run_op_by_op_has_the_bits_of_the_file(model, tmp_path, is_quantized):
    path = tmp_path / "saved/model.json"
    if is_quantized:
        source, path = path, tmp_path / "int8.onnx"
        sculler.quantization.quantize_model(str(source), str(path), images().numpy())
    before = live_bytes()
    predictor = load(path)
    loaded = live_bytes() - before
    predictor.run([images()])
    assert live_bytes() - before < 1.3 * loaded
    expected = seen_op_by_op(load(path))
    assert len(expected) > 5
    for got, wanted in zip(seen_op_by_op(predictor), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_the_instruction_set_may_change_after_packing(model, tmp_path):
    predictors = []
    for _ in each_instruction_set():
        predictors.append(load(tmp_path / "saved/model.json"))
        predictors[-1].run([images()])
    for _ in each_instruction_set():
        for predictor in predictors:
            assert_same(predictor.run([images()]), [model(images())], 2e-5)


def test_clones_compile_different_graphs_at_once(model, tmp_path):
    path, sides = tmp_path / "saved/model.json", [8, 9, 8, 5]
    predictor = load(path)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda side: predictor.clone().run([images(side)])[0], sides))
    for side, result in zip(sides, results, strict=True):
        np.testing.assert_array_equal(result, load(path).run([images(side)])[0])


def test_a_graph_that_was_passed_over_holds_nothing_and_can_run_later(tmp_path):
    linear = nn.Linear(500, 500)
    function = sculler.jit.to_static(
        lambda x, y: linear(x) + y, [InputSpec([None, 500]), InputSpec([None, 500])]
    )
    sculler.jit.save(function, str(tmp_path / "model"))
    before = live_bytes()
    predictor = load(tmp_path / "model.json")
    for rows in (1, 3):
        x, y = normal(3, 500), normal(rows, 500)
        assert_same(predictor.run([x, y]), [linear(x) + y], 2e-5)
        assert live_bytes() - before < 1.2 * size_of(linear)
