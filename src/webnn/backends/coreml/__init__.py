"""Core ML: export, and the `coreml` back end."""

import functools
import json
import warnings
from pathlib import Path

from webnn.backends.base import Options
from webnn.backends.coreml import runtime
from webnn.backends.coreml.table import COREML
from webnn.backends.coreml.writer import WIDE, write_package
from webnn.backends.exporting import Exported
from webnn.backends.partitioned import VendorBackend
from webnn.backends.pipeline import count, listing, whole
from webnn.ir import Graph, Value
from webnn.ir.types import int32
from webnn.passes.bounds import Bounds, Interval
from webnn.passes.placement import Placement

__all__ = ["COREML", "create", "export"]


def export(model: Exported, path: Path) -> None:
    """A package has no host to leave wide integers to, so it takes, computes and gives them as int32."""
    table = COREML.derive(name="Core ML", cut_types=frozenset())
    guarded = whole(model.with_fixed_sizes(table.name), table)
    checks = {"webnn.checks": json.dumps(list(guarded.checks))} if guarded.checks else {}
    write_package(table, guarded.graph, path, {**model.metadata, **checks})
    if cut := _may_overflow(guarded.graph):
        warnings.warn(listing(f"Core ML computes {count(cut)} in 32 bits, which may be too few", cut, 3), stacklevel=4)


def create(options: Options) -> VendorBackend:
    runtime.check_system()
    return VendorBackend(COREML, functools.partial(runtime.load, options.device), options, per_shape=True)


def _may_overflow(graph: Graph) -> list[Placement]:
    """The nodes at which wide integers could first leave int32, given inputs that fit."""
    lowest, highest = Interval.of(int32)
    known: dict[Value, Interval] = {
        value: Interval(lowest if value.dtype.is_signed else 0, highest)
        for value in graph.inputs
        if value.dtype in WIDE
    }
    bounds = Bounds(known)
    bounds.bound_iterations(graph)

    def fits(value: Value) -> bool:
        return value.dtype not in WIDE or bounds(value).fits(int32)

    return [
        Placement.of(node, COREML.name, f"it gives {node.outputs[0].dtype}")
        for node in graph.walk()
        if all(map(fits, node.operands)) and not all(map(fits, node.outputs))
    ]
