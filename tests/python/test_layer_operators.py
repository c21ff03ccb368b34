"""Paddle's layer operators where no Paddle on a CPU can be the judge: those that it has dropped or
runs only on GPUs, training, and bad attributes. tests/conformance compares the others."""

import numpy as np
import pytest

import sculler
from op_table.recurrent import rnn, sigmoid
from operator_programs import desc_operator
from sculler import _core
from sculler.nn import functional as F

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype("float32")


class Operator:
    """A program of one operation, all of whose inputs are fed with free sizes."""

    def __init__(self, type, inputs, outputs="Out", **attributes):
        results = dict.fromkeys(outputs.split(), ([-1], "float32"))
        self.program, arrays = desc_operator(
            type, inputs, results, attributes, is_free=True, fetched=len(results)
        )
        self.inputs = [sculler.to_tensor(array) for array in arrays]

    def check(self, *expected, lod=()):
        for optimize in (False, True):
            predictor = _core.Predictor.from_memory(self.program, b"", optimize=optimize)
            inputs = [(x, list(lod) if i == 0 else []) for i, x in enumerate(self.inputs)]
            for (y, _), wanted in zip(predictor.run_with_lod(inputs), expected, strict=True):
                assert list(y.shape) == list(np.shape(wanted))
                np.testing.assert_allclose(y.numpy(), wanted, rtol=1e-4, atol=1e-4)

    def train(self):
        runner = _core.Runner(_core.Model.from_memory(self.program, b""))
        self.inputs[0].stop_gradient = False
        return runner(self.inputs, [], training=True)[0]


def layer_norm(x, weight=1, bias=0):
    centered = x - x.mean(-1, keepdims=True)
    return centered / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def attention(q, k, v, mask=0, scale=None):
    """On [batch, length, heads, size]."""
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) * (scale or q.shape[-1] ** -0.5) + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)


IMAGE = normal(2, 4, 6, 6)
TOKENS = normal(2, 5, 8)
NORM = {"Scale": normal(8), "Bias": normal(8)}


def test_optimised_convolutions_add_and_activate():
    slots = {"Input": IMAGE, "Filter": normal(3, 4, 3, 3), "Bias": normal(3)}
    plain = F.conv2d(*map(sculler.to_tensor, slots.values())).numpy()
    slots["ResidualData"] = normal(*plain.shape)
    total = plain + slots["ResidualData"]
    fused = {"fuse_activation": "leaky_relu", "fuse_alpha": 0.25, "fuse_residual_connection": True}
    Operator("conv2d", slots, "Output", **fused).check(np.maximum(total, total / 4))
    Operator("conv2d", slots, "Output", fuse_residual_connection=False).check(plain)
    Operator("conv2d_fusion", slots, "Output", activation="sigmoid").check(sigmoid(total))


def test_optimised_products_move_axes_and_activate():
    x, y = normal(2, 3, 8), normal(2, 2, 4, 5)
    product = (x.reshape(2, 3, 2, 4).swapaxes(1, 2) @ y / 2).swapaxes(1, 2).reshape(2, 3, 10)
    moves = {"fused_reshape_X": [0, 0, 2, 4], "fused_reshape_Out": [0, 0, 10]}
    moves |= {f"fused_transpose_{slot}": [0, 2, 1, 3] for slot in ("X", "Out")}
    Operator("fused_matmul", {"X": x, "Y": y}, matmul_alpha=0.5, **moves).check(product)
    slots = {"X": x, "Y": normal(5, 8), "Bias": normal(5)}
    expected = np.maximum(x @ slots["Y"].T + slots["Bias"], 0)
    Operator("fused_gemm_epilogue", slots, trans_y=True, activation="relu").check(expected)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_pad2d_lists_the_rows_first(mode):
    expected = np.pad(IMAGE, [(0, 0), (1, 2), (3, 0), (0, 0)], mode)
    Operator("pad2d", {"X": IMAGE}, paddings=[1, 2, 3, 0], mode=mode, data_format="NHWC").check(
        expected
    )


def test_old_rearrangements():
    x = np.arange(16, dtype="float32").reshape(1, 4, 2, 2)
    order = [0, 4, 1, 5, 8, 12, 9, 13, 2, 6, 3, 7, 10, 14, 11, 15]
    Operator("space_to_depth", {"X": x}, blocksize=2).check(np.reshape(order, [1, 16, 1, 1]))
    expected = np.pad(x, [(0, 1), (0, 0), (0, 4), (0, 4)], constant_values=3)
    Operator("pad_constant_like", {"X": IMAGE, "Y": x}, pad_value=3.0).check(expected)


def test_activations_keep_the_attributes_of_paddle_1():
    x = normal(50) * 4
    settings = {"threshold": 4.0, "scale": 5.0, "offset": 1.0}
    Operator("hard_swish", {"X": x}, **settings).check(x * np.clip(x + 1, 0, 4) / 5)
    Operator("swish", {"X": x}, beta=2.0).check(x * sigmoid(2 * x))
    Operator("relu6", {"X": x}, threshold=3.0).check(np.clip(x, 0, 3))
    Operator("dropout", {"X": x}, dropout_prob=0.25).check(x * 0.75)


