"""Reading, finding and writing Paddle's model files."""

import json
import os
import pickle
import resource
import signal

import numpy as np
import pytest

import model_files as files
import sculler
from model_files import BIAS, DENSE_WEIGHTS, WEIGHT, save_dense_model
from sculler import _core
from sculler._core import Model, PathError
from sculler.framework._weights_info import WeightInfo, encode_weights_info, read_weights_info
from shared_models import shared_folder, with_seeded_weights

BOTH_DIALECTS = pytest.mark.parametrize(
    "program", [files.dense_program(), files.dense_pir()], ids=["ProgramDesc", "PIR"]
)


def assert_dense(model):
    assert model.inputs == [("x", sculler.float32, [-1, 3])]
    assert model.outputs == [("y", sculler.float32, [-1, 2])]
    assert model.weight_names == ["b", "w"]
    assert [x.tolist() for x in model.weights] == [BIAS.tolist(), WEIGHT.tolist()]


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@BOTH_DIALECTS
@pytest.mark.parametrize("name", ["m", "模型 v1.2", os.fsdecode(b"\xff\xfe")])
def test_every_way_to_name_a_model(tmp_path, program, name):
    folder = tmp_path / name
    file = save_dense_model(folder / name, program)
    write(folder, {"tokenizer.json": b"{}", f"._{file.name}": b"\0\5\26\7"})
    weights = folder / f"{name}.pdiparams"
    for arguments in [[file], [folder / name], [folder], [folder, name], [file, weights]]:
        assert_dense(Model.load(*arguments))
        found = _core.find_model_files(*arguments)
        assert (found.program, found.weights) == (str(file), [str(weights)])


@pytest.mark.parametrize(
    ("program", "weights"),
    [
        ("__model__", {"__params__": DENSE_WEIGHTS}),
        ("model", {"params": DENSE_WEIGHTS}),
        ("__model__", {"w": files.record(WEIGHT), "b": files.record(BIAS, [[0, 1, 2]])}),
        ("m.pdmodel", {"w": files.record(WEIGHT), "b": files.record(BIAS)}),
        ("m.json", {"m.pdiparams": DENSE_WEIGHTS}),
        ("m.bin", {"m.pdiparams": DENSE_WEIGHTS}),
    ],
)
def test_layouts_are_recognised_by_content(tmp_path, program, weights):
    write(tmp_path, {program: files.dense_program(), **weights})
    assert_dense(Model.load(tmp_path))
    assert _core.find_model_files(tmp_path).has_file_per_variable == (len(weights) > 1)


def test_json_wins_and_several_models_are_listed(tmp_path):
    save_dense_model(tmp_path / "a")
    write(tmp_path, {"a.json": b'{"labels": []}'})
    assert Model.load(tmp_path / "a").dialect == "ProgramDesc"
    save_dense_model(tmp_path / "a", files.dense_pir())
    assert Model.load(tmp_path / "a").dialect == Model.load(tmp_path).dialect == "PIR"
    assert Model.load(tmp_path / "a.pdmodel").dialect == "ProgramDesc"
    save_dense_model(tmp_path / "b")
    with pytest.raises(PathError, match=r"several models, \[a.json, b.pdmodel\]"):
        Model.load(tmp_path)


def test_ports_follow_their_columns_and_weights_their_bytes():
    names = ["w_2", "w_10", "W", "é"]
    weights = [files.variable(name, [1], persistable=True) for name in names]
    ports = [files.feed("q", 1), files.feed("p", 0), files.fetch("p", 1), files.fetch("q", 0)]
    outer = [files.variable("q"), files.variable("p"), *weights[:3]]
    model = Model.from_memory(files.program_desc((outer, ports), (weights[2:], [])))
    assert [name for name, _, _ in model.inputs + model.outputs] == ["p", "q", "q", "p"]
    assert model.weight_names == ["W", "w_10", "w_2", "é"]


def test_packed_and_unknown_fields_are_read_and_call_stacks_dropped():
    def rewritten(*attributes, extra=b""):
        operation = files.operation("relu", {}, {}, *attributes) + extra
        return Model.from_memory(files.program_desc(([], [operation])) + extra).program_bytes()

    packed = files.attribute("axes", 3, files.varint(1) + files.varint(-2))
    stack = files.attribute("op_callstack", 5, "File 'model.py'")
    unknown = files.field(99, 1, 1.0, np.float32(1), "text")
    assert rewritten(packed, stack, extra=unknown) == rewritten(files.attribute("axes", 3, 1, -2))


