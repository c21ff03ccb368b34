"""The server's throughput beside the predictor's own, and its endurance under reloads."""

import argparse
import contextlib
import json
import selectors
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from contender import environment_for
from report import print_table, verdict

CLIENTS = 16
TARGET_SHARE = 0.85
ROUND_SECONDS = 3
IMAGE = (3, 224, 224)
REQUESTS, REQUESTS_A_RELOAD, SETTLING_REQUESTS = 100_000, 2_000, 20_000
GROWTH_LIMIT = 0.05


def save(network: Any, path: Path, row_shape: tuple[int, ...]) -> None:
    import sculler

    spec = sculler.static.InputSpec([None, *row_shape], "float32", "x")
    sculler.jit.save(network.eval(), str(path / "inference"), [spec])


@contextlib.contextmanager
def server(folder: Path, threads: int, *flags: object) -> Iterator[tuple[subprocess.Popen, int]]:
    """A server of one model named m, and its port."""
    command = [sys.executable, "-m", "sculler", "serve", folder, "--name=m", "--port=0", *flags]
    with subprocess.Popen(
        list(map(str, command)),
        env=environment_for("sculler", threads),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield process, int(process.stdout.readline().rpartition(b":")[2])
        finally:
            process.send_signal(signal.SIGTERM)


def request_for(x: np.ndarray) -> bytes:
    """With binary tensors both ways, as tritonclient sends it."""
    entry = {"name": "x", "datatype": "FP32", "shape": x.shape}
    entry["parameters"] = {"binary_data_size": x.nbytes}
    head = json.dumps({"inputs": [entry], "parameters": {"binary_data_output": True}})
    return (
        f"POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\n"
        f"Inference-Header-Content-Length: {len(head)}\r\n"
        f"Content-Length: {len(head) + x.nbytes}\r\n\r\n{head}"
    ).encode() + x.tobytes()


def answers(port: int, request: bytes, goes_on: Callable[[], bool]) -> Iterator[bytes]:
    """Each client asks again when it has its answer, while `goes_on`. A refusal gives b"".

    The clients share the cores with the server, so they are one thread that builds nothing.
    """
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as stack:
        for _ in range(CLIENTS):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if goes_on():
                client.sendall(request)
                selector.register(client, selectors.EVENT_READ, bytearray())
        while selector.get_map():
            for key, _ in selector.select():
                part = key.fileobj.recv(65536)
                if not part:
                    raise SystemExit("the server closed a connection without an answer")
                key.data.extend(part)
                head, gap, body = bytes(key.data).partition(b"\r\n\r\n")
                if not gap or len(body) < int(head.split(b"\nContent-Length:")[1].split()[0]):
                    continue
                key.data.clear()
                if goes_on():
                    key.fileobj.sendall(request)
                else:
                    selector.unregister(key.fileobj)
                yield body if head.startswith(b"HTTP/1.1 200") else b""


def served_rate(port: int, image: np.ndarray, expected: np.ndarray) -> float:
    request, start = request_for(image), time.perf_counter()
    bodies = list(answers(port, request, lambda: time.perf_counter() < start + ROUND_SECONDS))
    rate = len(bodies) / (time.perf_counter() - start)
    for body in bodies:
        scores = np.frombuffer(body[-expected.nbytes :], np.float32)
        np.testing.assert_allclose(scores, expected[0], atol=1e-4 * np.abs(expected).max())
    return rate


def own_rate(predictor: Any, batch: Any, streams: int) -> float:
    """With the input already in a tensor, and the output left in one."""

    def stream(_: int) -> float:
        count, start = 0, time.perf_counter()
        while time.perf_counter() < start + ROUND_SECONDS:
            predictor.run([batch])
            count += batch.shape[0]
        return count / (time.perf_counter() - start)

    with ThreadPoolExecutor(streams) as pool:
        return sum(pool.map(stream, range(streams)))


def bench_throughput(folder: Path, options: argparse.Namespace) -> None:
    import sculler

    save(sculler.vision.models.resnet18(), folder, IMAGE)
    sculler.set_num_threads(options.threads)
    image = np.random.default_rng(0).uniform(-1, 1, (1, *IMAGE)).astype(np.float32)
    own = {}
    with contextlib.ExitStack() as stack:
        for streams in sorted({1, options.threads}):
            threads = options.threads // streams
            predictor = sculler._core.Predictor.load(folder, threads=threads)
            expected = predictor.run([sculler.to_tensor(image)])[0].numpy()
            for rows in (1, 8, CLIENTS):
                batch = sculler.to_tensor(image.repeat(rows, 0))
                predictor.run([batch])
                name = f"In process, {streams} at once, batches of {rows}"
                own[name] = partial(own_rate, predictor, batch, streams)
        _, port = stack.enter_context(server(folder, options.threads))
        ways = own | {"Served": partial(served_rate, port, image, expected)}
        rounds = [[way() for way in ways.values()] for _ in range(options.rounds // 2 + 1)]
    rates = dict(zip(ways, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    best = max(rates[name] for name in own)
    print_table(
        ["ResNet-18", "Images a second", "Share of the best in process"],
        [[name, f"{rate:.1f}", f"{rate / best:.2f}"] for name, rate in rates.items()],
    )
    share = rates["Served"] / best
    print(f"serving {CLIENTS} clients, with the default flags: {verdict(share, TARGET_SHARE)}\n")


def resident_mib(process: subprocess.Popen) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


def bench_endurance(folder: Path, options: argparse.Namespace) -> None:
    from sculler import nn

    def publish(version: int) -> None:
        """A model whose answer to zeros is its version."""
        bias = nn.initializer.Constant(version)
        layers = nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 1, bias_attr=bias)
        save(nn.Sequential(*layers), folder / str(version), (16,))
        shutil.rmtree(folder / str(version - 5), ignore_errors=True)

    publish(1)
    tickets, request = iter(range(REQUESTS)), request_for(np.zeros((1, 16), np.float32))
    right, versions, start = 0, set(), time.perf_counter()
    with server(folder, options.threads, "--poll", 0.01) as (process, port):
        replies = answers(port, request, lambda: next(tickets, None) is not None)
        for count, body in enumerate(replies, 1):
            if body:
                version = int(json.loads(body[:-4])["model_version"])
                versions.add(version)
                right += body[-4:] == np.float32(version).tobytes()
            if count == SETTLING_REQUESTS:
                first = resident_mib(process)
            if count == REQUESTS - CLIENTS:  # the connections are still open
                last = resident_mib(process)
            if count % REQUESTS_A_RELOAD == 0:
                publish(count // REQUESTS_A_RELOAD + 1)
        rate = REQUESTS / (time.perf_counter() - start)
    growth, lost = last / first - 1, REQUESTS - right
    print(
        f"{REQUESTS:,} requests to a small model, {rate:,.0f} a second, on {len(versions)} "
        f"versions: {lost} lost or wrong ({'meets' if lost == 0 else 'MISSES'} none); resident MiB "
        f"{first:.1f} after {SETTLING_REQUESTS:,} and {last:.1f} at the end, "
        f"{growth:.1%} ({'meets' if growth < GROWTH_LIMIT else 'MISSES'} under 5%)\n"
    )


def bench_serving(options: argparse.Namespace) -> None:
    for part in (bench_throughput, bench_endurance):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), options)
