"""The backends that LiteRT hosts: XNNPACK, its GPU accelerator, and any external delegate."""

from nnworkloads_litert.delegate import DelegateBackend, load_delegate
from nnworkloads_litert.gpu import GpuBackend
from nnworkloads_litert.xnnpack import XnnpackBackend

__all__ = ["DelegateBackend", "GpuBackend", "XnnpackBackend", "load_delegate"]
