"""Slimmed real models against ONNX Runtime, and against what OnnxSlim makes of them."""

import filecmp
import os
import subprocess

import onnx
import pytest
from shared_runs import CASES, paths_of
from test_onnx_exported_models import runs_for

import onnx_models
import sculler
from onnx_oracle import assert_same_outputs, session_of
from sculler import _core

NAMES = [*onnx_models.MODELS, *CASES]


def node_count(path):
    """With those of subgraphs."""
    return sum(_core.onnx_operator_counts(_core.OnnxModel.load(str(path))).values())


def slimmed_by_peer(source):
    """It takes long, so it is kept beside the model."""
    path = source.parent / "onnxslim" / source.name
    if not path.exists() or path.stat().st_mtime < source.stat().st_mtime:
        path.parent.mkdir(exist_ok=True)
        subprocess.run(
            [onnx_models.frontends_python(), "-m", "onnxslim", source, path],
            env={key: value for key, value in os.environ.items() if key != "PYTHONPATH"},
            capture_output=True,
            check=True,
        )
    return path


@pytest.fixture(scope="module")
def source_of(tmp_path_factory):
    """The path of a real ONNX model, or of an export of a real Paddle model."""
    folder = tmp_path_factory.mktemp("exports")

    def find(name):
        if name in onnx_models.MODELS:
            return onnx_models.path_of(name)
        path = folder / f"{name}.onnx"
        if not path.exists():
            model = _core.Model.load(*map(str, paths_of(name, tmp_path_factory.mktemp(name))))
            path.write_bytes(_core.convert_to_onnx(model, 17, False)[0].serialize())
        return path

    return find


@pytest.fixture
def slim(tmp_path):
    """Its files are large, so they do not outlive the test."""

    def run(source, name="slimmed"):
        sculler.onnx.slim(source, tmp_path / f"{name}.onnx")
        return tmp_path / f"{name}.onnx"

    yield run
    for path in tmp_path.glob("*.onnx"):
        path.unlink()


def outputs_of(path, name):
    session = session_of(path)
    if name in onnx_models.MODELS:
        feeds = onnx_models.input_sets(name)
    else:
        ports = [port.name for port in session.get_inputs()]
        feeds = [dict(zip(ports, arrays, strict=True)) for arrays in runs_for(name)]
    return [output for feed in feeds for output in session.run(None, feed)]


@pytest.mark.parametrize("name", NAMES)
def test_slimmed_model(name, source_of, slim):
    source = source_of(name)
    ours, theirs = slim(source), slimmed_by_peer(source)
    print(f"{name}: {node_count(source)} nodes, ours {node_count(ours)}, {node_count(theirs)}")
    assert node_count(ours) <= node_count(theirs)
    assert ours.stat().st_size <= 1.01 * theirs.stat().st_size
    assert filecmp.cmp(slim(ours, "again"), ours, shallow=False)
    onnx.checker.check_model(ours, full_check=True)
    # SLANet's 501 steps amplify the rounding of folded batch norms, as much after OnnxSlim.
    tolerance = 3e-4 if name.startswith("slanet") else 1e-4
    assert_same_outputs(outputs_of(ours, name), outputs_of(source, name), tolerance)


def test_a_third_have_fewer_nodes_than_onnxslim_leaves(source_of, slim):
    sources = [source_of(name) for name in NAMES]
    fewer = [node_count(slim(path)) < node_count(slimmed_by_peer(path)) for path in sources]
    assert 3 * sum(fewer) >= len(fewer)
