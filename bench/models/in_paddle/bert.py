"""BERT-base with a sentence classifier, on Paddle's encoder."""

import paddle
from paddle import Tensor, nn

from workloads import PADDING_ID, VOCABULARY


class Bert(nn.Layer):
    """Without dropout, so that its losses can be compared."""

    def __init__(self) -> None:
        super().__init__()
        width = 768
        self.words = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(512, width)
        self.segments = nn.Embedding(2, width)
        self.norm = nn.LayerNorm(width)
        layer = nn.TransformerEncoderLayer(width, 12, 4 * width, dropout=0, activation="gelu")
        self.encoder = nn.TransformerEncoder(layer, 12)
        self.pooler = nn.Linear(width, width)
        self.head = nn.Linear(width, 2)

    def forward(self, ids: Tensor) -> Tensor:
        mask = (ids == PADDING_ID).astype("float32").unsqueeze([1, 2]) * -1e4
        x = self.words(ids) + self.positions(paddle.arange(ids.shape[1]))
        x = self.encoder(self.norm(x + self.segments(paddle.zeros_like(ids))), mask)
        return self.head(self.pooler(x[:, 0]).tanh())
