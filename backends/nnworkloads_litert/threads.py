"""How many threads a subgraph is worth. XNNPACK's threads meet after every layer, which costs more than a small one."""

import math
from collections.abc import Callable
from functools import partial
from timeit import repeat

import numpy as np

import nnworkloads as nw

# What a fast core does in the time that one more thread adds to a layer. A slow one does a fifth of it.
_FLOAT_MULTIPLY_ACCUMULATES = 120_000
_INTEGER_MULTIPLY_ACCUMULATES = 600_000
_BYTES_MOVED = 200_000
# Between these amounts of work per layer, the answer depends on the processor.
_NEVER_WORTH_IT, _ALWAYS_WORTH_IT = 0.15, 8
_TIMED_RUNS = 6
_LEAST_GAIN = 1.03


def with_best_threads(graph: nw.Graph, load: Callable[[int], nw.Executable]) -> nw.Executable:
    """What `load(threads)` gives for the best number. Only a subgraph that is small, and so quick to try, is timed."""
    work, cores = sum(map(_work, graph.layers)) / max(len(graph.layers), 1), nw.usable_cores()
    if work < _NEVER_WORTH_IT or cores == 1:
        return load(1)
    if work > _ALWAYS_WORTH_IT:  # On a middling core a layer takes 4 * work / n + n, which is least at this n.
        return load(min(round(2 * math.sqrt(work)), cores))
    inputs = [np.zeros(tensor.info.static_shape, tensor.info.dtype.numpy) for tensor in graph.inputs]
    best = candidate = load(threads := 1)
    least = math.inf
    while (seconds := min(repeat(partial(candidate, *inputs), number=1, repeat=_TIMED_RUNS))) * _LEAST_GAIN < least:
        best, least = candidate, seconds
        if threads == cores:
            break
        candidate = load(threads := min(2 * threads, cores))
    return best


def _work(layer: nw.Layer) -> float:
    inputs, outputs = layer.input_infos, layer.output_infos
    is_integer = bool(inputs) and inputs[0].dtype in nw.QUANTIZED
    products = int(layer.descriptor.multiply_accumulates(inputs, outputs))
    moved = sum(info.nbytes for info in (*inputs, *outputs))
    return (
        products / (_INTEGER_MULTIPLY_ACCUMULATES if is_integer else _FLOAT_MULTIPLY_ACCUMULATES) + moved / _BYTES_MOVED
    )
