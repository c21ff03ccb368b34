"""Records a model's outputs, gradients and ten steps of SGD, on whatever `import paddle` gives.

Usage: models_program.py OUTPUT REFERENCE DTYPE MODEL... The weights and batches come from NumPy, so
they are the same everywhere. OUTPUT is a folder, which gets MODEL.npz. REFERENCE is the OUTPUT of
the first run.
"""

import contextlib
import sys
import zlib
from pathlib import Path

import numpy as np
import paddle
from paddle.nn import functional as F
from paddle.vision.models import LeNet, resnet18

sys.path.append(str(Path(__file__).parents[2] / "bench"))

from models.in_paddle import vit_tiny

STEPS = 10
CLASSES = 10

# name: (constructor, shape of a batch, learning rate)
MODELS = {
    "lenet": (lambda: LeNet(CLASSES), (64, 1, 28, 28), 0.01),
    "resnet18": (lambda: resnet18(num_classes=CLASSES), (2, 3, 224, 224), 1e-4),
    "vit_tiny": (lambda: vit_tiny(CLASSES), (2, 3, 224, 224), 1e-4),
}


def initial_values(name, shape):
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    values = generator.standard_normal(shape, np.float32)
    if len(shape) == 1:
        return values / 16 + np.float32(name.endswith(("weight", "_variance")))
    fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
    return values / np.float32(np.sqrt(fan_in))


@contextlib.contextmanager
def aligned_kinks(model, path):
    """Gives each ReLU the input that it had in the first run, which `path` keeps.

    Among millions of activations, a few lie within a rounding error of 0 or of their rival in a max
    pool. One of them falling on the other side changes ResNet-18's gradients by a part in a
    thousand, on any framework. Values move by rounding errors only, and gradients pass as usual.
    """
    is_first = not path.exists()
    inputs = [] if is_first else list(np.load(path).values())
    remaining = iter(inputs)

    def align(_layer, arguments):
        (x,) = arguments
        if is_first:
            inputs.append(x.numpy().astype(np.float32))
        wanted = inputs[-1] if is_first else next(remaining)
        np.testing.assert_allclose(x.numpy(), wanted, rtol=1e-4, atol=1e-4)
        return (x - x.detach() + paddle.to_tensor(wanted).astype(x.dtype),)

    relus = [layer for layer in model.sublayers() if isinstance(layer, paddle.nn.ReLU)]
    hooks = [relu.register_forward_pre_hook(align) for relu in relus]
    yield
    for hook in hooks:
        hook.remove()
    if is_first:
        np.savez(path, *inputs)


def record_of(name, dtype, reference):
    build, batch_shape, learning_rate = MODELS[name]
    paddle.set_default_dtype(dtype)
    model = build()
    for key, tensor in model.state_dict().items():
        tensor.set_value(initial_values(key, tuple(tensor.shape)).astype(dtype))
    generator = np.random.default_rng(0)
    batches = [
        (
            paddle.to_tensor(generator.standard_normal(batch_shape, np.float32).astype(dtype)),
            paddle.to_tensor(generator.integers(CLASSES, size=batch_shape[0])),
        )
        for _ in range(2)
    ]

    images, labels = batches[0]
    record = {"output/training": model(images).numpy()}
    model.eval()  # with the running statistics that the call above left
    record["output/evaluation"] = model(images).numpy()
    model.train()

    with aligned_kinks(model, reference / f"{name}-kinks.npz"):
        F.cross_entropy(model(images), labels).backward()
    for key, parameter in model.named_parameters():
        if not parameter.stop_gradient:
            record[f"gradient/{key}"] = parameter.grad.numpy()

    optimizer = paddle.optimizer.SGD(learning_rate, parameters=model.parameters())
    losses = []
    for step in range(STEPS):
        images, labels = batches[step % len(batches)]
        optimizer.clear_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(float(loss))
    return {**record, "losses": np.array(losses)}


if __name__ == "__main__":
    output, reference, dtype, *names = sys.argv[1:]
    for name in names:
        np.savez(Path(output) / name, **record_of(name, dtype, Path(reference)))
