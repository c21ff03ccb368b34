"""Whether resident memory stays flat as a predictor meets thousands of input shapes.

As a script, it measures one model: memory.py NAME
"""

import argparse
import json
import subprocess
import sys

import numpy as np

from contender import environment_for
from inference import available
from inference_models import folder_of
from report import print_table
from worker import memory_bytes

FIRST, LAST = 1_000, 10_000
GROWTH_LIMIT = 0.05
# The batch sizes, heights and widths that are drawn from.
SIZES = {
    "ppocr-cls": (range(1, 4), range(16, 65), range(16, 129)),
    "ppocr-rec-french": (range(1, 5), [32], range(16, 401)),
    "ppocrv3-det": (range(1, 3), range(32, 193, 32), range(32, 257, 32)),
}


def measure(model: str) -> list[int]:
    """The number of distinct shapes, and the resident bytes after FIRST and LAST predictions."""
    from sculler import inference

    random = np.random.default_rng(0)
    batches, heights, widths = (random.choice(sizes, LAST) for sizes in SIZES[model])
    shapes = np.stack([batches, np.full(LAST, 3), heights, widths], 1)
    figures = [len(np.unique(shapes, axis=0))]
    values = random.uniform(-1, 1, shapes.prod(1).max()).astype(np.float32)
    predictor = inference.create_predictor(inference.Config(folder_of(model)))
    feed = predictor.get_input_handle(predictor.get_input_names()[0])
    fetch = predictor.get_output_handle(predictor.get_output_names()[0])
    for count, shape in enumerate(shapes, 1):
        feed.copy_from_cpu(values[: shape.prod()].reshape(shape))
        predictor.run()
        fetch.copy_to_cpu()
        if count in (FIRST, LAST):
            figures.append(memory_bytes("VmRSS"))
    return figures


def bench_memory(options: argparse.Namespace) -> None:
    rows = []
    for model in available([name for name in SIZES if name in options.models], options.threads):
        environment = environment_for("sculler", options.threads)
        reply = subprocess.check_output([sys.executable, __file__, model], env=environment)
        shapes, first, last = json.loads(reply)
        growth = last / first - 1
        outcome = f"{growth:.1%} ({'meets' if growth < GROWTH_LIMIT else 'MISSES'} under 5%)"
        rows.append([model, str(shapes), f"{first / 2**20:.1f}", f"{last / 2**20:.1f}", outcome])
    header = ["Resident MiB", "Shapes", f"After {FIRST:,} runs", f"After {LAST:,}", "Growth"]
    print_table(header, rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
