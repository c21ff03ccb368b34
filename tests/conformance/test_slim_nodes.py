"""Slimming the node tests of the `onnx` package, which bring every operator and attribute."""

import dataclasses

import numpy as np
import onnx
import pytest

from conformance.onnx_nodes import all_cases, first_difference
from sculler import _core
from sculler.onnx import slim


def difference_in(model, case):
    runner = _core.OnnxRunner(_core.OnnxModel.parse(model.SerializeToString()))
    weights = runner.take_weights()
    return first_difference(case, lambda inputs: runner(inputs, weights))


def runs_rightly(case):
    try:
        return not difference_in(onnx.load_from_string(case.model), case)
    except NotImplementedError:
        return False


def complaint_about(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return ""


@pytest.fixture(scope="module")
def cases():
    plain = [case for case in all_cases() if case.has_tensor_ports and not case.is_random]
    return list(filter(runs_rightly, plain))


def as_given(model, case):
    return case


def with_free_sizes(model, case):
    """Small integers, such as axes, become constants, and every other size gets its own name."""
    case = with_constants(model, case, lambda value: value.dtype == np.int64 and value.ndim <= 1)
    for i, port in enumerate(model.graph.input):
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            size.dim_param = f"n{i}_{axis}"
    return case


def with_constants(model, case, is_constant=lambda value: True):
    given, wanted = case.data_sets[0]
    for port, value in list(zip(model.graph.input, given, strict=True)):
        if is_constant(value):
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
            model.graph.input.remove(port)
    fed = [value for value in given if not is_constant(value)]
    return dataclasses.replace(case, data_sets=[(fed, wanted)])


def fault_in_values(model, case):
    slimmed = slim(model)
    if slim(slimmed) != slimmed:
        return "slimming twice changes it"
    if complaint_about(slimmed) and not complaint_about(model):
        return complaint_about(slimmed)
    return difference_in(slimmed, case)


def fault_in_types(model, case):
    """A custom node takes the outputs, so that they get inferred types."""
    graph = model.graph
    names = [port.name for port in graph.output]
    graph.node.append(onnx.helper.make_node("Sink", names, ["sunk"], domain="test"))
    model.opset_import.append(onnx.helper.make_opsetid("test", 1))
    graph.ClearField("output")
    graph.output.add(name="sunk")
    graph = slim(model).graph
    types = {info.name: info.type.tensor_type for info in graph.value_info}
    sizes = {
        size.dim_param: length
        for port, value in zip(graph.input, case.data_sets[0][0], strict=True)
        for size, length in zip(port.type.tensor_type.shape.dim, value.shape, strict=False)
    }
    for name, value in zip(graph.node[-1].input, case.data_sets[0][1], strict=True):
        if (inferred := types.get(name)) is None:
            continue
        if inferred.elem_type != onnx.helper.np_dtype_to_tensor_dtype(value.dtype):
            return f"{name} is {value.dtype}, not of type {inferred.elem_type}"
        shape = [
            size.dim_value if size.HasField("dim_value") else sizes.get(size.dim_param or None)
            for size in inferred.shape.dim
        ]
        fits = len(shape) == value.ndim and all(
            size in (None, length) for size, length in zip(shape, value.shape, strict=True)
        )
        if inferred.HasField("shape") and not fits:
            return f"{name} has the shape {value.shape}, not {shape}"
    return ""


@pytest.mark.parametrize("fault_in", [fault_in_values, fault_in_types])
@pytest.mark.parametrize("prepare", [as_given, with_free_sizes, with_constants])
def test_no_case_goes_wrong(cases, prepare, fault_in):
    faults = {}
    for case in cases:
        model = onnx.load_from_string(case.model)
        if fault := fault_in(model, prepare(model, case)):
            faults[case.name] = fault
    assert faults == {}
