"""What CpuRef does beyond running its own kernels."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nnworkloads as nw
from nnworkloads_cpuref import NumpyBackend
from tests.tflite.raw import T, assert_same, const, fed, model, operator, options, pack, run_litert


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_threads_limit_blas_during_a_run_only(monkeypatch):
    seen = []
    kernel = lambda x, y: seen.append(blas_threads()) or x  # noqa: E731
    monkeypatch.setitem(NumpyBackend.kernels, nw.MatMulQueueDescriptor, lambda layer: kernel)
    info, x = nw.TensorInfo((2, 2), "float32"), np.ones((2, 2), "float32")
    graph = nw.workload_graph(nw.MatMulQueueDescriptor(), nw.WorkloadInfo([info, info]))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        for threads in (1, None):
            nw.compile(graph, ["CpuRef"], threads=threads).run([x, x])
        assert seen == [{1 for _ in before}, before]
        assert blas_threads() == before


def test_a_stand_in_runs_on_litert_s_kernel_and_says_so():
    x, y = fed(np.float32([0.5, -1]).reshape(1, 1, 1, 2, 1)), T((1, 1, 1, 4, 1))
    table = options("Conv3DOptions", strideD=1, strideH=1, strideW=2)
    inputs = [const(y.shape), const(np.ones((1, 1, 3, 1, 1)), "float32"), x]
    data = pack(model(([operator("CONV_3D_TRANSPOSE", inputs, [y], table)], [x], [y])))
    session = nw.compile(nw.load(data), ["CpuRef"])
    assert_same(session.run([x.feed]).values(), run_litert(data, [x.feed]))
    assert "LiteRT's kernel ran it" in str(session.placement)


def test_an_operator_that_litert_lacks_is_named():
    x, y = fed(np.float32([1])), T((1,))
    graph = nw.load(pack(model(([operator("CUSTOM:Mystery", [x], [y])], [x], [y]))))
    with pytest.raises(nw.UnsupportedError, match="Mystery"):
        nw.compile(graph, ["CpuRef"]).run([x.feed])
