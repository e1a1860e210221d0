"""Support tables: what a backend takes, as data that can be evaluated with no hardware present."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import attrs
from attrs import evolve, frozen

from nnworkloads.descriptors.base import QueueDescriptor, all_descriptors
from nnworkloads.descriptors.findings import Severity, printable
from nnworkloads.dispatch.constraints import (
    SHORTHANDS,
    Constraint,
    expect,
    known_keys,
    on_expression,
    on_parameter,
    on_port,
)
from nnworkloads.dispatch.expressions import Expression, Scope, parse, truth
from nnworkloads.errors import Error, FormatError, UnsupportedError, suggest
from nnworkloads.formats import tflite_operators
from nnworkloads.formats.files import read_file
from nnworkloads.graph.graph import Layer
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.conditions import Condition, any_of, negate

FORMAT_VERSION = 1
_COMMON_NAMES = ("operator", "input", "inputs", "output", "outputs")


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


@frozen(slots=False)
class SupportTable:
    """An operator is supported if a rule without `when` names it, and a layer if all rules that apply to it hold."""

    name: str
    rules: tuple[Rule, ...]
    armnn_limits: bool = False  # Whether whatever is beyond Arm NN's limits is declined.
    tflite: bool = False  # Whether whatever TFLite cannot express is declined.

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "SupportTable":
        try:
            return cls.parse(read_file(Path(path)).decode("utf-8-sig"), Path(path).stem)
        except (FormatError, UnicodeDecodeError) as error:
            raise FormatError(f"cannot read the support table {path}: {error}") from None

    @classmethod
    def parse(cls, text: str, name: str = "table") -> "SupportTable":
        import tomli

        try:
            document = tomli.loads(text)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"it is not TOML: {error}") from None
        if document.get("format") != FORMAT_VERSION:
            found = f"has format {document['format']!r}" if "format" in document else "does not state its format"
            raise FormatError(f"it {found}, and this version reads `format = {FORMAT_VERSION}`")
        known_keys(document, ("format", "name", "armnn_limits", "tflite", "rule"), "the table")
        rules = []
        for number, entry in enumerate(expect(document.get("rule", []), list, "[[rule]]"), 1):
            try:
                rules.append(_rule(entry))
            except Error as error:
                raise FormatError(f"rule {number}: {error}") from None
        flags = {flag: expect(document.get(flag, False), bool, flag) for flag in ("armnn_limits", "tflite")}
        return cls(printable(expect(document.get("name", name), str, "name")), tuple(rules), **flags)

    @cached_property
    def operators(self) -> dict[str, list[Rule]]:
        """The rules of each supported operator."""
        names = sorted({name for rule in self.rules if rule.when is None for name in rule.operators})
        return {name: [rule for rule in self.rules if name in rule.operators or not rule.operators] for name in names}

    def declines(self, layer: Layer) -> list[str]:
        return [refusal.reason for refusal in self.refusals(layer)]

    def refusals(self, layer: Layer, example: Mapping[str, int] | None = None) -> list[Refusal]:
        """Why a layer is declined. For a dynamic one, `example` has sizes at which the model runs."""
        if layer.descriptor.name not in self.operators:
            return [Refusal(f"{printable(layer.operator)} is not supported")]
        refusals = list(dict.fromkeys(self._broken(layer)))
        if self.armnn_limits:
            refusals += [Refusal(f.message, f.unless) for f in layer.findings if f.severity is Severity.LIMIT]
        if self.tflite and all(refusal.unless is not None for refusal in refusals):
            try:
                tflite_operators(_bound(layer, example) if example else layer)
            except UnsupportedError as error:
                refusals.append(Refusal(str(error)))
        return refusals

    def _broken(self, layer: Layer) -> Iterator[Refusal]:
        scope = _scope(layer)
        for rule in self.operators[layer.descriptor.name]:
            if (applies := True if rule.when is None else rule.when.holds(scope)) is False:
                continue
            for constraint in rule.constraints:
                if (holds := constraint.holds(scope)) is not True:
                    holds = any_of(negate(applies), holds)
                    reason = constraint.reason(scope) + (f" ({rule.note})" if rule.note else "")
                    if holds is not True:
                        yield Refusal(reason, holds if isinstance(holds, Condition) else None)


def _scope(layer: Layer) -> Scope:
    op, inputs, outputs = layer.descriptor, layer.input_infos, layer.output_infos
    ports = {op.port_name(index): info for index, info in enumerate(inputs)}
    ends = {"input": inputs[0] if inputs else None, "output": outputs[0] if outputs else None}
    return {**op.parameters, **ports, **ends, "operator": op.name, "inputs": inputs, "outputs": outputs}


def _bound(layer: Layer, sizes: Mapping[str, int]) -> Layer:
    inputs, outputs = ([evolve(t, info=t.info.bind(sizes)) for t in side] for side in (layer.inputs, layer.outputs))
    return evolve(layer, descriptor=layer.descriptor.bind(sizes), inputs=tuple(inputs), outputs=tuple(outputs))


def _rule(entry: Any) -> Rule:
    keys = ("operators", "when", "note", *SHORTHANDS, "ports", "parameters", "require")
    rule = known_keys(entry, keys, "a rule")
    classes = [_descriptor(name) for name in expect(rule.get("operators", []), list, "operators")]
    ports = {*_COMMON_NAMES[1:], *(port for cls in classes for port in cls.port_names())}
    names = {*_COMMON_NAMES, *ports, *(name for cls in classes for name in attrs.fields_dict(cls))}

    constraints = [c for key, (port, of) in SHORTHANDS.items() if key in rule for c in on_port(port, {of: rule[key]})]
    for port, properties in known_keys(rule.get("ports", {}), {"all", *ports}, "ports").items():
        constraints += on_port(port, properties)
    for name, allowed in expect(rule.get("parameters", {}), dict, "parameters").items():
        constraints.append(on_parameter(name, allowed, _choices(classes, name)))
    constraints += [on_expression(item, names) for item in expect(rule.get("require", []), list, "require")]

    when = None
    if "when" in rule:
        expression: Expression = parse(expect(rule["when"], str, "when"), names)
        when = Constraint(" ".join(rule["when"].split()), lambda scope: truth(expression(scope)))
    note = printable(" ".join(expect(rule["note"], str, "note").split())) if "note" in rule else None
    return Rule(tuple(cls.name for cls in classes), tuple(constraints), when, note)


def _descriptor(name: Any) -> type[QueueDescriptor]:
    classes = all_descriptors()
    if (cls := classes.get("BatchMatMul" if name == "MatMul" else expect(name, str, "an operator"))) is None:
        raise FormatError(f"there is no operator {name!r}; {suggest(name, classes)}")
    if cls.general is not QueueDescriptor.general:
        raise FormatError(f"{name} is a thin form of another operator: name that one (see the operator reference)")
    return cls


def _choices(classes: list[type[QueueDescriptor]], name: str) -> type[Choice] | None:
    """The enumeration of a parameter, if it has one. Every operator of the rule must have the parameter."""
    if not classes:
        raise FormatError("a rule with `parameters` must name its operators")
    for cls in classes:
        if name not in (fields := attrs.fields_dict(cls)):
            raise FormatError(f"{cls.name} has no parameter {name!r}; {suggest(name, fields)}")
    kinds = (fields[name].type, *get_args(fields[name].type))
    return next((kind for kind in kinds if type(kind) is type(Choice) and issubclass(kind, Choice)), None)
