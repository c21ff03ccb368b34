"""Swin-T as model repositories spell it in Paddle."""

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from models.swin_layout import (
    DEPTHS,
    HEAD_SIZE,
    SIDE,
    WIDTH,
    WINDOW,
    relative_positions,
    shift_mask,
)


def partition(x: Tensor) -> Tensor:
    batch, side, _, width = x.shape
    x = x.reshape([batch, side // WINDOW, WINDOW, side // WINDOW, WINDOW, width])
    return x.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, WINDOW * WINDOW, width])


def reassemble(windows: Tensor, side: int) -> Tensor:
    width = windows.shape[-1]
    x = windows.reshape([-1, side // WINDOW, side // WINDOW, WINDOW, WINDOW, width])
    return x.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, side, side, width])


class WindowAttention(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // HEAD_SIZE
        self.bias_table = self.create_parameter([(2 * WINDOW - 1) ** 2, self.heads])
        self.register_buffer("positions", paddle.to_tensor(relative_positions()))
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        count, tokens, width = x.shape
        qkv = self.qkv(x).reshape([count, tokens, 3, self.heads, -1]).transpose([2, 0, 3, 1, 4])
        q, k, v = qkv[0], qkv[1], qkv[2]
        scores = paddle.matmul(q * HEAD_SIZE**-0.5, k.transpose([0, 1, 3, 2]))
        bias = paddle.index_select(self.bias_table, self.positions).reshape([tokens, tokens, -1])
        scores = scores + bias.transpose([2, 0, 1]).unsqueeze(0)
        if mask is not None:
            scores = scores.reshape([-1, mask.shape[0], self.heads, tokens, tokens])
            scores = (scores + mask.unsqueeze(1)).reshape([count, self.heads, tokens, tokens])
        mixed = paddle.matmul(F.softmax(scores), v)
        return self.proj(mixed.transpose([0, 2, 1, 3]).reshape([count, tokens, width]))


class Block(nn.Layer):
    def __init__(self, width: int, side: int, shifted: bool) -> None:
        super().__init__()
        self.shift = WINDOW // 2 if shifted and side > WINDOW else 0
        self.register_buffer("mask", paddle.to_tensor(shift_mask(side)) if self.shift else None)
        self.norm1 = nn.LayerNorm(width)
        self.attention = WindowAttention(width)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm1(x)
        if self.shift:
            y = paddle.roll(y, (-self.shift, -self.shift), (1, 2))
        y = reassemble(self.attention(partition(y), self.mask), x.shape[1])
        if self.shift:
            y = paddle.roll(y, (self.shift, self.shift), (1, 2))
        x = x + y
        return x + self.mlp(self.norm2(x))


class PatchMerging(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias_attr=False)

    def forward(self, x: Tensor) -> Tensor:
        corners = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.reduction(self.norm(paddle.concat(corners, -1)))


class SwinTiny(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2D(3, WIDTH, 4, stride=4)
        self.patch_norm = nn.LayerNorm(WIDTH)
        layers: list[nn.Layer] = []
        for stage, depth in enumerate(DEPTHS):
            width, side = WIDTH << stage, SIDE >> stage
            if stage:
                layers.append(PatchMerging(width // 2))
            layers += [Block(width, side, i % 2 == 1) for i in range(depth)]
        self.blocks = nn.Sequential(*layers)
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patch_norm(self.patches(images).transpose([0, 2, 3, 1]))
        return self.head(self.norm(self.blocks(x)).mean([1, 2]))
