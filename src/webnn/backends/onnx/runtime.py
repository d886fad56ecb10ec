"""Loads graphs into ONNX Runtime, and finds out which provider got each node."""

import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from webnn import ops, stopping
from webnn.backends.lowering import LoweringTable
from webnn.backends.onnx.memory import OrtMemory
from webnn.backends.onnx.optimizer import with_fences
from webnn.backends.onnx.writer import SIZE_NODE, OnnxWriter
from webnn.backends.optional import needing
from webnn.backends.ort_package import import_ort
from webnn.backends.partitioned import Loaded
from webnn.errors import NotSupportedError, OperationError
from webnn.ir import Array, Builder, DataType, Graph, Replay, TensorType
from webnn.ir.types import bfloat16, float32, int4, int8, uint4, uint8
from webnn.passes.placement import Placement

CPU_PROVIDER = "CPUExecutionProvider"

# ONNX Runtime exchanges no NumPy arrays of these types.
_PASSED_AS = {bfloat16: float32, int4: int8, uint4: uint8}
_SETTINGS = {
    "session.record_ep_graph_assignment_info": "1",
    # By default, two fusions of quantised weights give up accuracy that the model has not offered.
    "session.qdq_matmulnbits_accuracy_level": "1",
    "session.x64quantprecision": "1",
}
# Fences keep these from the CPU provider too, but the HTP gets none.
_FAULTY_OPTIMIZERS = (
    "DoubleQDQPairsRemover",  # It makes two roundings one.
    "QDQPropagationTransformer",  # On x86 it leaves int8 nodes that contradict themselves.
    "Pad_Fusion",  # It puts back padding that a table took out.
    "DivMulFusion",  # It turns 1 / a * b into b / a, for integers too.
    "WeightBiasQuantization",  # It rounds float weights and biases that stand between quantised tensors.
)
_FATAL_ONLY = 4


def import_runtime(backend: str, distribution: str = "onnxruntime") -> Any:
    with needing(f"the {backend} back end", distribution):
        return import_ort()


