"""The rewrites that only a predictor makes, and cases where they must not happen."""

import pytest

import sculler
import sculler.nn.functional as F
from compiled_models import op_counts, save, weight  # noqa: F401
from rewriting import normal
from sculler.static import InputSpec

IMAGES = [None, 4, None, None]
KERNEL, BIAS, BY_CHANNEL = weight(6, 4, 3, 3), weight(6), weight(6, 1, 1)
TRANSPOSED = weight(4, 6, 2, 2)
MEAN, VARIANCE, GAMMA, BETA = BIAS / 2, BIAS.abs(), BIAS.flip(0), -BIAS


@pytest.fixture
def rewritten(save):  # noqa: F811
    """The model of a function of images, checked at two sizes."""

    def check(function):
        model = save(function, IMAGES)
        model.check(normal(2, 4, 5, 6))
        model.check(normal(3, 4, 7, 6, seed=1))
        assert model.explanation() == ["(float32[n0, 4, n1, n2]): compiled whole"]
        return model

    return check


def arithmetic(text):
    kinds = ("add", "subtract", "multiply", "batch_norm_frozen")
    return [op for op in op_counts(text).elements() if op in kinds]


def conv(x):
    return F.conv2d(x, KERNEL, padding=1)


def deconv(x, bias=None):
    return F.conv2d_transpose(x, TRANSPOSED, bias, stride=2)


def norm(x):
    return F.batch_norm(x, MEAN, VARIANCE, GAMMA, BETA, epsilon=9e-4)


ONE, DEPTHWISE, HALVES = weight(1), weight(6, 1, 3, 3), weight(4, 3, 2, 2)
ABSORBED = {
    "conv_shift": lambda x: conv(x) + BY_CHANNEL,
    "conv_shift, twice": lambda x: ONE + F.conv2d(x, KERNEL, BIAS, stride=2, dilation=2),
    "conv_same_shift": lambda x: F.conv2d(x, KERNEL, BIAS, stride=2, padding="SAME") + ONE,
    "conv_scale": lambda x: conv(x) * BY_CHANNEL,
    "conv_scale, of a bias": lambda x: ONE * (conv(x) + BY_CHANNEL) + ONE,
    "conv_scale, in groups": lambda x: F.conv2d(conv(x), DEPTHWISE, BIAS, groups=6) * BY_CHANNEL,
    "conv_transpose_shift": lambda x: deconv(x, BIAS) + BY_CHANNEL,
    "conv_transpose_scale": lambda x: deconv(x, BIAS) * BY_CHANNEL,
    "conv_transpose_batch_norm": lambda x: norm(deconv(x, BIAS)),
}


@pytest.mark.parametrize("rule", ABSORBED)
def test_a_convolution_absorbs_what_follows(rewritten, rule):
    model = rewritten(ABSORBED[rule])
    # The kernel of a transposed convolution leaves its bias to an addition.
    bias = ["add"] if "transpose" in rule else []
    assert len(arithmetic(model.before)) > len(bias) and arithmetic(model.after) == bias


BY_COLUMN, WIDER = weight(6), weight(2, 1, 6, 1, 1)


def with_its_sums(x):
    sums = conv(x)
    return sums, sums * BY_CHANNEL


@pytest.mark.parametrize(
    "function",
    [
        lambda x: conv(x) + BY_COLUMN,  # there are as many columns as channels
        lambda x: conv(x) * BY_COLUMN,
        lambda x: conv(x) + WIDER,
        lambda x: conv(x) * x.max(),
        lambda x: F.conv2d_transpose(x, HALVES, groups=2) * BY_CHANNEL,
        lambda x: norm(F.conv2d_transpose(x, HALVES, groups=2)),
        with_its_sums,
    ],
)
def test_what_a_convolution_cannot_absorb_stays(rewritten, function):
    assert arithmetic(rewritten(function).after)


@pytest.mark.parametrize(
    ("shape", "options", "moves"),
    [
        ([8, 4, 1, 1], {}, True),
        ([2, 4, 1, 1], {}, False),
        ([8, 4, 3, 3], {}, False),
        ([8, 4, 1, 1], {"padding": 1}, False),
        ([8, 4, 1, 1], {"stride": 2}, False),
        ([8, 2, 1, 1], {"groups": 2}, False),
    ],
)
def test_mean_before_pointwise_conv(rewritten, shape, options, moves):
    kernel, bias = weight(*shape), weight(shape[0])

    def excite(x):
        wide = F.conv2d(x, kernel, bias, **options)
        return wide * F.sigmoid(F.adaptive_avg_pool2d(wide, 1))

    assert op_counts(rewritten(excite).after)["conv"] == 1 + moves


