import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import sculler
from processes import run
from sculler import _core
from sculler.autograd import PyLayer


def leaf(values, dtype="float64"):
    return sculler.to_tensor(values, dtype, stop_gradient=False)


def test_gradients_accumulate_until_cleared():
    x = leaf([1, 2])
    assert x.grad is None
    (x * x).backward()
    (3 * x).sum().backward()
    assert x.grad.tolist() == [5, 7]
    x.clear_grad()
    assert x.grad.tolist() == [0, 0]
    x.clear_gradient(False)
    assert x.grad is None


def test_leaves_never_share_a_gradient():
    x, y = leaf([1, 2]), leaf([3, 4])
    seed = sculler.ones([2], "float64")
    (x + y).backward(seed)
    x.grad.scale_(5)
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([5, 5], [1, 1], [1, 1])


def test_stop_gradient_cuts_the_graph():
    x = leaf([2])
    y = x * 3
    y.stop_gradient = True
    (y * x + x.detach() * 10).backward()
    assert x.grad.tolist() == [6]
    assert y.is_leaf


def test_an_inner_tensor_keeps_its_gradient_only_when_asked():
    x = leaf([2])
    kept, dropped = x * 3, x * 4
    kept.retain_grads()
    (kept * dropped).backward()
    assert (kept.grad.tolist(), dropped.grad) == ([8], None)


def test_grad_modes_nest_and_decorate():
    x = leaf([1])

    @sculler.no_grad()
    def steps():
        yield (x * 2).stop_gradient
        yield (x * 2).stop_gradient

    assert [(inner, sculler.is_grad_enabled()) for inner in steps()] == [(True, True)] * 2
    assert sculler.no_grad(lambda: x * 2)().stop_gradient
    with sculler.no_grad():
        with sculler.enable_grad():
            assert not (x * 2).stop_gradient
        assert (x * 2).stop_gradient
    with pytest.raises(KeyError), sculler.set_grad_enabled(False):
        assert not sculler.is_grad_enabled()
        raise KeyError
    assert sculler.is_grad_enabled()


