"""`inference.yml` as PaddleClas, PaddleX, PaddleOCR, PaddleDetection and PaddleSeg write it.

Every scalar is read as text, since YAML would make a boolean of the label "no".
"""

import dataclasses
import inspect
import math
import os
from collections.abc import Callable
from typing import Any

from sculler.cli._image_steps import Sample
from sculler.utils._foreign_files import SNIFFED_BYTES, explain_mismatch

FILE_NAMES = ("inference.yml", "inference.yaml", "infer_cfg.yml", "deploy.yaml")
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

_MAX_BYTES = 16 << 20
_NOTHING = ("", "~", "null", "None")
_OPENCV_INTERPOLATIONS = {"0": "nearest", "1": "bilinear", "2": "bicubic", "3": "area"}
_INTERPOLATIONS = _OPENCV_INTERPOLATIONS | {
    "4": "lanczos",
    "linear": "bilinear",
    "cubic": "bicubic",
}


@dataclasses.dataclass
class Normalization:
    """A step: (pixel * scale - mean) / std."""

    scale: float = 1 / 255
    mean: list[float] = dataclasses.field(default_factory=lambda: [0.0])
    std: list[float] = dataclasses.field(default_factory=lambda: [1.0])

    def __call__(self, sample: Sample) -> None:
        sample.normalize(self.scale, self.mean, self.std)


@dataclasses.dataclass
class Config:
    """How to prepare an image, and how to name the results."""

    steps: list[Callable[[Sample], None]] = dataclasses.field(default_factory=list)
    is_bgr: bool = False
    labels: list[str] | None = None
    label_file: str | None = None
    top: int = 5
    threshold: float = 0.5


def find_config(program_file: str) -> str | None:
    """The file beside a program, if there is one."""
    paths = (os.path.join(os.path.dirname(program_file), name) for name in FILE_NAMES)
    return next(filter(os.path.isfile, paths), None)


def read_config(path: str, *, with_steps: bool, has_free_width: bool) -> Config:
    """Raises for a step or an option that would change the input and that Sculler lacks."""
    import yaml

    if os.path.getsize(path) > _MAX_BYTES:
        raise ValueError(f"it has more than {_MAX_BYTES} bytes")
    with open(path, "rb") as stream:
        loaded = yaml.load(stream, yaml.BaseLoader)
        if not isinstance(loaded, dict):
            stream.seek(0)
            raise ValueError(explain_mismatch(stream.read(SNIFFED_BYTES), "a YAML mapping"))
    document = _mapping(loaded, "the file")
    config = Config()
    if with_steps:
        reader = _StepReader(config, has_free_width)
        for name, options in _named_steps(document):
            reader.read(name, options)
    _read_results(document, config, os.path.dirname(path))
    return config


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if value is None or value in _NOTHING:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a mapping")
    return {key: item for key, item in value.items() if item not in _NOTHING}


def _named_steps(document: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    entries = (
        _mapping(document.get("PreProcess"), "PreProcess").get("transform_ops")
        or _mapping(document.get("Deploy"), "Deploy").get("transforms")
        or document.get("Preprocess")
        or []
    )
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("its preprocessing must be a list of mappings")
    steps = []
    for entry in entries:
        if isinstance(entry.get("type"), str):
            options = _mapping(entry, "a step")
            steps.append((options.pop("type", ""), options))
        else:
            steps += [(name, _mapping(options, name)) for name, options in entry.items()]
    if "Deploy" in document:  # PaddleSeg's Resize gives the width first
        steps = [("ResizeSeg" if name == "Resize" else name, options) for name, options in steps]
    return steps


def _read_results(document: dict[str, Any], config: Config, folder: str) -> None:
    results = _mapping(document.get("PostProcess"), "PostProcess")
    options = document | results | _mapping(results.get("Topk"), "Topk")
    if not _text(results.get("name", "CTC")).startswith(("CTC", "DistillationCTC")):
        # Other decoders number their symbols otherwise, so reading them as CTC gives nonsense.
        options = {key: item for key, item in options.items() if "character_dict" not in key}
    labels = options.get("label_list") or options.get("character_dict")
    if labels and labels not in _NOTHING:
        if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
            raise ValueError("its labels must be a list of text")
        config.labels = labels
    if name := options.get("class_id_map_file") or options.get("character_dict_path"):
        # It is a path on the exporter's machine, and must not make us print just any file.
        beside = os.path.join(folder, os.path.basename(_text(name)))
        config.label_file = beside if os.path.isfile(beside) else None
    config.top = int(_text(options.get("topk", str(config.top))))
    config.threshold = number(options.get("draw_threshold", str(config.threshold)))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"a {type(value).__name__} stands where one value should")
    return value


