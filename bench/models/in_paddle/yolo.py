"""A detector laid out as YOLOv8n: CSP blocks, SPPF, a PAN neck and three decoupled heads."""

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

BINS, CLASSES = 16, 80  # a box's side is a distribution over BINS distances


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Layer:
    return nn.Sequential(
        nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=False),
        nn.BatchNorm2D(outputs),
        nn.Silu(),
    )


class CrossStage(nn.Layer):
    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.entry = conv(inputs, outputs)
        self.blocks = nn.LayerList(
            [nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)]
        )
        self.exit = conv((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.entry(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        return self.exit(paddle.concat(parts, 1))


class PyramidPooling(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.entry = conv(width, width // 2)
        self.exit = conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.entry(x)]
        for _ in range(3):
            parts.append(F.max_pool2d(parts[-1], 5, 1, 2))
        return self.exit(paddle.concat(parts, 1))


class Head(nn.Layer):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.boxes, self.classes = (
            nn.Sequential(conv(inputs, width, 3), conv(width, width, 3), nn.Conv2D(width, width, 1))
            for width in (4 * BINS, CLASSES)
        )

    def forward(self, x: Tensor) -> Tensor:
        return paddle.concat([self.boxes(x), self.classes(x)], 1).flatten(2)


def stage(width: int, depth: int) -> nn.Layer:
    return nn.Sequential(conv(width // 2, width, 3, 2), CrossStage(width, width, depth, True))


class Detector(nn.Layer):
    """Gives [batch, value, anchor]: logits in training, and otherwise distances and scores."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv(3, 16, 3, 2), stage(32, 1), stage(64, 2))
        self.middle = stage(128, 2)
        self.coarse = nn.Sequential(stage(256, 1), PyramidPooling(256))
        self.up_middle, self.up_fine = CrossStage(384, 128), CrossStage(192, 64)
        self.shrink_fine, self.shrink_middle = conv(64, 64, 3, 2), conv(128, 128, 3, 2)
        self.down_middle, self.down_coarse = CrossStage(192, 128), CrossStage(384, 256)
        self.heads = nn.LayerList([Head(width) for width in (64, 128, 256)])

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up_middle(paddle.concat([F.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up_fine(paddle.concat([F.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down_middle(paddle.concat([self.shrink_fine(fine), middle], 1))
        coarse = self.down_coarse(paddle.concat([self.shrink_middle(middle), coarse], 1))
        levels = [self.heads[0](fine), self.heads[1](middle), self.heads[2](coarse)]
        logits = paddle.concat(levels, 2)
        if self.training:
            return logits
        boxes, classes = logits.split([4 * BINS, CLASSES], 1)
        shares = F.softmax(boxes.reshape([-1, 4, BINS, boxes.shape[2]]), 2)
        distances = (shares * paddle.arange(BINS, dtype="float32").unsqueeze(1)).sum(2)
        return paddle.concat([distances, F.sigmoid(classes)], 1)
