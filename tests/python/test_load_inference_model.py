"""`static.load_inference_model` and its parts."""

import os
from pathlib import Path

import numpy as np
import pytest

import sculler
from saved_models import assert_close, outputs_of, sample, saved  # noqa: F401
from sculler import static
from static_mode import static_mode  # noqa: F401


@pytest.fixture(scope="module")
def expected(saved):  # noqa: F811
    return {batch: outputs_of(saved[0], sample(batch)) for batch in (1, 3)}


@pytest.fixture
def prefix(saved):  # noqa: F811
    return saved[1]


def feeds(batch):
    return dict(zip(["image", "ids"], sample(batch), strict=True))


def in_folder(prefix, program, weights):
    folder, name = os.path.split(prefix)
    return folder, {"model_filename": name + program, "params_filename": name + weights}


def in_memory(prefix):
    program, weights = (static.load_from_file(prefix + end) for end in (".json", ".pdiparams"))
    return None, {"model_filename": program, "params_filename": weights}


@pytest.mark.parametrize(
    "form",
    [
        lambda prefix: (prefix, {}),
        lambda prefix: (Path(prefix).parent, {}),
        lambda prefix: in_folder(prefix, ".pdmodel", ".pdiparams"),
        lambda prefix: in_folder(prefix, "", ""),
        in_memory,
    ],
)
def test_forms(prefix, expected, form):
    path, options = form(prefix)
    executor = static.Executor()
    program, names, targets = static.load_inference_model(path, executor, **options)
    assert names == ["image", "ids"] and targets[1].shape == [-1, 4, -1, -1]
    assert not static.default_main_program().global_block().ops
    for batch, fetches in [(1, targets), (3, [x.name for x in targets])]:
        assert_close(executor.run(program, feeds(batch), fetches), expected[batch])


def test_an_inner_variable_by_its_name(prefix, expected):
    model = sculler._core.Model.load(prefix + ".pdmodel")
    (relu,) = (op for op in model.blocks()[0][1] if op[0] == "relu")
    name = model.variables()[relu[2][0][1][0]][0]
    program, _, _ = static.load_inference_model(prefix + ".pdmodel", static.Executor())
    image = {"image": sample(1)[0]}
    assert_close(static.Executor().run(program, image, [name]), expected[1][1:])


def test_each_scope_has_its_weights(prefix, expected):
    executor, scopes = static.Executor(), [static.Scope(), static.Scope()]
    for scope in scopes:
        with static.scope_guard(scope):
            program, _, targets = static.load_inference_model(prefix, executor)
    for weight in program.all_parameters():
        scopes[0].find_var(weight.name).get_tensor().set(np.zeros(weight.shape, "float32"))
    assert not executor.run(program, feeds(1), targets, scope=scopes[0])[0].any()
    assert_close(executor.run(program, feeds(1), targets, scope=scopes[1]), expected[1])


def test_training_on(prefix):
    executor = static.Executor()
    program, _, (scores, _) = static.load_inference_model(prefix, executor)
    with static.program_guard(program):
        loss = scores.square().mean()
        sculler.optimizer.SGD(0.5).minimize(loss)
    executor.run(static.default_startup_program())
    losses = [executor.run(program, feeds(3), [loss])[0] for _ in range(3)]
    assert losses[0] > losses[1] > losses[2]


def test_deserializing(prefix, expected):
    executor, options = static.Executor(), in_memory(prefix)[1]
    program = static.deserialize_program(options["model_filename"])
    with pytest.raises(RuntimeError, match="call deserialize_persistables"):
        executor.run(program, feeds(1), program.fetch_targets)
    static.deserialize_persistables(program, options["params_filename"], executor)
    assert_close(executor.run(program, feeds(1), program.fetch_targets), expected[1])


def test_swapped_arguments(prefix):
    with pytest.raises(TypeError, match="executor must be an Executor, not str"):
        static.load_inference_model(static.Executor(), prefix)
    with pytest.raises(TypeError, match="without a path, model_filename must be bytes, not str"):
        static.load_inference_model(None, static.Executor(), model_filename=prefix)
