"""The vision transformer and GPT-2."""

import paddle
from paddle import nn
from paddle.nn import functional as F


class Attention(nn.Layer):
    def __init__(self, width: int, heads: int, fused: bool, causal: bool) -> None:
        super().__init__()
        assert fused or not causal
        self.heads, self.fused, self.causal = heads, fused, causal
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        batch, tokens, width = x.shape
        q, k, v = self.qkv(x).reshape([batch, tokens, 3, self.heads, -1]).unbind(2)
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        else:
            q, k, v = (part.transpose([0, 2, 1, 3]) for part in (q, k, v))
            scores = paddle.matmul(q * (width // self.heads) ** -0.5, k, transpose_y=True)
            mixed = paddle.matmul(F.softmax(scores), v).transpose([0, 2, 1, 3])
        return self.proj(mixed.reshape([batch, tokens, width]))


class Block(nn.Layer):
    def __init__(self, width: int, heads: int, fused: bool, is_gpt: bool = False) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = Attention(width, heads, fused, causal=is_gpt)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(approximate=is_gpt), nn.Linear(4 * width, width)
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class VisionTransformer(nn.Layer):
    """Classifies 224 x 224 images, cut into 16 x 16 patches."""

    def __init__(self, width: int, depth: int, heads: int, classes: int, fused: bool) -> None:
        super().__init__()
        self.patches = nn.Conv2D(3, width, 16, stride=16)
        self.token = self.create_parameter([1, 1, width])
        self.positions = self.create_parameter([1, 197, width])
        self.blocks = nn.Sequential(*(Block(width, heads, fused) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, classes)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        patches = self.patches(images).flatten(2).transpose([0, 2, 1])
        token = self.token.expand([images.shape[0], -1, -1])
        x = paddle.concat([token, patches], axis=1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


class GPT(nn.Layer):
    """GPT-2 without dropout. Gives a row of logits for each token of the batch."""

    def __init__(self, width: int, depth: int, heads: int, words: int, length: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.positions = self.create_parameter([length, width])
        self.blocks = nn.Sequential(*(Block(width, heads, True, True) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: paddle.Tensor) -> paddle.Tensor:
        x = self.norm(self.blocks(self.words(ids) + self.positions))
        return paddle.matmul(x.flatten(0, 1), self.words.weight, transpose_y=True)


def vit_tiny(classes: int = 1000, fused_attention: bool = True) -> VisionTransformer:
    return VisionTransformer(192, 12, 3, classes, fused_attention)