def test_program_desc_keeps_every_attribute_and_type():
    written = Model.from_memory(files.looping_program()).program_bytes()
    kept = [*files.ATTRIBUTES, files.attribute("sub_block", 8, 1), b"leaky_relu"]
    kept += [files.attribute("one", 13, "go"), files.attribute("some", 14, "x")]
    kept.append(files.tensor_description([2], 32))
    assert [part for part in kept if part not in written] == []
    assert Model.from_memory(written).program_bytes() == written


def test_pir_keeps_every_attribute():
    written = Model.from_memory(files.looping_pir()).program_bytes()
    operations = json.loads(written)["program"]["regions"][0]["blocks"][0]["ops"]
    assert {entry["N"]: entry["AT"] for entry in operations[3]["A"]} == files.PIR_ATTRIBUTES
    assert Model.from_memory(written).program_bytes() == written


def test_a_parameter_that_paddle_does_not_store_is_no_weight():
    state = files.pir_weight(1, "lstm_0.dropout_state__non_persistable", [2]) | {"OA": [0, 1, 0]}
    total = files.pir_operation("1.add", [1, 2], {3: files.pir_type([2])})
    program = files.pir(state, files.pir_weight(2, "w", [2]), total, files.pir_fetch(3, "y"))
    for text in (program, Model.from_memory(program).program_bytes()):
        predictor = _core.Predictor.from_memory(text, files.record(np.float32([3, 4])))
        assert predictor.run([])[0].tolist() == [3, 4]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_json_reads_alike_however_it_is_laid_out(version):
    clean = files.dense_pir(version=version)
    pretty = json.dumps(json.loads(clean), indent="\t").encode()
    expected = Model.from_memory(clean).program_bytes()
    assert json.loads(expected)["base_code"]["version"] == version
    for text in [b"\xef\xbb\xbf" + clean, b"\n" + pretty, pretty.replace(b"\n", b"\r\n") + b"\r\n"]:
        assert Model.from_memory(text).program_bytes() == expected
    assert Model.from_memory(b" " * 2000 + clean).program_bytes() == expected


@pytest.mark.parametrize("dtype", files.ELEMENT_CODES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 130)])
def test_records_of_every_dtype(dtype, shape):
    array = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    program = files.program_desc(([files.variable("w", shape, dtype, persistable=True)], []))
    model = Model.from_memory(program, files.record(array))
    np.testing.assert_array_equal(model.weights[0].numpy(), array, strict=True)
    assert model.weights_bytes() == files.record(array)


def test_any_byte_is_a_proper_bool():
    tensor, _ = _core.read_tensor_record(files.record_header([3], "bool") + b"\0\1\xff")
    assert tensor.numpy().view("uint8").tolist() == [0, 1, 1]


def test_other_weights_are_checked_copied_and_saved_in_c_order():
    program = Model.from_memory(files.dense_program())
    assert not program.has_weights
    with pytest.raises(ValueError, match="without its weights"):
        program.weights_bytes()
    with pytest.raises(ValueError, match=r"'w' must be float32\[3, 2\], not float32\[2, 3\]"):
        program.with_weights([BIAS, WEIGHT.T])
    with pytest.raises(ValueError, match="has 2 weights, not 1"):
        program.with_weights([BIAS])
    strided = sculler.to_tensor(WEIGHT.T.copy()).transpose([1, 0])
    assert _core.tensor_record(strided) == files.record(WEIGHT)
    model = program.with_weights([BIAS, strided])
    strided.zero_()
    assert model.weights_bytes() == DENSE_WEIGHTS


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("prefix", ["m.pdiparams", "m.pdmodel"]),
        ("folder", ["m/__model__", "m/__params__"]),
        ("per-variable", ["m/__model__", "m/b", "m/w"]),
    ],
)
def test_saving_each_layout(tmp_path, layout, names):
    folder = tmp_path / "新 folder"
    Model.from_memory(files.dense_program(), DENSE_WEIGHTS).save(folder / "m", layout)
    saved = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    assert sorted(saved) == names
    assert_dense(Model.load(folder / "m"))


