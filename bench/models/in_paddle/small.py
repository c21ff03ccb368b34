"""A linear model and an LSTM."""

import paddle
from paddle import nn


class Regressor(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(10, 1)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.linear(x)


class SequenceClassifier(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(256, 512, num_layers=2)
        self.head = nn.Linear(512, 10)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.lstm(x)[0].mean(1))
