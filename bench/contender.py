"""The driver's handle to a worker process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

RUNTIMES = ("paddle-inference", "onnxruntime", "openvino")
KEEP_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:"
    "glibc.malloc.hugetlb=1",
}

# With these, a peer uses no more than Sculler does under SCULLER_ISA=avx2. ONNX Runtime has no such
# setting, and keeps all that the CPU has.
HELD_TO_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
}


class WorkerError(RuntimeError):
    """A worker ended without answering."""


def interpreter_for(framework: str) -> str:
    if framework == "sculler":
        return sys.executable
    if framework == "onnxslim":
        return os.environ["SCULLER_FRONTENDS_PYTHON"]
    return os.environ[f"SCULLER_{'RUNTIMES' if framework in RUNTIMES else 'PEER'}_PYTHON"]


def environment_for(framework: str, threads: int) -> dict[str, str]:
    """Without inherited settings that could hold a library back, such as a fixed CPU type."""
    dropped: tuple[str, ...] = ("OPENBLAS_", "MKL_", "OMP_", "ONEDNN_", "DNNL_", "ATEN_")
    if framework != "sculler":
        dropped += ("PYTHONPATH",)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    held = HELD_TO_AVX2 if os.environ.get("SCULLER_ISA") == "avx2" else {}
    return inherited | held | {"OMP_NUM_THREADS": str(threads)}


class Contender:
    """A worker is stopped between its turns, so its idle threads cannot spin during another's."""

    def __init__(
        self, name: str, threads: int, compile_cache: str, worker: str, extras: Sequence[str] = ()
    ) -> None:
        self.name = name
        self.framework, *options = name.split()
        self.is_peer = self.framework != "sculler"
        self.is_compiled = "compiled" in options
        environment = environment_for(self.framework, threads)
        environment["TORCHINDUCTOR_CACHE_DIR"] = compile_cache
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed with the process
        self._process = subprocess.Popen(
            [
                interpreter_for(self.framework),
                Path(__file__).with_name(worker),
                str(threads),
                *name.split(),
                *extras,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            bufsize=1,
            env=environment | (KEEP_MEMORY if "keep-memory" in options else {}),
        )

    def ask(self, *request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # the missing reply reports it
            print(json.dumps(request), file=self._process.stdin)
        reply = self._process.stdout.readline()
        if not reply:
            self._log.seek(0)
            cause = " ".join(self._log.read().split())[-300:]
            raise WorkerError(f"{self.name} ended with status {self._process.wait()}: {cause}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(reply)

    def end(self) -> None:
        """Frees its memory."""
        self._process.kill()

    def close(self) -> None:
        self.end()
        self._process.communicate()
        self._log.close()
