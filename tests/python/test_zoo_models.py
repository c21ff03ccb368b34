"""The zoo's behaviour on tiny folders. tests/conformance/test_zoo.py checks real models' values."""

import copy
import sys

import numpy as np
import pytest
from PIL import Image

import sculler
from sculler import zoo
from sculler.cli import main
from sculler.zoo._generation import generate, sampling_weights
from sculler.zoo._images import as_rgb
from sculler.zoo._pretrained import Config
from sculler.zoo._speech import SpeechSteps
from tiny_zoo import bert, gpt2, t5, write_model

TEXTS = ["Row the boat gently down the stream", "who ?"]


def assert_close(actual, wanted):
    np.testing.assert_allclose(actual.numpy(), wanted.numpy(), atol=2e-5)


def inputs_of(model, texts):
    inputs = model.preprocess(texts)
    if model.task == "text-to-text":
        inputs["decoder_input_ids"] = sculler.to_tensor([[0, 5, 6]] * len(texts))
    return inputs


@pytest.mark.parametrize("family", [bert, gpt2, t5])
def test_padding_and_compiling_change_nothing_and_all_weights_learn(tmp_path, family):
    model = zoo.load(write_model(tmp_path, family))
    batch, alone = inputs_of(model, TEXTS), inputs_of(model, TEXTS[1:])
    logits, wanted = model(**batch), model(**alone)
    assert_close(logits[1:, -wanted.shape[1] :], wanted)
    compiled = sculler.jit.to_static(copy.deepcopy(model), full_graph=True)
    assert_close(compiled(**batch), logits)
    assert_close(compiled(**alone), wanted)
    model.train()
    model(**batch).square().sum().backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.abs().sum() > 0 or name.endswith("key.bias"), name


@pytest.mark.parametrize("has_gradients", [False, True])
def test_the_cache_gives_the_logits_of_a_whole_pass(tmp_path, has_gradients):
    model, cache = zoo.load(write_model(tmp_path, gpt2)), zoo.Cache()
    ids = model.preprocess(TEXTS[0])["input_ids"]
    ids = sculler.concat([ids, ids], 1)
    with sculler.set_grad_enabled(has_gradients):
        pieces = [model(piece, cache=cache) for piece in ids.split([3, 1, 1, 2, 1, 2, -1], 1)]
    logits, wanted = sculler.concat(pieces, 1), model(ids)
    assert_close(logits, wanted)
    if has_gradients:
        weight = model.positions.weight
        assert_close(*(sculler.grad(each.mean(), weight)[0] for each in (logits, wanted)))


@pytest.mark.filterwarnings("error")
def test_one_sequence_is_generated_by_a_graph_that_follows_the_weights(tmp_path):
    model = zoo.load(write_model(tmp_path, gpt2))
    model.config["eos_token_id"] = -1

    def assert_as_in_a_batch(model, ids):
        sculler.seed(1)
        alone = model.generate(ids, temperature=3.0, max_new_tokens=6)
        whole = model(sculler.concat([ids, alone], 1))[:, ids.shape[1] - 1 : -1]
        sculler.seed(1)
        drawn = [sculler.multinomial(sampling_weights(x, 3.0, None, 1)) for x in whole.unbind(1)]
        assert alone.tolist() == sculler.concat(drawn, 1).tolist()
        assert model.generate(ids).tolist() == model.generate(ids.tile([2, 1]))[:1].tolist()

    for text in TEXTS:
        assert_as_in_a_batch(model, ids := model.preprocess(text)["input_ids"])
        model.norm.weight.set_value(-model.norm.weight)
    assert model._compiled_step.get_traced_count() == 2  # the second serves every capacity
    assert_as_in_a_batch(copy.deepcopy(model), ids)
    seen = []
    model.norm.register_forward_post_hook(lambda _, __, y: seen.append(y.numpy()))
    model.generate(ids, max_new_tokens=3)
    assert len(seen) == 3


def test_rows_end_one_by_one():
    def count_down(tokens, cache):
        return sculler.nn.functional.one_hot((tokens[:, -1] - 1) % 9, 9)

    assert generate(count_down, sculler.to_tensor([[2], [4]]), 1, 0).tolist() == [
        [1, 0, 0],
        [3, 2, 1],
    ]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ((1, None, 1), [2, 5, 3]),
        ((0.5, None, 1), [4, 25, 9]),
        ((1e-300, None, 1), [0, 1, 0]),
        ((1, 2, 1), [0, 5, 3]),
        ((1, None, 0.6), [0, 5, 3]),
        ((1, 2, 0.6), [0, 1, 0]),
    ],
)
def test_sampling_weights(options, wanted):
    (weights,) = sampling_weights(sculler.to_tensor([[2.0, 5, 3]]).log(), *options).numpy()
    np.testing.assert_allclose(weights / weights.sum(), np.divide(wanted, sum(wanted)), atol=1e-6)


