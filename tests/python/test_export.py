"""`jit.save`, `static.save_inference_model` and conversion between the dialects."""

import os

import numpy as np
import pytest

import sculler
from saved_models import SPECS, Network, assert_close, outputs_of, sample, saved  # noqa: F401
from sculler import _core, inference, jit, nn, static
from sculler.nn import functional as F
from sculler.static import InputSpec

PROGRAMS = (".pdmodel", ".json")
ROWS = InputSpec([None, 3], "float32", "x")


@pytest.fixture
def prefix(tmp_path):
    return str(tmp_path / "m")


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def run_eagerly(function, arrays):
    return [np.asarray(x) for x in listed(function(*map(sculler.to_tensor, arrays)))]


def predict(program, arrays):
    config = inference.Config(program, os.path.splitext(program)[0] + ".pdiparams")
    predictor = inference.create_predictor(config)
    for name, array in zip(predictor.get_input_names(), arrays, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(x).copy_to_cpu() for x in predictor.get_output_names()]


def check_files(prefix, function, *calls):
    """Each program gives the function's results: as a layer, and in a predictor."""
    for suffix in PROGRAMS:
        layer = jit.load(prefix + suffix)
        for arrays in calls:
            expected = run_eagerly(function, arrays)
            assert_close(run_eagerly(layer, arrays), expected)
            assert_close(predict(prefix + suffix, arrays), expected)


def check(prefix, function, specs, *calls):
    jit.save(function, prefix, specs)
    check_files(prefix, function, *calls)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_four_files(saved):  # noqa: F811
    network, prefix = saved
    names = sorted(name.partition(".")[2] for name in os.listdir(os.path.dirname(prefix)))
    assert names == ["json", "pdiparams", "pdiparams.info", "pdmodel"]
    check_files(prefix, network, sample(), sample(1, 3, 2))
    info = sculler.load(prefix + ".pdiparams.info")
    assert {each["structured_name"] for each in info.values()} == network.state_dict().keys()
    for suffix in PROGRAMS:
        model = _core.Model.load(prefix + suffix)
        assert model.weight_names == sorted(info)
        assert [(name, shape) for name, _, shape in model.inputs] == [
            ("image", [-1, 2, -1, -1]),
            ("ids", [-1]),
        ]
        assert [name for name, _, _ in model.outputs] == ["fetch_name_0", "fetch_name_1"]


def test_a_model_without_weights_has_only_programs(prefix, tmp_path):
    jit.save(nn.Linear(3, 2), prefix, [ROWS])
    check(prefix, nn.ReLU(), [ROWS], [numbers(2, 3)])
    assert contents(tmp_path).keys() == {"m.pdmodel", "m.json"}


def test_saving_evaluates_and_changes_nothing(prefix, tmp_path):
    layer = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout(0.5))
    before = {key: x.numpy() for key, x in layer.state_dict().items()}
    jit.save(layer, prefix, [ROWS])
    first = contents(tmp_path)
    assert all(each.training for each in layer.sublayers(include_self=True))
    np.testing.assert_equal({key: x.numpy() for key, x in layer.state_dict().items()}, before)
    check(prefix, layer.eval(), [ROWS], [numbers(5, 3)])
    assert contents(tmp_path) == first
    for suffix in PROGRAMS:  # dropout wakes up again
        assert (jit.load(prefix + suffix).train()(numbers(50, 3)) == 0).any()


# Views: a file has only row-major tensors, whatever the strides of what is saved.

VIEWS = {
    "transposed": lambda x: x.transpose([1, 0]),
    "stepped": lambda x: x[::2, 1::2],
    "reversed": lambda x: x[::-1, ::-1],
    "offset": lambda x: x[1:],
    "column": lambda x: x[:, 1],
    "element": lambda x: x[1, 1],
    "repeated": lambda x: x[1].expand([2, x.shape[1]]),
    "diagonal": lambda x: x.diagonal(),
    "empty": lambda x: x[2:2],
}


