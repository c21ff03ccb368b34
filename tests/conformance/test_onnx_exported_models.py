"""The real models, as ONNX, pass the checker and give Sculler's outputs in ONNX Runtime."""

import numpy as np
import pytest
from shared_runs import CASES, paths_of

import sculler
from exported_onnx import checked_session, run_session
from sculler import _core

TOLERANCE = 1e-4  # and that share of the largest value, where that is below 1


def runs_for(name):
    """Two of different sizes. ONNX holds a model to its declared batch size."""
    runs = CASES[name][2]()
    first, second = runs[0], runs[-1 if name == "ppocr-cls" else 1]  # which has another height
    return [first, [np.repeat(second[0], 4, 0)] if name == "conv-bn-relu" else second]


@pytest.mark.parametrize("opset", [_core.OLDEST_EXPORTED_OPSET, 17])
@pytest.mark.parametrize("name", CASES)
def test_agreement(name, opset, tmp_path):
    model = _core.Model.load(*map(str, paths_of(name, tmp_path)))
    session = checked_session(_core.convert_to_onnx(model, opset, False)[0].serialize(), True)
    assert [port.name for port in session.get_outputs()] == [name for name, *_ in model.outputs]
    errors = []
    for arrays in runs_for(name):
        with sculler.no_grad():
            results = _core.Runner(model)(list(map(sculler.to_tensor, arrays)), model.weights)
        for actual, result in zip(run_session(session, arrays), results, strict=True):
            value = result.numpy()
            assert (actual.shape, actual.dtype) == (value.shape, value.dtype)
            errors.append(np.abs(actual - value).max() / min(np.abs(value).max(), 1))
    print(f"{name}: {np.max(errors):.1e}")
    assert np.max(errors) <= TOLERANCE
