"""Runs a graph on a vendor's runtime, and on `cpu` where the runtime cannot."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from webnn import backends, stopping
from webnn.backends.base import Executable, Options
from webnn.backends.lowering import MISFITS, LoweringTable
from webnn.backends.pipeline import PlacedGraph, count, listing
from webnn.errors import FallbackWarning, NotSupportedError, OperationError, warn_caller
from webnn.ir import Array, Builder, Constant, Graph, Signature, Value, dims, rewrite
from webnn.passes.folding import FOLDING
from webnn.passes.partition import Part, partition
from webnn.passes.placement import HOST, Explanation, Placement
from webnn.reference import evaluate

Call = Callable[[Sequence[Array]], Sequence[Array]]

_REMEMBERED_SHAPES = 256
_REMEMBERED_PROGRAMS = 32


@dataclass(frozen=True)
class Loaded:
    """A graph that a runtime has compiled."""

    call: Call
    """Takes the inputs in order, of any strides, and gives new, writable arrays. A failure is an OperationError."""
    moved: Sequence[Placement] = ()
    """The nodes that the runtime itself took off the device."""
    call_on_device: Call | None = None
    """The same call, which also takes arrays on the device, and leaves its results there."""


@dataclass(frozen=True)
class VendorBackend:
    """A back end that consists of a lowering table and a function that lowers a graph and loads the result.

    `load` gets only nodes that the table takes. It may raise NotSupportedError, which moves them all. With
    `per_shape`, it gets fixed sizes only, and is called when inputs of a new shape first arrive.
    """

    table: LoweringTable[Any]
    load: Callable[[Graph], Loaded]
    options: Options
    per_shape: bool = False

    def compile(self, graph: Graph) -> Partitioned:
        return Partitioned(self, graph)


@dataclass(frozen=True)
class DeviceVendorBackend(VendorBackend):
    """One whose tensors stay on the device."""

    to_device: Callable[[Array], Any] = field(kw_only=True)
    holds: Callable[[object], bool] | None = field(kw_only=True, default=None)
    """Whether an array is a result that was left on the device. Without this, a state stays on the host."""

    def dispatch(self, executable: Executable, feeds: Mapping[str, Any]) -> dict[str, Any]:
        assert isinstance(executable, Partitioned)
        return executable.run(feeds, kept=executable.output_names)


class Partitioned:
    def __init__(self, backend: VendorBackend, graph: Graph) -> None:
        self._backend, self._graph, self._signature = backend, graph, Signature.of(graph)
        self._names = tuple(self._signature.inputs)
        self.output_names = frozenset(graph.outputs)
        self._seen: dict[tuple[Any, ...], tuple[_Program, dict[str, int]]] = {}
        self._warned = False
        self._for_sizes = functools.lru_cache(_REMEMBERED_PROGRAMS)(functools.partial(_pinned, backend, graph))
        plan = PlacedGraph.of(graph, backend.table, speculate=True)
        self._announce(plan.explanation, final=False)
        is_named = any(dims.names_in(value.shape) for value in graph.inputs)
        self._program = None if backend.per_shape and is_named else _Program(backend, plan)
        self._explanation = self._program.explanation if self._program else plan.explanation
        self._announce(self._explanation)

    def explain(self) -> Explanation:
        return self._explanation

    def run(self, feeds: Mapping[str, Any], kept: frozenset[str] | None = None) -> dict[str, Array]:
        """With `kept`, inputs may be on the device, and the results of those names stay there."""
        on_device = kept is not None
        try:  # Plain arrays whose shapes and types have passed the checks once need not go through them again.
            arrays = [feeds[name] for name in self._names]
            program, sizes = self._seen[len(feeds), on_device, *[(type(a), a.shape, a.dtype) for a in arrays]]
        except (LookupError, AttributeError, TypeError):
            program = None
        if program is None:
            arrays, program, sizes = self._bind(feeds, on_device)
        try:
            results = program.run(arrays, sizes, kept)
            if results is None:
                results = self._usable(self._careful, sizes).run(arrays, sizes, kept)
            assert results is not None
            return results
        except OperationError as error:
            failure = error
        self._diagnose(list(map(np.asarray, arrays)))
        raise failure

    @functools.cached_property
    def _careful(self) -> _Program:
        """For the runs about which the table's speculation was wrong."""
        return self._announced(_Program(self._backend, PlacedGraph.of(self._graph, self._backend.table)))

    def run_keeping(self, feeds: Mapping[str, Any], kept: frozenset[str]) -> dict[str, Any]:
        if not isinstance(self._backend, DeviceVendorBackend) or not (holds := self._backend.holds):
            return self.run(feeds)
        self._signature.check_names(feeds)
        on_host = {name: type for name, type in self._signature.inputs.items() if not holds(feeds[name])}
        checked = Signature(on_host, {}).arrays({name: feeds[name] for name in on_host})
        return self.run({**feeds, **checked}, kept)

    def _bind(self, feeds: Mapping[str, Any], on_device: bool) -> tuple[list[Array], _Program, dict[str, int]]:
        if on_device:  # The context has checked the names and types of its tensors.
            bound, sizes = feeds, self._signature.sizes({name: array.shape for name, array in feeds.items()})
        else:
            bound, sizes = self._signature.bind(feeds)
        arrays = [bound[name] for name in self._names]
        key = (len(arrays), on_device, *[(type(a), a.shape, a.dtype) for a in arrays])
        if known := self._seen.get(key):
            return arrays, *known
        program = self._usable(self._program, sizes)
        for condition in program.conditions:
            if dims.evaluate(condition.zero, sizes):
                raise TypeError(condition.describe(sizes))
        if len(self._seen) >= (_REMEMBERED_SHAPES if self._program else _REMEMBERED_PROGRAMS):
            self._seen.clear()
        self._seen[key] = program, sizes
        return arrays, program, sizes

    def _usable(self, program: _Program | None, sizes: Mapping[str, int]) -> _Program:
        if program and all(dims.evaluate(size, sizes) for size in program.nonzero_sizes):
            return program
        return self._announced(self._for_sizes(tuple(sizes.items())))

    def _announced(self, program: _Program) -> _Program:
        if len(program.explanation.moved) > len(self._explanation.moved):
            self._announce(program.explanation)
            self._explanation = program.explanation
        return program

    def _announce(self, explanation: Explanation, final: bool = True) -> None:
        if not (moved := explanation.moved):
            return
        title = f"{explanation.backend} cannot run {count(moved)}"
        if not self._backend.options.fallback:
            raise NotSupportedError(listing(f"{title}, and fallback=False forbids the CPU", moved))
        if final and not self._warned:
            self._warned = True
            advice = "explain() lists every node, and fallback=False makes this an error"
            warn_caller(f"{listing(f'{title}, which the CPU runs', moved, 3)}\n{advice}", FallbackWarning)

    def _diagnose(self, arrays: Sequence[Array]) -> None:
        """A device says only that something failed. Repeating the nodes that can fail finds the node and the value."""
        builder = Builder()
        builder.inputs, builder.nodes = list(self._graph.inputs), list(self._graph.nodes)
        fallible = [node for node in builder.nodes if "indices" in node.arguments or node.regions or node.defines]
        evaluate(builder.finish([value for node in fallible for value in node.outputs]), dict(zip(self._names, arrays)))


