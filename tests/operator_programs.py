"""Programs of one operator, for tests that have no Paddle to export them."""

import numpy as np

import model_files as files
import sculler
from sculler import _core

PIR_ELEMENTS = {"bool": "bool", "int32": "i32", "int64": "i64", "float32": "f32", "float64": "f64"}
# By Python's type: ProgramDesc's code for one value and for a list, and PIR's tag.
ATTRIBUTE_TYPES = {
    bool: (6, 7, "0.a_bool"),
    int: (9, 11, "0.a_i64"),
    float: (15, 12, "0.a_f64"),
    str: (2, 5, "0.a_str"),
}


def listed(value):
    return value if isinstance(value, list) else [value]


def declared_shape(array, is_free):
    return [-1] * array.ndim if is_free else list(array.shape)


def desc_attribute(name, value):
    values = listed(value)
    codes = ATTRIBUTE_TYPES[type(values[0]) if values else int]
    return files.attribute(name, codes[isinstance(value, list)], *values)


def pir_attribute(value):
    if isinstance(value, list):
        return files.tagged("0.a_array", [pir_attribute(each) for each in value])
    return files.tagged(ATTRIBUTE_TYPES[type(value)][2], value)


def desc_operator(type, inputs, outputs, attributes, is_free=False, fetched=1):
    """A ProgramDesc that returns its first `fetched` outputs, and the arrays to feed it.

    `inputs` maps slots to an array or a list of them, and `outputs` maps slots to the
    (shape, dtype) that the file declares. With `is_free` the inputs' sizes are declared as -1.
    """
    slots = {slot: [f"{slot}.{i}" for i in range(len(listed(inputs[slot])))] for slot in inputs}
    fed = [pair for slot in inputs for pair in zip(slots[slot], listed(inputs[slot]), strict=True)]
    variables = [files.variable(name, declared_shape(x, is_free), x.dtype.name) for name, x in fed]
    variables += [files.variable(slot, *declared) for slot, declared in outputs.items()]
    stored = [desc_attribute(*item) for item in attributes.items()]
    operations = [
        *(files.feed(name, column) for column, (name, _) in enumerate(fed)),
        files.operation(type, slots, {slot: [slot] for slot in outputs}, *stored),
        *map(files.fetch, outputs, range(fetched)),
    ]
    return files.program_desc((variables, operations)), [array for _, array in fed]


def pir_operator(type, operands, attributes, is_free=False):
    """The same in PIR, with one result. An operand that is None is omitted."""
    fed = {i + 1: array for i, array in enumerate(operands) if array is not None}
    operations = []
    for number, array in fed.items():
        declared = files.pir_type(declared_shape(array, is_free), PIR_ELEMENTS[array.dtype.name])
        name = pir_attribute(f"x{number}")
        operations.append(files.pir_operation("1.data", results={number: declared}, name=name))
    numbers = [i + 1 if i + 1 in fed else 0 for i in range(len(operands))]
    result = len(operands) + 1
    operation = files.pir_operation(f"1.{type}", numbers, {result: files.pir_type([-1])})
    operation["A"] = [{"N": name, "AT": pir_attribute(value)} for name, value in attributes.items()]
    return files.pir(*operations, operation, files.pir_fetch(result, "y")), list(fed.values())


def run(program, arrays, optimize=True):
    """The program's first output."""
    predictor = _core.Predictor.from_memory(program, b"", optimize=optimize)
    return np.asarray(predictor.run([sculler.to_tensor(array) for array in arrays])[0].numpy())
