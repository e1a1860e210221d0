"""Makes a failing case as small as it can be, by replaying its generator with simpler decisions."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from nnworkloads.conformance.cases import Case, build_case
from nnworkloads.errors import Error
from nnworkloads.graph.check import check

_SALTS = 3  # A failure that needs a rare value may need other data to survive a smaller shape.


def shrink(case: Case, still_fails: Callable[[Case], bool], *, attempts: int = 1000, seconds: float = math.inf) -> Case:
    """The smallest case found that still fails: in its shapes and parameters first, and then in its values."""
    shrinker = _Shrinker(case, still_fails, attempts, time.monotonic() + seconds)
    with suppress(_OutOfBudget):
        shrinker.lower("runs")
        for stages in (("structure",), ("structure", "style"), ("values",)):
            while any([shrinker.lower(label) for label in list(shrinker.best.choices) if _stage(label) in stages]):  # noqa: C419
                pass
    return shrinker.best


def _stage(label: str) -> str | None:
    if " values " in label:
        return "values"
    return None if label == "salt" else "style" if " in run " in label or label.endswith(" style") else "structure"


def _elements(case: Case) -> int:
    tensors = {tensor for layer in case.graph.layers for tensor in (*layer.inputs, *layer.outputs)}
    return sum(math.prod(tensor.info.static_shape) for tensor in tensors)


def _contents(case: Case) -> int:
    constants = [tensor.info.value for layer in case.graph.layers for tensor in layer.inputs]
    arrays = [*(array for run in case.runs for array in run), *(value for value in constants if value is not None)]
    layers = [(layer.descriptor, layer.input_infos, layer.output_infos) for layer in case.graph.layers]
    return hash((*layers, *(array.tobytes() for array in arrays)))


class _OutOfBudget(Exception):
    pass


class _Shrinker:
    def __init__(self, case: Case, still_fails: Callable[[Case], bool], attempts: int, deadline: float) -> None:
        self.best, self._still_fails, self._attempts, self._deadline = case, still_fails, attempts, deadline
        self._verdicts = {_contents(case): True}

    def lower(self, label: str) -> bool:
        """Lowers one decision as far as it goes, and tells whether it moved."""
        start = self.best.choices.get(label, 0)
        while any(self._accepts(label, choice) for choice in _simpler(self.best.choices.get(label, 0))):
            pass
        return self.best.choices.get(label, 0) < start

    def _accepts(self, label: str, choice: int) -> bool:
        salt = self.best.choices.get("salt", 0)
        for extra in range(_SALTS):
            try:
                case = build_case(
                    self.best.id, self.best.seed, {**self.best.choices, label: choice, "salt": salt + extra}
                )
                check(case.graph).raise_if_invalid()
            except Error:  # Decisions that were drawn for a larger case need not fit a smaller one.
                return False
            saving = _elements(self.best) - _elements(case)
            if saving < 0:
                return False
            if self._fails(case):
                self.best = case
                return True
            if saving * 4 < _elements(self.best):
                break
        return False

    def _fails(self, case: Case) -> bool:
        if time.monotonic() > self._deadline:
            raise _OutOfBudget
        if (key := _contents(case)) not in self._verdicts:
            self._attempts -= 1
            if self._attempts < 0:
                raise _OutOfBudget
            self._verdicts[key] = self._still_fails(case)
        return self._verdicts[key]


def _simpler(choice: int) -> Iterator[int]:
    """Smaller choices, from the boldest. Sizes just past a vector's width often fail where their neighbours pass."""
    closer = (choice - (choice >> bits) for bits in range(1, choice.bit_length()))
    return iter(sorted({other for other in (0, 1, 2, 3, 4, 8, 16, 32, 64, *closer) if other < choice}))
