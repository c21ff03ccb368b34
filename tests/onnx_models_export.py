"""Makes the models of onnx_models.py with PyTorch's and Keras's own exporters.

Usage: onnx_models_export.py FOLDER NAME...
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

from onnx_models import cache_names, inputs_at

OPSET = 17
BATCH = {0: "batch"}
SEQUENCE = {0: "batch", 1: "length"}
IMAGE = {0: "batch", 2: "height", 3: "width"}


class Positional(torch.nn.Module):
    """A model of `transformers`, with tensors in and out."""

    def __init__(self, model, inputs, outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, list(inputs), list(outputs)

    def forward(self, *tensors):
        results = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


class WithCache(Positional):
    logits_to_keep = 0  # all

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=self.logits_to_keep,
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


class Generating(WithCache):
    logits_to_keep = 1


def export(model, example, path, inputs, outputs, wrapper=Positional):
    """`inputs` and `outputs` give each name's dynamic axes."""
    with torch.no_grad():
        torch.onnx.export(
            wrapper(model, inputs, outputs).eval(),
            tuple(torch.from_numpy(example[name]) for name in inputs),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=OPSET,
            dynamo=False,
        )


def minilm(path):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def resnet18(path):
    model = transformers.AutoModelForImageClassification.from_pretrained("timm/resnet18.a1_in1k")
    example = inputs_at("resnet18", 2, 64, 96)
    export(model, example, path, {"pixel_values": IMAGE}, {"logits": BATCH})


def resnet50(path):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    example = inputs_at("resnet50", 2, 64, 96)
    export(model, example, path, {"pixel_values": IMAGE}, {"logits": BATCH})


def vit_b16(path):
    source = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(source)
    example = inputs_at("vit-b16", 2, 224, 224)
    export(model, example, path, {"pixel_values": BATCH}, {"logits": BATCH})


def distilbert(path):
    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    inputs = {"input_ids": SEQUENCE, "attention_mask": SEQUENCE}
    export(model, inputs_at("distilbert", 2, 7), path, inputs, {"last_hidden_state": SEQUENCE})


def distilbert_sst2(path):
    source = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    inputs = {"input_ids": SEQUENCE, "attention_mask": SEQUENCE}
    export(model, inputs_at("distilbert-sst2", 2, 7), path, inputs, {"logits": BATCH})


def export_with_cache(source, path, logit_axes, wrapper):
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    cache = cache_names(model.config.n_layer)
    inputs = {
        "input_ids": SEQUENCE,
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": SEQUENCE,
        **{f"past.{name}": {0: "batch", 2: "past"} for name in cache},
    }
    outputs = {"logits": logit_axes}
    outputs |= {f"present.{name}": {0: "batch", 2: "total"} for name in cache}
    example = inputs_at("distilgpt2", 2, 3, 5, model.config.n_layer)
    export(model, example, path, inputs, outputs, wrapper)


def distilgpt2(path):
    export_with_cache("distilbert/distilgpt2", path, SEQUENCE, WithCache)


def gpt2(path):
    """For the generation benchmark's peer. It gives only the last token's logits."""
    export_with_cache("openai-community/gpt2", path, BATCH, Generating)


def whisper_tiny(path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    inputs = {"input_features": BATCH, "decoder_input_ids": SEQUENCE}
    export(model, inputs_at("whisper-tiny", 2, 3), path, inputs, {"logits": SEQUENCE})


def detr(path):
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {"pixel_values": IMAGE, "pixel_mask": {0: "batch", 1: "height", 2: "width"}}
    outputs = {"logits": BATCH, "pred_boxes": BATCH}
    export(model, inputs_at("detr", 2, 96, 160), path, inputs, outputs)


def keras_cnn(path):
    """A small Xception, with seeded weights and statistics."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    from keras import initializers, layers

    def normalized(x):
        return layers.BatchNormalization(
            beta_initializer=initializers.RandomNormal(stddev=0.1),
            moving_mean_initializer=initializers.RandomNormal(stddev=0.1),
            moving_variance_initializer=initializers.RandomUniform(0.1, 0.5),
        )(x)

    keras.utils.set_random_seed(0)
    image = keras.Input((None, None, 3), name="image")
    x = layers.ReLU()(normalized(layers.Conv2D(32, 3, strides=2)(image)))
    x = layers.ReLU()(normalized(layers.Conv2D(64, 3, padding="same")(x)))
    for width in (128, 256, 512):
        shortcut = layers.Conv2D(width, 1, strides=2, padding="same")(x)
        for _ in range(2):
            x = normalized(layers.SeparableConv2D(width, 3, padding="same")(layers.ReLU()(x)))
        x = layers.MaxPooling2D(3, strides=2, padding="same")(x) + shortcut
    x = layers.Dropout(0.25)(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(image, layers.Dense(10, activation="softmax")(x))
    model(inputs_at("keras-cnn", 1, 180, 180)["image"])
    model.export(str(path), format="onnx")


def main(folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        # An interrupted export must not pass for a model.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = Path(scratch, f"{name}.onnx")
            globals()[name.replace("-", "_")](path)
            path.rename(Path(folder, path.name))


if __name__ == "__main__":
    main(*sys.argv[1:])
