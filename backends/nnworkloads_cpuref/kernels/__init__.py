"""The kernels. Each module registers those of one family."""

from importlib import import_module
from pkgutil import iter_modules

from nnworkloads_cpuref.table import KERNELS as KERNELS

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
