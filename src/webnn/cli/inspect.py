"""Show a model's inputs, outputs, operators, weights and metadata, without compiling it.

With --html, write a page that needs no network: the graph, what was fused, where each node runs and what it costs.
On the cpu back end, that compiles and times the model. The device of another back end need not be present.
"""

import argparse
import math
import os
import timeit
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from webnn import ops
from webnn.api.graph import described
from webnn.cli import options
from webnn.cli.reporting import Status, as_json, note, print_table, progress, type_of
from webnn.destinations import writing
from webnn.errors import OperationError
from webnn.importers import NeedsInputs, Origin, read_model
from webnn.importers.hidden import Hidden
from webnn.ir import Constant, Graph, Signature, dims, format_graph
from webnn.passes import optimize
from webnn.passes.placement import Explanation

_MOST_RUNS, _SECONDS_OF_RUNS = 15, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, required=False)
    parser.add_argument("--graph", action="store_true", help="also list every node")
    parser.add_argument("--optimized", action="store_true", help="show the graph after the portable passes")
    parser.add_argument("--html", nargs="?", const="", metavar="FILE", help="write a page; default: MODEL's name, here")
    options.add_context(parser)
    options.add_inputs(parser)


def execute(arguments: argparse.Namespace) -> Status:
    if arguments.model is None:  # In `--html MODEL`, argparse takes the model for the page's name.
        if not arguments.html:
            raise TypeError("inspect needs a MODEL")
        arguments.model, arguments.html = arguments.html, ""
    if arguments.html is not None:
        path = _write_page(arguments)
        print(as_json({"page": str(path)}) if arguments.json else path)
        return Status.SUCCESS
    with progress("Reading the model"):
        try:
            model = read_model(arguments.model, dict(arguments.dim))
        except NeedsInputs as incomplete:
            note(f"Only the declared inputs and outputs can be shown, since {incomplete}.")
            graph = Graph([], [], {})
            facts = _facts(incomplete.declared, graph, incomplete.metadata)
            input_ports, output_ports = incomplete.input_ports, incomplete.output_ports
        else:
            graph = optimize(model.graph) if arguments.optimized else model.graph
            signature = Hidden.of(model.graph).visible(Signature.of(graph))
            facts = _facts(replace(signature, defaults=model.defaults), graph, model.metadata)
            input_ports, output_ports = model.input_ports, Hidden.of(model.graph).ports
    facts |= {"inputs": described(facts["inputs"], input_ports), "outputs": described(facts["outputs"], output_ports)}
    if arguments.json:
        print(as_json(facts | ({"graph": format_graph(graph)} if arguments.graph else {})))
        return Status.SUCCESS
    sections = {
        "Inputs": list(facts["inputs"].items()),
        "Optional inputs": list(facts["optional_inputs"].items()),
        "Outputs": list(facts["outputs"].items()),
        "Dimensions": [[", ".join(facts["dimensions"])]] if facts["dimensions"] else [],
        "Operators": list(facts["operators"].items()),
        "Weights": [[dtype, f"{w['elements']:,}", _amount(w["bytes"])] for dtype, w in facts["weights"].items()],
        "Metadata": [[key, text if len(text) <= 80 else f"{text:.77}..."] for key, text in facts["metadata"].items()],
    }
    for title, rows in sections.items():
        if rows:
            print(title)
            print_table(rows, indent="  ")
    if arguments.graph:
        print(f"\n{format_graph(graph)}", end="")
    return Status.SUCCESS


def _amount(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 100_000 else f"{size:,} bytes"


def _write_page(arguments: argparse.Namespace) -> Path:
    from webnn.tools.page import is_page

    path = Path(arguments.html or f"{Path(arguments.model).stem}.html")
    options.check_destination(path, arguments)
    options.check_kind("--html", path, ".html", ".htm")
    if not arguments.html and os.path.lexists(path) and not is_page(path):
        raise TypeError(
            f'"{path}" is not a page that inspect wrote; to replace it, or to choose a name, use --html FILE'
        )
    page = _timed_page(arguments) if arguments.backend == "cpu" else _placement_page(arguments)
    with writing(path) as draft:
        draft.write_text(page, "utf-8")
    return path


def _timed_page(arguments: argparse.Namespace) -> str:
    from webnn.runtime.executable import CpuExecutable
    from webnn.tools.page import render_page
    from webnn.tools.profile import profile

    model = options.model_from(arguments)
    feeds = options.feeds_from(arguments, model)
    graph, (executable, inputs) = model.graph_for(feeds), model.executable_for(feeds)
    assert isinstance(executable, CpuExecutable)
    _, sizes = Signature.of(graph).bind(inputs)
    try:
        with progress("Profiling"):
            first_run = timeit.timeit(lambda: model.run(feeds), number=1)
            times = profile(model, feeds, runs=min(_MOST_RUNS, math.ceil(_SECONDS_OF_RUNS / first_run)))
    except (TypeError, OperationError) as error:
        note(f"The page has no times, because the model fails on these inputs (see --input and --shape): {error}")
        times, facts = None, {"Not timed": str(error)}
    else:
        facts = {"Timed with": ", ".join(f"{name} = {size}" for name, size in sizes.items())} if sizes else {}
    facts["Threads"] = str(executable.threads)
    explanation = Explanation.whole(graph, arguments.backend)
    return render_page(arguments.model, graph, explanation, executable.program.steps, times, sizes, facts)


def _placement_page(arguments: argparse.Namespace) -> str:
    from webnn.tools.explain import explain
    from webnn.tools.page import render_page

    with progress("Placing the nodes"):
        graph = Origin(arguments.model).read(dict(arguments.dim)).graph
        explanation, absence = explain(graph, arguments.backend, options.backend_options(arguments))
    facts = {"Places": f"from the lowering table alone; the runtime may move more: {absence}"} if absence else {}
    return render_page(arguments.model, graph, explanation, facts=facts)


def _facts(signature: Signature, graph: Graph, metadata: Mapping[str, str]) -> dict[str, Any]:
    nodes = [node for node in graph.walk() if node.operator is not ops.require]
    elements = Counter[Any]()
    for constant in {value for node in nodes for value in node.operands if isinstance(value, Constant)}:
        elements[constant.dtype] += constant.array.size
    optional = {name: signature.inputs.get(name) or type_of(array) for name, array in signature.defaults.items()}
    return {
        "inputs": {name: type for name, type in signature.inputs.items() if name not in optional},
        "optional_inputs": optional,
        "outputs": dict(signature.outputs),
        "dimensions": sorted(dims.names_in(size for type in signature.inputs.values() for size in type.shape)),
        "operators": dict(Counter(node.operator.name for node in nodes).most_common()),
        "weights": {dtype: {"elements": n, "bytes": n * dtype.bits // 8} for dtype, n in elements.most_common()},
        "metadata": dict(metadata),
    }
