"""GPT-2, after Radford et al., "Language models are unsupervised multitask learners"."""

from __future__ import annotations

from typing import Any

import sculler
from sculler import Tensor, nn
from sculler.nn import functional as F
from sculler.zoo._blocks import (
    BlockOptions,
    Cache,
    Rooms,
    causal_mask,
    padding_mask,
    take_positions,
)
from sculler.zoo._files import Files
from sculler.zoo._generation import generate
from sculler.zoo._pretrained import Config, Pretrained, for_each
from sculler.zoo._text import Tokenizer


class GPT2(Pretrained):
    """Gives each token's logits for the next one. Padding takes up no positions."""

    task = "text-generation"
    _is_saved_transposed = False
    _renames = (
        (r"^transformer\.", ""),
        (r"\.attn\.(masked_)?bias|lm_head", None),
        ("^wte", "words"),
        ("^wpe", "positions"),
        (r"^h\.", "decoder."),
        ("ln_1", "self_norm"),
        ("ln_2", "feed_norm"),
        ("ln_f", "norm"),
        (r"attn\.c_proj", "self_attention.out"),
        (r"mlp\.c_fc", "feed_forward.up"),
        (r"mlp\.c_proj", "feed_forward.down"),
    )

    def __init__(self, config: Config, files: Files) -> None:
        super().__init__(config, files)
        config.expect(
            scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, tie_word_embeddings=True
        )
        width, length = config.size("n_embd"), config.size("n_positions")
        options = BlockOptions(
            width,
            config.size("n_head"),
            config.size("n_inner", 4 * width),
            config.get("activation_function", "gelu_new"),
            norm_first=True,
            epsilon=config.get("layer_norm_epsilon", 1e-5),
            dropout=config.get("resid_pdrop", 0.1),
            attention_dropout=config.get("attn_pdrop", 0.1),
        )
        self.tokenizer = Tokenizer(files, config["eos_token_id"], length, pads_left=True)
        self.words = nn.Embedding(config.size("vocab_size"), width)
        self.positions = nn.Embedding(length, width)
        self.dropout = nn.Dropout(config.get("embd_pdrop", 0.1))
        self.decoder = options.stack(config.size("n_layer"))
        self.norm = options.norm()

    def _renamed(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        renamed = super()._renamed(tensors)
        for name in [name for name in renamed if "attn.c_attn" in name]:
            thirds = renamed.pop(name).chunk(3, -1)
            for part, third in zip(("query", "key", "value"), thirds, strict=True):
                renamed[name.replace("attn.c_attn", f"self_attention.{part}")] = third
        return renamed

    def features(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, cache: Cache | None = None
    ) -> Tensor:
        """The final states. `attention_mask` covers the tokens in `cache` too."""
        new, seen = take_positions(input_ids.shape[1], cache)
        mask = causal_mask(new, seen)
        if attention_mask is not None:
            mask = mask & padding_mask(attention_mask)  # type: ignore[operator]
            counts = attention_mask.astype("int64").cumsum(1).index_select(new, 1)
            new = (counts - 1).clip(min=0)
        x = self.dropout(self.words(input_ids) + self.positions(new))
        for block in self.decoder:
            x = block(x, mask, cache=cache)
        return self.norm(x)

    def head(self, states: Tensor) -> Tensor:
        return sculler.matmul(states, self.words.weight, transpose_y=True)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, cache: Cache | None = None
    ) -> Tensor:
        return self.head(self.features(input_ids, attention_mask, cache))

    def generate(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any
    ) -> Tensor:
        """The new tokens. The options are `max_new_tokens`, `temperature`, `top_k` and `top_p`."""
        if attention_mask is not None and not attention_mask[:, -1:].astype("bool").all():
            raise ValueError("generate: each prompt needs a token, and its padding on the left")
        limit, most_new = self.config["n_positions"], options.get("max_new_tokens")
        compiles = self._gains_by_compiling(input_ids, attention_mask)
        rooms: Rooms = {}

        def next_logits(tokens: Tensor, cache: Cache) -> Tensor:
            if compiles and cache.length:
                if not rooms:
                    rooms.update(cache.rooms(min(limit, cache.length + (most_new or limit))))
                cache.length += 1
                return self._compiled_step(tokens, sculler.to_tensor(cache.length - 1), rooms)
            mask = attention_mask
            if mask is not None:
                added = cache.length + tokens.shape[1] - mask.shape[1]
                mask = F.pad(mask.astype("int64"), [0, 0, 0, added], value=1)
            return self.head(self.features(tokens, mask, cache)[:, -1])

        end = self.config["eos_token_id"]
        return generate(next_logits, input_ids, end, end, limit, **options)

    def _gains_by_compiling(self, input_ids: Tensor, attention_mask: Tensor | None) -> bool:
        """A batch's graph would hold packed copies of the weights, and hooks may fit no graph."""
        layers = self.sublayers(include_self=True)
        return (
            input_ids.shape[:1] == [1]
            and self.words.weight.place.is_cpu_place()
            and (attention_mask is None or bool(attention_mask.astype("bool").all()))
            and not any(each._forward_pre_hooks or each._forward_post_hooks for each in layers)
        )

    @sculler.jit.to_static
    def _compiled_step(self, token: Tensor, position: Tensor, rooms: Rooms) -> Tensor:
        return self.head(self.features(token, None, Cache.within(rooms, position))[:, -1])

    def preprocess(self, texts: Any, *, max_length: int | None = None) -> dict[str, Tensor]:
        """A batch of one text or a list, padded on the left."""
        return self.tokenizer(texts, max_length=max_length)

    def predict(
        self, texts: Any, *, max_new_tokens: int = 40, max_length: int | None = None, **options: Any
    ) -> Any:
        """The text that follows the prompt."""

        def write(batch: list[str]) -> list[str]:
            inputs = self.preprocess(batch, max_length=max_length)
            rows = self.generate(**inputs, max_new_tokens=max_new_tokens, **options)
            return [self.tokenizer.decode(row) for row in rows]

        return for_each(texts, write)
