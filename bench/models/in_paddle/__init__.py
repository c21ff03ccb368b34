"""The models in Paddle's API. Sculler and Paddle run these same files."""

from collections.abc import Callable

from paddle import nn
from paddle.vision import models as vision

from .bert import Bert
from .conformer import Conformer
from .convnext import ConvNeXtTiny
from .llama import Llama
from .small import Regressor, SequenceClassifier
from .swin import SwinTiny
from .transformers import GPT, VisionTransformer, vit_tiny
from .unet import UNet
from .yolo import Detector


def mobilenet_v3_without_dropout() -> nn.Layer:
    model = vision.mobilenet_v3_large()
    model.classifier[2] = nn.Identity()
    return model


# By the names in workloads.py. Each is told whether to use scaled_dot_product_attention.
ARCHITECTURES: dict[str, Callable[[bool], nn.Layer]] = {
    "linear": lambda _: Regressor(),
    "lenet": lambda _: vision.LeNet(),
    "lstm": lambda _: SequenceClassifier(),
    "resnet18": lambda _: vision.resnet18(),
    "resnet50": lambda _: vision.resnet50(),
    "mobilenetv3": lambda _: mobilenet_v3_without_dropout(),
    "vit_tiny": lambda fused: vit_tiny(1000, fused),
    "swin_tiny": lambda _: SwinTiny(),
    "bert_base": lambda _: Bert(),
    "convnext": lambda _: ConvNeXtTiny(),
    "unet": lambda _: UNet(),
    "yolo": lambda _: Detector(),
    "conformer": lambda _: Conformer(),
    "llama": Llama,
}
