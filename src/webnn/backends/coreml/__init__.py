"""Core ML: export, and the `coreml` back end."""

import functools
import json
import warnings
from pathlib import Path

from webnn.backends.base import Options
from webnn.backends.coreml import overflow, runtime
from webnn.backends.coreml.table import COREML
from webnn.backends.coreml.writer import at_boundary, write_package
from webnn.backends.exporting import Exported
from webnn.backends.partitioned import VendorBackend
from webnn.backends.pipeline import count, listing, voided_on_failure, whole
from webnn.passes.placement import Placement

__all__ = ["COREML", "create", "export"]


def export(model: Exported, path: Path) -> None:
    """A package has no host to leave large integers to, so it takes, computes and gives them as int32."""
    table = COREML.derive(name="Core ML", cut_types=frozenset())
    guarded = whole(model.with_fixed_sizes(table.name), table)
    at_risk = overflow.may_be_inexact(guarded.graph)
    guarded = overflow.with_checks(guarded, at_risk, table.abilities)
    checks = {"webnn.checks": json.dumps(list(guarded.checks))} if guarded.checks else {}
    write_package(table, voided_on_failure(guarded, table, at_boundary), path, {**model.metadata, **checks})
    if cut := [Placement.of(node, table.name, f"it gives {node.outputs[0].dtype}") for node in at_risk]:
        title = f"Core ML computes {count(cut)} in 32 bits of floating point, so the package fails from 2**24 up"
        warnings.warn(listing(title, cut, 3), stacklevel=4)


def create(options: Options) -> VendorBackend:
    runtime.check_system()
    return VendorBackend(COREML, functools.partial(runtime.load, options.device), options, per_shape=True)
