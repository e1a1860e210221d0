"""Layers that are not modelled run on LiteRT's own kernels."""

import numpy as np

import nnworkloads as nw
from nnworkloads_litert import reference
from tests.tflite import raw


def only_layer(builtin, inputs, outputs, options=None):
    fed = [tensor for tensor in inputs if tensor.data is None]
    (layer,) = nw.load(raw.pack(raw.model(([raw.operator(builtin, inputs, outputs, options)], fed, outputs)))).layers
    assert isinstance(layer.descriptor, nw.StandInQueueDescriptor)
    return layer


def test_the_size_of_an_output_may_depend_on_values():
    layer = only_layer("UNIQUE", [raw.T((5,))], [raw.T((-1,)), raw.T((5,), "int32")], raw.options("UniqueOptions"))
    assert reference.declines(layer) == []
    kernel = reference.prepare(layer)
    for values, distinct in ([3, 1, 3, 3, 1], [3, 1]), ([5, 4, 3, 4, 5], [5, 4, 3]):
        unique, positions = kernel(np.float32(values))
        assert unique.tolist() == distinct
        assert unique[positions].tolist() == values


def test_the_size_of_an_input_may_change():
    kernel = reference.prepare(only_layer("MATRIX_DIAG", [raw.T((-1,))], [raw.T((-1, -1))]))
    for size in (2, 5, 2):
        x = np.arange(2 * size, dtype=np.float32)[::2]
        np.testing.assert_array_equal(kernel(x)[0], np.diag(x))


def test_an_operator_that_litert_lacks_is_declined_by_name(capfd):
    for shape in (4,), (-1,):
        (reason,) = reference.declines(only_layer("CUSTOM:Mystery", [raw.T(shape)], [raw.T(shape)]))
        assert "CUSTOM:Mystery" in reason
    assert capfd.readouterr() == ("", "")
