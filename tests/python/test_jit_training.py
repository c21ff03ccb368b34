"""Compiled training steps and whole models, against eager ones."""

import re
import runpy
import sys

import numpy as np
import pytest

import sculler
from processes import EXAMPLES, SCULLER, run
from sculler import nn, optimizer
from sculler.jit import to_static
from sculler.static import InputSpec

pytestmark = pytest.mark.filterwarnings("error")


class SignSGD(optimizer.Optimizer):
    def _create_accumulators(self, block, parameters):
        for param in parameters:
            self._add_accumulator("total", param)

    def _append_optimize_op(self, block, pair):
        total = self._get_accumulator("total", pair[0]).add_(pair[1])
        pair[0].subtract_(self._create_param_lr(pair) * total.tanh())


OPTIMIZERS = {
    "sgd": lambda rate, p: optimizer.SGD(rate, p, weight_decay=sculler.regularizer.L1Decay(0.01)),
    "momentum": lambda rate, p: optimizer.Momentum(
        rate, 0.8, p, use_nesterov=True, weight_decay=0.01, grad_clip=nn.ClipGradByNorm(0.3)
    ),
    "adam": lambda rate, p: optimizer.Adam(
        rate, epsilon=1e-3, parameters=p, amsgrad=True, grad_clip=nn.ClipGradByGlobalNorm(0.5)
    ),
    "adamw": lambda rate, p: optimizer.AdamW(
        rate,
        epsilon=1e-3,
        parameters=[
            {"params": p[:2], "learning_rate": 0.1},
            {"params": p[2:], "weight_decay": 0.3},
        ],
        grad_clip=nn.ClipGradByValue(0.1),
    ),
    "subclass": SignSGD,
}


def assert_same_training(train, captures):
    """`train(wrap)` returns the tensors to compare."""
    steps = []

    def compiled(step):
        steps.append(sculler.compile(step, full_graph=True))
        return steps[-1]

    sculler.seed(1)
    expected = train(lambda step: step)
    sculler.seed(1)
    for got, wanted in zip(train(compiled), expected, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=2e-3, atol=1e-4)
    assert steps[0].get_traced_count() == captures


def small_model():
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1D(8), nn.Dropout(0.2), nn.Linear(8, 1))


def step_of(model, opt, after=lambda: None):
    def step(x):
        model.train()
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        loss.backward()
        opt.step()
        opt.clear_grad()
        after()
        return loss

    return step


@pytest.mark.parametrize("steps_inside", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_follows_its_scheduler(name, steps_inside):
    def train(wrap):
        model, schedule = small_model(), optimizer.lr.ExponentialDecay(0.05, 0.5)
        opt = OPTIMIZERS[name](schedule, model.parameters())
        step = wrap(step_of(model, opt, schedule.step if steps_inside else lambda: None))
        losses = []
        for _ in range(5):
            losses.append(step(sculler.randn([8, 3])))
            if not steps_inside:
                schedule.step()
        assert schedule.last_epoch == 5
        return [*losses, *model.parameters()]

    assert_same_training(train, captures=1)


def test_settings_that_change_between_steps():
    def train(wrap):
        model = small_model()
        opt = optimizer.Momentum(0.05, parameters=model.parameters())
        step, losses = wrap(step_of(model, opt)), []
        for change in (
            lambda: None,
            lambda: opt.set_lr(0.01),
            lambda: opt.set_lr_scheduler(optimizer.lr.StepDecay(0.1, 2)),
            lambda: setattr(opt, "_momentum", 0.5),
            model.eval,
            model.eval,
            lambda: setattr(model[0].weight, "stop_gradient", True),
        ):
            change()
            losses.append(step(sculler.randn([8, 3])))
            assert model[1].training
        return [*losses, *model.parameters()]

    assert_same_training(train, captures=4)


def test_resuming(tmp_path):
    def train(wrap):
        model = small_model()
        opt = OPTIMIZERS["adam"](optimizer.lr.StepDecay(0.05, 2), model.parameters())
        step = wrap(step_of(model, opt, opt._learning_rate.step))
        losses = [step(sculler.randn([8, 3])) for _ in range(2)]
        sculler.save([model.state_dict(), opt.state_dict()], str(tmp_path / "state"))
        losses += [step(sculler.randn([8, 3])) for _ in range(2)]
        for owner, state in zip((model, opt), sculler.load(str(tmp_path / "state")), strict=True):
            owner.set_state_dict(state)
        return [*losses, *(step(sculler.randn([8, 3])) for _ in range(3)), *model.parameters()]

    assert_same_training(train, captures=2)


def test_clipping_in_place_and_a_loss_as_a_float():
    def train(wrap):
        model = small_model()
        opt = optimizer.SGD(0.1, model.parameters())

        @wrap
        def step(x):
            opt.clear_grad()
            loss = model(x).square().mean()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            opt.step()
            return loss.item(), norm

        results = [step(sculler.randn([8, 3])) for _ in range(3)]
        assert all(type(loss) is float for loss, _ in results)
        return [loss * norm for loss, norm in results]

    assert_same_training(train, captures=1)


def test_a_rate_that_python_reads_is_never_stale():
    opt = optimizer.SGD(0.5, nn.Linear(1, 1).parameters())
    read = sculler.compile(lambda: opt.get_lr(), full_graph=True)
    assert read() == 0.5
    opt.set_lr(0.25)
    assert read() == 0.25


def vision_transformer():
    models = runpy.run_path(str(EXAMPLES.parent / "bench/models/in_paddle/transformers.py"))
    return models["VisionTransformer"](16, 2, 2, 10, True), [3, 224, 224]


def transformer_encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2), [5, 8]


def resnet():
    block = sculler.vision.models.resnet.BasicBlock
    layers = nn.Conv2D(3, 4, 3), block(4, 4), nn.MaxPool2D(2), nn.AdaptiveAvgPool2D(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, 3)), [3, 8, 8]


@pytest.mark.parametrize("make", [vision_transformer, transformer_encoder, resnet])
def test_one_capture_serves_every_batch_size(make, monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", sculler)
    monkeypatch.setitem(sys.modules, "paddle.nn", sculler.nn)
    model, shape = make()
    compiled = to_static(model.forward, [InputSpec([None, *shape])], full_graph=True)

    def observe(forward, x):
        sculler.seed(2)
        model.clear_gradients()
        y = forward(x)
        (y * y.detach().sin()).mean().backward()
        return [y, *(p.grad.clone() for p in model.parameters() if p.trainable)]

    for batch in range(1, 33):
        x = sculler.randn([batch, *shape])
        for got, wanted in zip(observe(compiled, x), observe(model, x), strict=True):
            np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-3, atol=1e-4)
    assert compiled.get_traced_count() == 1


def test_the_decoder_example():
    output = run(*SCULLER, "run", EXAMPLES / "greedy_decoder.py").stdout
    assert "5 -> [4, 3, 2, 1, 0]" in output and "2 -> [1, 0]" in output
    assert "1 graph" in output


def test_the_rnn_example_trains():
    output = run(*SCULLER, "run", EXAMPLES / "dynamic_rnn.py").stdout
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0] / 10 and "1 graph" in output
