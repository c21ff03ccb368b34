"""Exports architectures from Paddle's model packages with seeded weights, and runs the exports.

Usage: model_families_program.py FOLDER NAME ...

Each gets a folder with the model and values.npz, which has inputs and outputs for several runs.
"""

import functools
import importlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.static import InputSpec

from conformance.isolation import in_child

CLASSES = 5


def module_of(path):
    """Imports a module without running the `__init__` of the packages marked with a `!`.

    Those load trainers and data sets, and so need many libraries that a model does not.
    """
    name = ""
    for part in path.split("."):
        name = f"{name}.{part}".strip(".!")
        if part.endswith("!") and name not in sys.modules:
            sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
    return importlib.import_module(name)


def seed_weights(model, inputs):
    """Gives every weight values, and batch norms statistics that keep activations in range."""
    rng = np.random.default_rng(0)
    for parameter in model.parameters():
        values = parameter.numpy()
        if values.dtype != np.float32:
            continue
        if values.ndim > 1 and values.std() < 0.011:  # heads start at or near zero
            fan_in = values.shape[0] if values.ndim == 2 else values[0].size
            values = rng.normal(0, fan_in**-0.5, values.shape)
        elif values.ndim == 1:
            values = values + rng.normal(0, 0.1, values.shape)
        parameter.set_value(values.astype("float32"))

    def calibrate(layer, arguments):
        x = np.moveaxis(arguments[0].numpy(), 1, 0).reshape(layer._mean.shape[0], -1)
        mean = x.mean(1) / 2  # taking all of it would make a deep network chaotic
        spread = np.square(x - mean[:, None]).mean(1)
        layer._mean.set_value(mean)
        layer._variance.set_value(spread + spread.mean() / 4)

    norms = [layer for layer in model.sublayers() if hasattr(layer, "_variance")]
    hooks = [layer.register_forward_pre_hook(calibrate) for layer in norms]
    if hooks:
        with paddle.no_grad():
            model(*paddle.utils.map_structure(paddle.to_tensor, inputs))
    for hook in hooks:
        hook.remove()


def pictures(rng, batch, height, width):
    return rng.standard_normal((batch, 3, height, width), "float32")


def on_images(model, *sizes):
    """A model of one input, which is free in the axes where the runs' sizes differ."""
    rng = np.random.default_rng(1)
    runs = [{"x": pictures(rng, *size)} for size in sizes]
    free = [size[0] if len(set(size)) == 1 else None for size in zip(*sizes, strict=True)]
    model.eval()
    seed_weights(model, [runs[0]["x"]])
    return model, [InputSpec([free[0], 3, *free[1:]], name="x")], runs


def detector(settings, sizes=((1, 128, 128), (2, 96, 160))):
    workspace = module_of("ppdet!.core.workspace")
    module_of("ppdet.modeling")
    workspace.merge_config(settings | {"num_classes": CLASSES, "norm_type": "bn"})
    model = workspace.create(settings["architecture"])
    model.eval()
    rng = np.random.default_rng(1)
    runs = [
        {
            "image": pictures(rng, *size),
            "im_shape": np.tile(np.float32(size[1:]), (size[0], 1)),
            "scale_factor": np.full((size[0], 2), 0.5, "float32"),
        }
        for size in sizes
    ]
    seed_weights(model, [dict(runs[0])])
    for layer in model.sublayers():
        if hasattr(layer, "convert_to_deploy"):
            layer.convert_to_deploy()
    plane = sizes[0][1:] if len({size[1:] for size in sizes}) == 1 else (None, None)
    shapes = {"image": [None, 3, *plane], "im_shape": [None, 2], "scale_factor": [None, 2]}
    return model, [{name: InputSpec(shape, name=name) for name, shape in shapes.items()}], runs


def classifier(name, *sizes):
    backbones = module_of("paddleclas!.ppcls!.arch!.backbone")
    return on_images(getattr(backbones, name)(class_num=CLASSES), *sizes)


def segmenter(build, sizes=((1, 128, 128), (2, 96, 160))):
    return on_images(build(module_of("paddleseg!.models")), *sizes)


def language_model(family, name, **settings):
    module_of("paddlenlp!").__version__ = importlib.metadata.version("paddlenlp")
    module_of("paddlenlp.data!")
    package = module_of("paddlenlp.transformers!")
    base = module_of("paddlenlp.transformers.model_utils")
    package.PretrainedModel = base.PretrainedModel
    package.register_base_model = base.register_base_model
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 128}
    layers = {"num_hidden_layers": 2, "num_attention_heads": 4}
    kind = getattr(module_of(f"paddlenlp.transformers.{family}.modeling"), name)
    model = kind(kind.config_class(**sizes, **layers, **settings))
    model.eval()
    seed_weights(model, [])
    rng = np.random.default_rng(1)
    ranges = {"input_ids": 100, "token_type_ids": 2}
    runs = [{k: rng.integers(0, n, size) for k, n in ranges.items()} for size in ((1, 9), (3, 20))]
    runs[1]["input_ids"][1, 12:] = 0  # padding
    return model, [InputSpec([None, None], "int64", name) for name in ranges], runs


def export(build, folder):
    paddle.seed(1)
    np.random.seed(1)
    model, specs, runs = build()
    prefix = str(folder / "model")

    static = paddle.jit.to_static(model, input_spec=specs, full_graph=True)
    # Paddle 2 refuses an input that nothing reads.
    if paddle.__version__ < "3" and isinstance(specs[0], dict):
        whole, outputs = static.forward.main_program, static.forward.outputs
        paddle.enable_static()
        program = whole.clone()._prune(outputs)
        paddle.disable_static()
        specs = [{k: spec for k, spec in specs[0].items() if program.global_block().has_var(k)}]
    paddle.jit.save(static, prefix, input_spec=specs)

    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, names, targets = paddle.static.load_inference_model(prefix, executor)
    values = {}
    for i, run in enumerate(runs):
        results = executor.run(program, {name: run[name] for name in names}, targets)
        values |= {f"{i}/{name}": run[name] for name in names}
        values |= {f"{i}/{place}": result for place, result in enumerate(results)}
    np.savez(folder / "values.npz", **values)


MODELS = {}

if __name__ == "__main__":
    for each in sys.argv[2:]:
        # PaddleDetection keeps its settings in a global.
        in_child(functools.partial(export, MODELS[each], Path(sys.argv[1]) / each))
