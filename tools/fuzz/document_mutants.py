"""Mutants of the TOML, JSON and NumPy files that we ship or write."""

import copy
import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import tomli

from nnworkloads.conformance import Outcome, Result, build_case, case_ids
from nnworkloads.conformance.reporting.known import draft
from nnworkloads.conformance.reporting.report import Run
from nnworkloads.conformance.reporting.reproducer import save_reproducer
from tools.fuzz.damage import EDGES, damaged

SEPARATOR = b"\n--- data.npz ---\n"  # Between the two files of a reproducer.

_VALUES = (*EDGES, 2**63, 10**30, 0.5, 1e308, True, False, "", "*", "[", "a/b", "\x1b[2J<b>", [], {}, [[]], [{}])
_WORDS = ("inputs", "output.shape", "None", "0", "-1", "1e999", "9" * 30, "'a'", "()", "[:]", "[9]", "*", "%", " in ")


def table(random: Random) -> bytes:
    document = random.choice(_tables())
    sections = {
        key: random.sample(rules, min(3, len(rules))) for key in ("rule", "builtin") if (rules := document.get(key))
    }
    return _mutant(random, {**document, **sections}, _as_toml)


def known_failures(random: Random) -> bytes:
    groups = [(random.sample(_ids(), 2), "values", "a reason"), (["Conv*/*"], "crashed", "another")]
    return _mutant(random, tomli.loads(draft(groups)), _as_toml)


def report(random: Random) -> bytes:
    results = [Result(id, random.choice(list(Outcome)), None, "a message") for id in _ids()[:4]]
    run = Run(backend="Npu", level="quick", seed=0, results=results, machine="")
    return _mutant(random, json.loads(json.dumps(run.as_dict())), json.dumps)


def reproducer(random: Random) -> bytes:
    document, data = _reproducer(random.choice(_ids()))
    return _mutant(random, document, json.dumps) + SEPARATOR + data


def arrays(random: Random) -> bytes:
    archive = _reproducer(random.choice(_ids()))[1]
    return damaged(random, random.choice((archive, archive[archive.index(b"\x93NUMPY") :][:200])))


@cache
def _tables() -> list[dict[str, Any]]:
    paths = [path for package in ("nnworkloads_armnn", "nnworkloads_litert") for path in files(package).iterdir()]
    return [tomli.loads(path.read_text("utf-8")) for path in sorted(paths, key=str) if path.name.endswith(".toml")]


@cache
def _ids() -> list[str]:
    return list(case_ids("quick"))[::15]


@cache
def _reproducer(id: str) -> tuple[Any, bytes]:
    with TemporaryDirectory() as folder:
        save_reproducer(Path(folder), build_case(id), "Npu", "a message")
        return json.loads(Path(folder, "case.json").read_bytes()), Path(folder, "data.npz").read_bytes()


def _mutant(random: Random, original: Any, write: Callable[[Any], str]) -> bytes:
    if random.random() < 0.2:
        return damaged(random, write(original).encode())
    document = copy.deepcopy(original)
    places = list(_places(document))
    owner, key = random.choice(places)
    value, (other, other_key) = owner[key], random.choice(places)
    match random.randrange(6):
        case 0:
            del owner[key]
        case 1:
            owner[key] = copy.deepcopy(other[other_key])
        case 2 | 3 if isinstance(value, str):
            parts = re.split(r"(\W)", value)
            parts[random.randrange(len(parts))] = random.choice([*_WORDS, *parts])
            owner[key] = "".join(parts)
        case 2 if isinstance(value, int | float):
            owner[key] += random.choice((-1, 1))
        case 4 if random.random() < 0.1:
            owner[key] = "deep"
            return write(document).replace('"deep"', "[" * 5000 + "]" * 5000).encode()
        case _:
            owner[key] = random.choice((*_VALUES, None))
    return write(document).encode()


def _places(owner: Any) -> Iterator[tuple[Any, Any]]:
    for key in owner if isinstance(owner, dict) else range(len(owner)) if isinstance(owner, list) else ():
        yield owner, key
        yield from _places(owner[key])


def _as_toml(document: dict[str, Any]) -> str:
    def inline(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(f'{json.dumps(key)} = {inline(item)}' for key, item in value.items())}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(inline, value))}]"
        return "1979-05-27" if value is None else json.dumps(value)  # TOML has dates, but no null.

    return "".join(f"{key} = {inline(value)}\n" for key, value in document.items())
