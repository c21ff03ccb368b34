from operator_cases import DESC, PIR, Cases, F, floats, given, legacy, paddle

case = Cases()
SHAPES = {
    "nearest": (-2, 3, -10, -7),
    "linear": (-2, 3, -10),
    "bilinear": (-2, 3, -10, -7),
    "bicubic": (-2, 3, -10, -7),
    "trilinear": (-2, 3, -4, -10, -7),
}
FORMATS = {3: "NCW", 4: "NCHW", 5: "NCDHW"}
ALIGNMENTS = {
    "centers": dict(align_corners=False, align_mode=0),
    "starts": dict(align_corners=False, align_mode=1),
    "corners": dict(align_corners=True, align_mode=0),
}
SIZES = [[5, 13, 4], [3, 1, 9], [1, 1, 1]]
IMAGE = floats(*SHAPES["bilinear"])


def resized(mode, alignment):
    def function(x):
        axes = len(x.shape) - 2
        settings = dict(mode=mode, data_format=FORMATS[axes + 2], **alignment)
        results = [F.interpolate(x, size[-axes:], **settings) for size in SIZES]
        scales = [2, 0.7, [0.5, 1.5, 2.3][-axes:]]
        return results + [F.interpolate(x, scale_factor=scale, **settings) for scale in scales]

    return function


def resized_by(operator, mode, alignment):
    def function(x):
        settings = dict(interp_method=mode, **alignment)
        names = ["out_d", "out_h", "out_w"][5 - len(x.shape) :]
        sizes = [dict(zip(names, size[-len(names) :], strict=True)) for size in SIZES]
        scales = [{"scale": [s, s] if operator.endswith("v2") else s} for s in (2.0, 0.7, 1.6)]
        return [legacy(operator, dict(X=x), **settings, **each) for each in sizes + scales]

    return function


for mode, shape in SHAPES.items():
    for label, alignment in ALIGNMENTS.items():
        x = floats(*shape)
        case(f"old_{mode}_{label}", resized_by(f"{mode}_interp", mode, alignment), x, only=DESC)
        if mode == "nearest" and label == "corners":
            case("nearest_corners", resized_by("nearest_interp_v2", mode, alignment), x, only=DESC)
        else:
            case(f"{mode}_{label}", resized(mode, alignment), x)

case("nearest_volume", resized("nearest", {}), floats(*SHAPES["trilinear"]))
case("last", lambda x: F.interpolate(x, [4, 9], mode="bilinear", data_format="NHWC"), IMAGE)
case(
    "size_tensor", lambda x, s: F.interpolate(x, s, mode="bilinear"), IMAGE, given([4, 9], "int32")
)
case(
    "size_of_another",
    lambda x, y: F.interpolate(x, paddle.shape(y)[2:]),
    IMAGE,
    floats(1, 1, -3, -9),
)
case("size_list", lambda x: F.interpolate(x, [paddle.shape(x)[3] * 2, 5], mode="bicubic"), IMAGE)
case(
    "scale_tensor",
    lambda x, scale: F.interpolate(x, scale_factor=scale, mode="bilinear"),
    *(IMAGE, given([1.5, 2.5])),
    compiles=False,
)
case.legacy(
    "size_and_scale",
    "bilinear_interp_v2",
    dict(X=IMAGE, OutSize=given([6, 9], "int32")),
    **dict(scale=[2.0, 2.0], align_corners=False),
)
case(
    "antialias",
    lambda x: F.interpolate(x, [4, 3], mode="bilinear", antialias=True),
    IMAGE,
    only=PIR,
)
