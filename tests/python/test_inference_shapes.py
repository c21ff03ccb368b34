"""What a predictor compiles for which shapes, and what it leaves to run op by op."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import model_files as files
import sculler
from compiled_models import save, weight  # noqa: F401
from rewriting import assert_same, normal
from sculler import inference
from sculler.static import InputSpec

MATRIX = weight(4, 3)


def test_free_sizes_share_one_compilation(save):  # noqa: F811
    model = save(lambda x: (x @ MATRIX).tanh().sum(1), [None, None, 4])
    assert model.explanation() == []
    for rows in range(300):  # more shapes than are remembered
        model.check(normal(1 + rows % 3, rows, 4))
    assert model.explanation() == ["(float32[n0, n1, 4]): compiled whole"]


def test_threads_run_on_while_shapes_are_forgotten(save):  # noqa: F811
    predictor = save(lambda x: (x @ MATRIX).tanh(), [None, 4]).predictor
    inputs = [normal(rows, 4) for rows in range(1, 600)]
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda x: predictor.run([x])[0], inputs))
    assert_same(actual, [predictor.run([x])[0] for x in inputs])


def test_a_declared_size_is_only_a_hint(save):  # noqa: F811
    model = save(lambda x: x.exp(), [2, 4])
    for shape in [(2, 4), (2, 5), (2, 6), (3, 4), (2, 4)]:
        model.check(normal(*shape))
    types = [line.partition(":")[0] for line in model.explanation()]
    assert types == ["(float32[2, 4])", "(float32[2, n0])", "(float32[n0, 4])"]


def test_a_free_size_of_one_broadcasts(save):  # noqa: F811
    model = save(lambda a, b: (a + b).exp(), [None, 4], [None, 4])
    for rows in [(3, 3), (1, 3), (3, 1), (1, 1), (1, 5)]:
        model.check(*(normal(each, 4, seed=i) for i, each in enumerate(rows)))
    assert all(line.endswith("compiled whole") for line in model.explanation())
    with pytest.raises(ValueError, match=r"\[2, 4\].*\[3, 4\]"):
        model.predictor.run([normal(2, 4), normal(3, 4)])


def test_compilations_are_bounded(save):  # noqa: F811
    model = save(lambda x: x.exp(), [2] * 5)
    for sizes in np.ndindex(*[2] * 5):  # each mix of declared and other sizes
        model.check(normal(*(2 + size for size in sizes)))
    *compilations, rest = model.explanation()
    assert len(set(compilations)) == len(compilations) == 16
    assert rest == "some inputs ran op by op: no graph fits their shapes"


def test_earlier_shapes_change_no_bit(save):  # noqa: F811
    def run(*row_counts):
        model = save(lambda x: (x @ MATRIX).tanh().mean(0), [None, 4])
        return [model.check(normal(rows, 4))[0].numpy() for rows in row_counts][-1]

    np.testing.assert_array_equal(run(1, 700, 2, 37), run(37))


def test_a_program_that_can_be_compiled_in_part():
    """`jit.save` writes no such program, since it could not have captured it."""
    variables = [files.variable(name, [-1, -1]) for name in ("x", "a", "b", "y")]
    operations = [
        files.feed("x"),
        files.feed("axis", 1),
        files.operation("tanh", {"X": ["x"]}, {"Out": ["a"]}),
        files.operation("concat", {"X": ["a", "x"], "AxisTensor": ["axis"]}, {"Out": ["b"]}),
        files.operation("exp", {"X": ["b"]}, {"Out": ["y"]}),
        files.fetch("a"),
        files.fetch("y", 1),
    ]
    program = files.program_desc(([*variables, files.variable("axis", [1], "int32")], operations))
    config = inference.Config()
    config.set_model_buffer(program, len(program), b"", 0)
    predictor = inference.create_predictor(config)
    for axis, x in [(0, normal(2, 3)), (1, normal(2, 3)), (1, normal(4, 5))]:
        actual = predictor.run([x, np.array([axis], "int32")])
        assert_same(actual, [x.tanh(), sculler.concat([x.tanh(), x], axis).exp()], 1e-6)
    assert re.fullmatch(
        r"\(float32\[n0, n1\], int32\[1\]\): the first \d operations are compiled, and the rest "
        r"run op by op because of .*concat.*known only when the program runs\n",
        predictor.explain(),
    )


def test_sizes_that_depend_on_the_values(save):  # noqa: F811
    model = save(lambda x, limit: x[x > limit].exp(), [None], InputSpec([]))
    for limit in (0.0, 9.0, -9.0):
        model.check(normal(7), sculler.to_tensor(limit))
    assert model.explanation() == ["(float32[n0], float32[]): compiled whole"]
