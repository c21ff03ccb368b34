"""Branches, loops and tensor arrays."""

from operator_cases import DESC, PIR, Cases, floats, given, paddle

case = Cases()


def count(value):
    return paddle.full([1], value, "int64")


def branch(x, flag):
    return paddle.static.nn.cond(flag > 0, lambda: [x * 2, x[:1]], lambda: [x - 1, x[1:]])


def nested_branches(x, flag):
    def inner():
        return paddle.static.nn.cond(x.sum() > 0, lambda: x + 1, lambda: x + 2)

    return paddle.static.nn.cond(flag > 0, inner, lambda: x.exp())


def switch(x, index):
    branches = [lambda: x + 1, lambda: x * 3, lambda: -x]
    return paddle.static.nn.switch_case(index, branches, default=lambda: x * 0)


def halve_until_small(x):
    return paddle.static.nn.while_loop(
        lambda i, y: y.abs().max() > 0.1, lambda i, y: [i + 1, y / 2], [count(0), x]
    )


def growing(x, turns):
    def body(i, y):
        return [i + 1, paddle.concat([y, y[-1:] * 2])]

    return paddle.static.nn.while_loop(lambda i, y: i < turns, body, [count(0), x])[1]


def branch_in_loops(x):
    size = paddle.shape(x)

    def inner(j, y):
        next_y = paddle.static.nn.cond(j % 2 == 0, lambda: y + 1, lambda: y * 2)
        return [j + 1, next_y + paddle.ones(size)]

    def outer(i, y):
        return [i + 1, paddle.static.nn.while_loop(lambda j, _: j < i, inner, [count(0), y])[1]]

    return paddle.static.nn.while_loop(lambda i, _: i < 4, outer, [count(0), x])[1]


def filled_array(x, turns):
    array = paddle.tensor.create_array("float32")
    paddle.tensor.array_write(x, count(0), array)

    def body(i):
        last = paddle.tensor.array_read(array, i)
        paddle.tensor.array_write(last + x * 2, i + 1, array)
        return [i + 1]

    (end,) = paddle.static.nn.while_loop(lambda i: i < turns, body, [count(0)])
    joined = paddle.tensor.manipulation.tensor_array_to_tensor(array, axis=0)[0]
    return [joined, paddle.tensor.array_length(array), paddle.tensor.array_read(array, end)]


def overwritten_element(x):
    array = paddle.tensor.create_array("float32", [x, x + 1, x + 2])
    paddle.tensor.array_write(x * 5, count(1), array)
    return paddle.tensor.manipulation.tensor_array_to_tensor(array, axis=1, use_stack=True)[0]


def list_of_rows(x):
    rows = []
    for i in range(paddle.shape(x)[0]):
        rows.append(x[i] * 2)
    last = rows.pop()
    return last, paddle.concat(rows[0:2])


def early_return(x):
    if x.mean() > 0:
        y, factor = x + 1, 1
    else:
        y, factor = x - 1, 2
    if x.max() > 5:
        return y
    return y * factor


def counted_in_place(x):
    i, total = count(0), x * 1

    def body(i, total):
        paddle.assign(total + x, total)
        return [paddle.increment(i), total]

    return paddle.static.nn.while_loop(lambda i, _: i < 3, body, [i, total])


def static_rnn(x, first, weight, reverse=False):
    """What StaticRNN wrote, and so paddle.nn.RNN in early 2.x."""
    program = paddle.static.default_main_program()
    outer, inner = program.current_block(), program._create_block()
    row = inner.create_var(name=x.name, dtype=x.dtype, shape=x.shape[1:])
    before = inner.create_var(dtype=x.dtype, shape=first.shape)
    hidden = paddle.tanh(row + before @ weight)
    state, rows = paddle.assign(hidden), [hidden, hidden * row]
    program._rollback()
    outputs = [outer.create_var(name=y.name, dtype=y.dtype, shape=x.shape) for y in rows]
    scopes = outer.create_var(type=paddle.base.core.VarDesc.VarType.STEP_SCOPES)
    states = {"has_states": True, "ex_states": [before.name], "states": [state.name]}
    outer.append_op(
        type="recurrent",
        inputs={"inputs": [x], "initial_states": [first], "parameters": [weight]},
        outputs={"outputs": outputs, "step_scopes": [scopes]},
        attrs={"sub_block": inner, "reverse": reverse, **states},
    )
    return [y + 1 for y in outputs]


CELL = floats(-2, 3), floats(3, 3)
case("static_rnn", static_rnn, floats(5, -2, 3), *CELL, only=DESC)
case("static_rnn_reversed", lambda *x: static_rnn(*x, True), floats(5, -2, 3), *CELL, only=DESC)
case("static_rnn_free", static_rnn, floats(-5, -2, 3), *CELL, only=DESC, compiles=False)
for flag in (0, 1):
    case(f"branch_{flag}", branch, floats(-4, 3), given([flag]))
    case(f"nested_branches_{flag}", nested_branches, floats(-4, 3), given([flag]))
for index in (0, 2, 7):
    case(f"switch_{index}", switch, floats(-2, 3), given([index], "int32"))
case("loop_on_data", halve_until_small, floats(-2, 3))
for turns in (0, 3):
    case(f"growing_{turns}", growing, floats(-2, 3), given([turns]), only=DESC)
    case(f"array_{turns}", filled_array, floats(-2, 3), given([turns]), compiles=False)
case("array_unrolled", lambda x: filled_array(x, 3), floats(-2, 3))
case("branch_in_loops", branch_in_loops, floats(-2, -3))
case("overwritten_element", overwritten_element, floats(-2, 3))
case("list_of_rows", list_of_rows, floats(-4, 3), to_static=True, compiles=False, only=PIR)
case("early_return", early_return, floats(-4, 3), to_static=True, only=PIR)
case("counted_in_place", counted_in_place, floats(-2, 3))
