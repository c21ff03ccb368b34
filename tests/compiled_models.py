"""Saving a function as a model, and seeing what a predictor makes of it."""

import collections
import re

import numpy as np
import pytest

import sculler
from rewriting import assert_same
from sculler import inference
from sculler.static import InputSpec


def weight(*shape):
    values = np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype("float32")
    values.ravel()[1::3] *= -1
    return sculler.to_tensor(values)


class SavedFunction:
    """A function's predictor. `before` and `after` are the last graph, around the rewrites."""

    def __init__(self, function, specs, prefix, suffix, capfd):
        self._function, self._capfd = function, capfd
        specs = [each if isinstance(each, InputSpec) else InputSpec(each) for each in specs]
        sculler.jit.save(sculler.jit.to_static(function, specs), prefix)
        self.predictor = inference.create_predictor(inference.Config(f"{prefix}{suffix}"))

    def check(self, *inputs):
        """Compares it with the function's eager run."""
        actual = self.predictor.run(inputs)
        if graphs := re.split(r"# whole, after \w+\n", self._capfd.readouterr().err)[1:]:
            self.before, self.after = graphs[-2:]
        expected = self._function(*inputs)
        assert_same(actual, expected if isinstance(expected, tuple) else [expected], 2e-5)
        return actual

    def explanation(self):
        return self.predictor.explain().splitlines()


def op_counts(text):
    return collections.Counter(re.findall(r" = (\w+)\(", text))


@pytest.fixture(params=[".json", ".pdmodel"])
def save(request, tmp_path, capfd, monkeypatch):
    """`save(function, *specs)`, in each dialect. A spec may be the shape of a float32 input."""
    monkeypatch.setenv("SCULLER_PRINT_IR", "capture,fold_weights")
    monkeypatch.setenv("SCULLER_VERIFY_IR", "1")
    prefix = str(tmp_path / "model")
    return lambda function, *specs: SavedFunction(function, specs, prefix, request.param, capfd)
