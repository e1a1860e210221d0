"""If."""

from functools import partial

from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.branching import Values, either
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.formats.onnx.scope import Scope
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import DataType


@reads("If")
def _if(node: Node, condition: Tensor) -> Values:
    graphs = node.graph("then_branch"), node.graph("else_branch")
    node.need.dtype(condition.info, (DataType.BOOL,), hint="cast it")
    node.need.equal(
        condition.info.size, 1, Code.ELEMENT_COUNT, "it must have one element, not {actual}", tensor=condition.info
    )
    for graph in graphs:
        message = "a branch has {actual} outputs, and the node has {expected}"
        node.need.equal(len(graph.output), len(node.output_names), Code.OUTPUT_COUNT, message)
    node.need.stop_if_failed()
    then_body, else_body = (partial(Scope.read_graph, graph=graph) for graph in graphs)
    return either(node, condition, (then_body, else_body), is_last=False)
