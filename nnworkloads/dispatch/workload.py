"""Runs one workload."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.findings import ValidationError
from nnworkloads.dispatch.inputs import as_array
from nnworkloads.dispatch.registry import Order
from nnworkloads.dispatch.session import Session, compile
from nnworkloads.errors import Error, InvalidArgumentError, UnsupportedError, WrongTypeError
from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.tensor import TensorInfo, WorkloadInfo, as_workload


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
        raise WrongTypeError("the inputs are a list of arrays, even if there is only one")
    order = backends if isinstance(backends, str) or not isinstance(backends, Iterable) else tuple(backends)
    try:
        arrays = [np.asarray(array) for array in inputs]
        ports = tuple([(array.shape, array.dtype) for array in arrays]) if info is None else as_workload(info)
        session = _session(op, ports, order, threads)
    except (UnsupportedError, ValidationError):
        session = None
    except Error:
        raise
    except (TypeError, ValueError) as error:  # An input is no array, or an argument cannot be a key of the cache.
        raise WrongTypeError(f"dispatch takes a descriptor, arrays, backends and a thread count: {error}") from error
    if session is None:
        session, arrays = _with_constants(op, _described(ports), arrays, order, threads), arrays[:1]
    return tuple(session.run(arrays).values())


@lru_cache(maxsize=128)
def _session(op: QueueDescriptor, ports: Any, order: Order, threads: int | None) -> Session:
    return compile(workload_graph(op, _described(ports)), order, threads=threads)


def _described(ports: Any) -> WorkloadInfo:
    info = ports if isinstance(ports, WorkloadInfo) else WorkloadInfo([TensorInfo(*port) for port in ports])
    # Infos that differ only in their values are equal, so what is cached must not depend on those.
    return WorkloadInfo([tensor.with_value(None) for tensor in info.inputs], info.outputs)


def _with_constants(
    op: QueueDescriptor, info: WorkloadInfo, arrays: Sequence[Array], order: Order, threads: int | None
) -> Session:
    """A session for these values alone: engines take weights only as constants, and a Fill's shape is a value."""
    if len(arrays) != len(info.inputs):
        raise InvalidArgumentError(f"the info describes {len(info.inputs)} inputs, and there are {len(arrays)}")
    known = [
        tensor.with_shape(array.shape).with_value(as_array(Tensor(op.port_name(index), tensor), array))
        for index, (tensor, array) in enumerate(zip(info.inputs, arrays))
    ]
    info = WorkloadInfo([*info.inputs[:1], *known[1:]], info.outputs or op.infer(known))
    return compile(workload_graph(op, info), order, threads=threads)


def workload_graph(op: QueueDescriptor, info: WorkloadInfo) -> Graph:
    """A graph of one layer. Inputs with a value are its constants; outputs are inferred if `info` lists none."""
    if not isinstance(op, QueueDescriptor):
        raise WrongTypeError(f"expected a descriptor, such as nw.SoftmaxQueueDescriptor(), not {op!r}")
    builder = GraphBuilder()
    ports = {op.port_name(index): tensor for index, tensor in enumerate(as_workload(info).inputs)}
    fed = iter(builder.inputs({name: tensor for name, tensor in ports.items() if tensor.value is None}))
    inputs = [next(fed) if tensor.value is None else Tensor(name, tensor) for name, tensor in ports.items()]
    return builder.build(builder.add_layer(op, inputs, outputs=info.outputs or None, name=op.name))
