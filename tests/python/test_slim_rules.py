"""Each rewrite of `slim`, before against after in ONNX Runtime, and where it must not fire."""

import itertools
import re

import numpy as np
import onnx
import onnxruntime
import pytest

import sculler

END = 2**63 - 1
FREE_SIZES = (3, 1, 0)


def model_of(inputs, body, outputs="y", opset=17):
    """In `body`, #[1,2] and #1 are int64 constants, $1.5 a float, and @2x3 random floats."""
    constants = []
    random = np.random.default_rng(0)

    def constant(match):
        sign, text = match[0][0], match[0][1:]
        if sign == "@":
            value = random.uniform(0.5, 1.5, [int(size) for size in text.split("x")])
        else:
            value = np.array(re.findall(r"[^\[\],]+", text), np.int64 if sign == "#" else float)
            value = value if text.startswith("[") else value[0]
        value = np.asarray(value, np.int64 if sign == "#" else np.float32)
        constants.append(onnx.numpy_helper.from_array(value, f"c{len(constants)}"))
        return constants[-1].name

    body = re.sub(r"[#$@](\[[^]]*\]|[-\w.]+)", constant, body).replace(";", "\n")
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]> g ({inputs}) => ({outputs}) {{ {body} }}'
    )
    model.graph.initializer.extend(constants)
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    for output, known in zip(model.graph.output, inferred, strict=True):
        output.type.tensor_type.elem_type = known.type.tensor_type.elem_type
    return model


def feeds_of(model):
    """For every choice of the free sizes."""
    random = np.random.default_rng(1)
    types = {value.name: value.type.tensor_type for value in model.graph.input}
    names = sorted({size.dim_param for type in types.values() for size in type.shape.dim} - {""})
    for choice in itertools.product(FREE_SIZES, repeat=len(names)):
        sizes = dict(zip(names, choice, strict=True))
        yield {
            name: np.asarray(
                3
                * random.standard_normal(
                    [sizes.get(d.dim_param, d.dim_value) for d in type.shape.dim]
                )
            ).astype(onnx.helper.tensor_dtype_to_np_dtype(type.elem_type))
            for name, type in types.items()
        }


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_reuse = False  # it goes by inferred shapes, which are wrong for some slices
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.fixture
def slim(tmp_path):
    def run(model, **options):
        before, once, twice = (tmp_path / f"{name}.onnx" for name in ("before", "once", "twice"))
        onnx.save(model, before)
        sculler.onnx.slim(str(before), str(once), **options)
        sculler.onnx.slim(str(once), str(twice), **options)
        assert once.read_bytes() == twice.read_bytes()
        slimmed = onnx.load(once)
        assert [v.name for v in slimmed.graph.output] == [v.name for v in model.graph.output]
        assert slimmed.opset_import == model.opset_import
        assert_agree(model, slimmed)
        return slimmed

    return run


def assert_agree(model, slimmed):
    old, new = session_of(model), session_of(slimmed)
    runs = 0
    for feed in feeds_of(model):
        try:
            expected = old.run(None, feed)
        except Exception as error:  # the model does not take these sizes
            assert "ONNXRuntimeError" in str(error)
            continue
        runs += 1
        for got, wanted in zip(new.run(None, feed), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)
    assert runs > 0


def types_in(graph):
    return " ".join(node.op_type for node in graph.node)


X, ROWS, IMAGE, LINE = "float[n,3,4] x", "float[n,4] x", "float[2,4,5,5] x", "float[12] x"
TWO = "float[n,4] x, float[m,4] z"
CONV, DECONV = "a = Conv(x, @6x4x3x3, @6)", "a = ConvTranspose<group=2>(x, @4x3x2x2)"
NORM = "y = BatchNormalization<epsilon=0.1>(a, @6, @6, @6, @6)"
FIRST = "s = Shape(x); g = Gather(s, #0); n = Unsqueeze(g, #[0])"
RELU6 = "a = Add(x, $3); b = Clip(a, $0, $6)"
ERF = "a = Div(x, $1.4142135); e = Erf(a); p = Add(e, $1); q = Mul(x, p); y = Mul(q, $0.5)"
LAYER_NORM = """m = ReduceMean<axes=[{}]>(x); d = Sub(x, m); p = Pow(d, $2);
    v = ReduceMean<axes=[-1]>(p); e = Add(v, $0.01); r = Sqrt(e); q = Div(d, r);
    w = Mul(q, @4); y = Add(w, @4)"""
