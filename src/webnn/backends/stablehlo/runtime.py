"""Compiles and runs StableHLO with the XLA inside JAX. Only this module uses JAX, and `jax.extend` is not stable."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from webnn.backends.lowering import LoweringTable
from webnn.backends.optional import import_optional
from webnn.backends.partitioned import Loaded
from webnn.backends.stablehlo.writer import HELD_IN, StableHloWriter, held
from webnn.errors import NotSupportedError, OperationError
from webnn.ir import Array, DataType, Graph

# A larger constant is a parameter, which XLA neither parses nor copies into each program.
_LARGEST_INLINE = 256

_FLAGS = {"xla_allow_excess_precision": False}
"""By default XLA drops a cast to a narrow float that is followed by one back."""


class Runtime:
    def __init__(self, table: LoweringTable[StableHloWriter], platform: str) -> None:
        self._table = table
        self._jax = import_optional("jax", "the xla back end")
        self._extension = import_optional("jax.extend.backend", "the xla back end", "--upgrade jax")
        try:
            self._client = self._extension.get_backend(platform)
        except RuntimeError as error:
            advice = 'for an NVIDIA GPU, run: pip install "jax[cuda13]"'
            raise NotSupportedError(f"the xla back end finds no {platform.upper()} ({error}); {advice}") from error
        self._device = self._client.local_devices()[0]
        # A compiled identity takes all its arguments to the device at once, several times faster than `device_put`.
        sharding = self._jax.sharding.SingleDeviceSharding(self._device)
        self._transfer = self._jax.jit(lambda *arrays: arrays, in_shardings=sharding, out_shardings=sharding)
        self._weights: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()

    def to_device(self, array: Array) -> Any:
        """`array` must never change, since the CPU device may share its memory. A 4-bit array stays on the host."""
        if DataType.of(array.dtype) in HELD_IN:
            return array
        with self._jax.enable_x64(True):
            return self._jax.device_put(array, self._device)

    def load(self, graph: Graph) -> Loaded:
        writer = StableHloWriter(self._table, graph, _LARGEST_INLINE)
        options = self._extension.get_compile_options(1, 1, env_options_overrides=dict(_FLAGS))
        failure, wide_types, transfer = self._jax.errors.JaxRuntimeError, self._jax.enable_x64, self._transfer
        try:
            program = self._client.compile_and_load("".join(writer.lines()), [self._device], options)
        except failure as error:
            raise NotSupportedError(f"XLA cannot compile it: {error}") from error
        weights = [self._weight(array) for array in writer.weights.values()]
        takes_nibbles = any(value.dtype in HELD_IN for value in graph.inputs)
        dtypes = [value.dtype for value in graph.outputs.values()]

        def execute(arrays: Sequence[Any]) -> list[Any]:
            if any(isinstance(array, np.ndarray | np.generic) for array in arrays):
                with wide_types(True):
                    arrays = transfer(*(map(held, arrays) if takes_nibbles else arrays))
            results: list[Any] = program.execute([*arrays, *weights])
            return results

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

    def _weight(self, array: Array) -> Any:
        """The programs for different sizes fold their constants apart, so weights are shared by content."""
        array = np.ascontiguousarray(held(array))
        key = array.dtype, array.shape, xxhash.xxh3_128_digest(array.view(np.uint8).data)
        if (weight := self._weights.get(key)) is None:
            weight = self._weights[key] = self.to_device(array)
        return weight