def test_a_weight_with_a_slash_has_a_subfolder(tmp_path):
    model = Model.from_memory(files.dense_program(weight="layer/w"), DENSE_WEIGHTS)
    model.save(tmp_path, "per-variable")
    assert (tmp_path / "layer" / "w").read_bytes() == files.record(WEIGHT)
    assert Model.load(tmp_path).weights_bytes() == DENSE_WEIGHTS


def test_a_failed_save_leaves_all_old_files(tmp_path):
    old = {"a": b"old a", "b": b"old b"}
    write(tmp_path, old)
    (tmp_path / "folder").mkdir()
    new = {tmp_path / "a": b"new", tmp_path / "fresh": b"new"}
    for last, cause in [("folder", "is a folder"), ("a/b", "cannot write"), ("./a", "two diff")]:
        with pytest.raises(PathError, match=cause):
            _core.save_files({**new, f"{tmp_path}/{last}": b"new"})
        assert contents_of(tmp_path) == old
    # Only the renames can fail here, after `a` and `fresh` are in place.
    with pytest.raises(PathError, match="cannot replace"):
        _core.save_files({**new, tmp_path / "c": b"new", tmp_path / "c" / "d": b"new"})
    assert contents_of(tmp_path) == old


def test_a_full_disk_leaves_all_old_files(tmp_path):
    old = {"a": b"old a", "b": b"old b"}
    write(tmp_path, old)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(PathError, match="b: cannot write it: File too large"):
            _core.save_files({tmp_path / "a": b"new", tmp_path / "b": bytes(2000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert contents_of(tmp_path) == old


def test_saving_follows_links_and_keeps_permissions(tmp_path):
    write(tmp_path, {"real": b"old"})
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    _core.save_files({tmp_path / "link": b"new"})
    assert contents_of(tmp_path) == {"real": b"new", "link": b"new"}
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640


def test_weights_info_round_trips(tmp_path):
    entries = {"w": WeightInfo("fc.weight", False, True), "b": WeightInfo(stop_gradient=True)}
    path = tmp_path / "m.pdiparams.info"
    assert read_weights_info(str(path)) == {}
    path.write_bytes(encode_weights_info(entries))
    assert read_weights_info(str(path)) == entries
    assert pickle.loads(path.read_bytes())["b"] == {"stop_gradient": True}


@pytest.mark.parametrize(
    ("name", "program", "weight_count", "element_count"),
    [
        ("fit-a-line", "", 2, 14),
        ("conv-bn-relu", "", 5, 9664),
        ("ppocr-cls", "inference", 213, 133628),
        ("shufflenetv2", "model", 282, 2294784),
    ],
)
def test_real_models_are_read_and_written(tmp_path, name, program, weight_count, element_count):
    model = Model.load(shared_folder(name) / program)
    assert len(model.weights) == weight_count
    assert sum(int(weight.size) for weight in model.weights) == element_count
    model.save(tmp_path / "m")
    again = Model.load(tmp_path)
    assert again.blocks() == model.blocks()
    assert again.weights_bytes() == model.weights_bytes()


def test_real_pir_programs_are_written_as_paddle_wrote_them():
    paths = [*shared_folder("pir-programs").glob("*.json")]
    paths.append(shared_folder("slanet-program-only") / "inference.json")
    for path in paths:
        assert json.loads(Model.load_program(path).program_bytes()) == json.loads(path.read_bytes())


@pytest.mark.parametrize("name", ["ppocrv5_mobile_det", "ppocrv5_mobile_rec"])
def test_seeded_weights_keep_activations_in_range(tmp_path, name):
    prefix = with_seeded_weights(shared_folder("pir-programs") / f"{name}.json", tmp_path)
    spreads = []

    def observe(op, _, value):
        if op == "conv2d":
            spreads.append(float(value.std()))

    x = np.random.default_rng(0).standard_normal([1, 3, 48 if "rec" in name else 64, 64], "float32")
    _core.Predictor.load(prefix).run_with_lod([(sculler.to_tensor(x), [])], observe)
    assert min(spreads) > 0.03
    assert max(spreads) < 100