def number(value: Any) -> float:
    """A number, or a quotient such as "1./255.", which Paddle's toolkits would evaluate."""
    dividend, slash, divisor = _text(value).partition("/")
    return float(dividend) / float(divisor) if slash else float(dividend)


def _numbers(value: Any, default: list[float]) -> list[float]:
    if value is None:
        return default
    return list(map(number, value if isinstance(value, list) else [value]))


def _sizes(value: Any, count: int = 2) -> list[int]:
    sizes = [int(_text(size)) for size in (value if isinstance(value, list) else [value] * count)]
    if len(sizes) != count or min(sizes) < 1:
        raise ValueError(f"it needs {count} positive sizes, not {sizes}")
    return sizes


def _size(value: Any) -> int:
    return _sizes(value, 1)[0]


def _flag(value: Any) -> bool:
    if _text(value).lower() not in ("true", "false", "yes", "no", "1", "0"):
        raise ValueError(f"{value!r} is neither true nor false")
    return value.lower() in ("true", "yes", "1")


class _StepReader:
    """A method per step, under the step's name, whose parameters are its options."""

    # They prepare labels for training, or order axes, which the model's input decides.
    _IDLE = ("KeepKeys", "ToCHWImage", "Permute", "TableBoxEncode", "ToBatch")

    def __init__(self, config: Config, has_free_width: bool) -> None:
        self._config = config
        self._add = config.steps.append
        self._has_free_width = has_free_width

    def read(self, name: str, options: dict[str, Any]) -> None:
        if name in self._IDLE or name.endswith("LabelEncode"):
            return
        method = getattr(self, name, None) if name[:1].isupper() else None
        if method is None:
            raise ValueError(f"Sculler lacks the step {name}; prepare an array, and give --input")
        try:
            inspect.signature(method).bind(**options)
            method(**options)
        except (TypeError, ValueError, ZeroDivisionError) as error:
            raise ValueError(f"the step {name}: {error}") from None

    def _resizing(self, how: Any, resize: Callable[[Sample], None], backend: Any = "cv2") -> None:
        interpolation = _INTERPOLATIONS.get(_text(how).lower(), how.lower())

        def step(sample: Sample) -> None:
            sample.interpolation, sample.uses_pillow = interpolation, backend == "pil"
            resize(sample)

        self._add(step)

    def DecodeImage(
        self,
        img_mode: Any = "RGB",
        to_rgb: Any = "true",
        channel_first: Any = None,
        backend: Any = None,
        to_np: Any = None,
    ) -> None:
        if img_mode not in ("RGB", "BGR"):
            raise ValueError("img_mode must be RGB or BGR")
        self._config.is_bgr = img_mode == "BGR" or not _flag(to_rgb)

    def ResizeImage(
        self,
        size: Any = None,
        resize_short: Any = None,
        interpolation: Any = "bilinear",
        backend: Any = "cv2",
        return_numpy: Any = None,
    ) -> None:
        if resize_short is not None:
            side = _size(resize_short)
            self._resizing(interpolation, lambda sample: sample.resize_short(side), backend)
        else:
            width, height = _sizes(size)
            self._resizing(interpolation, lambda sample: sample.resize(height, width), backend)

    def CropImage(self, size: Any) -> None:
        width, height = _sizes(size)
        self._add(lambda sample: sample.crop(height, width))

    def NormalizeImage(
        self,
        scale: Any = "1/255",
        mean: Any = None,
        std: Any = None,
        is_scale: Any = "true",
        norm_type: Any = "mean_std",
        order: Any = None,
        channel_num: Any = "3",
    ) -> None:
        if channel_num != "3" or norm_type not in ("mean_std", "none"):
            raise ValueError("channel_num must be 3, and norm_type mean_std or none")
        step = Normalization(number(scale) if _flag(is_scale) else 1)
        if norm_type == "mean_std":
            step.mean, step.std = _numbers(mean, IMAGENET_MEAN), _numbers(std, IMAGENET_STD)
        self._add(step)

    def Normalize(self, mean: Any = None, std: Any = None) -> None:
        self._add(Normalization(mean=_numbers(mean, [0.5]), std=_numbers(std, [0.5])))

    def Resize(self, target_size: Any, keep_ratio: Any = "true", interp: Any = "1") -> None:
        height, width = sides = _sizes(target_size)
        if not _flag(keep_ratio):
            return self._resizing(interp, lambda sample: sample.resize(height, width))

        def resize(sample: Sample) -> None:
            ratio = min(min(sides) / min(sample.size), max(sides) / max(sample.size))
            before = sample.scale
            sample.rescale(ratio)
            sample.scale = (before[0] * ratio, before[1] * ratio)  # whatever the rounding

        return self._resizing(interp, resize)

    def ResizeSeg(self, target_size: Any, keep_ratio: Any = "false", interp: Any = "1") -> None:
        self.Resize([str(side) for side in reversed(_sizes(target_size))], keep_ratio, interp)

    def PadStride(self, stride: Any = "0") -> None:
        step = max(int(_text(stride)), 1)

        def pad(sample: Sample) -> None:
            height, width = (math.ceil(side / step) * step for side in sample.size)
            sample.pad(height, width)

        self._add(pad)

    def Pad(self, size: Any, fill_value: Any = None) -> None:
        (height, width), fill = _sizes(size), _numbers(fill_value, [114])
        self._add(lambda sample: sample.pad(height, width, fill))

    def DetResizeForTest(
        self,
        image_shape: Any = None,
        resize_long: Any = None,
        limit_side_len: Any = "736",
        limit_type: Any = "min",
    ) -> None:
        if image_shape is not None:
            return self.Resize(image_shape, "false")
        if limit_type not in ("min", "max", "resize_long"):
            raise ValueError("limit_type must be min, max or resize_long")
        limit = _size(limit_side_len if resize_long is None else resize_long)

        def resize(sample: Sample) -> None:
            ratio = limit / max(sample.size)
            if resize_long is not None:
                sides = [max(math.ceil(int(side * ratio) / 128), 1) * 128 for side in sample.size]
            else:
                grown = max(limit / min(sample.size), 1)
                ratio = {"min": grown, "max": min(ratio, 1), "resize_long": ratio}[limit_type]
                sides = [max(round(int(side * ratio) / 32), 1) * 32 for side in sample.size]
            sample.resize(sides[0], sides[1])

        return self._resizing("bilinear", resize)

    def _text_line(self, image_shape: Any, can_widen: bool) -> None:
        _, height, width = _sizes(image_shape, 3)
        self._resizing("bilinear", lambda sample: sample.fit_line(height, width, can_widen))
        self.Normalize()
        self._add(lambda sample: sample.pad(height, max(width, sample.size[1])))

    def RecResizeImg(self, image_shape: Any, infer_mode: Any = None, eval_mode: Any = None) -> None:
        self._text_line(image_shape, self._has_free_width)

    def ClsResizeImg(self, image_shape: Any) -> None:
        self._text_line(image_shape, False)

    def ResizeTableImage(
        self, max_len: Any, resize_bboxes: Any = None, infer_mode: Any = None
    ) -> None:
        longest = _size(max_len)

        def resize(sample: Sample) -> None:
            height, width = (int(side * (longest / max(sample.size))) for side in sample.size)
            sample.resize(height, width)

        self._resizing("bilinear", resize)

    def PaddingTableImage(self, size: Any) -> None:
        self.Pad(size, "0")
