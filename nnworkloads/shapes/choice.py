"""The base of the library's enumerations."""

from enum import Enum
from typing import Any

from nnworkloads.errors import InvalidArgumentError, suggest


def _plain(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


class Choice(str, Enum):
    """Members equal their text, and are found by any spelling of it: "BoundedReLu" or "bounded_relu"."""

    __str__ = str.__str__
    __hash__ = str.__hash__

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name.lower()

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def _missing_(cls, value: object) -> Any:
        wanted = _plain(str(value))
        for name, member in cls.__members__.items():
            if wanted in (_plain(name), _plain(member.value)):
                return member
        raise InvalidArgumentError(f"unknown {cls.__name__} {value!r}; {suggest(str(value), map(str, cls))}")