def test_sampling_follows_the_seed(tmp_path):
    model = zoo.load(write_model(tmp_path, gpt2))

    def sample(seed):
        sculler.seed(seed)
        return model.predict(TEXTS, max_new_tokens=9, temperature=2.0)

    assert sample(0) == sample(0) != sample(1)
    for options, cause in [
        ({"max_new_tokens": 20}, "exceed the model's 24"),
        ({"top_k": 3}, "need a temperature"),
        ({"temperature": -1}, "temperature is -1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.predict(TEXTS, **options)


def test_only_a_new_head_is_initialised(tmp_path):
    folder = write_model(tmp_path, bert)
    sculler.seed(0)
    wanted = sculler.rand([4])
    sculler.seed(0)
    old = zoo.load(folder)
    assert_close(sculler.rand([4]), wanted)
    new = zoo.load(folder, labels=["a", "b"])
    assert (old.labels, new.labels) == (["no", "yes"], ["a", "b"])
    assert_close(new.pooler.weight, old.pooler.weight)
    assert 0 < (new.classifier.weight - old.classifier.weight).abs().min() < 9
    assert sum(score for _, score in new.predict("row")) == pytest.approx(1)
    assert len(zoo.load(folder, task="features").predict("row")) == 8
    with pytest.warns(UserWarning, match="lacks span.weight"):
        answer = zoo.load(folder, task="question-answering").predict("who ?", 9 * "row the boat ")
    assert answer.text.split()[0] in ("row", "the", "boat")
    with pytest.raises(ValueError, match="pass labels"):
        zoo.load(folder, task="token-classification")


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"model_type": "llama"}, NotImplementedError, "no 'llama' models"),
        ({"architectures": ["BertForMultipleChoice"]}, NotImplementedError, "no head like"),
        ({"position_embedding_type": "relative_key"}, NotImplementedError, "relative_key"),
        ({"hidden_size": 10**12}, ValueError, "hidden_size is 1000000000000"),
        ({"intermediate_size": 4}, ValueError, r"up.weight is \[8, 16\], not \[8, 4\]"),
        ({"num_hidden_layers": 2}, ValueError, "encoder.1.self_norm.bias is missing"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, changes, error, cause):
    with pytest.raises(error, match=cause):
        zoo.load(write_model(tmp_path, bert, **changes))


def test_text_is_cut_only_on_request(tmp_path, monkeypatch):
    model = zoo.load(write_model(tmp_path, bert))
    assert model.preprocess(30 * "row ", max_length=4)["input_ids"].tolist() == [[2, 5, 5, 3]]
    with pytest.raises(ValueError, match="32 tokens and the model takes 24"):
        model.predict(30 * "row ")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match=r"sculler\[zoo\]"):
        zoo.load(tmp_path).predict("row")


def test_images_are_read_as_people_see_them(tmp_path):
    path, exif = tmp_path / "a.png", Image.Exif()
    exif[0x0112] = 6  # taken with the camera on its side
    Image.fromarray(np.full((20, 30), 0x8000, "uint16")).save(path, exif=exif)
    assert as_rgb(path).size == (20, 30) and as_rgb(path).getpixel((0, 0)) == (128, 128, 128)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(ValueError, match=r"cannot read the image .*a\.png"):
        as_rgb(path)
    with pytest.raises(TypeError, match="uint8"):
        as_rgb(np.zeros((3, 8, 8), "float32"))


@pytest.mark.parametrize("rate", [8000, 44100])
def test_speech_is_mixed_down_and_resampled(rate):
    def tone(rate):
        return sculler.to_tensor(np.sin(2 * np.pi * 440 * np.arange(rate) / rate), "float32")

    settings = {"sampling_rate": 16000, "feature_size": 80, "n_fft": 400, "hop_length": 160}
    steps = SpeechSteps(Config(settings | {"chunk_length": 30}, "a test"))
    assert_close(steps.samples(sculler.stack([2 * tone(rate), 0 * tone(rate)]), rate), tone(16000))


def test_the_command_lists_every_model(capsys):
    assert main(["zoo", "list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[3:]] == [*zoo.MODELS]
