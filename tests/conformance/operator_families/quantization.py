import numpy as np
from operator_cases import Cases, floats, given, integers

case = Cases()
FLOAT = "float32"
X = floats(-3, 4, 5)
WHOLE = integers(3, 4, 5, low=-127, high=128, dtype=FLOAT)
# With a scale of 127 these lie halfway between integers, or past the ends.
HALVES = given(np.arange(-130.5, 131))
SCALED = dict(Out=FLOAT, OutScale=FLOAT)


def scales(count):
    return floats(count, low=0.5)


for axis, count in [(-1, 1), (0, 3), (1, 4)]:
    slots = dict(Scale=scales(count), ZeroPoint=given([0.0] * count))
    for operator, x in dict(quantize_linear=X, dequantize_linear=WHOLE).items():
        case.legacy(
            f"{operator}_{axis}", operator, dict(X=x) | slots, dict(Y=FLOAT), quant_axis=axis
        )
for rounding in (0, 1):
    slots = dict(X=HALVES, Scale=given([127.0]), ZeroPoint=given([0.0]))
    settings = dict(quant_axis=-1, round_type=rounding)
    case.legacy(f"rounding_{rounding}", "quantize_linear", slots, dict(Y=FLOAT), **settings)
case.legacy("observer", "quantize_linear", slots, dict(Y=FLOAT), quant_axis=-1, only_observer=True)

for kind in ("quantize", "quantize_dequantize"):
    case.legacy(kind, f"fake_{kind}_abs_max", dict(X=X), SCALED, bit_length=4)
for axis in (0, 1):
    operator = "fake_channel_wise_quantize_dequantize_abs_max"
    case.legacy(f"channels_{axis}", operator, dict(X=X), SCALED, quant_axis=axis)
for kind in ("quantize_moving_average", "quantize_dequantize_moving_average", "quantize_range"):
    slots, outputs = dict(X=HALVES, InScale=given([127.0])), dict(Out=FLOAT, _OutScale=FLOAT)
    case.legacy(kind, f"fake_{kind}_abs_max", slots, outputs, is_test=True)

case.legacy("dequantize", "fake_dequantize_max_abs", dict(X=WHOLE, Scale=scales(1)), max_range=90.0)
operator = "fake_channel_wise_dequantize_max_abs"
case.legacy("dequantize_weight", operator, dict(X=WHOLE, Scales=[scales(4)]), quant_axis=1)
for lead, count in [(1, 4), (2, 5)]:
    slots = dict(X=WHOLE, Scales=[scales(count), scales(1)])
    case.legacy(
        f"dequantize_product_{lead}", operator, slots, quant_bits=[8, 4], x_num_col_dims=lead
    )
outputs = dict(Out=FLOAT, _OutScale=FLOAT)
case.legacy("recorded", "moving_average_abs_max_scale", dict(X=X), outputs, is_test=True)
