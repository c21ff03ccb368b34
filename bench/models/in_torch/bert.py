"""BERT-base in PyTorch, with the parameter names that it has in Paddle."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workloads import PADDING_ID, VOCABULARY

WIDTH, HEADS = 768, 12


class SelfAttention(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(WIDTH, WIDTH) for _ in range(4)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (
            project(x).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v, mask)
        else:
            mixed = ((q * (WIDTH // HEADS) ** -0.5) @ k.mT + mask).softmax(-1) @ v
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.self_attn = SelfAttention(fused)
        self.linear1, self.linear2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.norm1(x + self.self_attn(x, mask))
        return self.norm2(x + self.linear2(F.gelu(self.linear1(x))))


class Bert(nn.Module):
    def __init__(self, fused_attention: bool) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(512, WIDTH)
        self.segments = nn.Embedding(2, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        layers = nn.ModuleList(EncoderLayer(fused_attention) for _ in range(12))
        self.encoder = nn.ModuleDict({"layers": layers})
        self.pooler = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, ids: Tensor) -> Tensor:
        mask = (ids == PADDING_ID).float()[:, None, None] * -1e4
        x = self.words(ids) + self.positions(torch.arange(ids.shape[1]))
        x = self.norm(x + self.segments(torch.zeros_like(ids)))
        for layer in self.encoder["layers"]:
            x = layer(x, mask)
        return self.head(self.pooler(x[:, 0]).tanh())