def test_flash_attention_aligns_its_mask_with_the_last_key():
    q, k, v = normal(2, 3, 2, 4), normal(2, 5, 2, 4), normal(2, 5, 2, 4)
    expected = attention(q, k, v, np.triu(np.full([3, 5], -np.inf), 3))
    Operator("flash_attn", {"q": q, "k": k, "v": v}, "out", causal=True).check(expected)


def test_multihead_matmul():
    slots = {
        "Input": TOKENS,
        "W": normal(8, 3, 8),
        "Bias": normal(3, 8),
        "BiasQK": normal(2, 1, 1, 5),
    }
    qkv = np.einsum("bsi,ito->tbso", TOKENS, slots["W"]) + slots["Bias"][:, None, None]
    expected = attention(*qkv.reshape(3, 2, 5, 2, 4), slots["BiasQK"], 0.25).reshape(2, 5, 8)
    Operator("multihead_matmul", slots, head_number=2, alpha=0.25).check(expected)


@pytest.mark.parametrize("first", [False, True])
def test_fused_attention(first):
    slots = {"X": TOKENS, "QKVW": normal(3, 2, 4, 8), "QKVBias": normal(3, 2, 4)}
    slots |= {"CacheKV": normal(2, 2, 2, 3, 4), "SrcMask": normal(2, 1, 5, 8)}
    slots |= {"OutLinearW": normal(8, 8), "OutLinearBias": normal(8)}
    slots |= {("Ln" if first else "Ln2") + name: x for name, x in NORM.items()}
    x = layer_norm(TOKENS, *NORM.values()) if first else TOKENS
    qkv = np.einsum("bsi,thdi->tbshd", x, slots["QKVW"]) + slots["QKVBias"][:, None, None]
    cache = np.concatenate([slots["CacheKV"], qkv[1:].swapaxes(2, 3)], 3)
    y = attention(qkv[0], *cache.swapaxes(2, 3), slots["SrcMask"]).reshape(2, 5, 8)
    y = TOKENS + (y @ slots["OutLinearW"] + slots["OutLinearBias"]) * 0.75
    operator = Operator(
        "fused_attention", slots, "Y CacheKVOut", pre_layer_norm=first, dropout_rate=0.25
    )
    operator.check(y if first else layer_norm(y, *NORM.values()), cache)


@pytest.mark.parametrize("first", [False, True])
def test_fused_feedforward(first):
    w1, b1, w2, b2 = normal(8, 6), normal(6), normal(6, 8), normal(8)
    slots = {
        "X": TOKENS,
        "Linear1Weight": w1,
        "Linear1Bias": b1,
        "Linear2Weight": w2,
        "Linear2Bias": b2,
    }
    slots |= {("Ln1" if first else "Ln2") + name: x for name, x in NORM.items()}
    x = layer_norm(TOKENS, *NORM.values()) if first else TOKENS
    y = TOKENS + np.maximum(x @ w1 + b1, 0) * 0.75 @ w2 + b2
    settings = {"act_method": "relu", "dropout1_rate": 0.25, "dropout2_rate": 0.0}
    operator = Operator("fused_feedforward", slots, pre_layer_norm=first, **settings)
    operator.check(y if first else layer_norm(y, *NORM.values()))


def test_fused_norms():
    y, (weight, bias) = normal(2, 5, 8), NORM.values()
    expected = layer_norm(TOKENS + y, weight, bias)
    Operator("skip_layernorm", {"X": TOKENS, "Y": y, **NORM}, begin_norm_axis=2).check(expected)
    slots = {"X": TOKENS, "Residual": y, "LnScale": weight, "LnBias": bias}
    Operator("fused_bias_dropout_residual_layer_norm", slots, "Y", dropout_rate=0.0).check(expected)
    slots = {"X": TOKENS, "W": np.eye(8, dtype="float32"), "Y": y, "Scale": weight, "Bias1": bias}
    axes = {"x_num_col_dims": 2, "begin_norm_axis": 2}
    Operator("fused_fc_elementwise_layernorm", slots, **axes).check(expected)
    slots = {"x": TOKENS, "residual": y, "norm_weight": weight, "norm_bias": bias}
    Operator("fused_bias_residual_layernorm", slots, "out", begin_norm_axis=2).check(expected)
    total = TOKENS + y
    expected = total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-5) * weight + bias
    Operator("rms_norm", slots, "out residual_out", begin_norm_axis=2).check(expected, total)
    ids, tables = list(RNG.integers(0, 4, [2, 2, 5, 1])), list(normal(2, 4, 8))
    expected = layer_norm((tables[0][ids[0]] + tables[1][ids[1]])[:, :, 0], weight, bias)
    Operator("fused_embedding_eltwise_layernorm", {"Ids": ids, "Embs": tables, **NORM}).check(
        expected
    )


