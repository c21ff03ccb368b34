"""Recurrent layers, Paddle 1.x's sequence operators, and decoding."""

from operator_cases import DESC, Cases, F, floats, given, integers, legacy, paddle

case = Cases()
FLOAT = "float32"
OFFSETS = [0, 3, 4, 9]
STEPPED = dict(compiles=False)


def rows(*sizes):
    return floats(-9, *sizes).with_lod(OFFSETS)


def recurrent(name, **settings):
    def function(x, lengths=None):
        y, states = getattr(paddle.nn, name)(6, 5, **settings)(x, sequence_length=lengths)
        return [y, *states] if name == "LSTM" else [y, states]

    return function


STEPS = floats(-4, -7, 6)
for name in ("LSTM", "GRU", "SimpleRNN"):
    case(name, recurrent(name), STEPS)
    deep = recurrent(name, num_layers=2, direction="bidirect")
    case(f"{name}_deep", deep, STEPS)
    case(f"{name}_lengths", deep, STEPS, given([7, 2, 5, 1], "int32", free=[0]))
case("relu_time_major", recurrent("SimpleRNN", activation="relu", time_major=True), STEPS)
case(
    "LSTM_from_states",
    lambda x, h, c: paddle.nn.LSTM(6, 20, 2)(x, (h, c))[0],
    *(STEPS, floats(2, -4, 20), floats(2, -4, 20)),
)

LSTM_OUTPUTS = dict(Hidden=FLOAT, Cell=FLOAT, _BatchGate=FLOAT, _BatchCellPreAct=FLOAT)
for flag in (False, True):
    slots = dict(Input=rows(20), Weight=floats(5, 20), Bias=floats(1, 20))
    first = dict(H0=floats(-3, 5), C0=floats(-3, 5)) if flag else {}
    case.legacy(
        f"lstm_{flag}", "lstm", slots | first, LSTM_OUTPUTS, use_peepholes=False, is_reverse=flag
    )
    slots = slots | dict(Bias=floats(1, 35))
    case.legacy(f"lstm_peepholes_{flag}", "lstm", slots, LSTM_OUTPUTS, STEPPED, is_reverse=flag)
    slots = dict(Input=rows(15), Weight=floats(5, 15), Bias=floats(1, 15))
    case.legacy(
        f"gru_unit_{flag}",
        "gru_unit",
        slots | dict(Input=floats(-3, 15), HiddenPrev=floats(-3, 5)),
        dict(Gate=FLOAT, ResetHiddenPrev=FLOAT, Hidden=FLOAT),
        origin_mode=flag,
        activation=3 if flag else 2,
    )
    case.legacy(
        f"ctc_{flag}",
        "ctc_align",
        dict(Input=integers(-20, 1, high=3).with_lod([0, 8, 9, 20])),
        dict(Output="int64"),
        merge_repeated=flag,
    )
    case.legacy(
        f"ctc_padded_{flag}",
        "ctc_align",
        dict(Input=integers(-3, -9, high=3), InputLength=given([[9], [2], [6]], free=[0])),
        dict(Output="int64", OutputLength="int64"),
        **dict(merge_repeated=flag, blank=1, padding_value=7),
    )
    case(
        f"viterbi_{flag}",
        lambda *inputs, flag=flag: paddle.text.viterbi_decode(*inputs, flag),
        *(floats(-4, -7, 6), floats(6, 6), given([6, 1, 3, 5], free=[0])),
    )
for slot in ("cell_activation", "candidate_activation"):
    slots = dict(Input=rows(20), Weight=floats(5, 20), Bias=floats(1, 35))
    case.legacy(f"lstm_{slot}", "lstm", slots, LSTM_OUTPUTS, STEPPED, **{slot: "sigmoid"})

for kind in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"):
    case.legacy(
        f"pool_{kind}",
        "sequence_pool",
        dict(X=floats(-9, 4).with_lod([0, 3, 3, 4, 9])),
        dict(Out=FLOAT, _MaxIndex="int32"),
        **dict(pooltype=kind, pad_value=1.5),
    )


def summed(x):
    """Shows the offsets that an operator gave its result."""
    return legacy("sequence_pool", dict(X=x), dict(Out=FLOAT, _MaxIndex="int32"), pooltype="SUM")


def with_offsets(name, operator, inputs, **attributes):
    def function(*variables):
        y = legacy(operator, dict(zip(inputs, variables, strict=True)), **attributes)
        return [y, summed(y)]

    case(name, function, *inputs.values(), only=DESC)


REPEATS = floats(-5, 1).with_lod([0, 2, 2, 5])
case(
    "pool_twice", lambda x: summed(summed(x)), floats(-9, 2).with_lod([0, 1, 3], OFFSETS), only=DESC
)
with_offsets("softmax", "sequence_softmax", dict(X=rows(1)))
with_offsets("expand", "sequence_expand", dict(X=rows(2), Y=REPEATS))
case.legacy("expand_rows", "sequence_expand", dict(X=floats(-3, 2), Y=REPEATS), ref_level=0)
with_offsets("expand_as", "sequence_expand_as", dict(X=floats(-3, 2), Y=rows(1)))
with_offsets("reshape", "sequence_reshape", dict(X=rows(4)), new_dim=2)
case.legacy(
    "slice",
    "sequence_slice",
    dict(X=rows(2), Offset=given([[1], [0], [2]]), Length=given([[2], [1], [2]])),
)
with_offsets("unpad", "sequence_unpad", dict(X=floats(-3, 5, 2), Length=given([2, 5, 1], free=[0])))
with_offsets("reset", "lod_reset", dict(X=rows(2)), target_lod=[0, 5, 9])
with_offsets("reset_like", "lod_reset", dict(X=floats(-9, 2), Y=rows(1)))
with_offsets("reset_to", "lod_reset", dict(X=floats(-9, 2), Y=given([0, 2, 9], "int32")))
context = dict(contextLength=3, contextStart=-1)
with_offsets("conv", "sequence_conv", dict(X=rows(2), Filter=floats(6, 4)), **context)
with_offsets("row_conv", "row_conv", dict(X=rows(2), Filter=floats(3, 2)))
case.legacy("row_conv_padded", "row_conv", dict(X=floats(-2, -5, 2), Filter=floats(3, 2)))
case.legacy("reverse", "sequence_reverse", dict(X=rows(2)), dict(Y=FLOAT))
for length, fill in [(-1, floats(1)), (6, floats(2))]:
    slots, outputs = dict(X=rows(2), PadValue=fill), dict(Out=FLOAT, Length="int64")
    case.legacy(f"pad_{length}", "sequence_pad", slots, outputs, padded_length=length)
case("mask", lambda x: [F.sequence_mask(x), F.sequence_mask(x, 12, FLOAT)], integers(-3, 2))

case("gather_tree", lambda *x: F.gather_tree(*x), integers(-5, 2, 3), integers(-5, 2, 3, high=3))
TAGS = dict(ViterbiPath="int64")
slots = dict(Emission=rows(4), Transition=floats(6, 4))
case.legacy("crf", "crf_decoding", slots, TAGS)
labels = integers(-9, 1, high=4).with_lod(OFFSETS)
case.legacy("crf_labelled", "crf_decoding", slots | dict(Label=labels), TAGS)
slots = slots | dict(Emission=floats(-3, -6, 4), Length=given([5, 1, 3], free=[0]))
case.legacy("crf_padded", "crf_decoding", slots, TAGS)
blanks = dict(Input=given([[0], [0]]).with_lod([0, 2]))
case.legacy("ctc_of_blanks", "ctc_align", blanks, dict(Output="int64"))