UNCHANGED = None

# The name, the inputs, the body, the nodes that are left, and any other arguments of model_of.
# fmt: off
CASES = [
    ("identity", X, "a = Identity(x); b = Relu(a); y = Identity(b)", "Relu"),
    ("input_as_output", X, "a = Identity(x); y = Identity(a)", "Identity"),
    ("equal_outputs", X, "y = Relu(x); z = Relu(x); w = Identity(y)", UNCHANGED, "y, z, w"),
    ("dropout", X, "a, m = Dropout(x, $0.5); y = Relu(a)", "Relu"),
    ("old_dropout", X, "a = Dropout<ratio=0.3>(x); y = Relu(a)", "Relu", "y", 10),
    ("dropout_mask", X, "y, m = Dropout(x)", UNCHANGED, "y, m"),
    ("no_ops", X, """a = Pad(x, #[0,0,0,0,0,0]); b = Cast<to=1>(a); c = Reshape(b, #[0,3,4]);
        d = Expand(c, #[1,4]); e = Transpose<perm=[0,1,2]>(d); f = Add($0, e); g = Div(f, $1);
        h = Concat<axis=0>(g); i = Split(h); j = Tile(i, #[1,1,1]);
        k = Gather<axis=1>(j, #[0,1,2]); y = Relu(k)""", "Relu"),
    ("whole_slice", X, f"a = Slice(x, #[0,0], #[{END},3]); y = Relu(a)", "Relu"),
    ("reversal", X, "y = Slice(x, #[-1], #[-9], #[1], #[-1])", UNCHANGED),
    ("slice_of_free_size", X, "y = Slice(x, #[0], #[2])", UNCHANGED),
    ("zero_broadcasts", "float[n] x", "y = Add(x, $[0,0,0])", UNCHANGED),
    ("zero_minus", X, "y = Sub($0, x)", UNCHANGED),
    ("expand_to_other_size", TWO, "s = Shape(z); y = Expand(x, s)", UNCHANGED),
    ("size_after_broadcast", TWO, "a = Add(x, z); s = Shape(a); y = Expand(x, s)", UNCHANGED),
    ("zero_copies_size", TWO, "s = Shape(z); a = Reshape(x, s); y = Shape(a)", "Shape"),
    ("squeeze_of_free_size", "float[n,1,4] x", "a = Squeeze(x); y = Shape(a)", UNCHANGED),
    ("empty_part", ROWS, "e = Slice(x, #[0], #[0], #[1]); y = Concat<axis=1>(x, e, x)", "Concat"),
    ("fold", ROWS, "a = Transpose(@3x4); b = Exp(a); y = MatMul(x, b)", "MatMul"),
    ("fold_shape", X, "s = Shape(x); g = Gather(s, #2); c = Cast<to=1>(g); y = Div(x, c)", "Div"),
    ("fold_ranges", ROWS, """a = Range($0.5, $2.5, $0.5); b = Range(#0, #400, #1);
        c = Gather(b, #[1,2,3,4]); d = Cast<to=1>(c); e = Add(a, d); y = Mul(x, e)""", "Mul"),
    ("constant_output", X, "y = Add(@3, @3)", ""),
    ("common", X, "a = Add(x, $2); b = Add($2, x); y = Mul(a, b)", "Add Mul"),
    ("other_attribute", X, "a = Elu<alpha=1.0>(x); b = Elu<alpha=2.0>(x); y = Mul(a, b)",
        UNCHANGED),
    ("random", X, """a = RandomUniform<shape=[9], seed=1.0>();
        b = RandomUniform<shape=[9], seed=1.0>(); y = Sub(a, b)""", UNCHANGED),
    ("transposes", X, "a = Transpose<perm=[1,2,0]>(x); y = Transpose<perm=[0,2,1]>(a)",
        "Transpose"),
    ("default_transposes", X, "a = Transpose(x); b = Transpose(a); y = Relu(b)", "Relu"),
    ("sink", X, """a = Transpose<perm=[1,2,0]>(x); b = Sub(@4x1, a); c = Relu(b);
        d = Clip(c, $0, $2); y = Transpose<perm=[2,0,1]>(d)""", "Sub Relu Clip"),
    ("sink_both", X, """r = Relu(x); a = Transpose<perm=[1,2,0]>(x); b = Transpose<perm=[1,2,0]>(r);
        y = Sub(a, b)""", "Relu Sub Transpose"),
    ("softmax_between", X, "a = Transpose(x); b = Softmax(a); y = Transpose(b)", UNCHANGED),
    ("slices_of_two_axes", X, "a = Slice(x, #[1], #[3], #[0]); y = Slice(a, #[1], #[-1], #[-1])",
        "Slice"),
    ("slices_of_free_size", X, f"a = Slice(x, #[1], #[{END}]); y = Slice(a, #[1], #[5])", "Slice"),
    ("slices_from_free_end", X, "a = Slice(x, #[0], #[-1]); y = Slice(a, #[-1], #[5])", UNCHANGED),
    ("old_slices", X, """a = Slice<starts=[1], ends=[4], axes=[2]>(x);
        y = Slice<starts=[1], ends=[9], axes=[2]>(a)""", "Slice", "y", 9),
    ("concats", X, "a = Concat<axis=2>(x, x); y = Concat<axis=-1>(x, a)", "Concat"),
    ("concats_across", X, "a = Concat<axis=2>(x, x); y = Concat<axis=1>(a, a)", UNCHANGED),
    ("unsqueezes", X, "a = Unsqueeze(x, #[1]); y = Unsqueeze(a, #[0,-2])", "Unsqueeze"),
    ("old_unsqueezes", X, "a = Unsqueeze<axes=[1]>(x); y = Unsqueeze<axes=[1]>(a)", "Unsqueeze",
        "y", 11),
    ("reshapes", X, "a = Reshape(x, #[-1,4]); y = Reshape(a, #[-1,2])", "Reshape"),
    ("reshapes_with_zero", X, "a = Reshape(x, #[4,-1]); y = Reshape(a, #[0,-1,3])", "Reshape"),
    ("around_unary", X, "a = Reshape(x, #[-1,4]); b = Relu(a); y = Reshape(b, #[-1,6])",
        "Relu Reshape"),
    ("computed_target", X, f"{FIRST}; t = Concat<axis=0>(n, #[2,6]); y = Reshape(x, t)", "Reshape"),
    ("moved_size", X, f"{FIRST}; t = Concat<axis=0>(#[2,6,1], n); y = Reshape(x, t)", "Reshape"),
    ("reshape_as", "float[n,m] x, float[n,m] z", f"""{FIRST}; h = Gather(s, #[1]);
        t = Concat<axis=0>(n, h); y = ConstantOfShape(t)""", "Shape ConstantOfShape"),
    ("expand_sizes", ROWS, """s = Shape(x); e = Equal(s, #-1); t = Where(e, #1, s);
        y = Expand(@4, t)""", "Shape Expand"),
    ("expand_before_add", ROWS, "s = Shape(x); a = Expand(@4, s); y = Sub(x, a)", "Sub"),
    ("reduce", X, "a = ReduceSum<keepdims=0>(x, #[1]); y = Unsqueeze(a, #[-2])", "ReduceSum"),
    ("old_reduce", X, "a = ReduceMax<axes=[1]>(x); y = Squeeze(a, #[1])", "ReduceMax"),
    ("reduce_elsewhere", X, "a = ReduceSum<keepdims=0>(x, #[1]); y = Unsqueeze(a, #[0])",
        UNCHANGED),
    ("gather_unsqueeze", X, "a = Gather<axis=1>(x, #-1); y = Unsqueeze(a, #[1])", "Gather"),
    ("slice_squeeze", X, "a = Slice(x, #[-2], #[-1], #[1]); y = Squeeze(a, #[1])", "Gather"),
    ("widening_cast", X, "a = Cast<to=11>(x); b = Cast<to=1>(a); y = Relu(b)", "Relu"),
    ("narrowing_cast", X, "a = Cast<to=6>(x); y = Cast<to=1>(a)", UNCHANGED),
    ("where_not", X, "c = Less(x, $0); d = Not(c); y = Where(d, x, $7)", "Less Where"),
    ("conv_norm", IMAGE, f"{CONV}; {NORM}", "Conv"),
    ("old_conv_norm", IMAGE, f"{CONV}; {NORM}", "Conv", "y", 7),
    ("conv_is_output", IMAGE, f"{CONV}; {NORM}", UNCHANGED, "y, a"),
    ("conv_is_shared", IMAGE, f"{CONV}; b = Mul(a, @6x1x1); y = Add(a, b)", UNCHANGED),
    ("conv_affine", IMAGE, f"{CONV}; b = Mul(@6x1x1, a); c = Div(b, $3); y = Sub(c, @1x6x1x1)",
        "Conv"),
    ("conv_by_column", IMAGE, "a = Conv(x, @3x4x3x3); y = Add(a, @3)", UNCHANGED),
    ("conv_subtracted", IMAGE, f"{CONV}; y = Sub(@6x1x1, a)", UNCHANGED),
    ("conv_gains_axis", IMAGE, f"{CONV}; y = Mul(a, @1x1x1x1x1)", UNCHANGED),
    ("conv_by_zero", IMAGE, f"{CONV}; y = Div(a, $0)", UNCHANGED),
    ("deconv_norm", IMAGE, f"{DECONV}; {NORM}", "ConvTranspose"),
    ("deconv_affine", IMAGE, f"{DECONV}; b = Mul(a, @6x1x1); c = Mul(b, $2); y = Add(c, $1)",
        "ConvTranspose"),
    ("affine_conv", IMAGE, "a = Mul(x, $2); b = Add(a, $0.5); y = Conv<group=2>(b, @6x2x3x3)",
        "Conv"),
    ("shift_padded", IMAGE, "b = Add(x, $0.5); y = Conv<pads=[1,1,1,1]>(b, @6x4x3x3)", UNCHANGED),
    ("norm_affine", "float[2,6,3] a", f"{NORM}; b = Mul(y, @6x1); z = Sub(b, $2)",
        "BatchNormalization", "z"),
    ("pad_conv", IMAGE, "a = Pad(x, #[0,0,1,2,0,0,0,3]); y = Conv<pads=[1,0,2,0]>(a, @6x4x3x3)",
        "Conv"),
    ("old_pad_conv", IMAGE, "a = Pad<pads=[0,0,1,2,0,0,0,3]>(x); y = Conv(a, @6x4x3x3)", "Conv",
        "y", 10),
    ("pad_axes", IMAGE, "a = Pad(x, #[1,2], $0, #[-1]); y = Conv(a, @6x4x3x3)", "Conv", "y", 18),
    ("pad_value", IMAGE, "a = Pad(x, #[0,0,1,1,0,0,1,1], $2); y = Conv(a, @6x4x3x3)", UNCHANGED),
    ("pad_mode", IMAGE, 'a = Pad<mode="edge">(x, #[0,0,1,1,0,0,1,1]); y = Conv(a, @6x4x3x3)',
        UNCHANGED),
    ("pad_crops", IMAGE, "a = Pad(x, #[0,0,-1,1,0,0,1,1]); y = Conv(a, @6x4x3x3)", UNCHANGED),
    ("pad_channels", IMAGE, "a = Pad(x, #[0,1,0,0,0,0,0,0]); y = Conv(a, @6x5x3x3)", UNCHANGED),
    ("pad_same", IMAGE, """a = Pad(x, #[0,0,1,1,0,0,1,1]);
        y = Conv<auto_pad="SAME_UPPER">(a, @6x4x3x3)""", UNCHANGED),
    ("gemm", ROWS, "a = MatMul(x, @4x6); y = Add(@6, a)", "Gemm"),
    ("gemm_broadcast", ROWS, "a = MatMul(x, @4x6); y = Add(a, @3x6)", UNCHANGED),
    ("gemm_of_integers", "int64[2,2] x", "a = MatMul(x, x); y = Add(a, #[1,2])", UNCHANGED),
    ("gemm_of_rank_3", X, "a = MatMul(x, @4x6); y = Add(a, @6)", UNCHANGED),
    ("gemm_before_view", X, "a = MatMul(x, @4x6); b = Add(a, @6); y = Reshape(b, #[-1,6])",
        "Reshape Gemm"),
    ("gemm_after_view", ROWS, "r = Unsqueeze(x, #[1]); a = MatMul(r, @4x6); y = Add(a, @6)",
        "Gemm Reshape"),
    ("gemm_transposed", "float[4,2] x", "t = Transpose<perm=[1,0]>(x); y = MatMul(t, @4x6)",
        "Gemm"),
    ("gemm_affine", ROWS, """a = Gemm<alpha=2.0, beta=3.0, transB=1>(x, @6x4, @6); b = Mul(a, @6);
        c = Reshape(b, #[-1,1,6]); d = Div(c, @6); y = Sub(d, @6)""", "Gemm Reshape"),
    ("gemm_other_columns", ROWS, "a = Gemm(x, @4x6); c = Reshape(a, #[-1,3]); y = Mul(c, @3)",
        UNCHANGED),
    ("gemm_norm", ROWS, f"a = Gemm<beta=3.0>(x, @4x6, @6); {NORM}", "Gemm"),
    ("attention_scale", X, """a = MatMul(x, @4x6); b = Add(a, @6); c = Reshape(b, #[0,0,2,3]);
        d = Transpose<perm=[0,2,1,3]>(c); y = Div(d, $8)""", "MatMul Add Reshape Transpose"),
    ("products", X, "a = Mul(x, $3); y = Div(a, $7)", "Mul"),
    ("sum_that_rounds", X, "a = Add(x, $12582912); y = Add(a, $-12582912)", UNCHANGED),
    ("hard_sigmoid", X, f"{RELU6}; y = Div(b, $6)", "HardSigmoid"),
    ("hard_swish", X, f"{RELU6}; c = Mul(x, b); y = Div(c, $6)", "HardSwish"),
    ("old_hard_swish", X, f"{RELU6}; c = Mul(x, b); y = Div(c, $6)", "HardSigmoid Mul", "y", 13),
    ("other_slope", X, "a = HardSigmoid(x); y = Mul(x, a)", UNCHANGED),
    ("gelu", X, ERF, "Gelu", "y", 20),
    ("gelu_before_its_opset", X, ERF, UNCHANGED),
    ("layer_norm", X, LAYER_NORM.format(2), "LayerNormalization"),
    ("other_mean", X, LAYER_NORM.format(1), UNCHANGED),
    ("constant_if", X, """s = Shape(x); g = Gather(s, #1); c = Equal(g, #3); y = If(c) <
        then_branch = t () => (float[n,3,4] r) { r = Relu(x) },
        else_branch = e () => (float[n,3,4] r) { r = Neg(x) }>""", "Relu"),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_rewrite(slim, case):
    _, inputs, body, left, *more = case
    model = model_of(inputs, body, *more)
    assert types_in(slim(model).graph) == (types_in(model.graph) if left is UNCHANGED else left)


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [((2, 11, 2), (1, 4, 1), [4, 6, 8]), ((-1, -END, -1), (1, 7, 3), [10, 7])],
)
def test_chained_slices_keep_their_steps(slim, first, second, values):
    step = "Slice({}, #[{}], #[{}], #[0], #[{}])"
    body = f"a = {step.format('x', *first)}; y = {step.format('a', *second)}"
    slimmed = slim(model_of(LINE, body))
    assert types_in(slimmed.graph) == "Slice"
    assert session_of(slimmed).run(None, {"x": np.arange(12, dtype="f")})[0].tolist() == values


