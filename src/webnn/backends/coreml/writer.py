"""Writes a graph as a Core ML package, through the MIL builder of coremltools."""

import contextlib
import functools
import io
import json
import logging
import re
import tempfile
import threading
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from webnn.backends.lowering import LoweringTable
from webnn.backends.optional import import_optional
from webnn.backends.undefined import spell_out
from webnn.errors import NotSupportedError
from webnn.ir import Array, Constant, DataType, Graph, Node, Shape, Value
from webnn.ir.types import INTEGERS, NIBBLES, boolean, int4, int8, int32, int64, uint4, uint8, uint32, uint64
from webnn.passes.bounds import Bounds

Variable = Any
"""A value in a MIL program."""

WIDE = frozenset({int64, uint64, uint32})
NARROW = (INTEGERS | NIBBLES) - WIDE - {int32}
HELD_IN = {int4: int8, uint4: uint8} | dict.fromkeys(WIDE, int32)

# The builder keeps its open blocks in global variables.
_BUILDING = threading.Lock()


@functools.cache
def import_coremltools() -> Any:
    """Without its warnings about the frameworks and native libraries that writing a package does not need."""
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return import_optional("coremltools", "Core ML")
    finally:
        logger.setLevel(level)


def at_boundary(dtype: DataType) -> DataType:
    """The type in which a package takes or gives `dtype`."""
    return dtype if dtype.is_float else int32


def held_shape(shape: Shape) -> Shape:
    """A scalar is a vector of one element, since a package's inputs and many operations need an axis."""
    return shape or (1,)


@dataclass(frozen=True)
class Package:
    """What was written. Core ML's names are identifiers, and it has no place for an input that nothing reads."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    origins: Mapping[str, Node]
    """The node that each variable was written for."""


def write_package(
    table: LoweringTable["MilWriter"], graph: Graph, path: Path, metadata: Mapping[str, str] | None = None
) -> Package:
    ct, graph = import_coremltools(), spell_out(graph, table, HELD_IN, NARROW)
    inputs = [value for value in graph.inputs if graph.uses[value]]
    if not inputs:
        raise NotSupportedError("a Core ML model needs an input, and these results follow from constants alone")
    # The converter draws progress bars on stderr, and would keep its own copy of the package until Python exits.
    with _BUILDING, contextlib.redirect_stderr(io.StringIO()), tempfile.TemporaryDirectory() as scratch:
        writer = MilWriter(table)
        names = {value.name: writer.unique(value.name) for value in inputs}
        package = Package(names, {name: writer.unique(name) for name in graph.outputs}, writer.origins)
        # The default passes would narrow floats and indices, and add index guards that differ between opsets.
        model = ct.convert(
            writer.program(Graph(inputs, graph.nodes, graph.outputs), package),
            minimum_deployment_target=writer.opset,
            compute_precision=ct.precision.FLOAT32,
            pass_pipeline=ct.PassPipeline.EMPTY,
            skip_model_load=True,
            package_dir=str(Path(scratch, "converted.mlpackage")),
        )
        renamed = {"webnn.inputs": json.dumps(package.inputs), "webnn.outputs": json.dumps(package.outputs)}
        model.user_defined_metadata.update({**(metadata or {}), **renamed})
        model.save(str(path))
    return package


class MilWriter:
    def __init__(self, table: LoweringTable["MilWriter"]) -> None:
        ct = import_coremltools()
        self._table, self._mil, self.opset = table, ct.converters.mil.mil, ct.target.iOS18
        self._sanitizer = ct.converters.mil.mil.passes.defs.preprocess.NameSanitizer
        self._variables = ChainMap[Value, Variable]()
        self._names: set[str] = set()
        self._node: Node | None = None
        self.origins: dict[str, Node] = {}

    def program(self, graph: Graph, package: Package) -> Any:
        placeholders = {
            package.inputs[value.name]: self._mil.Builder.placeholder(
                held_shape(value.shape), self._mil.types.string_to_builtin(_type_name(at_boundary(value.dtype)))
            )
            for value in graph.inputs
        }
        with self._mil.Function(placeholders, opset_version=self.opset) as function:
            inputs = [self.cast(x, value.dtype) for x, value in zip(function.inputs.values(), graph.inputs)]
            results = zip(self.inline(graph, inputs), graph.outputs.values(), package.outputs.values())
            outputs = [self.op("identity", x=self.cast(x, at_boundary(y.dtype)), name=name) for x, y, name in results]
            function.set_outputs(outputs)
        program = self._mil.Program()
        program.add_function("main", function)
        return program

    def inline(self, graph: Graph, inputs: Sequence[Variable] = ()) -> list[Variable]:
        """Writes the nodes of `graph` into the open block, and gives its outputs. Other blocks cannot see them."""
        outer, self._variables = self._node, self._variables.new_child(dict(zip(graph.inputs, inputs, strict=True)))
        for node in graph.nodes:
            self._node = node
            results = self._table.lower(self, node)
            for value, x in zip(node.outputs, results if isinstance(results, tuple | list) else [results], strict=True):
                self._variables[value] = self.reshape(x, value.shape)
        outputs = [self[value] for value in graph.outputs.values()]
        self._node, self._variables = outer, self._variables.parents
        return outputs

    def __getitem__(self, value: Value) -> Variable:
        if isinstance(value, Constant) and value not in self._variables:
            self._variables[value] = self.constant(value.array)
        return self._variables[value]

    def op(self, kind: str, /, **arguments: Any) -> Variable:
        """A MIL operation. Its arguments are values of the graph, variables or plain data."""
        if "name" not in arguments:
            label = self._node.label if self._node else ""
            arguments["name"] = self.unique(f"{label or kind}_{len(self._names)}")
        given = {key: self[item] if isinstance(item, Value) else item for key, item in arguments.items()}
        result = getattr(self._mil.Builder, kind)(**given)
        for variable in result if isinstance(result, list | tuple) else [result]:
            if kind != "const":  # The builder would compute on with every value that it knows, and fails on some.
                variable._sym_val = None
            if self._node:
                self.origins[variable.name] = self._node
        return result

    def constant(self, array: Array, packed: bool = False) -> Variable:
        """With `packed`, 4-bit elements stay 4-bit, as only compressed weights may."""
        dtype = DataType.of(array.dtype)
        if dtype in WIDE and not (extent := Bounds()(Constant(array))).fits(int32):
            raise NotSupportedError(f"{self._node}: Core ML has no type for a constant that spans {list(extent)}")
        stored = getattr(self._mil.types, f"np_{dtype}_dtype") if packed and dtype in NIBBLES else None
        data = np.ascontiguousarray(array, HELD_IN.get(dtype, dtype).numpy)
        return self.op("const", val=data if stored is None else data.view(stored))

    def cast(self, x: Variable, dtype: DataType) -> Variable:
        name = _type_name(HELD_IN.get(dtype, dtype))
        return x if self._mil.types.builtin_to_string(x.dtype) == name else self.op("cast", x=x, dtype=name)

    def reshape(self, x: Variable, shape: Shape) -> Variable:
        return x if x.shape == held_shape(shape) else self.op("reshape", x=x, shape=list(held_shape(shape)))

    def unique(self, text: str) -> str:
        """An identifier like `text` that the converter will not rename."""
        name: str = self._sanitizer().sanitize_name(re.sub("^(?![a-zA-Z])", "v", text))
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _type_name(dtype: DataType) -> str:
    return "bool" if dtype is boolean else dtype.replace("float", "fp")
