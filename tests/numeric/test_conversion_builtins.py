"""The builtins that change a type, against LiteRT's reference kernels."""

import numpy as np
import pytest

from tests.numeric.samples import BYTES, SCALED, every, result, sample
from tests.tflite.raw import T, assert_matches_litert, fed, options

PLAIN = ["float32", "float16", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "bool"]


@pytest.mark.parametrize("kind", SCALED)
@pytest.mark.parametrize("source", ["float32", "float16"])
def test_quantize(rng, source, kind):
    output = result(rng, kind, (2000,))
    ties = (np.arange(-500, 500) + 0.5) * output.scale
    assert_matches_litert("QUANTIZE", [fed(np.append(ties, rng.normal(0, 9, 1000)).astype(source))], [output])


@pytest.mark.parametrize("kind", BYTES)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_per_axis(rng, kind, axis):
    shape = (3, 4, 5)
    per_axis = {"scale": rng.uniform(0.01, 0.1, shape[axis]), "zero_point": rng.integers(0, 9, shape[axis])}
    assert_matches_litert("QUANTIZE", [sample(rng, "float32", shape)], [T(shape, kind[1:], axis=axis, **per_axis)])
    assert_matches_litert("DEQUANTIZE", [sample(rng, kind, shape, axis=axis, **per_axis)], [T(shape)], tolerance=0)


@pytest.mark.parametrize(
    ("source", "kind"),
    [*((a, b) for a in BYTES for b in SCALED), *(("qint16", b) for b in ("qint8", "qint16", "qint32"))],
)
def test_requantize(rng, source, kind):
    x = every(rng, source)
    output = T(x.shape, "int32", x.scale / 77) if kind == "qint32" else result(rng, kind, x.shape)
    assert_matches_litert("QUANTIZE", [x], [output])


@pytest.mark.parametrize("kind", ["qint8", "qint16"])
def test_quantize_an_accumulator(rng, kind):
    x = fed(rng.integers(-(10**6), 10**6, 3000).astype(np.int32), scale=1e-5)
    assert_matches_litert("QUANTIZE", [x], [result(rng, kind, x.shape)])


@pytest.mark.parametrize("kind", ["float16", *SCALED])
def test_dequantize(rng, kind):
    x = every(rng, kind)
    assert_matches_litert("DEQUANTIZE", [x], [T(x.shape)], tolerance=0)


@pytest.mark.parametrize("source", [*PLAIN, "complex64", "qint8"])
def test_cast(rng, source):
    for kind in [*PLAIN, "complex64"]:
        x = sample(rng, source, (4, 9))
        if source == "float64":  # LiteRT rounds twice on the way to float16.
            x.feed = x.feed.astype("float32").astype(source)
        if source == "complex64" and kind.startswith("u"):  # C leaves the others undefined.
            x.feed = np.abs(x.feed).astype(source)
        assert_matches_litert("CAST", [x], [T(x.shape, kind)], tolerance=0)


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "int32", "uint32", "int64"])
def test_cast_of_floats_out_of_range(kind):
    x = fed(np.float32([np.inf, -np.inf, 1e30, -1e30, 2**31, 2**63, 300.7, -300.7, 70000, -0.9]))
    assert_matches_litert("CAST", [x], [T(x.shape, kind)])


@pytest.mark.parametrize(
    ("source", "shape", "kind", "new_shape"),
    [
        ("float32", (2, 3), "int32", (2, 3)),
        ("uint32", (2, 3), "uint8", (2, 3, 4)),
        ("int16", (3, 2), "uint32", (3,)),
        ("float32", (), "int16", (2,)),
        ("uint8", (8,), "int64", ()),
    ],
)
def test_bitcast(rng, source, shape, kind, new_shape):
    assert_matches_litert("BITCAST", [sample(rng, source, shape)], [T(new_shape, kind)])


@pytest.mark.parametrize("bits", [2, 8, 16])
@pytest.mark.parametrize(("low", "high"), [(-6, 6), (-0.3, 4.1), (0.5, 3), (-5, -1)])
def test_fake_quant(rng, bits, low, high):
    table = options("FakeQuantOptions", min=low, max=high, numBits=bits)
    assert_matches_litert("FAKE_QUANT", [sample(rng, "float32", (30, 30))], [T((30, 30))], table, tolerance=1e-6)
