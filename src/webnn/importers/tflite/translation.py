"""Converts the operations of subgraphs, and keeps track of what each tensor stands for."""

from __future__ import annotations

import traceback
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from webnn.errors import InvalidModelError, NotSupportedError, OperatorCheckError
from webnn.importers import checks
from webnn.importers.hidden import Hidden
from webnn.importers.limits import STRAY, check_limits, converter_bug
from webnn.importers.ranks import AnyRank, MayBeOne, fork
from webnn.importers.static import NotStatic
from webnn.importers.tflite.file import File, Subgraph, TfliteOperation
from webnn.importers.tflite.node import CONVERTERS, StoredValue, TfliteNode, quantized
from webnn.importers.tflite.operators import called_subgraphs
from webnn.importers.tflite.operators.spectra import TAKE_COMPLEX
from webnn.importers.tflite.tensors import TfliteTensor
from webnn.importers.tflite.variables import Declarations, Variables, widened
from webnn.ir import Array, Builder, Constant, TensorType, Value, dims
from webnn.passes.folding import FOLDING
from webnn.reference import evaluate

_WITHOUT_OUTPUTS = ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "STABLEHLO_COMPOSITE", "WHILE")


class Translator:
    def __init__(self, file: File, variables: Variables) -> None:
        self.file, self.variables = file, variables
        self.handles: list[str] = []
        self.constants: dict[tuple[int, int], Value] = {}

    def unchanged(self, subgraph: int) -> list[bool]:
        called = self.file.subgraph(subgraph)
        outputs = checks.counted(called.outputs, len(called.inputs), "the body's list of outputs")
        return [taken == given for taken, given in zip(called.inputs, outputs)]

    def inline(self, subgraph: int, inputs: Sequence[Value]) -> list[Value]:
        return [item.at_full_rank() if isinstance(item, AnyRank) else item for item in self.enter(subgraph, inputs)]

    def enter(self, subgraph: int, inputs: Sequence[Value], wanted: Sequence[int] = ()) -> list[Value | AnyRank]:
        """Gives the `wanted` tensors, or by default the subgraph's outputs."""
        called = self.file.subgraph(subgraph)
        if len(inputs) != len(called.inputs):
            raise InvalidModelError(
                f"subgraph {subgraph} takes {len(called.inputs)} inputs, but is given {len(inputs)}"
            )
        frame = _Frame(self, subgraph, ChainMap(dict(zip(called.inputs, inputs))))
        return frame.run(range(len(called.operations)), wanted or called.outputs)

    def evaluated(self, subgraph: int) -> dict[str, Array]:
        with Builder(FOLDING) as builder:
            variables = Variables(builder, Declarations(has_variants=False))
            Translator(self.file, variables).inline(subgraph, [])
        values = {name: value.array for name, value in variables.assigned.items() if isinstance(value, Constant)}
        graph = builder.finish({name: value for name, value in variables.assigned.items() if name not in values})
        return values | evaluate(graph, Hidden.of(graph).feeds({}))


