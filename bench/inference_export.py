"""Fills the folders of the named models, with real Paddle. Usage: inference_export.py MODEL..."""

import functools
import json
import multiprocessing
import shutil
import struct
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx
import paddle
import paddle2onnx

from inference_models import (
    BATCH_AXIS,
    SHARED_MODELS,
    Model,
    folder_of,
    model_named,
    program_in,
    split_batch,
)
from models import in_paddle
from workloads import FRESH, normal

ARCHITECTURES = {
    "resnet50": paddle.vision.models.resnet50,
    "mobilenetv3": paddle.vision.models.mobilenet_v3_large,
    "vit-tiny": lambda: in_paddle.vit_tiny(fused_attention=False),
    **{name: functools.partial(in_paddle.ARCHITECTURES[name], False) for name in FRESH},
}


def seeded(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Keeps activations near 1, so that no runtime meets subnormal numbers or infinities."""
    noise = normal(name, shape)
    if len(shape) > 1:
        return noise * np.float32((shape[0] if len(shape) == 2 else np.prod(shape[1:])) ** -0.5)
    is_factor = any(part in name for part in (".w_0", ".w_2", "scale", "variance", "weight"))
    return np.float32(is_factor) + np.float32(0.1) * noise


def weight_shapes(program: Path) -> dict[str, tuple[int, ...]]:
    if program.suffix == ".json":
        ops = json.loads(program.read_text())["program"]["regions"][0]["blocks"][0]["ops"]
        return {op["A"][3]: tuple(op["O"]["TT"]["D"][1]) for op in ops if op["#"] == "p"}
    description = paddle.base.core.ProgramDesc(program.read_bytes())
    return {
        variable.name(): tuple(variable.shape())
        for variable in description.block(0).all_vars()
        if variable.persistable() and variable.name() not in ("feed", "fetch")
    }


def weight_record(array: np.ndarray) -> bytes:
    """A float32 tensor as a weights file holds it. Its description is a protobuf message."""
    description = bytearray(b"\x08\x05")
    for size in array.shape:
        description.append(0x10)
        while size >= 0x80:
            description.append(size & 0x7F | 0x80)
            size >>= 7
        description.append(size)
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes()


def copy_shared(model: Model, folder: Path) -> None:
    """The program, and all its weights in one file, which is the form that every runtime reads."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(model.shared).parts[0]
        unpacked = shutil.copytree(SHARED_MODELS / source, Path(scratch, source))
        unpacked.chmod(0o700)
        for archive in unpacked.glob("files.tar.xz"):
            with tarfile.open(archive) as files:
                files.extractall(unpacked, filter="data")
        program = Path(scratch, model.shared)
        shapes = sorted(weight_shapes(program).items())
        if model.is_seeded:
            records = [weight_record(seeded(name, shape)) for name, shape in shapes]
        elif program.suffix:
            records = [program.with_suffix(".pdiparams").read_bytes()]
        else:
            records = [program.with_name(name).read_bytes() for name, _ in shapes]
        shutil.copyfile(program, folder / f"inference{program.suffix or '.pdmodel'}")
        (folder / "inference.pdiparams").write_bytes(b"".join(records))


def export(name: str, folder: Path) -> None:
    layer, model = ARCHITECTURES[split_batch(name)[0]](), model_named(name)
    layer.eval()
    for key, tensor in layer.state_dict().items():
        tensor.set_value(seeded(key, tuple(tensor.shape)))
    shape = [None if model.has_any_batch else model.input_shape[0], *model.input_shape[1:]]
    spec = paddle.static.InputSpec(shape, model.input().dtype.name, "x")
    paddle.jit.save(layer, str(folder / "inference"), [spec])


def convertible_program(model: Model, folder: Path, scratch: str) -> Path:
    """A copy with the input's sizes in it. The converter lacks fill_constant_batch_size_like, and
    trims pooling windows to the declared sizes."""
    program = program_in(folder)
    if program.suffix == ".json":
        return program
    description = paddle.base.core.ProgramDesc(program.read_bytes())
    block = description.block(0)
    for op in map(block.op, range(block.op_size())):
        if op.type() == "feed":
            block.find_var(op.output("Out")[0].encode()).set_shape(model.input_shape)
        elif op.type() == "pool2d":
            pooled = block.find_var(op.input("X")[0].encode())
            pooled.set_shape([*pooled.shape()[:2], -1, -1])
        elif op.type() == "fill_constant_batch_size_like":
            shape = op.attr("shape")
            shape[op.attr("output_dim_idx")] = model.input_shape[0]
            op.set_type("fill_constant")
            op.remove_input("Input")
            op._set_attr("shape", shape)
    copy = Path(scratch, program.name)
    shutil.copy(program.with_suffix(".pdiparams"), scratch)
    copy.write_bytes(description.serialize_to_string())
    return copy


def mend_concatenated_scalars(converted: onnx.ModelProto) -> None:
    """The converter joins sizes that have no axis, which ONNX forbids."""
    types = onnx.shape_inference.infer_shapes(converted).graph.value_info
    scalars = {
        each.name
        for each in types
        if each.type.tensor_type.HasField("shape") and not each.type.tensor_type.shape.dim
    }
    graph, nodes = converted.graph, []
    graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, np.int64), "first_axis"))
    for node in graph.node:
        for i, name in enumerate(node.input):
            if node.op_type == "Concat" and name in scalars:
                node.input[i] = f"{node.name}.input.{i}"
                nodes.append(
                    onnx.helper.make_node("Unsqueeze", [name, "first_axis"], [node.input[i]])
                )
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def convert_to_onnx(model: Model, folder: Path) -> None:
    """With the input's sizes fixed or named, so that a runtime can fold what depends on them."""
    target = folder / "inference.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        program = convertible_program(model, folder, scratch)
        # In a process of its own, since the converter ends the process when it fails.
        converter = multiprocessing.get_context("fork").Process(
            target=paddle2onnx.export,
            args=(str(program), str(program.with_suffix(".pdiparams")), str(target)),
            # Its default optimizer installs packages as it runs, and each runtime has its own.
            kwargs={"opset_version": 17, "optimize_tool": "None"},
        )
        converter.start()
        converter.join()
    if not target.exists():
        return
    converted = onnx.load(target)
    dims = converted.graph.input[0].type.tensor_type.shape.dim
    for dim, size in zip(dims, model.input_shape, strict=True):
        dim.dim_value = size
    if model.has_any_batch:
        dims[0].dim_param = BATCH_AXIS
    del converted.graph.value_info[:]
    for output in converted.graph.output:
        for dim in output.type.tensor_type.shape.dim:
            dim.Clear()
    mend_concatenated_scalars(converted)
    onnx.save(converted, target)


def main() -> None:
    for name in sys.argv[1:]:
        model, folder = model_named(name), folder_of(name).with_suffix(".partial")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        copy_shared(model, folder) if model.shared else export(name, folder)
        convert_to_onnx(model, folder)
        folder.rename(folder_of(name))


if __name__ == "__main__":
    main()
