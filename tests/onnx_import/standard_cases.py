"""ONNX's own node tests, run through the importer."""

import warnings
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import nnworkloads as nw

ORDINARY = {*range(TensorProto.FLOAT, TensorProto.STRING), *range(TensorProto.BOOL, TensorProto.COMPLEX64)}
# The inputs, by their names in the standard, that say what to compute rather than carry data.
SHAPE_LIKE = {
    *("shape", "axes", "axis", "starts", "ends", "steps", "split", "pads", "repeats", "k", "depth", "size", "sizes"),
    *("scales", "roi", "start", "limit", "delta", "ratio", "training_mode", "output_shape", "image_shape"),
}


def collect():
    """The cases with ordinary tensor types that are not the expansion of another."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    return [case for case in cases if "expanded" not in case.name and _is_ordinary(case.model.graph)]


def _is_ordinary(graph):
    return all(value.type.tensor_type.elem_type in ORDINARY for value in (*graph.input, *graph.output))


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _shape_like(model):
    names = set()
    for node in model.graph.node:
        if node.op_type == "ConstantOfShape":
            names.update(node.input)
        elif onnx.defs.has(node.op_type, node.domain):
            version = next(entry.version for entry in model.opset_import if entry.domain == node.domain)
            formal = onnx.defs.get_schema(node.op_type, version, node.domain).inputs
            names.update(name for name, port in zip(node.input, formal) if port.name.lower() in SHAPE_LIKE)
    return names


def outcome(case, *, constants, backends=("CpuRef",)):
    """ "passed", or the refusal. Anything else raises."""
    for inputs, expected in case.data_sets:
        model = deepcopy(case.model)
        feeds = {value.name: _array(array) for value, array in zip(model.graph.input, inputs)}
        for name in sorted(_shape_like(model) & feeds.keys()) if constants else ():
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
        try:
            graph = nw.load(model.SerializeToString())
        except nw.UnsupportedError as refusal:
            return str(refusal)
        results = nw.compile(graph, backends).run(feeds)
        for actual, wanted in zip(results.values(), map(_array, expected), strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, rtol=case.rtol, atol=case.atol)
            else:
                np.testing.assert_array_equal(actual, wanted)
    return "passed"
