"""Checks models that come from a framework against that framework.

Usage: frontends_program.py torch | keras
"""

import sys

import numpy as np
import pytest

import sculler


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-4, atol=1e-5, strict=True)


def assert_same_step(layer, x, expected):
    """`expected` is the output after a step of SGD at 0.1 on the mean of its squares."""
    before = layer(x).numpy()
    layer.train()
    layer(x).square().mean().backward()
    sculler.optimizer.SGD(0.1, parameters=layer.parameters()).step()
    assert_close(layer.eval()(x), expected)
    assert np.abs(before - expected).max() > 1e-3


def check_torch():
    import torch
    from torch import nn

    def result_of(module, *arrays):
        with torch.no_grad():
            return module.eval()(*map(torch.from_numpy, arrays)).numpy()

    torch.manual_seed(0)

    # The batch and the image size stay free, and the module keeps its modes.
    cnn = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)),
    )
    cnn[1].running_mean.normal_()
    cnn[2].eval()
    layer = sculler.from_torch(cnn, torch.zeros(1, 3, 8, 8))
    assert cnn.training and cnn[3].training and not cnn[2].training
    for x in (normal(1, 3, 8, 8), normal(3, 3, 11, 6)):
        assert_close(layer(x), result_of(cnn, x))
    trained = {name for name, each in layer.initializers.items() if not each.stop_gradient}
    assert trained == {name for name, _ in cnn.named_parameters()}

    class Attend(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.pair, self.norm = nn.Linear(8, 8), nn.Linear(8, 16), nn.LayerNorm(8)
            self.register_buffer("shift", torch.randn(8))
            self.spread = torch.randn(8)
            self.query.bias.requires_grad = False

        def forward(self, x, memory=None, gain=1):
            parts = self.query(x), *self.pair(x if memory is None else memory).chunk(2, -1)
            heads = [part.unflatten(-1, (2, 4)).transpose(1, 2) for part in parts]
            mixed = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            return nn.functional.gelu(self.norm(x * self.spread + gain * mixed + self.shift))

    # One example for two inputs, keywords, and an argument that is no tensor.
    attend, example = Attend(), torch.zeros(2, 5, 8)
    layer = sculler.from_torch(attend, {"x": example, "memory": example, "gain": 1.0})
    x, memory = normal(3, 4, 8), normal(3, 7, 8, seed=1)
    assert layer.input_names == ["x", "memory"]
    assert_close(layer(x=x, memory=memory), result_of(attend, x, memory))
    with sculler.no_grad():
        report = sculler.ir.explain(layer, *map(sculler.to_tensor, (x, memory)))
    assert "1 x attention" in str(report)

    # Training takes the same step as in PyTorch, where some tensors do not learn.
    layer = sculler.from_torch(attend, [sculler.to_tensor(x)])
    before = result_of(attend, x)
    attend(torch.from_numpy(x)).square().mean().backward()
    torch.optim.SGD(attend.parameters(), 0.1).step()
    assert_close(layer(x), before)
    assert_same_step(layer, x, result_of(attend, x))

    # Options reach the exporter.
    layer = sculler.from_torch(cnn, normal(2, 3, 8, 8), dynamo=False, input_names=["image"])
    assert_close(layer(image=normal(2, 3, 8, 8)), result_of(cnn, normal(2, 3, 8, 8)))

    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module, not Linear"):
        sculler.from_torch(sculler.nn.Linear(2, 2), normal(1, 2))


def check_keras():
    import keras
    import tensorflow as tf
    from keras import layers

    keras.utils.set_random_seed(0)
    # It has not been called.
    cnn = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            layers.Conv2D(8, 3, strides=2, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.GlobalAveragePooling2D(),
            layers.Dense(4),
        ]
    )
    layer = sculler.from_keras(cnn)
    for x in (normal(1, 8, 8, 3), normal(3, 11, 14, 3)):
        assert_close(layer(x), cnn(x).numpy())

    tokens, extra = keras.Input((None,), dtype="int32"), keras.Input((2,))
    state = layers.LSTM(5)(layers.Embedding(10, 4)(tokens))
    reader = keras.Model([tokens, extra], layers.Dense(3)(layers.Concatenate()([state, extra])))
    inputs = [np.array([[1, 5, 2], [9, 0, 3]], np.int32), normal(2, 2)]
    assert_close(sculler.from_keras(reader)(*inputs), reader(inputs).numpy())

    # Training takes the same step as in Keras. The exporter drops a bias of zeros.
    cnn.set_weights([0.3 * normal(*each.shape, seed=1) for each in cnn.weights])
    layer, x = sculler.from_keras(cnn), normal(2, 8, 8, 3)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(cnn(x)))
    keras.optimizers.SGD(0.1).apply(tape.gradient(loss, cnn.weights), cnn.weights)
    assert_same_step(layer, x, cnn(x).numpy())

    with pytest.raises(TypeError, match=r"takes a keras\.Model, not str"):
        sculler.from_keras("model.keras")


if __name__ == "__main__":
    {"torch": check_torch, "keras": check_keras}[sys.argv[1]]()
    print("agrees")
