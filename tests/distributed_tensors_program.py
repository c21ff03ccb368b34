"""Distributed tensors against ordinary ones. It runs on 3 or 4 ranks."""

import contextlib
import copy
import io
import itertools

import numpy as np
import pytest

import sculler as paddle
import sculler.distributed as dist
from rank_checks import assert_close, communication, run_checks
from sculler import _core, nn
from sculler.distributed import Partial, ProcessMesh, ReduceType, Replicate, Shard

RANK, SIZE = dist.get_rank(), dist.get_world_size()
LINE = ProcessMesh(list(range(SIZE)), ["x"])
GRID = ProcessMesh([[0, 1], [2, 3]] if SIZE == 4 else [[2], [0], [1]], ["x", "y"])
FIRST, LAST = ProcessMesh([0, 1], ["x"]), ProcessMesh(list(range(2, SIZE)), ["x"])
PLAIN = [Replicate(), Shard(0), Shard(1), Partial()]
REDUCTIONS = [ReduceType.kRedMax, ReduceType.kRedMin, ReduceType.kRedProd, ReduceType.kRedAvg]
_random = np.random.default_rng(0)


def values(*shape):
    return paddle.to_tensor(_random.integers(-9, 10, shape).astype("float32"))


def leaf(x):
    return paddle.to_tensor(x, stop_gradient=False)


def each_distribution(mesh, choices=PLAIN):
    return [(mesh, list(each)) for each in itertools.product(choices, repeat=mesh.ndim)]


