"""The real ONNX models compile whole and give ONNX Runtime's outputs, at two shapes each."""

import numpy as np
import onnxruntime
import pytest

import onnx_models
from sculler import inference

TOLERANCE = 1e-4  # of an output's largest value


@pytest.mark.parametrize("name", onnx_models.MODELS)
def test_agrees_with_onnx_runtime(name):
    path = str(onnx_models.path_of(name))
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    predictor = inference.create_predictor(inference.Config(path))
    assert predictor.get_output_names() == [output.name for output in session.get_outputs()]
    for inputs in onnx_models.input_sets(name):
        assert predictor.get_input_names() == list(inputs)
        results = predictor.run(list(inputs.values()))
        for result, expected in zip(results, session.run(None, inputs), strict=True):
            assert np.isfinite(expected).all() and np.ptp(expected) > 0
            limit = TOLERANCE * np.abs(expected).max()
            np.testing.assert_allclose(
                result.numpy(), expected, rtol=0, atol=limit, err_msg=result.name, strict=True
            )
    compilations = predictor.explain().splitlines()
    assert compilations and all(line.endswith("compiled whole") for line in compilations)