@dataclass(frozen=True)
class _Frame:
    """One call of a subgraph. A step is the position of an operation, and a name is the index of a tensor."""

    translator: Translator
    index: int
    values: ChainMap[int, Value | AnyRank]

    @property
    def subgraph(self) -> Subgraph:
        return self.translator.file.subgraph(self.index)

    def reads(self, step: int) -> list[int]:
        return self.subgraph.operations[step].inputs

    def writes(self, step: int) -> list[int]:
        return self.subgraph.operations[step].outputs

    def define(self, name: int, item: Value | AnyRank) -> None:
        self.values[name] = item

    def nested(self) -> _Frame:
        return replace(self, values=self.values.new_child())

    def run(self, steps: Sequence[int], outputs: Sequence[int]) -> list[Value | AnyRank]:
        position = 0
        while position < len(steps):
            try:
                self.convert(steps[position])
                position += 1
            except MayBeOne as question:
                # An operation that may use variables is converted just once, in its turn.
                pure = list(takewhile(self._is_pure, steps[position:]))
                if not pure:
                    self._fix_ranks(steps[position])
                    continue
                later = [name for step in steps[position + len(pure) :] for name in self.reads(step)]
                position += fork(self, question.size, pure, [*later, *outputs])
        return [self.values.get(index) or self._operand(index).value for index in outputs]

    def _is_pure(self, step: int) -> bool:
        operation = self.subgraph.operations[step]
        if operation.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE") or called_subgraphs(operation):
            return False
        tensors = (self.subgraph.tensor(index) for index in (*operation.inputs, *operation.outputs) if index >= 0)
        return not any(tensor.is_variable for tensor in tensors)

    def _fix_ranks(self, step: int) -> None:
        undecided = {name: item for name in self.reads(step) if isinstance(item := self.values.get(name), AnyRank)}
        if not undecided:
            raise NotSupportedError("a variable whose rank depends on data is not supported")
        self.values.update({name: item.at_full_rank() for name, item in undecided.items()})

    def convert(self, step: int) -> None:
        operation = self.subgraph.operations[step]
        results = [self.subgraph.tensor(index) for index in operation.outputs]
        label = (results[0].name if results else "") or f"{operation.kind} {step}"
        where = f"{operation.kind} [{label}]"
        try:
            _check_complex(operation, self.subgraph)
            if not results and operation.kind not in _WITHOUT_OUTPUTS:
                raise InvalidModelError("it has no outputs")
            with Builder.active().labelled(label):
                operands = [None if index < 0 else self._operand(index) for index in operation.inputs]
                converter = CONVERTERS.find(operation.kind)
                assert converter, "a file with unknown operators is refused before it is translated"
                converted = converter(TfliteNode(operation, operands, results, self.translator))
                values = [converted] if isinstance(converted, Value) else converted
                if len(values) != len(results):
                    raise InvalidModelError(f"it has {len(results)} outputs, but must have {len(values)}")
                for index, value, tensor in zip(operation.outputs, values, results):
                    if tensor.is_variable and index not in self.values:
                        self.translator.variables[self._variable(index)] = _stored(value, tensor)
                    else:
                        self.values[index] = _stored(value, tensor)
        except NotStatic as error:
            error.where = error.where or where
            raise
        except NotSupportedError as error:
            raise NotSupportedError(f"{where}: {error}") from error
        except (InvalidModelError, OperatorCheckError) as error:
            raise InvalidModelError(f"{where}: {error}") from error
        except STRAY as error:
            if is_from_flatbuffers(error):
                raise
            raise converter_bug(where, error) from error

    def _operand(self, index: int) -> StoredValue:
        tensor, constants = self.subgraph.tensor(index), self.translator.constants
        if (item := self.values.get(index)) is not None:
            value = item.decided() if isinstance(item, AnyRank) else item
            # Wide integers are quantised only as biases.
            return StoredValue(value, tensor.quantization if value.dtype.bits < 32 else None)
        if tensor.is_variable:
            name = self._variable(index)
            return StoredValue(self.translator.variables[name], tensor.quantization, name)
        if (self.index, index) not in constants:
            if (data := tensor.data) is None:
                raise InvalidModelError(
                    f'the tensor "{tensor.name}" has no data, and no operation before has computed it'
                )
            constants[self.index, index] = Constant(data, tensor.name)
        return StoredValue(constants[self.index, index], tensor.quantization)

    def _variable(self, index: int) -> str:
        """Declares the variable that a tensor is, and gives its name."""
        tensor, variables = self.subgraph.tensor(index), self.translator.variables
        name, type = f"{tensor.name}.{self.index}.{index}", TensorType(tensor.dtype, tensor.shape)
        if variables.declared.has_variants and type.rank:  # Each variant may have its own batch size.
            type = widened(name, type, TensorType(type.dtype, [dims.fresh(), *type.shape[1:]]))
        if (initial := tensor.data) is None:
            zero = tensor.quantization.zero_point.flat[0] if tensor.quantization else 0
            initial = np.broadcast_to(np.array(zero, tensor.dtype.numpy), tensor.shape)
        variables.declare(name, initial, type)
        return name


def is_from_flatbuffers(error: Exception) -> bool:
    """Flatbuffers follow every offset unchecked, and fail in whatever way Python then does."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals["__name__"].partition(".")[0] == "flatbuffers" for frame, _ in frames)


def _check_complex(operation: TfliteOperation, subgraph: Subgraph) -> None:
    tensors = (subgraph.tensor(index) for index in (*operation.inputs, *operation.outputs) if index >= 0)
    if operation.kind not in TAKE_COMPLEX and any(tensor.is_complex for tensor in tensors):
        raise NotSupportedError("complex numbers are not supported here")


def _stored(value: Value, tensor: TfliteTensor) -> Value:
    check_limits(value)
    if value.dtype.is_float and (quantization := tensor.quantization):
        value = quantized(value, quantization)
    if value.dtype != tensor.dtype:
        raise InvalidModelError(f'it computes {value.dtype}, but its output "{tensor.name}" is {tensor.dtype}')
    return value
