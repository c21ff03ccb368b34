"""What is timed, the settings that each framework is tried with, and the data that all share."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

VOCABULARY, PADDING_ID = 30522, 0  # BERT's


@dataclass(frozen=True)
class Product:
    """[m, k] times [k, n]. A transposed operand is stored the other way round."""

    m: int
    k: int
    n: int
    transpose_a: bool = False
    transpose_b: bool = False

    def operands(self) -> tuple[np.ndarray, np.ndarray]:
        a = normal("a", (self.k, self.m) if self.transpose_a else (self.m, self.k))
        return a, normal("b", (self.n, self.k) if self.transpose_b else (self.k, self.n))


@dataclass(frozen=True)
class Training:
    """One step: forward, loss, backward, the optimizer's update and clearing the gradients."""

    title: str
    batch_shape: tuple[int, ...]
    classes: int  # 0 for a regression
    optimizer: str
    target_ratio: float | None = None  # for a small model, which has a target of its own
    bfloat16: bool = False  # the forward pass and the loss run under autocast, at the level O1
    tokens: bool = False  # the batch holds sentences of token ids
    label_shape: tuple[int, ...] = ()  # for the whole batch, where a sample has many labels

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        x = sentences(*self.batch_shape) if self.tokens else normal("x", self.batch_shape)
        if not self.classes:
            return x, normal("y", self.label_shape or (len(x), 1))
        shape = self.label_shape or (len(x),)
        return x, np.arange(np.prod(shape)).reshape(shape) * 7 % self.classes


LARGE_PRODUCT = "Large and square"
PRODUCTS = {
    LARGE_PRODUCT: Product(2048, 2048, 2048),
    "ViT-Tiny qkv": Product(3152, 192, 576),
    "ViT-Tiny MLP out": Product(3152, 768, 192),
    "ViT-Tiny weight gradient": Product(192, 3152, 768, transpose_a=True),
    "BERT projection": Product(1024, 768, 768),
    "BERT MLP in": Product(1024, 768, 3072),
    "BERT data gradient": Product(1024, 3072, 768, transpose_b=True),
    "ResNet-50 1x1, stage 1": Product(12544, 256, 64),
    "ResNet-50 1x1, stage 4": Product(784, 512, 2048),
    "GPT-2 decoding, batch 8": Product(8, 768, 3072),
    "LeNet first linear": Product(64, 400, 120),
}

LEARNING_RATE = 1e-4
TRAININGS = {
    "linear": Training("Linear(10, 1), batch 64, SGD", (64, 10), 0, "SGD", 6),
    "lenet": Training("LeNet, batch 64, Adam", (64, 1, 28, 28), 10, "Adam", 4),
    "lstm": Training("2-layer LSTM of 512, batch 32 x 64, Adam", (32, 64, 256), 10, "Adam"),
    "resnet18": Training("ResNet-18, batch 16, Momentum", (16, 3, 224, 224), 1000, "Momentum"),
    "resnet50": Training("ResNet-50, batch 16, Momentum", (16, 3, 224, 224), 1000, "Momentum"),
    "vit_tiny": Training("ViT-Tiny/16, batch 16, AdamW", (16, 3, 224, 224), 1000, "AdamW"),
    "vit_tiny_bf16": Training(
        "ViT-Tiny/16, batch 16, AdamW, bfloat16 AMP",
        (16, 3, 224, 224),
        1000,
        "AdamW",
        bfloat16=True,
    ),
    "mobilenetv3": Training(
        "MobileNetV3-Large, batch 16, Momentum", (16, 3, 224, 224), 1000, "Momentum"
    ),
    "swin_tiny": Training("Swin-T, batch 8, AdamW", (8, 3, 224, 224), 1000, "AdamW"),
    "bert_base": Training("BERT-base, batch 8 x 128, AdamW", (8, 128), 2, "AdamW", tokens=True),
    "convnext": Training("ConvNeXt-T, batch 2, AdamW", (2, 3, 224, 224), 1000, "AdamW"),
    "unet": Training(
        "U-Net, batch 4 x 128 x 128, Adam",
        (4, 3, 128, 128),
        21,
        "Adam",
        label_shape=(4, 128, 128),
    ),
    "yolo": Training(
        "YOLO-style detector, batch 8 x 320 x 320, Momentum",
        (8, 3, 320, 320),
        0,
        "Momentum",
        label_shape=(8, 144, 2100),
    ),
    "conformer": Training(
        "Conformer, batch 4 x 400 frames, Adam",
        (4, 400, 80),
        1024,
        "Adam",
        label_shape=(4 * 99,),
    ),
    "llama": Training(
        "Llama-style decoder, batch 2 x 128, AdamW",
        (2, 128),
        32000,
        "AdamW",
        tokens=True,
        label_shape=(2 * 128,),
    ),
}
# Added after the kernels were tuned on the others. They have the same names in inference_models.py.
FRESH = ("convnext", "unet", "yolo", "conformer", "llama")

