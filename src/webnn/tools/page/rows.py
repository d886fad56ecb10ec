"""Draws a graph as version control draws history: a row for each node, and a lane for each result while it is needed.

Unlike a free layout, this reads the same at ten nodes and at ten thousand, and leaves room for a table beside it.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from webnn import ops
from webnn.ir import Constant, Graph, Input, Node, Output, TensorType, Value, dims

_LARGEST_SPELLED_OUT = 8


class Result(NamedTuple):
    """An output of the whole graph."""

    name: str
    value: Value


Subject: TypeAlias = Node | Input | Result


@dataclass
class TableRow:
    subject: Subject
    inside: tuple[str, ...]
    """The branches and loop bodies that hold it, outermost first."""
    sources: dict[Value, int] = field(default_factory=dict)
    """The row of each value that it reads, but for constants."""
    lane: int = 0

    def described(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        subject = self.subject
        if isinstance(subject, Node):
            kind, operator, label, results = "node", subject.operator.name, subject.label, list[Value](subject.outputs)
            options = [(key, repr(value)) for key, value in subject.options.items() if _is_worth_showing(value)]
        else:
            kind = operator = "input" if isinstance(subject, Input) else "output"
            label, results, options = subject.name, [subject if isinstance(subject, Input) else subject.value], []
        return {
            "kind": kind,
            "operator": operator,
            "label": label,
            "types": [str(value.type) for value in results],
            "sized": [str(TensorType(v.dtype, [dims.substitute(size, sizes) for size in v.shape])) for v in results],
            "operands": [self._operand(name, value) for name, value in _reads(subject)],
            "options": options,
            "inside": self.inside,
            "lane": self.lane,
        }

    def _operand(self, name: str, value: Value) -> dict[str, Any]:
        operand = {"name": name, "type": str(value.type)}
        if not isinstance(value, Constant):
            return operand | {"row": self.sources[value]}
        array = value.array
        stored = math.prod(size for size, stride in zip(array.shape, array.strides) if stride)
        text = str(array.tolist()) if array.size <= _LARGEST_SPELLED_OUT else value.name
        return operand | {"constant": text, "bytes": stored * value.dtype.bits // 8}


def lay_out(graph: Graph, groups: Sequence[Sequence[Node]]) -> list[TableRow]:
    """Keeps each of `groups` together as far as it can."""
    inside = dict(_subjects(graph, ()))
    results = [Result(name, value) for name, value in graph.outputs.items()]
    numbers = _numbered([*inside, *results], groups)
    rows = [
        TableRow(
            subject, inside.get(subject, ()), {v: numbers[maker] for _, v in _reads(subject) if (maker := _maker(v))}
        )
        for subject in numbers
    ]
    _assign_lanes(rows)
    return rows


def _numbered(subjects: Sequence[Subject], groups: Sequence[Sequence[Node]]) -> dict[Subject, int]:
    """Depth first and the longest chain first, so that a row comes just before it is needed, and lanes stay few."""
    depths: dict[Subject, int] = {}
    results = defaultdict[Subject, list[Subject]](list)
    for subject in subjects:
        depths[subject] = 1 + max((depths[maker] for maker in _makers(subject)), default=0)
        for maker in _makers(subject) if isinstance(subject, Result) else ():
            results[maker].append(subject)
    unopened: dict[Subject, Sequence[Node]] = {node: group for group in reversed(groups) for node in group}
    numbers: dict[Subject, int] = {}
    pending = sorted(subjects, key=depths.__getitem__)
    while pending:
        subject = pending[-1]
        if group := unopened.pop(subject, None):
            for node in group:
                unopened.pop(node, None)
            outside = [maker for node in group for maker in _makers(node) if maker not in group]
            pending += [*sorted(group, key=lambda node: -depths[node]), *sorted(outside, key=depths.__getitem__)]
        elif needed := [maker for maker in _makers(subject) if maker not in numbers]:
            pending += sorted(needed, key=depths.__getitem__)
        elif pending.pop() not in numbers:
            numbers[subject] = len(numbers)
            pending += reversed(results[subject])
    return numbers


def _assign_lanes(rows: Sequence[TableRow]) -> None:
    last_reader = {source: number for number, row in enumerate(rows) for source in row.sources.values()}
    free: list[int] = []
    unused = itertools.count()
    for number, row in enumerate(rows):
        for source in set(row.sources.values()):
            if last_reader[source] == number:
                heapq.heappush(free, rows[source].lane)
        row.lane = heapq.heappop(free) if free else next(unused)
        if number not in last_reader:
            heapq.heappush(free, row.lane)


def _subjects(graph: Graph, inside: tuple[str, ...]) -> Iterator[tuple[Subject, tuple[str, ...]]]:
    yield from ((value, inside) for value in graph.inputs)
    for node in graph.nodes:
        for name, region in _regions(node):
            yield from _subjects(region, (*inside, f"{name} of {node}"))
        if node.operator is not ops.require:
            yield node, inside


def _regions(node: Node) -> list[tuple[str, Graph]]:
    return [(name, argument) for name, argument in node.arguments.items() if isinstance(argument, Graph)]


def _reads(subject: Subject) -> list[tuple[str, Value]]:
    if not isinstance(subject, Node):
        return [("value", subject.value)] if isinstance(subject, Result) else []
    from_regions = [(name, value) for name, region in _regions(subject) for value in region.outputs.values()]
    return [*subject.operator.operands_in(subject.arguments), *from_regions]


def _makers(subject: Subject) -> list[Subject]:
    return [maker for _, value in _reads(subject) if (maker := _maker(value))]


def _maker(value: Value) -> Subject | None:
    return value.node if isinstance(value, Output) else value if isinstance(value, Input) else None


def _is_worth_showing(option: object) -> bool:
    return option is not None and not isinstance(option, Graph)
