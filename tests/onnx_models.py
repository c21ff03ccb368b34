"""The real ONNX models, each with two sets of inputs of different shapes.

A model is made the first time that it is wanted, by onnx_models_export.py, and then kept in the
folder $SCULLER_ONNX_MODELS. This module needs only NumPy, so any peer can import it.
"""

import os
import subprocess
from pathlib import Path

import numpy as np


def cache_names(layers):
    return [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE = 6, 12, 64
GPT2_CACHE = cache_names(GPT2_LAYERS)


def _normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _tokens(batch, length):
    return np.random.default_rng(0).integers(1000, 20000, (batch, length))


def _padding_mask(batch, length):
    """Each row is two places shorter than the last."""
    return (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)


def _text(batch, length):
    return {"input_ids": _tokens(batch, length), "attention_mask": _padding_mask(batch, length)}


def _typed_text(batch, length):
    return _text(batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def _continued_text(batch, length, past, layers=GPT2_LAYERS):
    shape = (batch, GPT2_HEADS, past, GPT2_HEAD_SIZE)
    return {
        "input_ids": _tokens(batch, length),
        "attention_mask": _padding_mask(batch, past + length),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        **{f"past.{name}": _normal(*shape, seed=i) for i, name in enumerate(cache_names(layers))},
    }


def _image(batch, height, width):
    return {"pixel_values": _normal(batch, 3, height, width)}


def _padded_image(batch, height, width):
    columns = _padding_mask(batch, width // 32).repeat(32, axis=1)
    return _image(batch, height, width) | {"pixel_mask": columns[:, None].repeat(height, axis=1)}


def _channels_last_image(batch, height, width):
    return {"image": _normal(batch, height, width, 3)}


def _speech(batch, length):
    features = 0.5 * _normal(batch, 80, 3000)
    return {"input_features": features, "decoder_input_ids": _tokens(batch, length)}


# What makes the inputs, and its two sets of sizes. The benchmark times the first.
MODELS = {
    "minilm": (_typed_text, (1, 128), (3, 17)),
    "resnet50": (_image, (1, 224, 224), (2, 160, 192)),
    "vit-b16": (_image, (1, 224, 224), (2, 224, 224)),
    "distilbert": (_text, (1, 128), (3, 17)),
    "distilgpt2": (_continued_text, (1, 1, 127), (2, 9, 0)),
    "whisper-tiny": (_speech, (1, 16), (2, 5)),
    "detr": (_padded_image, (1, 480, 640), (2, 224, 288)),
    "keras-cnn": (_channels_last_image, (1, 180, 180), (3, 97, 128)),
}
# With those that are there only to be quantized, or to run in a browser.
EVERY_MODEL = MODELS | {"distilbert-sst2": MODELS["distilbert"], "resnet18": MODELS["resnet50"]}


def inputs_at(name, *sizes):
    return EVERY_MODEL[name][0](*sizes)


def input_sets(name):
    """Two dicts of arrays, by input name and in the model's order."""
    return [inputs_at(name, *sizes) for sizes in EVERY_MODEL[name][1:]]


def _setting(variable):
    if not os.environ.get(variable):
        raise RuntimeError(f"set {variable}, or run `make conformance` or `make bench`")
    return Path(os.environ[variable]).expanduser()


def frontends_python():
    """A Python that has PyTorch, Keras, their exporters and OnnxSlim."""
    return _setting("SCULLER_FRONTENDS_PYTHON")


def path_of(name):
    path = _setting("SCULLER_ONNX_MODELS") / f"{name}.onnx"
    if not path.exists():
        export = subprocess.run(
            [
                frontends_python(),
                Path(__file__).with_name("onnx_models_export.py"),
                path.parent,
                name,
            ],
            env={key: value for key, value in os.environ.items() if key != "PYTHONPATH"},
            capture_output=True,
            text=True,
            check=False,
        )
        if export.returncode != 0:
            raise RuntimeError(f"{name} could not be made:\n{export.stderr[-2000:]}")
    return path
