"""The suite as a test module: `pytest --pyargs nnworkloads.conformance.suite --nnw-backend ID`."""

from nnworkloads.conformance import pytest_suite

test_conformance = pytest_suite()
