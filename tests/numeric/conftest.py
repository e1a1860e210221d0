import zlib

import numpy as np
import pytest


@pytest.fixture(params=[0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def rng(request):
    """Each test draws its own numbers, and the same on every run."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
