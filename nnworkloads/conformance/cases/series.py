"""The register of generators. Each gives a series of cases for every variant and type."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

from attrs import frozen

from nnworkloads.conformance.cases.sketch import Sketch
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.shapes.dtypes import FLOATS, DataType, types

Generator: TypeAlias = Callable[[Sketch], object]

STEPPED = types("qasymm_u8 qasymm_s8 qsymm_s8 qsymm_s16")
USUAL_REALS = FLOATS | STEPPED  # All but the 4-bit type.
EVERY_TYPE = frozenset(DataType)

# Each type's share of the cases follows how much engines use it.
_SHARES = {"float32": 1, "qasymm_s8": 1, "qasymm_u8": 0.7, "float16": 0.3, "qsymm_s16": 0.3, "int32": 0.3, "bool": 0.15}
_RARE = 0.05
_USUAL_COUNT = 13


@frozen
class Series:
    """The cases of one operator, variant and type. `count` of them are in the quick level."""

    operator: str
    variant: str
    dtype: DataType
    generate: Generator
    count: int

    @property
    def name(self) -> str:
        return f"{self.operator}/{self.variant}/{self.dtype}"


SERIES: dict[str, Series] = {}


def generator(
    operator: type[QueueDescriptor] | str,
    dtypes: Collection[DataType],
    variants: Iterable[str] | Mapping[str, float] = ("plain",),
    *,
    weight: float = 1,
) -> Callable[[Generator], Generator]:
    """Registers a function that builds a case on a sketch. The outputs of its last layer are the case's.

    `weight`, times that of a variant if a mapping gives one, scales the number of cases.
    """
    name = operator if isinstance(operator, str) else operator.name
    weights = variants if isinstance(variants, Mapping) else dict.fromkeys(variants, 1)
    shares = {dtype: _SHARES.get(dtype, _RARE) for dtype in DataType if dtype in dtypes}

    def register(generate: Generator) -> Generator:
        for variant, factor in weights.items():
            for dtype, share in shares.items():
                count = math.ceil(_USUAL_COUNT * weight * factor * share / max(*shares.values(), 0.15))
                series = Series(name, str(variant), dtype, generate, count)
                assert series.name not in SERIES, series.name
                SERIES[series.name] = series
        return generate

    return register
