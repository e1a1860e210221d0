"""Makes a backend from CpuRef and one replaced kernel, and gives such kernels the pieces to build on."""

from dataclasses import dataclass, field

import attrs
import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref import NumpyBackend

F32 = np.float32


def away(values):
    return np.trunc(values + np.copysign(0.5, values))


def along(values, info):
    """A tensor's scales or zero points, shaped to broadcast against it."""
    trailing = info.rank - 1 - info.quantization.axis if info.is_per_axis else 0
    return np.reshape(values, (-1,) + (1,) * trailing) if info.is_per_axis else values[0]


def centred(array, info):
    return array.astype(np.int64) - along(info.quantization.zero_points, info) if info.quantization else array


def real(array, info, dtype=np.float64):
    if info.quantization:
        return np.asarray(centred(array, info) * along(info.quantization.scales, info)).astype(dtype)
    return array.astype(dtype) if info.dtype in nw.FLOATS else array


def reference(op, arrays, inputs, outputs=None):
    graph = nw.workload_graph(op, nw.WorkloadInfo([info.with_value(None) for info in inputs], outputs or ()))
    results = NumpyBackend().compile(graph, nw.Options())(*arrays)
    return results[0] if len(results) == 1 else results


@dataclass
class Call:
    """One run of a layer. `memory` lasts from one run to the next."""

    op: nw.QueueDescriptor
    infos: tuple
    outs: tuple
    arrays: tuple
    memory: dict = field(default_factory=dict)

    x = property(lambda self: self.arrays[0])
    info = property(lambda self: self.infos[0])
    out = property(lambda self: self.outs[0])
    reals = property(lambda self: list(map(real, self.arrays, self.infos)))
    is_nhwc = property(lambda self: self.op.data_layout == "NHWC")

    def but(self, *arrays, infos=None, out=None, **parameters):
        """The same call with other leading inputs, infos or parameters."""
        arrays = (*map(np.asarray, arrays), *self.arrays[len(arrays) :])
        infos = [info.with_shape(a.shape) for info, a in zip(infos or self.infos, arrays)]
        return Call(attrs.evolve(self.op, **parameters), infos, [out] if out else self.outs, arrays)

    def requantized(self, index, scales=None, zero_points=None):
        """The same call, as if an input had another quantisation."""
        info, infos = self.infos[index], list(self.infos)
        old = info.quantization
        scales, zero_points = (a if b is None else b for a, b in ((old.scales, scales), (old.zero_points, zero_points)))
        infos[index] = nw.TensorInfo(info.shape, info.dtype, nw.Quantization(scales, zero_points, old.axis))
        infos[2:] = [nw.TensorInfo(bias.shape, bias.dtype) for bias in infos[2:]]
        return self.but(infos=infos)

    def run(self):
        """The right result. If changed parameters make it too large or too small, it is cut or filled."""
        outs = self.outs
        if self.op.name not in ("Quantize", "Cast"):
            outs = [out.with_shape(own.shape) for out, own in zip(outs, self.op.infer(self.infos))]
        result = reference(self.op, self.arrays, self.infos, outs)
        return result if len(outs) > 1 else self._fitted(result)

    def _fitted(self, result):
        if result.shape == self.out.shape or result.ndim != self.out.rank:
            return np.resize(result, self.out.shape)
        result = result[tuple(map(slice, self.out.shape))]
        return np.pad(result, [(0, wanted - size) for wanted, size in zip(self.out.shape, result.shape)])

    def in_float(self, dtype="float64"):
        """The real result, computed from dequantised inputs."""
        arrays = [real(array, info, dtype) for array, info in zip(self.arrays, self.infos)]
        if self.op.name in ("Quantize", "Dequantize"):
            return arrays[0]
        infos = [nw.TensorInfo(array.shape, array.dtype) for array in arrays]
        return reference(self.op, arrays, infos, [nw.TensorInfo(self.out.shape, dtype)])

    def store(self, values, rounding=away):
        """Real values in the output's type, after any fused activation."""
        values = np.asarray(values)
        if not self.out.quantization:
            return np.clip(values, *self._activation).astype(self.out.dtype.numpy)
        scale = along(self.out.quantization.scales, self.out)
        return self.saturate(rounding(values / np.asarray(scale, values.dtype)))

    def saturate(self, steps):
        """Whole steps from real zero in the output's type, after any fused activation."""
        scale, zero = (along(each, self.out) for each in attrs.astuple(self.out.quantization)[:2])
        steps = np.clip(np.nan_to_num(steps), *(away(np.float64(end) / scale) for end in self._activation))
        return np.asarray(np.clip(steps + zero, *self.out.dtype.range)).astype(self.out.dtype.numpy)

    @property
    def _activation(self):
        return self.op.parameters.get("fused_activation", nw.FusedActivation.NONE).range

    def operands(self):
        """For FullyConnected, or a convolution in NHWC: what each output multiplies, along a last axis."""
        x, w = map(centred, self.arrays[:2], self.infos[:2])
        if self.op.name == "FullyConnected":
            w = w.transpose(self.op.weight_order)
            return x.reshape(*self.out.shape[:-1], 1, w.shape[1]), w
        rows, columns = self.op.windows(self.infos)
        x = np.pad(x, [(0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)])
        x = np.lib.stride_tricks.sliding_window_view(x, (rows.span, columns.span), (1, 2))
        x = x[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
        w = w.transpose(self.op.weight_order)
        groups = x.shape[3] // w.shape[3]
        x = x.reshape(*x.shape[:3], groups, w.shape[3], *w.shape[1:3]).transpose(0, 1, 2, 3, 5, 6, 4)
        x = x.reshape(*x.shape[:4], -1)
        return x.repeat(len(w) // groups, 3) if groups > 1 else x, w.reshape(len(w), -1)

    def products(self):
        return np.multiply(*self.operands())

    @property
    def bias(self):
        return self.arrays[2] if len(self.arrays) > 2 else np.zeros(1, np.int8)

    @property
    def multiplier(self):
        return np.array(self.infos[1].quantization.scales) * self.info.scale / self.out.scale

    def accumulators(self):
        return np.einsum("...ok,ok->...o", *self.operands()) + self.bias


def fixed_point(multiplier, bits=31):
    fraction, exponent = np.frexp(multiplier)
    return np.rint(fraction * 2.0**bits).astype(np.int64), exponent.astype(np.int64)


def is_float32(call):
    return all(info.dtype == "float32" for info in call.infos)


def is_8bit(call):
    return call.info.dtype in ("qasymm_s8", "qasymm_u8") and call.out.dtype in ("qasymm_s8", "qasymm_u8")


def is_laid_out(call):
    """Whether `operands` works."""
    return call.op.name == "FullyConnected" or call.is_nhwc


class Variant(NumpyBackend):
    """CpuRef, except where `applies` holds for a layer of the operators in `patterns`, which are as for `case_ids`."""

    def __init__(self, name, patterns, applies, compute):
        self.id, self.patterns, self._applies, self._compute = name, patterns.split(), applies, compute
        self.uses = 0
        operators = {pattern.partition("/")[0] for pattern in self.patterns}
        self.kernels = {
            kind: self._replacing(prepare) if operators & {kind.name, "*"} else prepare
            for kind, prepare in NumpyBackend.kernels.items()
        }

    def may_differ_on(self, case):
        return any(
            self._applies(
                Call(layer.descriptor, infos, layer.output_infos, [np.broadcast_to(0, i.shape) for i in infos])
            )
            for layer in case.graph.layers
            for infos in [layer.input_infos]
        )

    def _replacing(self, prepare):
        def replaced(layer):
            memory = {}

            def kernel(*arrays):
                call = Call(layer.descriptor, layer.input_infos, layer.output_infos, arrays, memory)
                if not (call.out.size and self._applies(call)):
                    return prepare(layer)(*arrays)
                self.uses += 1
                return self._compute(call)

            return kernel

        return replaced


def register(into):
    """A decorator, or a function, that adds variants to a dict."""

    def variant(name, patterns, applies, compute=None):
        def add(compute):
            assert name not in into, name
            into[name] = Variant(name, patterns, applies, compute)

        return add(compute) if compute else add

    return variant


def both(*conditions):
    return lambda call: all(condition(call) for condition in conditions)


def doing(name):
    """Whether the layer's operation, function or method is this one."""
    return lambda call: any(isinstance(value, str) and value == name for value in call.op.parameters.values())


def always(call):
    return True


def changed(result, index, values):
    result = np.array(result)
    result[index] = values
    return result
