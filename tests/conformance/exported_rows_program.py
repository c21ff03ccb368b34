"""Runs exported rows of the op table in Paddle's executor.

Usage: exported_rows_program.py REQUEST OUTPUT. The request maps names to a model's prefix and its
calls, each a list of arrays; the output maps them to the calls' results, or to an error's text.
Both are pickles, in which an array is its dtype, shape and bytes, as NumPy's versions differ.
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import paddle

from conformance.isolation import in_child


def results_of(prefix, calls):
    executor = paddle.static.Executor(paddle.CPUPlace())
    try:
        with paddle.static.scope_guard(paddle.static.Scope()):
            program, names, targets = paddle.static.load_inference_model(prefix, executor)
            results = []
            for call in calls:
                feeds = {
                    f"x{i}": np.frombuffer(content, dtype).reshape(shape)
                    for i, (dtype, shape, content) in enumerate(call)
                }
                outputs = executor.run(program, {name: feeds[name] for name in names}, targets)
                results.append([(x.dtype.name, x.shape, x.tobytes()) for x in outputs])
        return results
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-400:]}"


def outcomes_of(models):
    """A crash or a hang costs only the model that causes it."""
    try:
        return in_child(lambda: {name: results_of(*model) for name, model in models})
    except ChildProcessError as error:
        if len(models) == 1:
            return {models[0][0]: str(error)}
        return outcomes_of(models[: len(models) // 2]) | outcomes_of(models[len(models) // 2 :])


def main(request, output):
    warnings.simplefilter("ignore")
    paddle.enable_static()
    models, outcomes = list(pickle.loads(request.read_bytes()).items()), {}
    for start in range(0, len(models), 16):
        outcomes |= outcomes_of(models[start : start + 16])
    output.write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
