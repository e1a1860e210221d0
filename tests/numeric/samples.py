"""Random tensors of a TFLite file. A kind is a NumPy type, with a leading "q" if it is quantised."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.tflite.raw import T, fed, run_litert

BYTES = ["qint8", "quint8"]
SCALED = [*BYTES, "qint16"]


def log_uniform(rng, low, high):
    return float(np.float32(np.exp(rng.uniform(np.log(low), np.log(high)))))


def quantization(rng, kind, span=(1, 30)):
    """A random scale and zero point, whose real range has a width within `span`."""
    if not kind.startswith("q"):
        return {}
    limits = np.iinfo(kind[1:])
    zero_point = 0 if limits.bits > 8 else int(rng.integers(limits.min, limits.max + 1))
    return {"scale": log_uniform(rng, *span) / 2**limits.bits, "zero_point": zero_point}


def values(rng, kind, shape):
    dtype = np.dtype(kind.removeprefix("q"))
    if dtype.kind in "fc":
        real, imaginary = rng.normal(0, 3, (2, *shape))
        return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real, dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    most = limits.max if kind.startswith("q") else 11
    return np.asarray(rng.integers(max(limits.min, -most - 1), most, shape, endpoint=True), dtype)


def sample(rng, kind, shape, **given):
    return fed(values(rng, kind, shape), **(given or quantization(rng, kind)))


def every(rng, kind, span=(1, 30)):
    """Every value of a quantised type, or a sample of another."""
    if not kind.startswith("q"):
        return sample(rng, kind, (3, 50))
    limits = np.iinfo(kind[1:])
    return fed(np.arange(limits.min, limits.max + 1).astype(kind[1:]), **quantization(rng, kind, span))


def result(rng, kind, shape, **given):
    return T(tuple(shape), kind.removeprefix("q"), **(given or quantization(rng, kind)))


def real(tensor):
    return (tensor.feed.astype(np.float64) - tensor.zero_point) * tensor.scale


def same(tensor):
    return {} if tensor.scale is None else {"scale": tensor.scale, "zero_point": tensor.zero_point}


def by_kind(table):
    """Pairs of a builtin and a kind, from the kinds of each group of builtins."""
    return [(name, kind) for names, kinds in table.items() for name in names.split() for kind in kinds.split()]


def run_optimized(data, arrays):
    """Runs LiteRT's own optimised kernels, without XNNPACK."""
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return run_litert(data, arrays, Interpreter(model_content=data, experimental_op_resolver_type=resolver))


def tolerance(kind):
    return 4e-3 if kind == "float16" else 1e-5
