"""Time a model: loading it, its first run, and the runs after that."""

import argparse
import time

import numpy as np

from webnn.cli import options
from webnn.cli.reporting import Status, as_json, print_table, progress, type_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    options.add_context(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=options.at_least(0, float), default=2, help="how long to time; default: 2")
    length.add_argument("--runs", type=options.at_least(1), metavar="N", help="how many runs to time")


def execute(arguments: argparse.Namespace) -> Status:
    start = time.perf_counter()
    model = options.model_from(arguments)
    load_ms = 1000 * (time.perf_counter() - start)
    feeds = options.feeds_from(arguments, model)

    def timed_run() -> float:
        start = time.perf_counter()
        model.run(feeds)
        return 1000 * (time.perf_counter() - start)

    with progress("Timing"):
        first_ms = timed_run()
        deadline = time.perf_counter() + arguments.seconds
        times = [timed_run()]
        while len(times) < arguments.runs if arguments.runs else time.perf_counter() < deadline:
            times.append(timed_run())
    fastest, median, slow, slowest = np.percentile(times, [0, 50, 90, 100]).tolist()
    figures = {
        "load": load_ms,
        "first_run": first_ms,
        "median": median,
        "fastest": fastest,
        "p90": slow,
        "slowest": slowest,
    }
    if arguments.json:
        inputs = {name: type_of(array) for name, array in feeds.items()}
        times_ms = {f"{name}_ms": ms for name, ms in figures.items()}
        print(as_json({"backend": model.context.backend, "inputs": inputs, "runs": len(times), **times_ms}))
    else:
        rows = [[name.replace("_", " "), f"{ms:10.3f} ms"] for name, ms in figures.items()]
        print_table([*rows, ["runs", f"{len(times):6}"]])
    return Status.SUCCESS
