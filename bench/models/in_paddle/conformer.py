"""A Conformer encoder of 12 blocks, with relative positions, for 80 mel bands."""

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from models.tables import offset_encodings

WIDTH, HEADS, HEAD_SIZE, LONGEST = 256, 4, 64, 512


class RelativeAttention(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.offsets = nn.Linear(WIDTH, WIDTH, bias_attr=False)
        self.content_bias = self.create_parameter([HEADS, 1, HEAD_SIZE])
        self.offset_bias = self.create_parameter([HEADS, 1, HEAD_SIZE])

    def forward(self, x: Tensor, encodings: Tensor) -> Tensor:
        x, frames = self.norm(x), x.shape[1]
        q, k, v, offsets = (
            each.reshape([-1, each.shape[1], HEADS, HEAD_SIZE]).transpose([0, 2, 1, 3])
            for each in (self.q(x), self.k(x), self.v(x), self.offsets(encodings))
        )
        by_offset = paddle.matmul(q + self.offset_bias, offsets, transpose_y=True)
        # With one more column, reading the rows at their old length shifts each by its index.
        padded = F.pad(by_offset, [1, 0, 0, 0]).reshape([-1, HEADS, 2 * frames, frames])
        by_key = padded[:, :, 1:].reshape([-1, HEADS, frames, 2 * frames - 1])[..., :frames]
        scores = paddle.matmul(q + self.content_bias, k, transpose_y=True) + by_key
        mixed = paddle.matmul(F.softmax(scores * HEAD_SIZE**-0.5), v)
        return self.out(mixed.transpose([0, 2, 1, 3]).reshape([-1, frames, WIDTH]))


class Convolution(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.expand = nn.Conv1D(WIDTH, 2 * WIDTH, 1)
        self.depthwise = nn.Conv1D(WIDTH, WIDTH, 31, padding=15, groups=WIDTH)
        self.batch_norm = nn.BatchNorm1D(WIDTH)
        self.project = nn.Conv1D(WIDTH, WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = F.glu(self.expand(self.norm(x).transpose([0, 2, 1])), 1)
        return self.project(F.silu(self.batch_norm(self.depthwise(x)))).transpose([0, 2, 1])


def feed_forward() -> nn.Layer:
    return nn.Sequential(
        nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.Silu(), nn.Linear(4 * WIDTH, WIDTH)
    )


class Block(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = feed_forward(), feed_forward()
        self.attention = RelativeAttention()
        self.convolution = Convolution()
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, encodings: Tensor) -> Tensor:
        x = x + 0.5 * self.before(x)
        x = x + self.attention(x, encodings)
        x = x + self.convolution(x)
        return self.norm(x + 0.5 * self.after(x))


class Conformer(nn.Layer):
    """Gives a row of 1,024 logits for every fourth frame of the batch."""

    def __init__(self) -> None:
        super().__init__()
        self.subsample = nn.Sequential(
            nn.Conv2D(1, WIDTH, 3, 2), nn.ReLU(), nn.Conv2D(WIDTH, WIDTH, 3, 2), nn.ReLU()
        )
        self.embed = nn.Linear(19 * WIDTH, WIDTH)
        encodings = paddle.to_tensor(offset_encodings(LONGEST, WIDTH)[None])
        self.register_buffer("encodings", encodings, persistable=False)
        self.blocks = nn.LayerList([Block() for _ in range(12)])
        self.head = nn.Linear(WIDTH, 1024)

    def forward(self, features: Tensor) -> Tensor:
        x = self.embed(self.subsample(features.unsqueeze(1)).transpose([0, 2, 1, 3]).flatten(2))
        encodings = self.encodings[:, LONGEST - x.shape[1] : LONGEST + x.shape[1] - 1]
        for block in self.blocks:
            x = block(x, encodings)
        return self.head(x).flatten(0, 1)
