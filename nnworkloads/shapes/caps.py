"""How large an untrusted model may be. Each cap sits well above real models, and can be raised."""

import os

from attrs import define, fields_dict

from nnworkloads.errors import FormatError, InvalidArgumentError


@define
class Caps:
    """Set a field of `nw.CAPS`, or the environment variable `NNWORKLOADS_MAX_<FIELD>`, to change a cap."""

    file_bytes: int = 4 << 30
    layers: int = 1_000_000
    rank: int = 32
    nesting: int = 32
    expression_terms: int = 2_000
    tensor_bytes: int = 4 << 30

    def enforce(self, cap: str, amount: int, what: str) -> None:
        if amount > (most := getattr(self, cap)):
            raise FormatError(
                f"{what} is too large: {amount:,} is over the cap of {most:,} on {cap.replace('_', ' ')}; "
                f"raise it with {_variable(cap)} or nw.CAPS.{cap}"
            )


def _variable(cap: str) -> str:
    return f"NNWORKLOADS_MAX_{cap.upper()}"


def _from_environment() -> Caps:
    caps = Caps()
    for cap in fields_dict(Caps):
        if text := os.environ.get(_variable(cap)):
            if not text.isdecimal():
                raise InvalidArgumentError(f"{_variable(cap)} must be a whole number, not {text!r}")
            setattr(caps, cap, int(text))
    return caps


CAPS = _from_environment()
