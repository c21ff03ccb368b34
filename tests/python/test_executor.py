"""What the executor adds to a graph's meaning: memory reuse, kept results, caches and threads."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sculler
from capturing import call, capture
from sculler import _core
from sculler._core import cond, ops, while_loop
from sculler.nn import functional as F


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def live_bytes():
    return _core.memory_stats()["live_bytes"]


def steps_of(run):
    """The names of the compiled steps that `run` makes."""
    _core.start_recording(False, False)
    try:
        run()
    finally:
        events, _ = _core.stop_recording()
    return [event[0] for event in events]


def check(function, *arrays, calls=3):
    """Calls follow one another, so each sees what the one before left in its inputs and frame."""
    ours, theirs = ([sculler.to_tensor(array) for array in arrays] for _ in range(2))
    compiled = capture(function, *ours)
    results = [(call(compiled, *ours), function(*theirs)) for _ in range(calls)]
    for actual, expected in [*results, (ours, theirs)]:
        for got, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


def repeat(count, values, body):
    def step(i, *current):
        return [i + 1 < count, i + 1, *body(i, *current)]

    start = sculler.zeros([], "int64")
    return while_loop(start < count, [start, *values], step)[1:]


def operand_is_read_transposed(x, y):
    product = x @ y
    return [product + product.T]


def operand_is_read_as_a_row(x, y):
    product = x @ y
    return [product - product[0]]


def view_outlives_its_base(x, y):
    product = x @ y
    row = product[1]
    return [product.exp() @ y, row @ y]


def slice_is_moved_within_a_tensor(x, y):
    product = x @ y
    product[1:] = product[:-1]
    return [product]


def inputs_are_swapped(x, y):
    old = x.clone()
    x[:] = y
    y[:] = old
    return [x + y * 2]


def input_is_transposed_into_itself(x, y):
    x[:] = x.T + y
    return [x.sum()]


def old_value_is_returned(x, y):
    old = x.clone()
    x.add_(y)
    return [old, old.T.clone()]


def old_value_is_read_after_the_update(x, y):
    old = x.clone()
    x.add_(y)
    return [old @ x]


def inputs_get_one_value(x, y):
    x[:] = (x @ y).tanh()
    y[:] = x
    return [x.clone()]


def input_is_written_twice(x, y):
    x[0] = y[1] + x[2]
    between = x.clone()
    x[2] = x[0] * 2
    return [between]


def branch_returns_an_updated_input(x, y):
    (chosen,) = cond(y.sum() > -1e9, lambda: [x.clone()], lambda: [y * 2])
    x.add_(y)
    return [chosen @ x]


def loop_overwrites_what_it_started_from(x, y):
    start = x @ y
    (end,) = repeat(3, [start], lambda i, value: [value * 0.5 + 1])
    return [start, end]


def loop_yields_one_value_twice(x, y):
    def body(i, a, b):
        made = (a + 1).tanh() @ b
        return [made, made]

    return [value.clone() for value in repeat(3, [x * 1, y * 1], body)]


def loop_changes_the_layout(x, y):
    return [repeat(3, [x * 1], lambda i, value: [value.T + y])[0] @ y]


def input_is_written_at_a_position_in_data(x, y):
    position = (y[0] > 0).sum() % 4
    old_row = x[position].clone()
    x[position] = x[position - 1] + 1
    return [old_row]


def constant_is_returned(x, y):
    return [sculler.to_tensor(np.arange(4.0, dtype="float32")), x[1:3].clone()]


@pytest.mark.parametrize("size", [4, 40])
@pytest.mark.parametrize(
    "function",
    [
        operand_is_read_transposed,
        operand_is_read_as_a_row,
        view_outlives_its_base,
        slice_is_moved_within_a_tensor,
        inputs_are_swapped,
        input_is_transposed_into_itself,
        old_value_is_returned,
        old_value_is_read_after_the_update,
        inputs_get_one_value,
        input_is_written_twice,
        branch_returns_an_updated_input,
        loop_overwrites_what_it_started_from,
        loop_yields_one_value_twice,
        loop_changes_the_layout,
        input_is_written_at_a_position_in_data,
        constant_is_returned,
    ],
)
def test_reuse_in_place_never_shows(function, size):
    check(function, normal(size, size) / size, normal(size, size, seed=1) / size)


def test_results_share_memory_with_nothing():
    weight = sculler.to_tensor(normal(40, 40))

    def function(x):
        same = x @ weight
        return [same, same.clone(), x.clone(), weight.exp(), sculler.ones([3])]

    x = sculler.to_tensor(normal(40, 40, seed=1))
    expected = [value.numpy() for value in function(x)]
    compiled = capture(function, x)
    for _ in range(3):
        for got, wanted in zip(call(compiled, x), expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-4)
            got.zero_()


def test_inputs_may_have_any_strides():
    def function(x):
        return [x.reshape([-1]).cumsum(), (x + 1) @ x]

    x = sculler.to_tensor(normal(12, 12))
    compiled = capture(function, x[:6, :6])
    for part in (x[:6, :6], x[::2, ::2], x[::-2, 6:], x[6:, :6].T, x[0, :6].expand([6, 6])):
        for got, wanted in zip(call(compiled, part), function(part), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_an_update_and_a_loop_write_rows_in_place():
    """With gigabytes copied at each step, neither would end in a test's time."""
    rows = 200_000

    def fill(table):
        def body(i, current):
            current = current.clone()
            current[i] = i.astype("float32")
            return [current]

        return repeat(rows, [table], body)

    table = sculler.zeros([rows, 16])
    (filled,) = call(capture(fill, table), table)
    np.testing.assert_array_equal(filled[:, 3], np.arange(rows))
    assert not table.any()

    def append(cache, position):
        cache[position] = 7.0
        position.add_(1)
        return []

    position = sculler.zeros([], "int64")
    compiled = capture(append, table, position)
    before = live_bytes()
    for _ in range(3):
        call(compiled, table, position)
    assert table[:5, 0].tolist() == [7, 7, 7, 0, 0]
    assert live_bytes() == before