def _pinned(backend: VendorBackend, graph: Graph, sizes: Sequence[tuple[str, int]]) -> _Program:
    return _Program(backend, PlacedGraph.of(rewrite(graph, FOLDING, "pin", dict(sizes)), backend.table))


@dataclass
class _Step:
    """One part, with its values as positions in the list that a run fills."""

    loaded: Loaded
    part: Part
    reads: list[int]
    writes: list[int]
    checks: Sequence[str]
    frees: list[int] = field(default_factory=list)


class _Program:
    def __init__(self, backend: VendorBackend, plan: PlacedGraph) -> None:
        cut = partition(plan.graph, plan.on_host, host_starts=MISFITS in plan.graph.outputs)
        self.conditions = cut.conditions
        fragile = (node for node in plan.graph.nodes if node.operator in plan.table.fails_on_empty)
        sizes = {size for node in fragile for value in node.operands for size in value.shape}
        self.nonzero_sizes = [s for s in sizes if dims.names_in([s]) and not (dims.low(s) or dims.has_fresh_names(s))]
        self._spreading = set(map(plan.table.spreads_nan, plan.graph.nodes)) - {0}
        slots: dict[Value, int] = {value: slot for slot, value in enumerate(plan.graph.inputs)}
        placements: list[Placement] = []
        self._steps: list[_Step] = []
        for part in cut.parts:
            loaded, checks, placed = _compile(backend, plan, part)
            writes = [slots.setdefault(value, len(slots)) for value in part.outputs]
            self._steps.append(_Step(loaded, part, [slots[value] for value in part.inputs], writes, checks))
            placements += placed
        self.explanation = Explanation(plan.table.name, tuple(placements))

        self._blank: list[Any] = [None] * (len(slots) - len(plan.graph.inputs))
        self._results: list[tuple[str, int, bool]] = []
        self._misfits: int | None = None
        held = set[Value](plan.graph.inputs)
        for name, value in plan.graph.outputs.items():
            if isinstance(value, Constant) and value not in held:
                slots[value] = len(slots)
                self._blank.append(value.array)
                held.add(value)
            if name == MISFITS:
                self._misfits = slots[value]
            else:
                self._results.append((name, slots[value], value in held))
            held.add(value)
        needed = {slots[value] for value in held}
        for step in reversed(self._steps):
            step.frees = [slot for slot in step.reads if slot not in needed]
            needed.update(step.reads)

    def run(self, arrays: list[Array], sizes: dict[str, int], kept: frozenset[str] | None) -> dict[str, Array] | None:
        """Gives None for a run that the program was not made for."""
        values, on_device = arrays + self._blank, kept is not None
        for step in self._steps:
            stopping.check()
            if self._misfits is not None and values[self._misfits]:
                return None
            inputs = [values[slot] for slot in step.reads]
            for name in step.part.witnesses:
                inputs.append(np.empty((sizes[name], 0), np.int32))
            if step.loaded.call_on_device and on_device:
                results = step.loaded.call_on_device(inputs)
            else:
                results = step.loaded.call(list(map(np.asarray, inputs)) if on_device else inputs)
            if step.checks and (status := results[-1].item()) > 0:
                raise OperationError(step.checks[status - 1])
            for slot, result in zip(step.writes, results):
                values[slot] = result
            for slot in step.frees:
                values[slot] = None
            if step.part.defines:
                sizes = sizes | dict(zip(step.part.defines, map(int, results[len(step.writes) :])))
        if self._misfits is not None and values[self._misfits]:  # One part may have been all that there is.
            return None
        outputs = {name: values[slot].copy() if shared else values[slot] for name, slot, shared in self._results}
        read = outputs if kept is None else {name: np.array(x) for name, x in outputs.items() if name not in kept}
        may_spread = any(dims.evaluate(size, sizes) for size in self._spreading)
        if may_spread and any(np.isnan(np.asarray(array)).any() for array in (read or outputs).values()):
            return None
        return outputs | read


