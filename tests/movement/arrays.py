"""Seeded arrays."""

import numpy as np


def noise(shape, dtype, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(max(limits.min, -(2**20)), min(limits.max, 2**20), shape), dtype)
    return np.asarray(rng.random(shape) < 0.5 if dtype.kind == "b" else rng.standard_normal(shape), dtype)
