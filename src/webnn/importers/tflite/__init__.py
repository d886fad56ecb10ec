"""Reads TensorFlow Lite files."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from webnn.errors import InvalidModelError, NotSupportedError, OperatorCheckError
from webnn.importers.limits import STRAY, converter_bug, expanded_length
from webnn.importers.model import ImportedModel, NeedsInputs, unknown_output
from webnn.importers.ranks import as_outputs
from webnn.importers.selection import Needs, Selector
from webnn.importers.tflite import operators
from webnn.importers.tflite.file import File, Subgraph
from webnn.importers.tflite.node import CONVERTERS
from webnn.importers.tflite.tensors import TfliteTensor
from webnn.importers.tflite.translation import Translator, is_from_flatbuffers
from webnn.importers.tflite.variables import Declarations, Variables
from webnn.importers.variants import Specializer, Unbound, tracing
from webnn.ir import Array, Dim, Graph, Signature, TensorType, checkpoint, dims


def read(
    file_name: str, content: Array, sizes: Mapping[str, int] | None = None, extra_outputs: Sequence[str] = ()
) -> ImportedModel:
    """Reads the model's default signature. `sizes` pins dimensions, which are named INPUT.AXIS."""
    with _blaming_the_file(file_name):
        file = File(content)
        entry = file.entry_point()
        _check_supported(file, entry.subgraph)
        main = file.subgraph(entry.subgraph)
        if any(main.tensor(index).is_complex for index in (*main.inputs, *main.outputs)):
            raise NotSupportedError("complex numbers are supported only inside a model, not as inputs or outputs")
        names = _distinct(entry.input_names.get(index) or main.tensor(index).name or "input" for index in main.inputs)
        types = {name: _declared_type(name, main.tensor(index), sizes or {}) for name, index in zip(names, main.inputs)}
        known = [f"{name}.{axis}" for name, i in zip(names, main.inputs) for axis in _free_axes(main.tensor(i))]
        outputs = entry.output_names or [(index, main.tensor(index).name or "output") for index in main.outputs]
        places = {index: place for place, index in reversed(list(enumerate(main.outputs)))}
        outputs = sorted(outputs, key=lambda output: places[output[0]])
        results = dict(zip(_distinct(name for _, name in outputs), (index for index, _ in outputs)))
        inner = _results_by_name(main) if extra_outputs else {}
        results |= {name: inner[name] for name in extra_outputs if name in inner and name not in results}
        metadata = file.metadata() | _quantization_notes([*zip(names, main.inputs), *results.items()], main)
    if absent := [name for name in extra_outputs if name not in results]:
        raise unknown_output(absent[0], list(inner), list(results))
    if unknown := [name for name in sizes or {} if name not in known]:
        raise TypeError(f'the model has no dimension named "{unknown[0]}"; it has {", ".join(known) or "none"}')
    variants = _TfliteVariants(file_name, file, entry.subgraph, results, Selector(types, frozenset()))
    try:
        return ImportedModel(checkpoint(variants.build(types, {}, Needs()), "import"), metadata=metadata)
    except Unbound as unbound:
        variants.need(unbound.needs)
        with _blaming_the_file(file_name):
            hints = {name: _declared_type(name, main.tensor(index), {}) for name, index in results.items()}
        raise NeedsInputs(str(unbound), variants, Signature(types, hints), metadata, frozenset()) from None


class _TfliteVariants(Specializer):
    def __init__(self, file_name: str, file: File, main: int, outputs: Mapping[str, int], selector: Selector) -> None:
        super().__init__(selector)
        self.file_name, self.file, self.main, self.outputs = file_name, file, main, outputs

    def build(self, types: Mapping[str, TensorType], values: Mapping[str, Array], needs: Needs) -> Graph:
        declared, graph = Declarations(has_variants=needs != Needs()), None
        while graph is None:
            with _blaming_the_file(self.file_name), tracing(types, values, needs) as (builder, inputs):
                variables = Variables(builder, declared)
                wanted = list(self.outputs.values())
                results = Translator(self.file, variables).enter(self.main, list(inputs.values()), wanted)
                graph = variables.finish(as_outputs(dict(zip(self.outputs, results))))
        return graph


@contextmanager
def _blaming_the_file(name: str) -> Iterator[None]:
    try:
        yield
    except (InvalidModelError, struct.error, *STRAY) as error:
        if isinstance(error, InvalidModelError | OperatorCheckError):
            cause = str(error)
        elif is_from_flatbuffers(error):
            cause = f"an offset leads outside the file, which is cut short or damaged ({error})"
        else:
            raise converter_bug(name, error) from error
        raise InvalidModelError(f"{name} is not a valid TensorFlow Lite model: {cause}") from error


def _results_by_name(subgraph: Subgraph) -> dict[str, int]:
    tensors = {index: subgraph.tensor(index) for operation in subgraph.operations for index in operation.outputs}
    return {tensor.name: index for index, tensor in tensors.items() if not tensor.is_complex}


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for position, name in enumerate(names):
        while name in taken:
            name = f"{name}_{position}"
        taken[name] = None
    return list(taken)


def _free_axes(tensor: TfliteTensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape_signature) if size < 0]


def _declared_type(name: str, tensor: TfliteTensor, sizes: Mapping[str, int]) -> TensorType:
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
        missing.update(operation.kind for operation in operations if not CONVERTERS.find(operation.kind))
        return len(operations), [callee for each in operations for callee in operators.called_subgraphs(each)]

    expanded_length(main, contents)
    if missing:
        listed = ", ".join(kind if count == 1 else f"{kind} ({count} times)" for kind, count in sorted(missing.items()))
        raise NotSupportedError(
            f"the model uses TensorFlow Lite operators that are not supported: {listed}; "
            "convert it without them, or export it to ONNX"
        )
