"""ONNX models in the predictor, and as layers."""

import copy
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import sculler
from onnx_graphs import in_onnx_runtime, normal, parsed, saved
from sculler import _core
from sculler.inference import Config, create_predictor


@pytest.fixture
def model():
    model = parsed(
        """g (float[batch, 4] x) => (float[batch, 3] y) {
            p = MatMul(x, w)
            q = Add(p, bias)
            shift = Constant<value = float[3] {0.5, 0, -0.5}>()
            shape = Shape(q)
            halves = ConstantOfShape<value = float[1] {0.5}>(shape)
            r = Sum(q, shift, halves)
            y = Mul(r, scale)
        }""",
        w=normal(4, 3),
        bias=normal(3),
        scale=np.float32(2),
        unused=normal(2),
    )
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "/head/fc.weight"
    return model


def predictor_of(path):
    return create_predictor(Config(path))


def agrees(output, model, *inputs):
    np.testing.assert_allclose(output, in_onnx_runtime(model, *inputs)[0], 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["m.onnx", "m.bin", "m.pdmodel"])
def test_the_predictor_knows_onnx_by_its_content(model, name, tmp_path):
    (tmp_path / name).write_bytes(model.SerializeToString())
    predictor = predictor_of(tmp_path / name)
    assert (predictor.get_input_names(), predictor.get_output_names()) == (["x"], ["y"])
    for x in (normal(2, 4), normal(7, 4), normal(0, 4)):
        predictor.get_input_handle("x").copy_from_cpu(x)
        predictor.run()
        agrees(predictor.get_output_handle("y").copy_to_cpu(), model, x)
    assert predictor.explain() == "(float32[n0, 4]): compiled whole\n"


def test_the_predictor_takes_a_buffer(model):
    config, data = Config(), model.SerializeToString()
    config.set_model_buffer(data, len(data), b"", 0)
    agrees(create_predictor(config).run([normal(2, 4)])[0], model, normal(2, 4))
    config.set_model_buffer(data, len(data), b"weights", 7)
    with pytest.raises(ValueError, match="holds its own weights"):
        create_predictor(config)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_loaded_model_lets_go_of_its_files(model, is_external, tmp_path):
    options = {"location": "m.data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(
        copy.deepcopy(model),
        tmp_path / "m.onnx",
        None,
        save_as_external_data=is_external,
        **options,
    )
    predictor, layer = predictor_of(tmp_path / "m.onnx"), sculler.onnx.load(tmp_path / "m.onnx")
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    agrees(predictor.run([normal(2, 4)])[0], model, normal(2, 4))
    agrees(layer(normal(2, 4)).detach(), model, normal(2, 4))


def test_sizes_of_one_name_share_a_symbol_and_others_do_not(tmp_path):
    model = parsed("g (float[m, k] a, float[k, n] b) => (float[m, n] y) { y = MatMul(a, b) }")
    predictor = predictor_of(saved(model, tmp_path / "m.onnx"))
    for inputs in ([normal(3, 3), normal(3, 3)], [normal(2, 5), normal(5, 4)]):
        agrees(predictor.run(inputs)[0], model, *inputs)
    assert predictor.explain() == "(float32[n0, n1], float32[n1, n2]): compiled whole\n"


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (normal(2, 5), r"the input x must have the shape \[batch, 4\], not \[2, 5\]"),
        (normal(4), r"the input x must have the shape \[batch, 4\], not \[4\]"),
        (np.zeros([2, 4], "int32"), "the input x must be float32, not int32"),
    ],
)
def test_an_input_must_be_as_declared(model, x, message, tmp_path):
    path = saved(model, tmp_path / "m.onnx")
    for run in (lambda: predictor_of(path).run([x]), lambda: sculler.onnx.load(path)(x)):
        with pytest.raises((ValueError, TypeError), match=message):
            run()


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("g (float x) => (y) { a = Novel(x)  y = local.Own(a) }", 21, r"\[Novel, local:Own\]"),
        ("g (float x) => (y) { y = Neg(x) }", 6, "Neg is of opset 6"),
        ("g (float x) => (y) { y = Neg(x) }", 99, "Neg is of opset 99"),
        ("g (string x) => (string y) { y = Identity(x) }", 21, "x holds string"),
        ("g (seq(float) x) => (int64 y) { y = SequenceLength(x) }", 21, "x is a sequence"),
    ],
)
def test_what_is_lacking_is_named_with_the_file(text, opset, message, tmp_path):
    with pytest.raises(NotImplementedError, match=f"m.onnx: .*{message}"):
        predictor_of(saved(parsed(text, opset), tmp_path / "m.onnx"))


def test_a_wrong_path_is_explained(model, tmp_path):
    with pytest.raises(_core.PathError, match=r"absent\.onnx") as raised:
        predictor_of(tmp_path / "absent.onnx")
    assert "pdmodel" not in str(raised.value)
    with pytest.raises(ValueError, match="finds its own weights"):
        create_predictor(Config(saved(model, tmp_path / "m.onnx"), "m.pdiparams"))


def test_an_error_names_the_node_and_its_inputs():
    model = parsed("g (float[n] a, float[m] b) => (y) { y = Add(a, b) }")
    model.graph.node[0].name = "join"
    with pytest.raises(ValueError, match=r"Add 'join'\(a float32\[2\], b float32\[3\]\)"):
        sculler.onnx.load(model.SerializeToString())(normal(2), normal(3))


