"""The intermediate representation: dimensions, types, graphs, and the means to build and rewrite them."""

from webnn.ir.builder import Builder, Declined, Rule, copy, rule
from webnn.ir.dims import Dim, Shape, Symbolic
from webnn.ir.graph import OPERATORS, Constant, Graph, Input, Node, Output, Value
from webnn.ir.operator import Checker, Condition, Operand, Operator, Results, operator, operators_with, ranks, same_as
from webnn.ir.printer import format_graph
from webnn.ir.rewrite import Replay, checkpoint, rewrite
from webnn.ir.signature import Signature
from webnn.ir.traits import Trait
from webnn.ir.types import Array, DataType, TensorType
from webnn.ir.verifier import verify

__all__ = [
    "OPERATORS", "Array", "Builder", "Checker", "Condition", "Constant", "DataType", "Declined", "Dim", "Graph",
    "Input", "Node", "Operand", "Operator", "Output", "Replay", "Results", "Rule", "Shape", "Signature", "Symbolic",
    "TensorType", "Trait", "Value", "checkpoint", "copy", "format_graph", "operator", "operators_with", "ranks",
    "rewrite", "rule", "same_as", "verify",
]  # fmt: skip
