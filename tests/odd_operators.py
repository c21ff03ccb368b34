"""Runs every Paddle operator on seeded operands and attributes, most of them wrong.

    odd_operators.py SEED ROUNDS [TYPE ...]

Each run must give a result or raise. It prints each type before trying it, to name one that
crashes, and at the end how many runs gave results.
"""

import random
import re
import sys
from pathlib import Path

import numpy as np

import operator_programs
from sculler import _core

SOURCES = Path(__file__).parents[1] / "src" / "formats" / "paddle" / "operators"
# Sizes are small or beyond any memory, so that nothing takes long.
INTEGERS = [0, 1, 1, 2, 2, 3, -1, -1, -2, 5, -7, 2**50, 2**63 - 1, -(2**63)]
FLOATS = [0.0, 0.5, 1.0, -1.0, 2.5, 1e30, -1e30]
WORDS = ["", "NCHW", "NHWC", "SAME", "max", "avg", "add", "ij,jk->ik", "...i,i", "relu", "1e999"]
OUTPUTS = ["Out", "Y", "Output", "Result", "out"]


def vocabularies():
    """By type, the names that its file quotes, which include all of its slots and attributes."""
    names = {}
    for path in sorted(SOURCES.glob("*.cc")):
        text = path.read_text()
        quoted = sorted(set(re.findall(r'"(\w+)"', text)))
        for word in re.findall(r'["|; ]([a-z_0-9]+)(?=["|(])', text):
            names.setdefault(word, []).extend(quoted)
    return {word: sorted(set(quoted)) for word, quoted in names.items()}


class Draws(random.Random):
    """Most operands of one run share a shape, so that some runs get past the first checks."""

    def start_run(self):
        self.usual_shape = self.shape()

    def shape(self):
        return [self.choice([0, 1, 1, 2, 2, 2, 3, 4]) for _ in range(self.randrange(6))]

    def array(self):
        shape = self.choice([self.usual_shape, self.usual_shape, self.shape(), [1], [2]])
        dtype = self.choice(["float32"] * 5 + ["int64", "int32", "bool"])
        values = [self.choice([0, 1, 1, 2, 3, -1]) for _ in range(np.prod(shape, dtype=int))]
        return np.array(values).astype(dtype).reshape(shape)

    def attribute(self):
        pool = self.choice([INTEGERS] * 5 + [FLOATS, [True, False], WORDS])
        if pool is WORDS or self.random() < 0.6:
            return self.choice(pool)
        return self.choices(pool, k=self.randrange(5))

    def some(self, names, share):
        return [name for name in names if self.random() < share]


def outcome(program, arrays, optimize):
    """The message of the error, or None."""
    try:
        operator_programs.run(program, arrays, optimize)
    except (ValueError, TypeError, IndexError, RuntimeError, MemoryError, OverflowError) as error:
        return str(error)
    return None


def try_operator(dialect, type, names, draws):
    """Supply or redraw what the errors ask for, a few times. Returns whether it ran at last."""
    draws.start_run()
    is_free, optimize = draws.random() < 0.5, draws.random() < 0.5
    inputs = {name: draws.array() for name in draws.some(filter(str.istitle, names), 0.15)}
    operands = [draws.array() for _ in range(draws.randrange(1, 6))]
    attributes = {name: draws.attribute() for name in draws.some(filter(str.islower, names), 0.2)}
    outputs = dict.fromkeys(OUTPUTS, ([-1], "float32"))
    for _ in range(8):
        if dialect == "pir":
            made = operator_programs.pir_operator(type, operands, attributes, is_free)
        else:
            made = operator_programs.desc_operator(type, inputs, outputs, attributes, is_free)
        if (message := outcome(*made, optimize)) is None:
            return True
        if slot := re.search(r"the input (\w+) is missing", message):
            inputs[slot[1]] = draws.array()
            operands.append(draws.array())
        elif name := re.search(r"the attribute (\w+)|(\w+) must be one number", message):
            attributes[name[1] or name[2]] = draws.attribute()
        else:
            break
    return False


def main(seed, rounds, *only):
    names = vocabularies()
    results = 0
    for dialect in ("program_desc", "pir"):
        for type in _core.supported_operators(dialect):
            if only and type not in only:
                continue
            print(dialect, type, flush=True)
            draws = Draws(f"{seed} {dialect} {type}")
            for _ in range(int(rounds)):
                results += try_operator(dialect, type, names.get(type, []), draws)
    print(results)


if __name__ == "__main__":
    main(*sys.argv[1:])
