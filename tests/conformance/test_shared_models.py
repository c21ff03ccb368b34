"""The real models give real Paddle's outputs on the real images, at several input sizes."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from model_inputs import image, normalized, ramp, text_lines
from shared_models import shared_folder, with_seeded_weights

PROGRAM = Path(__file__).with_name("predictions_program.py")
TOLERANCE = 1e-4  # and that share of the largest value, where that is below 1
IMAGES = ("tabby_cat.jpg", "stair_room.png", "product_label.jpg")


def pictures(order, *sizes):
    """A run for each (batch, height, width). Each starts with the next image."""
    return [
        [np.concatenate([normalized(image(IMAGES[(i + j) % 3]), *size, order) for j in range(n)])]
        for i, (n, *size) in enumerate(sizes)
    ]


def pages():
    return pictures("BGR", (2, 64, 96), (1, 192, 288), (1, 512, 480))


def tables():
    return pictures("BGR", (1, 160, 224), (2, 96, 96), (1, 488, 488))


def lines(height):
    batches = [text_lines(height, width) for width in (100, 192, 320)]
    return [[batches[0]], [batches[1][1:]], [batches[2]], [text_lines(height, 203, turn=180)]]


def numbers():
    return [[np.array(a), np.array(b)] for a, b in [(1, 5), (0, 5), (7, -2)]]


# The program, the weights and the runs. Seeded weights are None, and "" is no weights file.
# The int8 program is absent: on seeded weights its output does not follow its input.
CASES = {
    "fit-a-line": ("", "", lambda: [[ramp(n, 13)[::-1].copy()] for n in (1, 2, 33)]),
    "conv-bn-relu": (
        "conv_bn_relu.pdmodel",
        "conv_bn_relu.pdiparams",
        lambda: pictures("RGB", (4, 224, 224), (1, 37, 61)),
    ),
    "shufflenetv2": ("model", "", lambda: pictures("RGB", *[(n, 224, 224) for n in (1, 3, 2)])),
    "ppocrv3-det": ("inference.pdmodel", "inference.pdiparams", pages),
    "ppocr-cls": ("inference.pdmodel", "inference.pdiparams", lambda: lines(48) + lines(32)),
    "ppocr-rec-french": ("inference.pdmodel", "inference.pdiparams", lambda: lines(32)),
    "pir-programs ifelse": ("ifelse.json", "", numbers),
    "pir-programs detector": ("ppocrv5_mobile_det.json", None, pages),
    "pir-programs recogniser": ("ppocrv5_mobile_rec.json", None, lambda: lines(48)),
    "slanet-program-only pdmodel": ("inference.pdmodel", None, tables),
    "slanet-program-only json": ("inference.json", None, tables),
}


def paths_of(name, scratch):
    program, weights, _ = CASES[name]
    folder = shared_folder(name.split()[0])
    if weights is None:
        prefix = with_seeded_weights(folder / program, scratch / name)
        suffix = ".json" if program.endswith(".json") else ".pdmodel"
        return [prefix.with_suffix(suffix), prefix.with_suffix(".pdiparams")]
    if (folder / program).is_dir():
        return [folder / program]
    return [folder / program, weights and folder / weights]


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
