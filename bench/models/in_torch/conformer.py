"""A Conformer encoder of 12 blocks, with relative positions, for 80 mel bands."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.tables import offset_encodings

WIDTH, HEADS, HEAD_SIZE, LONGEST = 256, 4, 64, 512


class RelativeAttention(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.norm = nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.offsets = nn.Linear(WIDTH, WIDTH, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(HEADS, 1, HEAD_SIZE))
        self.offset_bias = nn.Parameter(torch.zeros(HEADS, 1, HEAD_SIZE))

    def forward(self, x: Tensor, encodings: Tensor) -> Tensor:
        x, frames = self.norm(x), x.shape[1]
        q, k, v, offsets = (
            each.reshape(-1, each.shape[1], HEADS, HEAD_SIZE).transpose(1, 2)
            for each in (self.q(x), self.k(x), self.v(x), self.offsets(encodings))
        )
        by_offset = (q + self.offset_bias) @ offsets.mT
        # With one more column, reading the rows at their old length shifts each by its index.
        padded = F.pad(by_offset, (1, 0)).reshape(-1, HEADS, 2 * frames, frames)
        by_key = padded[:, :, 1:].reshape(-1, HEADS, frames, 2 * frames - 1)[..., :frames]
        q, scale = q + self.content_bias, HEAD_SIZE**-0.5
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v, by_key * scale)
        else:
            mixed = ((q @ k.mT + by_key) * scale).softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).reshape(-1, frames, WIDTH))


class Convolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.expand = nn.Conv1d(WIDTH, 2 * WIDTH, 1)
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, 31, padding=15, groups=WIDTH)
        self.batch_norm = nn.BatchNorm1d(WIDTH)
        self.project = nn.Conv1d(WIDTH, WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = F.glu(self.expand(self.norm(x).transpose(1, 2)), 1)
        return self.project(F.silu(self.batch_norm(self.depthwise(x)))).transpose(1, 2)


def feed_forward() -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU(), nn.Linear(4 * WIDTH, WIDTH)
    )


class Block(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.before, self.after = feed_forward(), feed_forward()
        self.attention = RelativeAttention(fused)
        self.convolution = Convolution()
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, encodings: Tensor) -> Tensor:
        x = x + 0.5 * self.before(x)
        x = x + self.attention(x, encodings)
        x = x + self.convolution(x)
        return self.norm(x + 0.5 * self.after(x))


class Conformer(nn.Module):
    """Gives a row of 1,024 logits for every fourth frame of the batch."""

    def __init__(self, fused_attention: bool) -> None:
        super().__init__()
        self.subsample = nn.Sequential(
            nn.Conv2d(1, WIDTH, 3, 2),
            nn.ReLU(inplace=True),
            nn.Conv2d(WIDTH, WIDTH, 3, 2),
            nn.ReLU(inplace=True),
        )
        self.embed = nn.Linear(19 * WIDTH, WIDTH)
        encodings = torch.tensor(offset_encodings(LONGEST, WIDTH)[None])
        self.register_buffer("encodings", encodings, persistent=False)
        self.blocks = nn.ModuleList([Block(fused_attention) for _ in range(12)])
        self.head = nn.Linear(WIDTH, 1024)

    def forward(self, features: Tensor) -> Tensor:
        x = self.embed(self.subsample(features.unsqueeze(1)).transpose(1, 2).flatten(2))
        encodings = self.encodings[:, LONGEST - x.shape[1] : LONGEST + x.shape[1] - 1]
        for block in self.blocks:
            x = block(x, encodings)
        return self.head(x).flatten(0, 1)
