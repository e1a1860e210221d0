"""What a backend is: it says what it supports, and compiles what it is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeAlias

import numpy as np
from attrs import frozen

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.dispatch.program import Step, link
from nnworkloads.dispatch.support import SupportTable
from nnworkloads.errors import BackendError
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.shapes.dtypes import Array

API_VERSION = 1

# Takes one C-contiguous array for each input of its graph, changes none, and returns new arrays for the outputs.
# It is never called from two threads at once, and frees what it holds when it is dropped.
Executable: TypeAlias = Callable[..., Sequence[Array]]
# Takes an array for each input of its layer, constants too, and changes none. It may return views of them.
Kernel: TypeAlias = Callable[..., Array | Sequence[Array]]
Prepare: TypeAlias = Callable[[Layer], Kernel]


@frozen(kw_only=True)
class Options:
    """What the user asked of every backend."""

    threads: int | None = None  # None: the backend's choice.
    allow_float16: bool = False  # Whether float32 layers may be computed in float16.
    verbose: bool = False  # Whether the engine's own log may reach standard error.


class Backend:
    """A backend that compiles whole subgraphs. Making one must not need its engine or its hardware."""

    api_version: ClassVar[int] = API_VERSION
    runs_dynamic_shapes: ClassVar[bool] = False  # Whether it takes layers whose output sizes only a run reveals.

    id: str = ""  # The registry sets it to the name of the entry point.
    support: SupportTable | None = None

    def start(self) -> str:
        """Loads the engine and describes it, or raises `BackendError` with what is missing and how to get it."""
        return ""

    def declines(self, layer: Layer) -> Sequence[str]:
        """Every reason why this backend does not take the layer: none if it does."""
        return ["it has no support table"] if self.support is None else self.support.declines(layer)

    def remark(self, layer: Layer) -> str | None:
        """What the placement should say of a layer that this backend runs."""
        return None

    def compile(self, graph: Graph, options: Options) -> Executable:
        """Prepares a valid, stateless graph of layers that it did not decline."""
        raise NotImplementedError


class KernelBackend(Backend):
    """A backend that runs one layer at a time. `kernels` gives, for each descriptor, what makes a layer's kernel."""

    kernels: ClassVar[Mapping[type[QueueDescriptor], Prepare]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for key in cls.kernels:
            if not (isinstance(key, type) and issubclass(key, QueueDescriptor)):
                raise BackendError(f"the keys of {cls.__name__}.kernels are descriptor classes, and {key!r} is not")
            if key.general is not QueueDescriptor.general:
                raise BackendError(
                    f"{cls.__name__} has a kernel for {key.name}, a thin form that no graph holds; "
                    f"write it for the general operator: {key.__doc__}"
                )

    def declines(self, layer: Layer) -> Sequence[str]:
        if type(layer.descriptor) not in self.kernels:
            return [f"it has no kernel for {layer.operator}"]
        return [] if self.support is None else self.support.declines(layer)

    def compile(self, graph: Graph, options: Options) -> Executable:
        steps = [
            Step(_returning_arrays(self.kernels[type(layer.descriptor)](layer)), layer.inputs, layer.outputs)
            for layer in graph.layers
        ]
        program = link(graph.inputs, graph.outputs, steps)

        def run(*inputs: Array) -> list[Array]:
            with np.errstate(all="ignore"):  # Overflow and NaN are results, not faults.
                return [np.array(output, order="C") for output in program(*inputs)]

        return run


def _returning_arrays(kernel: Kernel) -> Executable:
    def run(*inputs: Array) -> list[Array]:
        result = kernel(*inputs)
        return [np.asarray(item) for item in result] if isinstance(result, tuple | list) else [np.asarray(result)]

    return run
