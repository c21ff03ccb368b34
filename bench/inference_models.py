"""The models whose latency is measured, and the folders in which they are kept between runs."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import onnx_models

SHARED_MODELS = Path(__file__).parents[2] / "shared" / "models"
BATCH_AXIS = "batch"  # its name in an ONNX file that leaves it open


@dataclass(frozen=True)
class Model:
    input_shape: tuple[int, ...]
    shared: str = ""  # its program in SHARED_MODELS; without one, Paddle exports it
    is_seeded: bool = False  # the program comes without weights
    words: int = 0  # if the input holds token ids, the size of the vocabulary
    has_any_batch: bool = False  # its files leave the first axis open

    def input(self) -> np.ndarray:
        if self.words:
            return np.random.default_rng(0).integers(0, self.words, self.input_shape)
        return np.random.default_rng(0).uniform(-1, 1, self.input_shape).astype(np.float32)


_IMAGE = (1, 3, 224, 224)
# The OCR models' sizes are those that PaddleOCR feeds them, for a 640 x 640 page.
MODELS = {
    "fit-a-line": Model((1, 13), "fit-a-line/__model__"),
    "conv-bn-relu": Model(_IMAGE, "conv-bn-relu/conv_bn_relu.pdmodel"),
    "shufflenetv2": Model(_IMAGE, "shufflenetv2/model/__model__"),
    "ppocrv3-det": Model((1, 3, 640, 640), "ppocrv3-det/inference.pdmodel"),
    "ppocr-cls": Model((1, 3, 48, 192), "ppocr-cls/inference.pdmodel"),
    "ppocr-rec-french": Model((1, 3, 32, 320), "ppocr-rec-french/inference.pdmodel"),
    "ppocrv5-det": Model((1, 3, 640, 640), "pir-programs/ppocrv5_mobile_det.json", True),
    "ppocrv5-rec": Model((1, 3, 48, 320), "pir-programs/ppocrv5_mobile_rec.json", True),
    "slanet": Model((1, 3, 488, 488), "slanet-program-only/inference.pdmodel", True),
    "resnet50": Model(_IMAGE),
    "mobilenetv3": Model(_IMAGE),
    "vit-tiny": Model(_IMAGE),
    "convnext": Model(_IMAGE, has_any_batch=True),
    "unet": Model((1, 3, 128, 128), has_any_batch=True),
    "yolo": Model((1, 3, 640, 640), has_any_batch=True),
    "conformer": Model((1, 400, 80), has_any_batch=True),
    "llama": Model((1, 64), words=32000, has_any_batch=True),
}

# The real ONNX models, which the conformance tests check too.
ONNX_MODELS = {f"{name}.onnx": name for name in onnx_models.MODELS}


@dataclass(frozen=True)
class Quantized:
    source: str  # in onnx_models
    maker: str
    mode: str


# quantized.py makes them.
QUANTIZED_MODELS = {
    f"{model.source}.{model.maker}.{model.mode}.onnx": model
    for model in [
        Quantized("resnet50", "sculler", "static"),
        Quantized("resnet50", "onnxruntime", "static"),
        Quantized("distilbert-sst2", "sculler", "static"),
        Quantized("distilbert-sst2", "sculler", "dynamic"),
        Quantized("distilbert-sst2", "onnxruntime", "dynamic"),
        Quantized("distilgpt2", "sculler", "int8-weights"),
        Quantized("distilgpt2", "sculler", "int4-weights"),
    ]
}


def at_batch(name: str, batch: int) -> str:
    return name if batch == 1 else f"{name}@{batch}"


def split_batch(name: str) -> tuple[str, int]:
    """Undoes `at_batch`."""
    model, _, batch = name.partition("@")
    return model, int(batch or 1)


def model_named(name: str) -> Model:
    name, batch = split_batch(name)
    return replace(MODELS[name], input_shape=(batch, *MODELS[name].input_shape[1:]))


def is_onnx(name: str) -> bool:
    return split_batch(name)[0].endswith(".onnx")


def inputs_file_of(name: str) -> Path:
    """What every contender is fed for one of QUANTIZED_MODELS."""
    return onnx_file_of(name).with_suffix(".npz")


def inputs_of(name: str) -> list[np.ndarray]:
    if name in QUANTIZED_MODELS:
        with np.load(inputs_file_of(name)) as arrays:
            return list(arrays.values())
    if is_onnx(name):
        sample = onnx_models.input_sets(name.partition(".")[0])[0]
        return [array.repeat(split_batch(name)[1], axis=0) for array in sample.values()]
    return [model_named(name).input()]


def onnx_file_of(name: str) -> Path:
    """One of onnx_models is made the first time that it is wanted."""
    if name in QUANTIZED_MODELS:
        return folder_of("quantized") / name
    if is_onnx(name):
        return onnx_models.path_of(name.partition(".onnx")[0])
    return folder_of(name) / "inference.onnx"


def own_files_of(name: str) -> list[Path]:
    """The model in the format that it came in."""
    if is_onnx(name):
        return [onnx_file_of(name)]
    return [program_in(folder_of(name)), folder_of(name) / "inference.pdiparams"]


def weight_bytes_of(name: str) -> int:
    return own_files_of(name)[-1].stat().st_size


def folder_of(name: str) -> Path:
    """Holds inference.pdmodel or inference.json, inference.pdiparams and, if it converts, ONNX."""
    model, _ = split_batch(name)
    has_any_batch = model in MODELS and MODELS[model].has_any_batch
    return Path(os.environ["SCULLER_BENCH_MODELS"], model if has_any_batch else name)


def program_in(folder: Path) -> Path:
    legacy = folder / "inference.pdmodel"
    return legacy if legacy.exists() else folder / "inference.json"
