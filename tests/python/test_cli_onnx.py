"""The commands inspect, infer, compare, convert and bench, on ONNX files."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import model_files as files
from model_files import BIAS, WEIGHT

X = np.array([[1, 2, 3], [1, 0, -1]], "float32")
Y = np.maximum(X @ WEIGHT + BIAS, 0)
OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("d", 1)]


def port(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def save(path, nodes, inputs, outputs, weights=(), functions=(), **options):
    initializers = [numpy_helper.from_array(value, name) for name, value in dict(weights).items()]
    graph = helper.make_graph(nodes, "g", inputs, outputs, initializers)
    proto = helper.make_model(graph, opset_imports=OPSETS, functions=functions, ir_version=8)
    proto.producer_name = "maker"
    onnx.save(proto, path, "protobuf", **options)


def save_dense(path, bias=BIAS, activation="Relu", domain="", in_function=False, **options):
    nodes = [
        helper.make_node("MatMul", ["x", "/fc/w"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["sum"]),
        helper.make_node(activation, ["sum"], ["y"], domain=domain),
    ]
    functions = []
    if in_function:
        functions = [helper.make_function("d", "Dense", ["x", "/fc/w", "b"], ["y"], nodes, OPSETS)]
        nodes = [helper.make_node("Dense", ["x", "/fc/w", "b"], ["y"], domain="d")]
    ports = [port("x", ["batch", 3])], [port("y", ["batch", 2])]
    save(path, nodes, *ports, {"/fc/w": WEIGHT, "b": bias}, functions, **options)


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_inspect(command):
    external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    save_dense("m.bin", np.array([np.nan, np.inf], "float32"), "New", "d", **external)
    report = json.loads(command("inspect", "m.bin", "--json", "--svg", "m.svg"))
    assert (report["format"], report["opsets"]) == ("ONNX", {"ai.onnx": 17, "d": 1})
    assert report["files"] == {"found": ["m.bin", "w.bin"], "missing": []}
    assert report["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": [-1, 3], "size_names": ["batch", ""]}
    ]
    assert report["ops"] == {"Add": 1, "MatMul": 1, "d:New": 1}
    assert report["unsupported_ops"] == ["d:New"]
    counts = [(p["name"], p["shape"], p["nan_count"], p["inf_count"]) for p in report["parameters"]]
    assert counts == [("/fc/w", [3, 2], 0, 0), ("b", [2], 1, 1)]
    drawn = set(ElementTree.parse("m.svg").getroot().itertext())
    assert {"d:New (unsupported)", "/fc/w: float32[3, 2]", "x: float32[batch, 3]"} <= drawn
    text = command("inspect", "m.bin")
    assert "ONNX version 8, ai.onnx 17, d 1, from maker" in text
    assert ["d:New", "1", "unsupported"] in rows(text)
    assert "float32[batch, 3]" in text
    assert "own files" in command("inspect", "m.bin", "--svg", "w.bin", fails="path or config")
    assert "d:New" in command("bench", "m.bin", fails="import")


def test_inspect_graphs_functions_and_other_types(command):
    Path("m.onnx").write_bytes(files.onnx_seed())
    report = json.loads(command("inspect", "m.onnx", "--json", "--svg", "m.svg"))
    assert report["ops"] == {"Add": 1, "If": 1, "Neg": 2, "d:F": 1}
    described = {p["name"]: (p["dtype"], p["shape"], p["nan_count"]) for p in report["parameters"]}
    assert described["i"] == ("int4", [3], 0)
    assert described["s"] == ("string", [1], None)
    assert described["z"] == ("float64", [4], 0)
    assert "Neg" in set(ElementTree.parse("m.svg").getroot().itertext())


@pytest.mark.parametrize(
    "words", [["inspect"], ["infer"], ["bench"], ["compare", "m.onnx"], ["convert", "out.json"]]
)
def test_bad_files(command, words):
    words = [words[0], "m.onnx", *words[1:]]
    assert "m.onnx: cannot read it" in command(*words, fails="path or config")
    Path("m.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "not an ONNX model but a Git LFS pointer" in command(*words, fails="artifact")
    save_dense("m.onnx")
    if words[0] != "compare":
        assert "--weights" in command(*words, "--weights", "w", fails="path or config")
    Path("m.onnx").write_bytes(Path("m.onnx").read_bytes()[:-40])
    assert "m.onnx: it is truncated" in command(*words, fails="artifact")


def test_infer_and_bench(command):
    save_dense("m.onnx")
    np.save("x.npy", X)
    command("infer", "m.onnx", "--input", "x.npy", "--output", "out")
    np.testing.assert_allclose(np.load("out/y.npy"), Y)
    report = json.loads(command("bench", "m.onnx", "--shape", "x=5,3", "--runs", 2, "--json"))
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [5, 3]}]
    assert report["ops"]


def test_infer_on_an_image(command):
    mean = helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)
    save("m.onnx", [mean], [port("x", [1, 3, 4, 4])], [port("y", [1, 3])])
    Image.new("RGB", (9, 7), (0, 255, 0)).save("a.png")
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    Path("inference.yml").write_text("PreProcess:\n  transform_ops:\n  - ResizeImage: {size: 4}\n")
    text = command("infer", "m.onnx", "--image", "a.png", "--labels", "labels.txt", "--top", 1)
    assert "green" in text
    assert "red" not in text


@pytest.mark.parametrize("in_function", [False, True])
def test_compare(command, in_function):
    save_dense("a.onnx", in_function=in_function)
    save_dense("b.onnx", BIAS + 1, in_function=in_function)
    files.save_dense_model("p", files.dense_pir())
    np.save("x.npy", X)
    for other in ("a.onnx", "p"):
        assert "The models agree." in command("compare", "a.onnx", other, "--input", "x.npy")
        text = command("compare", "b.onnx", other, "--input", "x.npy", fails="numerical parity")
        assert "first diverge at Add (sum) of A" in text
        assert "reads" in text


@pytest.mark.parametrize(
    "target", [["n.json"], ["n.pdmodel"], ["n", "--format", "per-variable"], ["n"], ["n.onnx"]]
)
def test_convert(command, target):
    save_dense("m.onnx")
    command("convert", "m.onnx", *target)
    np.save("x.npy", X)
    command("infer", target[0], "--input", "x=x.npy", "--output", "out")
    np.testing.assert_allclose(np.load("out/y.npy"), Y)
    assert json.loads(command("inspect", target[0], "--json"))["inputs"][0]["shape"] == [-1, 3]


def test_convert_refuses(command):
    save("u.onnx", [], [port("x", [2], TensorProto.UINT32)], [port("x", [2], TensorProto.UINT32)])
    assert "x holds uint32" in command("convert", "u.onnx", "n.json", fails="export")
    save_dense("m.onnx", save_as_external_data=True, location="n.pdiparams", size_threshold=0)
    text = command("convert", "m.onnx", "n.json", "--force", fails="path or config")
    assert "m.onnx needs it as it is" in text
    assert "--opset" in command(
        "convert", "m.onnx", "n.onnx", "--opset", 13, fails="path or config"
    )
