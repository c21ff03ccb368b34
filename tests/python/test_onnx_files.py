"""Reading and writing ONNX files, with the onnx package as the oracle."""

import os
import sys

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from model_files import field, onnx_seed
from processes import run
from sculler._core import FormatError, OnnxModel, PathError

NUMERIC = [code for code in TensorProto.DataType.values() if code not in (0, TensorProto.STRING)]
UNKNOWN_FIELDS = field(900, 7) + field(901, "later") + field(902, 1.5)
W = np.arange(600, dtype="float32")


def port(name, shape=("n", 2)):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def node(type, inputs, outputs, **attributes):
    return helper.make_node(type, inputs.split(), outputs.split(), **attributes)


def graph(nodes, inputs="x", outputs="y", **parts):
    return helper.make_graph(
        nodes, "g", map(port, inputs.split()), map(port, outputs.split()), **parts
    )


def model(nodes, inputs="x", outputs="y", functions=(), **parts):
    return helper.make_model(graph(nodes, inputs, outputs, **parts), functions=functions)


def holding(*tensors):
    return model([], outputs="x", initializer=tensors)


def function(name, nodes):
    return helper.make_function("d", name, ["x"], ["y"], nodes, [helper.make_opsetid("", 21)])


def branching(inner, output="y"):
    return node("If", "x", output, then_branch=inner, else_branch=graph([], "", "x"))


def parse(proto):
    return OnnxModel.parse(proto.SerializeToString())


def rewritten(proto):
    return onnx.load_from_string(parse(proto).serialize())


def weights_of(loaded):
    weights = {}

    def add(name, dtype, shape, values):
        weights[name] = (values.astype("float32") if dtype == "bfloat16" else values).numpy()

    loaded.each_weight(add)
    return weights


def messages_in(message):
    yield message
    for descriptor, value in message.ListFields():
        if descriptor.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from messages_in(inner)


def rich_model():
    tensor = numpy_helper.from_array(W, "w")
    indices = numpy_helper.from_array(np.array([[0, 1], [2, 0]]))
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(W[:2], "z"), indices, [3, 2])
    row = helper.make_tensor_type_proto(TensorProto.INT4, [0, "n", None], ["a", "b", "c"])
    types = [
        row,
        helper.make_tensor_type_proto(TensorProto.FLOAT, None),
        helper.make_tensor_type_proto(TensorProto.FLOAT, []),
        helper.make_optional_type_proto(helper.make_sequence_type_proto(row)),
        helper.make_map_type_proto(TensorProto.STRING, row),
        helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [3]),
    ]
    inner = graph([node("Neg", "x", "b")], "", "b")
    singles = {"f": 0.1, "i": -3, "s": b"\xff", "t": tensor, "g": inner, "z": sparse, "p": row}
    lists = {f"{name}s": [value, value] for name, value in singles.items()}
    custom = helper.make_node(
        "Op", ["x", "", "w"], ["y", ""], "name", "doc", "d", "v2", **singles, **lists
    )
    custom.attribute.append(helper.make_attribute("none", [], attr_type=AttributeProto.INTS))
    called = function("F", [node("LeakyRelu", "x", "y")])
    called.node[0].attribute.add(name="alpha", ref_attr_name="k", type=AttributeProto.FLOAT)
    called.attribute.append("j")
    called.attribute_proto.append(helper.make_attribute("k", 0.0))
    called.value_info.append(port("y"))
    proto = model(
        [custom],
        functions=[called],
        initializer=[tensor, helper.make_tensor("s", TensorProto.STRING, [2], [b"", b"a"])],
        sparse_initializer=[sparse],
        value_info=[helper.make_value_info(f"v{i}", type) for i, type in enumerate(types)],
    )
    proto.producer_name, proto.producer_version, proto.model_version = "maker", "1", 5
    proto.opset_import[0].domain = ""
    proto.graph.quantization_annotation.add(tensor_name="w")
    for message in list(messages_in(proto)):
        if hasattr(message, "doc_string"):
            message.doc_string = "说明"
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="k", value="v")
        message.MergeFromString(UNKNOWN_FIELDS)
    return proto


def test_everything_survives():
    proto = rich_model()
    written = parse(proto).serialize()
    assert onnx.load_from_string(written).SerializeToString() == proto.SerializeToString()
    assert OnnxModel.parse(written).serialize() == written


def test_an_empty_tensor_gains_no_field():
    proto = holding(TensorProto(name="w", dims=[0, 3], data_type=TensorProto.FLOAT))
    assert rewritten(proto).graph == proto.graph