def test_the_grad_mode_belongs_to_a_thread():
    seen = []
    with sculler.no_grad():
        thread = threading.Thread(target=lambda: seen.append(sculler.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]


def test_hooks_run_in_order_on_the_total_and_can_be_removed():
    x = leaf([1])
    y = x * 2
    seen = []
    y.register_hook(lambda grad: seen.append(grad.item()))
    doubling = y.register_hook(lambda grad: grad * 2)
    x.register_hook(lambda grad: grad + 1)
    loss = y + y
    loss.backward(retain_graph=True)
    assert (seen, x.grad.item()) == ([2], 9)
    assert (doubling.remove(), doubling.remove()) == (True, False)
    loss.backward()
    assert x.grad.item() == 14


def test_a_hook_may_fail_or_be_wrong():
    x = leaf([1, 2])
    for hook, error in [(lambda g: 1 / 0, ZeroDivisionError), (lambda g: g[:1], ValueError)]:
        y = x * 2
        y.register_hook(hook)
        with pytest.raises(error):
            y.backward()
    assert sculler.is_grad_enabled()
    with pytest.raises(RuntimeError, match="stop_gradient"):
        sculler.ones([1]).register_hook(print)


def test_a_hook_that_holds_its_own_tensor_is_collected():
    def cycle(make):
        tensor = make()
        tensor.register_hook(lambda grad: grad * tensor)
        return weakref.ref(tensor)

    x = leaf([1])
    makers = [lambda: leaf([1]), lambda: x * 2, lambda: sculler.create_parameter([1], "float32")]
    references = list(map(cycle, makers))
    x.itself = x
    references.append(weakref.ref(x))
    x = None
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_a_hook_outlives_its_tensor_while_the_graph_needs_it():
    x = leaf([3])

    def forward():
        y = x * 2
        y.register_hook(lambda grad: grad * y.detach())
        return y + 1

    loss = forward()
    gc.collect()
    loss.backward()
    assert x.grad.item() == 12


def test_partial_gradients_run_only_the_ops_that_they_need():
    x, w = leaf([1, 2]), leaf([3, 4])
    loss = (x.sin() * w.tanh()).sum()
    with _core.CallLog() as log:
        (gradient,) = sculler.grad(loss, x)
    assert "tanh_backward" not in dict(log.calls)
    np.testing.assert_allclose(gradient, np.cos([1, 2]) * np.tanh([3, 4]))
    assert x.grad is None and w.grad is None


def test_partial_gradients_by_inner_unused_and_blocked_tensors():
    x, unused = leaf([2]), leaf([1])
    a, b = x * 3, x * x
    y = a * b
    options = {"retain_graph": True}
    assert [g.item() for g in sculler.grad(y, [a, x, y], **options)] == [4, 36, 1]
    assert sculler.grad(y, x, no_grad_vars=[b], **options)[0].item() == 12
    assert sculler.grad([y, a], x, [None, sculler.full([1], 2, "float64")], **options)[0] == 42
    assert sculler.grad(y, unused, allow_unused=True, **options) == [None]
    with pytest.raises(ValueError, match="allow_unused"):
        sculler.grad(y, unused)


def test_derivatives_of_any_order():
    x = leaf(2)
    y, found = x**5, []
    for _ in range(6):
        (y,) = sculler.grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [80, 160, 240, 240, 120, 0]


def test_a_second_pass_needs_retain_graph():
    y = leaf([1]).exp()
    y.backward()
    with pytest.raises(RuntimeError, match=r"exp.*retain_graph"):
        y.backward()


def test_a_pass_frees_what_was_saved():
    x = leaf(np.ones(1 << 16))
    before = _core.memory_stats()["live_bytes"]
    loss = x.exp().sin().cos().sum()
    loss.backward()
    x.clear_gradient(False)
    assert _core.memory_stats()["live_bytes"] <= before


@pytest.mark.parametrize(
    "change", [lambda t: t.add_(1), lambda t: t[1:].zero_(), lambda t: t.detach().fill_(2)]
)
def test_changing_a_saved_tensor_names_the_op(change):
    inner = leaf([1, 2]) * 2
    y = inner.sin()
    change(inner)
    with pytest.raises(RuntimeError, match=r"gradient of sin: its x, float64\[2\], was changed"):
        y.backward()


@pytest.mark.parametrize("pick", [lambda t: t[:, :1], lambda t: t.T, lambda t: t[:, ::2]])
@pytest.mark.parametrize("change", [lambda t: t.add_(1), lambda t: t.detach().fill_(2)])
def test_a_saved_strided_view_keeps_its_values(pick, change):
    x = leaf([[1, 2, 3], [4, 5, 6]])
    inner = x * 1
    y = pick(inner).sin()
    change(inner)
    change(inner)
    (slope,) = sculler.grad(y, x, create_graph=True)
    np.testing.assert_allclose(pick(slope).numpy(), np.cos(pick(x).numpy()))
    (curvature,) = sculler.grad(slope, x)
    np.testing.assert_allclose(pick(curvature).numpy(), -np.sin(pick(x).numpy()))


def test_a_column_may_be_replaced_by_a_function_of_itself():
    x = leaf([[1, 2], [3, 4]])
    y = x * 1
    y[:, :1] = y[:, :1].square()
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([[1, 2], [9, 4]], [[2, 1], [6, 1]])


def test_changing_a_tensor_that_was_not_saved_is_fine():
    x = leaf([1, 2])
    inner = x * 2
    y = inner + 1
    inner.multiply_(inner).clip_(max=10)
    (y + inner).backward()
    assert x.grad.tolist() == [10, 2]


def test_a_trainable_leaf_changes_in_place_only_without_gradients():
    x = leaf([1])
    with pytest.raises(ValueError, match="no_grad"):
        x.add_(1)
    with sculler.no_grad():
        x.add_(1)
    assert x.tolist() == [2] and x.is_leaf and not x.stop_gradient


def test_a_chain_of_a_million_ops():
    script = """
import threading, sculler
def chain():
    x = y = sculler.to_tensor(1.0, stop_gradient=False)
    for _ in range(1_000_000):
        y = y + 1
    y.backward(retain_graph=True)
    view = x
    for _ in range(50_000):
        view = view.reshape([1])
    print(x.grad.item(), sculler.grad(view, x)[0].item())
threading.stack_size(1 << 19)
threading.Thread(target=chain).start()
"""
    assert run(sys.executable, "-c", script).stdout == "1.0 1.0\n"


def test_threads_accumulate_into_one_parameter():
    weight = leaf(np.ones(1 << 18), "float32")

    def train():
        for _ in range(20):
            (weight * 2).sum().backward()

    threads = [threading.Thread(target=train) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(weight.grad.tolist()) == {160}


class ScaledExp(PyLayer):
    @staticmethod
    def forward(ctx, x, factor):
        out = (x * factor).exp()
        ctx.factor = factor
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx, grad):
        (out,) = ctx.saved_tensor()
        return grad * out * ctx.factor


def test_a_py_layer_differentiates_through_its_saved_result():
    x = leaf([0])
    y, found = ScaledExp.apply(x, factor=3), []
    for _ in range(3):
        (y,) = sculler.grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [3, 9, 27]


def test_a_py_layer_notices_a_changed_result():
    y = ScaledExp.apply(leaf([0]), 1)
    y.add_(1)
    with pytest.raises(RuntimeError, match=r"ScaledExp.*changed in place"):
        y.backward()


@pytest.mark.parametrize("materialize", [True, False])
def test_a_py_layer_with_several_inputs_and_results(materialize):
    class Mixed(PyLayer):
        @staticmethod
        def forward(ctx, pair, constant):
            mask = pair[0] * 0
            ctx.mark_non_differentiable(mask)
            ctx.set_materialize_grads(materialize)
            return pair[0] * constant, "text", pair[1], mask

        @staticmethod
        def backward(ctx, first, second, mask):
            assert second.tolist() == [0] if materialize else second is None
            return [first * 5, second], None

    x, y = leaf([1]), leaf([2])
    product, text, same, mask = Mixed.apply([x, y], sculler.to_tensor([5.0]))
    assert (text, mask.stop_gradient, same.tolist(), y.is_leaf) == ("text", True, [2], True)
    product.backward()
    assert x.grad.tolist() == [5]


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        (lambda g: (g, g), ValueError, "Wrong.backward returned 2 gradients"),
        (lambda g: g[:1], ValueError, r"Wrong: it gave a gradient of shape \[1\]"),
        (lambda g: g.numpy(), TypeError, "must be a Tensor"),
    ],
)
def test_a_py_layer_that_returns_the_wrong_thing(returned, error, message):
    class Wrong(PyLayer):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: returned(grad))

    with pytest.raises(error, match=message):
        Wrong.apply(leaf([1, 2])).backward()


