"""ONNX models from text, and what `onnx.checker` and ONNX Runtime make of them."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def parsed(text, opset=17, domains=(), **weights):
    """A model from a graph in ONNX's text form. `weights` become initializers."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def session_of(model):
    """ONNX Runtime without rewrites of its own. A model may be a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def checked_run(model, **inputs):
    """The outputs of a model that passes the checker."""
    onnx.checker.check_model(model, full_check=True)
    return session_of(model).run(None, inputs)


def assert_same_outputs(actual, expected, tolerance=1e-4):
    """Errors count against each output's largest magnitude."""
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape
        limit = tolerance * max(float(np.abs(wanted).max(initial=0)), 1)
        np.testing.assert_allclose(got.astype("float64"), wanted, rtol=0, atol=limit)
