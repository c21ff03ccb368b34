"""Saves and runs models, on whatever `import paddle` gives.

Usage: exported_models_program.py save FOLDER, which also records what the layers give; or
exported_models_program.py run FOLDER SUFFIX..., which records what the saved programs give. The
record is FOLDER/saved.npz or FOLDER/loaded.npz, with keys "model/way/call/output".
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import paddle
from paddle import inference, nn
from paddle.nn import functional as F
from paddle.static import InputSpec


class Convolutional(nn.Layer):
    specs = (InputSpec([None, 3, None, None], "float32", "image"),)
    shapes = ((2, 3, 16, 16), (3, 3, 20, 12))

    def __init__(self):
        super().__init__()
        # Frozen, as Paddle's loaded layers cannot all train a batch norm's statistics.
        norm = nn.BatchNorm2D(8, use_global_stats=True)
        norm._mean.set_value(np.linspace(-1, 1, 8, dtype="float32"))
        norm._variance.set_value(np.linspace(0.5, 2, 8, dtype="float32"))
        self.stem = nn.Sequential(nn.Conv2D(3, 8, 3, 2, 1), norm, nn.ReLU())
        self.depthwise = nn.Sequential(nn.Conv2D(8, 8, 3, padding=1, groups=8), nn.Hardswish())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Conv2D(8, 8, 1), nn.Hardsigmoid())
        self.up = nn.Conv2DTranspose(16, 2, 2, 2)
        self.head = nn.Linear(8, 5)
        self.register_buffer("shift", paddle.arange(5, dtype="float32"))

    def forward(self, image):
        x = self.stem(image)
        y = self.depthwise(F.max_pool2d(x, 2))
        y = y * self.gate(y)
        mask = self.up(paddle.concat([x, F.interpolate(y, scale_factor=2, mode="bilinear")], 1))
        return F.softmax(self.head(y.mean([2, 3])) + self.shift), F.sigmoid(mask)


class Transformer(nn.Layer):
    specs = (InputSpec([None, None], "int64", "ids"),)
    shapes = ((2, 7), (3, 4))

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 16, padding_idx=0), nn.Embedding(9, 16)
        layer = nn.TransformerEncoderLayer(16, 4, 32, 0.0, "gelu")
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(16))
        self.head = nn.Linear(16, 3)

    def forward(self, ids):
        x = self.words(ids) + self.places(paddle.arange(paddle.shape(ids)[1], dtype="int64"))
        mask = (ids == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        x = self.encoder(x, mask)
        return self.head(x[:, 0]), x


class Looping(nn.Layer):
    """A loop over a free length, one that values end, and a branch."""

    specs = (InputSpec([None, None, 4], "float32", "steps"),)
    shapes = ((2, 5, 4), (3, 1, 4))

    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(8, 4)

    def forward(self, steps):
        state = paddle.zeros_like(steps[:, 0])
        for i in range(paddle.shape(steps)[1]):
            state = paddle.tanh(self.cell(paddle.concat([state, steps[:, i]], 1)))
        mean = state.mean(1)
        while state.abs().sum() < 40:
            state = state * 2
        if paddle.shape(steps)[1] > 1:  # noqa: SIM108
            state = state + 1
        else:
            state = -state
        return state, mean


class Appending(Looping):
    """Paddle saves its list as a tensor array."""

    def forward(self, steps):
        state, states = paddle.zeros_like(steps[:, 0]), []
        for i in range(paddle.shape(steps)[1]):
            state = paddle.tanh(self.cell(paddle.concat([state, steps[:, i]], 1)))
            states.append(state)
        return state, paddle.stack(states, 1)


MODELS = {kind.__name__.lower(): kind for kind in (Convolutional, Transformer, Looping, Appending)}


def inputs_of(kind):
    random = np.random.default_rng(0)
    if kind is Transformer:
        return [random.integers(11, size=shape) for shape in kind.shapes]
    return [random.standard_normal(shape, "float32") for shape in kind.shapes]


def as_function(layer):
    layer.eval()
    return lambda x: [y.numpy() for y in layer(paddle.to_tensor(x))]


def predictor_of(prefix, suffix):
    config = inference.Config(prefix + suffix, prefix + ".pdiparams")
    config.disable_mkldnn()
    config.disable_glog_info()
    predictor = inference.create_predictor(config)

    def predict(x):
        predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
        predictor.run()
        return [predictor.get_output_handle(y).copy_to_cpu() for y in predictor.get_output_names()]

    return predict


def tuned(layer, kind):
    layer.train()
    optimizer = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
    for x in inputs_of(kind):
        sum(y.square().mean() for y in layer(paddle.to_tensor(x))).backward()
        optimizer.step()
        optimizer.clear_grad()
    return layer


def ways_to_run(command, prefix, kind, suffixes):
    """Each is to be used before the next is made."""
    if command == "save":
        paddle.seed(0)
        layer = kind()
        yield "layer", as_function(layer)
        paddle.jit.save(layer, prefix, list(kind.specs))
    else:
        yield from ((suffix, predictor_of(prefix, suffix)) for suffix in suffixes)
        layer = paddle.jit.load(prefix)
        yield "layer", as_function(layer)
    if not issubclass(kind, Looping):
        yield "tuned", as_function(tuned(layer, kind))


def main(command, folder, *suffixes):
    warnings.simplefilter("ignore")
    record = {}
    for name, kind in MODELS.items():
        if command == "run" and not Path(folder, name + suffixes[0]).exists():
            continue
        for way, function in ways_to_run(command, str(Path(folder, name)), kind, suffixes):
            for call, x in enumerate(inputs_of(kind)):
                record |= {f"{name}/{way}/{call}/{i}": y for i, y in enumerate(function(x))}
    np.savez(Path(folder, "saved" if command == "save" else "loaded"), **record)


if __name__ == "__main__":
    main(*sys.argv[1:])
