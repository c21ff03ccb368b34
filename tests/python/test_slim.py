"""`sculler slim` and `sculler.onnx.slim` on ONNX models: the flags, and what must survive."""

import csv
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from onnx_oracle import assert_same_outputs, checked_run, parsed, session_of
from processes import SCULLER, environment, run
from sculler import _core, cli
from sculler.onnx import ModelCheckError, slim


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype("float32")


def network():
    text = """network (float[N, 3, H, W] x) => (float[N, 16, H, W] y) {
        same = Identity(x)
        sums = Conv <pads = [1, 1, 1, 1]> (same, weight)
        scaled = Mul(sums, scale)
        y = Relu(scaled)
    }"""
    return parsed(text, weight=numbers(16, 3, 3, 3), scale=numbers(16, 1, 1))


def types_in(model):
    return [node.op_type for node in model.graph.node]


def described(ports):
    return [onnx.helper.printable_value_info(port) for port in ports]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `sculler slim` in a folder with m.onnx, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "m.onnx")

    def run_command(words, status=0):
        assert cli.main(["slim", *words.split()]) == status
        return "".join(capsys.readouterr())

    return run_command


def test_the_table(command):
    lines = command("m.onnx out.onnx").splitlines()
    assert len({len(line) for line in lines}) == 1
    rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in lines if line[0] == "|"]
    sizes = [f"{Path(name).stat().st_size / 1024:.2f} KB" for name in ("m.onnx", "out.onnx")]
    assert rows[:-1] == [
        ["Model Name", "m.onnx", "out.onnx"],
        ["Model Info", *["Op Set: 17 / IR Version: 10"] * 2],
        ["IN: x", *["float32: ('N', 3, 'H', 'W')"] * 2],
        ["OUT: y", *["float32: ('N', 16, 'H', 'W')"] * 2],
        ["Conv", "1", "1"],
        ["Identity", "1", "0"],
        ["Mul", "1", "0"],
        ["Relu", "1", "1"],
        ["Model Size", *sizes],
    ]
    assert rows[-1][0] == "Elapsed Time"
    x = numbers(2, 3, 5, 4)
    assert_same_outputs(checked_run(onnx.load("out.onnx"), x=x), checked_run(network(), x=x))


def test_without_an_output_nothing_is_written_or_printed(command):
    assert command("m.onnx") == ""
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


def test_the_command_imports_neither_onnx_nor_numpy(command):
    np.save("x.npy", numbers(1, 3, 2, 2))
    words = [sys.executable, "-X", "importtime", *SCULLER[1:], "slim", "m.onnx", "out.onnx"]
    imported = run(*words, "--model-check", env=environment()).stderr.split()
    assert "sculler.onnx._slim" in imported
    assert not {"numpy", "onnx", "onnxruntime", "sculler.tensor"} & set(imported)
    run(*words, "--model-check", "--model-check-inputs", "x:x.npy", env=environment())
    failed = run(*SCULLER, "slim", "absent.onnx", status=1, env=environment())
    assert failed.stderr.startswith("sculler slim: path or config error")


def test_what_the_function_takes_and_gives(command):
    model = network()
    slimmed = slim(model)
    assert isinstance(slimmed, onnx.ModelProto) and model == network()
    slim(Path("m.onnx")).save("a.onnx")
    assert slim(model, "b.onnx") is None
    assert onnx.load("a.onnx") == onnx.load("b.onnx") == slimmed
    with pytest.raises(TypeError, match="a path or an"):
        slim(3)


def test_input_shapes():
    text = """g (float[N, M] x) => (float[A, B] y) {
        sizes = Shape(x)
        swapped = Gather(sizes, order)
        y = Reshape(x, swapped)
    }"""
    fixed = slim(parsed(text, order=np.array([1, 0])), input_shapes=["x:2,3"])
    assert types_in(fixed) == ["Reshape"]
    assert described([*fixed.graph.input, *fixed.graph.output]) == [
        "%x[FLOAT, 2x3]",
        "%y[FLOAT, 3x2]",
    ]
    assert checked_run(fixed, x=numbers(2, 3))[0].shape == (3, 2)


