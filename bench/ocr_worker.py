"""PaddleOCR on one framework, in a process of its own, as in worker.py.

Usage: ocr_worker.py THREADS FRAMEWORK LINE [OPTION...]
"""

import importlib
import json
import os
import sys
from pathlib import Path

import ocr_pipeline


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # frameworks print
    threads, name, line, *options = sys.argv[1:]
    ocr_pipeline.borrow_packages(line)
    from worker import seconds_per_call

    if name == "sculler":
        importlib.import_module(name).activate()
    package = importlib.import_module("sculler" if name == "sculler" else "paddle")
    settings = {"enable_mkldnn": "onednn" in options, "cpu_threads": int(threads)}

    def read_all() -> list[list[str]]:
        return [[text for text, _, _ in read(Path(image))] for image in images]

    for request in sys.stdin:
        match json.loads(request):
            case ["prepare", models, images]:
                read = ocr_pipeline.reader(line, Path(models), **settings)
                reply: object = read_all()
            case ["time", duration]:
                read_all()  # or whoever takes a whole turn for one call would be timed cold
                reply = seconds_per_call(read_all, duration)
            case _:
                reply = f"{package.__name__.title()} {package.__version__}"
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
