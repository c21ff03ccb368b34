"""Tokens per second of GPT-2's greedy generation, with cached keys and values, in float32."""

import argparse
import importlib

from comparisons import Comparison, Group, comparisons
from contender import Contender
from generation_worker import NEW_TOKENS, PROMPT
from inference_models import onnx_file_of
from racing import EAGER, contenders_for, race
from report import duration, print_table
from roofline import machine_limits

# A peer's best setting counts.
#   keep-memory  as in workloads.py
#   bound        ONNX Runtime keeps the cache in its own values, through I/O binding
#   transposed   PyTorch's weights are [out, in], as in nn.Linear, not [in, out] as in the file
PEERS = [
    "onnxruntime keep-memory",
    "onnxruntime bound keep-memory",
    "torch keep-memory",
    "torch transposed keep-memory",
]


def tokens_of(contender: Contender) -> list[int]:
    weights = importlib.import_module("sculler.zoo").fetch("gpt2", "model.safetensors")
    return list(contender.ask("prepare", str(weights)))


def bench_generation(options: argparse.Namespace) -> None:
    onnx_file_of("gpt2.onnx")  # made here, so that a failure is not taken for a contender's
    with contenders_for([EAGER, *PEERS], options, "generation_worker.py") as contenders:
        ours, *peers = contenders
        expected = tokens_of(ours)
        if others := [peer.name for peer in peers if tokens_of(peer) != expected]:
            raise SystemExit(f"generation: Sculler's tokens differ from those of {others}")
        token_bytes = ours.ask("weight bytes")
        times = race(contenders, options.rounds // 2 + 1)
    limit = machine_limits(options).bytes_per_second
    rates = {name: NEW_TOKENS / seconds for name, seconds in times.items()}
    title = f"GPT-2, {NEW_TOKENS} tokens after {len(PROMPT)}"
    print_table(
        [title, "Tokens/s", "A token", "GB/s of weights"],
        [
            [name, f"{rate:.1f}", duration(1 / rate), f"{rate * token_bytes / 1e9:.1f}"]
            for name, rate in rates.items()
        ],
    )
    print(
        f"A token reads {token_bytes / 1e6:.0f} MB of weights, "
        f"and the machine at most {limit / 1e9:.1f} GB/s\n"
    )
    share = rates[EAGER] * token_bytes / limit, "bandwidth"
    theirs = {peer.name: 1 / rates[peer.name] for peer in peers}
    comparisons.append(
        Comparison(Group.GENERATION, "GPT-2, a token", 1 / rates[EAGER], theirs, share)
    )
