"""Contexts: a back end, its options, and the graphs and tensors that live on it."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Literal, get_type_hints
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from webnn import backends, stopping
from webnn.api import data
from webnn.api.arguments import convert
from webnn.api.descriptor import DEFAULT_TYPE, Descriptor, as_tensor_type
from webnn.api.resource import BuiltGraph, Resource
from webnn.api.tensor import MLTensor
from webnn.backends import BackendName, Executable, Options
from webnn.backends.base import Caching, DeviceMemory
from webnn.errors import InvalidStateError, within_resources
from webnn.ir import Array, DataType, Graph, TensorType
from webnn.options import MAX_THREADS, Precision

PowerPreference = Literal["default", "high-performance", "low-power"]


def create_context(
    backend: BackendName | None = None,
    *,
    device: Literal["cpu", "gpu", "npu"] | None = None,
    threads: int | None = None,
    fallback: bool = True,
    precision: Precision = "model",
    instruction_set: str | None = None,
    cache_in_place: bool = False,
    power_preference: PowerPreference = "default",
    accelerated: bool = True,
) -> MLContext:
    """Make a context that compiles graphs with `backend`.

    Args:
        backend: By default "cpu", or with `device="gpu"` the best one that has a GPU. `MLContext.backend` tells which.
        device: Which device to use, where the back end has several.
        threads: How many threads the CPU may use; by default, one a core.
        fallback: Whether nodes that the back end cannot run may move to the CPU. If not, building raises.
        precision: "bfloat16" or "int16" allows matrix products to round their operands to that type.
        instruction_set: Holds CPU code to one that `webnn run --help` lists; by default, the processor's best.
        cache_in_place: Lets the CPU grow a key/value cache where it lies. Those outputs become read-only views.
        power_preference: WebNN's hint. It is recorded, and changes nothing: `backend` and `device` are explicit.
        accelerated: False asks for the CPU device, as `device="cpu"` does.
    """
    given = dict(locals())
    annotations = get_type_hints(create_context)
    checked = {name: convert(item, annotations[name], name) for name, item in given.items()}
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise TypeError(f"threads is {threads}, but must be at least 1 and at most {MAX_THREADS}")
    if not accelerated and device not in (None, "cpu"):
        raise TypeError(f'accelerated=False asks for the CPU, but device is "{device}"')
    checked["device"] = device if accelerated else "cpu"
    options = Options(**{field.name: checked[field.name] for field in fields(Options)})
    if backend is None and device == "gpu":
        from webnn.backends.choosing import backend_with_gpu  # It loads every operator.

        backend = backend_with_gpu(options)
        logging.getLogger("webnn").info("using the %s back end, which has a GPU", backend)
    return MLContext(backend or "cpu", options, power_preference)


class ML:
    """WebNN's entry point, which a browser offers as `navigator.ml`."""

    create_context = staticmethod(create_context)


@dataclass(frozen=True)
class MLContextLostInfo:
    message: str


