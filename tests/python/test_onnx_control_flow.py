"""Branches, loops, sequences and local functions in ONNX: op by op, compiled, with gradients."""

import numpy as np
import onnx
import pytest

import sculler
from onnx_graphs import function, in_onnx_runtime, normal, parsed
from sculler import _core


def listed(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


def check(model, *calls, expected=None, is_compiled=True):
    """The layer and the predictor agree with ONNX Runtime, or with `expected`, on each call."""
    data = model.SerializeToString()
    layer, predictor = sculler.onnx.load(data), _core.Predictor.from_memory(data, b"")
    for call in calls:
        arrays = [np.asarray(value) for value in call]
        tensors = [sculler.to_tensor(array) for array in arrays]
        with sculler.no_grad():
            ways = [predictor.run(tensors), listed(layer(*tensors))]
        wanted = expected(*arrays) if expected else in_onnx_runtime(model, *arrays)
        for outputs in [*ways, listed(layer(*tensors))]:
            for output, value in zip(outputs, wanted, strict=True):
                np.testing.assert_allclose(output.numpy(), value, 1e-5, 1e-5, strict=True)
    assert ("op by op" not in predictor.explain()) == is_compiled, predictor.explain()


def test_a_branch_reads_the_values_and_sizes_around_it():
    model = parsed(
        """g (bool c, float[n, 3] x) => (float[?] y) {
            size = Size(x)
            flat = Unsqueeze(size, zero)
            y = If(c) <
                then_branch = a () => (float[?] r) { s = Mul(x, w)  r = Reshape(s, flat) },
                else_branch = b () => (float[?] r) <float[2] own = {1, 2}> { r = Identity(own) }>
        }""",
        w=normal(3),
        zero=[0],
    )
    check(model, (True, normal(2, 3)), (False, normal(2, 3)), (True, normal(5, 3)))


def test_branches_of_different_ranks_run_op_by_op():
    model = parsed("""g (bool c, float[2, 1] x) => (float[?] y) {
        z = If(c) <
            then_branch = a () => (r) { r = Squeeze(x) },
            else_branch = b () => (r) { r = Neg(x) }>
        flat = Constant<value_ints = [-1]>()
        y = Reshape(z, flat)
    }""")
    check(model, (True, normal(2, 1)), (False, normal(2, 1)), is_compiled=False)


def test_a_branch_that_is_not_taken_may_be_wrong_for_the_shapes():
    model = parsed("""g (bool c, float[2] x, float[3] z) => (float[2] y) {
        y = If(c) <
            then_branch = a () => (r) { r = Add(x, z) },
            else_branch = b () => (r) { r = Neg(x) }>
    }""")
    calls = [(False, normal(2), normal(3))]
    check(model, *calls, expected=lambda c, x, z: [-x], is_compiled=False)


def counted_loop(limit="m", condition=""):
    return parsed(
        f"""g (int64 m, float[n] x) => (float[n] y, float[?, n] rows, int64[?] turns) {{
            yes = Constant<value = bool {{1}}>()
            three = Constant<value_int = 3>()
            many = Constant<value_int = 20>()
            y, rows, turns = Loop({limit}, {condition or '""'}, x) <
                body = b (int64 i, bool c, float[n] v)
                    => (bool d, float[n] u, float[n] r, int64 t) {{
                    d = Identity(c)  s = Mul(v, w)  u = Tanh(s)  r = Add(u, x)  t = Identity(i)
                }}>
        }}""",
        w=np.float32([1.5]),
    )


@pytest.mark.parametrize("condition", ["", "yes"])
@pytest.mark.parametrize("limit", ["m", "three", "many"])
def test_a_counted_loop_stacks_its_rows(limit, condition):
    check(counted_loop(limit, condition), (4, normal(2)), (1, normal(3)), (70, normal(3)))


@pytest.mark.parametrize("limit", [0, -2])
def test_a_loop_without_turns_gives_no_rows_of_the_right_shape(limit):
    def expected(_, x):
        return [x, np.zeros([0, 3], "float32"), np.zeros(0, "int64")]

    check(counted_loop(), (limit, normal(3)), expected=expected)


@pytest.mark.parametrize("limit", ['""', "huge", "five"])
def test_a_loop_ends_on_its_condition_and_its_values_may_grow(limit):
    model = parsed(f"""g (bool go, float[?] x) => (float[?] y, float[?] sums) {{
        huge = Constant<value_int = 9223372036854775807>()
        five = Constant<value_int = 5>()
        y, sums = Loop({limit}, go, x) <
            body = b (int64 i, bool c, float[?] v) => (bool d, float[?] u, float s) {{
                u = Concat<axis = 0>(v, x)
                s = ReduceSum<keepdims = 0>(u)
                top = Constant<value_float = 20.0>()
                d = Less(s, top)
            }}>
    }}""")
    ones = np.ones(3, "float32")
    check(model, (True, ones), (True, ones * 9), (False, ones))


def test_a_loop_is_unrolled_until_its_condition_depends_on_data():
    model = parsed("""g (float x) => (float y, float[?] rows) {
        limit = Constant<value_int = 6>()
        yes = Constant<value = bool {1}>()
        y, rows = Loop(limit, yes, x) <
            body = b (int64 i, bool c, float v) => (bool d, float u, float r) {
                u = Add(v, v)
                r = Cast<to = 1>(i)
                top = Constant<value_float = 10.0>()
                d = Less(u, top)
            }>
    }""")
    check(model, [np.float32(1)], [np.float32(8)], [np.float32(0)])


def test_rows_whose_shape_depends_on_data_run_op_by_op():
    model = parsed("""g (int64 m, float[3] x) => (int64[?, 1, ?] y) {
        y = Loop(m, "") <body = b (int64 i, bool c) => (bool d, int64[1, ?] r) {
            d = Identity(c)  r = NonZero(x)
        }>
    }""")
    check(model, (2, np.float32([1, 0, 2])), is_compiled=False)


def test_loops_nest_to_any_depth_without_tracing_for_ever():
    text = "v12 = Add(v11, x)"
    for level in reversed(range(12)):
        outer, result = (f"v{level - 1}" if level else "x"), f"r{level}"
        inner = "v12" if level == 11 else f"r{level + 1}"
        text = f"""{result} = Loop(m, "", {outer}) <
            body = b (int64 i{level}, bool c{level}, float v{level}) => (bool d{level}, {inner}) {{
                d{level} = Identity(c{level})  {text} }}>"""
    model = parsed(f"g (int64 m, float x) => (float r0) {{ {text} }}")
    check(model, (1, np.float32(2)), expected=lambda m, x: [x + x], is_compiled=False)


SCAN_BODY = "body = b (float[2] h, float[2] p, float[2] q) => (float[2] k, float[2] r) " + (
    "{ s = Mul(h, p)  k = Add(s, q)  r = Neg(k) }"
)


def test_a_scan_takes_any_axes_and_directions():
    model = parsed(f"""g (float[2] a, float[t, 2] x, float[2, t] z)
        => (float[2] l, float[2, t] y) {{
        l, y = Scan(a, x, z) <num_scan_inputs = 2, scan_input_axes = [0, -1],
            scan_input_directions = [1, 0], scan_output_axes = [-1], scan_output_directions = [1],
            {SCAN_BODY}>
    }}""")
    check(model, *[(normal(2), normal(t, 2), normal(2, t)) for t in (5, 1, 12)])


def test_opset_8_scans_each_sample_for_its_own_length():
    model = parsed(
        f"""g (int64[3] n, float[3, 2] a, float[3, 4, 2] x, float[3, 4, 2] z)
            => (float[3, 2] l, float[3, 4, 2] y) {{
            l, y = Scan(n, a, x, z) <num_scan_inputs = 2, directions = [0, 1], {SCAN_BODY}>
        }}""",
        opset=8,
    )
    check(model, ([4, 1, 2], normal(3, 2), normal(3, 4, 2), 1 - normal(3, 4, 2)))


@pytest.mark.parametrize("is_static", [False, True])
def test_gradients_pass_through_a_loop_and_its_rows(is_static):
    layer = sculler.onnx.load(counted_loop().SerializeToString())
    forward = sculler.jit.to_static(layer, full_graph=True) if is_static else layer
    x, w = (sculler.to_tensor(v, stop_gradient=False) for v in (normal(3), np.float32([1.5])))
    v, total = x, 0
    for _ in range(4):
        v = sculler.tanh(v * w)
        total += ((v + x) ** 2).sum()
    expected = sculler.grad(total + v.sum(), [x, w])
    y, rows, _ = forward(sculler.to_tensor(4), x)
    ((rows**2).sum() + y.sum()).backward()
    np.testing.assert_allclose(x.grad, expected[0], rtol=1e-5)
    np.testing.assert_allclose(layer.w.grad, expected[1], rtol=1e-5)


@pytest.mark.parametrize(("limit", "is_compiled"), [("twenty", True), ("m", False)])
def test_a_loop_fills_a_sequence(limit, is_compiled):
    model = parsed(f"""g (int64 m, float[n] x) => (float[?, n] y, float[n] last, int64 count) {{
        twenty = Constant<value_int = 20>()
        back = Constant<value_int = -1>()
        none = SequenceEmpty()
        all = Loop({limit}, "", none) <
            body = b (int64 i, bool c, seq(float[n]) s) => (bool d, seq(float[n]) t) {{
                d = Identity(c)  f = Cast<to = 1>(i)  r = Mul(x, f)  t = SequenceInsert(s, r)
            }}>
        fewer = SequenceErase(all)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(fewer)
        last = SequenceAt(all, back)
        count = SequenceLength(all)
    }}""")
    check(model, (3, normal(2)), (5, normal(4)), is_compiled=is_compiled)


def test_a_position_outside_a_sequence_is_refused():
    text = "g (float[2] x, int64 p) => (y) { s = SequenceConstruct(x, x)  y = SequenceAt(s, p) }"
    layer = sculler.onnx.load(parsed(text).SerializeToString())
    for position in (2, -3):
        with pytest.raises(IndexError, match=f"{position} is outside a sequence of 2"):
            layer(normal(2), np.array(position))


def test_functions_pass_attributes_on_and_leave_absent_values_out():
    model = parsed(
        """g (float[n, 2] x) => (float[n, 2] a, float[n, 2] b, float[n, 2] c) {
            a = local.outer<slope = 0.5>(x)
            b = local.outer(x, top)
            c = local.leak(x)
        }"""
        + function("""outer <slope: float = 0.25> (v, high) => (w) {
            u = local.leak<k = @slope>(v)  w = Clip(u, "", high) }""")
        + function("leak <k> (v) => (w) { w = LeakyRelu<alpha: float = @k>(v) }"),
        top=np.float32(0.1),
    )

    def expected(x):
        half, quarter, usual = (np.where(x < 0, x * np.float32(k), x) for k in (0.5, 0.25, 0.01))
        return [half, np.minimum(quarter, np.float32(0.1)), usual]

    check(model, [normal(4, 2)], expected=expected)


def test_a_function_may_hold_a_graph_that_reads_its_attributes():
    model = parsed(
        "g (bool c, float[2] x) => (float[2] y) { y = local.pick<k = 3.0>(c, x) }"
        + function("""pick <k> (p, v) => (w) { w = If(p) <
            then_branch = a () => (r) { f = Constant<value_float: float = @k>()  r = Mul(v, f) },
            else_branch = b () => (r) { r = Identity(v) }> }""")
    )
    check(model, (True, normal(2)), (False, normal(2)), expected=lambda c, x: [x * 3 if c else x])


def chain_of_functions(depth, last):
    """Each calls the next twice."""
    text = "g (float x) => (float y) { y = local.f0(x) }"
    for i in range(depth):
        text += function(f"f{i} (v) => (w) {{ u = local.f{i + 1}(v)  w = local.f{i + 1}(u) }}")
    return parsed(text + function(f"f{depth} (v) => (w) {{ w = {last} }}")).SerializeToString()


def test_functions_expand_only_up_to_a_bound():
    with pytest.raises(ValueError, match="expand to more than 2000000"):
        sculler.onnx.load(chain_of_functions(12, f"Sum({', '.join('v' * 1000)})"))
    layer = sculler.onnx.load(chain_of_functions(5, "Add(v, v)"))
    assert float(layer(np.array(3, "float32"))) == 3 * 2**32


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_filled_with_zeros(indices):
    def with_indices(positions):
        model = parsed("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, s) }")
        parts = map(onnx.numpy_helper.from_array, (np.float32([7, 8]), positions), "si")
        model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
        return model

    check(with_indices(np.array(indices)), [normal(2, 3)])
    with pytest.raises(ValueError, match=r"\[2, 3\] has the index"):
        sculler.onnx.load(with_indices(np.array(indices) + 1).SerializeToString())
