"""Reads TensorFlow Lite files."""

from __future__ import annotations

import struct
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from webnn.errors import InvalidModelError, NotSupportedError, OperatorCheckError
from webnn.importers import checks
from webnn.importers.limits import STRAY, check_limits, converter_bug, expanded_length
from webnn.importers.model import ImportedModel
from webnn.importers.tflite import operators
from webnn.importers.tflite.file import File, Operation, Subgraph
from webnn.importers.tflite.node import CONVERTERS, Operand, TfliteNode, quantized
from webnn.importers.tflite.operators.spectra import TAKE_COMPLEX
from webnn.importers.tflite.tensors import Tensor
from webnn.ir import Array, Builder, Constant, Dim, TensorType, Value, checkpoint, dims
from webnn.passes.folding import FOLDING


def read(file_name: str, content: Array, sizes: Mapping[str, int] | None = None) -> ImportedModel:
    """Reads the model's default signature. `sizes` pins dimensions, which are named INPUT.AXIS."""
    with _blaming_the_file(file_name):
        file = File(content)
        entry = file.entry_point()
        _check_supported(file, entry.subgraph)
        main = file.subgraph(entry.subgraph)
        if any(main.tensor(index).is_complex for index in (*main.inputs, *main.outputs)):
            raise NotSupportedError("complex numbers are supported only inside a model, not as inputs or outputs")
        names = _distinct(entry.input_names.get(index) or main.tensor(index).name or "input" for index in main.inputs)
        types = {name: _input_type(name, main.tensor(index), sizes or {}) for name, index in zip(names, main.inputs)}
        known = [f"{name}.{axis}" for name, i in zip(names, main.inputs) for axis in _free_axes(main.tensor(i))]
        with Builder(FOLDING) as builder:
            inputs = [builder.input(name, type) for name, type in types.items()]
            results = dict(zip(main.outputs, _Translator(file).inline(entry.subgraph, inputs)))
        outputs = entry.output_names or [(index, main.tensor(index).name or "output") for index in main.outputs]
        places = {index: place for place, index in reversed(list(enumerate(main.outputs)))}
        outputs = sorted(outputs, key=lambda output: places[output[0]])
        graph = builder.finish(dict(zip(_distinct(name for _, name in outputs), (results[i] for i, _ in outputs))))
        metadata = file.metadata() | _quantization_notes(zip(names, main.inputs), main)
        metadata |= _quantization_notes(zip(graph.outputs, (index for index, _ in outputs)), main)
    if unknown := [name for name in sizes or {} if name not in known]:
        raise TypeError(f'the model has no dimension named "{unknown[0]}"; it has {", ".join(known) or "none"}')
    return ImportedModel(checkpoint(graph, "import"), metadata=metadata)


@contextmanager
def _blaming_the_file(name: str) -> Iterator[None]:
    try:
        yield
    except (InvalidModelError, struct.error, *STRAY) as error:
        if isinstance(error, InvalidModelError | OperatorCheckError):
            cause = str(error)
        elif _is_from_flatbuffers(error):
            cause = f"an offset leads outside the file, which is cut short or damaged ({error})"
        else:
            raise converter_bug(name, error) from error
        raise InvalidModelError(f"{name} is not a valid TensorFlow Lite model: {cause}") from error


