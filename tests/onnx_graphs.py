"""Small ONNX models, written in ONNX's own text syntax, and ONNX Runtime's results for them."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def parsed(text, opset=21, **initializers):
    """Functions in `text` are of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, value in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def function(text, opset=21):
    return f'<domain: "local", opset_import: ["" : {opset}, "local" : 1]> {text}'


def saved(model, path):
    onnx.save(model, path)
    return path


def in_onnx_runtime(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")