def test_a_sequence_that_grows():
    def function(x, count):
        def body(i, sequence):
            return [sculler.concat([sequence, (sequence[-1:] + sequence.mean(0)).tanh()])]

        return repeat(count, [x], body)

    x = sculler.to_tensor(normal(1, 3))
    compiled = capture(function, x, sculler.to_tensor(2))
    for count in map(sculler.to_tensor, (0, 70, 3)):
        np.testing.assert_allclose(call(compiled, x, count)[0], function(x, count)[0], atol=1e-5)


def test_many_shapes_keep_no_memory():
    weight = sculler.to_tensor(normal(64, 64))

    def function(x):
        return [F.softmax((x @ weight).tanh() @ weight).sum(0)]

    compiled = capture(function, sculler.ones([2, 64]), shapes=[["n", 64]])
    call(compiled, sculler.ones([2, 64]))
    before = live_bytes()
    for rows in [*range(300), *range(300, 0, -7)]:
        x = sculler.to_tensor(normal(rows, 64))
        np.testing.assert_allclose(call(compiled, x)[0], function(x)[0], atol=1e-3)
    del x
    assert live_bytes() == before


def test_threads_share_a_function():
    weight = sculler.to_tensor(normal(96, 96) / 10)

    def function(x):
        return repeat(4, [x], lambda i, value: [(value @ weight.sin()).tanh() + x[i]])

    compiled = capture(function, sculler.ones([5, 96]), shapes=[["n", 96]])
    inputs = [sculler.to_tensor(normal(4 + 61 * (i % 24), 96, seed=i)) for i in range(96)]
    expected = [call(compiled, x)[0].numpy() for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda x: call(compiled, x)[0].numpy(), inputs))
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


