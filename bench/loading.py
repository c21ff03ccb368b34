"""Images per second of a DataLoader on a folder of JPEGs, with ImageNet's training transforms."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from racing import agreeing, contenders_for, race
from report import print_table, verdict

TARGET_RATIO = 1.0
FILES, CLASSES = 64, 8
LINKS_PER_FILE = 16  # an epoch long enough that starting the workers is a small part of it
SIZES = [(500, 375), (375, 500), (500, 333), (400, 300)]
# Each framework's best counts. torchvision's "tensor" decodes and transforms without Pillow.
SETTINGS = [
    f"{framework} {backend} {workers}{memory}"
    for framework, backends, memory in [
        ("sculler", ["pil"], ""),
        ("torch", ["pil", "tensor"], " keep-memory"),
        ("paddle", ["pil", "cv2"], " keep-memory"),
    ]
    for backend in backends
    for workers in (2, 0)
]


def write_folder(root: Path) -> None:
    """Smooth colours under grain, which makes files of about the size of ImageNet's."""
    generator = np.random.default_rng(0)
    for number in range(FILES):
        width, height = SIZES[number % len(SIZES)]
        coarse = Image.fromarray(generator.integers(0, 256, (24, 32, 3), np.uint8))
        grain = generator.normal(0, 12, (height, width, 1))
        pixels = (np.asarray(coarse.resize((width, height))) + grain).clip(0, 255)
        path = root / str(number % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path, quality=90)
        for link in range(1, LINKS_PER_FILE):
            path.with_stem(f"{number}-{link}").hardlink_to(path)


def bench_loader(options: argparse.Namespace) -> None:
    with (
        tempfile.TemporaryDirectory() as root,
        contenders_for(SETTINGS, options, "loading_worker.py") as contenders,
    ):
        write_folder(Path(root))
        # The crops are random and the back ends resample differently, so only means are compared.
        times = race(agreeing(contenders, root, "torch", tolerance=0.02), options.rounds)
    images = FILES * LINKS_PER_FILE
    print_table(
        ["DataLoader on JPEGs", "Back end", "Workers", "Images per second"],
        [[*name.split()[:3], f"{images / seconds:.0f}"] for name, seconds in times.items()],
    )
    ours = min(times.pop(name) for name in SETTINGS if name.startswith("sculler"))
    print(f"loader: {verdict(min(times.values()) / ours, TARGET_RATIO)}\n")