def test_input_shapes_replace_fixed_ones():
    small = slim(network(), input_shapes="x:1,3,4,4")
    large = slim(small, input_shapes="x:-1,3,8,6")
    x = numbers(2, 3, 8, 6)
    assert_same_outputs(checked_run(large, x=x), checked_run(network(), x=x))
    assert session_of(large).get_outputs()[0].shape[1:] == [16, 8, 6]


def test_cutting_at_inputs_and_outputs():
    cut = slim(network(), inputs=["sums"], outputs=["scaled", "y"], input_shapes=["sums:1,16,2,2"])
    assert described(cut.graph.input) == ["%sums[FLOAT, 1x16x2x2]"]
    assert described(cut.graph.output) == ["%scaled[FLOAT, 1x16x2x2]", "%y[FLOAT, 1x16x2x2]"]
    assert [data.name for data in cut.graph.initializer] == ["scale"]
    scaled = numbers(1, 16, 2, 2) * numbers(16, 1, 1)
    assert_same_outputs(checked_run(cut, sums=numbers(1, 16, 2, 2)), [scaled, scaled.clip(0)])


def test_a_cut_with_a_dtype_casts():
    cut = slim(network(), inputs=["sums:int32"], outputs=["scaled:fp16"])
    sums = np.arange(16, dtype="int32").reshape(1, 16, 1, 1)
    (scaled,) = checked_run(cut, sums=sums)
    assert scaled.dtype == "float16"
    assert_same_outputs([scaled], [sums * numbers(16, 1, 1)], 1e-3)


def test_a_cut_keeps_what_is_still_needed():
    text = """g (float[4] x, float[2] unused, bool flag) => (float[2] y) {
        "a:0", b = Split(x)
        y = If(flag) <
            then_branch = yes () => (float[2] sum) { sum = Add("a:0", b) },
            else_branch = no () => (float[2] product) { product = Mul("a:0", w) }>
    }"""
    cut = slim(parsed(text, w=numbers(2)), inputs=["w", "a:0:fp16"])
    assert [port.name for port in cut.graph.input] == ["w", "a:0", "x", "flag"]
    inputs = {"w": np.float32([2, 3]), "a:0": np.float16([5, 7]), "x": np.float32([0, 0, 1, 2])}
    for flag, expected in [(True, [6, 9]), (False, [10, 21])]:
        assert checked_run(cut, **inputs, flag=np.array(flag))[0].tolist() == expected
    assert slim(parsed(text, w=numbers(2)), outputs="a:0").graph.output[0].name == "a:0"


def test_half_precision_and_back(command):
    command("m.onnx half.onnx --dtype fp16 --model-check")
    command("half.onnx full.onnx --dtype fp32 --model-check")
    x = numbers(1, 3, 4, 4)
    for name, dtype in [("half.onnx", "float16"), ("full.onnx", "float32")]:
        model = onnx.load(name)
        assert types_in(model) == ["Conv", "Relu"]
        assert all(onnx.numpy_helper.to_array(w).dtype == dtype for w in model.graph.initializer)
        assert_same_outputs(
            checked_run(model, x=x.astype(dtype)), checked_run(network(), x=x), 1e-2
        )


