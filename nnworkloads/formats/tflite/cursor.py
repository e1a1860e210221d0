"""A quicker cursor for the generated bindings. The library's own takes half the time of loading a model."""

from struct import Struct
from typing import Any, TypeVar

import numpy as np
from flatbuffers.table import Table

from nnworkloads.shapes.dtypes import Array

_Binding = TypeVar("_Binding")
_signed, _unsigned, _short = (Struct(code).unpack_from for code in ("<i", "<I", "<H"))


class _Cursor(Table):  # type: ignore[misc]
    """Finds its list of fields once, not for each field. An offset outside the file raises, as in `Table`."""

    def __init__(self, data: bytes, position: int) -> None:
        self.Bytes, self.Pos = data, position
        self._fields = position - _signed(data, position)[0]
        if self._fields < 0:
            raise IndexError(self._fields)
        self._size = _short(data, self._fields)[0]

    def Offset(self, slot: int) -> Any:
        return _short(self.Bytes, self._fields + slot)[0] if slot < self._size else 0

    def Get(self, flags: Any, offset: int) -> Any:
        return flags.packer_type.unpack_from(self.Bytes, offset)[0]

    def Indirect(self, offset: int) -> Any:
        return offset + _unsigned(self.Bytes, offset)[0]

    def Vector(self, field: int) -> Any:
        return self.Indirect(self.Pos + field) + 4

    def VectorLen(self, field: int) -> Any:
        return _unsigned(self.Bytes, self.Indirect(self.Pos + field))[0]

    def GetVectorAsNumpy(self, flags: Any, field: int) -> Array:
        start = self.Indirect(self.Pos + field)
        return np.frombuffer(self.Bytes, flags.packer_type.format, _unsigned(self.Bytes, start)[0], start + 4)


def quickened(binding: _Binding, source: Any = None) -> _Binding:
    """The object of the bindings with the quicker cursor, at its own place or at that of the `Table` `source`."""
    place = source or binding._tab  # type: ignore[attr-defined]
    binding._tab = _Cursor(place.Bytes, place.Pos)  # type: ignore[attr-defined]
    return binding
