"""MobileNetV3-Large in PyTorch, with the parameter names of paddle.vision.models and no dropout."""

from torch import Tensor, nn
from torch.nn import functional as F

# A block's kernel size, expanded, squeezed and output channels, activation and stride.
_BLOCKS = (
    (3, 16, 0, 16, nn.ReLU, 1),
    (3, 64, 0, 24, nn.ReLU, 2),
    (3, 72, 0, 24, nn.ReLU, 1),
    (5, 72, 24, 40, nn.ReLU, 2),
    (5, 120, 32, 40, nn.ReLU, 1),
    (5, 120, 32, 40, nn.ReLU, 1),
    (3, 240, 0, 80, nn.Hardswish, 2),
    (3, 200, 0, 80, nn.Hardswish, 1),
    (3, 184, 0, 80, nn.Hardswish, 1),
    (3, 184, 0, 80, nn.Hardswish, 1),
    (3, 480, 120, 112, nn.Hardswish, 1),
    (3, 672, 168, 112, nn.Hardswish, 1),
    (5, 672, 168, 160, nn.Hardswish, 2),
    (5, 960, 240, 160, nn.Hardswish, 1),
    (5, 960, 240, 160, nn.Hardswish, 1),
)


def conv(
    inputs: int, outputs: int, act: type, size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.01),
        # In place, Hardswish would copy its input for the gradient.
        nn.ReLU(inplace=True) if act is nn.ReLU else act(),
    )


class SqueezeExcitation(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(channels, squeezed, 1)
        self.fc2 = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.fc2(self.fc1(F.adaptive_avg_pool2d(x, 1)).relu_()))


class InvertedResidual(nn.Module):
    def __init__(
        self,
        inputs: int,
        size: int,
        inner: int,
        squeezed: int,
        outputs: int,
        act: type,
        stride: int,
    ) -> None:
        super().__init__()
        self.is_residual = stride == 1 and inputs == outputs
        self.expand_conv = conv(inputs, inner, act) if inner != inputs else nn.Identity()
        self.bottleneck_conv = conv(inner, inner, act, size, stride, groups=inner)
        self.mid_se = SqueezeExcitation(inner, squeezed) if squeezed else nn.Identity()
        self.linear_conv = conv(inner, outputs, nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear_conv(self.mid_se(self.bottleneck_conv(self.expand_conv(x))))
        return y.add_(x) if self.is_residual else y


class MobileNetV3Large(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = conv(3, 16, nn.Hardswish, 3, 2)
        widths = [16, *(block[3] for block in _BLOCKS[:-1])]
        self.blocks = nn.Sequential(
            *(InvertedResidual(each, *block) for each, block in zip(widths, _BLOCKS, strict=True))
        )
        self.lastconv = conv(160, 960, nn.Hardswish)
        self.classifier = nn.Sequential(
            nn.Linear(960, 1280), nn.Hardswish(), nn.Identity(), nn.Linear(1280, 1000)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.lastconv(self.blocks(self.conv(x)))
        return self.classifier(F.adaptive_avg_pool2d(x, 1).flatten(1))
