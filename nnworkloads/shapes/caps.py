"""How large an untrusted model may be. Each cap sits well above real models, and can be raised."""

from attrs import define

from nnworkloads.errors import FormatError


@define
class Caps:
    """Set a field of `nw.CAPS`, or give a command `--cap NAME=N`, to change a cap."""

    file_bytes: int = 4 << 30
    layers: int = 1_000_000
    rank: int = 32
    nesting: int = 32
    expression_terms: int = 2_000
    tensor_bytes: int = 4 << 30
    expanded_bytes: int = 256 << 20  # Of a constant that a file only describes, such as a sparse one or a range.

    def enforce(self, cap: str, amount: int, what: str) -> None:
        if amount > (most := getattr(self, cap)):
            raise FormatError(
                f"{what} is too large: {amount:,} is over the cap of {most:,} on {cap.replace('_', ' ')}; "
                f"raise it with --cap {cap}=N or nw.CAPS.{cap}"
            )


CAPS = Caps()