@pytest.mark.parametrize("inputs", [LINE, "float[n] x"])
def test_any_two_slices(slim, inputs):
    random = np.random.default_rng(0)
    bounds, steps = [-END, -20, -12, -5, -1, 0, 1, 2, 7, 12, 20, END], [-3, -1, 1, 1, 2]

    def step(x):
        start, end = random.choice(bounds, 2)
        return f"Slice({x}, #[{start}], #[{end}], #[0], #[{random.choice(steps)}])"

    body = ";".join(f"a{i} = {step('x')}; y{i} = {step(f'a{i}')}" for i in range(400))
    slim(model_of(inputs, body, ", ".join(f"y{i}" for i in range(400))))


def test_subgraphs_are_rewritten(slim):
    body = """w = Identity(x); c = Cast<to=9>(k); y = If(c) <
        then_branch = t () => (float[n,4] r) { a = Transpose(w); r = Transpose(a) },
        else_branch = e () => (float[n,4] r) { a = MatMul(w, @4x4); r = Add(a, @4) }>
      z = Loop(#3, , w) <body = b (int64 i, bool go, float[n,4] v) => (bool on, float[n,4] next) {
        on = Identity(go); u = Mul(v, $1); f = Exp($2); next = Add(u, f) }>
      o = If(c) <then_branch = t () => (float r) { r = Exp($1) },
                 else_branch = e () => (float r) { r = Identity($2) }>"""
    slimmed = slim(model_of(f"{ROWS}, float k", body, "y, z, o"))
    inner = [types_in(a.g) for node in slimmed.graph.node for a in node.attribute if a.g.name]
    assert inner == ["Identity", "Gemm", "Identity Add", "", "Identity"]


