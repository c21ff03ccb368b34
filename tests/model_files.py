"""Paddle's model files, built from the formats' description and apart from Sculler's writers.

Run with a folder, it writes the fuzzers' seeds there.
"""

import json
import struct
import sys
from pathlib import Path

import numpy as np

ELEMENT_CODES = {
    "bool": 0, "int16": 1, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6,
    "uint8": 20, "int8": 21, "uint16": 22, "complex64": 23, "complex128": 24,
}  # fmt: skip


def varint(number):
    number %= 2**64
    data = bytearray()
    while number >= 0x80:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])


def field(number, *values):
    """A protobuf field, once for each value."""
    data = b""
    for value in values:
        if isinstance(value, int):
            data += varint(number * 8) + varint(value)
        elif isinstance(value, np.float32):
            data += varint(number * 8 + 5) + value.tobytes()
        elif isinstance(value, float):
            data += varint(number * 8 + 1) + struct.pack("<d", value)
        else:
            content = value.encode() if isinstance(value, str) else value
            data += varint(number * 8 + 2) + varint(len(content)) + content
    return data


def tensor_description(shape, dtype="float32"):
    return field(1, ELEMENT_CODES.get(dtype, dtype)) + field(2, *shape)


def record_header(shape, dtype="float32", lod=()):
    levels = b"".join(struct.pack(f"<{len(level) + 1}Q", 8 * len(level), *level) for level in lod)
    description = tensor_description(shape, dtype)
    sizes = struct.pack("<IQ", 0, len(lod)) + levels + struct.pack("<Ii", 0, len(description))
    return sizes + description


def record(array, lod=()):
    return record_header(array.shape, array.dtype.name, lod) + array.tobytes()


def variable(name, shape=(), dtype="float32", persistable=False, kind=7, lod_level=0):
    dense = field(1, tensor_description(shape, dtype)) + (field(2, lod_level) if lod_level else b"")
    holds = {7: field(3, dense), 13: field(4, dense)}.get(kind, b"")
    return field(1, name) + field(2, field(1, kind) + holds) + field(3, persistable)


def attribute(name, code, *values):
    number = [3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21][code]
    return field(1, name) + field(2, code) + field(number, *values)


def operation(type, inputs, outputs, *attributes):
    def slots(given):
        return [field(1, slot) + field(2, *names) for slot, names in given.items()]

    wires = field(1, *slots(inputs)) + field(2, *slots(outputs))
    return wires + field(3, type) + field(4, *attributes)


def feed(name, column=0):
    return operation("feed", {"X": ["feed"]}, {"Out": [name]}, attribute("col", 0, column))


def fetch(name, column=0):
    return operation("fetch", {"X": [name]}, {"Out": ["fetch"]}, attribute("col", 0, column))


def program_desc(*blocks):
    """Each block is a list of variables and a list of operations."""
    holders = [variable("feed", kind=9, persistable=True)]
    holders.append(variable("fetch", kind=10, persistable=True))
    data = b""
    for index, (variables, operations) in enumerate(blocks):
        declared = field(3, *([] if index else holders), *variables)
        data += field(1, field(1, index) + field(2, index - 1) + declared + field(4, *operations))
    return data + field(4, field(1, 2006002))


def dense_program(weight="w", bias="b", output="y", activation="relu", inputs=3):
    """y = activation(x @ w + b), as ProgramDesc."""
    variables = [variable("x", [-1, inputs]), variable(weight, [inputs, 2], persistable=True)]
    variables += [variable(bias, [2], persistable=True)]
    variables += [variable(name, [-1, 2]) for name in ("product", "sum", output)]
    operations = [
        feed("x"),
        operation("matmul_v2", {"X": ["x"], "Y": [weight]}, {"Out": ["product"]}),
        operation("elementwise_add", {"X": ["product"], "Y": [bias]}, {"Out": ["sum"]}),
        operation(activation, {"X": ["sum"]}, {"Out": [output]}),
        fetch(output),
    ]
    return program_desc((variables, operations))


WEIGHT = np.arange(6, dtype="float32").reshape(3, 2) - 2
BIAS = np.array([0.5, -0.25], "float32")
DENSE_WEIGHTS = record(BIAS) + record(WEIGHT)


def pir_type(shape, element="f32"):
    return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, list(shape), "NCHW", [], 0]}


def tagged(tag, value):
    return {"#": tag, "D": value}


