"""Models that one framework saves give the same results in the other, before and after tuning."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

from processes import SCULLER, run

PROGRAM = Path(__file__).with_name("exported_models_program.py")

PEERS = {"on_paddle_2": ".pdmodel", "on_paddle": ".json"}
# Paddle 2.6.2 gives a loaded layer's weights no gradient, whoever saved it.
UNTUNED = {"on_paddle_2": ["/tuned/"], "on_paddle": []}


def check_records(folder, suffixes, left_out=()):
    saved, loaded = (np.load(folder / name) for name in ("saved.npz", "loaded.npz"))
    for key, expected in saved.items():
        if any(part in key for part in left_out):
            continue
        others = [key.replace("layer", suffix) for suffix in suffixes]
        for way in {key, *others}:
            np.testing.assert_allclose(
                loaded[way], expected, rtol=1e-5, atol=1e-5, strict=True, err_msg=way
            )


@pytest.mark.parametrize(
    ("peer", "suffixes"), [("on_paddle_2", [".pdmodel"]), ("on_paddle", [".json", ".pdmodel"])]
)
def test_ours_run_in_paddle(peer, suffixes, on_sculler, request, tmp_path):
    on_sculler(PROGRAM, "save", tmp_path)
    request.getfixturevalue(peer)(PROGRAM, "run", tmp_path, *suffixes, timeout=300)
    check_records(tmp_path, suffixes, UNTUNED[peer])


@pytest.mark.parametrize(("peer", "other"), list(itertools.permutations(PEERS)))
def test_paddles_run_here_and_convert(peer, other, on_sculler, request, tmp_path):
    request.getfixturevalue(peer)(PROGRAM, "save", tmp_path, timeout=300)
    on_sculler(PROGRAM, "run", tmp_path, PEERS[peer])
    check_records(tmp_path, [PEERS[peer]])

    converted = tmp_path / "converted"
    for name in ("convolutional", "transformer", "looping", "appending"):
        run(*SCULLER, "convert", tmp_path / name, converted / f"{name}{PEERS[other]}")
    shutil.copy(tmp_path / "saved.npz", converted)
    request.getfixturevalue(other)(PROGRAM, "run", converted, PEERS[other], timeout=300)
    check_records(converted, [PEERS[other]], UNTUNED[other])