def shuffle(a, b, groups=2):
    grouped = sculler.concat([a, b], 1).reshape([0, groups, 8 // groups, 3, 5])
    return grouped.transpose([0, 2, 1, 3, 4]).reshape([0, 8, 3, 5])


@pytest.mark.parametrize(
    ("function", "widths"),
    [
        (shuffle, [8]),
        (lambda a, b: tuple(part.exp() for part in shuffle(a, b).split([2, 6], 1)), [2, 6]),
        (lambda a, b: tuple(part.exp() for part in shuffle(a, b).split([3, 5], 1)), [8]),
        (lambda a, b: shuffle(a, b, groups=4), []),
        (lambda a, b: shuffle(a[:, :3], sculler.concat([a[:, 3:], b], 1)), []),
    ],
)
def test_channel_shuffle_and_its_parts(save, function, widths):  # noqa: F811
    model = save(function, [None, 4, 3, 5], [None, 4, 3, 5])
    model.check(normal(2, 4, 3, 5), normal(2, 4, 3, 5, seed=1))
    shuffles = [line for line in model.after.splitlines() if "= interleave_channels" in line]
    assert sorted(int(line.split(", ")[1]) for line in shuffles) == widths


def loop_body(text):
    """Of the innermost loop, whose lines are indented the most."""
    lines = [line for line in text.splitlines() if " = " in line]
    depth = max(len(line) - len(line.lstrip()) for line in lines)
    return op_counts("\n".join(line for line in lines if line.startswith(" " * depth)))


MATRIX = weight(4, 4)
COUNT = InputSpec([], "int64")


def attend(x, steps):
    state, step = sculler.zeros_like(x), sculler.zeros([], "int64")
    while step < steps:
        state = (state + (x @ MATRIX).sin()).tanh()
        step += 1
    return state


def nested(x, steps):
    state, outer = x, sculler.zeros([], "int64")
    while outer < steps:
        start, inner = state, sculler.zeros([], "int64")
        while inner < steps:
            state = (state + (x @ MATRIX).sin() * start.cos()).tanh()
            inner += 1
        outer += 1
    return state


@pytest.mark.parametrize("function", [attend, nested])
def test_what_a_loop_does_not_change_is_computed_once(save, function):  # noqa: F811
    model = save(function, [None, 4], COUNT)
    for rows, steps in [(2, 3), (5, 0), (1, 1)]:
        model.check(normal(rows, 4), sculler.to_tensor(steps))
    assert {"matmul", "sin", "tanh"} <= set(loop_body(model.before))
    assert {"matmul", "sin", "cos", "tanh"} & set(loop_body(model.after)) == {"tanh"}
    assert "sin" in op_counts(model.after.partition("= while")[0])
    assert model.explanation() == ["(float32[n0, 4], int64[]): compiled whole"]


def test_random_numbers_are_drawn_at_each_step(save):  # noqa: F811
    def draw(steps):
        last = before = sculler.zeros([8])
        step = sculler.zeros([], "int64")
        while step < steps:
            before, last = last, sculler.rand([8])
            step += 1
        return before, last

    before, last = save(draw, COUNT).predictor.run([sculler.to_tensor(2)])
    assert before.min() > 0 and (before != last).all()


def test_a_loop_that_never_starts_does_not_fail(save):  # noqa: F811
    def look_up(x, index):
        total, step = x[0], sculler.zeros([], "int64")
        while step < 3 - index.sum():
            total = total + x.gather(index).sum(0)
            step += 1
        return total

    model = save(look_up, [3, 4], InputSpec([1], "int64"))
    for index in (1, 99):
        model.check(normal(3, 4), sculler.to_tensor([index]))


WIDENING = weight(4, 6)


def test_a_product_of_flattened_rows_needs_no_reshape(rewritten):
    def function(x):
        pixels = x.transpose([0, 2, 3, 1]).sin()
        rows = F.linear(pixels.reshape([-1, 4]), WIDENING, BIAS)
        return F.gelu(rows.reshape([*pixels.shape[:-1], 6]))

    model = rewritten(function)
    assert op_counts(model.before)["reshape"] >= 2 and "reshape" not in op_counts(model.after)


def test_a_reshape_that_cuts_rows_stays_after_the_product(rewritten):
    model = rewritten(lambda x: F.linear(x.reshape([-1, 4]), WIDENING, BIAS).reshape([-1, 2, 3]))
    assert op_counts(model.after)["reshape"] == 2


@pytest.mark.parametrize(
    "settings", [{}, {"stride": [1, 2], "padding": [0, 3], "dilation": [1, 2], "groups": 2}]
)
def test_a_convolution_of_one_line_absorbs_its_norm(save, settings):  # noqa: F811
    kernel = weight(6, 4 // settings.get("groups", 1), 1, 3)

    def function(x):
        return norm(F.conv2d(x.unsqueeze(2), kernel, BIAS, **settings).squeeze(2))

    model = save(function, [None, 4, None])
    model.check(normal(2, 4, 9))
    assert not arithmetic(model.after) and "reshape" not in op_counts(model.after)


def test_a_line_that_is_padded_above_stays_an_image(save):  # noqa: F811
    model = save(lambda x: conv(x.unsqueeze(2)).squeeze(2), [None, 4, None])
    model.check(normal(2, 4, 9))
    assert op_counts(model.after)["reshape"] == 2


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("size", "padding", "convs"), [(1, 0, 2), (1, 1, 1), (3, 0, 1)])
def test_pointwise_conv_before_upsampling(save, mode, order, size, padding, convs):  # noqa: F811
    kernel = weight(6, 7, size, size)

    def function(small, other):
        parts = [F.interpolate(small, scale_factor=2, mode=mode), other][::order]
        return F.conv2d(sculler.concat(parts, 1), kernel, BIAS, padding=padding)

    model = save(function, [2, 4, 3, 5], [2, 3, 6, 10])
    model.check(normal(2, 4, 3, 5), normal(2, 3, 6, 10))
    assert op_counts(model.after)["conv"] == convs


@pytest.mark.parametrize(
    ("depth", "options", "is_product"),
    [
        (256, {}, True),
        (255, {}, False),
        (256, {"padding": 1}, False),
        (256, {"output_padding": 1}, False),
        (256, {"stride": 2}, False),
    ],
)
def test_a_deep_transposed_convolution_is_a_product(save, depth, options, is_product):  # noqa: F811
    kernel = weight(depth, 6, 2, 3) / depth
    model = save(
        lambda x: F.conv2d_transpose(x, kernel, BIAS, **{"stride": [2, 3], **options}),
        [None, depth, None, None],
    )
    model.check(normal(2, depth, 4, 5))
    assert op_counts(model.after)["linear"] == is_product


SQUARE, POINTWISE = weight(6, 6), weight(4, 4, 1, 1)


def channels_last_block(scale):
    def function(x):
        x = conv(x)
        y = F.linear(x.transpose([0, 2, 3, 1]), SQUARE, BIAS)
        return x + (y if scale is None else scale * y).transpose([0, 3, 1, 2])

    return function


def channels_first_block(x):
    x = F.layer_norm(x.transpose([0, 2, 3, 1]), [4])
    return x + F.conv2d(x.transpose([0, 3, 1, 2]), POINTWISE).transpose([0, 2, 3, 1])


@pytest.mark.parametrize(
    "function", [channels_last_block(None), channels_last_block(GAMMA), channels_first_block]
)
def test_a_residual_is_added_before_a_transpose(rewritten, function):
    steps = map(op_counts, rewritten(function).after.splitlines())
    assert [step for step in steps if step][-2:] == [{"add": 1}, {"transpose": 1}]


def by_head(x, axis):
    return x.repeat_interleave(3, axis)


def as_a_whole(x, axis):
    return x.tile([3 if each == axis else 1 for each in range(4)])


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(
    ("of_keys", "of_values", "copies"),
    [(by_head, by_head, 0), (as_a_whole, as_a_whole, 2), (by_head, as_a_whole, 2)],
)
def test_shared_heads_are_not_repeated(save, axis, of_keys, of_values, copies):  # noqa: F811
    def function(q, k, v):
        q, k, v = (t.transpose([0, 2, 1, 3]) if axis == 1 else t for t in (q, k, v))
        parts = q, of_keys(k, axis), of_values(v, axis)
        q, k, v = (t.transpose([0, 2, 1, 3]) if axis == 2 else t for t in parts)
        return F.softmax(sculler.matmul(q, k, transpose_y=True)) @ v

    shapes = [2, 5, 6, 8], [2, 7, 2, 8], [2, 7, 2, 4]
    model = save(function, *shapes)
    model.check(*(normal(*shape) for shape in shapes))
    assert op_counts(model.after)["attention"] == 1
    assert op_counts(model.after)["broadcast"] == copies
