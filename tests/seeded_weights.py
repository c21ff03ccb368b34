"""Weights for a program that has none, scaled by what reads each so that activations stay sane."""

import collections
import math
import zlib

import numpy as np

import sculler

# What PIR's positional operands are called in ProgramDesc.
NORM_OPERANDS = {
    "batch_norm": ["X", "Mean", "Variance", "Scale", "Bias"],
    **{f"{kind}_norm": ["X", "Scale", "Bias"] for kind in ("layer", "group", "instance")},
}
ADDS = {"add", "elementwise_add"}
PRODUCTS = {"multiply", "elementwise_mul"}
RESHAPES = {"reshape", "reshape2", "unsqueeze", "unsqueeze2", "cast", "assign", "builtin.combine"}
# What makes up for the share of the mean square that each activation drops.
GAINS = {
    **dict.fromkeys(["relu", "relu6", "leaky_relu", "prelu"], math.sqrt(2)),
    **dict.fromkeys(["hardswish", "hard_swish", "swish", "silu", "gelu"], 1.55),
}

Use = collections.namedtuple("Use", ["type", "slot", "others", "result"])


class Uses:
    """Who reads each variable of a program."""

    def __init__(self, model):
        self.weights = model.port_variables()[2]
        self.readers = collections.defaultdict(list)
        self.constants = set(self.weights)
        for _, operations, _ in model.blocks():
            for operation in operations:
                self.add(*operation[:3])

    def add(self, type, inputs, outputs):
        type = type.rstrip("_")
        operands = [variable for _, variables in inputs for variable in variables]
        results = [v for slot, vs in outputs if slot in ("", "Out", "Output", "Y") for v in vs]
        if type in RESHAPES and operands[0] in self.constants:
            self.constants.update(results)
        names = dict(enumerate(NORM_OPERANDS.get(type, [])))
        for position, (slot, variables) in enumerate(inputs):
            for variable in variables:
                others = [other for other in operands if other != variable]
                use = Use(type, slot or names.get(position), others, next(iter(results), None))
                self.readers[variable].append(use)

    def first(self, variable):
        """The first use of its values, past changes of shape."""
        use = next(iter(self.readers[variable]), Use("", None, [], None))
        return self.first(use.result) if use.type in RESHAPES and use.result != variable else use

    def gain(self, variable):
        """For the product in `variable`, by what follows its bias, scale and norm."""
        for _ in range(6):
            use = self.first(variable)
            if use.type in ADDS and not self.constants.issuperset(use.others):
                return 0.6  # one of the branches of a residual sum
            if use.type not in {*ADDS, *PRODUCTS, "batch_norm"}:
                return GAINS.get(use.type, 1.0)
            variable = use.result
        return 1.0


def seeded_weight(name, shape, use, gain):
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    if use.type.endswith(("conv2d", "conv3d", "deformable_conv")) and len(shape) > 1:
        return noise * gain / math.sqrt(math.prod(shape[1:]))
    if use.type.endswith(("2d_transpose", "mul", "fc")) and use.type not in PRODUCTS and shape[1:]:
        return noise * gain / math.sqrt(shape[0])
    if use.type.startswith(("embedding", "lookup_table")):
        return noise
    if use.type in PRODUCTS or use.slot in ("Variance", "Scale", "InScale"):
        return np.exp(0.1 * noise)
    if use.type in ADDS or len(shape) < 2:
        return 0.1 * noise
    return noise / math.sqrt(math.prod(shape[1:]))


def seeded_model(model):
    """The `_core.Model` with weights that depend only on the program."""
    uses = Uses(model)
    weights = []
    for variable, (name, dtype, shape) in zip(uses.weights, model.declared_weights, strict=True):
        use = uses.first(variable)
        values = seeded_weight(name, [abs(size) for size in shape], use, uses.gain(use.result))
        weights.append(sculler.to_tensor(np.asarray(values, np.float32)).astype(dtype))
    return model.with_weights(weights)
