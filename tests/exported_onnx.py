"""ONNX's checker and ONNX Runtime, as the judges of exported models."""

import onnx
import onnxruntime


def checked_session(content, optimizes=False):
    """A session for a model's bytes, once they pass the checker."""
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def run_session(session, arrays):
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays, strict=True)))
