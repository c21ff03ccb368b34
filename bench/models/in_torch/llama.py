"""A Llama-style decoder of 8 blocks, with the widths of SmolLM-135M and 32,000 words."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.tables import rotations

WORDS, WIDTH, HIDDEN, LONGEST = 32000, 576, 1536, 2048
HEADS, KEY_HEADS, HEAD_SIZE = 9, 3, 64


def linear(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs, bias=False)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x[..., : HEAD_SIZE // 2], x[..., HEAD_SIZE // 2 :]
    return x * cos + torch.cat([-second, first], -1) * sin


class Attention(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.q, self.out = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)
        self.k, self.v = (linear(WIDTH, KEY_HEADS * HEAD_SIZE) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        tokens = x.shape[1]
        q = rotated(self.q(x).reshape(-1, tokens, HEADS, HEAD_SIZE), cos, sin)
        k = rotated(self.k(x).reshape(-1, tokens, KEY_HEADS, HEAD_SIZE), cos, sin)
        v = self.v(x).reshape(-1, tokens, KEY_HEADS, HEAD_SIZE)
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        else:
            k, v = (each.repeat_interleave(HEADS // KEY_HEADS, 1) for each in (k, v))
            future = torch.full([tokens, tokens], -1e9).triu(1)
            mixed = ((q * HEAD_SIZE**-0.5) @ k.mT + future).softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).reshape(-1, tokens, WIDTH))


class Block(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.attention = Attention(fused)
        self.gate, self.up = linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)
        self.down = linear(HIDDEN, WIDTH)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x), cos, sin)
        y = self.norm2(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(nn.Module):
    """Gives a row of logits for each token of the batch."""

    def __init__(self, fused_attention: bool) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        cosines, sines = map(torch.tensor, rotations(LONGEST, HEAD_SIZE))
        self.register_buffer("cosines", cosines, persistent=False)
        self.register_buffer("sines", sines, persistent=False)
        self.blocks = nn.ModuleList([Block(fused_attention) for _ in range(8)])
        self.norm = nn.RMSNorm(WIDTH, 1e-5)
        self.head = linear(WIDTH, WORDS)

    def forward(self, ids: Tensor) -> Tensor:
        x, cos, sin = self.words(ids), self.cosines[: ids.shape[1]], self.sines[: ids.shape[1]]
        for block in self.blocks:
            x = block(x, cos, sin)
        return self.head(self.norm(x)).flatten(0, 1)
