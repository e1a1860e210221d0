"""What the adapters promise beyond their tables: honest names, precision, threads, memory and silence."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads_litert import threads

ARMNN = pytest.param("CpuRef.armnn", marks=pytest.mark.armnn)
NEON = pytest.param("CpuAcc.armnn", marks=pytest.mark.board)


def dense(rows, width):
    builder = nw.GraphBuilder()
    x = builder.input("x", nw.TensorInfo((rows, width), "float32"))
    weights = builder.constant(np.eye(width), "float32")
    return builder.build({"y": builder.add(nw.FullyConnectedQueueDescriptor(), x, weights)})


def workload(op, shape=(2, 8)):
    return nw.workload_graph(op, nw.WorkloadInfo([nw.TensorInfo(shape, "float32")]))


def python(program, **environment):
    command = [sys.executable, "-c", f"import nnworkloads as nw, numpy as np\n{program}"]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})


@pytest.fixture
def backend(request):
    if request.param == "GpuAcc.litert":
        request.getfixturevalue("gpu")
    return nw.get_backend(request.param)


@pytest.mark.parametrize(
    ("backend", "op"),
    [
        ("CpuAcc.xnnpack", nw.TileQueueDescriptor(multiples=(2, 2))),
        ("GpuAcc.litert", nw.SoftmaxQueueDescriptor(beta=2.0)),
        pytest.param("CpuAcc.armnn", nw.ElementwiseUnaryQueueDescriptor(operation="ceil"), marks=pytest.mark.board),
    ],
    indirect=["backend"],
)
def test_what_only_an_engines_other_kernels_run_does_not_compile(backend, op):
    with pytest.raises(nw.BackendError):
        backend.compile(workload(op), nw.Options())


@pytest.mark.parametrize("backend", ["CpuAcc.xnnpack", "GpuAcc.litert", ARMNN, NEON], indirect=True)
def test_float32_keeps_all_its_bits(backend):
    x = np.float32(1 + np.arange(64).reshape(4, 16) * 2.0**-20)
    np.testing.assert_array_equal(backend.compile(dense(4, 16), nw.Options())(x)[0], x)


@pytest.mark.parametrize(
    ("backend", "compiles"),
    [("CpuAcc.xnnpack", 100), ("GpuAcc.litert", 40), pytest.param("CpuRef.armnn", 60, marks=pytest.mark.armnn)],
    indirect=["backend"],
)
def test_dropping_an_executable_frees_its_weights_and_threads(backend, compiles):
    def held_after(count):
        for _ in range(count):
            backend.compile(graph, nw.Options(threads=2))(np.zeros((1, 512), np.float32))
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return np.array(
            [pages * os.sysconf("SC_PAGESIZE"), *(len(list(Path("/proc/self", k).iterdir())) for k in ("task", "fd"))]
        )

    graph = dense(1, 512)  # A mebibyte of weights.
    before = held_after(10)
    memory, tasks, descriptors = held_after(compiles) - before
    assert memory < compiles * 2**20 / 4
    assert max(tasks, descriptors) <= 0


@pytest.mark.parametrize(("rows", "tried", "chosen"), [(1, [1], 1), (32, [1, 2, 4, 8], 4), (2**16, [12], 12)])
def test_threads_follow_the_work_and_are_timed_where_it_does_not_decide(monkeypatch, rows, tried, chosen):
    def load(count):
        loaded.append(count)
        return lambda x: count

    loaded, seconds = [], {1: 1.0, 2: 0.6, 4: 0.5, 8: 0.49}
    monkeypatch.setattr(nw, "usable_cores", lambda: 12)
    monkeypatch.setattr(threads, "repeat", lambda run, **_: [seconds[run()]])
    assert threads.with_best_threads(dense(rows, 64), load)(None) == chosen
    assert loaded == tried


def test_threads_respect_the_affinity():
    program = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert python(program + "import nnworkloads as nw; print(nw.usable_cores())").stdout == "1\n"


def test_a_quantised_softmax_on_xnnpack_says_that_it_runs_in_float():
    x, y = (nw.TensorInfo((2, 8), "int8", scale=scale, zero_point=-128) for scale in (0.1, 1 / 256))
    graph = nw.workload_graph(nw.SoftmaxQueueDescriptor(), nw.WorkloadInfo([x], [y]))
    (place,) = nw.compile(graph, "CpuAcc.xnnpack").placement
    assert "Dequantize, Softmax, Quantize" in place.remark


@pytest.mark.parametrize("backend", [ARMNN, NEON], indirect=True)
def test_quantising_a_nan_spares_the_process_and_its_neighbours(backend):
    info = nw.WorkloadInfo([nw.TensorInfo((4,), "float32")], [nw.TensorInfo((4,), "int8", scale=1.0)])
    run = backend.compile(nw.workload_graph(nw.QuantizeQueueDescriptor(), info), nw.Options())
    assert run(np.float32([np.nan, 3, -1e6, 1e6]))[0][1:].tolist() == [3, -128, 127]


def test_the_gpu_normalises_far_from_zero_when_given_the_separate_layers(gpu):
    def apply(operation, *operands):
        kind = nw.ElementwiseUnaryQueueDescriptor if len(operands) == 1 else nw.ElementwiseBinaryQueueDescriptor
        return builder.add(kind(operation=operation), *operands)

    builder, mean = nw.GraphBuilder(), nw.MeanQueueDescriptor(axis=(1,), keep_dims=True)
    x = builder.input("x", nw.TensorInfo((3, 32), "float32"))
    centred = apply("sub", x, builder.add(mean, x))
    variance = apply("add", builder.add(mean, apply("mul", centred, centred)), builder.constant(1e-3, "float32"))
    graph = builder.build(apply("mul", centred, apply("rsqrt", variance)))
    values = np.random.default_rng(0).normal(1000, 1, (3, 32)).astype(np.float32)
    ours, true = (nw.get_backend(id).compile(graph, nw.Options())(values)[0] for id in ("GpuAcc.litert", "CpuRef"))
    np.testing.assert_allclose(ours, true, atol=1e-3)


def test_with_no_vulkan_device_the_gpu_is_unavailable_and_says_what_to_do():
    child = python("print(*(s.reason for s in nw.backends() if s.id == 'GpuAcc.litert'))", VK_DRIVER_FILES=os.devnull)
    assert (child.returncode, child.stderr) == (0, "")
    assert "no Vulkan device" in child.stdout
    assert "VK_DRIVER_FILES" in child.stdout


@pytest.mark.parametrize("verbose", ["", "1"])
def test_the_gpus_log_reaches_standard_error_only_on_request(gpu, verbose):
    program = "print(nw.dispatch(nw.SoftmaxQueueDescriptor(), [np.zeros((1, 2), 'f')], ['GpuAcc'])[0])"
    child = python(program, NNWORKLOADS_VERBOSE=verbose)
    assert child.stdout == "[[0.5 0.5]]\n"
    assert "Selected adapter" in child.stderr if verbose else child.stderr == ""


def test_tflite_runtime_serves_where_litert_is_absent(tmp_path):
    """LiteRT's interpreter stands in for it, behind the older constructor."""
    (tmp_path / "tflite_runtime").mkdir()
    (tmp_path / "tflite_runtime" / "__init__.py").write_text("__version__ = '2.14.0'")
    (tmp_path / "tflite_runtime" / "interpreter.py").write_text("from __main__ import Interpreter, OpResolverType")
    program = """if True:
        import sys
        from ai_edge_litert.interpreter import Interpreter as Real, OpResolverType
        def Interpreter(model_content, num_threads, experimental_op_resolver_type):
            return Real(None, model_content, None, num_threads, experimental_op_resolver_type)
        del sys.modules["ai_edge_litert.interpreter"]
        sys.modules["ai_edge_litert"] = None
        print(nw.get_backend("CpuAcc").start(), *nw.dispatch(nw.SoftmaxQueueDescriptor(), [np.zeros(2, "f")], "CpuAcc"))
    """
    assert python(program, PYTHONPATH=str(tmp_path)).stdout == "XNNPACK in TensorFlow Lite 2.14.0 [0.5 0.5]\n"


@pytest.mark.armnn
def test_neon_is_unavailable_on_another_processor():
    with pytest.raises(nw.BackendError, match="NEON"):
        nw.get_backend("CpuAcc.armnn")


@pytest.mark.board
def test_arm_nns_gpu_is_unavailable_without_opencl():
    with pytest.raises(nw.BackendError, match="no OpenCL platform"):
        nw.get_backend("GpuAcc.armnn")
