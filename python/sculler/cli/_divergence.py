"""Finding the first value of one model's run that another model's run does not bear out."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from sculler import Tensor, _core


@dataclasses.dataclass
class Value:
    """What an operation gave."""

    op: str
    name: str
    array: np.ndarray

    def __post_init__(self) -> None:
        # Enough to tell most values apart without reading them whole.
        self.sample = self.array.flat[:: max(self.array.size // 61, 1)]


def array_of(tensor: Tensor) -> np.ndarray:
    """A copy, of a dtype that NumPy computes with."""
    return np.array((tensor.astype("float32") if tensor.element_size() == 2 else tensor).numpy())


@dataclasses.dataclass
class Tolerance:
    """Floats agree within `absolute` plus `relative` times the tensor's largest magnitude."""

    absolute: float
    relative: float

    def limit(self, array: np.ndarray) -> float:
        if array.dtype.kind not in "fc":
            return 0
        largest = np.abs(array).max(initial=0, where=np.isfinite(array))
        return self.absolute + self.relative * float(largest)

    def agree(self, a: np.ndarray, b: np.ndarray) -> bool:
        is_alike = a.shape == b.shape or a.size == b.size == 1  # old files' scalars have an axis
        return is_alike and difference(a, b) <= self.limit(a)

    def is_telling(self, array: np.ndarray) -> bool:
        """Whether it would not agree by chance, as sizes, flags and saturated values do."""
        if array.dtype.kind not in "fc" or array.size < 2:
            return False
        return difference(array, np.full_like(array, array.flat[0])) > self.limit(array)


def difference(a: np.ndarray, b: np.ndarray) -> float:
    """The largest, element by element. It is infinite where just one is NaN."""
    a, b = a.ravel(), b.ravel()
    unequal = (a != b) & ((a == a) | (b == b))
    with np.errstate(all="ignore"):
        wide = np.result_type(a, b, np.float64)
        gaps = np.abs(a[unequal].astype(wide) - b[unequal].astype(wide))
    if not np.issubdtype(np.result_type(a, b), np.inexact):
        gaps = np.maximum(gaps, 1)  # float64 cannot tell large integers apart
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))


def _reachable(starts: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    pending = list(starts)
    reached = set(pending)
    while pending:
        new = edges.get(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return reached


def _read_outline(path: str) -> tuple[list[str], set[str], "list[_core._OutlineBlock]"]:
    """The names of a model's values, those of its weights, and its blocks."""
    if _core.is_onnx_path(path):
        values, blocks = _core.OnnxModel.load(path).outline()
        return (
            [name for name, _ in values],
            {name for name, is_weight in values if is_weight},
            blocks,
        )

    def flat(slots: list[tuple[str, list[int]]]) -> list[int]:
        return [index for _, ids in slots for index in ids]

    model = _core.Model.load_program(path)
    blocks = [
        (
            arguments,
            [(op, flat(ins), flat(outs), inner, -1) for op, ins, outs, inner in ops],
            results,
        )
        for arguments, ops, results in model.blocks()
    ]
    return [name for name, _, _ in model.variables()], set(model.weight_names), blocks


class Trace:
    """The values of a run that depend on the inputs, in order, and what each was made from."""

    def __init__(self, path: str, inputs: Iterable[str]) -> None:
        self.values: list[Value] = []
        self.sources: dict[str, set[str]] = collections.defaultdict(set)
        self._names, self.weights, self._blocks = _read_outline(path)
        self._linked_functions: set[int] = set()
        self._link(0, set())
        users = collections.defaultdict(set)
        for name, sources in self.sources.items():
            for source in sources:
                users[source].add(name)
        self._varying = _reachable(inputs, users)

    def _named(self, ids: Iterable[int]) -> set[str]:
        return {self._names[index] for index in ids if index >= 0}

    def _link(self, block: int, conditions: set[str]) -> None:
        for type, inputs, outputs, inner, called in self._blocks[block][1]:
            if called >= 0:
                self._link_call(called, inputs, outputs, conditions)
                continue
            read = self._named(inputs)
            written = self._named(outputs) - self.weights
            if type == "array_write_":
                written |= self._named(inputs[:1])
            for child in inner:
                arguments, _, results = self._blocks[child]
                self._link(child, conditions | read)
                written |= self._named(arguments)
                read = read | self._named(results)
            for name in written:
                self.sources[name] |= read | conditions

    def _link_call(
        self, block: int, inputs: list[int], outputs: list[int], conditions: set[str]
    ) -> None:
        """The calls of a function share the names of its values."""
        arguments, _, results = self._blocks[block]
        for target, source in zip(arguments, inputs, strict=False):
            self.sources[self._names[target]] |= self._named([source])
        for target, source in zip(outputs, results, strict=False):
            for name in self._named([target]):
                self.sources[name] |= {self._names[source], *conditions}
        if block not in self._linked_functions:
            self._linked_functions.add(block)
            self._link(block, set())

    def observe(self, op: str, name: str, tensor: Tensor) -> None:
        """The predictor's observer."""
        if name in self._varying:
            self.values.append(Value(op, name, array_of(tensor)))

    def weights_of(self, value: Value) -> list[str]:
        """Those that its operation reads, directly or through operations on constants."""
        fixed = {
            name: sources for name, sources in self.sources.items() if name not in self._varying
        }
        return sorted(_reachable(self.sources[value.name], fixed) & self.weights)

    def first_unexplained(self, other: "Trace", tolerance: Tolerance) -> Value | None:
        """The first value that `other` lacks, and that leads to none that it has.

        Where the two compute a layer in different steps, the values inside it differ and the
        layer's result agrees.
        """
        by_size = collections.defaultdict(list)
        for value in other.values:
            by_size[value.array.size].append(value)
        lacking, agreeing = [], set()
        for value in self.values:
            limit = tolerance.limit(value.array)
            if not any(
                difference(value.sample, candidate.sample) <= limit
                and difference(value.array, candidate.array) <= limit
                for candidate in by_size[value.array.size]
            ):
                lacking.append(value)
            elif tolerance.is_telling(value.array):
                agreeing.add(value.name)
        explained = _reachable(agreeing - {value.name for value in lacking}, self.sources)
        unexplained = [value for value in lacking if value.name not in explained]
        # Sizes and indices take many forms between dialects, so floats speak first.
        floats = [value for value in unexplained if value.array.dtype.kind in "fc"]
        return next(iter(floats or unexplained), None)


def is_same_program(a: Trace, b: Trace) -> bool:
    """Whether both runs made the same steps, so that their values pair up in order."""
    return [value.op for value in a.values] == [value.op for value in b.values]