def test_types_of_later_versions_survive():
    later = TensorProto(name="a", dims=[2], data_type=99, int32_data=[1, 2])
    proto = holding(later, TensorProto(name="b", dims=[2], data_type=99, raw_data=b"abc"))
    assert rewritten(proto).graph == proto.graph


@pytest.mark.parametrize("element", NUMERIC, ids=TensorProto.DataType.Name)
def test_elements_raw_and_typed(element):
    dtype = helper.tensor_dtype_to_np_dtype(element)
    if dtype.itemsize == 1:
        bits = next((n for n in (2, 4, 6) if f"t{n}" in dtype.name), 1 if dtype.kind == "b" else 8)
        array = (np.arange(257) % 2**bits).astype("uint8").view(dtype)
    else:
        array = np.array([[0, 1, -2], [100, -300, 7]]).astype(dtype)
    raw = numpy_helper.from_array(array, "raw")
    stored = np.frombuffer(raw.raw_data, "uint8")
    if "float6_" in dtype.name:
        stored = array.view("uint8")
    elif dtype.itemsize > 1:
        stored = array.view("uint16") if "float16" in dtype.name else array
    typed = TensorProto(name="typed", dims=array.shape, data_type=element)
    parts = stored.view(stored.real.dtype).ravel().tolist()
    getattr(typed, helper.tensor_dtype_to_field(element)).extend(parts)
    proto = holding(raw, typed)
    for values in weights_of(parse(proto)).values():
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(values, array.astype(values.dtype), strict=True)
    assert [x.raw_data for x in rewritten(proto).graph.initializer] == [raw.raw_data] * 2


def test_unpacked_floats_and_attributes_without_types_or_values():
    tensor = field(1, 3) + field(2, 1) + field(8, "w") + field(4, W[1], W[2:4].tobytes())
    proto = model([node("Op", "x", "y", domain="ai.onnx")])
    proto.graph.node[0].attribute.add(name="old", ints=[1, 2])
    proto.graph.node[0].attribute.add(name="zero", type=AttributeProto.INT)
    loaded = OnnxModel.parse(proto.SerializeToString() + field(7, field(5, tensor)))
    assert weights_of(loaded)["w"].tolist() == [1, 2, 3]
    written = onnx.load_from_string(loaded.serialize()).graph.node[0]
    assert written == node("Op", "x", "y", old=[1, 2], zero=0)


def test_nodes_are_sorted_with_what_their_graphs_read():
    inner = graph([node("Abs", "c", "d"), node("Neg", "a", "c")], "", "d")
    result = rewritten(model([branching(inner), node("Exp", "x", "a")])).graph
    assert [n.op_type for n in result.node] == ["Exp", "If"]
    assert [n.op_type for n in result.node[1].attribute[1].g.node] == ["Neg", "Abs"]


def test_a_long_chain_is_sorted():
    chain = [node("Neg", f"v{i}", f"v{i + 1}") for i in range(20_000)]
    assert list(rewritten(model(chain[::-1], "v0", "v20000")).graph.node) == chain


def nested_graphs(depth):
    data = graph([], "", "x").SerializeToString()
    for _ in range(depth):  # as bytes, since protobuf has a limit of its own
        data = field(1, field(4, "Op") + field(5, field(1, "g") + field(6, data)))
    return model([], outputs="x").SerializeToString() + field(7, data)


def nested_types(depth):
    data = b""
    for _ in range(depth):
        data = field(4, field(1, data))
    return model([], outputs="x").SerializeToString() + field(7, field(13, field(2, data)))


def calls(count, body):
    functions = [function(f"f{i}", body(f"f{i + 1}")) for i in range(count)]
    return model([node("f0", "x", "y", domain="d")], functions=functions)


def call_once(name):
    return [node(name, "x", "y", domain="d")]


def call_twice(name):
    return [node(name, "x", "a", domain="d"), node(name, "a", "y", domain="d")]


def pass_a_graph_twice(name):
    user = node("If", "x", "y")
    for branch in ("then_branch", "else_branch"):
        user.attribute.add(name=branch, ref_attr_name="g", type=AttributeProto.GRAPH)
    users = [user]
    for i in range(15):
        users.append(onnx.NodeProto(op_type="If", output=[f"u{i}"], attribute=user.attribute))
    return [node(name, "x", "y", domain="d", g=graph(users, ""))]


def passed_graphs():
    proto = calls(6, pass_a_graph_twice)
    proto.graph.node[0].attribute.append(
        helper.make_attribute("g", graph([node("Neg", "x", "y")], ""))
    )
    return proto