@pytest.mark.parametrize("skipped", [[], ["constant_folding"]])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (13, "y = Resize(x, , scales)"),
        (13, "s = Constant <value_floats = [1.0, 1.0, 1.3334, 1.0]> () y = Resize(x, , s)"),
        (10, "y = Resize(x, scales)"),
        (13, "a = Celu(x) axis = Constant <value_int = 2> () y = CumSum(a, axis)"),
        (13, "a = IsInf(x) b = Cast <to = 1> (a) y = Add(b, x)"),
        (13, "q, s, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, zero)"),
        (13, """a = ReduceMax <keepdims = 0> (x) b = Ceil(a) c = Neg(b)
            r = Range(c, b, b) y = Add(x, r)"""),
        (13, "s = Shape(x) zeros = ConstantOfShape(s) y = Max(x, zeros)"),
        (13, "r = RandomUniform <shape = [2], high = 0.001> () y = Add(x, r)"),
        (13, "big = Constant <value_float = -3e38> () m = Add(x, big) n = Sub(m, m) y = Mul(n, x)"),
        (17, """s = Constant <value_floats = [1.0, 2.0]> ()
            a, mean = LayerNormalization(x, s) y = Add(a, mean)"""),
        (13, "e = SequenceEmpty() s = SequenceInsert(e, x) y = ConcatFromSequence <axis = 0> (s)"),
        (13, """flag = Constant <value = bool {1}> () n = Size(x)
            y = Loop(n, flag, x) <body = g (int64 i, bool c, float[] old) => (bool d, float[] new) {
                d = Identity(c)
                y0 = Celu(x)
                new = If(c) <
                    then_branch = yes () => (float[] a) { a = Max(old, y0) },
                    else_branch = no () => (float[] b) { b = Celu(old) }>
            }>"""),
    ],
)  # fmt: skip
def test_half_precision_is_valid_for_any_operator(opset, body, skipped):
    text = f"g (float[N, 1, 3, 2] x) => (float[?, ?, ?, ?] y) {{ {body} }}"
    model = parsed(text, opset, scales=np.float32([1, 1, 1.3334, 1]))
    x = np.float32([-0.5, 0.75, 0.25, -1, 0.5, 0]).reshape(1, 1, 3, 2)
    (y,) = checked_run(slim(model, dtype="fp16", skip_optimizations=skipped), x=x.astype("float16"))
    assert y.dtype == "float16"
    assert_same_outputs([y], checked_run(model, x=x), 1e-2)


def test_half_precision_leaves_foreign_operators_in_float32():
    text = """g (float[2] x) => (float[2] y) {
        untyped = com.microsoft.Gelu(x)
        y = Add(untyped, w)
    }"""
    model = parsed(text, domains=["com.microsoft"], w=numbers(2))
    half = slim(model, dtype="fp16")
    x = np.float16([0.5, -1])
    assert types_in(half)[:2] == ["Cast", "Gelu"]
    assert_same_outputs(checked_run(half, x=x), checked_run(model, x=x.astype("float32")), 1e-2)


def test_half_precision_refuses_a_sequence_in_both_types():
    text = "g (seq(float[2]) x) => (float[2] y) { y = acme.Mystery(x) }"
    with pytest.raises(NotImplementedError, match="'x' is needed both in float32 and in float16"):
        slim(parsed(text, domains=["acme"]), dtype="fp16")


@pytest.mark.parametrize(
    ("flag", "body"),
    [
        ("--skip-optimizations constant_folding", "a = Sqrt(w) y = Max(x, a)"),
        ("--size-threshold 255", "a = Sqrt(w) y = Max(x, a)"),
        ("--skip-optimizations graph_fusion", "a = MatMul(x, w) y = Add(a, twin)"),
        ("--skip-fusion-patterns FusionGemm", "a = MatMul(x, w) y = Add(a, twin)"),
        (
            "--skip-fusion-patterns EliminationTransposeAsReshape",
            "a = Flatten <axis = 0> (x) s = Shape(x) y = Reshape(a, s)",
        ),
        ("--skip-optimizations dead_node_elimination", "a = Identity(x) y = Relu(a)"),
        ("--skip-optimizations subexpression_elimination", "a = Exp(x) b = Exp(x) y = Pow(a, b)"),
        ("--skip-optimizations weight_tying", "a = Max(x, w) y = Pow(a, twin)"),
        ("--no-shape-infer", "a = Relu(x) s = Shape(a) b = Exp(x) y = Reshape(b, s)"),
    ],
)
def test_a_flag_keeps_its_rewrite_from_happening(command, flag, body):
    w = np.abs(numbers(8, 8))
    onnx.save(parsed(f"g (float[8, 8] x) => (float[8, 8] y) {{ {body} }}", w=w, twin=w), "m.onnx")
    command("m.onnx all.onnx")
    command(f"m.onnx some.onnx {flag}")
    all, some = (onnx.load(name).graph for name in ("all.onnx", "some.onnx"))
    assert (len(some.node), len(some.initializer)) > (len(all.node), len(all.initializer))


