"""Files that Sculler rewrites give real Paddle the results that its own gave it."""

from pathlib import Path

import numpy as np
import pytest

from sculler import _core
from shared_models import shared_folder

EXPORT = """
import sys, paddle

class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = paddle.nn.Linear(4, 4)
        self.norm = paddle.nn.BatchNorm1D(4)
        self.register_buffer("shift", paddle.arange(4, dtype="float32"))

    def forward(self, x):
        y = self.norm(self.linear(x)) + self.shift
        rows = []
        for i in range(paddle.shape(x)[0]):
            rows.append(paddle.nn.functional.leaky_relu(y[i]))
        y = paddle.stack(rows)
        if x.sum() > 0:
            y = paddle.minimum(y, paddle.full([4], float("inf")))
        else:
            y = -y
        return y, y.sum(axis=1)

net = Net()
net.eval()
paddle.jit.save(net, sys.argv[1], input_spec=[paddle.static.InputSpec([None, 4], "float32", "x")])
"""

RUN = """
import sys, numpy as np, paddle

for program in sys.argv[1:]:
    prefix, _, suffix = program.rpartition(".")
    if program.endswith("__model__"):
        config = paddle.inference.Config(program.removesuffix("__model__"))
    else:
        config = paddle.inference.Config(program, prefix + ".pdiparams")
    config.disable_mkldnn()
    config.disable_glog_info()
    config.switch_ir_optim(False)
    predictor = paddle.inference.create_predictor(config)
    x = np.load(program + ".input.npy")
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
    predictor.run()
    results = {
        name: predictor.get_output_handle(name).copy_to_cpu()
        for name in predictor.get_output_names()
    }
    if prefix.endswith("net"):
        layer = paddle.jit.load(prefix)
        layer.eval()
        results["jit"] = layer(paddle.to_tensor(x))[0].numpy()
        results["frozen"] = np.array([p.stop_gradient for p in layer.parameters()])
    np.savez(program + ".npz", **results)
"""


@pytest.mark.parametrize("peer", ["on_paddle", "on_paddle_2"])
def test_rewritten_files_run_in_paddle(peer, request, tmp_path):
    on_peer = request.getfixturevalue(peer)
    (tmp_path / "export.py").write_text(EXPORT)  # Paddle converts control flow from the source
    on_peer(tmp_path / "export.py", tmp_path / "net")
    pairs = []
    for path, layout, shape in [
        (tmp_path / "net", "prefix", [3, 4]),
        (shared_folder("ppocr-cls"), "prefix", [1, 3, 48, 192]),
        (shared_folder("fit-a-line"), "per-variable", [2, 13]),
    ]:
        if layout == "per-variable" and peer == "on_paddle":
            continue  # once is enough
        source, folder = _core.find_model_files(path), tmp_path / str(len(pairs))
        model = _core.Model.load(path)
        original = folder / "original"
        original.mkdir(parents=True)
        for file in [source.program, *source.weights]:
            (original / Path(file).name).write_bytes(Path(file).read_bytes())
        model.save(folder / "new" / path.name, layout)
        pair = [_core.find_model_files(x).program for x in (original, folder / "new" / path.name)]
        for program in pair:
            np.save(f"{program}.input.npy", np.random.default_rng(0).random(shape, "float32"))
        pairs.append(pair)
    on_peer("-c", RUN, *(program for pair in pairs for program in pair))
    for pair in pairs:
        expected, actual = (dict(np.load(f"{program}.npz")) for program in pair)
        np.testing.assert_equal(actual, expected)
