"""Runs one workload."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.dispatch.session import Order, Session, compile
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.tensor import TensorInfo, WorkloadInfo


def dispatch(
    op: QueueDescriptor,
    inputs: Sequence[Array],
    backends: Order = None,
    *,
    info: WorkloadInfo | None = None,
    threads: int | None = None,
) -> tuple[Array, ...]:
    """Validates, routes and runs one workload. `info` says what arrays cannot: the quantisation of each tensor."""
    if not isinstance(inputs, list | tuple):
        raise InvalidArgumentError("the inputs are a list of arrays, even if there is only one")
    arrays = [np.asarray(array) for array in inputs]
    order = backends if backends is None or isinstance(backends, str) else tuple(backends)
    session = _session(op, info or tuple([(array.shape, array.dtype) for array in arrays]), order, threads)
    return tuple(session.run(arrays).values())


@lru_cache(maxsize=128)
def _session(op: QueueDescriptor, ports: Any, order: Order, threads: int | None) -> Session:
    info = ports if isinstance(ports, WorkloadInfo) else WorkloadInfo([TensorInfo(*port) for port in ports])
    # Infos that differ only in their values are equal, so what is cached must not depend on those.
    info = WorkloadInfo([tensor.with_value(None) for tensor in info.inputs], info.outputs)
    return compile(workload_graph(op, info), order, threads=threads)


def workload_graph(op: QueueDescriptor, info: WorkloadInfo) -> Graph:
    """A graph of one layer. Inputs with a value are its constants; outputs are inferred if `info` lists none."""
    builder = GraphBuilder()
    ports = {op.port_name(index): tensor for index, tensor in enumerate(info.inputs)}
    fed = iter(builder.inputs({name: tensor for name, tensor in ports.items() if tensor.value is None}))
    inputs = [next(fed) if tensor.value is None else Tensor(name, tensor) for name, tensor in ports.items()]
    return builder.build(builder.add_layer(op, inputs, outputs=info.outputs or None, name=op.name))
