"""Where each layer of a model runs, and why."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from attrs import asdict, field, frozen


@frozen
class Placement:
    """Where one layer of the model runs, and why each earlier choice declined it."""

    layer: str
    operator: str
    backend: str | None  # None: nothing is left of it to run.
    declined: Mapping[str, str] = field(factory=dict, hash=False)
    remark: str | None = None
    inner: tuple["Placement", ...] = ()  # The layers inside it in the latest run, such as those of an If's branch.

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def flattened(placement: Iterable[Placement]) -> Iterator[Placement]:
    """Each layer, followed by those inside it."""
    for place in placement:
        yield place
        yield from flattened(place.inner)
