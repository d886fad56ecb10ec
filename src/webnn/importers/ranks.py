"""Ranks that depend on data, as after a squeeze of every axis whose size is 1.

The nodes that meet such a rank are converted twice, as the branches of a condition, until their ranks agree again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from webnn import ops
from webnn.errors import NotSupportedError, OperationError
from webnn.importers import static
from webnn.importers.hidden import DroppedAxes
from webnn.ir import Builder, Constant, Dim, Value, dims
from webnn.ir.operator import escaped
from webnn.ir.types import int64
from webnn.passes.folding import known_dimensions

MAX_FORKS = 4
"""How many undecided ranks may be open at once. Each doubles the nodes that depend on it."""

_CHANGES_RANK = "a size that depends on data is 1, which changes a rank where it must be fixed; give Squeeze its axes"
_assumed: ContextVar[tuple[tuple[Dim, bool], ...]] = ContextVar("assumed", default=())

Step = TypeVar("Step", contravariant=True)
Name = TypeVar("Name", bound=Hashable)


class MayBeOne(static.NotStatic):
    """A converter must know whether `size` is 1. Whoever called it answers with `fork`."""

    def __init__(self, size: Dim) -> None:
        super().__init__(sizes=[size])
        self.size = size


def is_one(size: Dim) -> bool:
    """Where the sizes of inputs decide, the model is specialised on them. Where data does, both cases are converted."""
    if size == 1 or dims.differ(size, 1):
        return size == 1
    if not static.depends_on_data(size):
        return static.number_of(size) == 1
    if size in (assumed := dict(_assumed.get())):
        return assumed[size]
    if len(assumed) < MAX_FORKS:
        raise MayBeOne(size)
    static.require(_one_if_one(size), _CHANGES_RANK)
    return False


def _one_if_one(size: Dim) -> Dim:
    return dims.minimum(dims.maximum(size, 0), 1) - dims.minimum(dims.maximum(size - 1, 0), 1)


@contextmanager
def _assuming(size: Dim, case: bool) -> Iterator[None]:
    token = _assumed.set((*_assumed.get(), (size, case)))
    try:
        yield
    finally:
        _assumed.reset(token)


@dataclass(frozen=True)
class AnyRank:
    """A tensor whose rank is known only in a run: `padded` without its first `dropped` axes, which have size 1."""

    padded: Value
    dropped: Dim
    ranks: frozenset[int]

    @staticmethod
    def of(tensor: Value | AnyRank) -> AnyRank:
        return tensor if isinstance(tensor, AnyRank) else AnyRank(tensor, 0, frozenset({tensor.rank}))

    def decided(self) -> Value:
        """The tensor, in the case that is being converted."""
        for rank in sorted(self.ranks)[:-1]:
            missing = self.padded.rank - rank
            if is_one(self.dropped - missing + 1):
                return ops.reshape(self.padded, self.padded.shape[missing:])
        return self.padded

    def at_full_rank(self) -> Value:
        """For where a rank must be fixed. A run that gives another fails."""
        with Builder.active().labelled(Builder.active().label or "Squeeze"):
            static.require(self.dropped, _CHANGES_RANK)
        return self.padded

    def spelled(self, rank: int) -> list[Value]:
        extra = rank - self.padded.rank
        return [ops.reshape(self.padded, [*[1] * extra, *self.padded.shape]), ops.size_as(self.dropped + extra, int64)]


def as_outputs(results: Mapping[str, Value | AnyRank]) -> dict[str, Value]:
    """The outputs of a model. One whose rank varies is accompanied by a hidden one."""
    outputs = {name: AnyRank.of(result).padded for name, result in results.items()}
    for name, result in results.items():
        if isinstance(result, AnyRank):
            outputs[DroppedAxes.of(name, outputs)] = ops.size_as(result.dropped, int64)
    return outputs


class Namespace(Protocol[Step, Name]):
    """What an importer knows of the names in a graph, part of the way through its steps."""

    def reads(self, step: Step) -> Iterable[Name]: ...

    def writes(self, step: Step) -> Iterable[Name]: ...

    def convert(self, step: Step) -> None:
        """Converts one step, which may raise `MayBeOne`."""

    def run(self, steps: Sequence[Step], outputs: Sequence[Name]) -> Sequence[Any]:
        """Converts steps, forking as they need."""

    def define(self, name: Name, item: Value | AnyRank) -> None: ...

    def nested(self) -> Self:
        """A namespace that sees these names, and keeps its own to itself."""


def fork(space: Namespace[Step, Name], size: Dim, steps: Sequence[Step], needed_later: Iterable[Name]) -> int:
    """Converts the first step, which asks whether `size` is 1, and as many more as it takes. Gives their number."""
    last_read = {name: position for position, step in enumerate(steps) for name in space.reads(step)}
    last_read.update(dict.fromkeys(needed_later, len(steps)))
    inside: list[Step] = []
    written: dict[Name, None] = {}
    next_attempt, problem = 1, _CHANGES_RANK
    for position, step in enumerate(steps):
        if position == 0 or any(name in written for name in space.reads(step)) or not _converts(space, step):
            inside.append(step)
            written.update(dict.fromkeys(space.writes(step)))
        is_last = position == len(steps) - 1
        if len(inside) < next_attempt and not is_last:
            continue
        next_attempt = len(inside) * 3 // 2 + 1  # Keeps the work of all attempts linear.
        live = [name for name in written if last_read.get(name, -1) > position]
        regions = Builder.active().region(), Builder.active().region()
        cases = []
        for region, case in zip(regions, (False, True)):
            try:
                with region, _assuming(size, case):
                    cases.append(space.nested().run(inside, live))
            except (OperationError, NotSupportedError) as error:
                if isinstance(error, static.NotStatic) and not case:
                    raise
                problem = f"a rank that depends on data leads to a node that fails: {error}"
                _only(space, size, not case, inside, problem)
                return position + 1
        pairs = list(zip(*cases))
        are_tensors = all(isinstance(item, Value | AnyRank) for pair in pairs for item in pair)
        if are_tensors and (is_last or all(_agree(*pair) for pair in pairs)):
            for name, item in zip(live, joined(static.as_scalar(size).equals(1), regions, pairs)):
                space.define(name, item)
            return position + 1
    _only(space, size, False, inside, problem)
    return len(steps)


def _converts(space: Namespace[Step, Name], step: Step) -> bool:
    """Converts a step, unless it needs a fork of its own."""
    try:
        space.convert(step)
    except static.NotStatic:
        return False
    return True


def _only(space: Namespace[Step, Name], size: Dim, case: bool, steps: Sequence[Step], problem: str) -> None:
    """Converts `steps` for one case, and makes the other an error."""
    with Builder.active().labelled("Squeeze"):
        static.require(_one_if_one(size) - int(case), escaped(problem))
    with _assuming(size, case):
        space.run(steps, [])


def _agree(a: Value | AnyRank, b: Value | AnyRank) -> bool:
    """Whether one tensor can stand for both, without losing a rank or a size that later nodes may need."""
    if isinstance(a, AnyRank) or isinstance(b, AnyRank) or a.rank != b.rank:
        return False
    if any(isinstance(each, Constant) or known_dimensions(each) is not None for each in (a, b)):
        return False
    return not any(isinstance(x, int) and x != y for x, y in zip(a.shape, b.shape))


def joined(
    flag: Value, regions: Sequence[Builder], pairs: Sequence[Sequence[Value | AnyRank]]
) -> list[Value | AnyRank]:
    """Each pair has what a name stands for in the first region, and in the second, which runs if `flag` holds."""
    ranks = [AnyRank.of(a).ranks | AnyRank.of(b).ranks for a, b in pairs]
    graphs = []
    for case, region in enumerate(regions):
        with region:
            outputs = []
            for pair, own in zip(pairs, ranks):
                padded, dropped = AnyRank.of(pair[case]).spelled(max(own))
                outputs += [padded, dropped] if len(own) > 1 else [padded]
            graphs.append(region.finish(outputs))
    if not pairs:
        return []
    results = iter(ops.if_else(flag, then=graphs[1], otherwise=graphs[0]))
    return [
        AnyRank(next(results), ops.dimension_of(next(results), 0, max(own)), own) if len(own) > 1 else next(results)
        for own in ranks
    ]
