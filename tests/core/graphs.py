"""Small graphs and backends for the tests of dispatch."""

import numpy as np

import nnworkloads as nw

ADD, MUL = nw.AdditionQueueDescriptor(), nw.MultiplicationQueueDescriptor()
NEG = nw.ElementwiseUnaryQueueDescriptor(operation="neg")


def floats(*shape):
    return nw.TensorInfo(shape, "float32")


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def chain(*shape, names="abc"):
    """Negates its input once for each name."""
    builder = nw.GraphBuilder()
    x = builder.input("x", floats(*shape))
    for name in names:
        x = builder.add(NEG, x, name=name)
    return builder.build({"y": x})


def accumulator():
    """Gives the sum of all its inputs so far, plus 10."""
    builder = nw.GraphBuilder()
    total = builder.state("total", floats(2), np.full(2, 10, np.float32))
    result = builder.add(ADD, total, builder.input("x", floats(2)))
    builder.update(total, result)
    return builder.build({"y": result})


class Picky(nw.Backend):
    """Takes the layers with the given names, and has the reference compute them."""

    def __init__(self, id, names, *, breaks_on=()):
        self.id, self.names, self.breaks_on, self.compiled = id, set(names), set(breaks_on), []

    def declines(self, layer):
        return [] if layer.name in self.names else [f"{layer.name} is not on its list"]

    def compile(self, graph, options):
        names = [layer.name for layer in graph.layers]
        if self.breaks_on.intersection(names):
            raise RuntimeError("out of SRAM")
        self.compiled.append(names)
        return nw.get_backend("CpuRef.numpy").compile(graph, options)