class MLContext(Resource):
    """Compiles and runs graphs on one back end. `create_context` makes one."""

    def __init__(self, backend: BackendName, options: Options, power_preference: PowerPreference) -> None:
        self._name, self._options, self._power_preference = backend, options, power_preference
        self._backend = backends.create(backend, options)
        self._memory = self._backend if isinstance(self._backend, DeviceMemory) else None
        self._cache = self._backend if isinstance(self._backend, Caching) else None
        self._resources: WeakSet[Resource] = WeakSet()
        self._lost: MLContextLostInfo | None = None

    @property
    def backend(self) -> BackendName:
        return self._name

    @property
    def options(self) -> Options:
        return self._options

    @property
    def power_preference(self) -> PowerPreference:
        return self._power_preference

    @property
    def accelerated(self) -> bool:
        """Whether graphs are handed to a GPU or an NPU, or to a framework that may choose one."""
        device = self._options.device
        return device != "cpu" if device else self._name in ("directml", "qnn", "webgpu", "coreml")

    @property
    def lost(self) -> MLContextLostInfo | None:
        """Why the context can no longer be used, or None while it can."""
        return self._lost

    def op_support_limits(self) -> dict[str, Any]:
        """The data types and ranks that the builder accepts for each operand of each operator.

        With `fallback=False`, they narrow to what the back end can take.
        """
        from webnn.api.limits import support_limits  # It loads every operator, which a warm start does not need.

        if self._options.fallback or self._name not in backends.TABLES:
            return support_limits()
        return support_limits(backends.lowering_table(self._name).operand_limits)

    def compute(
        self, graph: BuiltGraph, inputs: Mapping[str, ArrayLike], *, timeout: float | None = None
    ) -> dict[str, Array]:
        """Run `graph` on NumPy arrays or DLPack objects, which are never changed, and give new arrays.

        A run that is still going after `timeout` seconds is stopped, with a `TimeoutError`.
        """
        if timeout is not None:
            return stopping.Stop(timeout).run(partial(self.compute, graph, inputs))
        if not isinstance(graph, BuiltGraph) or graph.context is not self:
            self._check_graph(graph)
        return graph._run(inputs)

    async def compute_async(
        self, graph: BuiltGraph, inputs: Mapping[str, ArrayLike], *, timeout: float | None = None
    ) -> dict[str, Array]:
        """Like `compute`, on another thread. Cancelling the task stops the run."""
        return await stopping.run_async(partial(self.compute, graph, inputs), timeout)

    def dispatch(self, graph: BuiltGraph, inputs: Mapping[str, MLTensor], outputs: Mapping[str, MLTensor]) -> None:
        """Run `graph` from tensors to tensors. If it fails, the outputs keep their contents."""
        self._check_graph(graph)
        executable = graph.executable
        feeds = self._bound(inputs, graph.signature.inputs, "input")
        targets = self._bound(outputs, graph.signature.outputs, "output")
        if len({*inputs.values(), *outputs.values()}) < len(inputs) + len(outputs):
            raise TypeError("a tensor may appear only once among the inputs and outputs")
        results = self._memory.dispatch(executable, feeds) if self._memory else executable.run(feeds)
        for name, target in targets.items():
            if target.shape != (shape := results[name].shape):
                raise TypeError(f'output "{name}" has the shape {list(target.shape)}, but must have {list(shape)}')
        for name, tensor in outputs.items():
            tensor._array = results[name]

    def create_tensor(
        self,
        shape: Sequence[int] | Descriptor,
        data_type: DTypeLike = DEFAULT_TYPE,
        *,
        readable: bool = False,
        writable: bool = False,
    ) -> MLTensor:
        """Make a tensor of zeros, from a shape and a data type or from a descriptor, which may hold the flags too.

        The flags allow `read_tensor` and `write_tensor`; `dispatch` needs neither.
        """
        self._check_alive()
        type = as_tensor_type(shape, data_type)
        members = shape if isinstance(shape, Mapping) else {}
        readable, writable = _flag("readable", readable, members), _flag("writable", writable, members)
        zeros = self._placed(np.zeros(data.fixed_shape(type), type.dtype.numpy))
        tensor = MLTensor(zeros, readable=readable, writable=writable)
        self._own(tensor)
        return tensor

    def create_constant_tensor(
        self,
        value: data.Data | Descriptor,
        data_type: DTypeLike | data.Data | None = None,
        *,
        shape: Sequence[int] | None = None,
    ) -> MLTensor:
        """Copy data, given as for `MLGraphBuilder.constant`, into a tensor that many graphs can share as a constant."""
        self._check_alive()
        array = data.constant_array(value, data_type, shape)
        as_tensor_type(array.shape, array.dtype)
        tensor = MLTensor(array, constant=True)
        self._own(tensor)
        return tensor

    def write_tensor(self, tensor: MLTensor, value: data.Data) -> None:
        """Copy in an array of the tensor's type and shape, or numbers that the type can hold, or raw bytes."""
        self._contents(tensor, "the tensor")
        if not tensor.writable:
            raise TypeError("the tensor is not writable; create it with writable=True")
        array = data.fitted(value, TensorType(DataType(tensor.data_type), tensor.shape), "the data")
        tensor._array = self._placed(array)

    def read_tensor(self, tensor: MLTensor, out: Array | None = None) -> Array:
        """Copy the tensor's contents into a new array, or into `out`, and give that array."""
        contents = self._contents(tensor, "the tensor")
        if not tensor.readable:
            raise TypeError("the tensor is not readable; create it with readable=True")
        if out is None:
            return np.array(contents)
        fits = isinstance(out, np.ndarray) and out.dtype == contents.dtype and out.flags.writeable
        if not fits or out.shape not in (contents.shape, (contents.size,)):
            raise TypeError(f"out must be a writable array of {tensor.data_type}{list(tensor.shape)}")
        out[...] = np.asarray(contents).reshape(out.shape)
        return out

    def destroy(self) -> None:
        """Lose the context, and destroy its graphs, models and tensors."""
        self._lost = MLContextLostInfo("the context was destroyed")
        for resource in list(self._resources):
            resource.destroy()

    @within_resources("compiling the graph")
    def _compile(self, graph: Graph) -> Executable:
        return self._backend.compile(graph)

    @within_resources("compiling the graph")
    def _recall_or_compile(self, graph: Graph) -> Executable:
        return self._cache.recall_or_compile(graph) if self._cache else self._backend.compile(graph)

    def _placed(self, array: Array) -> Any:
        return self._memory.to_device(array) if self._memory else array

    def _own(self, resource: Resource) -> None:
        self._check_alive()
        self._resources.add(resource)

    def _check_alive(self) -> None:
        if self._lost:
            raise InvalidStateError(self._lost.message)

    def _check_graph(self, graph: object) -> None:
        self._check_alive()
        if not isinstance(graph, BuiltGraph):
            raise TypeError(f"the graph must come from MLGraphBuilder.build, but is {graph!r:.80}")
        if graph.context is not self:
            raise TypeError("the graph was built for another context")

    def _contents(self, tensor: object, what: str) -> Array:
        self._check_alive()
        if not isinstance(tensor, MLTensor):
            raise TypeError(f"{what} must be an MLTensor, not {type(tensor).__name__}")
        if tensor not in self._resources:
            raise TypeError(f"{what} belongs to another context")
        if tensor._array is None:
            raise TypeError(f"{what} was destroyed")
        return tensor._array

    def _bound(self, tensors: Mapping[str, MLTensor], wanted: Mapping[str, TensorType], side: str) -> dict[str, Array]:
        if not isinstance(tensors, Mapping) or tensors.keys() != wanted.keys():
            given = list(tensors) if isinstance(tensors, Mapping) else type(tensors).__name__
            raise TypeError(f"{side}s must be a dictionary with a tensor for each of {list(wanted)}, not {given}")
        arrays = {name: self._contents(tensor, f'{side} "{name}"') for name, tensor in tensors.items()}
        for name, tensor in tensors.items():
            if tensor.constant:
                raise TypeError(f'{side} "{name}" is a constant tensor, which only MLGraphBuilder.constant takes')
            if tensor.data_type != wanted[name].dtype:
                raise TypeError(f'{side} "{name}" is {tensor.data_type}, but must be {wanted[name]}')
        return arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return MLContext, (self._name, self._options, self._power_preference)

    def __repr__(self) -> str:
        return f"<MLContext on {self._name}{', lost' if self._lost else ''}>"


def _flag(name: str, keyword: bool, descriptor: Mapping[str, Any]) -> bool:
    is_set: bool = convert(descriptor.get(name, keyword), bool, name)
    if convert(keyword, bool, name) and not is_set:
        raise TypeError(f"{name}=True contradicts the descriptor")
    return is_set
