"""Support tables: what a backend takes, as data that can be evaluated with no hardware present."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import attrs
from attrs import evolve, frozen

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.catalog import all_descriptors
from nnworkloads.descriptors.findings import Severity, printable
from nnworkloads.dispatch.constraints import (
    SHORTHANDS,
    Constraint,
    expect,
    known_keys,
    number,
    on_expression,
    on_parameter,
    on_port,
)
from nnworkloads.dispatch.decomposition import DECOMPOSITIONS, decomposed
from nnworkloads.dispatch.expressions import Expression, Scope, parse, truth
from nnworkloads.dispatch.float_form import float_form
from nnworkloads.errors import Error, FormatError, UnsupportedError, suggest
from nnworkloads.formats import tflite_operators
from nnworkloads.formats.documents import parse_document, read_document
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.conditions import Condition, any_of, negate

if TYPE_CHECKING:
    from nnworkloads.formats.tflite.lowering import Lowered

FORMAT_VERSION = 1
_COMMON_NAMES = ("operator", "input", "inputs", "output", "outputs")
_RULE_KEYS = ("operators", "supported", "when", "note", *SHORTHANDS, "ports", "require")
_BUILTIN_PORTS = ("input0", "input1", "input2", "input3")


@frozen
class Refusal:
    """A reason to decline a layer. With `unless`, the layer is supported at the sizes where that holds."""

    reason: str
    unless: Condition | None = None


@frozen
class Rule:
    operators: tuple[str, ...]  # Empty: every operator.
    constraints: tuple[Constraint, ...]
    when: Constraint | None
    note: str | None
    supported: bool = True  # False: its operators are declined, whatever other rules say.


@frozen(slots=False)
class SupportTable:
    """An operator is supported if a rule without `when` names it, and a layer if all rules that apply to it hold."""

    name: str
    rules: tuple[Rule, ...]
    armnn_limits: bool = False  # Whether whatever is beyond Arm NN's limits is declined.
    tflite: bool = False  # Whether whatever TFLite cannot express is declined.
    builtins: tuple[Rule, ...] = ()  # If there are any, the rules for the TFLite operators that a layer is written as.
    decompose: tuple[str, ...] = ()  # The operators whose layers may be replaced by simpler ones.
    in_float32: tuple[str, ...] = ()  # The operators whose quantised layers may be computed in float32.

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "SupportTable":
        import tomli

        build = partial(cls._of, name=Path(path).stem)
        return read_document(Path(path), "a support table", FORMAT_VERSION, build, tomli.loads)

    @classmethod
    def parse(cls, text: str, name: str = "table") -> "SupportTable":
        import tomli

        return cls._of(parse_document(text, FORMAT_VERSION, tomli.loads), name)

    @classmethod
    def _of(cls, document: Mapping[str, Any], name: str) -> "SupportTable":
        known_keys(
            document,
            ("format", "name", "armnn_limits", "tflite", "decompose", "in_float32", "rule", "builtin"),
            "the table",
        )
        rules, builtins = (tuple(_rules(document, section)) for section in ("rule", "builtin"))
        flags = {flag: expect(document.get(flag, False), bool, flag) for flag in ("armnn_limits", "tflite")}
        decompose, in_float32 = (
            tuple(_descriptor(op).name for op in expect(document.get(key, []), list, key))
            for key in ("decompose", "in_float32")
        )
        known_keys(dict.fromkeys(decompose), DECOMPOSITIONS, "decompose")
        name = printable(expect(document.get("name", ""), str, "name") or name)
        return cls(name, rules, builtins=builtins, decompose=decompose, in_float32=in_float32, **flags)

    @cached_property
    def operators(self) -> dict[str, list[Rule]]:
        """The rules of each supported operator."""
        return _by_operator(self.rules)

    @cached_property
    def _builtins(self) -> dict[str, list[Rule]]:
        return _by_operator(self.builtins)

    def declines(self, layer: Layer) -> list[str]:
        return [refusal.reason for refusal in self.refusals(layer)]

    def refusals(self, layer: Layer, example: Mapping[str, int] | None = None) -> list[Refusal]:
        """Why a layer is declined. For a dynamic one, `example` has sizes at which the model runs."""
        if layer.descriptor.name not in self.operators:
            return [Refusal(f"{printable(layer.operator)} is not supported{_why(self.rules, layer.descriptor.name)}")]
        refusals = list(dict.fromkeys(_broken(self.operators[layer.descriptor.name], _scope(layer))))
        if self.armnn_limits:
            refusals += [Refusal(f.message, f.unless) for f in layer.findings if f.severity is Severity.LIMIT]
        if (self.tflite or self.builtins) and all(refusal.unless is not None for refusal in refusals):
            try:
                refusals += self._form(_bound(layer, example) if example else layer)[1]
            except MemoryError:
                refusals.append(Refusal("its form in TFLite does not fit into memory"))
        return refusals

    def form(self, layer: Layer) -> Sequence[Layer]:
        """What the engine is given for a layer that it takes: the layer, or those that stand for it."""
        return self._form(layer)[0] if layer.descriptor.name in (*self.decompose, *self.in_float32) else [layer]

    def remark(self, layer: Layer) -> str | None:
        """What the placement should say of a layer that runs in another form."""
        if (form := self.form(layer)) == [layer]:
            return None
        return f"as {', '.join(dict.fromkeys(part.operator for part in form))}: the engine lacks it in this form"

    def express(self, graph: Graph) -> Graph:
        """The graph with each layer in its `form`."""
        return evolve(graph, layers=tuple(part for layer in graph.layers for part in self.form(layer)))

    def _form(self, layer: Layer) -> tuple[Sequence[Layer], list[Refusal]]:
        """The first form that the engine takes, or else the layer and why it is refused."""
        refusals = self._as_tflite(layer)
        for operators, stand_ins in ((self.decompose, decomposed), (self.in_float32, float_form)):
            if refusals and layer.descriptor.name in operators and (parts := stand_ins(layer)):
                forms, obstacles = zip(*map(self._form, parts))
                if not any(obstacles):
                    return [part for form in forms for part in form], []
                for part, found in zip(parts, obstacles):
                    if found and part.descriptor is layer.descriptor:  # Its type is no obstacle, but this is.
                        refusals = found
        return [layer], refusals

    def _as_tflite(self, layer: Layer) -> list[Refusal]:
        try:
            lowered = tflite_operators(layer)
        except UnsupportedError as error:
            return [Refusal(str(error))]
        return list(dict.fromkeys(refusal for op in lowered if self.builtins for refusal in self._builtin_refusals(op)))

    def _builtin_refusals(self, op: "Lowered") -> list[Refusal]:
        if op.builtin not in self._builtins:
            why = _why(self.builtins, op.builtin)
            return [Refusal(f"it needs TFLite's {printable(op.builtin)}, which is not supported{why}")]
        broken = _broken(self._builtins[op.builtin], _builtin_scope(op))
        return [evolve(refusal, reason=f"as {op.builtin}, {refusal.reason}") for refusal in broken]


def _by_operator(rules: Sequence[Rule]) -> dict[str, list[Rule]]:
    named = {name for rule in rules if rule.when is None for name in rule.operators}
    names = sorted(named.difference(*(rule.operators for rule in rules if not rule.supported)))
    return {name: [rule for rule in rules if name in rule.operators or not rule.operators] for name in names}


def _why(rules: Sequence[Rule], name: str) -> str:
    return next(
        (f" ({rule.note})" for rule in rules if rule.note and not rule.supported and name in rule.operators), ""
    )


def _broken(rules: Sequence[Rule], scope: Scope) -> Iterator[Refusal]:
    for rule in rules:
        if (applies := True if rule.when is None else rule.when.holds(scope)) is False:
            continue
        for constraint in rule.constraints:
            if (holds := constraint.holds(scope)) is not True:
                holds = any_of(negate(applies), holds)
                reason = constraint.reason(scope) + (f" ({rule.note})" if rule.note else "")
                if holds is not True:
                    yield Refusal(reason, holds if isinstance(holds, Condition) else None)


def _builtin_scope(op: "Lowered") -> Scope:
    inputs, outputs = (tuple(t.info for t in side if t is not None) for side in (op.inputs, op.outputs))
    ports = {port: tensor and tensor.info for port, tensor in zip(_BUILTIN_PORTS, op.inputs)}
    options = defaultdict(int, op.options)  # One that is left out is zero, as in the file.
    return {**ports, **_common(op.builtin, inputs, outputs), "options": options}


def _common(operator: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> Scope:
    ends = {"input": inputs[0] if inputs else None, "output": outputs[0] if outputs else None}
    return {**ends, "operator": operator, "inputs": inputs, "outputs": outputs}


def _scope(layer: Layer) -> Scope:
    op, inputs, outputs = layer.descriptor, layer.input_infos, layer.output_infos
    ports = {op.port_name(index): info for index, info in enumerate(inputs)}
    return {**op.parameters, **ports, **_common(op.name, inputs, outputs)}


def _bound(layer: Layer, sizes: Mapping[str, int]) -> Layer:
    inputs, outputs = ([evolve(t, info=t.info.bind(sizes)) for t in side] for side in (layer.inputs, layer.outputs))
    return evolve(layer, descriptor=layer.descriptor.bind(sizes), inputs=tuple(inputs), outputs=tuple(outputs))


def _rules(document: Mapping[str, Any], section: str) -> Iterator[Rule]:
    for place, entry in enumerate(expect(document.get(section, []), list, f"[[{section}]]"), 1):
        try:
            yield (_layer_rule if section == "rule" else _builtin_rule)(entry)
        except Error as error:
            raise FormatError(f"{section} {place}: {error}") from None


def _builtin_rule(entry: Any) -> Rule:
    from nnworkloads.formats.tflite.schema import BUILTINS

    rule = known_keys(entry, _RULE_KEYS, "a builtin's rule")
    operators = [expect(name, str, "an operator") for name in expect(rule.get("operators", []), list, "operators")]
    for name in operators:
        if name not in BUILTINS.values() and not name.startswith("CUSTOM:"):
            raise FormatError(f"TFLite has no operator {name!r}; {suggest(name, BUILTINS.values())}")
    ports = {*_COMMON_NAMES[1:], *_BUILTIN_PORTS}
    return _rule(rule, operators, ports, {*_COMMON_NAMES, *ports, "options"}, [])


def _layer_rule(entry: Any) -> Rule:
    rule = known_keys(entry, (*_RULE_KEYS, "parameters"), "a rule")
    classes = [_descriptor(name) for name in expect(rule.get("operators", []), list, "operators")]
    ports = {*_COMMON_NAMES[1:], *(port for cls in classes for port in cls.port_names())}
    names = {*_COMMON_NAMES, *ports, *(name for cls in classes for name in _fields(cls))}
    parameters = expect(rule.get("parameters", {}), dict, "parameters")
    limits = [on_parameter(name, allowed, _converter(classes, name)) for name, allowed in parameters.items()]
    return _rule(rule, [cls.name for cls in classes], ports, names, limits)


def _rule(
    rule: Mapping[str, Any],
    operators: Sequence[str],
    ports: Collection[str],
    names: Collection[str],
    on_parameters: Sequence[Constraint],
) -> Rule:
    constraints = [c for key, (port, of) in SHORTHANDS.items() if key in rule for c in on_port(port, {of: rule[key]})]
    for port, properties in known_keys(rule.get("ports", {}), {"all", *ports}, "ports").items():
        constraints += on_port(port, properties)
    constraints += on_parameters
    constraints += [on_expression(item, names) for item in expect(rule.get("require", []), list, "require")]

    when = None
    if "when" in rule:
        expression: Expression = parse(expect(rule["when"], str, "when"), names)
        when = Constraint(" ".join(rule["when"].split()), lambda scope: truth(expression(scope)))
    note = printable(" ".join(expect(rule["note"], str, "note").split())) if "note" in rule else None
    supported = expect(rule.get("supported", True), bool, "supported")
    if not supported and (when or constraints or not operators):
        raise FormatError("a rule with `supported = false` has operators and a note, and nothing else")
    return Rule(tuple(operators), tuple(constraints), when, note, supported)


def _descriptor(name: Any) -> type[QueueDescriptor]:
    classes = all_descriptors()
    if (cls := classes.get("BatchMatMul" if name == "MatMul" else expect(name, str, "an operator"))) is None:
        raise FormatError(f"there is no operator {name!r}; {suggest(name, classes)}")
    if cls.general is not QueueDescriptor.general:
        raise FormatError(f"{name} is a thin form of another operator: name that one (see the operator reference)")
    return cls


def _fields(cls: Any) -> Mapping[str, Any]:
    return attrs.fields_dict(cls)


def _converter(classes: list[type[QueueDescriptor]], name: str) -> Callable[[Any], Any]:
    """What reads a value of a parameter. Every operator of the rule must have the parameter."""
    if not classes:
        raise FormatError("a rule with `parameters` must name its operators")
    for cls in classes:
        if name not in (fields := _fields(cls)):
            raise FormatError(f"{cls.name} has no parameter {name!r}; {suggest(name, fields)}")
    kinds = (fields[name].type, *get_args(fields[name].type))
    textual = (kind for kind in kinds if kind is str or (type(kind) is type(Choice) and issubclass(kind, Choice)))
    return next(textual, partial(number, name))
