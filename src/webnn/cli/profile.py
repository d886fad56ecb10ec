"""Show where a run on the CPU spends its time, by kernel and by source node.

"Of limit" compares with the least time that this machine needs for a kernel's arithmetic or for reading its weights.
A kernel that skips zeros can pass 100%.
"""

import argparse
from dataclasses import asdict
from pathlib import Path

from webnn.cli import options
from webnn.cli.reporting import Status, as_json, print_table, progress
from webnn.destinations import writing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    options.add_context(parser)
    parser.add_argument("--runs", type=options.at_least(1), default=15, metavar="N", help="default: 15")
    parser.add_argument("--top", type=options.at_least(1), default=15, metavar="N", help="rows a table; default: 15")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace that ui.perfetto.dev opens")


def execute(arguments: argparse.Namespace) -> Status:
    from webnn.tools.profile import profile

    options.check_destination(arguments.trace, arguments)
    options.check_kind("--trace", arguments.trace, ".json", ".trace")
    model = options.model_from(arguments)
    feeds = options.feeds_from(arguments, model)
    with progress("Profiling"):
        result = profile(model, feeds, arguments.runs)
    if arguments.trace:
        with writing(arguments.trace) as draft:
            draft.write_text(as_json(result.trace_events()), "utf-8")
    tables = {"kernel": result.by_kernel(), "node": result.by_node()}
    if arguments.json:
        rows = {f"{title}s": list(map(asdict, totals)) for title, totals in tables.items()}
        print(as_json({"seconds": result.seconds, "floor": result.floor, **rows}))
        return Status.SUCCESS
    print(f"{result.seconds * 1e3:.3f} ms in {len(result.launches)} launches; the floor is {result.floor * 1e3:.3f} ms")
    for title, totals in tables.items():
        print()
        print_table(
            [("      ms", "of run", "of limit", "launches", title)]
            + [
                (
                    f"{total.seconds * 1e3:8.3f}",
                    f"{total.seconds / result.seconds:6.1%}",
                    f"{total.floor / total.seconds:8.0%}" if total.floor else "",
                    f"{total.launches:8}",
                    total.name,
                )
                for total in totals[: arguments.top]
                if total.seconds
            ]
        )
    return Status.SUCCESS
