"""Small programs that real Paddle exports and runs, for test_operators.py to run on Sculler.

A file in operator_families/ lists a family's cases:

    from operator_cases import PIR, Cases, F, floats, legacy, paddle

    case = Cases()
    case("add", lambda x, y: x + y, floats(-2, 3), floats(3))
    case("silu", lambda x: F.silu(x), floats(-2, 3), only=PIR)
    case.legacy("add_at_axis", "elementwise_add", dict(X=floats(-2, 3, 4), Y=floats(3)), axis=1)

A negative size is declared as -1: floats(-2, 3) is data of shape [2, 3] for an input [-1, 3].
The function builds a static program. It may make layers, and returns a value or a list of them.
`paddle` and `F` exist only while it runs, so use them inside it.

As a program, this file exports cases: operator_cases.py FOLDER FAMILY/CASE ...
"""

import dataclasses
import functools
import importlib
import sys
import traceback
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

FAMILIES = Path(__file__).parent / "operator_families"
DESC = "desc"  # ProgramDesc, from Paddle 2.6
PIR = "pir"  # from Paddle 3


class Lazy:
    """A module that is imported at first use, since the tests' own process has no Paddle."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        return getattr(importlib.import_module(self._name), attribute)


paddle = Lazy("paddle")
F = Lazy("paddle.nn.functional")


@dataclasses.dataclass
class Input:
    declared: list
    draw: Callable  # from a NumPy generator
    lod: list | None = None  # sequence offsets, a list per level

    def with_lod(self, *levels):
        return dataclasses.replace(self, lod=list(levels))


def drawn(sizes, draw):
    shape = [abs(size) for size in sizes]
    return Input([max(size, -1) for size in sizes], lambda rng: np.asarray(draw(rng, shape)))


def floats(*sizes, low=-2.0, high=2.0, dtype="float32"):
    return drawn(sizes, lambda rng, shape: rng.uniform(low, high, shape).astype(dtype))


def integers(*sizes, low=0, high=10, dtype="int64"):
    return drawn(sizes, lambda rng, shape: rng.integers(low, high, shape).astype(dtype))


def bools(*sizes):
    return drawn(sizes, lambda rng, shape: rng.random(shape) < 0.5)


def given(values, dtype=None, free=()):
    """An input with these values, float32 or int64 by default. The `free` axes are declared -1."""
    array = np.asarray(values, dtype)
    if dtype is None and array.dtype == np.float64:
        array = array.astype("float32")
    return Input([-1 if i in free else n for i, n in enumerate(array.shape)], lambda rng: array)


def legacy(operator, inputs, outputs=None, **attributes):
    """Append an operator to a ProgramDesc as it is, for forms that no API exports any more.

    `inputs` maps slots to a variable or a list. `outputs` maps slots to a dtype or a list of them,
    and is `Out` in the first input's dtype by default. Returns the variables, in one list if there
    are several. A slot named with a leading underscore, such as `_XShape`, is not returned.
    """
    helper = paddle.base.layer_helper.LayerHelper(operator)
    outputs = outputs or {"Out": listed(next(iter(inputs.values())))[0].dtype}
    made = {
        slot: [helper.create_variable_for_type_inference(dtype) for dtype in listed(dtypes)]
        for slot, dtypes in outputs.items()
    }
    slots = {slot.lstrip("_"): variables for slot, variables in made.items()}
    helper.append_op(type=operator, inputs=inputs, outputs=slots, attrs=attributes)
    results = [variable for slot in made if slot[0] != "_" for variable in made[slot]]
    return results[0] if len(results) == 1 else results


def listed(value):
    return list(value) if isinstance(value, list | tuple) else [value]


@dataclasses.dataclass
class Case:
    function: Callable
    inputs: tuple
    only: str | None = None  # DESC or PIR
    tolerance: float = 1e-5  # relative and absolute
    compiles: bool = True  # False where the predictor has to run it op by op
    to_static: bool = False  # exported by jit.save, which converts Python's control flow

    @property
    def dialects(self):
        return [self.only] if self.only else [DESC, PIR]


class Cases(dict):
    def __call__(self, name, function, *inputs, **options):
        assert name not in self, f"two cases are named {name}"
        self[name] = Case(function, inputs, **options)

    def legacy(self, name, operator, inputs, outputs=None, options=None, **attributes):
        """A case of one `legacy` operator. `inputs` maps slots to an Input or a list of them."""

        def function(*variables):
            rest = iter(variables)
            slots = {slot: [next(rest) for _ in listed(held)] for slot, held in inputs.items()}
            return legacy(operator, slots, outputs, **attributes)

        flat = [each for held in inputs.values() for each in listed(held)]
        self(name, function, *flat, only=DESC, **(options or {}))


@functools.cache
def cases_of(family):
    return importlib.import_module(f"{FAMILIES.name}.{family}").case


def save_program(case, specs, prefix, executor):
    if case.to_static:
        paddle.disable_static()
        specs = [paddle.static.InputSpec(shape, dtype, name) for name, shape, dtype in specs]
        function = paddle.jit.to_static(case.function, input_spec=specs, full_graph=True)
        paddle.jit.save(function, prefix)
        paddle.enable_static()
        return
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        variables = [paddle.static.data(*spec) for spec in specs]
        results = listed(case.function(*variables))
        if startup.global_block().ops:
            executor.run(startup)
        paddle.static.save_inference_model(prefix, variables, results, executor, program=main)


def fed(array, lod):
    if lod is None:
        return array
    tensor = paddle.base.core.LoDTensor()
    tensor.set(array, paddle.CPUPlace())
    tensor.set_lod(lod)
    return tensor


def export(name, case, folder):
    """Write the model, and what Paddle computes once it has loaded the model again."""
    seed = zlib.crc32(name.encode())
    paddle.seed(seed)
    np.random.seed(seed)
    rng = np.random.default_rng(seed)
    arrays = {f"x{i}": each.draw(rng) for i, each in enumerate(case.inputs)}
    inputs = dict(zip(arrays, case.inputs, strict=True))
    specs = [
        (key, each.declared, arrays[key].dtype.name, *([len(each.lod)] if each.lod else []))
        for key, each in inputs.items()
    ]
    prefix = str(folder / "model")
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()):
        save_program(case, specs, prefix, executor)
        program, names, targets = paddle.static.load_inference_model(prefix, executor)
        feed = {key: fed(arrays[key], inputs[key].lod) for key in names}
        results = executor.run(program, feed, targets, return_numpy=False)
        arrays |= {f"y{i}": np.array(result) for i, result in enumerate(results)}
    np.savez(folder / "values.npz", **arrays)


def export_all(root, names):
    for name in names:
        family, key = name.split("/")
        folder = root / name
        folder.mkdir(parents=True, exist_ok=True)
        print(name, flush=True)  # names the culprit if Paddle crashes
        paddle.enable_static()
        try:
            export(name, cases_of(family)[key], folder)
        except Exception:
            (folder / "error.txt").write_text(traceback.format_exc())


if __name__ == "__main__":
    export_all(Path(sys.argv[1]), sys.argv[2:])
