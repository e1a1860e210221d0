"""The one line that puts the suite into a vendor's own tests."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from nnworkloads.dispatch.backend import Backend


def pytest_suite(
    backend: str | Backend | None = None,
    *,
    level: str = "quick",
    seed: int = 0,
    only: Collection[str] = (),
    known_failures: str | os.PathLike[str] | None = None,
) -> Callable[..., None]:
    """A test function for pytest to collect: `test_conformance = pytest_suite("MyNpu")`."""
    from nnworkloads.conformance.pytest_plugin import Suite, make_test

    patterns = [only] if isinstance(only, str) else only
    return make_test(Suite(backend, level, seed, patterns, Path(known_failures) if known_failures else None))
