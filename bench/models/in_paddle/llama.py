"""A Llama-style decoder of 8 blocks, with the widths of SmolLM-135M and 32,000 words."""

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from models.tables import rotations

WORDS, WIDTH, HIDDEN, LONGEST = 32000, 576, 1536, 2048
HEADS, KEY_HEADS, HEAD_SIZE = 9, 3, 64


def linear(inputs: int, outputs: int) -> nn.Layer:
    return nn.Linear(inputs, outputs, bias_attr=False)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x[..., : HEAD_SIZE // 2], x[..., HEAD_SIZE // 2 :]
    return x * cos + paddle.concat([-second, first], -1) * sin


def for_every_head(x: Tensor) -> Tensor:
    """Spelt without repeat_interleave, which paddle2onnx converts wrongly."""
    return x.unsqueeze(3).tile([1, 1, 1, HEADS // KEY_HEADS, 1]).flatten(2, 3)


def fused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def plain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (each.transpose([0, 2, 1, 3]) for each in (q, k, v))
    scores = paddle.matmul(q * HEAD_SIZE**-0.5, k, transpose_y=True)
    future = paddle.triu(paddle.full(scores.shape[2:], -1e9), 1)
    return paddle.matmul(F.softmax(scores + future), v).transpose([0, 2, 1, 3])


class RMSNorm(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.weight = self.create_parameter([WIDTH])

    def forward(self, x: Tensor) -> Tensor:
        return x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.weight


class Attention(nn.Layer):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.attend = fused_attention if fused else plain_attention
        self.q, self.out = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)
        self.k, self.v = (linear(WIDTH, KEY_HEADS * HEAD_SIZE) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        tokens = x.shape[1]
        q = rotated(self.q(x).reshape([-1, tokens, HEADS, HEAD_SIZE]), cos, sin)
        k = rotated(self.k(x).reshape([-1, tokens, KEY_HEADS, HEAD_SIZE]), cos, sin)
        v = self.v(x).reshape([-1, tokens, KEY_HEADS, HEAD_SIZE])
        mixed = self.attend(q, for_every_head(k), for_every_head(v))
        return self.out(mixed.reshape([-1, tokens, WIDTH]))


class Block(nn.Layer):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = RMSNorm(), RMSNorm()
        self.attention = Attention(fused)
        self.gate, self.up = linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)
        self.down = linear(HIDDEN, WIDTH)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x), cos, sin)
        y = self.norm2(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(nn.Layer):
    """Gives a row of logits for each token of the batch."""

    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        cosines, sines = map(paddle.to_tensor, rotations(LONGEST, HEAD_SIZE))
        self.register_buffer("cosines", cosines, persistable=False)
        self.register_buffer("sines", sines, persistable=False)
        self.blocks = nn.LayerList([Block(fused) for _ in range(8)])
        self.norm = RMSNorm()
        self.head = linear(WIDTH, WORDS)

    def forward(self, ids: Tensor) -> Tensor:
        x, cos, sin = self.words(ids), self.cosines[: ids.shape[1]], self.sines[: ids.shape[1]]
        for block in self.blocks:
            x = block(x, cos, sin)
        return self.head(self.norm(x)).flatten(0, 1)
