"""The models in PyTorch's API."""

from collections.abc import Callable

from torch import nn

from .bert import Bert
from .conformer import Conformer
from .convnext import ConvNeXtTiny
from .llama import Llama
from .mobilenet import MobileNetV3Large
from .resnet import ResNet18, ResNet50
from .small import LeNet, Regressor, SequenceClassifier
from .swin import SwinTiny
from .transformers import GPT, VisionTransformer
from .unet import UNet
from .yolo import Detector

# By the names in workloads.py. Each is told whether to use scaled_dot_product_attention.
ARCHITECTURES: dict[str, Callable[[bool], nn.Module]] = {
    "linear": lambda _: Regressor(),
    "lenet": lambda _: LeNet(),
    "lstm": lambda _: SequenceClassifier(),
    "resnet18": lambda _: ResNet18(),
    "resnet50": lambda _: ResNet50(),
    "mobilenetv3": lambda _: MobileNetV3Large(),
    "vit_tiny": lambda fused: VisionTransformer(192, 12, 3, 1000, fused),
    "swin_tiny": SwinTiny,
    "bert_base": Bert,
    "convnext": lambda _: ConvNeXtTiny(),
    "unet": lambda _: UNet(),
    "yolo": lambda _: Detector(),
    "conformer": Conformer,
    "llama": Llama,
}
