"""The transformer block, in the variants that the zoo's models need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import sculler
from sculler import Tensor, nn
from sculler._core import is_capturing, ops
from sculler.nn import functional as F
from sculler.zoo._pretrained import Config, Renames

# The names that DETR's and Whisper's checkpoints give to the parts of a block.
SEQ2SEQ_RENAMES: Renames = (
    (r"^model\.", ""),
    (r"coder\.layers\.", "coder."),
    ("self_attn_layer_norm", "self_norm"),
    ("encoder_attn_layer_norm", "cross_norm"),
    ("final_layer_norm", "feed_norm"),
    ("self_attn", "self_attention"),
    ("encoder_attn", "cross_attention"),
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    ("out_proj", "out"),
    ("fc1", "feed_forward.up"),
    ("fc2", "feed_forward.down"),
    (r"coder\.layer_?norm", "coder_norm"),
)
# Each layer's keys and values, in tensors that are longer than the tokens so far.
Rooms: TypeAlias = dict["Attention", tuple[Tensor, Tensor]]
_ACTIVATIONS = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_new": lambda: nn.GELU(approximate=True),
    "gelu_pytorch_tanh": lambda: nn.GELU(approximate=True),
    "silu": nn.Silu,
}


def activation(name: str) -> nn.Layer:
    if name not in _ACTIVATIONS:
        raise NotImplementedError(f"the zoo has no activation {name!r}, only {list(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]()  # type: ignore[operator]


@dataclass(frozen=True)
class BlockOptions:
    width: int
    heads: int
    inner_width: int
    activation: str
    norm_first: bool
    epsilon: float = 1e-5
    dropout: float = 0.0
    attention_dropout: float = 0.0
    inner_dropout: float = 0.0
    head_width: int | None = None
    scale: float | None = None
    bias: bool = True
    key_bias: bool = True
    is_gated: bool = False
    rms_norm: bool = False

    def norm(self) -> nn.Layer:
        return (RMSNorm if self.rms_norm else nn.LayerNorm)(self.width, self.epsilon)

    def stack(self, count: int, *, cross: bool = False) -> nn.LayerList:
        return nn.LayerList([Block(self, cross) for _ in range(count)])


class Cache:
    """The keys and values of the tokens so far. With it, a decoder needs only the new ones."""

    def __init__(self) -> None:
        self.length = 0
        self.entries: dict[Attention, tuple[_History, _History]] = {}

    def rooms(self, capacity: int) -> Rooms:
        """Copies of the keys and values, each with room for `capacity` tokens."""
        return {
            layer: (keys.with_room(capacity), values.with_room(capacity))
            for layer, (keys, values) in self.entries.items()
        }

    @classmethod
    def within(cls, rooms: Rooms, position: Tensor) -> Cache:
        """For a graph that adds one token. It serves every `position` with one plan."""
        cache = cls()
        cache.length = length = ops.sized_by(position).shape[0]
        for layer, (keys, values) in rooms.items():
            cache.entries[layer] = _FixedHistory(keys, length), _FixedHistory(values, length)
        return cache


class _History:
    """Keys or values, [batch, tokens, heads, width], with room to add more in place.

    The room is [batch, heads, tokens, width], so that attention reads each head in one run.
    """

    def __init__(self, first: Tensor) -> None:
        self.filled = first
        self._room: Tensor | None = None

    def with_room(self, capacity: int) -> Tensor:
        batch, length, heads, width = self.filled.shape
        room = sculler.empty(
            [batch, heads, capacity, width], self.filled.dtype, device=self.filled.place
        )
        room[:, :, :length] = ops.swap_axes(self.filled, 1, 2)
        return room

    def extend(self, new: Tensor) -> Tensor:
        start = self.filled.shape[1]
        end = start + new.shape[1]
        if sculler.is_grad_enabled() or is_capturing():  # a gradient may need the old tensor
            self.filled, self._room = sculler.concat([self.filled, new], 1), None
            return self.filled
        if self._room is None or end > self._room.shape[2]:
            self._room = self.with_room(2 * end)
        self._room[:, :, start:end] = ops.swap_axes(new, 1, 2)
        self.filled = _first_tokens(self._room, end)
        return self.filled


class _FixedHistory(_History):
    def __init__(self, room: Tensor, length: int) -> None:
        self._fixed, self._length = room, length

    def extend(self, new: Tensor) -> Tensor:
        self._fixed[:, :, self._length] = new[:, 0]
        return _first_tokens(self._fixed, self._length + 1)


def _first_tokens(room: Tensor, count: int) -> Tensor:
    return ops.narrow(ops.swap_axes(room, 1, 2), 1, 0, count)


def take_positions(count: int, cache: Cache | None) -> tuple[Tensor, Tensor]:
    """The positions of `count` new tokens, and of all tokens. The cache counts the new ones in."""
    start = cache.length if cache else 0
    if cache:
        cache.length += count
    return sculler.arange(count) + start, sculler.arange(start + count)


def causal_mask(new: Tensor, seen: Tensor) -> Tensor:
    return new.unsqueeze(1) >= seen


def padding_mask(attention_mask: Tensor | None) -> Tensor | None:
    """From [batch, keys], with 0 for padding, to what attention takes."""
    return None if attention_mask is None else attention_mask.astype("bool").unsqueeze([1, 2])


class RMSNorm(nn.Layer):
    def __init__(self, width: int, epsilon: float) -> None:
        super().__init__()
        self.width, self.epsilon = width, epsilon
        self.weight = self.create_parameter([width], default_initializer=nn.initializer.Constant(1))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, [self.width], self.weight, self.epsilon)[0]


class Attention(nn.Layer):
    def __init__(self, options: BlockOptions, is_cross: bool) -> None:
        super().__init__()
        width, heads, bias = options.width, options.heads, options.bias
        if not options.head_width and width % heads:
            raise ValueError(f"a width of {width} cannot be shared among {heads} attention heads")
        self.options, self.is_cross = options, is_cross
        self.head_width = options.head_width or width // heads
        inner = heads * self.head_width
        self.query = nn.Linear(width, inner, bias_attr=bias)
        self.key = nn.Linear(width, inner, bias_attr=bias and options.key_bias)
        self.value = nn.Linear(width, inner, bias_attr=bias)
        self.out = nn.Linear(inner, width, bias_attr=bias)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, cache: Cache | None
    ) -> Tensor:
        split = [0, 0, self.options.heads, self.head_width]
        past = cache.entries.get(self) if cache else None
        if past and self.is_cross:
            key, value = past[0].filled, past[1].filled
        else:
            key, value = self.key(key).reshape(split), self.value(value).reshape(split)
            if past:
                key, value = past[0].extend(key), past[1].extend(value)
            elif cache:
                cache.entries[self] = _History(key), _History(value)
        mixed = F.scaled_dot_product_attention(
            self.query(query).reshape(split),
            key,
            value,
            mask,
            self.options.attention_dropout,
            training=self.training,
            scale=self.options.scale,
        )
        return self.out(mixed.flatten(2))


class FeedForward(nn.Layer):
    def __init__(self, options: BlockOptions) -> None:
        super().__init__()
        width, inner, bias = options.width, options.inner_width, options.bias
        self.up = nn.Linear(width, inner, bias_attr=bias)
        self.gate = nn.Linear(width, inner, bias_attr=bias) if options.is_gated else None
        self.activation = activation(options.activation)
        self.dropout = nn.Dropout(options.inner_dropout)
        self.down = nn.Linear(inner, width, bias_attr=bias)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.activation(self.up(x))
        return self.down(self.dropout(inner if self.gate is None else inner * self.gate(x)))


class Block(nn.Layer):
    """Self-attention, attention to `memory` if it is a decoder's, and a feed-forward network."""

    def __init__(self, options: BlockOptions, cross: bool) -> None:
        super().__init__()
        self.norm_first = options.norm_first
        self.dropout = nn.Dropout(options.dropout)
        self.self_attention, self.self_norm = Attention(options, False), options.norm()
        if cross:
            self.cross_attention, self.cross_norm = Attention(options, True), options.norm()
        self.feed_forward, self.feed_norm = FeedForward(options), options.norm()

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        memory: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Cache | None = None,
        position: Tensor | None = None,
        memory_position: Tensor | None = None,
    ) -> Tensor:
        """The positions, which are DETR's, are added to queries and keys but not to values."""
        y = self._enter(x, self.self_norm)
        placed = _placed(y, position)
        x = self._leave(x, self.self_attention(placed, placed, y, mask, cache), self.self_norm)
        if memory is not None:
            query = _placed(self._enter(x, self.cross_norm), position)
            key = _placed(memory, memory_position)
            y = self.cross_attention(query, key, memory, memory_mask, cache)
            x = self._leave(x, y, self.cross_norm)
        return self._leave(x, self.feed_forward(self._enter(x, self.feed_norm)), self.feed_norm)

    def _enter(self, x: Tensor, norm: nn.Layer) -> Tensor:
        return norm(x) if self.norm_first else x

    def _leave(self, x: Tensor, branch: Tensor, norm: nn.Layer) -> Tensor:
        x = x + self.dropout(branch)
        return x if self.norm_first else norm(x)


def _placed(x: Tensor, position: Tensor | None) -> Tensor:
    return x if position is None else x + position


def seq2seq_stack(config: Config, side: str, **options: Any) -> nn.LayerList:
    """The "encoder" or "decoder" of a config like DETR's and Whisper's."""
    config.expect(scale_embedding=False)
    return BlockOptions(
        config.size("d_model"),
        config.size(f"{side}_attention_heads"),
        config.size(f"{side}_ffn_dim"),
        config["activation_function"],
        dropout=config.get("dropout", 0.0),
        attention_dropout=config.get("attention_dropout", 0.0),
        inner_dropout=config.get("activation_dropout", 0.0),
        **options,
    ).stack(config.size(f"{side}_layers"), cross=side == "decoder")