def _compile(backend: VendorBackend, plan: PlacedGraph, part: Part) -> tuple[Loaded, Sequence[str], list[Placement]]:
    placements = [plan.placements[node] for node in part.nodes if node in plan.placements]
    if not part.on_host:
        guarded = plan.guarded(part)
        try:
            loaded = backend.load(guarded.graph)
        except NotSupportedError as error:
            placements = [dataclasses.replace(p, place=HOST, reason=str(error), moved=True) for p in placements]
        else:
            return loaded, guarded.checks, _corrected(placements, loaded.moved)
    executable = backends.create("cpu", Options(threads=backend.options.threads)).compile(part.graph)
    names = [value.name for value in part.graph.inputs]
    return Loaded(lambda arrays: list(executable.run(dict(zip(names, arrays))).values())), (), placements


def _corrected(planned: Sequence[Placement], moved: Sequence[Placement]) -> list[Placement]:
    """Puts each of the runtime's moves in place of a node of that name, or last if the plan has none."""
    result = list(planned)
    positions: dict[str, list[int]] = {}
    for position, placement in enumerate(planned):
        positions.setdefault(placement.node, []).append(position)
    for move in moved:
        if positions.get(move.node):
            result[positions[move.node].pop(0)] = move
        else:
            result.append(move)
    return result
