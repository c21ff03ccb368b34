"""Swin-T in PyTorch, with the parameter names that it has in Paddle."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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
    x = x.reshape(batch, side // WINDOW, WINDOW, side // WINDOW, WINDOW, width)
    return x.transpose(2, 3).reshape(-1, WINDOW * WINDOW, width)


def reassemble(windows: Tensor, side: int) -> Tensor:
    width = windows.shape[-1]
    x = windows.view(-1, side // WINDOW, side // WINDOW, WINDOW, WINDOW, width)
    return x.transpose(2, 3).reshape(-1, side, side, width)


class WindowAttention(nn.Module):
    def __init__(self, width: int, fused: bool) -> None:
        super().__init__()
        self.heads, self.fused = width // HEAD_SIZE, fused
        self.bias_table = nn.Parameter(torch.zeros((2 * WINDOW - 1) ** 2, self.heads))
        self.positions = torch.tensor(relative_positions())
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        count, tokens, width = x.shape
        q, k, v = self.qkv(x).view(count, tokens, 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()
        bias = self.bias_table[self.positions].T.contiguous().view(1, -1, tokens, tokens)
        if mask is not None:
            bias = bias + mask.unsqueeze(1)
        if self.fused:
            bias = bias if mask is None else bias.repeat(count // len(mask), 1, 1, 1)
            mixed = F.scaled_dot_product_attention(q, k, v, bias)
        else:
            scores = ((q * HEAD_SIZE**-0.5) @ k.mT).view(-1, *bias.shape) + bias
            mixed = scores.flatten(0, 1).softmax(-1) @ v
        return self.proj(mixed.transpose(1, 2).reshape(count, tokens, width))


class Block(nn.Module):
    def __init__(self, width: int, side: int, shifted: bool, fused: bool) -> None:
        super().__init__()
        self.shift = WINDOW // 2 if shifted and side > WINDOW else 0
        self.mask = torch.tensor(shift_mask(side)) if self.shift else None
        self.norm1 = nn.LayerNorm(width)
        self.attention = WindowAttention(width, fused)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm1(x)
        if self.shift:
            y = y.roll((-self.shift, -self.shift), (1, 2))
        y = reassemble(self.attention(partition(y), self.mask), x.shape[1])
        if self.shift:
            y = y.roll((self.shift, self.shift), (1, 2))
        x = x + y
        return x + self.mlp(self.norm2(x))


class PatchMerging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        corners = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.reduction(self.norm(torch.cat(corners, -1)))


class SwinTiny(nn.Module):
    def __init__(self, fused_attention: bool) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, stride=4)
        self.patch_norm = nn.LayerNorm(WIDTH)
        layers: list[nn.Module] = []
        for stage, depth in enumerate(DEPTHS):
            width, side = WIDTH << stage, SIDE >> stage
            if stage:
                layers.append(PatchMerging(width // 2))
            layers += [Block(width, side, i % 2 == 1, fused_attention) for i in range(depth)]
        self.blocks = nn.Sequential(*layers)
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patch_norm(self.patches(images).permute(0, 2, 3, 1))
        return self.head(self.norm(self.blocks(x)).mean((1, 2)))
