"""The operator table. Each module registers the rows of one family."""

from importlib import import_module
from pkgutil import iter_modules

from nnworkloads.formats.onnx.reading import ROWS
from nnworkloads.formats.onnx.standard import DEFINED_BY_OTHERS

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def names() -> list[str]:
    """The operators that are imported. Those outside the default domain have theirs in front."""
    return sorted({*ROWS, *DEFINED_BY_OTHERS})
