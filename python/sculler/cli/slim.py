"""`sculler slim`: OnnxSlim's command line. It runs without the tensor API; see `sculler`."""

import argparse

from sculler import _core
from sculler.onnx._slim import ModelCheckError, slim
from sculler.onnx._slim_words import PORT_DTYPES, PRECISIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.usage = "%(prog)s IN [OUT] [options]\n       %(prog)s --inspect MODEL [MODEL ...]"
    parser.add_argument(
        "models",
        nargs="+",
        metavar="IN [OUT]",
        help="an ONNX file, or a Paddle program's file, prefix or folder; OUT may be IN, and "
        "without it nothing is written",
    )

    def add_words(flag: str, metavar: str, help: str) -> None:
        parser.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=help)

    def add_switch(flag: str, help: str) -> None:
        parser.add_argument(flag, action="store_true", help=help)

    add_words("--input-shapes", "NAME:SHAPE", "such as x:1,3,224,224; -1 leaves a size free")
    add_words("--inputs", "NAME[:DTYPE]", f"start at these values; {', '.join(PORT_DTYPES)}")
    add_words("--outputs", "NAME[:DTYPE]", "end at these values")
    parser.add_argument("--dtype", choices=list(PRECISIONS), help="convert the whole model")
    add_switch("--no-shape-infer", "use only the types of the inputs and the constants")
    add_words("--skip-optimizations", "NAME", ", ".join(_core.slim_optimization_names()))
    add_words("--skip-fusion-patterns", "NAME", ", ".join(_core.slim_pattern_names()))
    parser.add_argument("--size-threshold", type=int, metavar="BYTES", help="fold nothing larger")
    add_switch("--save-as-external-data", "put the weights in OUT.data, as happens above 2 GB")
    add_switch("--model-check", "run both models, and fail if they differ")
    add_words("--model-check-inputs", "NAME:SHAPE", "or NAME:FILE.npy; inputs for the check")
    add_switch("--inspect", "only print the table, with a column for each model")
    add_switch("--dump-to-disk", "with --inspect: list the nodes in MODEL_model_info.csv")
    add_switch("--verbose", "list each rewrite")
    parser.add_argument("-v", "--version", action="version", version=f"sculler {_core.__version__}")


def main(arguments: argparse.Namespace) -> int:
    """Write the whole model, or nothing."""
    options = vars(arguments).copy()
    models, parser, _ = options.pop("models"), options.pop("parser"), options.pop("main")
    if len(models) > 2 and not arguments.inspect:
        parser.error("only --inspect takes more than IN and OUT")
    try:
        slim(*([models] if arguments.inspect else models), **options)
    except (ModelCheckError, NotImplementedError, ValueError) as error:
        from sculler.cli._failures import Failure, Kind, stage

        if isinstance(error, ModelCheckError):
            raise Failure(Kind.PARITY, str(error)) from None
        with stage(Kind.IMPORT if isinstance(error, NotImplementedError) else Kind.PATH):
            raise
    return 0
