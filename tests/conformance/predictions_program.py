"""Runs model files through `paddle.inference`, on whatever `import paddle` gives.

Usage: predictions_program.py REQUEST OUTPUT, both pickles. The request maps a name to the arguments
of a Config and the inputs of some runs. The output maps it to each run's outputs, by name.
"""

import pickle
import sys
from pathlib import Path

from paddle import inference


def predictions(paths, runs):
    config = inference.Config(*paths)
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)
    feeds = [predictor.get_input_handle(name) for name in predictor.get_input_names()]
    fetches = {name: predictor.get_output_handle(name) for name in predictor.get_output_names()}
    for inputs in runs:
        for feed, value in zip(feeds, inputs, strict=True):
            feed.copy_from_cpu(value)
        predictor.run()
        yield {name: fetch.copy_to_cpu() for name, fetch in fetches.items()}


def main(request, output):
    cases = pickle.loads(request.read_bytes())
    results = {name: list(predictions(*case)) for name, case in cases.items()}
    output.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