CHAIN_SHAPE = (4096, 4096)


def chain(x: Any, scale: Any) -> Any:
    """Ten element-wise ops and a row sum, which every framework spells alike."""
    y = (x * scale + 0.5).tanh() * x
    return (y / (y.abs() + 1.0).sqrt() - 0.25).exp().sum(-1)


# A contender is a framework followed by its options. A peer's best is whichever runs fastest.
#   keep-memory      glibc keeps freed memory, in huge pages, so that steps do not fault it in again
#   channels-last    NHWC weights and activations
#   fused            the optimizer's fused kernel
#   plain-attention  products and a softmax instead of scaled_dot_product_attention
#   onednn           oneDNN's kernels instead of MKL's
#   compiled         sculler.compile of the step, torch.compile of the model and the loss, or
#                    Paddle's to_static of the model
#   compiled-update  torch.compile of the optimizer's step too
_TORCH_CNN = [
    "torch fused",
    "torch fused channels-last",
    "torch fused keep-memory",
    "torch fused channels-last keep-memory",
]
_TORCH_SEQUENCE = ["torch fused keep-memory", "torch fused plain-attention keep-memory"]
_PADDLE = ["paddle", "paddle keep-memory", "paddle onednn keep-memory"]
_COMPILED = [
    "sculler compiled",
    "torch compiled fused channels-last keep-memory",
    "torch compiled compiled-update channels-last keep-memory",
    "paddle compiled keep-memory",
    "paddle compiled onednn keep-memory",
]
# The larger models take gigabytes in each contender, so only the settings that can be the fastest
# or the leanest are tried.
_LARGE_COMPILED = [*_COMPILED[:2], "paddle compiled keep-memory"]
_LARGE_CNN = ["sculler", *_TORCH_CNN[1:], "paddle", "paddle onednn keep-memory", *_LARGE_COMPILED]
_LARGE_SEQUENCE = [
    "sculler",
    "torch fused",
    *_TORCH_SEQUENCE,
    "paddle keep-memory",
    *_LARGE_COMPILED,
]
CONTENDERS = {
    "gemm": [
        "sculler",
        "numpy keep-memory",
        "torch keep-memory",
        "torch onednn keep-memory",
        "paddle keep-memory",
        "paddle onednn keep-memory",
    ],
    "linear": ["sculler", "torch", "torch fused", "paddle", *_LARGE_COMPILED],
    "lenet": ["sculler", *_TORCH_CNN, *_PADDLE, *_COMPILED],
    "lstm": ["sculler", "torch fused", "torch fused keep-memory", *_PADDLE, *_LARGE_COMPILED],
    "resnet18": ["sculler", *_TORCH_CNN, *_PADDLE, *_COMPILED],
    "vit_tiny": [
        "sculler",
        *_TORCH_CNN,
        "torch fused plain-attention keep-memory",
        *_PADDLE,
        "paddle plain-attention keep-memory",
        *_COMPILED,
    ],
    # Paddle switches autocast off on a CPU, and so runs in float32.
    "vit_tiny_bf16": ["sculler", *_TORCH_CNN, "torch fused plain-attention keep-memory", *_PADDLE],
    **dict.fromkeys(["resnet50", "convnext", "unet", "yolo"], _LARGE_CNN),
    **dict.fromkeys(["bert_base", "llama"], _LARGE_SEQUENCE),
    "mobilenetv3": [*_LARGE_CNN, "paddle keep-memory"],
    "conformer": [*_LARGE_SEQUENCE, "torch fused channels-last keep-memory"],
    "swin_tiny": [
        "sculler",
        "torch fused channels-last keep-memory",
        "torch fused plain-attention channels-last",
        "torch fused plain-attention channels-last keep-memory",
        "paddle keep-memory",
        *_LARGE_COMPILED,
    ],
    "chain": [
        "sculler",
        "torch keep-memory",
        "sculler compiled",
        "torch compiled keep-memory",
        "paddle compiled keep-memory",
    ],
}


def normal(name: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)


def sentences(count: int, length: int) -> np.ndarray:
    """Token ids. From half to all of a row is the sentence, and the rest is padding."""
    ids = np.random.default_rng(0).integers(PADDING_ID + 1, VOCABULARY, (count, length))
    ends = np.linspace(length // 2, length, count)
    return np.where(np.arange(length) < ends[:, None], ids, PADDING_ID)


def initial_value(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A parameter's value, by its name and its shape in Paddle, where a linear is [in, out]."""
    # With 1, ResNet-50's branches blow up rounding errors; with 0, ConvNeXt's do nothing.
    if name.endswith(("bn3.weight", "gamma")):
        return np.full(shape, 0.1, np.float32)
    if len(shape) == 1:
        return np.full(shape, name.endswith("weight"), np.float32)
    fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
    return normal(name, shape) * np.float32(fan_in**-0.5)
