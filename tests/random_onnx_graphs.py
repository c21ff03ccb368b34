"""Seeded ONNX graphs made of the patterns that `slim` rewrites, and of near misses.

Any value may be read again or be an output, so a rewrite often finds its pattern's middle in use.
"""

import math
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def random_model(seed):
    """The model, and the shapes at which it surely runs, by input."""
    return _Builder(seed).build()


class _Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.choice([9, 11, 13, 17, 18, 21])
        self.nodes, self.initializers, self.shapes, self.count = [], [], {}, 0

    def build(self):
        fed, inputs = {}, []
        for name, rank in [("x", 4), ("z", self.random.randint(1, 3))]:
            fed[name] = self.shapes[name] = [self.pick(1, 2, 2, 3, 4, 6) for _ in range(rank)]
            sizes = [self.pick(n, n, f"{name}{axis}") for axis, n in enumerate(fed[name])]
            inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        last = "x"
        while len(self.nodes) < 16:
            x = last if self.chance(0.7) else self.pick(*self.shapes)
            if math.prod(self.shapes[x]) < 2000 and len(self.shapes[x]) < 6:
                last = self.pick(*steps)(x, self.shapes[x]) or last
        chosen = dict.fromkeys([last, *(name for name in self.shapes if self.chance(0.2))])
        outputs = [self.info(name) for name in chosen]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), fed

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share=0.5):
        return self.random.random() < share

    def info(self, name):
        sizes = [None] * len(self.shapes[name])
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def node(self, type, inputs, shape=None, **attributes):
        """A result with a shape is a float tensor that later steps may take."""
        name = self.name()
        self.nodes.append(helper.make_node(type, inputs, [name], **attributes))
        if shape is not None:
            self.shapes[name] = list(shape)
        return name

    def constant(self, values, dtype="int64"):
        tensor = numpy_helper.from_array(np.asarray(values, dtype), self.name())
        if self.chance(0.2):
            return self.node("Constant", [], value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def weight(self, *shape):
        signs = self.numbers.choice([-1, 1], shape)
        return self.constant(signs * self.numbers.uniform(0.2, 0.8, shape), "float32")

    def with_axes(self, type, x, axes, shape, since=13, **attributes):
        if self.opset >= 11 and self.chance():
            rank = len(shape if type == "Unsqueeze" else self.shapes[x])
            axes = [axis - rank for axis in axes]
        if self.opset >= since:
            return self.node(type, [x, self.constant(axes)], shape, **attributes)
        return self.node(type, [x], shape, axes=axes, **attributes)

    def repeated(self, step, x):
        for _ in range(self.pick(1, 2, 2, 3)):
            x = step(x, self.shapes[x]) or x
        return x

    def step_unary(self, x, shape):
        type = self.pick("Relu", "Tanh", "Neg", "Sigmoid", "Abs", "Identity", "Dropout")
        for _ in range(self.pick(1, 2)):
            y = self.node(type, [x], shape)
            x = self.pick(x, y)
        return y

    def step_casts(self, x, shape):
        through = self.pick(TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BOOL)
        if through == TensorProto.BOOL and x not in ("x", "z"):
            return None  # rounding could flip the result
        return self.node("Cast", [self.node("Cast", [x], to=through)], shape, to=TensorProto.FLOAT)

    def arithmetic(self, x, shape):
        type = self.pick("Add", "Add", "Mul", "Mul", "Sub", "Div")
        by_channel = [*shape[1:2], *[1] * (len(shape) - 2)]
        own = self.pick([], [1], shape[-1:], by_channel, by_channel, [1, *shape], [2, *shape])
        other = self.weight(*own)
        if self.chance(0.3):
            other = self.constant(np.full(own, type in ("Mul", "Div")), "float32")
        operands = [other, x] if type != "Div" and self.chance(0.3) else [x, other]
        return self.node(type, operands, np.broadcast_shapes(shape, own))

    def step_arithmetic(self, x, shape):
        return self.repeated(self.arithmetic, x)

    def step_join(self, x, shape):
        other = self.pick(*(name for name, own in self.shapes.items() if own == shape))
        return self.node(self.pick("Add", "Sub", "Mul", "Max"), [x, other], shape)

    def transpose(self, x, shape):
        if self.chance(0.2):
            return self.node("Transpose", [x], shape[::-1])
        perm = self.random.sample(range(len(shape)), len(shape))
        return shape and self.node("Transpose", [x], [shape[axis] for axis in perm], perm=perm)

    def reshape(self, x, shape):
        split = self.random.randint(0, len(shape))
        head, tail = math.prod(shape[:split]), math.prod(shape[split:])
        new = self.pick(shape, [head, tail], [*shape[:split], tail], [1, tail, head])
        sizes = [0 if new[i : i + 1] == shape[i : i + 1] and self.chance() else n
                 for i, n in enumerate(new)]  # fmt: skip
        if sizes and self.chance():
            sizes[self.random.randrange(len(sizes))] = -1
        return self.node("Reshape", [x, self.constant(sizes)], new)

    def unsqueeze(self, x, shape):
        count = self.pick(1, 1, 2)
        axes = sorted(self.random.sample(range(len(shape) + count), count))
        return self.with_axes("Unsqueeze", x, axes, np.expand_dims(np.empty(shape), axes).shape)

    def squeeze(self, x, shape):
        axes = [axis for axis, size in enumerate(shape) if size == 1 and self.chance(0.7)]
        rest = [size for axis, size in enumerate(shape) if axis not in axes]
        return axes and self.with_axes("Squeeze", x, axes, rest)

    def flatten(self, x, shape):
        axis = self.random.randint(0, len(shape))
        new = [math.prod(shape[:axis]), math.prod(shape[axis:])]
        return shape and self.node("Flatten", [x], new, axis=axis)

    def step_views(self, x, shape):
        views = [self.transpose, self.reshape, self.unsqueeze, self.squeeze, self.flatten]
        return self.repeated(lambda *value: self.pick(*views)(*value), x)

    def step_same_views(self, x, shape):
        return self.repeated(self.pick(self.transpose, self.reshape, self.unsqueeze), x)

    def slice(self, x, shape):
        if not shape:
            return None
        axis = self.pick(len(shape) - 1, self.random.randrange(len(shape)))
        step = self.pick(1, 1, 2, -1, -2) if self.opset >= 10 else 1
        start = self.pick(0, 0, 1, -2, -1) if step > 0 else self.pick(-1, 2, 100)
        end = self.pick(2**63 - 1, shape[axis], 3, -1) if step > 0 else self.pick(-100, 0)
        new = [*shape[:axis], len(range(shape[axis])[start:end:step]), *shape[axis + 1 :]]
        if 0 in new:
            return None
        if self.opset < 10:
            return self.node("Slice", [x], new, starts=[start], ends=[end], axes=[axis])
        operands = [
            start,
            end,
            self.pick(axis, axis - len(shape)) if self.opset > 10 else axis,
            step,
        ]
        operands = operands[: self.pick(3, 4) if step == 1 else 4]
        return self.node("Slice", [x, *(self.constant([n]) for n in operands)], new)

    def step_slices(self, x, shape):
        return self.repeated(self.slice, x)

    def concat(self, x, shape):
        if not shape:
            return None
        axis = self.pick(0, len(shape) - 1)
        resized = lambda size: [*shape[:axis], size, *shape[axis + 1 :]]  # noqa: E731
        extra = self.pick(0, 0, 1, 2)
        parts = [x] * self.pick(1, 2)
        size = shape[axis] * len(parts) + extra
        if extra or self.chance():
            parts.insert(self.pick(0, 1), self.weight(*resized(extra)))
        return self.node("Concat", parts, resized(size), axis=axis)

    def step_concats(self, x, shape):
        return self.repeated(self.concat, x)

    def step_expand(self, x, shape):
        sizes = self.pick(shape, [1], [1, *shape], [2 if n == 1 else 1 for n in shape])
        return self.node("Expand", [x, self.constant(sizes)], np.broadcast_shapes(shape, sizes))

    def step_reduce(self, x, shape):
        if not shape:
            return None
        axes = sorted(self.random.sample(range(len(shape)), min(self.pick(1, 2), len(shape))))
        rest = [size for axis, size in enumerate(shape) if axis not in axes]
        type = self.pick("ReduceSum", "ReduceMean", "ReduceMax")
        y = self.with_axes(type, x, axes, rest, 13 if type == "ReduceSum" else 18, keepdims=0)
        axes = self.pick(axes, axes, list(range(len(axes))))
        return self.with_axes("Unsqueeze", y, axes, np.expand_dims(np.empty(rest), axes).shape)

    def step_rebuilt_shape(self, x, shape):
        if not shape:
            return None
        sizes = self.node("Shape", [x])
        order = self.pick(range(len(shape)), self.random.sample(range(len(shape)), len(shape)))
        parts = []
        for axis in order:
            if self.chance(0.3):
                parts.append(self.constant([shape[axis]]))
            elif self.opset >= 13:
                size = self.node("Gather", [sizes, self.constant(axis)])
                parts.append(self.node("Unsqueeze", [size, self.constant([0])]))
            else:
                parts.append(self.node("Gather", [sizes, self.constant([axis])]))
        target = self.node("Concat", parts, axis=0)
        flat = self.pick(x, self.node("Reshape", [x, self.constant([-1])], [math.prod(shape)]))
        return self.node("Reshape", [flat, target], [shape[axis] for axis in order])

    def pad(self, x, shape):
        pads = [self.pick(0, 1) if axis % 4 > 1 or self.chance(0.1) else 0 for axis in range(8)]
        new = [size + pads[axis] + pads[axis + 4] for axis, size in enumerate(shape)]
        mode, value = self.pick(
            ("constant", 0.0), ("constant", 0.0), ("constant", 1.0), ("edge", 0.0)
        )
        if self.opset < 11:
            return self.node("Pad", [x], new, pads=pads, mode=mode, value=value)
        return self.node(
            "Pad", [x, self.constant(pads), self.constant(value, "float32")], new, mode=mode
        )

    def batch_norm(self, x, shape):
        if len(shape) < 2:
            return None
        variance = self.constant(self.numbers.uniform(0.5, 2, shape[1]), "float32")
        operands = [x, *(self.weight(shape[1]) for _ in range(3)), variance]
        return self.node("BatchNormalization", operands, shape, epsilon=self.pick(1e-5, 0.5))

    def with_epilogue(self, y):
        return self.repeated(lambda *value: self.pick(self.arithmetic, self.batch_norm)(*value), y)

    def step_conv(self, x, shape):
        if len(shape) != 4:
            return None
        if self.chance():
            x = self.pad(x, shape)
        batch, channels, *image = self.shapes[x]
        group = self.pick(1, channels)
        made, kernel, pad = group * self.pick(1, 2), min(self.pick(1, 2), *image), self.pick(0, 1)
        bias = [self.weight(made)] if self.chance() else []
        attributes = {"group": group, "pads": [pad] * 4}
        if self.chance(0.3):
            operands = [x, self.weight(channels, made // group, kernel, kernel), *bias]
            new = [batch, made, *(size + kernel - 1 for size in image)]
            return self.with_epilogue(self.node("ConvTranspose", operands, new, group=group))
        new = [batch, made, *(size + 2 * pad - kernel + 1 for size in image)]
        if self.chance(0.2):
            attributes, new = {"group": group, "auto_pad": "SAME_UPPER"}, [batch, made, *image]
        operands = [x, self.weight(made, channels // group, kernel, kernel), *bias]
        return self.with_epilogue(self.node("Conv", operands, new, **attributes))

    def step_product(self, x, shape):
        if not shape or shape[-1] > 32:
            return None
        made = self.pick(1, 2, 3)
        new = [*shape[:-1], made]
        if len(shape) != 2 or self.chance():
            return self.with_epilogue(self.node("MatMul", [x, self.weight(shape[-1], made)], new))
        swaps = self.pick(0, 1)
        weight = self.weight(made, shape[1]) if swaps else self.weight(shape[1], made)
        bias = self.weight(*self.pick([made], [1], [shape[0], 1], new))
        factors = {"alpha": self.pick(1.0, 0.5), "beta": self.pick(1.0, 2.0)}
        operands = [x, weight, bias][: self.pick(2, 3) if self.opset >= 11 else 3]
        y = self.node("Gemm", operands, new, transB=swaps, **factors)
        return self.with_epilogue(self.reshape(y, new) if self.chance() else y)

    def step_if(self, x, shape):
        # ONNX Runtime drops a pair of Casts even if a branch reads the result.
        if self.opset < 11 or any(node.op_type == "Cast" for node in self.nodes):
            return None
        first = self.node("ReduceMax", ["z"], keepdims=0)
        condition = self.node("Greater", [first, self.constant(0.5, "float32")])
        if self.chance(0.3):
            condition = self.constant(self.chance(), "bool")
        outer, branches = (self.nodes, self.initializers, self.shapes), {}
        for branch in ("then_branch", "else_branch"):
            self.nodes, self.initializers, self.shapes = [], [], dict(outer[2])
            y = self.pick(self.step_unary, self.step_join)(self.step_unary(x, shape), shape)
            branches[branch] = helper.make_graph(
                self.nodes, branch, [], [self.info(y)], self.initializers
            )
        self.nodes, self.initializers, self.shapes = outer
        return self.node("If", [condition], shape, **branches)
