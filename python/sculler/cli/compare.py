"""`sculler compare`: run two models on the same inputs, and name the first layer that differs."""

import argparse

import numpy as np

from sculler import Tensor, _core
from sculler.cli import _models
from sculler.cli._divergence import Tolerance, Trace, Value, array_of, difference, is_same_program
from sculler.cli._failures import Failure, Kind
from sculler.cli._terminal import show, show_table, type_text


def _tolerance(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError("must be at least 0")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("a", metavar="A", help=_models.MODEL_HELP)
    parser.add_argument("b", metavar="B", help="another, in any format")
    _models.add_input_arguments(parser, can_make_up=True)
    parser.add_argument(
        "--rtol",
        type=_tolerance,
        default=1e-4,
        help="the difference allowed, as a share of a tensor's largest magnitude (%(default)s)",
    )
    parser.add_argument(
        "--atol", type=_tolerance, default=1e-6, help="the difference allowed besides (%(default)s)"
    )


def main(arguments: argparse.Namespace) -> int:
    """Print how far the outputs differ. It is a failure if the models diverge."""
    first, second = (
        _models.load_predictor(path, "", arguments.threads) for path in (arguments.a, arguments.b)
    )
    for what in ("inputs", "outputs"):
        counts = [len(getattr(predictor, what)) for predictor in (first, second)]
        if counts[0] != counts[1]:
            raise Failure(Kind.ARTIFACT, f"A has {counts[0]} {what}, and B has {counts[1]}")
    inputs = _models.completed_inputs(first, arguments)
    a, a_outputs = _trace(arguments.a, first, inputs)
    b, b_outputs = _trace(
        arguments.b, second, [inputs[i] for i in _order(second.inputs, first.inputs)]
    )
    b_outputs = [b_outputs[i] for i in _order(first.outputs, second.outputs)]

    tolerance = Tolerance(arguments.atol, arguments.rtol)
    outputs = list(zip(a_outputs, b_outputs, strict=True))
    show(f"Ran {len(a.values)} values of A and {len(b.values)} of B.")
    show_table("Outputs", [(x.name, _gap_text(x.array, y.array, tolerance)) for x, y in outputs])
    in_step = list(zip(a.values, b.values, strict=True)) if is_same_program(a, b) else []
    unequal = (pair for pair in in_step + outputs if not tolerance.agree(*(v.array for v in pair)))
    pair = next(unequal, None)
    is_hidden = pair is None  # if there is any divergence
    if is_hidden and not in_step and not any(tolerance.is_telling(x.array) for x, _ in outputs):
        pair = _hidden_divergence(a, b, tolerance)
    if pair is None:
        show()
        show("The models agree.")
        return 0
    culprit = pair[0]
    if not in_step and not is_hidden:
        x, y = a.first_unexplained(b, tolerance), b.first_unexplained(a, tolerance)
        pair = x or pair[0], y or pair[1]
        culprit = x or y or pair[0]
    x, y = pair
    show_table("First divergence", [("A", *_row(a, x)), ("B", *_row(b, y))])
    gap = _gap_text(x.array, y.array, tolerance)
    place = f"{culprit.op} ({culprit.name}) of {'A' if culprit is x else 'B'}"
    raise Failure(Kind.PARITY, f"the models first diverge at {place}: {gap}")


def _hidden_divergence(a: Trace, b: Trace, tolerance: Tolerance) -> tuple[Value, Value] | None:
    """Layers that differ under outputs that agree whatever precedes them, as a blank map does."""
    x, y = a.first_unexplained(b, tolerance), b.first_unexplained(a, tolerance)
    if x is None or y is None or x.array.shape != y.array.shape:
        return None
    return (x, y) if tolerance.is_telling(x.array) else None


def _order(wanted: list, given: list) -> list[int]:
    """For each port of `wanted`, its place in `given`: by name if they have the same names."""
    names = [name for name, _, _ in given]
    if sorted(set(names)) != sorted(name for name, _, _ in wanted):
        return list(range(len(wanted)))
    return [names.index(name) for name, _, _ in wanted]


def _trace(
    path: str, predictor: _core.Predictor, inputs: list[Tensor]
) -> tuple[Trace, list[Value]]:
    trace = Trace(path, (name for name, _, _ in predictor.inputs))
    results = _models.run(predictor, inputs, trace.observe)
    names = [name for name, _, _ in predictor.outputs]
    return trace, [Value("output", n, array_of(x)) for n, x in zip(names, results, strict=True)]


def _row(trace: Trace, value: Value) -> tuple[str, ...]:
    weights = ", ".join(trace.weights_of(value))
    kind = type_text(value.array.dtype, value.array.shape)
    return value.op, value.name, kind, f"reads {weights}" if weights else ""


def _gap_text(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> str:
    if a.shape != b.shape and not a.size == b.size == 1:
        return f"the shapes are {list(a.shape)} and {list(b.shape)}"
    return f"largest difference {difference(a, b):.3g}, of {tolerance.limit(a):.3g} allowed"
