"""Element-wise arithmetic, comparison and logic."""

import numpy as np
from operator_cases import PIR, Cases, bools, floats, given, integers, paddle

case = Cases()


def each(names, **keywords):
    return lambda *x: [getattr(paddle, name)(*x, **keywords) for name in names.split()]


X = floats(-2, 3, 4)
POSITIVE = floats(-2, 3, 4, low=0.5, high=3)
SIGNED = given([7, -7, 7, -7, 6, 0], "int32", free=[0])
DIVISORS = given([2, 2, -2, -2, 3, 5], "int32", free=[0])
SPECIAL = given([0.0, np.nan, np.inf, -np.inf, 1.5, -2.0])
ARITHMETIC = "add subtract multiply divide maximum minimum remainder"

case("binary", each(f"{ARITHMETIC} heaviside"), X, floats(3, 1))
case("atan2", each("atan2"), floats(2, 3), floats(2, 3))
case("binary_of_integers", each(f"{ARITHMETIC} floor_divide"), SIGNED, DIVISORS)
case("binary_of_free_sizes", each("add multiply"), floats(-2, -3), floats(-2, -3))
case("free_size_of_one", each("add multiply"), floats(-2, -3), floats(-1, -3))
case("power", each("pow"), POSITIVE, floats(4))
case("power_of_integers", lambda x, y: [x**y, x**2], SIGNED, integers(6, high=3, dtype="int32"))
case("power_of_number", lambda x: [x**2, x**0.5, x**-1.0, x**3, 2.0**x], POSITIVE)
case("extremes_without_nan", each("fmax fmin"), SPECIAL, given([np.nan, 1, 2, 3, -4, 5]))
case("copysign", each("copysign"), X, floats(4), only=PIR)
case("numbers", lambda x: [(x + 1) * x, 2 - x, x * 3, x / 4, 5 / x, -x], POSITIVE)
case(
    "integers_and_numbers",
    lambda x: [(x + 1) * x, 2 - x, x * 3, x / 4, x // 2, x % 3, x * 0.5],
    SIGNED,
)
case("mixed_floats", lambda x, y: x + y, X, floats(4, dtype="float64"))
for name in ["add", "sub", "mul", "div", "max", "min", "pow", "mod"]:
    case.legacy(f"{name}_at_axis", f"elementwise_{name}", {"X": POSITIVE, "Y": floats(3)}, axis=1)
case.legacy("longer_y_at_axis", "elementwise_sub", {"X": floats(3), "Y": X}, axis=1)
case.legacy("two_axes_at_axis", "elementwise_mul", {"X": X, "Y": floats(-2, 3)}, axis=0)
case.legacy("minus", "minus", {"X": X, "Y": X})

case(
    "unary",
    each("exp expm1 sin cos tan atan sinh cosh asinh tanh erf abs square sign floor ceil trunc"),
    X,
)
case("unary_of_positive", each("log log2 log10 log1p sqrt rsqrt reciprocal"), POSITIVE)
case("unary_of_fractions", each("asin acos atanh logit"), floats(-5, low=0.1, high=0.9))
case("acosh", each("acosh"), floats(-5, low=1.1, high=4))
case("logit_clamped", lambda x: paddle.logit(x, 0.2), floats(-9, low=0, high=1))
case("round", each("round"), given([-2.5, -1.5, -0.5, 0.4, 0.5, 1.5, 2.5, 2.6, 0.49999997]))
case("round_decimals", lambda x: [paddle.round(x * 99, n) for n in (1, -1)], X, only=PIR)
case("unary_of_integers", each("abs square sign exp"), SIGNED)
case("complex", lambda x, y: each("real imag abs conj angle as_real")(paddle.complex(x, y)), X, X)
case("as_complex", lambda x: paddle.as_complex(x), floats(3, 2))
case("angle", each("angle"), X)
case("rint", lambda x: paddle._C_ops.rint(x), given([-2.5, 0.5, 1.5, 1.2]), only=PIR)

case("scale", lambda x: [paddle.scale(x, 2.5, 1.5, after) for after in (True, False)], X)
case("scale_by_one", lambda x: paddle.scale(x), X)
case("scale_by_tensor", lambda x, s: paddle.scale(x, s, 0.5), X, floats(1))
case("scale_integers", lambda x: [paddle.scale(x, 2.0, -3.0), paddle.scale(x, 2.5, 1.5)], SIGNED)
case("clip", lambda x: [paddle.clip(x, -1, 0.5), paddle.clip(x, min=0), paddle.clip(x, max=1)], X)
case("clip_by_tensors", lambda *x: paddle.clip(*x), X, given([-0.5]), given([0.7]))
case("clip_integers", lambda x: [paddle.clip(x, -3, 6), x.clip(min=0), x.clip(max=2)], SIGNED)
case("clip_int64", lambda x: [x.clip(min=3), x.clip(max=2)], integers(-6))
case(
    "cast",
    lambda x: [paddle.cast(x * 3, name) for name in ["bool", "int32", "int64", "float64", "int8"]],
    X,
)
case("add_n", lambda *x: [paddle.add_n(list(x)), paddle.add_n([x[0]])], X, X, X)
case("lerp", each("lerp"), X, X, floats(4))
case("nan_to_num", each("nan_to_num"), SPECIAL)

COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
case("comparisons", each(COMPARISONS), integers(-4, 5, high=3), integers(5, high=3))
case("comparisons_with_numbers", lambda x: [x > 0.5, x <= 0, x == 1], X)
case(
    "equal_all", lambda x, y: [paddle.equal_all(x, z) for z in (x, y, y[:1])], floats(3), floats(3)
)
case("closeness", each("isclose allclose", atol=1.0, equal_nan=True), SPECIAL, SPECIAL)
case("closeness_of_others", each("isclose allclose", rtol=0.5), X, X)
case("logic", each("logical_and logical_or logical_xor"), bools(-4, 5), bools(5))
case("logic_of_numbers", each("logical_and logical_or"), SIGNED, DIVISORS)
case("negation", each("logical_not bitwise_not"), bools(-4, 5))
case("bits", each("bitwise_and bitwise_or bitwise_xor"), SIGNED, DIVISORS)
case(
    "shifts",
    each("bitwise_left_shift bitwise_right_shift"),
    SIGNED,
    given([0, 1, 2, 3, 31, 40], "int32"),
    only=PIR,
)
case("classes", each("isnan isinf isfinite"), SPECIAL)
case("where", each("where"), bools(-2, 3, 4), X, X)
case("where_broadcast", each("where"), bools(3, 1), floats(2, 3, 4), floats(4))
