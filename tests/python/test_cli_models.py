"""The commands inspect, infer, compare, convert and bench."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import model_files as files
import sculler
from model_files import BIAS, WEIGHT, record, save_dense_model
from processes import run
from sculler import _core
from sculler.cli._labels import read_labels
from sculler.framework._weights_info import WeightInfo, encode_weights_info
from shared_models import shared_folder

X = np.array([[1, 2, 3], [1, 0, -1]], "float32")
Y = np.maximum(X @ WEIGHT + BIAS, 0)


def tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_inspect_a_model(command):
    damaged = np.array([np.nan, np.inf], "float32")
    save_dense_model(
        "模型 1/m", files.dense_program(activation="new"), record(damaged) + record(WEIGHT)
    )
    before = tree()
    report = json.loads(command("inspect", "模型 1", "--json"))
    assert report["files"] == {"found": ["模型 1/m.pdmodel", "模型 1/m.pdiparams"], "missing": []}
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [-1, 3]}]
    assert report["ops"] == {"elementwise_add": 1, "matmul_v2": 1, "new": 1}
    assert report["unsupported_ops"] == ["new"]
    counts = [(p["name"], p["shape"], p["nan_count"], p["inf_count"]) for p in report["parameters"]]
    assert counts == [("b", [2], 1, 1), ("w", [3, 2], 0, 0)]
    text = command("inspect", "模型 1/m.pdiparams")
    assert "ProgramDesc from Paddle 2.6.2" in text
    assert ["new", "1", "unsupported"] in rows(text)
    assert "1 NaN, 1 infinite" in text
    assert tree() == before


def test_inspect_without_good_weights(command):
    save_dense_model("m", files.dense_pir(), weights=None)
    assert ["missing", "m.pdiparams"] in rows(command("inspect", "m"))
    Path("m.pdiparams").write_bytes(files.DENSE_WEIGHTS[:-1])
    text = command("inspect", "m", fails="artifact")
    assert "PIR version 1" in text
    assert "FormatError: m.pdiparams: weight 'w': it is truncated" in text


def test_names_stay_text(command):
    name = "</text><script>&\x1b[2J\n\u202e"
    save_dense_model("m", files.dense_program(weight=f"w{name}", output=name, activation=name))
    text = command("inspect", "m", "--svg", "m.svg") + command("bench", "m", fails="import")
    assert "\x1b" not in text and "\u202e" not in text
    assert r"<script>&\x1b[2J\n\u202e" in text
    elements = list(ElementTree.parse("m.svg").iter())
    assert {e.tag.split("}")[1] for e in elements} == {"svg", "g", "rect", "text", "title", "path"}
    assert any("<script>" in e.text and "(unsupported)" in e.text for e in elements if e.text)
    command("inspect", "m", "--svg", "m.pdmodel", fails="path or config")


@pytest.mark.parametrize("program", [files.looping_program(), files.looping_pir()], ids=len)
def test_loops_are_drawn_with_their_bodies(command, program):
    command("inspect", save_dense_model("m", program, weights=None), "--svg", "m.svg")
    groups = ElementTree.parse("m.svg").iterfind(".//{*}g")
    (loop,) = [group for group in groups if group.findtext("{*}text") == "while"]
    assert {"assign", "if"} & {text.text for text in loop.iterfind(".//{*}text")}


def test_inspect_checkpoints_against_others(command):
    state = {"fc.weight": sculler.to_tensor(WEIGHT), "fc.bias": sculler.to_tensor(BIAS)}
    sculler.save(state, "good/a.pdparams")
    sculler.save({"epoch": 3, "model": state, "opt": {"m": np.full(2, np.nan)}}, "nested.pdparams")
    sculler.save({"fc.weight": WEIGHT.T.astype("float64"), "head": BIAS}, "bad.pdparams")
    report = json.loads(command("inspect", "nested", "--json"))
    counts = {p["name"]: p["nan_count"] for p in report["parameters"]}
    assert counts == {"model/fc.weight": 0, "model/fc.bias": 0, "opt/m": 2}

    save_dense_model("m")
    keys = {"w": "fc.weight", "b": "fc.bias", "unused": "head"}
    info = {name: WeightInfo(key) for name, key in keys.items()}
    Path("m.pdiparams.info").write_bytes(encode_weights_info(info))
    for pair in [("good", "m"), ("m", "good"), ("nested", "good"), ("m", "m")]:
        assert "2 keys in common" in command("inspect", pair[0], "--against", pair[1])
    text = command("inspect", "bad.pdparams", "--against", "good", fails="artifact")
    assert ["missing", "fc.bias"] in rows(text) and ["unexpected", "head"] in rows(text)
    assert "[2, 3] here, [3, 2] there (transposed)" in text
    assert "float64 here, float32 there" in text
    assert "unexpected" not in command("inspect", "bad", "--against", "m", fails="artifact")


@pytest.mark.parametrize(
    ("name", "file"), [("y", "y"), ("../up/y", "_._up_y"), ("/y", "_y"), ("长" * 99, "长" * 66)]
)
def test_infer_saves_inside_the_folder(command, name, file):
    save_dense_model("m", files.dense_program(output=name))
    np.save("a=b.npy", np.asfortranarray(X).astype(">f4"))
    before = tree()
    command("infer", "m", "--input", "x=a=b.npy", "--output", "out")
    assert tree().keys() - before.keys() == {Path(f"out/{file}.npy")}
    np.testing.assert_array_equal(np.load(f"out/{file}.npy"), Y)


def test_outputs_with_like_names_get_their_own_files(command):
    fetches = [files.pir_fetch(1, name, i) for i, name in enumerate(["a/b", "a_b", "A_B"])]
    Path("m.json").write_bytes(files.pir(files.pir_input(1, "x", [-1, 3]), *fetches))
    np.save("x.npy", X)
    command("infer", "m", "--input", "x.npy", "--output", "out")
    assert len({path.name.lower() for path in Path("out").iterdir()}) == 3


@pytest.mark.parametrize(
    "content",
    [
        *(b"cat\nno dog\n", b"\xef\xbb\xbfcat\r\nno dog\r\n\r\n", b"cat\rno dog"),
        *(b"cat\nno dog\n  \n", b"1 no dog\n0 cat", b"0 cat\n\n1 no dog\n \n"),
    ],
)
def test_label_files(command, content):
    save_dense_model("m")
    np.save("x.npy", X[:1])
    Path("labels.txt").write_bytes(content)
    text = command("infer", "m", "--input", "x.npy", "--labels", "labels.txt")
    assert text.endswith("\n  1  9.75000  no dog\n  0  4.50000  cat\n")


def test_a_dictionary_may_end_with_a_space(tmp_path):
    (tmp_path / "keys.txt").write_text("a\nb\n \n")
    assert read_labels(tmp_path / "keys.txt") == ["a", "b", " "]


def test_labels_that_the_terminal_lacks_are_escaped(command):
    save_dense_model("m")
    np.save("x.npy", X[:1])
    Path("labels.txt").write_text("猫\ndog", "utf-8")
    words = ["-m", "sculler", "infer", "m", "--input", "x.npy", "--labels", "labels.txt"]
    done = run("env", "PYTHONIOENCODING=ascii:surrogateescape", sys.executable, *words)
    assert done.stdout.endswith("\\u732b\n")


@pytest.mark.parametrize("option", ["--config", "--labels"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "it is empty"), ("version https://git-lfs.github.com/spec/v1\nsize 9\n", "Git LFS")],
)
def test_text_files_that_did_not_arrive(command, option, content, cause):
    save_dense_model("m")
    Path("file").write_text(content)
    assert cause in command("infer", "m", option, "file", fails="path or config")


def test_each_failure_has_its_class(command, monkeypatch):
    save_dense_model("m")
    save_dense_model("new", files.dense_program(activation="new"))
    Path("page.pdmodel").write_bytes(b"<html>")
    np.save("double.npy", X.astype("float64"))
    np.save("flat.npy", X[0])
    Path("cut.npy").write_bytes(Path("flat.npy").read_bytes()[:-1])
    np.save("code.npy", np.array([print]))
    for words, kind, original in [
        (["inspect", "absent"], "path or config", "PathError: absent: there is no such file"),
        (["inspect", "page"], "artifact", "FormatError: page.pdmodel: it is not a Paddle program"),
        (["infer", "new"], "import", "NotImplementedError: new.pdmodel: the model uses an op"),
        (["infer", "m"], "path or config", "give the inputs ['x']"),
        (["infer", "m", "--input", "z=a.npy"], "path or config", "for one of ['x']"),
        (["infer", "m", "--input", "a.npy"], "path or config", "FileNotFoundError"),
        (
            ["infer", "m", "--input", "double.npy"],
            "preprocessing",
            "x must be float32, not float64",
        ),
        (["infer", "m", "--input", "flat.npy"], "preprocessing", "x must have 2 axes"),
        (["infer", "m", "--input", "cut.npy"], "preprocessing", "it is truncated"),
        (["infer", "m", "--input", "code.npy"], "preprocessing", "Python objects"),
        (["infer", "m", "--input", "page.pdmodel"], "preprocessing", "not a NumPy .npy file but"),
        (["bench", "m", "--shape", "1,-3"], "path or config", "--shape takes sizes"),
        (["convert", "new", "out.json"], "export", "NotImplementedError"),
    ]:
        assert original in command(*words, fails=kind)

    def break_down(*_):
        raise RuntimeError("no threads")

    monkeypatch.setattr(_core, "get_num_threads", break_down)
    assert "RuntimeError: no threads" in command("bench", "m", fails="back end")


PIXELS = np.random.default_rng(0).integers(0, 256, [40, 60, 3], "uint8")


def prepared(command, config, *flags, shape=(-1, 3, -1, -1), extra_inputs=(), fails=None):
    """What a model that returns its inputs is given for PIXELS."""
    shapes = {"image": list(shape)} | {name: [-1, 2] for name in extra_inputs}
    operations = [files.pir_input(i + 1, *port) for i, port in enumerate(shapes.items())]
    operations += [files.pir_fetch(i + 1, name, i) for i, name in enumerate(shapes)]
    Path("inference.json").write_bytes(files.pir(*operations))
    if config is not None:
        Path("inference.yml").write_text(config, encoding="utf-8-sig", newline="\r\n")
    Image.fromarray(PIXELS).save("图 1.png")
    text = command("infer", ".", "--image", "图 1.png", "--output", "out", *flags, fails=fails)
    return text if fails else [np.load(f"out/{name}.npy")[0] for name in shapes]


def halved(pixels):
    """Bilinear, as OpenCV reduces by two."""
    return pixels.reshape(20, 2, 30, 2, 3).mean(axis=(1, 3))


def assert_image(actual, expected, atol=1e-5):
    np.testing.assert_allclose(actual.transpose(1, 2, 0), expected, atol=atol)


CLASSIFIER = """
PreProcess:
  transform_ops:
  - ResizeImage: {resize_short: 20}
  - CropImage: {size: 16}
  - NormalizeImage: {scale: 1./255., mean: [0.1, 0.2, 0.3], std: [0.5, 1, 2], order: ''}
  - ToCHWImage: null
