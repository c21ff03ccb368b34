"""ConvNeXt-Tiny."""

from paddle import Tensor, nn


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of an image."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.transpose([0, 2, 3, 1])).transpose([0, 3, 1, 2])


class Block(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2D(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, 1e-6)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.gamma = self.create_parameter([width])

    def forward(self, x: Tensor) -> Tensor:
        y = self.mlp(self.norm(self.depthwise(x).transpose([0, 2, 3, 1])))
        return x + (self.gamma * y).transpose([0, 3, 1, 2])


class ConvNeXtTiny(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv2D(3, 96, 4, stride=4), ChannelNorm(96, 1e-6)]
        for stage, depth in enumerate((3, 3, 9, 3)):
            width = 96 << stage
            if stage:
                layers += [ChannelNorm(width // 2, 1e-6), nn.Conv2D(width // 2, width, 2, stride=2)]
            layers += [Block(width) for _ in range(depth)]
        self.features = nn.Sequential(*layers)
        self.norm = nn.LayerNorm(width, 1e-6)
        self.head = nn.Linear(width, 1000)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.norm(self.features(images).mean([2, 3])))
