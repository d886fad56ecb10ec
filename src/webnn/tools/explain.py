"""Says where a graph's nodes would run, even if the device is absent."""

import dataclasses
import warnings

from webnn import backends
from webnn.backends import Options
from webnn.backends.partitioned import VendorBackend
from webnn.backends.pipeline import Plan
from webnn.errors import FallbackWarning, NotSupportedError
from webnn.ir import Graph
from webnn.passes.placement import Explanation

EXPLAINED = ("cpu", "reference", *backends.TABLES)


def explain(graph: Graph, backend: str, options: Options | None = None) -> tuple[Explanation, str | None]:
    """The places of the nodes, and why the vendor's runtime could not be asked about its own moves, if it could not."""
    if backend not in EXPLAINED:
        raise TypeError(f'there is no back end named "{backend}"; the back ends are {", ".join(EXPLAINED)}')
    if backend not in backends.TABLES:
        return Explanation.whole(graph, backend), None
    runnable = next((name for name in backends.NAMES if name == backend), None)
    absence = None
    if runnable:
        try:
            vendor = backends.create(runnable, dataclasses.replace(options or Options(), fallback=True))
        except NotSupportedError as error:
            absence = str(error)
        else:
            assert isinstance(vendor, VendorBackend)
            with warnings.catch_warnings(action="ignore", category=FallbackWarning):
                return vendor.compile(graph).explain(), None
    return Plan.of(graph, backends.lowering_table(backend)).explanation, absence