def _is_from_flatbuffers(error: Exception) -> bool:
    """Flatbuffers follow every offset unchecked, and fail in whatever way Python then does."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals["__name__"].partition(".")[0] == "flatbuffers" for frame, _ in frames)


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for position, name in enumerate(names):
        while name in taken:
            name = f"{name}_{position}"
        taken[name] = None
    return list(taken)


def _free_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape_signature) if size < 0]


def _input_type(name: str, tensor: Tensor, sizes: Mapping[str, int]) -> TensorType:
    shape: list[Dim] = list(tensor.shape)
    for axis in _free_axes(tensor):
        shape[axis] = sizes.get(f"{name}.{axis}", dims.named(f"{name}.{axis}"))
    return TensorType(tensor.dtype, shape)


def _quantization_notes(boundary: Iterable[tuple[str, int]], subgraph: Subgraph) -> dict[str, str]:
    """A caller needs these to make sense of integer inputs and outputs."""
    notes = {}
    for name, index in boundary:
        if (quantization := subgraph.tensor(index).quantization) and quantization.scale.size == 1:
            notes[f"{name}.scale"] = str(quantization.scale[0])
            notes[f"{name}.zero_point"] = str(quantization.zero_point[0])
    return notes


def _check_supported(file: File, main: int) -> None:
    """Names all unsupported operators at once, and refuses calls that would not end."""
    missing: Counter[str] = Counter()

    def contents(index: int) -> tuple[int, list[int]]:
        operations = file.subgraph(index).operations
        missing.update(operation.kind for operation in operations if operation.kind not in CONVERTERS)
        return len(operations), [callee for each in operations for callee in operators.called_subgraphs(each)]

    expanded_length(main, contents)
    if missing:
        listed = ", ".join(kind if count == 1 else f"{kind} ({count} times)" for kind, count in sorted(missing.items()))
        raise NotSupportedError(
            f"the model uses TensorFlow Lite operators that are not supported: {listed}; "
            "convert it without them, or export it to ONNX"
        )


class _Translator:
    def __init__(self, file: File) -> None:
        self.file = file
        self.constants: dict[tuple[Subgraph, int], Value] = {}

    def unchanged(self, subgraph: int) -> list[bool]:
        called = self.file.subgraph(subgraph)
        outputs = checks.counted(called.outputs, len(called.inputs), "the body's list of outputs")
        return [taken == given for taken, given in zip(called.inputs, outputs)]

    def inline(self, subgraph: int, inputs: Sequence[Value]) -> list[Value]:
        called = self.file.subgraph(subgraph)
        if len(inputs) != len(called.inputs):
            raise InvalidModelError(
                f"subgraph {subgraph} takes {len(called.inputs)} inputs, but is given {len(inputs)}"
            )
        values = dict(zip(called.inputs, inputs))
        for position, operation in enumerate(called.operations):
            results = [called.tensor(index) for index in operation.outputs]
            label = (results[0].name if results else "") or f"{operation.kind} {position}"
            try:
                _check_complex(operation, called)
                with Builder.active().labelled(label):
                    operands = [
                        None if index < 0 else self._operand(called, index, values) for index in operation.inputs
                    ]
                    values.update(zip(operation.outputs, self._convert(operation, operands, results)))
            except NotSupportedError as error:
                raise NotSupportedError(f"{operation.kind} [{label}]: {error}") from error
            except (InvalidModelError, OperatorCheckError) as error:
                raise InvalidModelError(f"{operation.kind} [{label}]: {error}") from error
            except (struct.error, *STRAY) as error:
                if _is_from_flatbuffers(error):
                    raise
                raise converter_bug(f"{operation.kind} [{label}]", error) from error
        return [self._operand(called, index, values).value for index in called.outputs]

    def _convert(self, operation: Operation, operands: list[Operand | None], results: list[Tensor]) -> list[Value]:
        if not results:
            raise InvalidModelError("it has no outputs")
        converted = CONVERTERS[operation.kind](TfliteNode(operation, operands, results, self))
        values = [converted] if isinstance(converted, Value) else converted
        if len(values) != len(results):
            raise InvalidModelError(f"it has {len(results)} outputs, but must have {len(values)}")
        return [_stored(value, tensor) for value, tensor in zip(values, results)]

    def _operand(self, subgraph: Subgraph, index: int, values: Mapping[int, Value]) -> Operand:
        tensor = subgraph.tensor(index)
        if index not in values and (subgraph, index) not in self.constants:
            self.constants[subgraph, index] = _initial_value(tensor)
        value = values.get(index) or self.constants[subgraph, index]
        is_level = value.dtype.bits < 32 or index not in values  # Wide integers are quantised only as biases.
        return Operand(value, tensor.quantization if is_level else None)


def _check_complex(operation: Operation, subgraph: Subgraph) -> None:
    tensors = (subgraph.tensor(index) for index in (*operation.inputs, *operation.outputs) if index >= 0)
    if operation.kind not in TAKE_COMPLEX and any(tensor.is_complex for tensor in tensors):
        raise NotSupportedError("complex numbers are not supported here")


def _initial_value(tensor: Tensor) -> Value:
    if (data := tensor.data) is not None:
        return Constant(data, tensor.name)
    if not tensor.is_variable:
        raise InvalidModelError(f'the tensor "{tensor.name}" has no data, and no operation before has computed it')
    zero = Constant.of(tensor.quantization.zero_point.item() if tensor.quantization else 0, tensor.dtype)
    return Constant(np.broadcast_to(zero.array, tensor.shape), tensor.name)


def _stored(value: Value, tensor: Tensor) -> Value:
    check_limits(value)
    if value.dtype.is_float and (quantization := tensor.quantization):
        value = quantized(value, quantization)
    if value.dtype != tensor.dtype:
        raise InvalidModelError(f'it computes {value.dtype}, but its output "{tensor.name}" is {tensor.dtype}')
    return value
