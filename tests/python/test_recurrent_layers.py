"""Recurrent layers and their kin: the fused gradient, graphs, export and bad input."""

import copy
import itertools

import numpy as np
import pytest

import sculler
from sculler import nn
from sculler.nn import functional as F
from sculler.static import InputSpec


def assert_close(ours, right, tolerance=1e-5):
    for a, b in zip(ours, right, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), tolerance, tolerance)


def outputs_and_gradients(layer, run, x, *more):
    x = x.detach()
    x.stop_gradient = False
    y, states = run(x, *more)
    last = states[-1]
    return [y, *sculler.grad(y.sin().sum() + last.sin().sum(), [x, *layer.parameters()])]


@pytest.mark.parametrize("kind", [nn.SimpleRNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    ("size", "direction"), [(21, "bidirect"), (421, "forward"), (643, "bidirect")]
)
def test_the_fused_gradient_is_the_decompositions(kind, size, direction):
    """The batches make tiles of every height, and threads share the larger sizes by units."""
    layer = kind(3, size, 1, direction)
    exact = copy.deepcopy(layer).astype("float64")
    for batch, steps in [(1, 1), (2, 3), (13, 3)]:
        x, lengths = sculler.randn([batch, steps, 3]), sculler.randint(0, steps + 1, [batch])
        assert_close(
            outputs_and_gradients(layer, layer, x, None, lengths),
            outputs_and_gradients(exact, exact, x.astype("float64"), None, lengths),
            1e-4,
        )


class Accumulator(nn.RNNCellBase):
    state_shape = (3,)

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, inputs, states):
        states = self.linear(inputs + states).tanh()
        return states, states


LAYERS = {
    "lstm": lambda: nn.LSTM(3, 4, 2, "bidirect"),
    "gru": lambda: nn.GRU(3, 4),
    "projected": lambda: nn.LSTM(3, 4, proj_size=2),
    "cell": lambda: nn.RNN(Accumulator(), is_reverse=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_gives_the_eager_gradients(name):
    layer = LAYERS[name]()
    compiled = sculler.jit.to_static(lambda x: layer(x), full_graph=True)
    for steps in (2, 5):
        x = sculler.randn([2, steps, 3])
        assert_close(*(outputs_and_gradients(layer, run, x) for run in (compiled, layer)))


@pytest.mark.parametrize("name", LAYERS)
def test_a_saved_model_takes_any_length(name, tmp_path):
    layer, path = LAYERS[name]().eval(), str(tmp_path / "model")
    sculler.jit.save(layer, path, [InputSpec([None, None, 3])])
    predictor = sculler.inference.create_predictor(sculler.inference.Config(str(tmp_path), "model"))
    for shape in ([2, 1, 3], [3, 6, 3]):
        x = sculler.randn(shape)
        assert_close([predictor.run([x])[0], sculler.jit.load(path)(x)[0]], [layer(x)[0]] * 2)


IMAGE_FUNCTIONS = {
    "fold": lambda x: F.fold(F.unfold(x, 2, 1, 1), x.shape[2:], 2, 1, 1),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
    "shifts": lambda x: F.temporal_shift(F.channel_shuffle(x, 2), 2),
    "maxout": lambda x: F.maxout(x, 2),
    "bilinear": lambda x: F.bilinear(x.mean([2, 3]), x.amax([2, 3]), sculler.ones([2, 4, 4])),
}


@pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
def test_a_saved_function_takes_any_size(name, tmp_path):
    function, path = IMAGE_FUNCTIONS[name], str(tmp_path / "model")
    sculler.jit.save(sculler.jit.to_static(function, [InputSpec([None, 4, None, None])]), path)
    x = sculler.randn([2, 4, 4, 6])
    assert_close([sculler.jit.load(path)(x)], [function(x)])


def test_beam_search_in_a_graph():
    decoder = nn.BeamSearchDecoder(nn.GRUCell(3, 4), 0, 1, 2, nn.Embedding(9, 3), nn.Linear(4, 9))

    def search(states):
        return nn.dynamic_decode(decoder, states, 4)[0]

    states = sculler.randn([2, 4])
    assert (
        sculler.jit.to_static(search, full_graph=True)(states).tolist() == search(states).tolist()
    )


@pytest.mark.parametrize("normalize", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_normalised_weight_trains_in_a_graph(normalize):
    layer = normalize(nn.Linear(3, 2))
    twin = copy.deepcopy(layer)
    compiled = sculler.jit.to_static(twin, full_graph=True)
    for _, (model, run) in itertools.product(range(2), [(layer, layer), (twin, compiled)]):
        run(sculler.ones([1, 3])).square().sum().backward()
        sculler.optimizer.SGD(0.1, model.parameters()).step()
    assert_close(layer.state_dict().values(), twin.state_dict().values())


@pytest.mark.parametrize(
    ("label", "steps", "count", "words"),
    [(3, 2, 1, "none of the 3 classes"), (1, 5, 1, "2 steps"), (1, 2, 2, "room for 1")],
)
def test_ctc_checks_its_data(label, steps, count, words):
    with pytest.raises(ValueError, match=words):
        F.ctc_loss(sculler.zeros([2, 1, 3]), *map(sculler.to_tensor, ([[label]], [steps], [count])))


def test_distances_neither_overflow_nor_lose_their_gradient():
    x = sculler.to_tensor([[3e30, 4e30], [0, 0]], stop_gradient=False)
    distances = F.pairwise_distance(x, sculler.zeros([2]), epsilon=0)
    assert_close(
        [distances, *sculler.grad(distances, x)],
        map(sculler.to_tensor, ([5e30, 0], [[0.6, 0.8], [0, 0]])),
    )


def test_values_loaded_into_a_lazy_layer_stay():
    source = nn.Linear(2, 2)
    with sculler.LazyGuard():
        layer = nn.Linear(2, 2)
    assert layer.weight.isnan().all()
    layer.set_state_dict(source.state_dict())
    layer.weight.initialize()
    assert_close(layer.parameters(), source.parameters())