@dataclass(frozen=True)
class OrtRuntime:
    ort: Any
    table: LoweringTable[OnnxWriter]
    provider: str
    configure: Callable[[Any], Sequence[Any] | None]
    """Adds the provider's own settings to the session options, and gives the list of providers if it needs one."""
    threads: int | None
    lock: AbstractContextManager[Any] | None = None
    """For a provider that takes one call at a time."""
    fences: bool = True
    """False for a provider that takes its nodes before they are fused, and needs quantised groups whole."""
    memory: OrtMemory | None = None
    """For a provider whose results can stay on its device."""

    def load(self, graph: Graph) -> Loaded:
        types = [value.dtype for value in (*graph.inputs, *graph.outputs.values())]
        plain = graph if _PASSED_AS.keys().isdisjoint(types) else _with_plain_types(graph)
        writer = OnnxWriter(self.table, with_fences(plain) if self.fences else plain)
        session = self._session(writer)
        if self.provider not in session.get_providers():
            raise NotSupportedError(f"ONNX Runtime could not start {self.provider}; check its driver and libraries")
        inputs, outputs = [value.name for value in graph.inputs], list(graph.outputs)
        run, failures = (
            session.run,
            self._errors("Fail", "InvalidArgument", "RuntimeException", "EPFail", "NotImplemented"),
        )

        def call(arrays: Sequence[Array], run: Callable[..., list[Array]] = run) -> Sequence[Array]:
            feeds = dict(zip(inputs, arrays))
            if self.lock:
                run = functools.partial(_locked, self.lock, run)
            try:
                if (stop := stopping.CURRENT.get()) is None:
                    return run(outputs, feeds)
                options = self.ort.RunOptions()
                options.log_severity_level = _FATAL_ONLY
                with stopping.watching(stop, functools.partial(setattr, options, "terminate", True)):
                    return run(outputs, feeds, options)
            except failures as error:
                raise OperationError(f"{self.table.name} failed: {error}") from None

        def converting_call(arrays: Sequence[Array]) -> Sequence[Array]:
            results = call([array.astype(value.dtype.numpy, copy=False) for array, value in zip(arrays, plain.inputs)])
            return [array.astype(dtype.numpy, copy=False) for array, dtype in zip(results, types[len(inputs) :])]

        moves = list(self._moves(session, writer))
        if plain is not graph:
            return Loaded(converting_call, moves)
        if self.memory is None:
            return Loaded(call, moves)
        return Loaded(call, moves, functools.partial(call, run=functools.partial(self.memory.run, session)))

    def check_device(self) -> None:
        """Raises NotSupportedError unless the provider starts, which it first tries to do for a session."""
        with Builder() as builder:
            graph = builder.finish({"y": ops.neg(builder.input("x", TensorType(float32, (1,))))})
        self.load(graph)

    def _session(self, writer: OnnxWriter) -> Any:
        options = self.ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # Errors come back as exceptions, and placement through explain().
        options.intra_op_num_threads = self.threads or 0
        for name, setting in _SETTINGS.items():
            options.add_session_config_entry(name, setting)
        arguments = {"sess_options": options, "providers": self.configure(options), "enable_fallback": False}
        start = functools.partial(self.ort.InferenceSession, **arguments, disabled_optimizers=_FAULTY_OPTIMIZERS)
        try:
            if not writer.is_large:
                return start(writer.model().SerializeToString())
            folder = tempfile.TemporaryDirectory(prefix="webnn-", ignore_cleanup_errors=True)
            writer.save(path := Path(folder.name, "model.onnx"))
            session = start(path)
            session.weights_folder = folder  # The runtime maps the file, so it must live as long as the session.
        except self._errors("Fail", "EPFail", "NotImplemented", "RuntimeException", "InvalidGraph") as error:
            reason = str(error).strip().splitlines()[0]
            raise NotSupportedError(f"{self.table.name} could not compile the part that holds it ({reason})") from None
        except RuntimeError as error:  # What a provider raises that finds no device or no driver.
            reason = str(error).strip().partition("\n")[0]
            raise NotSupportedError(f"ONNX Runtime could not start {self.provider} ({reason})") from None
        return session

    def _errors(self, *names: str) -> tuple[type[Exception], ...]:
        return tuple(getattr(self.ort.capi.onnxruntime_pybind11_state, name) for name in names)

    def _moves(self, session: Any, writer: OnnxWriter) -> Iterator[Placement]:
        if self.provider == CPU_PROVIDER:
            return
        reported = set()
        for part in session.get_provider_graph_assignment_info():
            for written in part.get_nodes() if part.ep_name != self.provider else ():
                owner = writer.owners.get(written.name)
                # Sizes are always worked out on the CPU.
                is_size = written.name.startswith(SIZE_NODE) or (owner and owner.operator in (ops.dimensions, ops.iota))
                if is_size or owner in reported:
                    continue
                place, reason = f"ONNX Runtime's {part.ep_name}", f"{self.provider} declined its {written.op_type}"
                if owner:
                    reported.add(owner)
                    yield Placement.of(owner, place, reason, moved=True)
                else:
                    yield Placement(written.op_type, written.name, place, reason, moved=True)


def _locked(lock: AbstractContextManager[Any], function: Callable[..., Any], *arguments: Any) -> Any:
    with lock:
        return function(*arguments)


def _with_plain_types(graph: Graph) -> Graph:
    def plain(dtype: DataType) -> DataType:
        return _PASSED_AS.get(dtype, dtype)

    with Builder() as builder:
        given = [builder.input(old.name, TensorType(plain(old.dtype), old.shape)) for old in graph.inputs]
        inputs = [ops.cast(new, old.dtype) if old.dtype in _PASSED_AS else new for old, new in zip(graph.inputs, given)]
        results = [ops.cast(v, plain(v.dtype)) if v.dtype in _PASSED_AS else v for v in Replay().inline(graph, inputs)]
        return builder.finish(dict(zip(graph.outputs, results)))