def test_a_loop_may_outgrow_its_declared_input(slim):
    body = """y = Loop(#3, , x) <
      body = b (int64 i, bool go, float[12] v) => (bool on, float[k] next) {
        on = Identity(go); s = Shape(v); c = Cast<to=1>(s); next = Concat<axis=0>(v, c) }>"""
    slim(model_of(LINE, body))


def test_a_node_that_stays_is_written_as_it_came(slim):
    model = model_of(X, "a = Identity(x); y = ReduceMean<keepdims=1, axes=[-1]>(a)")
    node = model.graph.node[1]
    node.ClearField("domain")
    node.name, node.doc_string, node.attribute[0].doc_string = "mean", "of rows", "the default"
    (written,) = slim(model).graph.node
    node.input[0] = "x"
    assert written == node


def test_equal_weights_are_tied_once_they_have_absorbed_what_follows(slim):
    body = "a = MatMul(x, @4x400); y = Mul(a, $2); z = MatMul(x, @4x400); w = MatMul(x, @4x400)"
    model = model_of(ROWS, body, "y, z, w")
    for weight in model.graph.initializer[2:]:
        weight.raw_data = model.graph.initializer[0].raw_data
    slimmed = slim(model)
    assert types_in(slimmed.graph) == "MatMul MatMul MatMul"
    assert len(slimmed.graph.initializer) == 2


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, "Gemm"),
        ({"skip_fusion_patterns": ["FusionGemm"]}, "MatMul Add"),
        ({"skip_optimizations": ["graph_fusion"]}, "MatMul Add"),
        ({"skip_optimizations": ["dead_node_elimination"]}, "Identity Gemm"),
        ({"skip_optimizations": ["constant_folding"]}, "Expand Gemm"),
        ({"size_threshold": 95}, "Expand Gemm"),
        ({"size_threshold": 96}, "Gemm"),
    ],
)
def test_options(slim, options, left):
    body = "i = Identity(x); w = Expand(@6, #[4,6]); a = MatMul(i, w); y = Add(a, @6)"
    assert types_in(slim(model_of(ROWS, body), **options).graph) == left


@pytest.mark.parametrize("call", ["ConstantOfShape(#[100000,100000,1000])", "Range($0, $1e12, $1)"])
def test_a_huge_constant_is_not_folded(tmp_path, call):
    onnx.save(model_of(X, f"y = {call}"), tmp_path / "m.onnx")
    sculler.onnx.slim(str(tmp_path / "m.onnx"), str(tmp_path / "m.onnx"))
    assert types_in(onnx.load(tmp_path / "m.onnx").graph) == call.split("(")[0]
