"""A table's rules for TFLite operators, and the other forms in which it may give an engine a layer."""

import numpy as np
import pytest
from attrs import evolve

import nnworkloads as nw
from nnworkloads.conformance import build_case, case_ids, judge
from nnworkloads.dispatch.decomposition import DECOMPOSITIONS, decomposed


def table(text, operators='"Convolution2d", "Softmax", "Unstack"', keys=""):
    return nw.SupportTable.parse(f"format = 1\n{keys}\n[[rule]]\noperators = [{operators}]\n{text}")


def layer(op, *inputs, outputs=()):
    return nw.workload_graph(op, nw.WorkloadInfo(inputs, outputs)).layers[0]


def convolution(**parameters):
    weights = nw.TensorInfo.constant(np.ones((4, 4, 4, 4), np.float32))
    return layer(nw.Convolution2dQueueDescriptor(**parameters), nw.TensorInfo((1, 4, 4, 4), "float32"), weights)


def test_every_builtin_of_a_layer_must_be_named():
    only = table('[[builtin]]\noperators = ["CONV_2D"]')
    assert only.declines(convolution()) == []
    assert only.declines(convolution(data_layout="NCHW")) == ["it needs TFLite's TRANSPOSE, which is not supported"]


def test_a_builtins_options_and_ports_are_constrained():
    rules = table("""[[builtin]]
        operators = ["CONV_2D"]
        ports.input1.constant = true
        require = [{ that = "options['stride_w'] == 1 and not options['absent']", reason = "no strides" }]""")
    assert rules.declines(convolution(stride_y=2)) == []
    assert rules.declines(convolution(stride_x=2)) == ["as CONV_2D, no strides"]


def test_an_operator_may_be_declined_outright_with_a_reason():
    rules = table('[[rule]]\noperators = ["Convolution2d"]\nsupported = false\nnote = "it hangs"')
    assert "Convolution2d" not in rules.operators
    assert rules.declines(convolution()) == ["Convolution2d is not supported (it hangs)"]


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        ('[[builtin]]\noperators = ["CONV2D"]', "", "builtin 1: .*did you mean 'CONV_2D'"),
        ('[[builtin]]\noperators = ["ADD"]\nsupported = false\ntypes = "bool"', "", "nothing else"),
        ("", 'decompose = ["Softmax"]', "decompose has no key 'Softmax'"),
    ],
)
def test_a_mistake_in_a_table_is_named(text, keys, cause):
    with pytest.raises(nw.FormatError, match=cause):
        table(text, keys=keys)


def test_a_quantised_layer_takes_its_float_form_only_where_the_table_says_so():
    builtins = """[[builtin]]
        operators = ["QUANTIZE", "DEQUANTIZE"]
        [[builtin]]
        operators = ["SOFTMAX"]
        types = "float32"
        require = [{ that = "options['beta'] == 1", reason = "beta must be 1" }]"""
    x, y = (nw.TensorInfo((2, 8), "int8", scale=scale, zero_point=-128) for scale in (0.1, 1 / 256))
    plain, steep = (layer(nw.SoftmaxQueueDescriptor(beta=beta), x, outputs=[y]) for beta in (1, 2))
    assert table(builtins).declines(plain)
    rules = table(builtins, keys='in_float32 = ["Softmax"]')
    assert rules.declines(plain) == []
    assert [part.operator for part in rules.form(plain)] == ["Dequantize", "Softmax", "Quantize"]
    assert rules.declines(steep) == ["as SOFTMAX, beta must be 1"]


@pytest.mark.parametrize("operator", DECOMPOSITIONS)
def test_a_decomposition_changes_no_bit_unless_it_computes(operator):
    reference, changed = nw.get_backend("CpuRef.numpy"), 0
    types = ["qasymm_s8"] if operator == "Quantize" else ["float32", "qasymm_s8"]  # Of the output.
    for case in map(build_case, case_ids("quick", [f"{operator}/*/{name}" for name in types])):
        if len(case.graph.layers) == 1 and (parts := decomposed(case.graph.layers[0])):
            other = evolve(case.graph, layers=tuple(parts))
            nw.check(other).raise_if_invalid()
            ours, theirs = (reference.compile(graph, nw.Options())(*case.runs[0]) for graph in (other, case.graph))
            if operator in ("Quantize", "UnidirectionalSequenceLstm"):
                assert judge(case.graph, case.runs[0], ours).passed, case.id
            else:
                for pair in zip(ours, theirs, strict=True):
                    np.testing.assert_array_equal(*pair, err_msg=case.id, strict=True)
            changed += 1
    assert changed
