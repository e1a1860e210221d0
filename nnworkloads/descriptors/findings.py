"""What validation finds, as data, and the verdict that follows from it."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from numbers import Integral
from typing import Any

from attrs import evolve, field, frozen

from nnworkloads.errors import InvalidArgumentError, WrongTypeError
from nnworkloads.shapes.binding import look_up
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.conditions import Condition, Truth, equal
from nnworkloads.shapes.dims import Dim, Size, symbols
from nnworkloads.shapes.proofs import implies, solve
from nnworkloads.shapes.tensor import TensorInfo


class Code(Choice):
    """The kinds of finding. Programs may rely on these."""

    INPUT_COUNT = "input-count"
    OUTPUT_COUNT = "output-count"
    DATA_TYPE = "data-type"
    TYPE_MISMATCH = "type-mismatch"
    RANK = "rank"
    UNKNOWN_RANK = "unknown-rank"
    SHAPE_MISMATCH = "shape-mismatch"
    OUTPUT_SHAPE = "output-shape"
    BROADCAST = "broadcast"
    ELEMENT_COUNT = "element-count"
    DIVISIBILITY = "divisibility"
    EMPTY = "empty"
    TOO_LARGE = "too-large"
    AXIS = "axis"
    PARAMETER = "parameter"
    PARAMETER_LENGTH = "parameter-length"
    OUT_OF_BOUNDS = "out-of-bounds"
    WINDOW = "window"
    GROUPS = "groups"
    SCALE = "scale"
    ZERO_POINT = "zero-point"
    PER_AXIS = "per-axis"
    QUANTIZATION_MISMATCH = "quantization-mismatch"
    BIAS_SCALE = "bias-scale"
    ACCUMULATOR_OVERFLOW = "accumulator-overflow"
    NOT_IN_ARMNN = "not-in-armnn"
    NOT_VALIDATED = "not-validated"
    MODEL_FILE = "model-file"


class Severity(Choice):
    ERROR = "error"  # It has no meaning on any runtime.
    LIMIT = "limit"  # It is meaningful, but Arm NN does not accept it.
    WARNING = "warning"  # It runs, but probably not as its author meant.
    NOTE = "note"


class Verdict(Choice):
    VALID = "valid"
    CONDITIONAL = "conditional"
    INVALID = "invalid"


@frozen(kw_only=True)
class Finding:
    """One fault or remark. With `unless`, it applies only at the sizes where that condition fails."""

    code: Code
    severity: Severity
    message: str
    operator: str | None = None
    layer: str | None = None
    layer_index: int | None = None
    tensor: str | None = None
    tensor_info: TensorInfo | None = None
    port: tuple[str, int] | None = None  # ("input", 0)
    expected: Any = None
    actual: Any = None
    hint: str | None = None
    unless: Condition | None = None
    sizes: Mapping[str, int] | None = field(default=None, hash=False)  # Sizes at which it really fails.
    remark: str | None = None

    def fails(self, limits_fail: bool) -> bool:
        return self.severity is Severity.ERROR or (limits_fail and self.severity is Severity.LIMIT)

    def __str__(self) -> str:
        place = [] if self.operator is None else [self.operator]
        if self.layer is not None:
            number = "" if self.layer_index is None else f" {self.layer_index}"
            place = [f"layer{number} {quoted(self.layer)} ({self.operator})"]
        if self.tensor is not None:
            place.append(f"{self.port[0] if self.port else 'tensor'} {quoted(self.tensor)} {self.tensor_info or ''}")
        lines = [f"{self.severity}[{self.code}] {', '.join(place)}".rstrip(), self.message, self.remark]
        return "\n  ".join(printable(line) for line in [*lines, self.hint and f"hint: {self.hint}"] if line)

    def as_dict(self) -> dict[str, Any]:
        """The finding in JSON's types."""
        names = "code severity message operator layer layer_index tensor tensor_info expected actual hint sizes remark"
        return {name: _plain(getattr(self, name)) for name in names.split()}


def printable(text: str) -> str:
    """Text from a model, with whatever could steer a terminal spelt out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(name: str) -> str:
    return f'"{printable(name)}"'


def shortened(name: str, most: int = 80) -> str:
    """For a list of layers. TensorFlow's converter joins the names of all that it fused, which can fill a screen."""
    return name if len(name) <= most else f"{name[: most - 3]}..."


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_json = value is None or type(value) in (int, bool) or (type(value) is float and value - value == 0)
    return value if is_json else str(value)


