"""`jit.load`."""

import copy
import pickle
import shutil

import numpy as np
import pytest

import sculler
from saved_models import SPECS, assert_close, outputs_of, sample, saved  # noqa: F401
from sculler import _core, jit, nn
from sculler.static import InputSpec


@pytest.fixture
def network(saved):  # noqa: F811
    return copy.deepcopy(saved[0])


@pytest.fixture
def prefix(saved):  # noqa: F811
    return saved[1]


def train(layer, forward=None, steps=3):
    layer.train()
    optimizer = sculler.optimizer.SGD(0.1, parameters=layer.parameters())
    for step in range(steps):
        scores, features = (forward or layer)(*map(sculler.to_tensor, sample(3, 4 + step)))
        (scores.square().mean() + features.mean()).backward()
        optimizer.step()
        optimizer.clear_grad()
    return layer.eval()


def test_weights_have_paddles_names_and_flags(prefix):
    layer = jit.load(prefix)
    assert isinstance(layer, jit.TranslatedLayer) and not layer.training
    assert list(layer.state_dict()) == [*(f"param_{i}" for i in range(7)), "buffer_0"]
    # The norm's bias, weight and statistics, the convolution's, and the frozen table.
    assert [x.trainable for x in layer.parameters()] == [1, 1, 0, 0, 1, 1, 0]
    names = [x.name for x in (*layer.parameters(), *jit.load(prefix).parameters())]
    assert len(set(names)) == len(names)
    assert layer._input_spec() == SPECS


@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
@pytest.mark.parametrize("has_info", [True, False])
def test_fine_tuning_follows_the_original(network, prefix, tmp_path, suffix, has_info):
    for end in [suffix, ".pdiparams", ".pdiparams.info"][: 2 + has_info]:
        shutil.copy(prefix + end, tmp_path / f"m{end}")
    layer = jit.load(tmp_path / "m")
    assert_close(outputs_of(layer, sample()), outputs_of(network, sample()))
    assert_close(outputs_of(train(layer), sample()), outputs_of(train(network), sample()))


def test_as_a_sublayer_under_to_static(network, prefix):
    class Outer(nn.Layer):
        def __init__(self, body):
            super().__init__()
            self.body, self.head = body, nn.Linear(4, 2, nn.initializer.Constant(0.3))

        def forward(self, image, ids):
            scores, features = self.body(image, ids)
            return self.head(scores), features

    loaded = train(jit.to_static(Outer(jit.load(prefix)), full_graph=True))
    assert_close(outputs_of(loaded, sample()), outputs_of(train(Outer(network)), sample()))


def test_evaluation_sees_every_change_of_weights(prefix):
    layer = jit.load(prefix)
    changes = [
        lambda: None,
        lambda: layer.param_5.set_value(layer.param_5 * 2),
        lambda: layer.set_state_dict({key: x + 1 for key, x in layer.state_dict().items()}),
        lambda: setattr(layer, "param_5", sculler.create_parameter([4, 2, 3, 3], "float32")),
        lambda: setattr(layer, "buffer_0", sculler.ones([4])),
    ]
    for change in changes:
        change()
        eager = [x.numpy() for x in layer(*sample())]
        assert_close(outputs_of(layer, sample()), eager)
    assert layer._compiled["forward"]._function.get_traced_count() == 1


def test_gradients_reach_the_inputs_in_evaluation(network, prefix):
    image, ids = sample()
    gradients = []
    for layer in (jit.load(prefix), network):
        x = sculler.to_tensor(image, stop_gradient=False)
        gradients += sculler.grad(layer(x, ids=sculler.to_tensor(ids))[0].sum(), x)
    assert_close([gradients[0].numpy()], [gradients[1].numpy()])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_weights(network, prefix, duplicate):
    layer = jit.load(prefix)
    before = outputs_of(layer, sample())
    twin = train(duplicate(layer))
    assert_close(outputs_of(layer, sample()), before)
    assert_close(outputs_of(twin, sample()), outputs_of(train(network), sample()))


def test_saving_again(network, prefix, tmp_path):
    jit.save(train(jit.load(prefix)), str(tmp_path / "again"))
    again = jit.load(tmp_path / "again")
    assert_close(outputs_of(again, sample(1, 9)), outputs_of(train(network), sample(1, 9)))


def test_other_methods_share_the_weights(tmp_path):
    spec = [InputSpec([None, 3])]

    class Coder(nn.Layer):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 3)

        @jit.to_static(input_spec=spec)
        def forward(self, x):
            return self.linear(x).tanh()

        @jit.to_static(input_spec=spec)
        def encode(self, x):
            return self.linear(x)

    jit.save(Coder(), str(tmp_path / "m"))
    (tmp_path / "m.config.json").write_text("{}")
    layer, x = jit.load(tmp_path / "m"), sculler.ones([2, 3])
    assert len(layer.parameters()) == 2 and not hasattr(layer, "config")
    layer.param_0.set_value(sculler.full([3], 0.5))
    assert_close([layer(x).numpy()], [layer.encode(x).tanh().numpy()])
    jit.save(layer, tmp_path / "again")
    again = jit.load(tmp_path / "again")
    assert len(again.parameters()) == 2
    assert_close([again.encode(x).numpy()], [layer.encode(x).numpy()])


def test_folders_of_paddle_1(network, prefix, tmp_path):
    model = _core.Model.load(prefix + ".pdmodel")
    model.save(tmp_path / "apart", "per-variable")
    shutil.copy(prefix + ".pdmodel", tmp_path / "program")
    shutil.copy(prefix + ".pdiparams", tmp_path / "values")
    named = jit.load(tmp_path, model_filename="program", params_filename="values")
    for layer in (named, jit.load(tmp_path / "apart")):
        assert_close(outputs_of(layer, sample()), outputs_of(network, sample()))


def test_the_program(network, prefix):
    program = jit.load(prefix).program()
    feeds = dict(zip(program.feed_target_names, sample(), strict=True))
    outputs = sculler.static.Executor().run(program, feeds, program.fetch_targets)
    assert_close(outputs, outputs_of(network, sample()))


def test_misuse(prefix, tmp_path):
    layer, (image, ids) = jit.load(prefix), sample()
    with pytest.raises(ValueError, match=r"takes the inputs \['image', 'ids'\], but is given 1"):
        layer(image)
    with pytest.raises(TypeError, match="'ids' must be a Tensor or an array, not list"):
        layer(image, [1, 2])
    for mode in (sculler.no_grad, sculler.enable_grad):
        with mode(), pytest.raises(TypeError, match=r"image.*float64"):
            layer(image.astype(np.float64), ids)
    with pytest.raises(ValueError, match="absent"):
        jit.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="model_name"):
        jit.load(prefix, model_name="m")
