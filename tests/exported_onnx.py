"""ONNX's checker and ONNX Runtime, as the judges of exported models."""

import onnx
import onnxruntime


def checked_session(content):
    """A session that runs the nodes of a model's bytes as they are, once they pass the checker."""
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def run_session(session, arrays):
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays, strict=True)))
