"""Time every WebNN operator beside ONNX Runtime, and print a Markdown table.

    python benchmarks/operators.py [--size large] [PATTERN]

PATTERN is a regular expression for the cases, as the table shows them. Each is a graph of one operator, run through
`context.compute`. ONNX Runtime gets ONNX's own operator where there is one. Where WebNN asks for more than ONNX gives
(clamped indices, uint8 truth values), its time includes the nodes that make up the difference.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import plain_onnx
from engines import Arrays, Settings, load_onnxruntime
from operator_cases import CASES, Case, Tensor
from results import record

import webnn


def build(context: webnn.MLContext, case: Case) -> tuple[webnn.MLGraph, Arrays]:
    builder, rng, feeds = webnn.MLGraphBuilder(context), np.random.default_rng(0), {}

    def operand(argument: object) -> object:
        if isinstance(argument, list):
            return list(map(operand, argument))
        if not isinstance(argument, Tensor):
            return argument
        if argument.constant:
            return builder.constant(argument.sample(rng))
        feeds[name := f"x{len(feeds)}"] = argument.sample(rng)
        return builder.input(name, argument.shape, argument.dtype)

    options = {name: operand(option) for name, option in case.options.items()}
    results = getattr(builder, case.operator)(*map(operand, case.arguments), **options)
    results = results if isinstance(results, list | tuple) else [results]
    return builder.build({f"y{position}": result for position, result in enumerate(results)}), feeds


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(
    context: webnn.MLContext, case: Case, settings: Settings, seconds: float, rounds: int
) -> tuple[float, float]:
    graph, feeds = build(context, case)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        plain_onnx.save(graph, path := Path(folder, "case.onnx"))
        for _ in range(rounds):
            ours.append(median_seconds(partial(context.compute, graph, feeds), seconds))
            # A session's threads spin long after a run, so none outlives its turn.
            theirs.append(median_seconds(partial(load_onnxruntime(path, settings), feeds), seconds))
    return min(ours), min(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--size", choices=CASES, help="by default, both")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--instruction-set", help="for webnn; ONNX Runtime always takes the best")
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of one engine's turn")
    parser.add_argument("--rounds", type=int, default=2, help="a time is the best turn's median")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args()
    sizes = [arguments.size] if arguments.size else CASES
    cases = [case for size in sizes for case in CASES[size] if re.search(arguments.pattern, str(case))]
    if not cases:
        parser.error(f"no case matches {arguments.pattern}")
    context = webnn.create_context(threads=arguments.threads, instruction_set=arguments.instruction_set)
    speeds, rows = {}, {}
    print("| Case | webnn, us | ONNX Runtime, us | Speed |\n| --- | ---: | ---: | ---: |")
    for case in cases:
        ours, theirs = measure(context, case, Settings(arguments.threads), arguments.seconds, arguments.rounds)
        speeds[str(case)] = theirs / ours
        rows[str(case)] = {"ort": {"ms": 1000 * theirs}, "webnn": {"ms": 1000 * ours}}
        print(f"| {case} | {1e6 * ours:.1f} | {1e6 * theirs:.1f} | {theirs / ours:.2f}x |", flush=True)
    if arguments.json:
        record(arguments.json, rows, arguments.threads, arguments.instruction_set, seconds=arguments.seconds)
    slowest = min(speeds, key=speeds.__getitem__)
    print(f"\nGeometric mean of {len(speeds)}: {statistics.geometric_mean(speeds.values()):.2f}x.")
    print(f"Lowest: {speeds[slowest]:.2f}x, for {slowest}.")


if __name__ == "__main__":
    main()
