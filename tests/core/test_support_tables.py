import numpy as np
import pytest

import nnworkloads as nw
from tests.core.graphs import floats

CONVOLUTIONS = """
format = 1
name = "NPU"

[[rule]]
ports.all = { shape = { max = 256 } }

[[rule]]
operators = ["Convolution2d"]
types = ["Float32"]
ports.weights = { constant = true }
parameters = { stride_x = { min = 1, max = 2 }, data_layout = "nhwc" }
require = [{ that = "input.shape[3] == weights.shape[3]", reason = "groups are not supported" }]

[[rule]]
operators = ["Convolution2d"]
when = "bias is not None"
require = ["bias.max_value < 10"]
note = "larger ones overflow"
"""


def network(height=8, depth=4, bias=0, **parameters):
    builder = nw.GraphBuilder()
    x = builder.input("x", floats(1, height, 8, 4))
    for name, op, channels in (("first", {}, 4), ("second", parameters, depth)):
        constants = [builder.constant(values, "float32") for values in (np.ones((4, 1, 1, channels)), [bias] * 4)]
        x = builder.add(nw.Convolution2dQueueDescriptor(**op), x, *constants, name=name)
    return builder.build(builder.add(nw.SoftmaxQueueDescriptor(), x, name="softmax"))


@pytest.mark.parametrize(
    ("graph", "reasons"),
    [
        (network(), []),
        (network(stride_x=3, depth=2), ["stride_x must be in 1..2, not 3", "groups are not supported"]),
        (network(bias=10), ["it needs bias.max_value < 10 (larger ones overflow)"]),
        (network(height=300), ["the shape of each tensor must be at most 256, not [1, 300, 8, 4]"]),
    ],
)
def test_reasons_accumulate(graph, reasons):
    assert nw.SupportTable.parse(CONVOLUTIONS).declines(graph.layers[1]) == reasons


def test_a_target_report_has_reasons_partitions_and_the_share():
    report = nw.check_target(network(depth=2), nw.SupportTable.parse(CONVOLUTIONS))
    assert [layer.status for layer in report.layers] == ["supported", "declined", "declined"]
    assert report.partitions == ((True, ("first",)), (False, ("second", "softmax")))
    assert report.share == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("bounds", "first_line"),
    [((1, 512), "supported while seq <= 256"), ((1, 256), "supported"), ((300, 512), "declined")],
)
def test_support_is_answered_over_a_dims_whole_range(bounds, first_line):
    report = nw.check_target(network(nw.Dim("seq", *bounds)), nw.SupportTable.parse(CONVOLUTIONS))
    assert str(report.layers[0]).splitlines()[0].endswith(f": {first_line}")


@pytest.mark.parametrize("save", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_file_is_read_as_editors_save_it(save, tmp_path):
    (path := tmp_path / "my npü.TOML").write_bytes(save(CONVOLUTIONS))
    assert nw.check_target(network(), str(path)).share == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "has format 2"),
        ("format = 1", "", "does not state its format"),
        ("format = 1", "format = ", "not TOML"),
        ('["Convolution2d"]', '["Conv2d"]', "rule 2: .*did you mean 'Convolution2d'"),
        ('["Convolution2d"]', '["Addition"]', "thin form"),
        ('["Convolution2d"]', '"Convolution2d"', "must be a list"),
        ("stride_x", "strides", "no parameter 'strides'"),
        ("Float32", "float33", "did you mean 'float32'"),
        ("nhwc", "nwhc", "unknown DataLayout"),
        ("ports.weights", "ports.wieghts", "did you mean 'weights'"),
        ("max = 256", "most = 256", "no key 'most'"),
        ("max = 256", 'max = "256"', "must be a number"),
        ("{ max = 256 }", '"256"', "must be a number"),
        ("note =", "notes =", "did you mean 'note'"),
        ("bias.max_value < 10", "bias.__class__", "a tensor has no"),
        ("bias.max_value < 10", "__import__('os')", "not allowed"),
        ("bias.max_value < 10", "9 ** 9 ** 9", "not allowed"),
        ("bias.max_value < 10", "bais", "did you mean 'bias'"),
        ("bias.max_value < 10", "(" * 400 + "1", "not an expression"),
    ],
)
def test_a_mistake_in_a_table_is_named(old, new, message):
    with pytest.raises(nw.FormatError, match=message):
        nw.SupportTable.parse(CONVOLUTIONS.replace(old, new, 1))


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        ("1 < input.shape[1] <= 8 and input.shape[-2:] == (8, 4)", True),
        ("all(t.type == 'float32' for t in inputs if t.constant)", True),
        ("prod(weights.shape[1:]) % 8 == 0 or not max(stride_x, stride_y) in {1, 2}", False),
        ("(1 if bias else 0) == len(inputs) - 2", True),
        ("input.shape[7] == 1", False),
        ("'a' * 1000000000000", False),
    ],
)
def test_expressions(expression, holds):
    table = nw.SupportTable.parse(f'format = 1\n[[rule]]\noperators = ["Convolution2d"]\nrequire = ["{expression}"]')
    assert (not table.declines(network().layers[0])) is holds
