"""One offline page about a model: its graph, what was fused, where each node runs and what it costs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from string import Template

from webnn.ir import Graph
from webnn.passes import optimize
from webnn.passes.placement import Explanation
from webnn.runtime.program import KernelStep
from webnn.tools.page.attribution import Attribution, replaced_labels
from webnn.tools.page.rows import lay_out
from webnn.tools.profile import Profile


def render_page(
    title: str,
    graph: Graph,
    explanation: Explanation,
    steps: Sequence[KernelStep] = (),
    profile: Profile | None = None,
    sizes: Mapping[str, int] | None = None,
    facts: Mapping[str, str] | None = None,
) -> str:
    """HTML for `graph` as the portable passes leave it. Kernels and places are matched with nodes by their labels.

    `sizes` are those that the named dimensions had in `profile`, and `facts` are listed as they are.
    """
    shown = optimize(graph)
    attribution = Attribution(shown)
    kernels = attribution.kernels(steps, profile)
    places, replaced = attribution.places(explanation), replaced_labels(graph, shown)
    rows = lay_out(shown, [kernel.nodes for kernel in kernels])
    row_of = {row.subject: number for number, row in enumerate(rows)}
    described = [row.described(sizes or {}) for row in rows]
    for row, entry in zip(rows, described):
        entry["places"] = list(map(asdict, places.get(row.subject, ())))
        entry["replaces"] = replaced.get(row.subject, [])
    data = {
        "title": title,
        "backend": explanation.backend,
        "facts": list((facts or {}).items()),
        "rows": described,
        "kernels": [vars(kernel) | {"nodes": [row_of[node] for node in kernel.nodes]} for kernel in kernels],
    }
    # Without "<", no name can end the element that holds the data. The script puts names only into text nodes.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return Template(_part("html")).substitute(style=_part("css"), script=_part("js"), data=text)


def is_page(path: Path) -> bool:
    """Whether the file begins as those of `render_page` do."""
    head = _part("html").partition("$")[0]
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(head)) == head


def _part(suffix: str) -> str:
    return (resources.files(__name__) / f"page.{suffix}").read_text("utf-8")
