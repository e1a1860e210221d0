"""The base of the library's enumerations."""

from enum import Enum, EnumMeta
from typing import TYPE_CHECKING, Any

from nnworkloads.errors import InvalidArgumentError, suggest


def _plain(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


class _AnySpelling(EnumMeta):
    """Finds `DataType.QAsymmU8` as Arm NN spells it. A type checker still holds code to the members' own names."""

    if not TYPE_CHECKING:

        def __getattr__(cls, name):
            if name[:1].isupper():
                for known, member in cls._member_map_.items():
                    if _plain(known) == _plain(name):
                        return member
            raise AttributeError(f"{cls.__name__} has no member {name!r}")


class Choice(str, Enum, metaclass=_AnySpelling):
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