"""


def test_a_classifiers_config_and_flags(command):
    expected = (halved(PIXELS)[2:18, 7:23] / 255 - [0.1, 0.2, 0.3]) / [0.5, 1, 2]
    flags = ["--resize-short", 20, "--crop", 16, "--mean", "0.1,0.2,0.3", "--std", "0.5,1,2"]
    (by_flags,) = prepared(command, None, *flags)
    assert_image(by_flags, expected, atol=1.01 / 255)
    np.testing.assert_array_equal(prepared(command, CLASSIFIER)[0], by_flags)
    (changed,) = prepared(command, CLASSIFIER, "--crop", "40,60", "--std", 1, "--channels", "bgr")
    assert_image(changed, PIXELS[..., ::-1] / 255 - [0.1, 0.2, 0.3])


def test_flags_fit_the_declared_input(command):
    (last,) = prepared(command, None, "--scale", 1, shape=[1, 20, 30, 3])
    np.testing.assert_allclose(last, halved(PIXELS), atol=0.5)
    assert prepared(command, None, "--scale", 1, shape=[1, 1, 8, 9])[0].shape == (1, 8, 9)


def test_a_text_recognisers_config(command):
    config = """
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR, channel_first: false}
  - MultiLabelEncode: {gtc_encode: NRTRLabelEncode}
  - RecResizeImg: {image_shape: [3, 40, 100]}
  - KeepKeys: {keep_keys: [image]}
