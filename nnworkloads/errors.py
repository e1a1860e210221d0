"""The errors that the library raises for its user."""

from collections.abc import Iterable

_LISTED = 20


class Error(Exception):
    """The base of every error that the library raises for its user."""


class InvalidArgumentError(Error, ValueError):
    """A workload, model, array or argument that breaks a rule."""


class WrongTypeError(InvalidArgumentError, TypeError):
    """An argument of a kind that the function does not take."""


class FormatError(Error):
    """A file that cannot be read as what it should be."""


class UnsupportedError(Error):
    """Something meaningful that no chosen backend, or no importer, handles."""


class BackendError(Error):
    """A backend that is unavailable, or that failed to compile or run."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else a list of them."""
    from difflib import get_close_matches

    names = {name.lower(): name for name in known}
    if near := get_close_matches(str(word).lower(), names, n=1):
        return f"did you mean {names[near[0]]!r}?"
    listed = [name if name.isprintable() else repr(name) for name in [*names.values()][:_LISTED]]
    listed += ["..."] * (len(names) > _LISTED)
    return f"known: {', '.join(listed)}" if names else "there are none"