def test_cudnn_lstm_unpacks_one_buffer():
    matrices = [normal(12, width) for width in (8, 3, 8, 3)]
    biases = list(normal(4, 12))
    slots = {"Input": TOKENS, "InitH": normal(2, 5, 3), "InitC": normal(2, 5, 3)}
    weights = matrices[:2] + biases[:2] + matrices[2:] + biases[2:]
    expected = rnn(*slots.values(), weights, None, "LSTM")
    slots["W"] = np.concatenate([each.ravel() for each in matrices + biases])
    Operator("cudnn_lstm", slots, "Out LastH LastC", is_bidirec=True).check(*expected)


@pytest.mark.parametrize("is_reverse", [False, True])
def test_gru_restarts_at_each_sequence(is_reverse):
    x, gates, candidate = normal(5, 6), normal(2, 4), normal(2, 2)
    expected = np.zeros([5, 2])
    for rows in (range(2), range(2, 5)):
        hidden = np.zeros(2)
        for row in rows[:: -1 if is_reverse else 1]:
            update, reset = np.split(sigmoid(x[row, :4] + hidden @ gates), 2)
            hidden += update * (np.tanh(x[row, 4:] + reset * hidden @ candidate) - hidden)
            expected[row] = hidden
    slots = {"Input": x, "Weight": np.append(gates, candidate).reshape(2, 6)}
    Operator("gru", slots, "Hidden", is_reverse=is_reverse).check(expected, lod=[[0, 2, 5]])


@pytest.mark.parametrize("is_frozen", [False, True])
def test_batch_norm_in_training(is_frozen):
    slots = {"X": IMAGE, "Mean": np.zeros(4, "float32"), "Variance": np.ones(4, "float32")}
    operator = Operator("batch_norm", slots, "Y", momentum=0.75, use_global_stats=is_frozen)
    mean, variance = (0, 1) if is_frozen else (IMAGE.mean((0, 2, 3)), IMAGE.var((0, 2, 3)))
    expected = (IMAGE.transpose(0, 2, 3, 1) - mean) / np.sqrt(variance + 1e-5)
    np.testing.assert_allclose(operator.train().numpy(), expected.transpose(0, 3, 1, 2), atol=1e-5)
    np.testing.assert_allclose(operator.inputs[1].numpy(), mean / 4, atol=1e-6)
    np.testing.assert_allclose(operator.inputs[2].numpy(), 0.75 + variance / 4, atol=1e-6)


@pytest.mark.parametrize(("mode", "kept"), [("upscale_in_train", 2), ("downgrade_in_infer", 1)])
def test_dropout_is_live_in_training(mode, kept):
    slots = {"X": np.ones(200, "float32")}
    y = Operator("dropout", slots, is_test=True, dropout_implementation=mode).train()
    assert set(y.tolist()) == {0, kept}


def test_fake_quantisation_trains_straight_through():
    x, one = np.array([-3, 0.4, 1.3], "float32"), np.ones(1, "float32")
    slots = {"X": x, "InScale": one, "InAccum": one, "InState": one}
    type = "fake_quantize_dequantize_moving_average_abs_max"
    operator = Operator(type, slots, moving_rate=1.0, bit_length=3)
    y = operator.train()
    y.sum().backward()
    assert operator.inputs[1].tolist() == [2]
    np.testing.assert_allclose(y.numpy(), [-2, 2 / 3, 4 / 3], rtol=1e-6)
    assert operator.inputs[0].grad.tolist() == [1, 1, 1]


CONVOLUTION = {"Input": IMAGE, "Filter": normal(3, 4, 3, 3)}
STATES = {"Input": TOKENS, "PreState": normal(1, 5, 3), "WeightList": [normal(3, 8)] * 3}


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (Operator("conv2d", CONVOLUTION, "Output", paddings=[1, 2, 3]), r"paddings \[1, 2, 3\]"),
        (Operator("conv2d", CONVOLUTION, "Output", fuse_activation="cube"), "activation 'cube'"),
        (Operator("pool2d", {"X": IMAGE}, pooling_type="min", ksize=[2]), "not 'min'"),
        (Operator("layer_norm", {"X": IMAGE}, "Y", begin_norm_axis=9), "axis 9"),
        (Operator("pad3d", {"X": TOKENS}, paddings=[1, 1]), "must have 6 entries"),
        (Operator("bilinear_interp", {"X": IMAGE}, out_h=0, out_w=2), "must be positive"),
        (Operator("rnn", STATES), "3 weights do not fit 1 layers"),
        (Operator("rnn", STATES, num_layers=2**30), "does not fit 1073741824 layers"),
        (Operator("sequence_pool", {"X": TOKENS}), "X has no sequence offsets"),
        (Operator("lod_reset", {"X": TOKENS}, target_lod=[0, 3, 2]), "must rise from 0"),
        (Operator("fake_quantize_abs_max", {"X": IMAGE}, bit_length=99), "not 99"),
    ],
)
def test_a_bad_operation_names_its_fault(operator, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        _core.Predictor.from_memory(operator.program, b"").run(operator.inputs)