def test_external_data_and_slimming_in_place(command):
    x = numbers(1, 3, 4, 4)
    expected = checked_run(network(), x=x)
    command("m.onnx m.onnx --save-as-external-data --skip-optimizations graph_fusion")
    assert Path("m.onnx").stat().st_size < 1000 < Path("m.onnx.data").stat().st_size
    for flag in ["--save-as-external-data", ""]:
        command(f"m.onnx m.onnx {flag}")
        assert_same_outputs(session_of("m.onnx").run(None, {"x": x}), expected)
    assert Path("m.onnx").stat().st_size > 1000


def test_inspecting(command):
    command("m.onnx b.onnx")
    table = command("--inspect m.onnx b.onnx m.onnx --dump-to-disk")
    assert re.search(r"Mul +\| +1 +\| +0 +\| +1 ", table) and "Elapsed" not in table
    with open("b.onnx_model_info.csv") as file:
        assert list(csv.reader(file)) == [
            ["NodeName", "OpType", "OutputDtype", "OutputShape"],
            ["", "Conv", "float32", "('N', 16, 'H', 'W')"],
            ["", "Relu", "float32", "('N', 16, 'H', 'W')"],
        ]
    assert len(Path("m.onnx_model_info.csv").read_text().splitlines()) == 1 + 2 * 4


def test_verbose_and_version(command, capsys):
    assert "FusionConvMul" in command("m.onnx --verbose")
    with pytest.raises(SystemExit, match="0"):
        cli.main(["slim", "-v"])
    assert capsys.readouterr().out.startswith("sculler 0.")


def unsound():
    """Folding the Add into the bias is wrong in float32, where the bias wipes out the sums."""
    text = """g (float[N, 1, 2, 2] x) => (float[N, 1, 2, 2] y) {
        a = Identity(x)
        b = Conv(a, weight)
        c = Mul(b, weight)
        d = Tanh(c)
        e = Conv(d, weight, bias)
        f = Add(e, shift)
        g = Relu(f)
        h = Conv(g, weight)
        y = Mul(h, weight)
    }"""
    weight = np.full((1, 1, 1, 1), 0.5, "float32")
    return parsed(text, weight=weight, bias=np.float32([1e8]), shift=np.float32(-1e8))


def test_a_failed_check_names_the_rule_and_writes_nothing(command):
    onnx.save(unsound(), "m.onnx")
    before = Path("m.onnx").read_bytes()
    for target in ["m.onnx", "out.onnx"]:
        message = command(f"m.onnx {target} --model-check", status=1)
        assert re.search(r"numerical parity error: FusionConvAdd.* at fault.*the output y", message)
    assert Path("m.onnx").read_bytes() == before and not Path("out.onnx").exists()
    command("m.onnx out.onnx --model-check --skip-fusion-patterns FusionConvAdd")


def test_the_check_takes_given_inputs(command):
    onnx.save(unsound(), "m.onnx")
    np.save("zeros.npy", np.zeros((3, 1, 2, 2)))
    command("m.onnx --model-check --model-check-inputs x:zeros.npy")
    assert "FusionConvAdd" in command("m.onnx --model-check --model-check-inputs x:3,1,2,2", 1)


