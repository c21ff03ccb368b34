"""PaddleOCR's pipeline, offline, on whatever `import paddle` gives. Tests and benchmarks share it.

Usage: ocr_pipeline.py LINE OUTPUT MODELS... -- IMAGE...

Each line of PaddleOCR, 2 and 3, has an environment that holds no framework. A process of Sculler's
or of Paddle's borrows its packages, so nothing is installed twice.
"""

import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

# The text, the confidence and the four corners of each line on a page.
Page = list[tuple[str, float, list[list[float]]]]
Reader = Callable[[Path], Page]

_DECODE = {"DecodeImage": {"img_mode": "BGR", "channel_first": False}}
_NORMALIZE = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "scale": 1 / 255}


def _copy_model(source: Path, target: Path, description: dict[str, Any]) -> None:
    target.mkdir(parents=True)
    for suffix in ("pdmodel", "json", "pdiparams"):
        if (source / f"inference.{suffix}").exists():
            shutil.copy(source / f"inference.{suffix}", target)
    (target / "inference.yml").write_text(json.dumps(description))  # JSON is YAML too


def write_detector(source: Path, models: Path, name: str = "PP-OCRv3_mobile_det") -> None:
    steps = [
        _DECODE,
        {"DetResizeForTest": {"resize_long": 960}},
        {"NormalizeImage": {**_NORMALIZE, "order": "hwc"}},
        {"ToCHWImage": None},
    ]
    description = {
        "Global": {"model_name": name},
        "PreProcess": {"transform_ops": steps},
        "PostProcess": {"name": "DBPostProcess"},
    }
    _copy_model(source, models / "det", description)


def write_recogniser(
    source: Path,
    models: Path,
    alphabet: Sequence[str],
    height: int = 32,
    name: str = "latin_PP-OCRv3_mobile_rec",
) -> None:
    steps = [_DECODE, {"RecResizeImg": {"image_shape": [3, height, 320]}}]
    description = {
        "Global": {"model_name": name},
        "PreProcess": {"transform_ops": steps},
        "PostProcess": {"name": "CTCLabelDecode", "character_dict": list(alphabet)},
    }
    _copy_model(source, models / "rec", description)
    (models / "rec" / "alphabet.txt").write_text("\n".join(alphabet) + "\n", "utf-8")


def write_models(
    models: Path, detector: Path, classifier: Path, recogniser: Path, dictionary: Path
) -> None:
    """The folders that both lines read, from exports of PaddleOCR 2.x."""
    write_detector(detector, models)
    write_recogniser(recogniser, models, dictionary.read_text("utf-8").splitlines())
    _copy_model(classifier, models / "cls", {})


def borrow_packages(line: str) -> None:
    """Must come before NumPy is imported, since PaddleOCR pins its version."""
    base = Path(os.environ[f"SCULLER_PADDLEOCR{line}_PYTHON"]).expanduser().parents[1]
    sys.path.insert(0, sysconfig.get_path("purelib", "venv", {"base": str(base)}))


def _reader_2(models: Path, settings: dict[str, Any]) -> Reader:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or it asks PyPI for its latest version
    from paddleocr import PaddleOCR

    ocr = PaddleOCR(
        **{f"{kind}_model_dir": str(models / kind) for kind in ("det", "cls", "rec")},
        rec_char_dict_path=str(models / "rec" / "alphabet.txt"),
        rec_image_shape="3, 32, 320",
        use_angle_cls=True,
        show_log=False,
        **settings,
    )
    return lambda image: [(*found, box) for box, found in ocr.ocr(str(image))[0] or []]


def _reader_3(models: Path, settings: dict[str, Any]) -> Reader:
    os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"
    os.environ["PADDLE_PDX_CACHE_HOME"] = str(models / "cache")
    from paddleocr import PaddleOCR

    for role, kind in (("text_detection", "det"), ("text_recognition", "rec")):
        description = json.loads((models / kind / "inference.yml").read_text())
        settings[f"{role}_model_name"] = description["Global"]["model_name"]
        settings[f"{role}_model_dir"] = str(models / kind)
    ocr = PaddleOCR(
        use_doc_orientation_classify=False,
        use_doc_unwarping=False,
        use_textline_orientation=False,
        **settings,
    )

    def read(image: Path) -> Page:
        (page,) = ocr.predict(str(image))
        boxes = [box.tolist() for box in page["rec_polys"]]
        return list(zip(page["rec_texts"], map(float, page["rec_scores"]), boxes, strict=True))

    return read


def reader(line: str, models: Path, **settings: Any) -> Reader:
    """`settings` go to PaddleOCR, such as `enable_mkldnn` and `cpu_threads`."""
    return {"2": _reader_2, "3": _reader_3}[line](models, settings)


def main(line: str, output: str, *paths: str) -> None:
    borrow_packages(line)
    import paddle

    folders, images = paths[: paths.index("--")], paths[paths.index("--") + 1 :]
    # With oneDNN, Paddle 3.3 fails on these models.
    settings = {"enable_mkldnn": False} if "sculler" not in sys.modules else {}
    readers = [reader(line, Path(folder), **settings) for folder in folders]
    pages = [[read(Path(image)) for image in images] for read in readers]
    Path(output).write_text(json.dumps({"framework": paddle.Tensor.__module__, "pages": pages}))


if __name__ == "__main__":
    main(*sys.argv[1:])
