"""A U-Net of 32 to 512 channels, which gives each pixel the logits of 21 classes."""

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

WIDTHS = (32, 64, 128, 256)


def double_conv(inputs: int, outputs: int) -> nn.Layer:
    return nn.Sequential(
        nn.Conv2D(inputs, outputs, 3, padding=1, bias_attr=False),
        nn.BatchNorm2D(outputs),
        nn.ReLU(),
        nn.Conv2D(outputs, outputs, 3, padding=1, bias_attr=False),
        nn.BatchNorm2D(outputs),
        nn.ReLU(),
    )


class Up(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enlarge = nn.Conv2DTranspose(2 * width, width, 2, stride=2)
        self.convs = double_conv(2 * width, width)

    def forward(self, x: Tensor, skipped: Tensor) -> Tensor:
        return self.convs(paddle.concat([self.enlarge(x), skipped], 1))


class UNet(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.downs = nn.LayerList(list(map(double_conv, (3, *WIDTHS), WIDTHS)))
        self.bottom = double_conv(WIDTHS[-1], 2 * WIDTHS[-1])
        self.ups = nn.LayerList([Up(width) for width in reversed(WIDTHS)])
        self.head = nn.Conv2D(WIDTHS[0], 21, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for down in self.downs:
            skipped.append(down(x))
            x = F.max_pool2d(skipped[-1], 2)
        x = self.bottom(x)
        for level, up in enumerate(self.ups):
            x = up(x, skipped[-1 - level])
        return self.head(x)
