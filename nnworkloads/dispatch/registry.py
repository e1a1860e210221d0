"""Finds backends by entry point, and loads each only when it is asked for."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import frozen

from nnworkloads.dispatch.backend import API_VERSION, Backend
from nnworkloads.errors import BackendError, Error, InvalidArgumentError, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Order: TypeAlias = str | Backend | Iterable[str | Backend] | None

DEFAULT_ORDER = ("CpuAcc", "CpuRef")
# A role's own engines come before a vendor's, so that installing a package changes no program's results.
_PREFERRED = ("CpuRef.numpy", "CpuRef.armnn", "CpuAcc.armnn", "CpuAcc.xnnpack", "GpuAcc.armnn", "GpuAcc.litert")
_lock = RLock()


@frozen
class BackendStatus:
    id: str
    available: bool
    reason: str | None  # Why it is unavailable, and how to get it.
    description: str = ""


@cache
def _entry_points(group: str) -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points

    found = {entry.name: entry for entry in entry_points(group=f"nnworkloads.{group}")}
    return {name: found[name] for name in (*_PREFERRED, *sorted(found)) if name in found}


@contextmanager
def _blaming(id: str) -> Iterator[None]:
    """Whatever a plug-in raises is its own failure, and harms no other backend."""
    try:
        yield
    except Error as error:
        raise BackendError(str(error)) from error
    except (Exception, SystemExit) as error:
        raise BackendError(f"the plug-in {id} is broken: {type(error).__name__}: {error}") from error


@cache
def load_backend(id: str) -> Backend:
    """The backend with this full id, not yet started: its support table needs no engine."""
    scheme, colon, argument = id.partition(":")
    entries = _entry_points("loaders" if colon else "backends")
    if scheme not in entries:
        raise InvalidArgumentError(f"there is no backend {scheme + colon!r}; {suggest(scheme, entries)}")
    with _blaming(id):
        make: Callable[..., Any] = entries[scheme].load()
        backend = make(argument) if colon else make()
        if not isinstance(backend, Backend):
            raise BackendError(f"{entries[scheme].value} makes a {type(backend).__name__}, not a nw.Backend")
    backend.id = id
    return backend


def describe(backend: Backend) -> str:
    """What a backend says of itself when it starts. It is started only once."""
    with _lock:
        if "_description" not in vars(backend):
            backend.id = backend.id or type(backend).__name__
            if backend.api_version != API_VERSION:
                raise BackendError(f"it is written for backend API {backend.api_version}, and this is {API_VERSION}")
            if not isinstance(backend, Hashable):
                raise BackendError("it must be hashable; give a dataclass eq=False")
            with _blaming(backend.id):
                vars(backend)["_description"] = backend.start()
        return str(vars(backend)["_description"] or "")


@cache
def _status(id: str) -> BackendStatus:
    try:
        return BackendStatus(id, True, None, describe(load_backend(id)))
    except BackendError as error:
        return BackendStatus(id, False, str(error))


def backends() -> list[BackendStatus]:
    """Every installed backend, with the reason for each that is unavailable."""
    with _lock:
        _entry_points.cache_clear()
        return [_status(id) for id in _entry_points("backends")]


def engines_of(name: str) -> list[str]:
    """The full ids that a role or an id stands for, in order of preference. Letter case does not matter."""
    if ":" in name:
        return [name]
    for _ in range(2):  # Its package may have been installed since the last look, as in a notebook.
        ids = _entry_points("backends")
        if found := [id for id in ids if name.lower() in (id.lower(), id.partition(".")[0].lower())]:
            return found
        _entry_points.cache_clear()
    known = dict.fromkeys([*(id.partition(".")[0] for id in ids), *ids])
    raise InvalidArgumentError(f"there is no backend {name!r}; {suggest(name, known)}")


def get_backend(name: str | Backend) -> Backend:
    """The started backend with this id, or the first available engine of this role."""
    if isinstance(name, Backend):
        describe(name)
        return name
    if not isinstance(name, str):
        raise InvalidArgumentError(f"a backend is an id or a nw.Backend, not {name!r}")
    reasons = []
    with _lock:  # Two threads that missed the caches together would each make a backend, and start only their own.
        for status in map(_status, engines_of(name.strip())):
            if status.available:
                return load_backend(status.id)
            reasons.append(f"{status.id} is unavailable: {status.reason}")
    raise BackendError("; ".join(reasons))


@frozen
class Candidate:
    """An entry of the user's order: a started backend, or why there is none."""

    id: str
    backend: Backend | None
    reason: str = ""


def resolve(order: Order) -> tuple[Candidate, ...]:
    """The user's order of backends. Those that are unavailable stay in it, so that the placement can say why."""
    names = DEFAULT_ORDER if order is None else order.split(",") if isinstance(order, str) else order
    candidates: list[Candidate] = []
    for name in names if isinstance(names, Iterable) else [names]:
        try:
            backend = get_backend(name)
            candidates.append(Candidate(backend.id, backend))
        except BackendError as error:
            candidates.append(Candidate(name.id if isinstance(name, Backend) else name, None, str(error)))
    if not candidates:
        raise InvalidArgumentError("the list of backends is empty")
    if not any(candidate.backend for candidate in candidates):
        raise BackendError("\n".join(candidate.reason for candidate in candidates))
    by_id: dict[str, Candidate] = {}
    for candidate in candidates:
        if by_id.setdefault(candidate.id, candidate).backend is not candidate.backend:
            raise InvalidArgumentError(f"two backends have the id {candidate.id!r}; set the `id` of one of them")
    return tuple(by_id.values())
