"""Each bundled table against its engine: what it accepts is computed rightly, and what it declines is refused.

The default run tries a sample of the conformance suite's quick level, and `-m slow` a much larger one.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import nnworkloads as nw
from nnworkloads.dispatch.registry import load_backend

slow = pytest.mark.slow
TRIALS = ("-m", "tests.engines.trials")


def assert_agreement(python, backend, share, *patterns):
    command = [python, *TRIALS, backend, f"--share={share}", *patterns]
    child = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    *disagreements, counts = map(json.loads, child.stdout.splitlines())
    assert disagreements == []
    assert min(counts["accepts, right"], counts["declines, refuses"]) > 0


@pytest.mark.parametrize("share", [37, pytest.param(2, marks=slow)])
def test_xnnpack(share):
    assert_agreement(sys.executable, "CpuAcc.xnnpack", share)


@pytest.mark.parametrize("share", [101, pytest.param(7, marks=slow)])
def test_litert_gpu(gpu, share):
    assert_agreement(sys.executable, "GpuAcc.litert", share, "float32")


@pytest.mark.armnn
def test_armnn_reference():
    assert_agreement(sys.executable, "CpuRef.armnn", 7)


@pytest.mark.board
def test_armnn_neon():
    assert_agreement(sys.executable, "CpuAcc.armnn", 53)


@pytest.mark.parametrize("id", ["CpuAcc.armnn", "GpuAcc.armnn", "CpuRef.armnn"])
def test_a_grouped_convolution_that_cannot_run_says_groups(id):
    builder = nw.GraphBuilder()
    x = builder.input("x", nw.TensorInfo((1, 8, 8, 4), "float32"))
    weights = builder.constant([[[[1.0] * 2] * 3] * 3] * 6, "float32")
    (layer,) = builder.build(builder.add(nw.Convolution2dQueueDescriptor(padding="same"), x, weights)).layers
    assert "groups" in "; ".join(load_backend(id).declines(layer))


def test_the_tables_need_no_engine():
    program = """if True:
        import sys
        from nnworkloads.dispatch.registry import engines_of, load_backend
        for id in (*engines_of("CpuAcc"), *engines_of("GpuAcc"), "CpuRef.armnn"):
            assert "Convolution2d" in load_backend(id).support.operators
        print([name for name in ("ai_edge_litert", "tflite_runtime", "pyarmnn") if name in sys.modules])
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
