"""Compiles and runs StableHLO with the XLA inside JAX. Only this module uses JAX, and `jax.extend` is not stable."""

import functools
import importlib
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from webnn.backends.lowering import LoweringTable
from webnn.backends.optional import import_optional
from webnn.backends.partitioned import Loaded
from webnn.backends.stablehlo.simplifier import with_fences
from webnn.backends.stablehlo.writer import HELD_IN, StableHloWriter, held
from webnn.errors import NotSupportedError, OperationError
from webnn.ir import Array, DataType, Graph, Value

# A larger constant is a parameter, which XLA neither parses nor copies into each program.
_LARGEST_INLINE = 256

_FLAGS = {"xla_allow_excess_precision": False}
"""By default XLA drops a cast to a narrow float that is followed by one back."""


@functools.cache
def _module_call() -> Any:
    """A JAX primitive that calls `main` in the StableHLO module `text`."""
    core, mlir, ir, func = (
        importlib.import_module(f"jax.{name}")
        for name in ("extend.core", "interpreters.mlir", "extend.mlir.ir", "extend.mlir.dialects.func")
    )

    def lower(context: Any, *operands: Any, text: str, results: Any) -> Any:
        outer = context.module_context
        name = mlir.merge_mlir_modules(outer.module, "webnn", ir.Module.parse(text), outer.symbol_table)
        return func.CallOp(outer.symbol_table[name], list(operands)).results

    primitive = core.Primitive("webnn")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *operands, text, results: results)
    mlir.register_lowering(primitive, lower)
    return primitive


class XlaRuntime:
    def __init__(self, table: LoweringTable[StableHloWriter], platform: str) -> None:
        self._table = table
        self._jax = import_optional("jax", "the xla back end")
        backends = import_optional("jax.extend.backend", "the xla back end", "--upgrade jax")
        try:
            self._device = backends.get_backend(platform).local_devices()[0]
        except RuntimeError as error:
            advice = 'for an NVIDIA GPU, run: pip install "jax[cuda13]"'
            raise NotSupportedError(f"the xla back end finds no {platform.upper()} ({error}); {advice}") from error
        self._weights: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()

    def to_device(self, array: Array) -> Any:
        """`array` must never change, since the CPU device may share its memory. A 4-bit array stays on the host."""
        if DataType.of(array.dtype) in HELD_IN:
            return array
        with self._jax.enable_x64(True):
            return self._jax.device_put(array, self._device)

    def load(self, graph: Graph) -> Loaded:
        writer = StableHloWriter(self._table, with_fences(graph, excess_precision=False), _LARGEST_INLINE)
        weights = [self._weight(array) for array in writer.weights.values()]
        failure, wide_types = self._jax.errors.JaxRuntimeError, self._jax.enable_x64
        try:
            with wide_types(True):
                program = self._compile("".join(writer.lines()), graph, weights)
        except failure as error:
            raise NotSupportedError(f"XLA cannot compile it: {error}") from error
        takes_nibbles = any(value.dtype in HELD_IN for value in graph.inputs)
        dtypes = [value.dtype for value in graph.outputs.values()]

        def execute(arrays: Sequence[Any]) -> Any:
            with wide_types(True):
                return program(*(map(held, arrays) if takes_nibbles else arrays), *weights)

        def call(arrays: Sequence[Array]) -> list[Array]:
            try:
                return [np.array(result, dtype.numpy) for result, dtype in zip(execute(arrays), dtypes)]
            except failure as error:
                raise OperationError(f"XLA failed: {error}") from error

        def call_on_device(arrays: Sequence[Any]) -> list[Any]:
            try:
                return [
                    np.array(x, dtype.numpy) if dtype in HELD_IN else x for x, dtype in zip(execute(arrays), dtypes)
                ]
            except failure as error:
                raise OperationError(f"XLA failed: {error}") from error

        return Loaded(call, call_on_device=call_on_device)

    def _compile(self, text: str, graph: Graph, weights: Sequence[Any]) -> Any:
        """Through `jit`, whose call takes host arrays to the device and runs the program in one native step."""
        jax, sharding = self._jax, self._jax.sharding.SingleDeviceSharding(self._device)

        def described(values: Iterable[Value]) -> tuple[Any, ...]:
            return tuple(jax.core.ShapedArray(v.shape, HELD_IN.get(v.dtype, v.dtype).numpy) for v in values)

        call = functools.partial(_module_call().bind, text=text, results=described(graph.outputs.values()))
        jitted = jax.jit(call, in_shardings=sharding, out_shardings=sharding)
        return jitted.lower(*described(graph.inputs), *weights).compile(_FLAGS)

    def _weight(self, array: Array) -> Any:
        """The programs for different sizes fold their constants apart, so weights are shared by content."""
        array = np.ascontiguousarray(held(array))
        key = array.dtype, array.shape, xxhash.xxh3_128_digest(array.view(np.uint8).data)
        if (weight := self._weights.get(key)) is None:
            weight = self._weights[key] = self.to_device(array)
        return weight
