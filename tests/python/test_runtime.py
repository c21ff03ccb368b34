"""The process: threads, forks, signals, memory and random state."""

import signal
import sys

import pytest

import sculler
from processes import environment, run, started


def python(script, **variables):
    return run(
        sys.executable, "-c", f"import sculler\n{script}", env=environment(**variables)
    ).stdout


def test_a_forked_child_computes_in_parallel_even_if_a_thread_was_busy():
    script = """
import os, threading
x = sculler.ones([300, 300])
threading.Thread(target=lambda: [(x @ x).shape for _ in iter(int, 1)], daemon=True).start()
for _ in range(20):
    if (child := os.fork()) == 0:
        os._exit((x @ x).mean().item() != 300)
    assert os.waitpid(child, 0)[1] == 0
"""
    python(script, SCULLER_NUM_THREADS="3")


def test_a_daemon_thread_in_a_kernel_does_not_spoil_the_exit():
    script = """
import threading, time
x = sculler.ones([1 << 18])
threading.Thread(target=lambda: [x.exp().shape for _ in iter(int, 1)], daemon=True).start()
time.sleep(0.05)
"""
    python(script)


def test_ctrl_c_stops_a_backward_pass():
    script = """
import signal, sculler
signal.signal(signal.SIGINT, signal.default_int_handler)
x = y = sculler.to_tensor(sculler.ones([1 << 20]), stop_gradient=False)
for _ in range(2000):
    y = -y
y.register_hook(lambda _: print(flush=True))
try:
    y.backward()
except KeyboardInterrupt:
    print(x.grad)
"""
    with started(sys.executable, "-c", script) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == "None\n"


def test_freed_blocks_merge_however_large_they_are_together():
    script = """
blocks = [sculler.empty([1 << 20]) for _ in range(50)]
before = sculler._core.memory_stats()["reserved_bytes"]
del blocks[:-1]
whole = sculler.empty([48 << 20])
print(sculler._core.memory_stats()["reserved_bytes"] - before)
"""
    assert python(script) == "0\n"


def test_a_gap_above_the_cache_limit_goes_back_to_the_system():
    script = """
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * __import__("mmap").PAGESIZE
blocks = [sculler.ones([3 << 20]) for _ in range(9)]
before = resident()
del blocks[1:-1]
print((before - resident()) >> 20 > 60, [float(x.min()) for x in blocks])
"""
    assert python(script, SCULLER_CACHE_LIMIT_MB="20") == "True [1.0, 1.0]\n"


def test_the_cache_of_freed_memory_is_bounded():
    script = """
for size in range(1, 30):
    sculler.zeros([size * 1_000_003])
    assert sculler._core.memory_stats()["reserved_bytes"] <= 100 << 20
sculler._core.release_cached_memory()
print(sculler._core.memory_stats()["reserved_bytes"])
"""
    assert python(script, SCULLER_CACHE_LIMIT_MB="100") == "0\n"


def test_the_thread_count():
    assert python("print(sculler.get_num_threads())", SCULLER_NUM_THREADS="5") == "5\n"
    with pytest.raises(ValueError, match="thread"):
        sculler.set_num_threads(0)


def test_a_gpu_maps_to_the_cpu_when_asked_and_says_so_once():
    script = "import sculler; sculler.set_device('gpu'); print(sculler.ones([1]).cuda().place)"
    result = run(sys.executable, "-c", script, env=environment(SCULLER_GPU_AS_CPU="1"))
    assert result.stdout == "Place(cpu)\n" and result.stderr.count("runs on the CPU") == 1


def test_random_state_restores():
    sculler.seed(3)
    sculler.rand([2])
    state = sculler.get_rng_state()
    expected = sculler.rand([4]).tolist()
    assert sculler.rand([4]).tolist() != expected
    sculler.set_rng_state(state)
    assert sculler.rand([4]).tolist() == expected
    with pytest.raises(ValueError, match="seed, offset"):
        sculler.set_rng_state([[1]])


def test_importing_loads_no_heavy_module():
    heavy = ("PIL", "tqdm", "multiprocessing", "urllib.request", "sculler.nn")
    assert python(f"import sys; print([m for m in {heavy} if m in sys.modules])") == "[]\n"


def test_threads_beyond_the_cores_are_not_started_and_change_no_bits():
    script = """
import os, pathlib
allowed, sums = os.sched_getaffinity(0), set()
os.sched_setaffinity(0, [min(allowed)])
sculler.set_num_threads(7)
x = sculler.randn([1 << 18])
for cores in (1, min(len(allowed), 7)):
    sums |= {x.sum().item() for _ in range(1100)}
    names = [each.read_text().strip() for each in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(cores - names.count("sculler-worker"), len(sums))
    os.sched_setaffinity(0, allowed)
"""
    assert python(script).split() == ["1"] * 4
