"""Says where a graph's nodes would run, even if the device is absent."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from webnn import backends
from webnn.backends import Options, javascript
from webnn.backends.cpu import CpuBackend
from webnn.backends.options import check_options, unused_options
from webnn.backends.partitioned import VendorBackend
from webnn.backends.pipeline import PlacedGraph
from webnn.errors import FallbackWarning, NotSupportedError
from webnn.ir import Graph
from webnn.passes.placement import Explanation

EXPLAINED = ("cpu", "reference", *backends.TABLES)


def explain(
    graph: Graph, backend: str, options: Options | None = None, limits: Mapping[str, Any] | None = None
) -> tuple[Explanation, str | None]:
    """The places of the nodes, and why the vendor's runtime could not be asked about its own moves, if it could not.

    `limits` are a browser's `opSupportLimits()`, for "javascript".
    """
    if backend not in EXPLAINED:
        raise TypeError(f'there is no back end named "{backend}"; the back ends are {", ".join(EXPLAINED)}')
    options = options or Options()
    check_options(backend, options)
    explanation, absence = _placements(graph, backend, options, limits)
    return dataclasses.replace(explanation, unused_options=unused_options(backend, options)), absence


def _placements(
    graph: Graph, backend: str, options: Options, limits: Mapping[str, Any] | None
) -> tuple[Explanation, str | None]:
    if backend == "javascript":
        return javascript.explain(graph, limits), "no browser's limits were given" if limits is None else None
    if limits is not None:
        raise TypeError(f'a browser\'s limits apply to "javascript", not to "{backend}"')
    if backend == "cpu":
        return Explanation.whole(graph, backend, CpuBackend(options).compile(graph).program.choices), None
    if backend not in backends.TABLES:
        return Explanation.whole(graph, backend), None
    try:
        name = backends.NAMES[backends.NAMES.index(backend)]
        vendor = backends.create(name, dataclasses.replace(options, fallback=True))
    except NotSupportedError as error:
        return PlacedGraph.of(graph, backends.lowering_table(backend)).explanation, str(error)
    assert isinstance(vendor, VendorBackend)
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        return vendor.compile(graph).explain(), None
