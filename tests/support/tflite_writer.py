"""Writes small TensorFlow Lite files, and runs them on LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import ml_dtypes
import numpy as np
import tflite


@dataclass(eq=False)
class Tensor:
    """An input if it has a `feed`, a constant if it has `data`, and else a result or a variable."""

    dtype: object = np.float32
    shape: tuple = ()
    data: np.ndarray | None = None
    feed: np.ndarray | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    name: str = ""
    fields: dict = field(default_factory=dict)


def fed(array, dtype=None, **more):
    array = _array(array, dtype)
    return Tensor(array.dtype, array.shape, feed=array, **more)


def fixed(array, dtype=None, **more):
    array = _array(array, dtype)
    return Tensor(array.dtype, array.shape, data=array, **more)


def _array(array, dtype):
    if dtype or isinstance(array, np.ndarray):
        return np.asarray(array, dtype)
    return np.asarray(array, {"i": np.int32, "f": np.float32, "b": bool}[np.asarray(array).dtype.kind])


@dataclass
class Op:
    """`options` is the name of a table and its fields, or a custom operator's bytes. Plain inputs become constants."""

    kind: str
    inputs: list
    outputs: list
    options: tuple | bytes | None = None
    intermediates: tuple = ()

    def __post_init__(self):
        self.inputs = [item if isinstance(item, Tensor | None) else fixed(item) for item in self.inputs]


@dataclass
class Subgraph:
    operations: list
    inputs: list | None = None
    outputs: list | None = None

    def __post_init__(self):
        used = [tensor for op in self.operations for tensor in (*op.inputs, *op.outputs, *op.intermediates) if tensor]
        self.tensors = list(dict.fromkeys([*(self.inputs or []), *used, *(self.outputs or [])]))
        if self.inputs is None:
            self.inputs = [tensor for tensor in self.tensors if tensor.feed is not None]
        self.outputs = self.outputs or self.operations[-1].outputs

    def places(self, tensors):
        return np.array([self.tensors.index(tensor) if tensor else -1 for tensor in tensors], np.int32)


def _pack(builder, item):
    """A (name, fields) pair is a table, and a list is a vector of tables."""
    if isinstance(item, tuple):
        name, fields = item
        packed = {key: _pack(builder, value) for key, value in fields.items() if value is not None}
        getattr(tflite, f"{name}Start")(builder)
        for key, value in packed.items():
            getattr(tflite, f"{name}Add{key}")(builder, value)
        return getattr(tflite, f"{name}End")(builder)
    if isinstance(item, list):
        offsets = [_pack(builder, entry) for entry in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if isinstance(item, np.ndarray):
        builder.Prep(16, item.nbytes)
        return builder.CreateNumpyVector(item)
    return builder.CreateString(item) if isinstance(item, str) else item


def _bytes_of(array):
    flat = array.ravel().view(np.uint8)
    return flat[::2] & 15 | flat[1::2] << 4 if array.dtype == ml_dtypes.int4 else flat


def write(*subgraphs, signatures=None):
    """`signatures` maps a key to the index of a subgraph, the names of its inputs, and those of its outputs."""
    kinds = list(dict.fromkeys(op.kind for subgraph in subgraphs for op in subgraph.operations))
    buffers = [("Buffer", {})]

    def tensor(entry, position):
        fields = {"Name": entry.name or f"t{position}", "Shape": np.array(entry.shape, np.int32)}
        fields["Type"] = getattr(tflite.TensorType, np.dtype(entry.dtype).name.upper())
        if entry.data is not None:
            fields["Buffer"] = len(buffers)
            buffers.append(("Buffer", {"Data": _bytes_of(entry.data)}))
        if entry.scale is not None:
            scale = np.array(entry.scale, np.float32, ndmin=1)
            levels = {"Scale": scale, "ZeroPoint": np.full(scale.shape, entry.zero, np.int64)}
            fields["Quantization"] = "QuantizationParameters", {**levels, "QuantizedDimension": entry.axis}
        return "Tensor", fields | entry.fields

    def operation(op, subgraph):
        fields = {"Inputs": subgraph.places(op.inputs), "Outputs": subgraph.places(op.outputs)}
        if op.intermediates:
            fields["Intermediates"] = subgraph.places(op.intermediates)
        if isinstance(op.options, bytes):
            fields["CustomOptions"] = np.frombuffer(op.options, np.uint8)
        elif op.options:
            name = f"{op.options[0]}Options"
            union = "BuiltinOptions" if hasattr(tflite.BuiltinOptions, name) else "BuiltinOptions2"
            fields |= {f"{union}Type": getattr(getattr(tflite, union), name), union: (name, op.options[1])}
        return "Operator", {"OpcodeIndex": kinds.index(op.kind), **fields}

    def operator_code(kind):
        code = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
        custom = kind if code == tflite.BuiltinOperator.CUSTOM else None
        fields = {"BuiltinCode": code, "DeprecatedBuiltinCode": min(code, 127), "CustomCode": custom}
        return "OperatorCode", fields | {"Version": 2 if kind == "BROADCAST_TO" else 1}

    def graph(subgraph):
        tensors = [tensor(entry, position) for position, entry in enumerate(subgraph.tensors)]
        boundary = {"Inputs": subgraph.places(subgraph.inputs), "Outputs": subgraph.places(subgraph.outputs)}
        operations = [operation(op, subgraph) for op in subgraph.operations]
        return "SubGraph", {"Tensors": tensors, "Operators": operations, **boundary}

    def signature(key, index, input_names, output_names):
        def entries(names, tensors):
            places = subgraphs[index].places(tensors).tolist()
            return [("TensorMap", {"Name": name, "TensorIndex": place}) for name, place in sorted(zip(names, places))]

        sides = {"Inputs": entries(input_names, subgraphs[index].inputs)}
        sides["Outputs"] = entries(output_names, subgraphs[index].outputs)
        return "SignatureDef", {"SignatureKey": key, "SubgraphIndex": index, **sides}

    fields = {"Version": 3, "OperatorCodes": list(map(operator_code, kinds)), "Subgraphs": list(map(graph, subgraphs))}
    fields |= {"Buffers": buffers, "SignatureDefs": [signature(key, *s) for key, s in (signatures or {}).items()]}
    builder = flatbuffers.Builder()
    builder.Finish(_pack(builder, ("Model", fields)), b"TFL3")
    return bytes(builder.Output())


def run_on_litert(content, arrays, xnnpack=False):
    """The outputs, in order, for inputs in order."""
    return stream_on_litert(content, [arrays], xnnpack)[0]


def stream_on_litert(content, runs, xnnpack=False):
    """The same for several runs of one interpreter, whose inputs keep their shapes."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    places = [tensor["index"] for tensor in interpreter.get_input_details()]
    for place, array in zip(places, runs[0], strict=True):
        interpreter.resize_tensor_input(place, array.shape)
    interpreter.allocate_tensors()
    results = []
    for arrays in runs:
        for place, array in zip(places, arrays):
            interpreter.set_tensor(place, array)
        interpreter.invoke()
        results.append([interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()])
    return results
