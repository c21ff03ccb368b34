"""GPT-2's greedy generation on one framework, in a process of its own, as in worker.py.

Usage: generation_worker.py THREADS FRAMEWORK [OPTION...]
"""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

import inference_worker
from inference_models import BATCH_AXIS, onnx_file_of
from worker import seconds_per_call

# "Alan Turing theorized that computers would one day become"
PROMPT = [36235, 39141, 18765, 1143, 326, 9061, 561, 530, 1110, 1716]
NEW_TOKENS = 64
LAYERS, HEADS, HEAD_SIZE = 12, 12, 64


class Sculler:
    def __init__(self, threads: int, options: list[str]) -> None:
        self.api: Any = importlib.import_module("sculler")
        self.version = f"Sculler {self.api.__version__} on {self.api._core.instruction_set()}"
        self.api.set_num_threads(threads)

    def load(self, weights: Path) -> None:
        self.model = self.api.zoo.load("gpt2")

    def generate(self) -> list[int]:
        prompt = self.api.to_tensor([PROMPT])
        return list(self.model.generate(prompt, max_new_tokens=NEW_TOKENS)[0].tolist())

    def weight_bytes(self) -> int:
        """What a token reads: all but the table of positions, of which it needs one row."""
        elements = sum(parameter.size for parameter in self.model.parameters())
        return int(4 * (elements - self.model.positions.weight.size))


class OnnxRuntime(inference_worker.OnnxRuntime):
    def __init__(self, threads: int, options: list[str]) -> None:
        super().__init__(threads, options)
        self.is_bound = "bound" in options

    def load(self, weights: Path) -> None:  # type: ignore[override]
        path = onnx_file_of("gpt2.onnx")
        self.settings.add_free_dimension_override_by_name(BATCH_AXIS, 1)
        self.session = self.api.InferenceSession(path, self.settings, ["CPUExecutionProvider"])
        self.inputs = [port.name for port in self.session.get_inputs()]
        self.outputs = [port.name for port in self.session.get_outputs()]

    def run(self, values: list[Any]) -> list[Any]:
        feeds = dict(zip(self.inputs, values, strict=True))
        if not self.is_bound:
            return list(self.session.run(self.outputs, feeds))
        binding = self.session.io_binding()
        for name, x in feeds.items():
            is_array = isinstance(x, np.ndarray)
            (binding.bind_cpu_input if is_array else binding.bind_ortvalue_input)(name, x)
        for name in self.outputs:
            binding.bind_output(name)
        self.session.run_with_iobinding(binding)
        logits, *cache = binding.get_outputs()
        return [logits.numpy(), *cache]

    def generate(self) -> list[int]:
        tokens, seen = list(PROMPT), 0
        cache = [np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32)] * (2 * LAYERS)
        for _ in range(NEW_TOKENS):
            mask = np.ones((1, len(tokens)), np.int64)
            positions = np.arange(seen, len(tokens))[None]
            logits, *cache = self.run([np.array([tokens[seen:]]), mask, positions, *cache])
            seen = len(tokens)
            tokens.append(int(logits.argmax()))
        return tokens[len(PROMPT) :]


class Torch:
    """Bare functions and a cache that is written in place, which is quicker than `transformers`."""

    def __init__(self, threads: int, options: list[str]) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.version = f"PyTorch {self.torch.__version__}"
        self.torch.set_num_threads(threads)
        self.is_transposed = "transposed" in options

    def load(self, weights: Path) -> None:
        saved = importlib.import_module("safetensors.torch").load_file(weights)
        # The copies leave the mapped file, for memory that may have huge pages.
        self.weights = {name: x.clone() for name, x in saved.items()}
        for name, x in saved.items():
            if self.is_transposed and name.startswith("h.") and x.ndim == 2:
                self.weights[name] = x.T.contiguous().T

    def linear(self, x: Any, name: str) -> Any:
        return self.torch.addmm(self.weights[f"{name}.bias"], x, self.weights[f"{name}.weight"])

    def norm(self, x: Any, name: str) -> Any:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.torch.layer_norm(x, scale.shape, scale, bias)

    def block(self, x: Any, name: str, cache: Any, seen: int) -> Any:
        functional, end = self.torch.nn.functional, seen + len(x)
        projected = self.linear(self.norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
        projected = projected.view(1, len(x), 3, HEADS, HEAD_SIZE).permute(2, 0, 3, 1, 4)
        cache[..., seen:end, :] = projected[1:]
        mixed = functional.scaled_dot_product_attention(
            projected[0], *cache[..., :end, :], is_causal=seen == 0
        )
        x = x + self.linear(mixed.transpose(1, 2).reshape(x.shape), f"{name}.attn.c_proj")
        inner = self.linear(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
        return x + self.linear(functional.gelu(inner, approximate="tanh"), f"{name}.mlp.c_proj")

    def generate(self) -> list[int]:
        tokens, seen = list(PROMPT), 0
        words, positions = self.weights["wte.weight"], self.weights["wpe.weight"]
        with self.torch.inference_mode():
            caches = self.torch.empty(LAYERS, 2, 1, HEADS, len(PROMPT) + NEW_TOKENS, HEAD_SIZE)
            for _ in range(NEW_TOKENS):
                x = words[tokens[seen:]] + positions[seen : len(tokens)]
                for layer, cache in enumerate(caches):
                    x = self.block(x, f"h.{layer}", cache, seen)
                seen = len(tokens)
                tokens.append(int((self.norm(x[-1:], "ln_f") @ words.T).argmax()))
        return tokens[len(PROMPT) :]


FRAMEWORKS = {"sculler": Sculler, "onnxruntime": OnnxRuntime, "torch": Torch}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # frameworks print
    threads, name, *options = sys.argv[1:]
    framework: Any = FRAMEWORKS[name](int(threads), options)
    for line in sys.stdin:
        match json.loads(line):
            case ["prepare", weights]:
                framework.load(Path(weights))
                reply = framework.generate()
            case ["time", duration]:
                reply = seconds_per_call(framework.generate, duration)
            case ["weight bytes"]:
                reply = framework.weight_bytes()
            case _:
                reply = framework.version
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
