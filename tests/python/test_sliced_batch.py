"""A predictor takes a large batch through the first layers a few samples at a time."""

import re

import pytest

import sculler
import sculler.nn.functional as F
from compiled_models import save, weight  # noqa: F401
from rewriting import normal
from sculler import profiler

STEM, DEPTHWISE, MIX = weight(16, 4, 3, 3) / 6, weight(16, 1, 3, 3) / 3, weight(16, 16, 1, 1) / 4
CLASSES = weight(16, 5) / 4


@pytest.fixture(autouse=True)
def _restores_threads():
    count = sculler.get_num_threads()
    yield
    sculler.set_num_threads(count)


def features(x):
    x = F.relu(F.conv2d(x, STEM, padding=1))
    for _ in range(3):
        x = x + F.conv2d(F.hardswish(F.conv2d(x, DEPTHWISE, padding=1, groups=16)), MIX) / 4
    return x


def classify(x):
    return F.softmax(F.adaptive_avg_pool2d(features(x), 1).flatten(1) @ CLASSES)


def batches_of_stem(model, *inputs):
    """Checks the results, and gives the batch of each run of the first convolution."""
    model.check(*inputs)
    with profiler.Profiler(record_shapes=True, on_trace_ready=lambda _: None) as recording:
        model.predictor.run(inputs)
    events = [e for e in recording.profiler_result.events if e.category == "Compiled"]
    shapes = " ".join(event.shapes for event in events if "conv" in event.name)
    return sorted(int(size) for size in re.findall(r"\[(\d+), 4, \d\d, \d\d\]", shapes))


@pytest.mark.parametrize("declared", [None, 6])
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_each_sample_runs_alone(save, declared, threads):  # noqa: F811
    sculler.set_num_threads(threads)
    model = save(classify, [declared, 4, None, None])
    assert batches_of_stem(model, normal(6, 4, 56, 60)) == [1] * 6


def test_the_slices_follow_the_sizes(save):  # noqa: F811
    sculler.set_num_threads(2)
    model = save(classify, [None, 4, None, None])
    small = batches_of_stem(model, normal(47, 4, 20, 20))
    assert sum(small) == 47 and 1 < small[0] < small[-1] < 24
    assert batches_of_stem(model, normal(4, 4, 10, 10)) == [4]
    # One thread would idle for half of the time.
    assert batches_of_stem(model, normal(3, 4, 56, 60)) == [3]
    assert batches_of_stem(model, normal(1, 4, 56, 60)) == [1]


def centered(x):
    pooled = F.max_pool2d(features(x), 4)
    return pooled - pooled.mean(0), pooled[:, 3:7].transpose([0, 3, 1, 2])


def mixed_early(x):
    return classify(x.flip(0) + x.mean(0))


def counted(x):
    return F.avg_pool2d(features(x), 4) / sculler.shape(x)[0].astype("float32")


def folded(x):
    pooled = F.avg_pool2d(features(x), 4)
    return pooled.reshape([-1, 4, 4, 210]).sum(1).reshape([-1, 210]).cumsum(0)


@pytest.mark.parametrize("declared", [None, 4])
@pytest.mark.parametrize(
    ("function", "batches"),
    [(centered, [1] * 4), (mixed_early, [4]), (counted, [1] * 4), (folded, [1] * 4)],
)
def test_what_reads_the_whole_batch_gets_it(save, function, batches, declared):  # noqa: F811
    sculler.set_num_threads(2)
    model = save(function, [declared, 4, 56, 60])
    assert batches_of_stem(model, normal(4, 4, 56, 60)) == batches
    assert "op by op" not in model.predictor.explain()


def test_an_input_without_samples_is_shared(save):  # noqa: F811
    sculler.set_num_threads(2)
    model = save(lambda x, gain, y: classify(x * gain + y), [4, 4, 56, 60], [60], [4, 1, 1, 60])
    inputs = normal(4, 4, 56, 60), normal(60), normal(4, 1, 1, 60)
    assert batches_of_stem(model, *inputs) == [1] * 4
