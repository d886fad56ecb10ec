"""Show a model's inputs, outputs, operators, weights and metadata, without compiling it."""

import argparse
from collections import Counter
from typing import Any

from webnn import ops
from webnn.cli import options
from webnn.cli.reporting import Status, as_json, print_table, progress
from webnn.importers import ImportedModel, read_model
from webnn.ir import Constant, Graph, Signature, dims, format_graph
from webnn.passes import optimize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--graph", action="store_true", help="also list every node")
    parser.add_argument("--optimized", action="store_true", help="show the graph after the portable passes")


def execute(arguments: argparse.Namespace) -> Status:
    with progress("Reading the model"):
        model = read_model(arguments.model, dict(arguments.dim))
        graph = optimize(model.graph) if arguments.optimized else model.graph
    facts = _facts(model, graph)
    if arguments.json:
        print(as_json(facts | ({"graph": format_graph(graph)} if arguments.graph else {})))
        return Status.SUCCESS
    sections = {
        "Inputs": list(facts["inputs"].items()),
        "Outputs": list(facts["outputs"].items()),
        "Dimensions": [[", ".join(facts["dimensions"])]] if facts["dimensions"] else [],
        "Operators": list(facts["operators"].items()),
        "Weights": [
            [dtype, f"{w['elements']:,}", f"{w['bytes'] / 1e6:.1f} MB"] for dtype, w in facts["weights"].items()
        ],
        "Metadata": [[key, text if len(text) <= 80 else f"{text:.77}..."] for key, text in facts["metadata"].items()],
    }
    for title, rows in sections.items():
        if rows:
            print(title)
            print_table(rows, indent="  ")
    if arguments.graph:
        print(f"\n{format_graph(graph)}", end="")
    return Status.SUCCESS


def _facts(model: ImportedModel, graph: Graph) -> dict[str, Any]:
    signature = Signature.of(graph)
    nodes = [node for node in graph.walk() if node.operator is not ops.require]
    elements = Counter[Any]()
    for constant in {value for node in nodes for value in node.operands if isinstance(value, Constant)}:
        elements[constant.dtype] += constant.array.size
    return {
        "inputs": dict(signature.inputs),
        "outputs": dict(signature.outputs),
        "dimensions": sorted(dims.names_in(size for value in graph.inputs for size in value.shape)),
        "operators": dict(Counter(node.operator.name for node in nodes).most_common()),
        "weights": {dtype: {"elements": n, "bytes": n * dtype.bits // 8} for dtype, n in elements.most_common()},
        "metadata": dict(model.metadata),
    }