class TestWorkOnWeights:
    @pytest.fixture(params=["plain", "branch", "loop"])
    def model(self, request):
        weight = sculler.to_tensor(normal(32, 32) / 32)

        def layer(x):
            return x @ weight.cumsum(0)

        def function(x):
            if request.param == "branch":
                return cond(x.sum() > 0, lambda: [layer(x)], lambda: [x * 2])
            if request.param == "loop":
                return repeat(3, [x], lambda i, value: [layer(value)])
            return [layer(x)]

        x = sculler.ones([2, 32])
        compiled = capture(function, x)

        def run():
            """Checks a call, and gives how often it did the work."""
            results = []
            steps = steps_of(lambda: results.extend(call(compiled, x)))
            np.testing.assert_allclose(results[0], function(x)[0], rtol=1e-4, atol=1e-4)
            return steps.count("cumsum")

        return weight, run

    def test_is_done_once(self, model):
        _, run = model
        assert [run() for _ in range(3)] == [1, 0, 0]

    def test_follows_every_kind_of_write(self, model):
        weight, run = model
        run()
        for write in (
            lambda: weight.scale_(0.5),
            lambda: weight.T[3].add_(weight[0]),
            lambda: weight.set_value(normal(32, 32, seed=1) / 32),
            lambda: weight.detach().fill_(0.01),
            lambda: np.from_dlpack(weight).__setitem__(0, 0.5),
            lambda: call(capture(lambda w: [w.scale_(2.0)], weight), weight),
        ):
            write()
            assert run() > 0
            run()

    def test_is_not_kept_while_another_library_can_write(self, model):
        weight, run = model
        shared = np.from_dlpack(weight)
        for i in range(3):
            shared[i] = 0.25
            assert run() > 0


def test_work_on_changing_weights_is_not_kept():
    weight, x = sculler.ones([256, 256]), sculler.ones([1, 256])
    before = live_bytes()
    compiled = capture(lambda x: [x @ weight.cumsum(0)], x)
    for _ in range(3):
        weight.scale_(0.5)
        call(compiled, x)
    assert live_bytes() == before
    call(compiled, x)
    assert live_bytes() > before


def test_a_branch_that_is_not_taken_does_no_work_on_weights():
    table, rows = sculler.ones([4, 512]), sculler.to_tensor([9])

    def function(x):
        return cond(x.sum() > 0, lambda: [x + 1], lambda: [x + table.index_select(rows)])

    x = sculler.ones([1, 512])
    assert call(capture(function, x), x)[0].sum() == 1024


def test_an_error_in_a_loop_names_the_op_and_the_line():
    def function(x, count):
        def body(i, total):
            return [total + x[i]]

        return repeat(count, [sculler.zeros([])], body)

    x = sculler.ones([3])
    compiled = capture(function, x, sculler.to_tensor(2))
    line = function.__code__.co_firstlineno + 2
    with pytest.raises(IndexError, match=rf"test_executor.py:{line}: select: index 3"):
        call(compiled, x, sculler.to_tensor(5))
    assert call(compiled, x, sculler.to_tensor(3))[0] == 3


def test_an_update_before_an_error_is_counted():
    def function(x, index):
        x.scale_(2.0)
        return [ops.index_select(x, index, 0)]

    x, leaf = sculler.ones([3]), sculler.ones([3])
    leaf.stop_gradient = False
    saves_x = (leaf * x).sum()
    compiled = capture(function, x, sculler.to_tensor([0]))
    with pytest.raises(IndexError, match="test_executor"):
        call(compiled, x, sculler.to_tensor([7]))
    with pytest.raises(RuntimeError, match="in place"):
        saves_x.backward()


def test_an_input_that_eager_mode_would_not_save_may_change_before_backward():
    def function(x, w):
        return [(x.clone() * w).sum()]

    x, w = sculler.full([3], 2.0), sculler.ones([3])
    w.stop_gradient = False
    (total,) = call(capture(function, x, w), x, w)
    x.zero_()
    total.backward()
    assert w.grad.tolist() == [2, 2, 2]


def test_ctrl_c_ends_an_endless_loop():
    def function(x):
        return while_loop(x > 0, [x], lambda value: [value > 0, value + 1])

    x = sculler.ones([])
    compiled = capture(function, x)
    # The timer's thread runs only if the loop releases the interpreter's lock.
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call(compiled, x)
    assert call(compiled, -x)[0] == -1