def test_the_check_finds_an_overflow_in_half_precision():
    model = parsed("g (float[9] x) => (float[9] y) { a = Mul(x, w) y = Exp(a) }", w=np.float32(50))
    with pytest.raises(ModelCheckError, match=r"the conversion is at fault.*inf"):
        slim(model, dtype="fp16", model_check=True)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = acme.Mystery(x)", "Mystery"),
        ("y = RandomUniformLike(x)", "its outputs are random"),
        ("y = Reshape(x, five)", "it fails on inputs of the shapes"),
    ],
)
def test_a_model_that_cannot_be_checked_says_so(command, body, reason):
    text = f"g (float[N] x) => (float[M] y) {{ {body} }}"
    onnx.save(parsed(text, domains=["acme"], five=np.array([5])), "m.onnx")
    assert re.search(f"cannot be checked.*{reason}", command("m.onnx out.onnx --model-check", 1))
    assert not Path("out.onnx").exists()
    command("m.onnx out.onnx")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input-shapes image:1,3", "no input 'image'; the inputs are [x]"),
        ("--input-shapes x:1,three", "sizes such as"),
        ("--input-shapes 1,3", "not of the form"),
        ("--inputs absent", "no value 'absent'"),
        ("--outputs y y", "given twice"),
        ("--outputs x:fp16", "both an input and an output"),
        ("--skip-optimizations folding", "constant_folding"),
        ("--skip-fusion-patterns Conv", "FusionConvBN"),
        ("--size-threshold -1", "a count of bytes"),
        ("--dump-to-disk", "needs inspect"),
        ("--model-check-inputs x:1,3,2,2", "needs model_check"),
        ("--model-check --model-check-inputs z:1", "no input 'z'"),
        ("--model-check --model-check-inputs x:absent.npy", "absent.npy"),
    ],
)
def test_a_wrong_flag_is_explained(command, flags, message):
    assert message in command(f"m.onnx out.onnx {flags}", status=1)
    assert not Path("out.onnx").exists()


def test_what_is_not_rewritten_survives(tmp_path):
    text = """g (float[N, 4] z, float[N] unused, float[N, 4] a) => (float[N, 4] y, float[N, 4] b) {
        same = Identity(a)
        [smooth] b = HardSwish(same)
        [mystery] c, d = acme.Mystery <level = 3, words = ["p", "q"]> (z, , w)
        [call] e = local.Twice(c)
        [norm] y = LayerNormalization <epsilon = 0.25> (e, w)
    }
    <domain: "local", opset_import: ["": 17]> Twice (p) => (q) { q = Add(p, p) }"""
    model = parsed(text, domains=["acme", "local"], w=numbers(4))
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    graph = model.graph
    graph.value_info.append(onnx.helper.make_tensor_value_info("c", TensorProto.FLOAT, ["N", 4]))
    parts = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for index, part in enumerate(parts):
        part.doc_string = f"part {index}"
        part.metadata_props.add(key="index", value=str(index))
    path = tmp_path / "slim.onnx"
    slim(model, path)
    slimmed = onnx.load(path)
    onnx.checker.check_model(slimmed, full_check=True)
    assert slim(slimmed).SerializeToString() == slimmed.SerializeToString()

    del graph.node[0]
    graph.node[0].input[0] = "a"
    assert graph.value_info[0] in slimmed.graph.value_info
    for each in (model, slimmed):
        each.graph.ClearField("value_info")
    assert slimmed.SerializeToString() == model.SerializeToString()
    assert all(node.SerializeToString() in path.read_bytes() for node in graph.node)


def test_the_manual_lists_every_rewrite():
    manual = (Path(__file__).parents[2] / "docs" / "slim.md").read_text(encoding="utf-8")
    names = [*_core.slim_optimization_names(), *_core.slim_pattern_names()]
    assert [name for name in names if f"`{name}`" not in manual] == []
