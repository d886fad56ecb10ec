"""Models from files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from webnn.api.context import MLContext, create_context
from webnn.api.descriptor import as_named_sizes, is_sequence
from webnn.api.graph import Compiled, check_conditions
from webnn.backends import Executable
from webnn.backends.base import Caching
from webnn.concurrency import COMPILING
from webnn.errors import NotSupportedError, OperationError
from webnn.importers import ImportedModel, ModelSource, NeedsInputs, Origin, Variants
from webnn.importers.files import HUB_PREFIX
from webnn.importers.model import ENTROPY, KEPT_VARIANTS, fresh_entropy
from webnn.importers.selection import Selector, Variant
from webnn.ir import Array, Graph, Signature

_MISFITS = (TypeError, NotSupportedError, OperationError)
"""What importing, compiling or running raises for inputs that a graph cannot take."""


def load(
    source: ModelSource, context: MLContext | None = None, *, dimensions: Mapping[str, int] | None = None
) -> Model:
    """Read an ONNX or TensorFlow Lite model and compile it.

    Args:
        source: A path, an `hf://` address, the bytes of a file, or an `onnx.ModelProto`.
        context: Where the model runs; by default, a new context on the CPU.
        dimensions: Fixes named dimensions to these sizes. The others may differ from run to run.
    """
    if not isinstance(context, MLContext | None):
        raise TypeError(f"context must come from webnn.create_context(), but is {context!r:.80}")
    return Model(source, context or create_context(), as_named_sizes(dimensions))


@dataclass(frozen=True)
class _Summary:
    """All that running a model needs to know of it, so that one from the cache is never imported."""

    signature: Signature
    metadata: Mapping[str, str]
    overridable: frozenset[str]
    unused_inputs: frozenset[str]
    is_random: bool
    companions: Mapping[str, str | None]
    """The digest of each file of external data."""
    selector: Selector | None


class Model(Compiled):
    """A compiled model, which `load` gives. It pickles as its source, so a file must still be there to unpickle it."""

    def __init__(self, source: ModelSource, context: MLContext, dimensions: Mapping[str, int]) -> None:
        super().__init__(context)
        self.source = bytes(source) if isinstance(source, bytearray | memoryview) else source
        self.dimensions = dimensions
        self._origin = Origin(self.source)
        self._started: dict[Variant, tuple[Executable, bool]] = {}
        self._by_pattern: dict[tuple[int, ...] | None, Executable] = {}
        self._digest = self._origin.digest()
        executable, self._summary = self._recall(None, {}) or self._compile()
        self.signature, self._unused_inputs = self._summary.signature, self._summary.unused_inputs
        if executable:
            self._start(executable)
        if not executable or self._summary.overridable or self._summary.is_random or self._unused_inputs:
            self._run = self._run_variant
        if isinstance(source, os.PathLike) or (isinstance(source, str) and not source.startswith(HUB_PREFIX)):
            self.source = os.path.abspath(source)

    def _recall(
        self, variant: Variant | None, checked: Mapping[str, str | None]
    ) -> tuple[Executable | None, _Summary] | None:
        """`checked` are the digests that need not be taken again."""
        backend = self.context._backend
        entry = backend.recall(self._key(variant)) if self._digest and isinstance(backend, Caching) else None
        return entry if entry and self._digests(entry[1].companions, checked) == entry[1].companions else None

    def _remember(self, variant: Variant | None, executable: Executable | None, summary: _Summary) -> None:
        if self._digest and isinstance(backend := self.context._backend, Caching) and self._origin.is_untouched():
            backend.remember(self._key(variant), executable, summary)

    def _key(self, variant: Variant | None) -> object:
        return self._digest, sorted(self.dimensions.items()), variant

    def _digests(self, locations: Iterable[str], checked: Mapping[str, str | None]) -> dict[str, str | None]:
        return {location: checked.get(location) or self._origin.digest(location) for location in locations}

    def _compile(self) -> tuple[Executable | None, _Summary]:
        self._reading = reading = self._read()
        if isinstance(reading, NeedsInputs):
            executable, whole, defaults = None, reading.declared, reading.declared.defaults
        else:
            try:
                executable = self.context._compile(reading.graph)
            except TypeError as error:  # Such as a decomposition that needs more axes than a tensor may have.
                raise NotSupportedError(f"the model cannot be compiled: {error}") from error
            whole, defaults = Signature.of(reading.graph), reading.defaults
        required = {name: type for name, type in whole.inputs.items() if name not in defaults and name != ENTROPY}
        summary = _Summary(
            Signature(required, whole.outputs),
            reading.metadata,
            frozenset(defaults),
            reading.unused_inputs,
            ENTROPY in whole.inputs,
            self._digests(self._origin.companions, {}),
            reading.variants.selector if reading.variants else None,
        )
        self._remember(None, executable, summary)
        return executable, summary

    def _read(self) -> ImportedModel | NeedsInputs:
        try:
            with COMPILING:
                return self._origin.read(self.dimensions)
        except NeedsInputs as incomplete:
            return incomplete

    @cached_property
    def _reading(self) -> ImportedModel | NeedsInputs:
        """What the importer makes of the source. A model from the cache is read when this is first needed."""
        companions = self._summary.companions
        if self._origin.digest() != self._digest or self._digests(companions, {}) != companions:
            raise OperationError(f"{self.source!s} has changed since it was loaded; load it again")
        return self._read()

    @property
    def imported(self) -> ImportedModel:
        """Raises `NotSupportedError` for a model that has a graph only once its inputs are known."""
        if isinstance(self._reading, NeedsInputs):
            raise NotSupportedError(str(self._reading))
        return self._reading

    @property
    def variants(self) -> Variants | None:
        """The other graphs of a model whose structure depends on what a run feeds it."""
        return self._reading.variants

    @property
    def defaults(self) -> Mapping[str, Array]:
        """The initialisers that a run may override, by feeding them beside `inputs`."""
        if not self._summary.overridable:
            return {}
        return (self._reading.declared if isinstance(self._reading, NeedsInputs) else self._reading).defaults

    @property
    def graph(self) -> Graph:
        return self.imported.graph

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that the file holds about itself."""
        return self._summary.metadata

    def run(self, feeds: Mapping[str, ArrayLike], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        """Run on NumPy arrays or DLPack objects. Gives the `outputs` named; by default, all, in the model's order."""
        if outputs is None:
            try:
                return self._run(feeds)
            except _MISFITS:
                if (results := self._run_clashing(feeds)) is None:
                    raise
                return results
        if not is_sequence(outputs):
            raise TypeError(f"outputs must be a list of names, not {outputs!r:.80}")
        for name in (names := list(outputs)):
            if name not in self.signature.outputs:
                raise TypeError(f'there is no output named "{name}"; the outputs are {", ".join(self.outputs)}')
        results = self.run(feeds)
        return {name: results[name] for name in names}

    def graph_for(self, feeds: Mapping[str, Any]) -> Graph:
        is_usual = self._executable and self._summary.overridable.isdisjoint(feeds) and not self._clash(feeds)
        return self.graph if is_usual or not self.variants else self.variants.choose(self._used(feeds))

    def executable_for(self, feeds: Mapping[str, Any]) -> tuple[Executable, Mapping[str, Any]]:
        return self._choose(feeds, sizes_clash=bool(self._clash(feeds)))

    def _choose(self, feeds: Mapping[str, Any], sizes_clash: bool) -> tuple[Executable, Mapping[str, Any]]:
        if self._run == self._refuse:
            self._refuse()
        feeds = self._used(feeds) if self._unused_inputs else feeds
        if self._executable and not sizes_clash and self._summary.overridable.isdisjoint(feeds):
            executable, is_random = self._executable, self._summary.is_random
        else:
            assert self._summary.selector
            started = self._started.get(self._summary.selector.select(feeds))
            executable, is_random = started or self._start_variant(feeds)
        return executable, {**feeds, **fresh_entropy()} if is_random else feeds

    def destroy(self) -> None:
        super().destroy()
        self._started.clear()
        self._by_pattern.clear()
        vars(self).pop("_reading", None)

    def _run_variant(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(feeds, Mapping):
            raise TypeError(f"feeds must be a dictionary from name to array, not {type(feeds).__name__}")
        executable, inputs = self._choose(feeds, sizes_clash=False)
        return executable.run(inputs)

    def _clash(self, feeds: Mapping[str, Any]) -> TypeError | None:
        selector = self._summary.selector
        with suppress(TypeError):  # Running says what else is wrong with them.
            return selector.clash(self._used(feeds)) if selector and isinstance(feeds, Mapping) else None
        return None

    def _pattern(self, feeds: Mapping[str, Any]) -> tuple[int, ...] | None:
        return self._summary.selector.pattern(feeds) if self._executable and self._summary.selector else None

    def _run_clashing(self, feeds: Mapping[str, Any]) -> dict[str, Array] | None:
        """Files often give one name to sizes that may differ. If they may not, the name best explains why.

        Gives None if no sizes clash.
        """
        if known := self._by_pattern.get(self._pattern(feeds)):
            with suppress(*_MISFITS):
                return known.run(feeds)
        if not (clash := self._clash(feeds)):
            return None
        try:
            executable, inputs = self._choose(feeds, sizes_clash=True)
            results = executable.run(inputs)
        except _MISFITS as cause:
            raise clash from cause
        if inputs is feeds and (pattern := self._pattern(feeds)):
            self._by_pattern[pattern] = executable
        return results

    def _start_variant(self, feeds: Mapping[str, Any]) -> tuple[Executable, bool]:
        with COMPILING:
            assert self._summary.selector
            if (variant := self._summary.selector.select(feeds)) not in self._started:
                if not (entry := self._recall(variant, self._summary.companions)):
                    variant, entry = self._compile_variant(feeds)
                assert entry[0]
                if len(self._started) >= KEPT_VARIANTS:
                    del self._started[next(iter(self._started))]
                    self._by_pattern.clear()
                self._started[variant] = entry[0], entry[1].is_random
            return self._started[variant]

    def _compile_variant(self, feeds: Mapping[str, Any]) -> tuple[Variant, tuple[Executable, _Summary]]:
        assert self.variants and self._summary.selector
        self.variants.need(self._summary.selector.needs)  # As learnt by whoever filled the cache.
        graph, selector = self.variants.choose(feeds), self.variants.selector
        if selector != self._summary.selector:
            self._summary = replace(self._summary, selector=selector)
            self._remember(None, self._executable, self._summary)
        summary = replace(
            self._summary,
            is_random=ENTROPY in Signature.of(graph).inputs,
            companions=self._digests(self._origin.companions, self._summary.companions),
        )
        variant = selector.select(feeds)
        check_conditions(graph.nodes, Signature(dict(variant.types), {}).bind(feeds)[1])  # Spares a vain compilation.
        executable = self.context._compile(graph)
        self._remember(variant, executable, summary)
        return variant, (executable, summary)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.source, self.context, self.dimensions)
