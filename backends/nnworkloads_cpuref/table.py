"""The table from descriptors to what makes their kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import nnworkloads as nw

KERNELS: dict[type[nw.QueueDescriptor], Callable[[nw.Layer], nw.Kernel]] = {}
_Prepare = TypeVar("_Prepare", bound=Callable[[Any, nw.Layer], nw.Kernel])


def kernel(*descriptors: type[nw.QueueDescriptor]) -> Callable[[_Prepare], _Prepare]:
    """Registers `prepare(descriptor, layer)`, which does once whatever needs no input, and returns the kernel."""

    def register(prepare: _Prepare) -> _Prepare:
        KERNELS.update(dict.fromkeys(descriptors, lambda layer: prepare(layer.descriptor, layer)))
        return prepare

    return register
