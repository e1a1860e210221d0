"""Reads a model's large weights past protobuf, which would copy each of them twice more.

A walk over the outer levels of the wire format puts a short token in the place of each. Whatever the walk does not
understand goes to protobuf as it is, so protobuf alone decides what is damaged.
"""

import mmap
import os
import sys
from io import BufferedIOBase
from typing import TypeAlias

import numpy as np

from nnworkloads.shapes.dtypes import Array

LARGE = 1 << 16  # In bytes.
TOKEN_BYTES = 16
_FORM, _VARINT, _SIZED = 0b1000_0111, 0, 2  # The bits of a tag that say whether it goes on, and what follows it.

# By field number, the ways to raw data: ModelProto.graph, and then initializer, or node, attribute and t.
_Route: TypeAlias = "dict[int, _Route | None]"
_TENSOR: _Route = {9: None}
_MODEL: _Route = {7: {5: _TENSOR, 1: {5: {5: _TENSOR}}}}


def split_weights(file: BufferedIOBase, size: int) -> tuple[bytes, dict[bytes, Array]]:
    """The serialised model without its large weights, and their bytes by token.

    They are read and not mapped, so that nothing that happens to the file later can change them.
    """
    walk = _Walk(file)
    return walk.message(size, _MODEL), walk.weights


class _Walk:
    def __init__(self, file: BufferedIOBase) -> None:
        self.weights: dict[bytes, Array] = {}
        self._file = file

    def message(self, left: int, route: _Route) -> bytes:
        pieces, read = [], self._file.read
        while left >= LARGE:
            # The fields on the way have one-byte tags. After each comes a number: its value, or its length.
            if len(head := read(2)) < 2:  # The file has shrunk.
                break
            tag, byte = head
            number, shift = byte & 127, 7
            while byte > 127 and shift < 70 and (more := read(1)):
                head, byte = head + more, more[0]
                number, shift = number | (byte & 127) << shift, shift + 7
            left -= len(head)
            pieces.append(head)
            if tag & _FORM == _VARINT and byte < 128:
                continue
            if tag & _FORM != _SIZED or byte > 127 or number > left:
                break
            left -= number
            if number < LARGE or tag >> 3 not in route:
                pieces.append(read(number))
            else:
                inner = route[tag >> 3]
                body = self._token(number) if inner is None else self.message(number, inner)
                pieces[-1:] = head[:1], _varint(len(body)), body
        return b"".join([*pieces, read(left)])

    def _token(self, size: int) -> bytes:
        place = _memory(size)
        place = place[: self._file.readinto(place.data)]
        place.flags.writeable = False
        token = os.urandom(TOKEN_BYTES)  # No file can imitate it.
        self.weights[token] = place
        return token


def _memory(size: int) -> Array:
    """Pages that are asked for at once cost less than a fault for each.

    NumPy would ask for huge pages. Recycled ones are faster still, but in a virtual machine the first are far slower.
    """
    if sys.platform == "linux":
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE), np.uint8)
    return np.empty(size, np.uint8)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
