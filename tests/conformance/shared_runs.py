"""The real models, each with its files and the inputs of several runs."""

import numpy as np

from model_inputs import image, normalized, ramp, text_lines
from shared_models import shared_folder, with_seeded_weights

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
