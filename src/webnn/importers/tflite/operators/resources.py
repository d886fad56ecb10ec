"""Resource variables. A flag says whether each has been assigned, since reading it before is an error."""

from collections.abc import Sequence

import numpy as np

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers import static
from webnn.importers.tflite.node import TfliteNode, converts
from webnn.importers.tflite.operators.control import called_subgraphs, choose
from webnn.importers.tflite.variables import Variables, zeros
from webnn.ir import Constant, TensorType, Value
from webnn.ir.types import boolean, int32

_TRUE = Constant.of(True, boolean)


def _flag(variables: Variables, name: str) -> str:
    """Declares a variable that starts as false."""
    variables.declare(name, np.array(False), _TRUE.type)
    return name


def _named_by_handle(node: TfliteNode, type: TensorType) -> str:
    """The variable that the first input stands for. If it is new, it gets `type`."""
    handle, names = node[0], node.caller.handles
    if not isinstance(handle, Constant):
        raise NotSupportedError("a variable that is chosen while running is not supported")
    if handle.type != TensorType(int32, ()) or not 0 <= handle.array < len(names):
        raise InvalidModelError("input 0 is not the handle of a variable")
    name, initial = names[int(handle.array)], zeros(type)
    node.caller.variables.declare(name, initial, Constant(initial).type)
    return name


@converts("VAR_HANDLE")
def handle(node: TfliteNode) -> Value:
    options, names = node.options("VarHandle"), node.caller.handles
    name = b"/".join(filter(None, [options.Container(), options.SharedName()])).decode(errors="backslashreplace")
    if name not in names:
        names.append(name)
    return Constant.of(names.index(name), int32)


@converts("READ_VARIABLE")
def read(node: TfliteNode) -> Value:
    if len(node.results) != 1:
        raise InvalidModelError(f"it has {len(node.results)} outputs, but must have 1")
    variables = node.caller.variables
    name = _named_by_handle(node, TensorType(node.result_type, node.results[0].shape))
    if not variables.is_always_true(flag := _flag(variables, f"{name}.is_assigned")):
        static.forbid(~variables[flag], f'the variable "{name}" has not been assigned')
    return variables[name]


@converts("ASSIGN_VARIABLE")
def assign(node: TfliteNode) -> Sequence[Value]:
    variables, name = node.caller.variables, _named_by_handle(node, node[1].type)
    variables[name] = node[1]
    if not variables.is_always_true(flag := _flag(variables, f"{name}.is_assigned")):
        variables[flag] = _TRUE
    return []


@converts("CALL_ONCE")
def call_once(node: TfliteNode) -> Sequence[Value]:
    """Converters put it first, where it only gives the variables their initial values."""
    (subgraph,), variables = called_subgraphs(node.operation), node.caller.variables
    if variables.is_at_start:
        for name, initial in node.caller.evaluated(subgraph).items():
            variables.start_with(name, initial)
        return []
    done = _flag(variables, f"subgraph {subgraph}.has_run")
    choose(variables, variables[done], list, lambda: node.caller.inline(subgraph, []))
    variables[done] = _TRUE
    return []
