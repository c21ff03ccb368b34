"""A U-Net of 32 to 512 channels, which gives each pixel the logits of 21 classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTHS = (32, 64, 128, 256)


def double_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Up(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.convs = double_conv(2 * width, width)

    def forward(self, x: Tensor, skipped: Tensor) -> Tensor:
        return self.convs(torch.cat([self.enlarge(x), skipped], 1))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.downs = nn.ModuleList(list(map(double_conv, (3, *WIDTHS), WIDTHS)))
        self.bottom = double_conv(WIDTHS[-1], 2 * WIDTHS[-1])
        self.ups = nn.ModuleList([Up(width) for width in reversed(WIDTHS)])
        self.head = nn.Conv2d(WIDTHS[0], 21, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for down in self.downs:
            skipped.append(down(x))
            x = F.max_pool2d(skipped[-1], 2)
        x = self.bottom(x)
        for level, up in enumerate(self.ups):
            x = up(x, skipped[-1 - level])
        return self.head(x)
