"""Time unmodified libraries on ONNX Runtime and on webnn.onnxruntime, compare their results, and print a table.

    .ci/clients python benchmarks/libraries.py [WORKLOAD ...]

Each engine has a process of its own, and they take turns. A time covers the library's whole call, with its own work
before and after the model, and is the median of the turns. "First result" runs from importing the library to the end of
the first call; for webnn it is given with an empty cache, and then with a filled one. `.ci/clients` installs the
libraries, makes their models, and runs the command that follows it.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import clients
import numpy as np
from clients import TOLERANCE, WORKLOADS
from results import Rows, record
from turns import Worker


def _work(workload: str, engine: str) -> Iterator[object]:
    start = time.perf_counter()
    job, results = clients.start(workload, engine)
    yield time.perf_counter() - start, results
    while True:
        time.sleep(0.2)  # The other engine's threads spin for a while after its turn.
        job()
        start = time.perf_counter()
        job()
        yield time.perf_counter() - start


class Engine(Worker):
    def __init__(self, workload: str, engine: str) -> None:
        super().__init__(_work, workload, engine)

    def wait(self) -> float:
        """Gives the time to the first result."""
        seconds, (self.exact, self.numbers) = self.first_result()
        return seconds


def race(workload: str, turns: int, times_starts: bool, rows: Rows) -> bool:
    """Prints and adds a row, and says whether the results are the same."""
    row = rows[workload] = {"ort": {}, "webnn": {}}
    theirs = Engine(workload, "onnxruntime")
    if times_starts:
        row["ort"]["warm_start_s"] = theirs.wait()
        row["webnn"]["cold_start_s"] = (cold := Engine(workload, "webnn")).wait()
        cold.stop()
        row["webnn"]["warm_start_s"] = (ours := Engine(workload, "webnn")).wait()
    else:
        (ours := Engine(workload, "webnn")).wait()
        theirs.wait()
    before, after = map(statistics.median, zip(*((theirs.turn(), ours.turn()) for _ in range(turns))))
    theirs.stop()
    ours.stop()
    error = np.abs(ours.numbers - theirs.numbers).max() if ours.exact == theirs.exact else np.inf
    times = f"{before * 1e3:.1f} | {after * 1e3:.1f} | {before / after:.2f}"
    first = " | ".join(", ".join(f"{seconds:.1f}" for seconds in starts.values()) for starts in row.values())
    print(f"| {workload} | {times} | {error:.0e} | {first} |", flush=True)
    row["ort"]["ms"] = 1000 * before
    row["webnn"] |= {"ms": 1000 * after, "error": float(error)}
    return bool(error < TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(WORKLOADS)}")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--quick", action="store_true", help="use the usual cache, and time no first results")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload named {', '.join(unknown)}")
    print("| Workload | ONNX Runtime, ms | webnn, ms | Speed-up | Largest difference | First result, s | On webnn |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    different, rows = [], {}
    for workload in arguments.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as empty_cache:
            if not arguments.quick:
                os.environ["WEBNN_CACHE"] = empty_cache
            if not race(workload, arguments.turns, not arguments.quick, rows):
                different.append(workload)
    if arguments.json:
        record(arguments.json, rows, threads=None, turns=arguments.turns)
    if different:
        sys.exit(f"The results differ for {', '.join(different)}.")


if __name__ == "__main__":
    main()
