"""Pages per second of the whole PaddleOCR pipeline, in both its lines, on Sculler and on Paddle."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from contender import Contender, WorkerError
from inference import available
from inference_models import SHARED_MODELS, folder_of
from ocr_pipeline import write_models
from racing import contenders_for, race
from report import print_table, verdict

TARGET_RATIO = 1.5
PARTS = ("ppocrv3-det", "ppocr-cls", "ppocr-rec-french")
PAGES = [str(SHARED_MODELS / "images" / name) for name in ("product_label.jpg", "stair_room.png")]
# The best of these counts. "paddle" is 3.3, and "paddle-inference" is 3.2.2.
PEERS = [
    "paddle {} onednn keep-memory",
    "paddle {} keep-memory",
    "paddle-inference {} onednn keep-memory",
    "paddle-inference {} keep-memory",
]


def reading_alike(contenders: Sequence[Contender], models: str) -> list[Contender]:
    """Sculler, which comes first, and the peers that run and read the same text."""
    ours, *peers = contenders
    expected, able = ours.ask("prepare", models, PAGES), []
    for peer in peers:
        try:
            if peer.ask("prepare", models, PAGES) == expected:
                able.append(peer)
            else:
                print(f"Left out of PaddleOCR, as it reads another text: {peer.name}\n")
        except WorkerError as failure:
            print(f"Left out of PaddleOCR, as it fails: {failure}\n")
    if not able or not all(expected):
        raise SystemExit("PaddleOCR: Sculler does not read the text that Paddle does")
    return [ours, *able]


def bench_ocr(options: argparse.Namespace) -> None:
    if not available(PARTS, options.threads) or "paddle" in options.skip:
        return
    rows = []
    with tempfile.TemporaryDirectory() as models:
        dictionary = SHARED_MODELS / PARTS[2] / "french_dict.txt"
        write_models(Path(models), *map(folder_of, PARTS), dictionary)
        for line in "23":
            names = [name.format(line) for name in ("sculler {}", *PEERS)]
            with contenders_for(names, options, "ocr_worker.py") as contenders:
                times = race(reading_alike(contenders, models), options.rounds)
            ours = times.pop(names[0])
            best = min(times, key=times.__getitem__)
            rates = [f"{len(PAGES) / seconds:.2f}" for seconds in (ours, times[best])]
            rows.append([f"{line}.x", *rates, best, verdict(times[best] / ours, TARGET_RATIO)])
    print_table(["PaddleOCR, pages per second", "Sculler", "Paddle", "Its setting", "Ratio"], rows)
