"""Reads a model's large weights past protobuf, which would copy each of them twice more.

A walk over the outer levels of the wire format puts a short token in the place of each. Whatever the walk does not
understand goes to protobuf as it is, so protobuf alone decides what is damaged.
"""

import os
from io import BufferedIOBase
from typing import TypeAlias

import numpy as np

from nnworkloads.shapes.dtypes import Array

LARGE = 1 << 16  # In bytes.
TOKEN_BYTES = 16
_ALIGNMENT = 64
_FORM, _VARINT, _SIZED = 0b1000_0111, 0, 2  # The bits of a tag that say whether it goes on, and what follows it.

# By field number, the ways to raw data: ModelProto.graph, and then initializer, or node, attribute and t.
_Route: TypeAlias = "dict[int, _Route | None]"
_TENSOR: _Route = {9: None}
_MODEL: _Route = {7: {5: _TENSOR, 1: {5: {5: _TENSOR}}}}


def split_weights(file: BufferedIOBase, size: int) -> tuple[bytes, dict[bytes, Array]]:
    """The serialised model without its large weights, and their bytes by token.

    They are read and not mapped, so that nothing that happens to the file later can change them.
    """
    walk = _Walk(file, size)
    return walk.message(size, _MODEL), walk.weights


class _Walk:
    def __init__(self, file: BufferedIOBase, size: int) -> None:
        self.weights: dict[bytes, Array] = {}
        self._file = file
        # In one block, they get huge pages. Touching small ones would take several times as long as the reading.
        self._room = np.empty(size + size // LARGE * _ALIGNMENT, np.uint8)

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
        start = -self._room.ctypes.data % _ALIGNMENT
        place, self._room = self._room[start : start + size], self._room[start + size :]
        place = place[: self._file.readinto(place.data)]
        place.flags.writeable = False
        token = os.urandom(TOKEN_BYTES)  # No file can imitate it.
        self.weights[token] = place
        return token


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
