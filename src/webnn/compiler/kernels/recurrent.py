"""The recurrence of an LSTM, a GRU or a plain recurrent layer.

The weights lie in blocks, each with every gate of a few units. A tile multiplies some samples' states by one block, and
the gates follow at once. Steps go through the blocks up and down in turn, so each begins with those still in the cache.

Directions and samples are independent, so a launch runs many steps of them. Only where those are too few for the
threads, and a step is long, do threads share its blocks. Each launch is then one step, since all must wait for its end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Emitter, Index, Pointer, Reg, Routine
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter, Word
from webnn.compiler.kernels.chains import CHAIN, LONGEST_UNCUT
from webnn.compiler.kernels.formats import Format, narrowest_format
from webnn.compiler.kernels.site import Site, element, known_array
from webnn.compiler.loops import maths
from webnn.compiler.operators import Cell
from webnn.compiler.plan import Plan, Repeat
from webnn.ir import Array, Dim, dims
from webnn.ir.types import float32

_PANEL_VECTORS = 2
_MOST_ROWS = 6
_ROWS_WORTH_A_THREAD = 8
"""With fewer, a thread that reads all the weights would wait for them."""
_CYCLES_A_LAUNCH = 16_000_000
"""A run can be stopped only between launches."""


ACTIVATIONS: dict[str, Callable[[Reg], Reg]] = {
    "sigmoid": maths.logistic,
    "tanh": maths.tanh,
    "relu": lambda x: x.k.max(x, 0),
}


@dataclass(frozen=True)
class StateTile(Routine):
    """Multiplies `height` rows of `terms` numbers by the panels of a block, as many at once as registers allow."""

    format: Format
    terms: int
    panels: int
    height: int = 1

    def panels_at_once(self, target: Target) -> int:
        """0 if it is too tall. One row multiplies its weights as it loads them, and more keep them in registers."""
        vectors_a_panel = _PANEL_VECTORS * (1 if self.height == 1 else self.height + 1)
        fitting = (count for count in range(1, self.panels + 1) if count * vectors_a_panel < target.registers)
        fitting = (count for count in fitting if self.height <= target.most_rows(count * _PANEL_VECTORS))
        return max((count for count in fitting if self.panels % count == 0), default=0)

    def tallest(self, target: Target) -> int:
        """Of the tiles that have the most sums."""
        tiles = (replace(self, height=height) for height in range(1, _MOST_ROWS + 1))
        return max(tiles, key=lambda tile: (tile.height * tile.panels_at_once(target), tile.height)).height

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        rows, sums = k.pointer(arguments[0], float32), k.pointer(arguments[2], float32)
        block, lanes = k.pointer(arguments[1], self.format.stored), k.target.lanes(float32)
        together, width = self.panels_at_once(k.target), _PANEL_VECTORS * lanes
        chain = self.terms if self.terms <= LONGEST_UNCUT else CHAIN
        for first in k.loop(0, self.panels, together):
            for start in k.loop(0, self.terms, chain):
                zero = k.constant(0, float32, lanes)
                totals = [[k.variable(zero) for _ in range(together * _PANEL_VECTORS)] for _ in range(self.height)]
                for term in k.loop(start, k.min(start + chain, self.terms)):
                    here = block + first * (self.terms * width) + term * width
                    panels = (here + panel * self.terms * width for panel in range(together))
                    weights = [vector for panel in panels for vector in self.format.weights(panel, _PANEL_VECTORS)]
                    for row, own in enumerate(totals):
                        factor = (rows + term)[row * self.terms].spread(lanes)
                        for total, vector in zip(own, weights):
                            total.value = k.multiply_add(factor, vector, total.value)
                for row, own in enumerate(totals):
                    for number, total in enumerate(own):
                        at, value = sums + first * width + (row * self.panels * width + number * lanes), total.value
                        if chain < self.terms:
                            value = k.select(start.eq(0), value, value + at.load(0, lanes))
                        at.store(value)


@dataclass(frozen=True)
class Stage:
    """The gates that one pass over the weights gives. `weights` is [direction, block, panel, term, column]."""

    gates: str
    tile: StateTile
    units: int
    """In a block."""
    weights: Buffer

    @property
    def blocks(self) -> int:
        return dims.ceildiv(self.tile.terms, self.units)

    @property
    def columns(self) -> int:
        return len(self.gates) * self.units

    @staticmethod
    def of(plan: Plan, gates: str, layout: str, weights: Array, format: Format) -> Stage:
        directions, _, terms = weights.shape
        width, panels = _PANEL_VECTORS * plan.target.lanes(float32), 3 if len(gates) == 3 else 4
        units = panels * width // len(gates)
        blocks = dims.ceildiv(terms, units)

        def fill(room: Array) -> None:
            by_gate = room.reshape(directions, blocks, len(gates), -1, terms, width)
            for direction, block, gate in np.ndindex(by_gate.shape[:3]):
                own = weights[direction, layout.index(gates[gate]) * terms :][:terms]
                format.pack(own[block * units :][:units].T, by_gate[direction, block, gate], width)

        buffer = plan.packed(format.stored, directions * blocks * panels * terms * width, fill)
        return Stage(gates, StateTile(format, terms, panels), units, buffer)


class _Position(NamedTuple):
    """Of one vector of units."""

    time: Reg
    direction: Reg
    sample: Reg
    unit: Reg
    mask: Reg | None


@dataclass(frozen=True)
class Recurrence(Kernel):
    """Runs the ticks in [first_tick, end_tick), each a stage of a step. An item is a direction, a group and a part."""

    cell: Cell
    layout: str
    activations: tuple[str, ...]
    is_backward: bool
    """Of the first direction. The second always is."""
    stages: tuple[Stage, ...]
    projected: View
    bias: View | None
    lengths: View | None
    rows: View
    groups: Word
    """Of samples."""
    parts: Word
    """Of the blocks."""
    first_tick: Word
    end_tick: Word
    lanes: int

    @property
    def items(self) -> Dim:
        return self.rows.shape[1] * self.groups.size * self.parts.size

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        a_step = dims.product(self.rows.shape[1:]) * self.projected.shape[3]
        return "float32", (self.end_tick.size - self.first_tick.size) * (a_step // len(self.stages))

    @property
    def cost(self) -> Dim:
        _, directions, batch, _ = self.rows.shape
        return (self.end_tick.size - self.first_tick.size) * directions * _cycles_a_tick(self.stages, batch, self.lanes)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        groups, parts = k.word(self.groups), k.word(self.parts)
        steps, batch = k.size(self.projected.shape[0]), k.size(self.rows.shape[2])
        for item in k.loop(begin, end):
            direction, group, part = item // parts // groups, item // parts % groups, item % parts
            is_backward = direction.eq(0 if self.is_backward else 1)
            samples = group * batch // groups, (group + 1) * batch // groups
            for tick in k.loop(k.word(self.first_tick), k.word(self.end_tick)):
                step = tick // len(self.stages)
                time = k.select(is_backward, steps - 1 - step, step)
                before = k.select(is_backward, time + 2, time)
                for number, stage in enumerate(self.stages):
                    with k.when((tick % len(self.stages)).eq(number)):
                        low, high = part * stage.blocks // parts, (part + 1) * stage.blocks // parts
                        for turn in k.loop(low, high):
                            block = k.select((step & 1).eq(0), turn, low + high - 1 - turn)
                            self._block(k, stage, block, time, before, direction, samples)

    def _block(
        self,
        k: KernelEmitter,
        stage: Stage,
        block: Reg,
        time: Reg,
        before: Reg,
        direction: Reg,
        samples: tuple[Reg, Reg],
    ) -> None:
        """`before` is the row of the state that this step starts from."""
        size, (first, end) = stage.tile.terms, samples
        tallest = min(stage.tile.tallest(k.target), dims.high(self.rows.shape[2]))
        source = k.size(self.projected.shape[0]) + 3 if stage is not self.stages[0] else before
        weights = k.buffer(stage.weights) + (direction * stage.blocks + block) * (size * stage.columns)
        sums, tiles = k.stack(float32, tallest * stage.columns), (end - first + tallest - 1) // tallest
        for tile in k.loop(tiles):
            top, bottom = (first + (end - first) * number // tiles for number in (tile, tile + 1))
            for height in k.switch(bottom - top, range(1, tallest + 1)):
                if height is not None:
                    states = element(k, self.rows, source, direction, top)
                    k.call(replace(stage.tile, height=height), states, weights, sums)
            for sample in k.loop(top, bottom):
                for unit in k.loop(block * stage.units, k.min((block + 1) * stage.units, size), self.lanes):
                    mask = k.lanes_below(size - unit, self.lanes) if size % self.lanes else None
                    own = sums + ((sample - top) * stage.columns + unit - block * stage.units)
                    recalled = {gate: own.load(n * stage.units, self.lanes) for n, gate in enumerate(stage.gates)}
                    self._gates(k, recalled, before, _Position(time, direction, sample, unit, mask))

    def _gates(self, k: KernelEmitter, recalled: dict[str, Reg], before: Reg, at: _Position) -> None:
        """`recalled` has each gate's product of the state and the recurrent weights."""
        functions = [ACTIVATIONS[name] for name in self.activations]
        spare = k.size(self.projected.shape[0]) + 2

        def row(number: Index) -> Pointer:
            return element(k, self.rows, number, at.direction, at.sample) + at.unit

        def load(source: Pointer, gate: str | None = None) -> Reg:
            return source.load(self.layout.index(gate) * k.size(self.rows.shape[3]) if gate else 0, self.lanes, at.mask)

        def update(number: Index, new: Reg, old: Reg) -> None:
            if self.lengths:
                new = k.select(at.time < element(k, self.lengths, at.sample)[0], new, old)
            row(number).store(new, mask=at.mask)

        def total(gate: str) -> Reg:
            return projected(gate) + recalled[gate]

        def projected(gate: str) -> Reg:
            return load(element(k, self.projected, at.time, at.sample, at.direction) + at.unit, gate)

        if self.bias:
            biases = element(k, self.bias, at.direction) + at.unit
            recalled = {gate: product + load(biases, gate) for gate, product in recalled.items()}
        hidden = load(row(before))
        if self.cell == "rnn":
            update(at.time + 1, functions[0](total("n")), hidden)
        elif self.cell == "lstm":
            gate, activate, squash = functions
            old_cell = load(row(spare))
            cell = gate(total("f")) * old_cell + gate(total("i")) * activate(total("g"))
            update(spare, cell, old_cell)
            update(at.time + 1, gate(total("o")) * squash(cell), hidden)
        elif "n" not in recalled:
            row(spare).store(functions[0](total("z")), mask=at.mask)
            row(spare + 1).store(functions[0](total("r")) * hidden, mask=at.mask)
        else:
            gate, activate = functions
            if self.cell == "gru":
                kept, new = gate(total("z")), projected("n") + gate(total("r")) * recalled["n"]
            else:
                kept, new = load(row(spare)), total("n")
            update(at.time + 1, kept * hidden + (1 - kept) * activate(new), hidden)