def test_hooks_see_each_node_s_results(model, tmp_path):
    predictor, seen = predictor_of(saved(model, tmp_path / "m.onnx")), []
    predictor.register_output_hook(lambda kind, name, value: seen.append((kind, name, value.shape)))
    predictor.run([normal(2, 4)])
    assert (seen[0], seen[-1]) == (("MatMul", "p", [2, 3]), ("Mul", "y", [2, 3]))


def test_the_layer_s_parameters_are_the_float_initializers_with_axes(model):
    layer = sculler.onnx.load(model.SerializeToString())
    assert list(layer.state_dict()) == ["head_fc_weight", "bias"]
    assert (layer.input_names, layer.output_names, layer.training) == (["x"], ["y"], False)
    agrees(layer(x=normal(2, 4)).detach(), model, normal(2, 4))


def test_settings_are_not_trained_even_through_other_nodes():
    model = parsed(
        """g (float[1, 2, 2, 2] x) => (y) {
            shared = Identity(ones)
            a = BatchNormalization(x, gain, forward, mean, shared)
            scales = Concat<axis = 0>(kept, doubled)
            y = Resize(a, "", scales)
        }""",
        **dict.fromkeys(["gain", "forward", "mean", "ones", "kept"], np.ones(2, "float32")),
        doubled=np.float32([2, 2]),
    )
    assert list(sculler.onnx.load(model.SerializeToString()).state_dict()) == ["gain", "forward_1"]


@pytest.mark.parametrize("is_static", [False, True])
def test_the_layer_trains(model, is_static):
    layer = sculler.onnx.load(model.SerializeToString())
    layer.train()
    forward = sculler.jit.to_static(layer, full_graph=True) if is_static else layer
    optimizer = sculler.optimizer.SGD(0.1, layer.parameters())
    x = sculler.to_tensor(normal(32, 4))
    for _ in range(60):
        ((forward(x) - x[:, :3]) ** 2).mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    layer.eval()
    with sculler.no_grad():
        np.testing.assert_allclose(layer(x), x[:, :3], atol=0.01)


def test_jit_save_writes_the_layer_with_its_declared_shapes(model, tmp_path):
    sculler.jit.save(sculler.onnx.load(model.SerializeToString()), tmp_path / "m")
    loaded = sculler.jit.load(tmp_path / "m")
    assert len(loaded.parameters()) == 2
    for x in (normal(2, 4), normal(5, 4)):
        agrees(loaded(x=x).detach(), model, x)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_weights_of_its_own(model, copied):
    layer = sculler.onnx.load(model.SerializeToString())
    twin = copied(layer)
    layer.bias.set_value(np.zeros(3, "float32"))
    agrees(twin(normal(2, 4)).detach(), model, normal(2, 4))


def test_writing_into_a_result_leaves_the_model_s_constants():
    model = parsed("g (int64[2] s) => (c, y) { y = Reshape(c, s) }", c=[1, 2])
    layer = sculler.onnx.load(model.SerializeToString())
    for output in layer(np.array([2, 1])):
        output.zero_()
    assert [output.tolist() for output in layer(np.array([1, 2]))] == [[1, 2], [[1, 2]]]


@pytest.mark.parametrize("has_gradients", [False, True])
def test_the_layer_takes_and_gives_sequences_and_optionals(has_gradients):
    model = parsed("""g (seq(float[?]) s, optional(float[?]) o) => (seq(float[?]) t, bool has) {
        has = OptionalHasElement(o)
        t = If(has) <
            then_branch = a () => (r) { x = OptionalGetElement(o)  r = SequenceInsert(s, x) },
            else_branch = b () => (r) { r = Identity(s) }>
    }""")
    layer, one = sculler.onnx.load(model.SerializeToString()), np.float32([1])
    with sculler.set_grad_enabled(has_gradients):
        for given, last, lengths in [
            ([one], normal(3), [1, 3]),
            ([one], None, [1]),
            ([], None, []),
        ]:
            tensors, has = layer(given, last)
            assert ([len(x) for x in tensors], bool(has)) == (lengths, last is not None)
        with pytest.raises(ValueError, match="the input s must be a sequence"):
            layer(one, None)


def test_a_mask_does_not_learn():
    model = parsed(
        "g (float[2] x) => (y) { s = Mul(x, gain) y = Add(s, mask) }",
        gain=np.float32([1, 2]),
        mask=np.float32([0, -np.inf]),
    )
    weights = sculler.onnx.load(model.SerializeToString()).initializers
    assert not weights["gain"].stop_gradient and weights["mask"].stop_gradient


def test_weights_in_constant_nodes_are_parameters():
    model = parsed("""g (float[n, 2] x) => (float[n, 2] y) {
        w = Constant<value = float[2, 2] {1, 2, 3, 4}>()
        half = Constant<value = float[1] {0.5}>()
        p = MatMul(x, w)
        y = Mul(p, half)
    }""")
    layer = pickle.loads(pickle.dumps(sculler.onnx.load(model.SerializeToString())))
    assert list(layer.initializers) == ["w"]
    y = layer(sculler.to_tensor([[1.0, 2.0]]))
    y.sum().backward()
    assert y.tolist() == [[3.5, 5]]
    assert layer.w.grad.tolist() == [[0.5, 0.5], [1, 1]]