def tensor(dims, element=TensorProto.FLOAT, **data):
    return holding(TensorProto(name="w", dims=dims, data_type=element, **data))


def sparse(indices):
    parts = numpy_helper.from_array(W[:1], "z"), numpy_helper.from_array(np.array(indices))
    return model([], outputs="x", sparse_initializer=[helper.make_sparse_tensor(*parts, [2, 3])])


def attribute_twice():
    proto = model([node("Elu", "x", "y", alpha=1.0)])
    proto.graph.node[0].attribute.append(helper.make_attribute("alpha", 2.0))
    return proto


BAD = {
    "cycle: the Add node that gives 'y'": lambda: model(
        [node("Add", "x a", "y"), node("Neg", "y", "a")]
    ),
    "cycle: the If node": lambda: model([branching(graph([node("Neg", "y", "b")], "", "b"))]),
    "the Neg node 'n' reads 'q', which nothing": lambda: model([node("Neg", "q", "y", name="n")]),
    "reads 'b', which nothing": lambda: model(
        [branching(graph([node("Neg", "x", "b")], "", "b"), "a"), node("Neg", "b", "y")]
    ),
    "nothing defines the output 'y'": lambda: model([]),
    "function 'f': .* reads 'w'": lambda: model(
        [], "x w", "x", [function("f", [node("Neg", "w", "y")])]
    ),
    "'x' is defined twice": lambda: model([node("Neg", "x", "x")], outputs="x"),
    "attribute 'alpha' twice": attribute_twice,
    "no operator type": lambda: model([node("", "x", "y")]),
    "'f0' calls itself": lambda: calls(3, lambda name: call_once(name.replace("3", "0"))),
    "'f' is defined twice": lambda: model([], "x", "x", [function("f", call_once("g"))] * 2),
    "functions nest more than 32": lambda: calls(5000, call_once),
    "stand for more than 1048576 nodes": lambda: calls(30, call_twice),
    "stand for more than": passed_graphs,
    "graphs nest more than 32": lambda: nested_graphs(33),
    "types nest more than 32": lambda: nested_types(3000),
    "'w': .* takes 4398046511104 bytes, and it has 4": lambda: tensor([2**40], float_data=[1]),
    "takes 8 bytes, and it has 9": lambda: tensor([2], raw_data=bytes(9)),
    r"\[-1\] is impossible": lambda: tensor([-1]),
    "is impossible": lambda: tensor([0, 2**40, 2**40]),
    "more than 32 axes": lambda: tensor([1] * 33),
    "and 1 strings": lambda: tensor([2**40], TensorProto.STRING, string_data=[b""]),
    "has the index 6": lambda: sparse([6]),
    "has the index 2": lambda: sparse([[2, 0]]),
    "more parts than": lambda: field(1, 8) + field(7, field(13, b"") * 1_500_000),
    "it is empty": lambda: b"",
    "not an ONNX model but a Git LFS pointer": lambda: b"version https://git-lfs.github.com",
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_model_is_refused(cause, tmp_path):
    made = BAD[cause]()
    (tmp_path / "m.onnx").write_bytes(made if isinstance(made, bytes) else made.SerializeToString())
    with pytest.raises(FormatError, match=f"m.onnx: .*{cause}"):
        OnnxModel.load(tmp_path / "m.onnx")


def test_the_deepest_nesting_is_read():
    assert len(OnnxModel.parse(nested_graphs(32)).outline()[1]) == 33
    assert len(parse(calls(32, call_once)).outline()[1]) == 33


def test_every_truncation_is_refused():
    data = model([node("Add", "x w", "y")], initializer=[numpy_helper.from_array(W[:2], "w")])
    data = data.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(FormatError, match=r"truncated|empty|not an ONNX model"):
            OnnxModel.parse(data[:length])


@pytest.mark.parametrize("version", [0, 908])
def test_an_impossible_version_late_in_the_file_is_refused(version):
    with pytest.raises(FormatError, match=f"its IR version is {version}"):
        OnnxModel.parse(onnx_seed() + field(1, version))


def test_the_fuzzers_seed_is_a_model():
    assert OnnxModel.parse(onnx_seed()).opsets == {"ai.onnx": 21, "d": 1}


def save_external(path, count=600, **entries):
    proto = tensor([count], data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        proto.graph.initializer[0].external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def test_external_data_both_ways(tmp_path):
    proto = rich_model()
    parse(proto).save(tmp_path / "ours.onnx", external=True)
    assert (tmp_path / "ours.onnx.data").stat().st_size >= 4 * W.nbytes
    theirs = onnx.load(tmp_path / "ours.onnx")
    assert theirs.graph.initializer[0].raw_data == W.tobytes()
    onnx.save(theirs, tmp_path / "theirs.onnx", save_as_external_data=True, convert_attribute=True)
    for name in ("ours.onnx", "theirs.onnx"):
        loaded = OnnxModel.load(tmp_path / name)
        assert len(loaded.data_files) == 1
        assert loaded.serialize() == parse(proto).serialize()
    with pytest.raises(FormatError, match="must be loaded from its folder"):
        OnnxModel.parse((tmp_path / "ours.onnx").read_bytes())


def test_external_data_stays_inside_the_folder(tmp_path):
    folder, other = tmp_path / "m", tmp_path / "m2"
    for each in (folder / "sub", other):
        each.mkdir(parents=True)
        (each / "w").write_bytes(W.tobytes())
    (folder / "link").symlink_to(other / "w")
    (folder / "linked").symlink_to(other)
    (folder / "near").symlink_to("sub/w")
    for location in (
        "../m2/w",
        "sub/../../m2/w",
        other / "w",
        folder / "sub/w",
        "link",
        "linked/w",
    ):
        with pytest.raises(FormatError, match="must lie inside the model's folder"):
            OnnxModel.load(save_external(folder / "m.onnx", location=location))
    for location in ("sub/w", "./sub/w", "near"):
        loaded = OnnxModel.load(save_external(folder / "m.onnx", location=location))
        np.testing.assert_array_equal(weights_of(loaded)["w"], W)
    # A download cache links the model and its data into one other folder.
    (folder / "cached.onnx").symlink_to(save_external(other / "blob", location="link"))
    assert OnnxModel.load(folder / "cached.onnx").data_files == [str(folder / "link")]


@pytest.mark.parametrize(
    ("entries", "error", "cause"),
    [
        ({}, FormatError, "does not name the file"),
        ({"location": "gone"}, PathError, "gone: cannot read it"),
        ({"location": "pipe"}, PathError, "not a regular file"),
        ({"location": "w", "offset": 4}, FormatError, "'w' is truncated"),
        ({"location": "w", "offset": 8, "length": 2**64 - 4}, FormatError, "'w' is truncated"),
        ({"location": "w", "offset": -4}, FormatError, "no count of bytes"),
        ({"location": "w", "length": 8}, FormatError, "takes 2400 bytes, and it has 8"),
    ],
)
def test_bad_external_data(entries, error, cause, tmp_path):
    (tmp_path / "w").write_bytes(W.tobytes())
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(error, match=f"tensor 'w': .*{cause}"):
        OnnxModel.load(save_external(tmp_path / "m.onnx", **entries))


def test_saving_loses_no_model(tmp_path):
    large = np.arange(1 << 19, dtype="float32")
    path = tmp_path / "m.onnx"
    parse(holding(numpy_helper.from_array(large, "w"))).save(path)
    for external in (True, True, False, True):
        mapped = OnnxModel.load(path)
        mapped.save(path, external)
        for loaded in (mapped, OnnxModel.load(path)):
            np.testing.assert_array_equal(weights_of(loaded)["w"], large)
    renamed = OnnxModel.load(path.rename(tmp_path / "old.onnx"))
    with pytest.raises(PathError, match=r"old\.onnx keeps its weights there"):
        renamed.save(path, external=True)
    path.mkdir()
    with pytest.raises(PathError, match="it is a folder"):
        parse(rich_model()).save(path, external=True)
    np.testing.assert_array_equal(weights_of(OnnxModel.load(tmp_path / "old.onnx"))["w"], large)
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data", "old.onnx"]


COPY = """
import sys
from sculler._core import OnnxModel
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
OnnxModel.load(sys.argv[1]).save(sys.argv[2])
print(peak() - before)
"""


def zeros_outside(folder, size):
    with open(folder / "w", "wb") as stream:
        stream.truncate(size)
    return save_external(folder / "m.onnx", size // 4, location="w")


def test_a_copy_takes_little_memory(tmp_path):
    path = zeros_outside(tmp_path, 96 << 20)
    assert int(run(sys.executable, "-c", COPY, path, tmp_path / "copy.onnx").stdout) < 24 << 10
    assert (tmp_path / "copy.onnx").stat().st_size > 96 << 20
    (tmp_path / "copy.onnx").unlink()


def test_a_model_over_2_gib_is_not_one_file(tmp_path):
    loaded = OnnxModel.load(zeros_outside(tmp_path, 5 << 30))
    with pytest.raises(FormatError, match="save it with external data"):
        loaded.serialize()