def test_a_py_layer_may_run_a_backward_pass_of_its_own():
    class Recompute(PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensor()[0].detach()
            x.stop_gradient = False
            with sculler.enable_grad():
                (x**3).backward(grad)
            return x.grad

    x = leaf([2])
    Recompute.apply(x * 1).backward()
    assert x.grad.tolist() == [12]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "name", ["relu", "relu6", "sigmoid", "silu", "hardswish", "gelu", "gelu_tanh"]
)
def test_an_activation_overwrites_only_a_gradient_that_nothing_else_holds(name, dtype):
    x, scale = (sculler.randn([300, 300]).astype(dtype) * 4 for _ in range(2))
    x.stop_gradient = False
    y = getattr(sculler._core.ops, name)(x)
    loss, seed = (y * scale).sum(), scale.clone()
    with sculler.profiler.Profiler(on_trace_ready=lambda _: None) as profiler:
        (in_place,) = sculler.grad(loss, x, retain_graph=True)
    assert f"{name}_backward_" in [event.name for event in profiler.profiler_result.events]
    (seeded,) = sculler.grad(y, x, seed, retain_graph=True)
    beside, of_y = sculler.grad(loss, [x, y])
    assert (seeded == in_place).all() and (beside == in_place).all()
    assert (seed == scale).all() and (of_y == scale).all()
