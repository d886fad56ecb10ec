"""Chooses what runs a model's feeds: its usual executable, or a variant that is compiled when first needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from webnn import progress
from webnn.api.graph import check_conditions, without
from webnn.api.source import Source, Summary
from webnn.api.state import State
from webnn.backends import Executable
from webnn.backends.base import Declining, Keeping, Skipping
from webnn.concurrency import COMPILING
from webnn.errors import BadFeedError, NotSupportedError, OperationError, OperatorCheckError
from webnn.importers import NeedsInputs
from webnn.importers.held import FileChangedError
from webnn.importers.hidden import Hidden
from webnn.importers.model import KEPT_VARIANTS
from webnn.importers.selection import Selector, Variant
from webnn.ir import Array, Graph, Signature

Feeds = Mapping[str, Any]

_MISFITS = (TypeError, NotSupportedError, OperationError)
"""What importing, compiling or running raises for inputs that a graph cannot take."""


class _Started(NamedTuple):
    executable: Executable
    hidden: Hidden

    def run(
        self, feeds: Feeds, held: dict[str, Array], unwanted: frozenset[str], kept: frozenset[str]
    ) -> dict[str, Array]:
        unwanted = unwanted.difference(self.hidden.dropped_axes, self.hidden.ports)  # `take` reads these.
        feeds = {**self.hidden.feeds(held), **feeds}
        if isinstance(self.executable, Keeping):
            results = self.executable.run_keeping(feeds, kept.union(self.hidden.following.values()))
        else:
            results = _run_without(self.executable, feeds, unwanted)
        held.update(self.hidden.take(results))
        return results


def _run_without(executable: Executable, feeds: Feeds, unwanted: frozenset[str]) -> dict[str, Array]:
    if unwanted and isinstance(executable, Skipping):
        return executable.run_without(feeds, unwanted)
    return executable.run(feeds)


class Chooser:
    """Any number of threads may use it. Its tables are replaced whole, so that only compiling takes a lock."""

    def __init__(self, source: Source, compile: Callable[[Graph], Executable]) -> None:
        self.source, self._compile = source, compile
        self.usual, self.summary = source.recall(None) or self._compile_usual()
        """There is no usual executable if the model has a graph only once its inputs are known."""
        self.state = State(None, self.summary.hidden.initial)
        """The variables of the runs that bring no state."""
        self._started: dict[Variant, _Started] = {}
        self._by_pattern: dict[tuple[int, ...] | None, _Started] = {}
        self._twins = self.summary.selector.twins if self.summary.selector else ()
        self._is_plain = not (self.summary.overridable or self.summary.hidden or self.summary.unused_inputs)

    @property
    def executables(self) -> list[Executable]:
        variants = [started.executable for started in self._started.values()]
        return [self.usual, *variants] if self.usual else variants

    @property
    def is_simple(self) -> bool:
        """Whether the usual executable is right for all feeds that fit it."""
        return bool(self.usual) and self._is_plain and not (self.summary.selector and self._selector.excesses)

    def runner(self) -> Callable[[Feeds], dict[str, Array]]:
        """The quickest function that does what `run` does."""
        if not self.usual or not self.is_simple:
            return self.run
        if not self._twins:
            return self.usual.run
        if isinstance(self.usual, Declining):  # Its inputs bear the shared names, so sizes that clash do not fit.
            return self.usual.runner(otherwise=self.run)
        return self.run

    def run(
        self,
        feeds: Feeds,
        held: dict[str, Array] | None = None,
        unwanted: frozenset[str] = frozenset(),
        kept: frozenset[str] = frozenset(),
    ) -> dict[str, Array]:
        """Reads and replaces the variables in `held`, or else the model's own.

        `unwanted` outputs may be None. `kept` ones are only for `held`, and may stay on a device.
        """
        try:
            started = self._find(used := self._checked(feeds))
            if not started.hidden and not (held is not None and isinstance(started.executable, Keeping)):
                return _run_without(started.executable, used, unwanted)
            if held is not None or not started.hidden.initial:
                return started.run(used, {} if held is None else held, unwanted, kept)
            with self.state._turn() as own:
                return started.run(used, own, unwanted, kept)
        except _MISFITS as cause:
            # Files often give one name to sizes that may differ. If they may not, the name best explains why.
            if not isinstance(cause, FileChangedError) and (clash := self._clash(feeds)):
                raise clash from cause
            raise

    def choose(self, feeds: Feeds) -> tuple[Executable, Feeds]:
        """What runs `feeds`, and the inputs to give it. Running that leaves the model's variables as they are."""
        executable, hidden = self._find(used := self._checked(feeds))
        return executable, {**hidden.feeds(self.state.arrays), **used}

    def graph_for(self, feeds: Feeds) -> Graph:
        if self.suits_usual(feeds) or not (variants := self.source.variants):
            return self.source.imported.graph
        return variants.choose(self._used(feeds))

    def _find(self, feeds: Feeds) -> _Started:
        pattern = self._selector.pattern(feeds) if self._by_pattern else None
        if known := self._by_pattern.get(pattern):
            return known
        if self.usual and self.suits_usual(feeds):
            return _Started(self.usual, self.summary.hidden)
        variant = self._selector.select(feeds)
        started = self._started.get(variant) or self._recall(variant) or self._compile_variant(feeds)
        if self.usual and (pattern := self._selector.pattern(feeds)):
            self._by_pattern = {**self._by_pattern, pattern: started}
        return started

    def suits_usual(self, feeds: Feeds) -> bool:
        if not self.usual or not self.summary.overridable.isdisjoint(feeds):
            return False
        if self.summary.selector and self._selector.is_huge(feeds):
            return False
        return _agree(self._twins, feeds) or not self._clash(feeds)

    def _clash(self, feeds: Feeds) -> TypeError | None:
        if self.summary.selector and isinstance(feeds, Mapping):
            with suppress(TypeError):  # Running says what else is wrong with them.
                return self._selector.clash(self._used(feeds))
        return None

    def _checked(self, feeds: Feeds) -> Feeds:
        check_is_mapping(feeds)
        return self._used(feeds)

    def _used(self, feeds: Feeds) -> Feeds:
        return without(self.summary.unused_inputs, feeds) if self.summary.unused_inputs else feeds

    @property
    def _selector(self) -> Selector:
        assert self.summary.selector
        return self.summary.selector

    @progress.shown("Loading the model")
    def _compile_usual(self) -> tuple[Executable | None, Summary]:
        executable, reading = None, self.source.reading
        if not isinstance(reading, NeedsInputs):
            try:
                executable = self._compile(reading.graph)
            except OperatorCheckError as error:  # Such as a decomposition that needs more axes than a tensor may have.
                raise NotSupportedError(f"the model cannot be compiled: {error}") from error
        self.source.remember(None, executable, summary := self.source.summarize())
        if executable:
            self.source.release()
        return executable, summary

    def _recall(self, variant: Variant) -> _Started | None:
        executable, summary = self.source.recall(variant) or (None, self.summary)
        return self._keep(variant, _Started(executable, summary.hidden)) if executable else None

    @progress.shown("Compiling the model for these inputs")
    def _compile_variant(self, feeds: Feeds) -> _Started:
        with COMPILING:
            if started := self._started.get(self._selector.select(feeds)):  # Another thread was first.
                return started
            variants = self.source.variants
            assert variants
            variants.need(self._selector.needs)  # As learnt by whoever filled the cache.
            graph = variants.choose(feeds)
            if variants.selector != self._selector:
                self.summary, self._by_pattern = replace(self.summary, selector=variants.selector), {}
                self.source.remember(None, self.usual, self.summary)
            variant = self._selector.select(feeds)
            # This spares a vain compilation.
            check_conditions(graph.nodes, Signature(dict(variant.types), {}).bind(feeds)[1])
            started = _Started(self._compile(graph), Hidden.of(graph))
            self.source.remember(variant, started.executable, replace(self.summary, hidden=started.hidden))
            return self._keep(variant, started)

    def _keep(self, variant: Variant, started: _Started) -> _Started:
        if len(self._started) >= KEPT_VARIANTS:
            self._by_pattern = {}
        self._started = dict([*self._started.items(), (variant, started)][-KEPT_VARIANTS:])
        return started


def check_is_mapping(feeds: object) -> None:
    if not isinstance(feeds, Mapping):
        raise BadFeedError(f"feeds must be a dictionary from name to array, not {type(feeds).__name__}")


def _agree(twins: tuple[tuple[str, int, str, int], ...], feeds: Feeds) -> bool:
    """Whether it is plain at a glance that no name is given two sizes. It is not for lists, or for faulty feeds."""
    try:
        for input, axis, other, other_axis in twins:
            if feeds[input].shape[axis] != feeds[other].shape[other_axis]:
                return False
    except (AttributeError, LookupError, TypeError):
        return False
    return True
