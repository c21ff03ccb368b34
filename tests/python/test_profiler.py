"""paddle.profiler. Nothing here depends on how long anything takes."""

import json
import re
import threading

import numpy as np
import pytest

import sculler
from capturing import call, capture
from sculler import profiler
from sculler.io import DataLoader, TensorDataset
from sculler.nn import functional as F
from sculler.profiler import Profiler, ProfilerState, RecordEvent, SummaryView


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names(recorded, category):
    return [event.name for event in recorded.profiler_result.events if event.category == category]


def train_step():
    w = sculler.ones([3, 4])
    w.stop_gradient = False
    with RecordEvent("forward"):
        loss = (sculler.ones([2, 3]) @ w).tanh().sum()
    loss.backward()
    w.grad.add_(w.grad)


def test_the_trace_holds_ops_gradients_and_user_events_nested(tmp_path):
    with Profiler(record_shapes=True) as recorded:
        train_step()
    train_step()
    (path,) = (tmp_path / "profiler_log").glob("*.paddle_trace.json")
    spans = [e for e in json.loads(path.read_text())["traceEvents"] if e["ph"] == "X"]
    first = {span["name"]: span for span in reversed(spans)}
    assert first["matmul"]["args"] == {"shapes": "float32[2, 3], float32[3, 4]"}
    assert first["add_"]["cat"] == "Operator"
    assert names(recorded, "Gradient").count("tanh_grad") == 1
    for outer, inner in [("ProfileStep#0", "forward"), ("forward", "matmul")]:
        outer, inner = first[outer], first[inner]
        assert (
            outer["ts"] <= inner["ts"] <= inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]
        )
    assert profiler.load_profiler_result(path) == recorded.profiler_result


def test_a_compiled_graph_shows_its_steps_and_a_capture_nothing():
    x = sculler.ones([4, 4])
    with Profiler() as recorded:
        compiled = capture(lambda x: [x @ x], x)
    assert "matmul" not in names(recorded, "Operator")
    with Profiler() as recorded:
        call(compiled, x)
    assert names(recorded, "Compiled") == ["matmul"]


def test_the_schedule_is_paddles():
    scheduler = profiler.make_scheduler(closed=1, ready=1, record=2, repeat=2, skip_first=1)
    assert [scheduler(step).value for step in range(11)] == [0, 0, 1, 2, 3, 0, 1, 2, 3, 0, 0]


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        (None, {6: [0, 1, 2, 3, 4, 5, 6]}),
        ((2, 4), {4: [2, 3]}),
        ((0, 1), {1: [0]}),
        (profiler.make_scheduler(closed=0, ready=0, record=4), {4: [0, 1, 2, 3], 6: [4, 5, 6]}),
        (lambda step: ProfilerState.RECORD if step == 1 else ProfilerState.CLOSED, {2: [1]}),
    ],
)
def test_each_recorded_range_is_handed_over(scheduler, expected):
    seen = {}

    def ready(recorded):
        seen[recorded.step_num] = [int(name[-1]) for name in names(recorded, "ProfileStep")]

    with Profiler(scheduler=scheduler, on_trace_ready=ready) as recorded:
        for _ in range(6):
            recorded.step()
    assert seen == expected


def test_threads_and_decorated_functions():
    work = RecordEvent('a "name"\n\udc80')(lambda: sculler.ones([2]).exp())
    with Profiler(on_trace_ready=profiler.export_chrome_tracing("traces", "me")) as recorded:
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    events = recorded.profiler_result.events
    assert len({event.thread for event in events if event.name == "exp"}) == 3
    assert names(recorded, "UserDefined") == ['a "name"\n\\udc80'] * 3


def test_the_summary_adds_up(tmp_path, capsys):
    spans = [
        ("ProfileStep#0", "ProfileStep", 0, 100),
        ("mine", "UserDefined", 5, 55),
        ("linear", "Operator", 10, 30),
        ("matmul", "Operator", 15, 20),
        ("matmul", "Operator", 50, 40),  # outlasts "mine"
    ]
    records = [
        {"name": n, "cat": c, "ph": "X", "tid": 0, "ts": t, "dur": d} for n, c, t, d in spans
    ]
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": records}))
    recorded = Profiler()
    recorded.profiler_result = profiler.load_profiler_result("t.json")
    recorded.summary(time_unit="us")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    table = {
        row[0]: [float(cell) for cell in row[1:]] for row in rows if row and row[-1][-1].isdigit()
    }
    assert table["matmul"] == [2, 60, 30, 40, 20, 60, 60]
    assert table["linear"] == [1, 30, 30, 30, 30, 10, 10]
    assert table["mine"] == [1, 55, 55, 55, 55, 15, 15]
    assert table["Operator"] == [3, 70, 70]
    assert list(table).index("matmul") < list(table).index("linear")
    recorded.summary(views=SummaryView.UDFView)
    assert "matmul" not in capsys.readouterr().out


