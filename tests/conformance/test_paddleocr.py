"""The `paddleocr` package, unchanged, reads on Sculler what it reads on real Paddle."""

import json
import os
import runpy
import sys

import numpy as np
import pytest

from processes import TESTS, run
from shared_models import shared_folder, with_seeded_weights

PIPELINE = TESTS.parent / "bench" / "ocr_pipeline.py"
pipeline = runpy.run_path(str(PIPELINE))
V5_CLASSES = 18385  # the blank, the alphabet and the space


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Trained models; PP-OCRv5's programs; and its recogniser after the trained detector."""
    root = tmp_path_factory.mktemp("文字 识别")
    det, cls, rec = map(shared_folder, ["ppocrv3-det", "ppocr-cls", "ppocr-rec-french"])
    pipeline["write_models"](root / "trained", det, cls, rec, rec / "french_dict.txt")
    for kind in ("det", "rec"):
        program = shared_folder("pir-programs") / f"ppocrv5_mobile_{kind}.json"
        with_seeded_weights(program, root / kind)
    pipeline["write_detector"](root / "det", root / "v5", "PP-OCRv5_mobile_det")
    pipeline["write_detector"](det, root / "mixed")
    alphabet = [chr(0x4E00 + i) for i in range(V5_CLASSES - 2)]
    for name in ("v5", "mixed"):
        pipeline["write_recogniser"](root / "rec", root / name, alphabet, 48, "PP-OCRv5_mobile_rec")
    return root


@pytest.fixture
def read_on_both(folders, on_paddle, on_sculler, tmp_path):
    """Checks that the two agree, and gives the text by folder, page and line."""

    def read(line, models, images):
        paths = [*(folders / name for name in models), "--"]
        paths += [shared_folder("images") / name for name in images]
        sides = []
        for framework, on_it in {"paddle": on_paddle, "sculler": on_sculler}.items():
            on_it(PIPELINE, line, tmp_path / framework, *paths, timeout=400)
            result = json.loads((tmp_path / framework).read_text())
            assert result["framework"].startswith(framework)
            sides.append(result["pages"])
        texts = [[[[text for text, _, _ in page] for page in each] for each in s] for s in sides]
        assert texts[1] == texts[0]
        paddles, ours = ([found for each in s for page in each for found in page] for s in sides)
        for (_, score, box), (_, our_score, our_box) in zip(paddles, ours, strict=True):
            assert our_score == pytest.approx(score, rel=1e-3)
            np.testing.assert_allclose(our_box, box, atol=1)
        return texts[1]

    return read


@pytest.mark.parametrize("line", "23")
def test_no_real_paddle_is_within_reach(line):
    probe = "import importlib.util as u; s = u.find_spec('paddle'); print(s and s.origin)"
    for python in (os.environ[f"SCULLER_PADDLEOCR{line}_PYTHON"], sys.executable):
        origin = run(python, "-c", probe).stdout.strip()
        assert origin == "None" or "_alias" in origin


@pytest.mark.parametrize("line", "23")
def test_the_text_is_paddles(read_on_both, line):
    ((sign, label),) = read_on_both(line, ["trained"], ["stair_room.png", "product_label.jpg"])
    assert {"STAIRROOM", "K3-F3-B"} <= {text.replace(" ", "") for text in sign}
    assert len(label) >= 3


def test_the_programs_of_pp_ocr_v5(read_on_both):
    _, (sign,) = read_on_both("3", ["v5", "mixed"], ["stair_room.png"])
    assert len(sign) == 3 and all(sign)
