"""Exports the models of model_families.py with real Paddle, and runs the exports.

Usage: model_families_program.py FOLDER OUTPUT. Each model gets a folder in FOLDER. OUTPUT is a
pickle that maps its name to the inputs and the outputs of each run, both by name.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.static import InputSpec

from conformance import model_families
from conformance.predictions_program import predictions

SIZES = [(1, 32, 32), (2, 48, 64)]  # of a batch


def seed_weights(model, rng):
    """Also where Paddle starts at 0 or 1, which would hide a bias or a scale that is ignored."""
    for parameter in model.parameters():
        shape = parameter.shape
        if len(shape) == 1:
            values = parameter.numpy() + rng.normal(0, 0.1, shape)
        else:
            fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
            values = rng.normal(0, fan_in**-0.5, shape)
        parameter.set_value(values.astype("float32"))


def draw_inputs(rng, batch, height, width):
    tokens = rng.integers(1, model_families.VOCABULARY, (batch, width // 4))
    tokens[1:, 9:] = 0  # padding
    return {
        "image": rng.standard_normal((batch, 3, height, width), "float32"),
        "im_shape": np.tile(np.float32([height, width]), (batch, 1)),
        "input_ids": tokens,
        "token_type_ids": rng.integers(0, 2, tokens.shape),
    }


def export(model, prefix):
    rng = np.random.default_rng(0)
    model.eval()
    seed_weights(model, rng)
    drawn = [draw_inputs(rng, *size) for size in SIZES]
    runs = [{name: inputs[name] for name in model.inputs} for inputs in drawn]
    specs = []
    for name in model.inputs:
        first, second = (run[name] for run in runs)
        shape = [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)]
        specs.append(InputSpec(shape, first.dtype.name, name))
    paddle.jit.save(paddle.jit.to_static(model, input_spec=specs, full_graph=True), prefix)
    return runs


def outputs_of(prefix, runs):
    suffix = ".pdmodel" if paddle.__version__ < "3" else ".json"
    paths = prefix + suffix, prefix + ".pdiparams"
    return predictions(paths, [list(run.values()) for run in runs])


def main(folder, output):
    results = {}
    for kind in model_families.MODELS:
        prefix = str(folder / kind.__name__ / "model")
        runs = export(kind(), prefix)
        results[kind.__name__] = list(zip(runs, outputs_of(prefix, runs), strict=True))
    output.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
