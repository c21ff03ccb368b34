"""`sculler slim` on Paddle's model files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sculler
from onnx_oracle import assert_same_outputs
from sculler import _core, cli, nn
from sculler.onnx import ModelCheckError, slim
from shared_models import shared_folder, with_seeded_weights

LAYOUTS = [
    ("PIR", "prefix"),
    ("ProgramDesc", "prefix"),
    ("ProgramDesc", "folder"),
    ("ProgramDesc", "per-variable"),
]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    sculler.seed(0)
    layer = nn.Sequential(
        nn.Conv2D(3, 8, 3),
        nn.BatchNorm2D(8),
        nn.ReLU(),
        nn.Dropout(0.25, mode="downscale_in_infer"),
        nn.Conv2D(8, 4, 1, bias_attr=False),
    )
    layer(sculler.randn([2, 3, 6, 6]) + 1)  # moves the statistics
    layer.eval()
    prefix = str(tmp_path_factory.mktemp("network") / "m")
    sculler.jit.save(layer, prefix, [sculler.static.InputSpec([None, 3, None, None], name="image")])
    return _core.Model.load(prefix)


def outputs_of(path, shape):
    x = sculler.to_tensor(np.random.default_rng(0).random(shape, "float32"))
    return [y.numpy() for y in _core.Predictor.load(str(path), "", 1).run([x])]


def contents_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def count_of(model):
    return sum(model.operation_counts().values())


@pytest.mark.parametrize(("dialect", "layout"), LAYOUTS)
def test_the_dialect_the_layout_and_the_ports_stay(network, tmp_path, dialect, layout):
    source, target, again = (tmp_path / name for name in ("source", "target", "again"))
    model = _core.convert_model(network, dialect)
    model.save(source / "m" if layout == "prefix" else source, layout)
    assert cli.main(["slim", str(source), f"{target}/", "--model-check"]) == 0
    slimmed = _core.Model.load(target)
    assert (slimmed.dialect, slimmed.inputs) == (dialect, model.inputs)
    assert [port[:2] for port in slimmed.outputs] == [port[:2] for port in model.outputs]
    assert count_of(slimmed) < count_of(model)
    assert not any("batch_norm" in type for type in slimmed.operation_counts())
    if layout == "per-variable":
        assert set(contents_of(target)) == {"__model__", *slimmed.weight_names}
    else:
        assert contents_of(target).keys() == contents_of(source).keys()
    assert_same_outputs(outputs_of(target, [2, 3, 7, 5]), outputs_of(source, [2, 3, 7, 5]))
    slim(target, f"{again}/")
    assert contents_of(again) == contents_of(target)


def test_in_place_both_dialects_follow_their_weights(network, tmp_path):
    shutil.copytree(Path(network.origin).parent, tmp_path, dirs_exist_ok=True)
    expected = outputs_of(tmp_path / "m", [1, 3, 4, 4])
    slim(tmp_path / "m", tmp_path / "m")
    for program in (tmp_path / "m.json", tmp_path / "m.pdmodel"):
        assert count_of(_core.Model.load(program)) < count_of(network)
        assert_same_outputs(outputs_of(program, [1, 3, 4, 4]), expected)
    assert sculler.jit.load(str(tmp_path / "m"))(sculler.ones([1, 3, 4, 4])).shape == [1, 4, 2, 2]


def test_a_wrong_rule_is_named(network, tmp_path):
    wrong = sculler.ir.Rules("rule forget_relu\n  match y = relu(x)\n  emit y = x")
    with wrong, pytest.raises(ModelCheckError, match="forget_relu is at fault"):
        slim(network.origin, tmp_path / "out", model_check=True)
    assert not contents_of(tmp_path)


def test_refusals(network, tmp_path):
    with pytest.raises(ValueError, match="only ONNX models take dtype"):
        slim(network.origin, tmp_path / "out", dtype="fp16")
    with pytest.raises(_core.PathError, match="keeps the format"):
        slim(network.origin, tmp_path / "out.onnx")
    _core.convert_model(network, "ProgramDesc").save(tmp_path / "other")
    with pytest.raises(_core.PathError, match="not its own"):
        slim(network.origin, tmp_path / "other")


def test_a_model_that_would_not_shrink_stays(tmp_path, capsys):
    source = tmp_path / "m"
    sculler.jit.save(nn.ReLU(), str(source), [sculler.static.InputSpec([2])])
    slim(source, tmp_path / "out")
    assert "stays as it is" in capsys.readouterr().err
    before, after = _core.Model.load(source), _core.Model.load(tmp_path / "out")
    assert before.program_bytes() == after.program_bytes()


@pytest.mark.parametrize(("name", "height"), [("ppocr-cls", 48), ("ppocrv3-det", 64)])
def test_a_real_model(tmp_path, name, height):
    source = shared_folder(name)
    target = shutil.copytree(source, tmp_path / "copy")
    slim(target, target, model_check=True)
    assert count_of(_core.Model.load(target)) < count_of(_core.Model.load(source))
    shape = [2, 3, height, 96]
    assert_same_outputs(outputs_of(target, shape), outputs_of(source, shape))


def test_a_real_model_is_slimmed_to_the_end(tmp_path):
    source = with_seeded_weights(
        shared_folder("pir-programs") / "ppocrv5_mobile_rec.json", tmp_path
    )
    slim(source, f"{tmp_path}/once/")
    slim(tmp_path / "once", f"{tmp_path}/twice/")
    assert count_of(_core.Model.load(tmp_path / "once")) < count_of(_core.Model.load(source))
    assert contents_of(tmp_path / "once") == contents_of(tmp_path / "twice")