def expected_part(array, mesh, placements):
    """Written apart from the product's geometry: pieces are as long as the first."""
    for name, placement in zip(mesh.dim_names, placements, strict=True):
        if placement.is_shard():
            length = -(-array.shape[placement.get_dim()] // mesh.get_dim_size(name))
            start = mesh.get_rank_by_dim_and_process_id(name, RANK) * length
            array = array[(slice(None),) * placement.get_dim() + (slice(start, start + length),)]
    return array


def assert_holds(x, whole, mesh, placements):
    assert (x.process_mesh, x.placements, x.shape) == (mesh, placements, whole.shape)
    local = x._local_value().numpy()
    assert list(local.shape) == x._local_shape
    if not mesh.contains(RANK):
        assert local.shape == (0,)
    elif not any(placement.is_partial() for placement in placements):
        np.testing.assert_array_equal(local, expected_part(whole.numpy(), mesh, placements))
    np.testing.assert_allclose(x.numpy(), whole.numpy(), rtol=1e-6)


def assert_reshards(sources, targets, shape):
    whole, seed = values(*shape), values(*shape)
    for source, target in itertools.product(sources, targets):
        x = dist.shard_tensor(whole, *source, stop_gradient=False)
        y = dist.reshard(x, *target)
        assert_holds(y, whole, *target)
        (y * seed).sum().backward()
        placements = [Replicate() if each.is_partial() else each for each in source[1]]
        assert_holds(x.grad, seed, source[0], placements)


def check_resharding_on_one_mesh():
    line = each_distribution(LINE, PLAIN + [Partial(kind) for kind in REDUCTIONS])
    for shape in [(4, 12), (5, 2), (0, 3)]:
        assert_reshards(line, line, shape)
    assert_reshards(each_distribution(GRID), each_distribution(GRID), (5, 3))
    terms = each_distribution(GRID, [Partial(), *map(Partial, REDUCTIONS)])
    assert_reshards(terms, [(GRID, [Shard(1), Partial()])], (1, 3))
    scalars = [*each_distribution(GRID, [Replicate(), Partial()]), (LAST, [Partial()])]
    assert_reshards(scalars, scalars, ())


def check_resharding_across_meshes():
    overlapping = ProcessMesh([2, 1], ["x"])
    for source, target in [(FIRST, LAST), (FIRST, overlapping), (GRID, FIRST), (LINE, GRID)]:
        assert_reshards(each_distribution(source), each_distribution(target), (5, 3))


def check_terms_that_differ():
    local = paddle.full([2], RANK + 1.0)
    terms = np.arange(1.0, SIZE + 1)
    for code, reduce in {-2: np.sum, -3: np.mean, -4: np.max, -5: np.min, -6: np.prod}.items():
        x = _core.placed(local, [2], _core.Distribution([SIZE], range(SIZE), [code]))
        assert dist.reshard(x, LAST, [Shard(0)]).tolist() == [reduce(terms)] * 2


def check_placements_follow_the_operands():
    x, w = values(8, 12), values(12, 24)
    rows, columns = (dist.shard_tensor(x, LINE, [Shard(axis)]) for axis in (0, 1))
    with communication() as calls:
        by_rows = rows @ w
        by_columns = x @ dist.shard_tensor(w, LINE, [Shard(1)])
        terms = columns @ dist.shard_tensor(w, LINE, [Shard(0)])
        still_terms = (terms + terms).reshape([4, 48]).T[1:]
    assert not calls
    assert_holds(by_rows, x @ w, LINE, [Shard(0)])
    assert_holds(by_columns, x @ w, LINE, [Shard(1)])
    assert_holds(still_terms, (x @ w * 2).reshape([4, 48]).T[1:], LINE, [Partial()])
    with communication() as calls:
        used_twice, mean = terms.tanh() * terms, rows.mean(0)
    assert calls == [("all_reduce", [8, 24]), ("all_reduce", [12])]
    assert_close(used_twice, (x @ w).tanh() * (x @ w))
    assert_close(mean, x.mean(0))
    assert paddle.zeros_like(rows).placements == [Shard(0)]


def check_random_ops_draw_what_one_process_does():
    x = values(7, 5)
    paddle.seed(3)
    expected = nn.functional.dropout(x, 0.5)
    paddle.seed(3)
    dropped = nn.functional.dropout(dist.shard_tensor(x, FIRST, [Shard(0)]), 0.5)
    assert_holds(dropped, expected, FIRST, [Shard(0)])


def check_operands_on_different_meshes():
    x = values(4, 3)
    first, last = (dist.shard_tensor(x, mesh, [Shard(0)]) for mesh in (FIRST, LAST))
    with pytest.raises(ValueError, match=r"add: .*ranks \[0, 1\].*ranks \[2.*reshard"):
        first + last
    shared = dist.shard_tensor(x, LINE, [Replicate()], stop_gradient=False)
    plain = leaf(x)
    total = (first * (shared * plain)).sum() + (last * (shared * 2) + plain).sum()
    assert total.process_mesh == LINE
    assert float(total) == float((x**3 + 2 * x * x + x).sum())
    total.backward()
    assert_holds(shared.grad, x * x + 2 * x, LINE, [Replicate()])
    assert not plain.grad.is_dist()
    assert_close(plain.grad, x * x + 1)
    assert_close(first[first > 0], x[x > 0])


def check_views_and_writes():
    def program(x, other):
        row, flat = x[1], x.reshape([-1])
        x[1:3, ::2] = 7.0
        x.T[0].add_(other[:, 1])
        flat[-1] = 5.0
        x.scale_(2.0)
        x[paddle.to_tensor([0, 3])] = other[:2]
        x.detach().subtract_(other)
        copied = x.T.reshape([-1])
        copied[0] = 100.0
        x.unsqueeze_(0)
        return x, row, flat, copied

    whole, other = values(4, 6), values(4, 6)
    expected = program(whole.clone(), other)
    for distribution in each_distribution(GRID) + each_distribution(LAST):
        x = dist.shard_tensor(whole, *distribution)
        results = program(x, dist.shard_tensor(other, distribution[0], [Shard(1)]))
        for result, wanted in zip(results, expected, strict=True):
            assert_close(result, wanted)
    ordinary = paddle.zeros([4, 6])
    ordinary[1:] += dist.shard_tensor(whole, FIRST, [Shard(1)])[1:]
    assert not ordinary.is_dist()
    assert_close(ordinary[1:], whole[1:])


def check_gradients_through_writes_hooks_and_pylayers():
    class Cube(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, grad):
            return grad * 3 * context.saved_tensor()[0] ** 2

    def program(x):
        y = Cube.apply(x) * 1
        y.register_hook(lambda grad: grad * grad.shape[0])
        y[1:3] = x[:2] * 2
        (first,) = paddle.grad((x.sin() * x).sum(), x, create_graph=True)
        (y.sum() + first.square().sum()).backward()
        x.sum().backward()
        return x.grad

    whole = values(5, 3)
    x = dist.shard_tensor(whole, GRID, [Shard(0), Shard(1)], stop_gradient=False)
    assert_close(program(x), program(leaf(whole)))
    held = x.grad
    x.clear_grad()
    assert not held.numpy().any()
    assert_holds(x.grad, paddle.zeros([5, 3]), GRID, [Shard(0), Shard(1)])


def check_reading_and_saving():
    whole = values(5, 2)
    x = dist.shard_tensor(whole, LAST, [Shard(0)])
    assert x.sum().item() == whole.sum().item()
    assert f"{x.sum():.1f}" == f"{whole.sum():.1f}"
    assert "placements=[Shard(dim=0)]" in str(x)
    assert str(x).partition("\n")[2] == str(whole).partition("\n")[2]
    plain = dist.unshard_dtensor(x)
    assert not plain.is_dist() and plain.placements is None
    assert_close(plain, whole)

    layer = nn.Linear(5, 2)
    layer.weight.need_clip, name = False, layer.weight.name
    layer.weight = dist.shard_tensor(layer.weight, GRID, [Shard(0), Shard(1)])
    weight = layer.weight
    assert (weight.name, weight.need_clip, weight.trainable) == (name, False, True)
    weight.set_value(whole.numpy())
    paddle.save(layer.state_dict(), stream := io.BytesIO())
    twin = copy.deepcopy(layer)
    weight.zero_()
    stream.seek(0)
    layer.set_state_dict(paddle.load(stream))
    for each in (weight, twin.weight):
        assert_holds(each, whole, GRID, [Shard(0), Shard(1)])


@contextlib.contextmanager
def growth_below(limit):
    before = _core.memory_stats()["live_bytes"]
    yield
    assert _core.memory_stats()["live_bytes"] - before < limit


def check_lazy_parameters():
    paddle.seed(5)
    expected = nn.Linear(6, 5).weight
    paddle.seed(5)
    with paddle.LazyGuard():
        weight = dist.shard_tensor(nn.Linear(6, 5).weight, LINE, [Shard(1)])
    assert not weight._is_initialized()
    weight.initialize()
    assert_holds(weight, expected, LINE, [Shard(1)])
    with growth_below(1 << 16):
        huge = paddle.nn.Parameter(_core.ops.broadcast(paddle.zeros([]), [1 << 20, 1 << 20]))
        huge = dist.shard_tensor(huge, LINE, [Shard(0)])


def check_updates_in_place():
    whole, grad = values(SIZE * 64, 256), values(SIZE * 64, 256)
    expected = nn.Parameter(whole.clone())
    expected.grad = grad
    paddle.optimizer.Adam(0.1, parameters=[expected]).step()
    rows = _core.Distribution([SIZE], range(SIZE), [0])
    for placement, wanted_calls in [(Shard(0), []), (Replicate(), [("exchange_boxes", [64, 256])])]:
        param = dist.shard_tensor(nn.Parameter(whole), LINE, [placement])
        param._state_distribution = rows
        param.grad = dist.shard_tensor(grad, LINE, [Shard(0)])
        assert param.grad.placements == [Shard(0)]
        optimizer = paddle.optimizer.Adam(0.1, parameters=[param])
        address = param._local_value().data_ptr()
        with growth_below(2.2 * 64 * 256 * 4):
            optimizer._create_all_state()
        _core.start_recording(False, False)
        with communication() as calls:
            optimizer.step()
        events, _ = _core.stop_recording()
        assert [event[0] for event in events if "adam" in event[0]] == ["adam_update_"]
        assert calls == wanted_calls
        assert param._local_value().data_ptr() == address
        assert_holds(param, expected, LINE, [placement])


def check_bad_annotations():
    x = values(4, 2)
    with pytest.raises(ValueError, match=f"names rank 9, but the job has {SIZE} ranks"):
        dist.shard_tensor(x, ProcessMesh([0, 9]), [Replicate()])
    with pytest.raises(ValueError, match=r"shape \[4, 2\] has no axis for Shard\(dim=2\)"):
        dist.shard_tensor(x, LINE, [Shard(2)])
    with pytest.raises(ValueError, match="takes a placement per axis"):
        dist.reshard(x, LINE, [Shard(0), Shard(1)])
    with pytest.raises(TypeError, match="is no Shard, Replicate or Partial"):
        dist.reshard(x, LINE, [0])
    with pytest.raises(ValueError, match="is for bool tensors"):
        dist.reshard(x, LINE, [Partial(ReduceType.kRedAny)])
    with pytest.raises(ValueError, match="distinct and not negative"):
        ProcessMesh([0, 0])
    with pytest.raises(ValueError, match="differ in length"):
        ProcessMesh([[0, 1], [2]])
    with pytest.raises(ValueError, match=r"holds \[.*\] of a tensor \[4, 2\]"):
        _core.placed(x, [4, 2], _core.Distribution([SIZE], range(SIZE), [0]))
    far = paddle.jit.to_static(lambda x: dist.reshard(x, ProcessMesh([9]), []), full_graph=True)
    with pytest.raises(ValueError, match=f"names rank 9, but the job has {SIZE} ranks"):
        far(x)


def check_compiled_functions():
    def function(x, w, total):
        hidden = dist.reshard((x @ w).tanh(), LAST, [Shard(1)])
        total.add_(x.detach().sum(0))
        return hidden.square().mean(), hidden

    def with_control_flow(x, w, total):
        y = x @ w
        if y.sum() > 0:
            y = -y
        return y[y > 0].sum(), y

    x, w = values(5, 4) / 9, values(4, 3) / 9
    for eager in (function, with_control_flow):
        compiled = paddle.jit.to_static(eager, full_graph=True)
        for placements in itertools.product(PLAIN, repeat=2):
            outcomes = []
            for run in (eager, compiled):
                pairs = zip((x, w), placements, strict=True)
                inputs = [dist.shard_tensor(leaf(each), FIRST, [p]) for each, p in pairs]
                total = dist.shard_tensor(paddle.ones([4]), FIRST, [Shard(0)])
                loss, hidden = run(*inputs, total)
                loss.backward()
                outcomes.append([loss, hidden, total, *(each.grad for each in inputs)])
            for expected, result in zip(*outcomes, strict=True):
                assert result.process_mesh == expected.process_mesh
                assert_close(result, expected)


def check_a_graph_cannot_read_placements():
    def function(x):
        return dist.reshard(x * 2, FIRST, x.placements)

    x = dist.shard_tensor(whole := values(4, 2), LINE, [Shard(1)])
    with pytest.warns(UserWarning, match="cannot tell how one of its tensors is distributed"):
        assert_holds(paddle.jit.to_static(function)(x), whole * 2, FIRST, [Shard(1)])


def check_an_ordinary_graph_takes_distributed_gradients_and_arguments():
    square, x = paddle.jit.to_static(lambda x: x * x, full_graph=True), leaf(values(4, 2))
    rows = dist.shard_tensor(x.detach(), LINE, [Shard(0)])
    (square(x) * rows).sum().backward()
    assert_close(x.grad, 2 * x * x)
    assert_holds(square(rows), x * x, LINE, [Shard(0)])


if __name__ == "__main__":
    run_checks(globals())
