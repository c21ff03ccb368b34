"""Ops that call Python while a program runs."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import sculler
from sculler import _core
from sculler._arguments import check_choice
from sculler._core import Tensor, ops
from sculler.autograd import PyLayer
from sculler.framework.dtype import name_of
from sculler.framework.mode import in_dynamic_mode
from sculler.static._program import default_main_program, shown_shape
from sculler.static._scope import DenseTensor


class Callback:
    """A function that graphs call by number, for as long as this object lives."""

    _numbers = itertools.count()
    alive: ClassVar[weakref.WeakValueDictionary[int, Callback]] = weakref.WeakValueDictionary()

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self.function = function
        self.number = next(self._numbers)
        self.alive[self.number] = self


_of_converted_functions: list[Callback] = []


def call(number: int, inputs: list[Tensor]) -> Sequence[Tensor]:
    """What the op `host_call` runs."""
    callback = Callback.alive.get(number)
    if callback is None:
        raise ValueError(f"host_call: there is no callback {number}")
    return callback.function(*map(DenseTensor, inputs))


def _host_call(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    results: Sequence[tuple[Sequence[Any], _core.dtype]] = (),
) -> list[Tensor]:
    callback = Callback(function)
    if not in_dynamic_mode():
        default_main_program()._family.callbacks.append(callback)
    elif _core.is_capturing():
        _of_converted_functions.append(callback)
    return call_host(callback, inputs, results)


def call_host(
    callback: Callback,
    inputs: Sequence[Tensor],
    results: Sequence[tuple[Sequence[Any], _core.dtype]],
) -> list[Tensor]:
    """`results` has the shape, with -1 for an unknown size, and the dtype of each."""
    dtypes = [dtype.value for _, dtype in results]
    ranks = [len(shape) for shape, _ in results]
    sizes = [size for shape, _ in results for size in shape]
    return ops.host_call(list(inputs), callback.number, dtypes, ranks, sizes)[1:]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _converting(
    function: Callable[..., Any], likes: Sequence[Tensor], allows_none: bool
) -> Callable[..., list[Tensor]]:
    """`function`, with what it returns made into tensors."""
    dtypes = [like.dtype for like in likes]

    def run(*inputs: Tensor) -> list[Tensor]:
        # A backward function is also given, first, the tensors whose gradients it computes.
        owners, inputs = (
            (inputs[: len(dtypes)], inputs[len(dtypes) :]) if allows_none else ((), inputs)
        )
        returned = function(*inputs)
        values = [returned] if len(dtypes) == 1 and returned is None else _listed(returned)
        if len(values) != len(dtypes) and dtypes:
            name = getattr(function, "__name__", "the function")
            raise ValueError(f"py_func: {name} returned {len(values)} values, not {len(dtypes)}")
        return [
            sculler.zeros_like(owners[i])
            if value is None and owners
            else sculler.to_tensor(value, dtype)
            for i, (value, dtype) in enumerate(zip(values, dtypes, strict=False))
        ]

    return run


def py_func(
    func: Callable[..., Any],
    x: Tensor | Sequence[Tensor] | None,
    out: Tensor | Sequence[Tensor] | None,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Tensor | Sequence[Tensor] | None = None,
) -> Any:
    """At each run, call `func` on the values of `x`. Gives variables like `out` for its results.

    `backward_func` gets `x`, the results and their gradients, but for those that are to be
    skipped, and returns a gradient or None for each of `x`.
    """
    inputs, likes = _listed(x), _listed(out)
    if not callable(func) or not all(isinstance(each, Tensor) for each in inputs + likes):
        raise TypeError("py_func takes a function, and variables or lists of them")
    skipped = set(_listed(skip_vars_in_backward_input))
    if not skipped.issubset(inputs + likes):
        raise ValueError("py_func: a variable to skip must be one of x or out")

    def forward(*values: Tensor) -> list[Tensor]:
        specs = [(shown_shape(like), like.dtype) for like in likes]
        return _host_call(_converting(func, likes, False), values, specs)

    class Function(PyLayer):
        @staticmethod
        def forward(ctx: Any, *values: Tensor) -> list[Tensor]:
            results = forward(*values)
            ctx.save_for_backward(*values, *results)
            return results

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> list[Tensor | None]:
            assert backward_func is not None
            saved = ctx.saved_tensor()
            values = saved[: len(inputs)]
            given = [v for v, own in zip(saved, inputs + likes, strict=True) if own not in skipped]
            specs = [(value._sizes(), value.dtype) for value in values]
            function = _converting(backward_func, values, True)
            results = _host_call(function, [*values, *given, *grads], specs)
            return [each if each.dtype.is_floating_point else None for each in results]

    results = Function.apply(*inputs) if backward_func and likes else forward(*inputs)
    for like, result in zip(likes, results, strict=True):
        _take_over(like, result)
    return results[0] if isinstance(out, Tensor) else None if out is None else list(results)


def _take_over(placeholder: Tensor, result: Tensor) -> None:
    """Programs go on to use, or fetch by name, the variable that they passed as `out`."""
    if in_dynamic_mode() or placeholder.has_storage:
        return
    program = default_main_program()
    if "name" in vars(placeholder):
        result.name = placeholder.name
        program._feeds.pop(placeholder.name, None)
    _core.make_same_variable(placeholder, result)


def Print(
    input: Tensor,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Tensor:
    """A copy of `input`. The first `first_n` runs print `summarize` of its elements.

    `print_phase` chooses between the value ('forward'), its gradient ('backward') and both.
    """
    if not isinstance(input, Tensor):
        raise TypeError(f"Print takes a Variable, not {type(input).__name__}")
    phase = check_choice(
        "Print", "print_phase", print_phase.lower(), ("forward", "backward", "both")
    )

    def show(x: Tensor, name: str) -> None:
        runs = itertools.count()

        def write(value: Tensor) -> list[Tensor]:
            if 0 < first_n <= next(runs):
                return []
            elements = value.flatten()[: summarize if summarize >= 0 else None].tolist()
            text = " ".join(f"{e:f}" if isinstance(e, float) else str(e) for e in elements)
            lines = [
                (print_tensor_name, f"Variable: {name}"),
                (message, f"  - message: {message}"),
                (print_tensor_lod, "  - lod: {}"),
                (True, f"  - place: {value.place}"),
                (print_tensor_shape, f"  - shape: {list(value.shape)}"),
                (print_tensor_layout, "  - layout: NCHW"),
                (print_tensor_type, f"  - dtype: {name_of(value.dtype)}"),
                (True, f"  - data: [{text}]"),
            ]
            print(*(line for is_shown, line in lines if is_shown), sep="\n", flush=True)
            return []

        _host_call(write, [x])

    class ShowGradient(PyLayer):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return ops.clone(x)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Tensor:
            show(grad, f"{name}@GRAD")
            return grad

    name = input.name
    if phase != "backward":
        show(input, name)
    in_control_flow = _core.is_capturing() and _core.is_inside_control_flow()
    return ops.clone(input) if phase == "forward" or in_control_flow else ShowGradient.apply(input)
