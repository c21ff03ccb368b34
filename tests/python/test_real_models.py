"""The shared models give the values that an independent evaluation in float64 gave."""

import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sculler
from model_inputs import STAIR_ROOM_LINES, image, normalized, ramp, text_lines
from sculler import _core, inference, static
from shared_models import shared_folder


def path_of(name):
    folder, *rest = name.split("/")
    return shared_folder(folder).joinpath(*rest)


def by_predictor(name):
    predictor = inference.create_predictor(inference.Config(path_of(name)))

    def run(*inputs):
        outputs = [x.numpy() for x in predictor.run(inputs)]
        assert "op by op" not in predictor.explain()
        return outputs

    return run


def by_layer(name, convert=lambda path: path):
    layer = sculler.jit.load(convert(path_of(name)))

    def run(*inputs):
        outputs = layer(*inputs)
        return [x.numpy() for x in (outputs if isinstance(outputs, list) else [outputs])]

    return run


def by_executor(name):
    executor, scope = static.Executor(), static.Scope()
    with static.scope_guard(scope):
        program, names, targets = static.load_inference_model(path_of(name), executor)
    return lambda *x: executor.run(program, dict(zip(names, x, strict=True)), targets, scope=scope)


def in_the_other_dialect(name):
    with tempfile.TemporaryDirectory() as folder:

        def convert(path):
            model = _core.Model.load(path)
            dialect = "program_desc" if model.dialect == "PIR" else "pir"
            _core.convert_model(model, dialect).save(f"{folder}/model")
            return folder

        return by_layer(name, convert)


@pytest.fixture(params=[by_predictor, by_layer, by_executor, in_the_other_dialect])
def load(request):
    return request.param


def test_fit_a_line(load):
    assert load("fit-a-line")(ramp(1, 13))[0].item() == pytest.approx(34.5427, abs=1e-3)


def test_conv_bn_relu():
    (output,) = by_predictor("conv-bn-relu")(ramp(4, 3, 224, 224))
    assert (output.mean(), output.max()) == pytest.approx((0.31043, 2.82238), abs=1e-4)


def test_the_classifier(load):
    batch = np.concatenate([ramp(1, 3, 224, 224), normalized(image("tabby_cat.jpg"), 224, 224)])
    ((of_ramp, of_cat),) = load("shufflenetv2/model")(batch)
    assert of_ramp[[858, 905, 904]] == pytest.approx([0.17799, 0.13178, 0.08930], abs=1e-4)
    assert set(np.argsort(of_cat)[-3:]) == {285, 281, 282}


def test_the_detector(load):
    (output,) = load("ppocrv3-det")(normalized(image("stair_room.png"), 192, 288, "BGR"))
    is_text = output[0, 0] > 0.3
    edges = np.flatnonzero(np.diff(is_text.any(1)))
    assert is_text.mean() == pytest.approx(0.072, abs=0.003)
    np.testing.assert_allclose(edges, [46, 64, 86, 95, 116, 129], atol=1)


def test_the_direction_classifier(load):
    batch = [ramp(1, 3, 48, 192), text_lines(48, 192), text_lines(48, 192, turn=180)]
    (output,) = load("ppocr-cls")(np.concatenate(batch))
    assert output[0] == pytest.approx([0.49951, 0.50049], abs=1e-4)
    assert (output[1:3, 0] > 0.99).all() and (output[3:, 1] > 0.99).all()


def test_the_recogniser(load):
    run = load("ppocr-rec-french")
    assert run(ramp(1, 3, 32, 100))[0][0, :, 0].mean() == pytest.approx(0.92178, abs=1e-4)
    alphabet = ["", *path_of("ppocr-rec-french/french_dict.txt").read_text("utf-8").splitlines()]
    lines = run(text_lines(32, 320))[0].argmax(2)
    texts = ["".join(alphabet[k] for k, _ in itertools.groupby(line)) for line in lines]
    assert texts == list(STAIR_ROOM_LINES)


def test_a_branch(load):
    run = load("pir-programs/ifelse.json")
    assert [run(np.array(a), np.array(5)) for a in (1, 0)] == [[5, 10], [15, 20]]


def test_eight_threads_give_one_threads_bits():
    inputs = [ramp(1 + i % 3, 3, 32, 40 + 12 * i) for i in range(24)]
    expected = list(map(by_predictor("ppocr-rec-french"), inputs))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(by_predictor("ppocr-rec-french"), inputs)), expected)


def test_a_tuned_real_model_is_saved_again(tmp_path):
    layer, x = sculler.jit.load(path_of("ppocr-cls")).train(), text_lines(48, 192)
    optimizer = sculler.optimizer.SGD(0.01, parameters=layer.parameters())
    layer(x)[:, 0].sum().backward()
    optimizer.step()
    sculler.jit.save(layer, tmp_path / "tuned")
    expected = layer.eval()(x).numpy()
    for suffix in (".pdmodel", ".json"):
        again = sculler.jit.load(tmp_path / f"tuned{suffix}")
        np.testing.assert_allclose(again(x).numpy(), expected, rtol=1e-4, atol=1e-6)
        assert [p.trainable for p in again.parameters()].count(True) == sum(
            p.trainable for p in layer.parameters()
        )
