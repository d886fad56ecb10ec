"""Models from files."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from webnn import stopping
from webnn.api.caches import Caches
from webnn.api.calling import Calling
from webnn.api.context import MLContext, create_context
from webnn.api.descriptor import as_named_sizes, is_sequence
from webnn.api.graph import Compiled, without
from webnn.api.source import Source
from webnn.api.state import State
from webnn.api.variants import Chooser, check_is_mapping
from webnn.backends import Executable
from webnn.importers import ImportedModel, ModelSource, Origin, Variants
from webnn.importers.held import FileChangedError
from webnn.importers.ports import Port, spell_feeds
from webnn.ir import Array, Graph, Signature
from webnn.runtime.executable import GrowingExecutable

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.nn import Module

Feed: TypeAlias = "ArrayLike | Sequence[ArrayLike] | None"

# A stream that keeps forking or overwriting its caches is better served by plain copies, which need no spare room.
# So after a few runs in a row that could not grow them in place, it tries again only once in a while.
_TRIES_IN_PLACE, _RUNS_BETWEEN_TRIES = 3, 32


def load(
    source: ModelSource | Module | ExportedProgram,
    context: MLContext | None = None,
    *,
    dimensions: Mapping[str, int] | None = None,
    extra_outputs: Sequence[str] = (),
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
) -> Model:
    """Read an ONNX, TensorFlow Lite or PyTorch model and compile it.

    Args:
        source: A path, an `hf://` address, the bytes of a file, an `onnx.ModelProto`, a `torch.nn.Module` or a
            `torch.export.ExportedProgram`.
        context: Where the model runs; by default, a new context on the CPU.
        dimensions: Fixes named dimensions to these sizes. The others may differ from run to run.
        extra_outputs: Tensors inside the model that become outputs too. An ONNX node's name means its first result.
        example_inputs: For a module, a tuple of its positional arguments, or a dictionary of its keyword arguments.
        dynamic_shapes: For a module, the axes that vary, as in `{"x": {0: "batch"}}` or in `torch.export`.
    """
    if not isinstance(context, MLContext | None):
        raise TypeError(f"context must come from webnn.create_context(), but is {context!r:.80}")
    if not is_sequence(extra_outputs) or not all(isinstance(name, str) for name in extra_outputs):
        raise TypeError(f"extra_outputs must be a list of names, not {extra_outputs!r:.80}")
    context, sizes = context or create_context(), as_named_sizes(dimensions)
    if _is_from_pytorch(source):
        if extra_outputs:
            raise TypeError("extra_outputs is for files; make the module return those tensors")
        model: Model = import_module("webnn.pytorch.model").load(source, example_inputs, dynamic_shapes, context, sizes)
        return model
    if example_inputs is not None or dynamic_shapes is not None:
        raise TypeError(f"example_inputs and dynamic_shapes are for a torch.nn.Module, not {type(source).__name__}")
    return Model(Origin(source, extra_outputs), context, sizes)


def _is_from_pytorch(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


class Model(Compiled):
    """A compiled model, which `load` gives. It stays the model that was loaded, whatever happens to its files."""

    _drawn_input: str | None = None
    """The hidden input of random bits, if an ONNX export is to draw those itself."""

    _is_its_origin = True
    """Whether reading `origin` again, with other sizes, gives this model."""

    def __init__(self, source: Origin | ModelSource, context: MLContext, dimensions: Mapping[str, int]) -> None:
        super().__init__(context)
        origin = source if isinstance(source, Origin) else Origin(source)  # A stored pickle may hold the bare source.
        chooser = _chooser_for(origin, context, dimensions)
        self._live: Chooser | None = chooser
        self._growing: Chooser | None = None
        self._executable, self._run = chooser.usual, chooser.runner()
        self.signature, self._unused_inputs = chooser.summary.signature, chooser.summary.unused_inputs
        self.input_ports, self.output_ports = chooser.summary.input_ports, chooser.summary.output_ports
        if self.input_ports:
            self._run = partial(_run_spelled, self.input_ports, self._run)
        self.dimensions = dimensions
        self._digest = origin.digest or os.urandom(16).hex()
        self.files = tuple(origin.files)
        """The absolute paths of the model's file and of its external data."""
        self.metadata = chooser.summary.metadata
        """The text that the file holds about itself."""

    @property
    def _chooser(self) -> Chooser:
        return self._live or self._refuse()

    @property
    def _calling(self) -> Calling | None:
        """For the models that are made from this one."""
        return None

    @property
    def origin(self) -> Origin:
        """The files or the data that the model was loaded from."""
        return self._chooser.source.origin

    @property
    def imported(self) -> ImportedModel:
        """Raises `NotSupportedError` for a model that has a graph only once its inputs are known."""
        return self._chooser.source.imported

    @property
    def variants(self) -> Variants | None:
        """The other graphs of a model whose structure depends on what a run feeds it."""
        return self._chooser.source.variants

    @property
    def defaults(self) -> Mapping[str, Array]:
        """The initialisers that a run may override, by feeding them beside `inputs`."""
        return self._chooser.source.defaults if self._chooser.summary.overridable else {}

    @property
    def executables(self) -> list[Executable]:
        """The usual one, and those of the variants that are kept."""
        return self._chooser.executables

    @property
    def graph(self) -> Graph:
        return self.imported.graph

    def new_state(self) -> State:
        """The start of a stream of runs: variables as the file sets them, random sequences unread, and empty caches."""
        return State(self._identity, self._chooser.summary.hidden.initial)

    def run(
        self,
        feeds: Mapping[str, Feed],
        outputs: Sequence[str] | None = None,
        *,
        state: State | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """Run on NumPy arrays or DLPack objects. Gives the `outputs` named; by default, all, in the model's order.

        A sequence is a list of arrays, and an empty optional is None, as an input and as an output.
        On the CPU, it skips the work that only the other outputs need.
        With a `state`, the run goes on from the last one that had it, and `feeds` leave out what it holds.
        A run that is still going after `timeout` seconds is stopped, with a `TimeoutError`.
        """
        if timeout is not None:
            return stopping.Stop(timeout).run(partial(self.run, feeds, outputs, state=state))
        if outputs is None:
            return self._run(feeds) if state is None else self._run_with(state, feeds)
        names = checked_outputs(outputs, self.signature.outputs)
        if isinstance(state, State) and (results := self._step_in_place(state, feeds, names)):
            return {name: results[name] for name in names}
        unwanted = frozenset(self.signature.outputs).difference(names)
        if state is not None:
            results = self._run_with(state, feeds, unwanted)
        elif unwanted:
            results = self._chooser.run(spelled(self.input_ports, feeds), None, unwanted)
        else:
            results = self._run(feeds)
        return {name: results[name] for name in names}

    async def run_async(
        self,
        feeds: Mapping[str, Feed],
        outputs: Sequence[str] | None = None,
        *,
        state: State | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """Like `run`, on another thread. Cancelling the task stops the run."""
        return await stopping.run_async(partial(self.run, feeds, outputs, state=state), timeout)

    def _run_with(
        self, state: State, feeds: Mapping[str, Feed], unwanted: frozenset[str] = frozenset()
    ) -> dict[str, Array]:
        chooser = self._chooser
        if not isinstance(state, State):
            raise TypeError(f"state must come from new_state(), but is {state!r:.80}")
        if state._owner != self._identity:
            raise TypeError("the state belongs to another model; get one from this model's new_state()")
        feeds = spelled(self.input_ports, feeds)
        with state._turn() as held:
            inputs = self._caches.complete(feeds, held)
            if state._copying_runs % _RUNS_BETWEEN_TRIES < _TRIES_IN_PLACE:
                chooser = self._in_place()
            results = chooser.run(inputs, held, unwanted - self._caches.outputs, unwanted & self._caches.outputs)
            following = self._caches.following(inputs, results)
            for name in following.keys() & self.input_ports:  # A cache of float8 is held as its bytes.
                following[name] = following[name].view(self.signature.inputs[name].dtype.numpy)
            held.update(following)
            state._copying_runs = 0 if self._caches.have_grown(inputs, results) else state._copying_runs + 1
        return results

    def _step_in_place(self, state: State, feeds: Mapping[str, Feed], names: list[str]) -> dict[str, Array] | None:
        """The usual step of generation, whose cost does not grow with the number of caches. None for any other run."""
        caches, chooser = self._caches, self._growing or self._chooser
        wants_the_rest = len(names) + len(caches.outputs) == len(self.signature.outputs)
        if not wants_the_rest or not caches.outputs.isdisjoint(names) or state._owner != self._identity:
            return None
        executable = chooser.usual if chooser.is_simple and not self.input_ports else None
        if not isinstance(executable, GrowingExecutable) or executable.presents != caches.presents:
            return None
        return state._go_on(executable, feeds) if isinstance(feeds, dict) else None

    def _in_place(self) -> Chooser:
        """What runs a state. Its caches are read-only in any case, so they may grow where they lie."""
        context = self.context
        if context.backend != "cpu" or context.options.cache_in_place or not self._caches.can_grow:
            return self._chooser
        if self._growing is None:
            sibling = MLContext("cpu", replace(context.options, cache_in_place=True), context.power_preference)
            try:
                self._growing = _chooser_for(self.origin, sibling, self.dimensions)
            except FileChangedError:  # What is already compiled gives the same results.
                self._growing = self._chooser
        return self._growing

    @cached_property
    def _identity(self) -> object:
        """Equal for loads of the same files, in any process, which may therefore take each other's states."""
        return self._digest, self.origin.companion_digests(), dict(self.dimensions)

    @cached_property
    def _caches(self) -> Caches:
        containers = {name for name, port in self.input_ports.items() if port.sequence or port.optional}
        return Caches(Signature(without(containers, self.signature.inputs), self.signature.outputs))

    def graph_for(self, feeds: Mapping[str, Any]) -> Graph:
        return self._chooser.graph_for(spelled(self.input_ports, feeds))

    def executable_for(self, feeds: Mapping[str, Any]) -> tuple[Executable, Mapping[str, Any]]:
        return self._chooser.choose(spelled(self.input_ports, feeds))

    def destroy(self) -> None:
        super().destroy()
        self._live = self._growing = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.origin, self.context, self.dimensions), (self._digest, self._chooser.state)

    def __setstate__(self, pickled: tuple[str, State]) -> None:
        self._digest, self._chooser.state = pickled[0], pickled[1].copy()


def checked_outputs(outputs: Sequence[str], known: Collection[str]) -> list[str]:
    if not is_sequence(outputs):
        raise TypeError(f"outputs must be a list of names, not {outputs!r:.80}")
    for name in outputs:
        if name not in known:
            raise TypeError(f'there is no output named "{name}"; the outputs are {", ".join(known)}')
    return list(outputs)


def _chooser_for(origin: Origin, context: MLContext, dimensions: Mapping[str, int]) -> Chooser:
    compile = context._compile if origin.digest else context._recall_or_compile  # A file is the cheaper key.
    return Chooser(Source(origin, dimensions, context._cache), compile)


def spelled(ports: Mapping[str, Port], feeds: Mapping[str, Any]) -> Mapping[str, Any]:
    check_is_mapping(feeds)
    return spell_feeds(ports, feeds) if ports else feeds


def _run_spelled(
    ports: Mapping[str, Port], run: Callable[[Mapping[str, Any]], dict[str, Array]], feeds: Mapping[str, Any]
) -> dict[str, Array]:
    return run(spelled(ports, feeds))
