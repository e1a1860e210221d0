"""What is done with each kind of file. A trial names its outcome, or raises."""

import json

import nnworkloads as nw
from nnworkloads.dispatch.target import multiply_accumulates

# A larger model is not wrong, but would only keep the fuzzer waiting.
_RUN_BYTES = 1 << 22
_RUN_WORK = 1 << 26


def try_model(data: bytes) -> str:
    """Reads and checks a model. One that is not invalid is held to a target, and run on the default order."""
    graph = nw.load(data)
    report = nw.check(graph)
    json.dumps([str(report), report.as_dict()], allow_nan=False)
    if report.errors:
        return "invalid"
    target = nw.check_target(graph, "CpuAcc.armnn")
    json.dumps([str(target), target.as_dict()], allow_nan=False)
    infos = [t.info.bind(target.sizes) for t in (*graph.inputs, *graph.producers)]
    largest = max((info.nbytes for info in infos if info.is_static), default=0)
    work = sum(multiply_accumulates(layer, target.sizes) for layer in graph.layers)
    if largest <= nw.CAPS.tensor_bytes and (largest > _RUN_BYTES or work > _RUN_WORK):
        return "valid, too large to try"
    with nw.compile(graph, threads=1) as session:
        session.run(nw.random_inputs(graph))
        str(session.placement)
    return "ran"