def _cycles_a_tick(stages: tuple[Stage, ...], batch: Dim, lanes: int) -> Dim:
    """For one direction. A vector of weights takes a cycle to load, or half of one for each sample."""
    vectors = sum(stage.blocks * stage.columns * stage.tile.terms for stage in stages) // (lanes * len(stages))
    return dims.maximum(batch, 2) * (vectors // 2 + 100)


def lower(site: Site) -> None:
    plan, node = site.plan, site.node
    steps, batch, directions, _ = node["projected"].shape
    weights, lanes = known_array(node["recurrent_weight"]), plan.target.lanes(float32)
    assert weights is not None
    format, layout = narrowest_format(weights), node["layout"]
    passes = [layout[:2], layout[2:]] if node["cell"] == "gru_reset_before" else [layout]
    stages = tuple(Stage.of(plan, gates, layout, weights, format) for gates in passes)

    cycles, threads = _cycles_a_tick(stages, batch, lanes), dims.ceildiv(plan.threads, directions)
    worthwhile = dims.maximum(cycles // (plan.target.tuning.cycles_worth_sharing // 2), 1)
    needed = dims.ceildiv(threads, dims.maximum(batch // _ROWS_WORTH_A_THREAD, 1))
    parts = _named(plan, dims.minimum(worthwhile, needed, stages[0].blocks))
    groups = dims.minimum(dims.ceildiv(threads, parts), batch)
    ticks = steps * len(stages)
    at_once = _named(plan, dims.maximum(dims.maximum(2 - parts, 0) * (_CYCLES_A_LAUNCH // cycles), 1))

    kernel = Recurrence(
        cell=node["cell"],
        layout=layout,
        activations=tuple(node["activations"]),
        is_backward=node["direction"] == "backward",
        stages=stages,
        projected=site.rows(node["projected"]),
        bias=site.rows(node["recurrent_bias"]) if node["recurrent_bias"] else None,
        lengths=site.fuser.view(node["sequence_lengths"]) if node["sequence_lengths"] else None,
        rows=_with_initial_states(site),
        groups=Word(groups),
        parts=Word(parts),
        first_tick=Word(0),
        end_tick=Word(ticks),
        lanes=lanes,
    )
    if dims.at_most(ticks, at_once):
        plan.launch(kernel)
        return
    plan.define(tick := dims.fresh(0, 1 << 40), 0)
    with plan.inside((repeat := Repeat(ticks - tick)).body):
        following = tick + dims.minimum(at_once, ticks - tick)
        plan.launch(replace(kernel, first_tick=Word(tick), end_tick=Word(following)))
        plan.define(tick, following)
    plan.add(repeat)


def _named(plan: Plan, count: Dim) -> Dim:
    """Keeps the formulas that use a positive count short."""
    if isinstance(count, int):
        return count
    plan.define(name := dims.fresh(1), count)
    return name


def _with_initial_states(site: Site) -> View:
    node, rows = site.node, site.destination()
    steps = node["projected"].shape[0]
    first_rows = {"forward": [0], "backward": [steps + 1], "both": [0, steps + 1]}[node["direction"]]
    states = [(node["hidden_state"], row) for row in first_rows]
    if node["cell_state"]:
        states.append((node["cell_state"], steps + 2))
    for state, row in states:
        site.fuser.write(state, View(rows.buffer, state.shape, rows.strides[1:], rows.at([row, 0, 0, 0])))
    return rows