"""
    expected = np.pad(PIXELS[..., ::-1] / 127.5 - 1, [(0, 0), (0, 40), (0, 0)])
    assert_image(prepared(command, config)[0], expected)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("{resize_long: 300}", (256, 384)),
        ("{limit_side_len: 960, limit_type: max}", (32, 64)),
        ("{limit_side_len: 128}", (128, 192)),
        ("{image_shape: [10, 20]}", (10, 20)),
    ],
)
def test_a_text_detectors_sizes(command, options, size):
    config = f"PreProcess: {{transform_ops: [DetResizeForTest: {options}]}}"
    assert prepared(command, config)[0].shape == (3, *size)


def test_an_object_detectors_config(command):
    config = """
Preprocess:
- {type: Resize, interp: 1, keep_ratio: true, target_size: [20, 100]}
- {type: NormalizeImage, is_scale: false, norm_type: none}
- {type: Permute}
- {type: PadStride, stride: 32}
"""
    image, size, scale = prepared(command, config, extra_inputs=["im_shape", "scale_factor"])
    assert_image(image, np.pad(halved(PIXELS), [(0, 12), (0, 2), (0, 0)]), atol=0.5)
    assert (size.tolist(), scale.tolist()) == ([20, 30], [0.5, 0.5])


def test_boxes_and_text_are_printed_with_the_configs_labels(command):
    def output_for(array, config):
        shape = [-1] * array.ndim
        Path("m.json").write_bytes(
            files.pir(files.pir_input(1, "x", shape), files.pir_fetch(1, "y"))
        )
        np.save("x.npy", array.astype("float32"))
        Path("c.yml").write_text(config)
        return command("infer", "m", "--input", "x.npy", "--config", "c.yml")

    boxes = np.array([[1, 0.9, 1, 2, 3, 4], [0, 0.3, 0, 0, 1, 1]])
    text = output_for(boxes, "{label_list: [on, no], draw_threshold: 0.4}")
    assert text.endswith("0.4\n  1  0.90000  [1.0, 2.0, 3.0, 4.0]  no\n")
    steps = np.eye(5)[[[1, 1, 0, 1, 4, 2, 3]]]
    assert "Text: 00 =~\n" in output_for(steps, "PostProcess: {character_dict: [0, =, '~']}")
    table = "PostProcess: {name: TableLabelDecode, character_dict: [a, b, c]}"
    assert "Text" not in output_for(steps, table)


@pytest.mark.parametrize(
    ("config", "kind", "cause"),
    [
        (None, "preprocessing", "no inference.yml"),
        ("a: [", "path or config", "ParserError"),
        ("Preprocess: [{type: Warp}]", "path or config", "lacks the step Warp"),
        (CLASSIFIER.replace("order", "gamma").replace("''", "2"), "path or config", "'gamma'"),
        (CLASSIFIER.replace("1./255.", "exit()"), "path or config", "NormalizeImage: could not"),
        (CLASSIFIER.replace("16", "21"), "preprocessing", "exceeds the image's [20, 30]"),
        (CLASSIFIER.replace("20", "99999"), "preprocessing", "from 1 to 16384"),
    ],
)
def test_bad_configs(command, config, kind, cause):
    assert cause in prepared(command, config, fails=kind)


def test_a_real_classifier_names_a_cat(command):
    folder, image = shared_folder("shufflenetv2"), shared_folder("images") / "tabby_cat.jpg"
    flags = ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225", "--top", 2]
    flags += ["--labels", folder / "synset_words.txt"]
    text = command("infer", folder / "model", "--image", image, *flags)
    assert "Egyptian cat" in text and "tabby" in text


@pytest.mark.parametrize("other", [files.dense_program, files.dense_pir])
def test_compare_names_the_first_layer(command, other):
    save_dense_model("a")
    np.save("x.npy", X)
    for program, weights, layer in [
        (other(), record(BIAS + 1) + record(WEIGHT), "elementwise_add (sum)"),
        (other(), record(BIAS + 1) + record(WEIGHT + 1), "matmul_v2 (product)"),
        (other(), record(BIAS * np.nan) + record(WEIGHT), "elementwise_add (sum)"),
        (other(activation="tanh"), files.DENSE_WEIGHTS, "relu (y)"),
    ]:
        save_dense_model("b", program, weights)
        text = command("compare", "a", "b", "--input", "x.npy", fails="numerical parity")
        assert f"first diverge at {layer}" in text
    save_dense_model("b", other(), record(BIAS + np.float32(1e-2)) + record(WEIGHT))
    assert "reads b" in command("compare", "a", "b", "--shape", "x=4,3", fails="numerical parity")
    assert "The models agree" in command("compare", "a", "b", "--atol", 0.02)


def test_compare_sees_under_saturated_outputs(command):
    np.save("x.npy", X)
    for name, program, shift in [
        ("a", files.dense_program, 100),
        ("same", files.dense_pir, 100),
        ("other", files.dense_pir, 101),
    ]:
        save_dense_model(name, program(activation="sigmoid"), record(BIAS - shift) + record(WEIGHT))
    assert "The models agree" in command("compare", "a", "same", "--input", "x.npy")
    text = command("compare", "a", "other", "--input", "x.npy", fails="numerical parity")
    assert "first diverge at elementwise_add (sum)" in text


def test_convert_between_layouts(command):
    save_dense_model("m")
    Path("m.pdiparams.info").write_bytes(encode_weights_info({"w": WeightInfo("fc.weight")}))
    command("convert", "m", "copy/")
    command("convert", "m", "old/__model__")
    command("convert", "old", "apart", "--format", "per-variable")
    command("convert", "apart", "last.pdmodel")
    assert sorted(str(path) for path in tree() if path.parent.name) == [
        *("apart/__model__", "apart/b", "apart/w"),
        *("copy/inference.pdiparams", "copy/inference.pdiparams.info", "copy/inference.pdmodel"),
        *("old/__model__", "old/__params__"),
    ]
    assert Path("last.pdiparams").read_bytes() == files.DENSE_WEIGHTS


def test_convert_between_dialects(command):
    save_dense_model("m")
    command("convert", "m", "new.json")
    command("convert", "new", "back.pdmodel")
    for name, dialect in [("new", "PIR"), ("back", "ProgramDesc")]:
        assert _core.Model.load(name).dialect == dialect
        np.testing.assert_array_equal(
            _core.Predictor.load(name).run([sculler.to_tensor(X)])[0].numpy(), Y
        )
        assert "The models agree" in command("compare", "m", name)


def test_convert_to_onnx(command):
    save_dense_model("m")
    assert "opset 17" in command("convert", "m", "out/m.onnx")
    before = tree()
    assert "--force" in command("convert", "m", "out/m.onnx", fails="path or config")
    command("convert", "m", "x.onnx", "--format", "json", fails="path or config")
    assert "--opset" in command("convert", "m", "x.json", "--opset", 13, fails="path or config")
    assert tree() == before
    assert "opset 11" in command("convert", "m", "out/m.onnx", "--opset", 11, "--force")
    assert tree() != before


def test_convert_loses_nothing(command):
    save_dense_model("m")
    save_dense_model("other", weights=record(-BIAS) + record(WEIGHT))
    save_dense_model("pir", files.dense_pir(), record(-BIAS) + record(WEIGHT))
    before = tree()
    assert "--force" in command("convert", "m", "other.pdmodel", fails="path or config")
    assert "pir.json" in command("convert", "m", "pir.pdmodel", "--force", fails="path or config")
    command("convert", "m", "m.tflite", fails="path or config")
    command("convert", "m", "x.json", "--format", "pdmodel", fails="path or config")
    assert tree() == before
    command("convert", "m", "other.pdmodel", "--force")
    assert Path("other.pdiparams").read_bytes() == files.DENSE_WEIGHTS


def test_bench_reports_latency_and_operators(command):
    save_dense_model("m")
    report = json.loads(command("bench", "m", "--shape", "x=5,3", "--runs", 4, "--json"))
    assert report["inputs"][0]["shape"] == [5, 3]
    latency = report["latency_ms"]
    assert 0 < latency["min"] <= latency["median"] <= latency["p90"] <= latency["max"]
    assert sum(op["share"] for op in report["ops"]) == pytest.approx(1)
    assert all(op["calls"] == round(op["calls"]) for op in report["ops"])
    assert report["ops"][0]["name"] in command("bench", "m", "--shape", "5,3", "--threads", 1)


def test_inspect_imports_no_yaml(tmp_path):
    words = ["inspect", str(save_dense_model(tmp_path / "m"))]
    program = f"import sys, sculler.cli; sculler.cli.main({words}); print('yaml' in sys.modules)"
    assert run(sys.executable, "-c", program).stdout.endswith("False\n")