def pir_operation(tag, operands=(), results=None, regions=(), **attributes):
    """`results` maps values' numbers to their types."""
    results = results or {}
    flags = tagged("0.a_array", [tagged("0.a_bool", True)] * len(results))
    return {
        "#": tag,
        "A": [{"AT": value, "N": name} for name, value in attributes.items()],
        "I": [{"%": number} for number in operands],
        "O": [{"%": number, "TT": type} for number, type in results.items()],
        "OA": [{"AT": flags, "N": "stop_gradient"}] if results else [],
        **({"regions": list(regions)} if regions else {}),
    }


def pir_weight(number, name, shape):
    result = {"%": number, "TT": pir_type(shape)}
    return {"#": "p", "A": [0, 1, 1, name], "DA": [], "O": result, "OA": [1, 0, 1], "QA": []}


def pir_input(number, name, shape):
    return pir_operation(
        "1.data",
        results={number: pir_type(shape)},
        name=tagged("0.a_str", name),
        shape=tagged("1.a_intarray", shape),
        dtype=tagged("1.a_dtype", "float32"),
        place=tagged("1.a_place", [0, 0, ""]),
    )


def pir_fetch(number, name, column=0):
    return pir_operation(
        "1.fetch", [number], name=tagged("0.a_str", name), col=tagged("0.a_i32", column)
    )


def region(*operations, arguments=None):
    declared = [{"#": number, "TT": type} for number, type in (arguments or {}).items()]
    return {"#": "region", "blocks": [{"#": "block", "args": declared, "ops": list(operations)}]}


def pir(*operations, version=1):
    header = {"magic": "pir", "trainable": True, "version": version}
    document = {"base_code": header, "program": {"regions": [region(*operations)]}}
    return json.dumps(document, separators=(",", ":")).encode()


def dense_pir(activation="relu", version=1):
    """The same as `dense_program`, with a step more."""
    rows, no = pir_type([-1, 2]), tagged("0.a_bool", False)
    return pir(
        pir_weight(1, "w", [3, 2]),
        pir_weight(2, "b", [2]),
        pir_input(3, "x", [-1, 3]),
        pir_operation("1.matmul", [3, 1], {4: rows}, transpose_x=no, transpose_y=no),
        pir_operation("1.assign", [2], {5: pir_type([2])}),
        pir_operation("1.add", [4, 5], {6: rows}),
        pir_operation(f"1.{activation}", [6], {7: rows}),
        pir_fetch(7, "y"),
        version=version,
    )


def save_dense_model(prefix, program=None, weights=DENSE_WEIGHTS):
    """Returns the program's file."""
    program = program or dense_program()
    file = Path(f"{prefix}.json" if program.startswith(b"{") else f"{prefix}.pdmodel")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(program)
    if weights is not None:
        Path(f"{prefix}.pdiparams").write_bytes(weights)
    return file


SCALARS = [
    field(1, 1) + field(2, 1),
    field(1, 2) + field(3, -(2**63)),
    field(1, 3) + field(4, 0.1),
    field(1, 4) + field(5, field(1, 1.0) + field(2, -2.0)),
]
# One of each type that holds values.
ATTRIBUTES = [
    attribute(f"a{code}", code, *values)
    for code, values in {
        0: [-3], 1: [np.float32(0.1)], 2: [b"\xff text"], 3: [1, -2], 4: [np.float32("inf")],
        5: ["a", ""], 6: [True], 7: [True, False], 9: [2**62], 11: [], 12: [0.1, -0.0],
        15: [1e300], 16: SCALARS[:1], 17: SCALARS,
    }.items()
]  # fmt: skip
PIR_ATTRIBUTES = {
    "flag": tagged("0.a_bool", True),
    "long": tagged("0.a_i64", -(2**63)),
    "float": tagged("0.a_f32", float(np.float32(0.1))),
    "double": tagged("0.a_f64", 1e-320),
    "infinite": {"#": "0.a_f32", "VD": "-INF"},
    "nan": {"#": "0.a_f64", "VD": "NaN"},
    "text": tagged("0.a_str", '"\\\n\x01 模型 😀'),
    "empty": tagged("0.a_array", []),
    "mixed": tagged("0.a_array", [tagged("0.a_i32", 1), tagged("0.a_f32", 2.0)]),
    "nested": tagged("0.a_array", [tagged("0.a_array", [tagged("0.a_index", 1)])]),
    "complex": tagged("0.a_c64", [1.0, -2.0]),
    "scalar": tagged("1.a_scalar", ["int32", 4]),
    "layout": tagged("1.a_layout", "NHWC"),
    "place": tagged("1.a_place", [2, 1, "npu"]),
    "type": tagged("0.a_type", {"#": "0.t_f16"}),
    "absent": {"#": "NULL"},
}


