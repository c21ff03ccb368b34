"""Models in the styles of Paddle's model families, as both Paddles export them, agree with them."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import sculler
from exported_onnx import checked_session
from sculler import _core

PROGRAM = Path(__file__).with_name("model_families_program.py")
TOLERANCE = 1e-4
DETECTORS = ["Yolo", "AnchorFree", "Ssd", "Rcnn", "Detr"]
MODELS = [*DETECTORS, "Segmenter", "WindowClassifier", "Recogniser", "Ernie"]
# Their arrays grow with the batch, which no graph can hold.
PARTLY_COMPILED = {"Rcnn"}


@pytest.fixture(scope="module", params=["on_paddle_2", "on_paddle"])
def exports(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    request.getfixturevalue(request.param)(PROGRAM, folder, folder / "runs", timeout=600)
    runs = pickle.loads((folder / "runs").read_bytes())
    assert list(runs) == MODELS
    return folder, runs


@pytest.mark.parametrize("optimize", [False, True], ids=["op_by_op", "compiled"])
@pytest.mark.parametrize("name", MODELS)
def test_the_export_agrees_with_paddle(exports, name, optimize):
    folder, runs = exports
    predictor = _core.Predictor.load(folder / name / "model", optimize=optimize)
    for inputs, expected in runs[name]:
        results = predictor.run([sculler.to_tensor(inputs[port]) for port, *_ in predictor.inputs])
        for result, wanted in zip(results, expected.values(), strict=True):
            assert wanted.size > 0, "a detector that finds nothing proves little"
            np.testing.assert_allclose(result.numpy(), wanted, TOLERANCE, TOLERANCE, strict=True)
    if optimize and name not in PARTLY_COMPILED:
        assert "op by op" not in predictor.explain()


@pytest.mark.parametrize("name", MODELS)
def test_its_onnx_agrees_with_paddle(exports, name):
    folder, runs = exports
    model, _ = _core.convert_to_onnx(_core.Model.load(str(folder / name / "model"), ""), 17, True)
    session = checked_session(model.serialize())
    for inputs, expected in runs[name]:
        results = session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()})
        for result, wanted in zip(results, expected.values(), strict=True):
            np.testing.assert_allclose(result, wanted, TOLERANCE, TOLERANCE, strict=True)