def _remarked(finding: Finding, limits_fail: bool) -> Finding:
    """Says at which sizes a finding applies, if it is about dynamic dims."""
    if finding.unless is not None:
        return evolve(finding, remark=f"unless {finding.unless}")
    if not finding.fails(limits_fail):
        return finding
    values = [item for v in (finding.expected, finding.actual) for item in (v if isinstance(v, tuple) else [v])]
    sizes = {key: dim.min for value in values if isinstance(value, Dim) for key, dim in symbols(value).items()}
    example = ", ".join(f"{key}={size}" for key, size in sizes.items())
    return evolve(finding, sizes=sizes, remark=f"fails at every size, such as {example}") if sizes else finding


@frozen
class Report:
    """All findings, and the conditions on dynamic dims under which nothing else is wrong."""

    findings: tuple[Finding, ...] = ()
    conditions: tuple[Condition, ...] = ()
    dims: Mapping[str, Size] = field(factory=dict, repr=False, hash=False)
    limits_fail: bool = False  # Whether what is beyond Arm NN's limits counts as an error.

    @classmethod
    def of(cls, findings: Iterable[Finding], dims: Mapping[str, Size], limits_fail: bool = False) -> "Report":
        """Settles the errors that depend on sizes: each is disproved, confirmed with a size, or left a condition."""
        others: list[Finding] = []
        open_: dict[Condition, Finding] = {}
        for finding in findings:
            if finding.unless is not None and finding.fails(limits_fail):
                open_.setdefault(finding.unless, finding)
            else:
                others.append(finding)
        refuted: list[Finding] = []
        conditions: tuple[Condition, ...] = ()
        if open_:
            solution, sources = solve(list(open_)), list(open_.values())
            refuted = [evolve(sources[r.index], sizes=r.sizes, remark=r.remark) for r in solution.refutations]
            conditions = solution.conditions
        excused = cache(partial(implies, conditions))
        kept = [_remarked(f, limits_fail) for f in others if f.unless is None or not excused(f.unless)]
        return cls((*refuted, *kept), conditions, dims, limits_fail)

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.fails(self.limits_fail))

    @property
    def limits(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity is Severity.LIMIT)

    @property
    def verdict(self) -> Verdict:
        return Verdict.INVALID if self.errors else Verdict.CONDITIONAL if self.conditions else Verdict.VALID

    def holds_for(self, sizes: Mapping[str, int]) -> bool:
        """Whether everything is right at these sizes. Dims that no condition mentions may be left out."""
        if not isinstance(sizes, Mapping) or not all(isinstance(size, Integral) for size in sizes.values()):
            raise WrongTypeError(f"expected a mapping from dim keys to whole numbers, not {sizes!r}")
        bound: dict[str, int] = {}
        stated: list[Truth] = []
        admissible = all(error.unless is not None for error in self.errors)
        for key, size in zip(sizes, map(int, sizes.values())):
            dim = look_up(key, self.dims)
            if isinstance(dim, Dim) and dim.key is not None:
                admissible &= bound.setdefault(dim.key, size) == size
                admissible &= dim.min <= size and (dim.max is None or size <= dim.max)
            else:
                stated.append(equal(dim, size))
        if not admissible:
            return False
        refuted = [error.unless for error in self.errors if error.unless is not None]
        truths = [t if isinstance(t, bool) else t.substitute(bound) for t in (*stated, *refuted, *self.conditions)]
        if any(truth is False for truth in truths):
            return False
        if missing := {key for truth in truths if isinstance(truth, Condition) for key in truth.symbols}:
            raise InvalidArgumentError(f"the conditions also depend on {', '.join(sorted(missing))}; give a size")
        return True

    def raise_if_invalid(self) -> None:
        if faults := self.errors:
            raise ValidationError("\n".join(map(str, faults)), self)

    def as_dict(self) -> dict[str, Any]:
        return {
            "verdict": str(self.verdict),
            "findings": [finding.as_dict() for finding in self.findings],
            "conditions": [str(condition) for condition in self.conditions],
        }

    def __str__(self) -> str:
        conditions = [f"  on condition that {printable(str(condition))}" for condition in self.conditions]
        unchecked = sum(finding.code is Code.NOT_VALIDATED for finding in self.findings)
        verdict = f"{self.verdict} (layers not validated: {unchecked})" if unchecked else str(self.verdict)
        return "\n".join([*map(str, self.findings), verdict, *conditions * (not self.errors)])


class ValidationError(InvalidArgumentError):
    """An invalid workload or model. `report` has the findings."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report or Report()
