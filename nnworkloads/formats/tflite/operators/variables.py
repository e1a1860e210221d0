"""Resource variables. They become the graph's state, so no layer is left of their operators."""

import numpy as np

from nnworkloads.descriptors.findings import quoted
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.tensor import TensorInfo


@reads("CALL_ONCE")
def _call_once(op: Operator) -> None:
    op.scope.nested(op.options["init_subgraph_index"], initializing=True).read()


@reads("VAR_HANDLE")
def _handle(op: Operator) -> None:
    (index,) = op.node.outputs
    op.scope.handles[index] = op.options["container"] or b"", op.options["shared_name"] or b""


def _variable(op: Operator) -> object:
    if op.node.inputs[0] not in op.scope.handles:
        raise FormatError("its first input is not a variable's handle")
    return op.scope.handles[op.node.inputs[0]]


@reads("ASSIGN_VARIABLE")
def _assign(op: Operator) -> None:
    variables = op.scope.variables
    (variables.initial if op.scope.initializing else variables.values)[_variable(op)] = op[1]


@reads("READ_VARIABLE")
def _read(op: Operator) -> None:
    variables, key = op.scope.variables, _variable(op)
    if key not in variables.values:
        initial = variables.initial.get(key)
        if initial is None or initial.info.value is None:
            raise UnsupportedError(f"the variable read into {quoted(op.name)} does not start from a constant")
        info = op.outputs[0].with_shape(initial.info.shape)
        variables.values[key] = variables.states[key] = op.scope.builder.state(op.name, info, initial.info.value)
    op.forward(variables.values[key])


def keep_state(graph: Graph, main: Lowering, initializer_index: int) -> Lowering:
    """Adds the operators that carry the graph's state between runs, and returns the subgraph that starts it."""
    initializer, body = Lowering(), main.operators
    main.operators, assignments = [], []
    for number, state in enumerate(graph.state):
        if main.variables.get(state.updated) is state.tensor and (state.initial == state.tensor.info.zero_point).all():
            continue  # A variable tensor, which its operator updates in place.
        if state.tensor in main.variables.values():
            raise UnsupportedError(f"in TFLite, {quoted(state.tensor.name)} starts at zero and has one writer")
        if not initializer.operators:
            main.operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=initializer_index)
        handle = Tensor(f"variable{number}", TensorInfo((), "int32"))
        for out in (initializer, main):
            out.handles.add(handle)
            out.operator("VAR_HANDLE", [], [handle], "VarHandleOptions", container="", shared_name=handle.name)
        start = Tensor("initial", state.tensor.info.with_value(np.asarray(state.initial)))
        initializer.operator("ASSIGN_VARIABLE", [handle, start], [])
        main.operator("READ_VARIABLE", [handle], [state.tensor])
        assignments.append([handle, state.updated])
    main.operators += body
    for inputs in assignments:
        main.operator("ASSIGN_VARIABLE", inputs, [])
    return initializer
