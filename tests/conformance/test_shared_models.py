"""The real models give real Paddle's outputs on the real images, at several input sizes."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from shared_runs import CASES, paths_of

PROGRAM = Path(__file__).with_name("predictions_program.py")
TOLERANCE = 1e-4  # and that share of the largest value, where that is below 1


@pytest.fixture(scope="module")
def outputs(tmp_path_factory, on_paddle, on_sculler):
    folder = tmp_path_factory.mktemp("predictions")
    cases = {name: (list(map(str, paths_of(name, folder))), CASES[name][2]()) for name in CASES}
    (folder / "request").write_bytes(pickle.dumps(cases))
    on_paddle(PROGRAM, folder / "request", folder / "paddle", timeout=500)
    on_sculler(PROGRAM, folder / "request", folder / "sculler", timeout=500)
    return [pickle.loads((folder / side).read_bytes()) for side in ("paddle", "sculler")]


@pytest.mark.parametrize("name", CASES)
def test_outputs(outputs, name):
    paddles, ours = (side[name] for side in outputs)
    errors = []
    for expected, actual in zip(paddles, ours, strict=True):
        assert list(actual) == list(expected)
        for key, value in expected.items():
            assert (actual[key].shape, actual[key].dtype) == (value.shape, value.dtype)
            errors.append(np.abs(actual[key] - value).max() / min(np.abs(value).max(), 1))
    print(f"{name}: {np.max(errors):.1e}")
    assert np.max(errors) <= TOLERANCE


@pytest.mark.parametrize("name", CASES)
def test_the_outputs_follow_the_inputs(outputs, name):
    """Or seeded weights could make any two runtimes agree."""
    firsts = [next(iter(run.values())) for run in outputs[0][name]]
    count = min(value.size for value in firsts)
    spread = np.ptp([value.ravel()[:count] for value in firsts], axis=0).max()
    assert spread > 10 * TOLERANCE * min(np.abs(firsts[0]).max(), 1)
