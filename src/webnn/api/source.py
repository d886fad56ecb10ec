"""A model's source: what its importer makes of it, and what the cache holds for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from webnn.backends import Executable
from webnn.backends.base import Caching
from webnn.concurrency import COMPILING
from webnn.errors import NotSupportedError
from webnn.importers import ImportedModel, NeedsInputs, Origin, Variants
from webnn.importers.hidden import Hidden
from webnn.importers.ports import Port
from webnn.importers.selection import Selector, Variant
from webnn.ir import Array, Signature


@dataclass(frozen=True)
class Summary:
    """All that running a model needs to know of it, so that one from the cache is never imported."""

    signature: Signature
    metadata: Mapping[str, str]
    overridable: frozenset[str]
    unused_inputs: frozenset[str]
    hidden: Hidden
    selector: Selector | None
    input_ports: Mapping[str, Port]
    output_ports: Mapping[str, Port]


class Source:
    """Imports the model when that is first needed, which for one from the cache may be never."""

    def __init__(self, origin: Origin, dimensions: Mapping[str, int], cache: Caching | None) -> None:
        self.origin, self.dimensions = origin, dimensions
        self._cache = cache if origin.digest else None
        self._reading: ImportedModel | NeedsInputs | None = None

    @property
    def reading(self) -> ImportedModel | NeedsInputs:
        if reading := self._reading:
            return reading
        with COMPILING:
            try:
                reading = self._reading or self.origin.read(self.dimensions)
            except NeedsInputs as incomplete:
                reading = incomplete.with_traceback(None)
            self._reading = reading
        return reading

    @property
    def imported(self) -> ImportedModel:
        """Raises `NotSupportedError` for a model that has a graph only once its inputs are known."""
        if isinstance(reading := self.reading, NeedsInputs):
            raise NotSupportedError(str(reading))
        return reading

    @property
    def variants(self) -> Variants | None:
        return self.reading.variants

    @property
    def defaults(self) -> Mapping[str, Array]:
        return reading.declared.defaults if isinstance(reading := self.reading, NeedsInputs) else reading.defaults

    def summarize(self) -> Summary:
        reading, defaults = self.reading, self.defaults
        if isinstance(reading, NeedsInputs):
            hidden, whole = Hidden(), reading.declared
        else:
            hidden = Hidden.of(reading.graph)
            whole = hidden.visible(Signature.of(reading.graph))
        required = {name: type for name, type in whole.inputs.items() if name not in defaults}
        return Summary(
            signature=Signature(required, whole.outputs),
            metadata=reading.metadata,
            overridable=frozenset(defaults),
            unused_inputs=reading.unused_inputs,
            hidden=hidden,
            selector=reading.variants.selector if reading.variants else None,
            input_ports=reading.input_ports,
            output_ports=reading.output_ports if isinstance(reading, NeedsInputs) else hidden.ports,
        )

    def release(self) -> None:
        """Gives back the importer's copy of the files. What a caching back end has compiled does not depend on it."""
        if self._cache and self.origin.lies_elsewhere:
            self._reading = None

    def recall(self, variant: Variant | None) -> tuple[Executable | None, Summary] | None:
        """What was remembered for this variant, or with None for the usual graph, by any process."""
        if not self._cache:
            return None
        _, locations = self._cache.recall(self._locations_key) or (None, [])
        return self._cache.recall(self._key(variant, self.origin.companion_digests(locations)))

    def remember(self, variant: Variant | None, executable: Executable | None, summary: Summary) -> None:
        if self._cache:
            companions = self.origin.companion_digests()
            self._cache.remember(self._key(variant, companions), executable, summary)
            if companions:
                self._cache.remember(self._locations_key, None, list(companions))

    @property
    def _locations_key(self) -> object:
        """Of the entry that lists the file's external data, which the other keys need without parsing the file."""
        return "locations", self.origin.digest

    def _key(self, variant: Variant | None, companions: Mapping[str, str | None]) -> object:
        pinned = sorted(self.dimensions.items())
        return self.origin.digest, sorted(companions.items()), pinned, self.origin.extra_outputs, variant