def test_the_timer_alone_records_nothing(tmp_path):
    loader = DataLoader(TensorDataset([sculler.to_tensor(np.ones((4, 2)))]), batch_size=2)
    with Profiler(timer_only=True) as timer:
        for _ in loader:
            timer.step(num_samples=2)
        pattern = r" reader_cost: \S+ s batch_cost: \S+ s ips: \S+ images/s"
        assert re.fullmatch(pattern, timer.step_info("images"))
        assert timer.step_info() == ""
        timer.step()
        assert re.fullmatch(r" batch_cost: \S+ s ips: \S+ steps/s", timer.step_info())
    assert timer.profiler_result is None
    assert list(tmp_path.iterdir()) == []


def test_misuse_is_named(tmp_path):
    with Profiler() as recorded:
        with pytest.raises(RuntimeError, match="another profiler is recording"):
            Profiler().start()
        sculler.ones([1]).exp()
    assert "exp" in names(recorded, "Operator")
    with pytest.raises(RuntimeError, match=r"call start\(\) first"):
        recorded.step()
    with pytest.raises(ValueError, match="time_unit must be"):
        recorded.summary(time_unit="h")
    with pytest.raises(NotImplementedError, match="use format='json'"):
        recorded.export("trace.pb", "pb")
    with pytest.raises(ValueError, match="record must be positive"):
        profiler.make_scheduler(closed=1, ready=0, record=0)
    with pytest.raises(ValueError, match="is empty"):
        Profiler(scheduler=(3, 3))
    with pytest.warns(UserWarning, match="GPU, profile_memory"):
        Profiler(targets=[profiler.ProfilerTarget.GPU], profile_memory=True)
    for content in (b"\x08\xff", b"[]", b'{"traceEvents": [{"ph": "X"}]}', b"[" * 10**5):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ValueError, match="is not a trace that Sculler exported"):
            profiler.load_profiler_result("bad")


def work_of(run):
    """The flops, the least flops and the bytes of a second call."""
    run()
    with Profiler(with_flops=True) as recorded:
        run()
    events = recorded.profiler_result.events
    return tuple(sum(getattr(e, key) for e in events) for key in ("flops", "least_flops", "bytes"))


def trainable(*shape):
    x = sculler.ones(shape)
    x.stop_gradient = False
    return x


def test_work_counts_products_and_the_bytes_that_a_call_touches():
    x, y, table = sculler.ones([5, 3]), sculler.ones([5, 7]), sculler.ones([1000, 8])
    assert work_of(lambda: sculler.matmul(x, y, True)) == (210, 210, 4 * (15 + 35 + 21))
    row = sculler.as_strided(y.clone(), [5, 7], [0, 1])
    assert work_of(lambda: y + row) == (0, 0, 4 * (35 + 7 + 35))
    assert work_of(lambda: y.add_(row)) == (0, 0, 4 * (35 + 7 + 35))
    ids = sculler.arange(3)
    assert work_of(lambda: F.embedding(ids, table)) == (0, 0, 2 * 4 * 24)


@pytest.mark.parametrize(("stride", "side", "least"), [(1, 8, 1 / 4), (2, 4, 1)])
def test_a_convolutions_gradients_double_its_work(stride, side, least):
    x, weight = trainable(2, 4, 8, 8), trainable(6, 4, 3, 3)
    flops = 3 * 2 * (2 * 6 * side * side) * (4 * 3 * 3)
    work = work_of(lambda: F.conv2d(x, weight, stride=stride, padding=1).backward())
    assert work[:2] == (flops, least * flops)


def test_the_work_of_attention_and_of_a_recurrence():
    q, kv = trainable(2, 5, 3, 8), trainable(2, 7, 3, 8)
    product = 2 * 2 * 3 * 5 * 7 * 8
    work = work_of(lambda: F.scaled_dot_product_attention(q, kv, kv).backward())
    assert work[:2] == (7 * product, 6 * product)
    layer, x = sculler.nn.GRU(4, 6), trainable(2, 5, 4)
    assert work_of(lambda: layer(x)[0].backward())[0] == 3 * 2 * (2 * 5) * (3 * 6) * (4 + 6)


def test_a_fused_step_counts_its_product_and_its_weight_once():
    layer, x = sculler.nn.Linear(64, 32), sculler.ones([48, 64])
    model = sculler.jit.to_static(sculler.nn.Sequential(layer, sculler.nn.ReLU()).eval())
    with sculler.no_grad():
        model(x)
        flops, _, moved = work_of(lambda: model(x))
    header = 16  # of the packed weight
    assert (flops, moved) == (2 * 48 * 64 * 32, 4 * (48 * 64 + header + 64 * 32 + 32 + 48 * 32))
    sculler.jit.save(model, "model", [sculler.static.InputSpec([48, 64])])
    predictor = sculler.inference.create_predictor(sculler.inference.Config("model.json"))
    assert work_of(lambda: predictor.run([x]))[2] == moved  # which keeps no plain weight


def test_rates_are_in_the_table_and_the_trace_only_when_asked_for(tmp_path, capsys):
    for with_flops in (False, True):
        with Profiler(with_flops=with_flops) as recorded:
            train_step()
        recorded.summary()
        assert ("GFLOP/s" in capsys.readouterr().out) == with_flops
        recorded.export("trace.json")
        assert profiler.load_profiler_result("trace.json") == recorded.profiler_result