class Adding(nn.Layer):
    def __init__(self, value, role):
        super().__init__()
        if role == "parameter":
            self.value = sculler.framework.parameter.Parameter(value)
        elif role == "attribute":
            self.value = value
        else:
            self.register_buffer("value", value, persistable=role == "buffer")

    def forward(self, x):
        return x + self.value


def test_a_transposed_buffer_keeps_its_values(prefix):
    buffer = sculler.arange(6.0).reshape([2, 3]).transpose([1, 0])
    jit.save(Adding(buffer, "buffer"), prefix, [InputSpec([3, 2])])
    for suffix in PROGRAMS:
        assert jit.load(prefix + suffix)(sculler.zeros([3, 2])).tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("role", ["parameter", "buffer", "transient", "attribute"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_keep_their_values(prefix, view, role):
    for shape in [(3, 4), (300, 280)]:  # a small constant goes into the program
        values = numbers(*shape)
        expected = VIEWS[view](sculler.to_tensor(values)).numpy().copy()
        layer = Adding(VIEWS[view](sculler.to_tensor(values)), role)
        jit.save(layer, prefix, [InputSpec([])])
        for suffix in PROGRAMS:
            assert_close([jit.load(prefix + suffix)(sculler.zeros([])).numpy()], [expected])


def test_views_of_one_storage_and_as_outputs(prefix):
    class Tied(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
            self.second.weight = self.first.weight
            self.register_buffer("whole", sculler.to_tensor(numbers(3, 3)))
            self.register_buffer("turned", self.whole.T)

        def forward(self, x):
            y = self.second(self.first(x)) @ self.whole @ self.turned
            row = y[0]
            y[:, 1] = 7
            return y.T, row, x, x, self.turned

    check(prefix, Tied(), [ROWS], [numbers(2, 3)], [numbers(4, 3)])
    assert len(_core.Model.load(prefix).weights) == 5


def test_views_in_a_model_that_is_rewritten(saved, prefix):  # noqa: F811
    model = _core.Model.load(saved[1])
    views = [x.T.contiguous().T for x in model.weights]
    model.with_weights(views).save(prefix)
    assert_close(run_eagerly(jit.load(prefix), sample()), outputs_of(saved[0], sample()))


@pytest.mark.parametrize(
    "value",
    [
        np.array([np.inf, -np.inf, np.nan, -0.0, 1e-45], "float32"),
        np.array([0.1, 1e300], "float64"),
        np.array(0.1, "float64"),
        np.array([np.nan], "float32"),
        np.array([2**63 - 1, -(2**53) - 1], "int64"),
        np.array(2**62 + 1, "int64"),
        np.array([True, False]),
        np.array([0.1, 6e4], "float16"),
        np.array([1 + 2j, 0.1j], "complex64"),
    ],
    ids=str,
)
def test_constants_are_exact(prefix, value):
    constant = sculler.to_tensor(value)
    jit.save(lambda x: (x, constant), prefix, [ROWS])
    for suffix in PROGRAMS:
        result = jit.load(prefix + suffix)(numbers(1, 3))[1].numpy()
        np.testing.assert_array_equal(result, value, strict=True)


# Sizes


def size_arithmetic(x):
    batch, _, height, width = x.shape
    halved = F.interpolate(x, size=[height // 2 + 1, width * 2], mode="bilinear")
    positions = sculler.arange(height * width).reshape([height, width]) / width
    return halved.reshape([batch * 2, -1]), x[:, :, height - 2 :] * batch, x + positions


def sizes_from_data(x):
    chosen = x[x > 0]
    return chosen.reshape([-1, 1]).tile([1, 2]), sculler.ones([chosen.shape[0] + 1])


def padded_to_a_multiple(x):
    return F.pad(x, [0, -x.shape[3] % 4, 0, -x.shape[2] % 4]), sculler.shape(x)


@pytest.mark.parametrize("function", [size_arithmetic, sizes_from_data, padded_to_a_multiple])
def test_free_sizes(prefix, function):
    spec = InputSpec([None, 2, None, None])
    check(prefix, function, [spec], [numbers(1, 2, 4, 5)], [numbers(3, 2, 7, 2)])


def test_a_transformer_of_free_batch_and_length(prefix):
    model = nn.Transformer(8, 2, 1, 1, 16).eval()

    def translate(source, target):
        return model(source, target, None, model.generate_square_subsequent_mask(target.shape[1]))

    calls = [[numbers(b, s, 8), numbers(b, t, 8)] for b, s, t in [(1, 3, 4), (2, 5, 1)]]
    check(prefix, translate, [InputSpec([None, None, 8])] * 2, *calls)


# Control flow


def branches(x):
    if x.sum() > 1:
        y, z = x * 2, x.mean()
    elif x.sum() < -1:
        y, z = -x, x.max()
    else:
        y, z = x, sculler.zeros([])
    return y, z


def early_return(x):
    if x.shape[0] > 2:
        return x[:2]
    return x + 1


def swapping_loop(x):
    a, b = x, x * 0 + 1
    while b.abs().sum() < 50:
        a, b = b, a.abs() + b
    return a, b


def nested_loops(x):
    total = sculler.zeros([3])
    for i in range(x.shape[0]):
        if x[i, 0] > 1.5:
            break
        for j in range(i):
            total = total + x[j] * i
    return total


def appending_loop(x):
    rows, state = [], x[0]
    for i in range(x.shape[0]):
        state = sculler.tanh(state + x[i])
        rows.append(state)
    return sculler.stack(rows)


def growing_loop(x):
    while x.shape[0] < 7:
        x = sculler.concat([x, x[-1:] * 2])
    return x


def writing_loop(x):
    y = sculler.zeros_like(x)
    for i in range(x.shape[0]):
        y[i] = x[i] * i
    return y


@pytest.mark.parametrize(
    "function",
    [
        *(branches, early_return, swapping_loop, nested_loops),
        *(appending_loop, growing_loop, writing_loop),
    ],
)
def test_control_flow(prefix, tmp_path, function):
    calls = [numbers(4, 3)], [numbers(1, 3) * 0], [numbers(8, 3) + 2], [numbers(2, 3) - 20]
    check(prefix, function, [ROWS], *calls)
    for suffix, dialect in zip(PROGRAMS, ["pir", "program_desc"], strict=True):
        _core.convert_model(_core.Model.load(prefix + suffix), dialect).save(tmp_path / "other")
    check_files(str(tmp_path / "other"), function, *calls)


def test_a_loop_that_gathers_rows_of_a_free_size(prefix):
    def scan(x):
        state, states = sculler.zeros_like(x[:, 0]), []
        for i in range(sculler.shape(x)[1]):
            state = sculler.tanh(state + x[:, i])
            states.append(state)
        while state.abs().sum() < 20:
            state = state * 2
            states.append(state)
        return sculler.stack(states, 1)

    check(prefix, scan, [InputSpec([None, None, 3])], [numbers(2, 4, 3)], [numbers(3, 1, 3)])


def test_a_buffer_that_the_model_updates(prefix):
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", sculler.zeros([3]))

        def forward(self, x):
            self.total = self.total + x.sum(0)
            return self.total * 2

    counter, x = Counter(), np.ones([1, 3], "float32")
    jit.save(counter, prefix, [ROWS])
    assert counter.total.tolist() == [0] * 3
    for suffix in PROGRAMS:
        layer = jit.load(prefix + suffix)
        assert [layer(x)[0].item() for _ in range(3)] == [2, 4, 6]


def test_a_model_that_takes_gradients(prefix):
    layer = nn.Sequential(nn.Linear(3, 4), nn.Tanh())

    def slope(x):
        x.stop_gradient = False
        return sculler.grad(layer(x).square().sum(), x)[0]

    check(prefix, slope, [ROWS], [numbers(2, 3)], [numbers(5, 3)])


# Arguments


def test_where_the_specs_come_from(prefix):
    layer, x = jit.to_static(nn.Linear(3, 2)), numbers(4, 3)
    with pytest.raises(ValueError, match="needs the inputs' shapes"):
        jit.save(layer, prefix)
    layer(sculler.to_tensor(x))
    for source, specs, shape in [
        (layer, None, [4, 3]),
        (layer, [sculler.ones([7, 3])], [7, 3]),
        (jit.to_static(nn.Linear(3, 2), input_spec=[ROWS]), None, [-1, 3]),
    ]:
        jit.save(source, prefix, specs)
        assert _core.Model.load(prefix).inputs[0][2] == shape


def test_nested_arguments_and_results(prefix):
    def function(pair, named, factor):
        return {"b": pair[0] * factor, "a": [pair[1] + named["shift"], None]}

    spec = InputSpec([2])
    jit.save(function, prefix, [[spec, spec], {"shift": InputSpec([], name="s")}, 3])
    layer = jit.load(prefix)
    results = layer(*map(sculler.to_tensor, ([1.0, 2.0], [3.0, 4.0])), s=sculler.to_tensor(0.5))
    assert [x.tolist() for x in results] == [[3, 6], [3.5, 4.5]]


def test_pruning(prefix):
    network = Network().eval()
    jit.save(network, prefix, SPECS, output_spec=[1], input_names_after_prune=["image"])
    assert len(_core.Model.load(prefix).weights) == 6
    assert_close(run_eagerly(jit.load(prefix), sample()[:1]), outputs_of(network, sample())[1:])
    with pytest.raises(ValueError, match="depend on ids"):
        jit.save(network, prefix, SPECS, input_names_after_prune=["image"])


def test_the_outer_hooks_are_saved_on_request(prefix):
    layer, x = nn.ReLU(), sculler.ones([1, 3])
    layer.register_forward_post_hook(lambda layer, inputs, output: output * 2)
    for with_hook in (False, True):
        jit.save(layer, prefix, [ROWS], with_hook=with_hook)
        assert jit.load(prefix)(x).tolist() == [[1 + with_hook] * 3]


def test_misuse(prefix):
    layer = nn.Linear(3, 2)
    with pytest.raises(TypeError, match="the path must be a string, not Linear"):
        jit.save(prefix, layer)
    with pytest.raises(ValueError, match="has no file name"):
        jit.save(layer, prefix + "/", [ROWS])
    with pytest.raises(TypeError, match="input_spec must be a list"):
        jit.save(layer, prefix, ROWS)
    with pytest.raises(ValueError, match="names in input_spec must differ"):
        jit.save(sculler.add, prefix, [ROWS, ROWS])
    with pytest.raises(ValueError, match="returns no tensor"):
        jit.save(lambda x: None, prefix, [ROWS])
    with pytest.raises(ValueError, match="combine"):
        jit.save(layer, prefix, [ROWS], combine=True)


# Failures


def unwritable(x):
    noise = sculler.randint(-(2**40), 2**40, [3])
    return F.interpolate(x[None, None], size=[2, 2], mode="bilinear", antialias=True), noise


def reading_values(x):
    return x * float(x.numpy().sum())


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (unwritable, NotImplementedError, r"(?s)export.py:\d+: .*32 bits.*export.py:\d+: .*fixed"),
        (reading_values, _core.CaptureError, r"jit.save: .*test_export.py:\d+"),
        (nn.Linear(4, 2), ValueError, "3"),
    ],
)
def test_a_failed_export_keeps_the_old_files(prefix, tmp_path, function, error, words):
    jit.save(nn.Linear(3, 2), prefix, [ROWS])
    before = contents(tmp_path)
    with pytest.raises(error, match=words):
        jit.save(function, prefix, [ROWS])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", [*PROGRAMS, ".pdiparams", ".pdiparams.info"])
def test_a_failed_write_keeps_the_old_files(prefix, tmp_path, suffix):
    jit.save(nn.Linear(3, 2), prefix, [ROWS])
    os.remove(prefix + suffix)
    os.mkdir(prefix + suffix)
    before = contents(tmp_path)
    with pytest.raises((OSError, ValueError), match=f"m{suffix}"):
        jit.save(nn.Linear(3, 5), prefix, [ROWS])
    assert contents(tmp_path) == before


# Static programs


@pytest.fixture
def trained():
    """An executor, and the variables of a program that has taken a step."""
    sculler.enable_static()
    try:
        with static.program_guard(static.Program(), static.Program()):
            x, label = static.data("x", [None, 3]), static.data("label", [None, 2])
            hidden = F.dropout(static.nn.batch_norm(static.nn.fc(x, 4)), 0.5)
            y = static.nn.fc(hidden, 2)
            loss = F.mse_loss(y, label)
            sculler.optimizer.Adam(0.1).minimize(loss)
            executor = static.Executor()
            with static.scope_guard(static.Scope()):
                executor.run(static.default_startup_program())
                executor.run(feed={"x": numbers(5, 3), "label": numbers(5, 2)})
                yield executor, x, hidden, y, loss
    finally:
        sculler.disable_static()


def test_save_inference_model(trained, prefix, tmp_path):
    executor, x, hidden, y, loss = trained
    testing, feed = static.default_main_program().clone(for_test=True), {"x": numbers(2, 3)}
    inner, expected = executor.run(testing, feed, [hidden, y])
    for fed, values, weights in [(hidden, inner, 2), (x, feed["x"], 8)]:
        static.save_inference_model(prefix, [fed], [y], executor)
        for suffix in PROGRAMS:
            assert len(_core.Model.load(prefix + suffix).weights) == weights
            with static.scope_guard(static.Scope()):
                program, (name,), targets = static.load_inference_model(prefix + suffix, executor)
                assert_close(executor.run(program, {name: values}, targets), [expected])
    assert contents(tmp_path).keys() == {"m.pdmodel", "m.json", "m.pdiparams"}
    assert static.serialize_program(x, y) == contents(tmp_path)["m.pdmodel"]
    assert static.serialize_persistables(x, y, executor) == contents(tmp_path)["m.pdiparams"]
    with pytest.raises(ValueError, match="depend on 'label', which feed_vars lacks"):
        static.save_inference_model(prefix, [x], [loss], executor)


def test_calls_to_python(trained, prefix):
    executor, x = trained[:2]
    static.Print(x)
    static.save_inference_model(prefix, [x], [x * 2], executor)
    assert_close(predict(prefix + ".json", [numbers(2, 3)]), [numbers(2, 3) * 2])
    out = static.py_func(np.tanh, x, static.data("out", [None, 3]))
    with pytest.raises(NotImplementedError, match="Paddle has no operator"):
        static.save_inference_model(prefix, [x], [out], executor)


def test_a_loaded_program_is_saved_again(saved, trained, prefix):  # noqa: F811
    executor = trained[0]
    program, names, targets = static.load_inference_model(saved[1], executor)
    feeds = [program.global_block().var(name) for name in names]
    static.save_inference_model(prefix, feeds, targets, executor, program=program)
    assert_close(predict(prefix + ".json", sample()), predict(saved[1] + ".json", sample()))


# Conversion


@pytest.mark.parametrize(("suffix", "dialect"), [(".pdmodel", "pir"), (".json", "program_desc")])
def test_conversion_keeps_names_and_weights(saved, prefix, suffix, dialect):  # noqa: F811
    model = _core.Model.load(saved[1] + suffix)
    _core.convert_model(model, dialect).save(prefix)
    converted = _core.Model.load(prefix)
    assert converted.dialect != model.dialect
    assert (converted.inputs, converted.outputs) == (model.inputs, model.outputs)
    assert converted.weights_bytes() == model.weights_bytes()
    assert converted.operation_counts() == next(
        _core.Model.load(saved[1] + other).operation_counts()
        for other in PROGRAMS
        if other != suffix
    )
    assert_close(run_eagerly(jit.load(prefix), sample()), outputs_of(saved[0], sample()))
