"""A model that no single ONNX file can hold."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from sculler._core import OnnxModel

SIZE = (1 << 31) + 4096


def test_a_model_over_2_gib_gets_external_data(tmp_path):
    with open(tmp_path / "w", "wb") as stream:
        stream.seek(SIZE)
        stream.write(np.arange(512, dtype="float32").tobytes())
    tensors = []
    for name, offset, count in (("large", 0, SIZE // 4), ("last", SIZE, 512)):
        tensor = TensorProto(name=name, dims=[count], data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="w")
        tensor.external_data.add(key="offset", value=str(offset))
        tensors.append(tensor)
    graph = helper.make_graph([], "g", [], [], tensors)
    (tmp_path / "m.onnx").write_bytes(helper.make_model(graph).SerializeToString())

    try:
        OnnxModel.load(tmp_path / "m.onnx").save(tmp_path / "copy.onnx")
        onnx.checker.check_model(tmp_path / "copy.onnx")
        last = onnx.load(tmp_path / "copy.onnx", load_external_data=False).graph.initializer[1]
        assert onnx.numpy_helper.to_array(last, str(tmp_path)).tolist() == list(range(512))
        assert OnnxModel.load(tmp_path / "copy.onnx").data_files == [f"{tmp_path}/copy.onnx.data"]
    finally:
        (tmp_path / "copy.onnx.data").unlink(missing_ok=True)
