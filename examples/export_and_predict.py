"""Train a small network, export it, predict with the files, then load them and train on.

Usage: sculler run examples/export_and_predict.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import paddle
from paddle import inference, nn


def points(count: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Points in a square, and whether each is outside a circle."""
    x = np.random.uniform(-1, 1, (count, 2)).astype("float32")
    return x, (np.hypot(*x.T) > radius).astype("int64")


def train(model: nn.Layer, radius: float) -> None:
    model.train()
    optimizer = paddle.optimizer.Adam(0.02, parameters=model.parameters())
    for _ in range(200):
        x, labels = map(paddle.to_tensor, points(128, radius))
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        optimizer.clear_grad()
    model.eval()


def export(model: nn.Layer, prefix: str) -> None:
    paddle.jit.save(model, prefix, [paddle.static.InputSpec([None, 2], "float32", "points")])


def accuracy(prefix: str, radius: float) -> float:
    """This part needs only the files, and not the network's code."""
    predictor = inference.create_predictor(
        inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    )
    x, labels = points(1000, radius)
    predictor.get_input_handle("points").copy_from_cpu(x)
    predictor.run()
    scores = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    return float((scores.argmax(1) == labels).mean())


def main(folder: str) -> None:
    paddle.seed(0)
    np.random.seed(0)
    first, second = str(Path(folder, "circle")), str(Path(folder, "smaller_circle"))
    model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))
    train(model, radius=0.8)
    export(model, first)
    print(f"exported: accuracy {accuracy(first, 0.8):.3f}")
    print(f"on a smaller circle: accuracy {accuracy(first, 0.5):.3f}")
    loaded = paddle.jit.load(first)
    train(loaded, radius=0.5)
    export(loaded, second)
    print(f"fine-tuned: accuracy {accuracy(second, 0.5):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
