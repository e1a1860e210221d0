"""Random graphs, made of what the rewrites look for, keep their results."""

import os
import random

import numpy as np
import pytest

import nnworkloads as nw
from tests.rewrites.harness import assert_close, random_feeds, rewritten

ROUNDS = int(os.environ.get("NNWORKLOADS_REWRITE_ROUNDS", "80"))


class Maker:
    """Each step mostly reads the latest tensor, so that patterns form, and now and then an older one."""

    def __init__(self, seed, batch):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.builder, self.pick = nw.GraphBuilder(), self.random.choice
        shape = batch, self.pick([1, 2, 4, 6]), self.pick([1, 4, 6]), self.pick([4, 5])
        self.tensors = [self.builder.input("x", nw.TensorInfo(shape, "float32"))]

    def graph(self, steps):
        for _ in range(self.random.randint(2, 14)):
            x = self.tensors[-1] if self.random.random() < 0.8 else self.pick(self.tensors)
            if (y := self.pick(steps)(self, x)) is not None:
                self.tensors.append(y)
        outputs = [tensor for tensor in self.tensors[:-1] if self.random.random() < 0.15] + self.tensors[-1:]
        return self.builder.build({str(number): tensor for number, tensor in enumerate(outputs)})

    def add(self, operator, *inputs, **parameters):
        op = getattr(nw, f"{operator}QueueDescriptor")(**parameters)
        return self.pick(self.builder.add_layer(op, inputs))

    def constant(self, *shape, scale=1.0, least=None):
        value = self.numbers.standard_normal(shape) * scale
        return self.builder.constant(value if least is None else abs(value) + least, "float32")

    def broadcast(self, x):
        shape = [size if isinstance(size, int) and self.random.random() < 0.35 else 1 for size in x.info.shape]
        return self.constant(*shape[self.random.randint(0, len(shape)) :], least=0.5)

    def axis(self, x):
        return self.random.randrange(1, x.info.rank)

    def window(self, x):
        layout = self.pick(["NCHW", "NCHW", "NCHW", "NHWC"])
        pads = {f"pad_{side}": 1 for side in ("left", "right", "top", "bottom")}
        taps, padding = self.pick([(1, {}), (3, pads), (2, {"padding": "same"}), (min(*x.info.shape[1:], 2), {})])
        stride = self.pick([1, 1, 2])
        return x.info.shape[1 if layout == "NCHW" else 3], taps, {"data_layout": layout, "stride_x": stride, **padding}

    def convolution(self, x):
        if x.info.rank != 4:
            return None
        depth, taps, parameters = self.window(x)
        kind = self.pick(["", "", "Depthwise", "Transpose"])
        groups = depth if kind == "Depthwise" else self.pick([1, 2 - depth % 2])
        filters = groups * self.pick([1, 2, 3])
        shape = (depth // groups, taps, taps) if parameters["data_layout"] == "NCHW" else (taps, taps, depth // groups)
        shape = (1, taps, taps, filters) if kind == "Depthwise" else (filters, *shape)
        constants = [self.constant(*shape, scale=(depth // groups) ** -0.5 / taps), self.constant(filters)]
        activation = self.pick(["none", "none", "none", "relu"])
        return self.add(
            f"{kind}Convolution2d", x, *constants[: self.pick([1, 2])], fused_activation=activation, **parameters
        )

    def dense(self, x):
        keeps, flips, units = self.pick([True, False]), self.pick([True, False]), self.pick([2, 4])
        depth = x.info.shape[-1] if keeps else int(np.prod(x.info.shape[1:]))
        x = self.add("Reshape", x, target_shape=(-1, depth)) if not keeps and self.pick([True, False]) else x
        constants = [self.constant(*(depth, units)[:: -1 if flips else 1], scale=depth**-0.5), self.constant(units)]
        return self.add(
            "FullyConnected", x, *constants[: self.pick([1, 2])], keep_dims=keeps, transpose_weight_matrix=flips
        )

    def image(self, x):
        if x.info.rank != 4:
            return None
        depth, taps, parameters = self.window(x)
        layout = parameters["data_layout"]
        if depth % 4 == 0 and self.pick([True, False]):
            return self.add("DepthToSpace", x, block_size=2, data_layout=layout, mode=self.pick(["dcr", "crd"]))
        if self.pick([True, False]):
            method = self.pick(["nearest", "bilinear"])
            return self.add("Resize", x, target_height=4, target_width=6, method=method, data_layout=layout)
        kind = self.pick(["max", "average"])
        return self.add("Pooling2d", x, pool_type=kind, pool_height=taps, pool_width=taps, **parameters)

    def norm(self, x):
        layout = self.pick(["NCHW", "NCHW", "NHWC"])
        depth = x.info.shape[1 if layout == "NCHW" else -1]
        if x.info.rank > 2 and self.random.random() < 0.2:
            return self.add("Normalization", x, data_layout=layout, norm_size=3, alpha=0.5)
        statistics = [self.constant(depth, least=least) for least in (None, 0.5, None, None)]
        return self.add("BatchNormalization", x, *statistics, data_layout=layout)

    def affine(self, x):
        operation, operands = self.pick(["add", "sub", "mul", "div"]), [x, self.broadcast(x)]
        operands = operands if operation == "div" else operands[:: self.pick([1, -1])]
        activation = self.pick(["none"] * 5 + ["relu6"])
        return self.add("ElementwiseBinary", *operands, operation=operation, fused_activation=activation)

    def binary(self, x):
        other = self.pick([t for t in self.tensors if t.info.shape == x.info.shape])
        if self.random.random() < 0.3:
            other = self.add("Reduce", other, v_axis=(self.axis(x),), keep_dims=True, reduce_operation="mean")
        return self.add("ElementwiseBinary", x, other, operation=self.pick(["add", "sub", "mul", "maximum"]))

    def activation(self, x):
        function, a, b = self.pick(
            [("relu", 0, 0), ("bounded_relu", 6, 0), ("bounded_relu", 1, -1), ("bounded_relu", 2, 0), ("tanh", 1, 1)]
        )
        return self.add("Activation", x, function=function, a=a, b=b)

    def gate(self, x):
        shifted = self.add("Addition", x, self.builder.constant(np.full((1,) * x.info.rank, 3), "float32"))
        self.tensors += [shifted, self.add("Activation", shifted, function="bounded_relu")]
        return self.add("Multiplication", x, self.tensors[-1])

    def transpose(self, x):
        return self.add("Transpose", x, dim_mappings=(0, *self.random.sample(range(1, x.info.rank), x.info.rank - 1)))

    def reshape(self, x):
        shape, axis = list(x.info.shape), self.axis(x)
        if len(shape) < 5 and self.pick([True, False]):
            factor = self.pick([n for n in (1, 2, 3) if shape[axis] % n == 0])
            shape[axis : axis + 1] = factor, shape[axis] // factor
        elif axis > 1:
            pair = shape[axis - 1 : axis + 1]
            shape[axis - 1 : axis + 1] = self.pick([[pair[0] * pair[1]], pair[::-1]])
        return self.add("Reshape", x, target_shape=shape)

    def pad(self, x):
        first = self.pick([1, 2, 2])
        pads = [(self.pick([0, 1]), self.pick([0, 1])) if axis >= first else (0, 0) for axis in range(x.info.rank)]
        mode = self.pick([{}, {"pad_value": 0}, {"pad_value": 1}, {"padding_mode": "symmetric"}])
        return self.add("Pad", x, pad_list=pads, **mode)

    def cut(self, x):
        axis, shape = self.axis(x), x.info.shape
        start, kind = self.random.randrange(shape[axis]), self.random.randrange(4)
        if kind == 0:
            begin = [start * (each == axis) for each in range(len(shape))]
            return self.add("Slice", x, begin=begin, size=[size - first for size, first in zip(shape, begin)])
        if kind == 1:
            stride, begin = (*[1] * axis, self.pick([1, 2, 3, -1, -2])), (*[0] * axis, start)
            return self.add("StridedSlice", x, begin=begin, end=begin, stride=stride, end_mask=2 ** (axis + 1) - 1)
        if kind == 2:
            indices = self.pick([[start], [-1], [start, 0], list(range(start + 1))])
            return self.add("Gather", x, self.builder.constant(indices, "int32"), axis=axis, negative_indices=True)
        return self.add("Splitter", x, axis=axis, sizes=(start, -1)) if start else None

    def join(self, x):
        others = [t for t in self.tensors if t.info.shape == x.info.shape]
        return self.add("Concat", x, *self.random.choices(others, k=self.pick([0, 1, 2])), axis=self.axis(x))

    def along(self, x):
        axis = self.axis(x) - self.pick([0, x.info.rank])
        if self.pick([True, False]):
            return self.add(self.pick(["Softmax", "CumSum"]), x, axis=axis)
        keeps, operation = x.info.rank < 3 or self.pick([True, False]), self.pick(["mean", "max"])
        return self.add("Reduce", x, v_axis=(axis,), keep_dims=keeps, reduce_operation=operation)

    def requantize(self, x):
        scale, zero_point = self.pick([(0.05, 120), (0.03, 0)])
        stored = nw.Quantization(scale, zero_point)
        x = self.add("Quantize", x, output_type="uint8", quantization=stored, rounding="half_to_even")
        return self.add("Dequantize", x)


MOVES = [Maker.transpose, Maker.reshape, Maker.pad, Maker.cut, Maker.join]
ARITHMETIC = [*[Maker.convolution, Maker.affine] * 4, Maker.activation, Maker.activation, Maker.binary, Maker.gate]
EVERYTHING = [*MOVES, *ARITHMETIC, Maker.dense, Maker.image, Maker.norm, Maker.along]


@pytest.mark.parametrize("batch", [1, 2, "batch"])
def test_float_graphs_keep_their_results_and_pins(batch):
    changed = 0
    for seed in range(ROUNDS):
        maker = Maker(seed, batch)
        graph = maker.graph(EVERYTHING)
        pinned = [layer for layer in graph.layers if maker.random.random() < 0.08]
        shape = (3 if batch == "batch" else batch, *graph.inputs[0].info.shape[1:])
        feeds = {"x": maker.numbers.standard_normal(shape, np.float32)}
        result = rewritten(graph, feeds, 1e-4, pin={layer.name: "CpuRef" for layer in pinned})
        for layer in pinned:
            heirs = [heir for heir in result.layers if layer.sources[0] in heir.sources]
            assert [heir.sources for heir in heirs] in ([], [layer.sources]), seed
            assert all(type(heir.descriptor) is type(layer.descriptor) for heir in heirs), seed
        changed += any(len(layer.sources) != 1 for layer in result.layers)
    assert changed > ROUNDS / 2


def test_quantization_moves_through_graphs_exactly():
    for seed in range(ROUNDS):
        rewritten(Maker(seed, 2).graph([*MOVES, Maker.activation, *[Maker.requantize] * 3]), tolerance=0)


def test_the_default_order_agrees_with_the_reference():
    for seed in range(ROUNDS // 2):
        graph = Maker(seed, 1).graph(EVERYTHING)
        feeds = random_feeds(graph)
        expected = nw.compile(graph, ["CpuRef"], rewrite=False).run(feeds)
        assert_close(nw.compile(graph, threads=1).run(feeds).values(), expected.values(), 1e-4)
