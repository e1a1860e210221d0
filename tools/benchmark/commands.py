"""The command line and the pytest plug-in, as whole processes."""

from collections.abc import Iterator
from functools import partial

from nnworkloads.conformance.cases import case_ids
from tools.benchmark.measure import Row, python, race, timed
from tools.benchmark.models import FOLDER


def commands() -> Iterator[Row]:
    """`run` and `check`, beside the shortest programs that ask an engine for the same."""
    ours = partial(python, "-m", "nnworkloads")
    for name in ("tiny_kws_int8", "deeplabv3_float32"):
        path = str(FOLDER / f"{name}.tflite")
        peer = partial(python, "-c", f"from tools.benchmark.peers import litert; litert({path!r})()")
        yield race("run", name, timed(partial(ours, "run", path)), {"a LiteRT script": timed(peer)}, 5)
    for name in ("yunet_dynamic", "ppocr_v4_det"):
        path = str(FOLDER / f"{name}.onnx")
        program = f"import onnx_ir, onnx_shape_inference as s; s.infer_symbolic_shapes(onnx_ir.load({path!r}))"
        peer = partial(python, "-c", program)
        yield race("check", name, timed(partial(ours, "check", path)), {"onnx-shape-inference": timed(peer)}, 5)


def conformance() -> Iterator[Row]:
    """The time for each case of `quick` on XNNPACK, on every core. No peer installs with pip, so ours meet."""
    count, backend = len([*case_ids("quick")]), "CpuAcc.xnnpack"
    command = partial(python, "-m", "nnworkloads", "conform", "--backend", backend)
    suite = ("--pyargs", "nnworkloads.conformance.suite", "--nnw-backend", backend, "--numprocesses", "auto")
    plugin = partial(python, "-m", "pytest", *suite)
    row = race("quick", f"`conform`, {count} cases", timed(command), {"pytest plug-in": timed(plugin)}, 1)
    yield row._replace(ours=row.ours / count, theirs=row.theirs / count)