def looping_program():
    outer = [variable("x", [-1]), variable("go", [1], "bool"), variable("steps", kind=11)]
    outer += [variable("array", kind=13), variable("small", [2], 32)]
    loop = operation(
        "while",
        {"Condition": ["go"], "X": ["x"]},
        {"Out": ["x"], "StepScopes": ["steps"]},
        attribute("sub_block", 8, 1),
    )
    named = [attribute("one", 13, "go"), attribute("some", 14, "x")]
    body = operation("assign", {"X": ["w"], "Y": []}, {"Out": ["x"]}, *ATTRIBUTES, *named)
    inner = [variable("w", [2], persistable=True)]
    versions = field(5, field(1, field(1, "leaky_relu") + field(2, field(1, 1))))
    return program_desc((outer, [feed("x"), loop, fetch("x")]), (inner, [body])) + versions


def looping_pir():
    row = pir_type([2])
    array = tagged("1.t_dense_tensor_array", [{"#": "0.t_f32"}, [2], "NCHW"])
    branches = [region(pir_operation("2.yield", [number])) for number in (-1, 0)]
    body = region(
        pir_operation("1.if", [2], {7: row}, branches),
        pir_operation("2.yield", [2, 7]),
        arguments={-1: row},
    )
    return pir(
        pir_weight(1, "w", [2]),
        pir_input(2, "x", [2]),
        pir_operation("0.combine", [1, 2], {3: tagged("0.t_vec", [row, row])}),
        pir_operation("1.assign", [1, 0], {4: array, 5: {"#": "NULL"}}, **PIR_ATTRIBUTES),
        pir_operation("1.while", [2, 1], {6: row}, [body]),
        pir_fetch(6, "y"),
    )


def onnx_seed():
    """A model with a branch, a function, and tensors and attributes of each form."""

    def node(type, inputs, outputs, *attributes, domain=""):
        wires = field(1, *inputs) + field(2, *outputs)
        return field(1, wires + field(4, type) + field(5, *attributes) + field(7, domain))

    def tensor(name, element, shape, data):
        return field(1, *shape) + field(2, element) + field(8, name) + data

    def port(name):
        shape = field(1, field(2, "n"), field(1, 2))
        return field(1, name) + field(2, field(1, field(1, 1) + field(2, shape)))

    branch = node("Neg", ["a"], ["b"]) + field(12, port("b"))
    branches = [field(1, f"{k}_branch") + field(6, branch) + field(20, 5) for k in ("then", "else")]
    weights = [
        tensor("w", 1, [2], field(9, bytes(8))),
        tensor("c", 9, [], field(5, 1)),
        tensor("i", 22, [3], field(9, b"\x21\x0f")),
        tensor("f", 27, [2], field(5, 1, 63)),
        tensor("s", 8, [1], field(6, "text")),
    ]
    values, indices = tensor("z", 11, [1], field(10, 1.0)), tensor("", 7, [1], field(7, 2))
    graph = node("F", ["x", "w"], ["a"], field(1, "k") + field(8, 1, 0), domain="d")
    graph += node("If", ["c"], ["y"], *branches) + field(5, *weights)
    graph += field(11, port("x")) + field(12, port("y"))
    graph += field(13, field(1, "q") + field(2, field(4, field(1, field(1, field(1, 7))))))
    graph += field(15, field(1, values) + field(2, indices) + field(3, 4))
    body = field(1, "p", "q") + field(2, "r") + field(4, "Add")
    function = field(1, "F") + field(4, "p", "q") + field(5, "r") + field(6, "k") + field(7, body)
    opsets = [field(2, 21), field(1, "d") + field(2, 1)]
    function += field(9, opsets[0]) + field(10, "d")
    return field(1, 10) + field(7, graph) + field(8, *opsets) + field(25, function)


def seeds():
    """By fuzzer."""
    programs, texts = [dense_program(), looping_program()], [dense_pir(), looping_pir()]
    records = [record(np.ones([2, 1], dtype), [[0, 1, 2]]) for dtype in ELEMENT_CODES]
    return {
        "protobuf": programs,
        "program_desc": programs,
        "json": [json.dumps(PIR_ATTRIBUTES).encode()],
        "pir": texts,
        "onnx": [onnx_seed()],
        "tensor_record": [DENSE_WEIGHTS, *records],
    }


if __name__ == "__main__":
    for target, samples in seeds().items():
        for index, sample in enumerate(samples):
            Path(sys.argv[1], target, str(index)).write_bytes(sample)
