"""Measure the libraries that `webnn compile` makes, beside the cpu back end: size, first result and speed.

    python benchmarks/compiled.py FOLDER [WORKLOAD ...] [--threads N] [--instruction-set NAME] [--keep FOLDER]

FOLDER holds the models, as for race.py. The sides take turns in one process, on the same inputs and instruction set.
Only the last column is of another library, which has the target's default instruction set.
"""

import argparse
import ctypes
import importlib.util
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from engines import Arrays, Run
from models import ensure
from workloads import SETS, Workload

import webnn

WORKLOADS = {name: workload for group in SETS.values() for name, workload in group.items()}
USUAL = [
    "minilm-16",
    "minilm-128",
    "minilm-int8-128",
    "mobilenet",
    "whisper-encoder",
    "silero-vad",
    "smollm-int4-decode",
    "smollm-int4-2048",
]

FIRST_RESULT = """
import pickle, sys, time
import model
feeds = pickle.load(sys.stdin.buffer)
start = time.perf_counter()
model.load(int(sys.argv[1])).run(feeds)
print(time.perf_counter() - start)
"""


def imported(folder: Path) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(folder.name, folder / "model.py")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def runner(model: Any, workload: Workload) -> Run:
    if not workload.lead_in:
        return model.run
    state = model.new_state()
    return lambda feeds: model.run(feeds, ["logits"], state=state)


def first_result(folder: Path, feeds: Arrays, threads: int) -> float:
    """In new processes, from opening the library to the first outputs, and destroying the model."""
    command = [sys.executable, "-c", FIRST_RESULT, str(threads)]
    runs = (subprocess.check_output(command, input=pickle.dumps(feeds), cwd=folder) for _ in range(5))
    return statistics.median(map(float, runs))


class Stopwatch:
    """Adds up the time within a function of the library, which is what a C program would wait."""

    def __init__(self, function: Any, idle: Any) -> None:
        """`idle` is a function that returns at once. What it costs to call that from Python is not counted."""
        idle.argtypes, costs = function.argtypes, []
        self.function, self.overhead = idle, 0.0
        for _ in range(1000):
            self.seconds = 0.0
            self(1, None, b"", (ctypes.c_char * 1)())
            costs.append(self.seconds)
        self.function, self.overhead = function, min(costs)

    def __call__(self, *arguments: Any) -> Any:
        start = time.perf_counter()
        result = self.function(*arguments)
        self.seconds += time.perf_counter() - start - self.overhead
        return result


def library_of(cpu: webnn.Model, folder: Path, instruction_sets: list[str]) -> Path:
    if not (folder := folder.with_name("-".join([folder.name, *instruction_sets]))).exists():
        webnn.compile(cpu, folder, instruction_set=instruction_sets)
    return folder


def with_stopwatch(folder: Path, threads: int) -> Any:
    model = (module := imported(folder)).load(threads)
    model._run = Stopwatch(model._run, module._library()["model_input_count"])
    return model


def measure(name: str, path: Path, stem: Path, arguments: argparse.Namespace) -> list[str]:
    workload, threads = WORKLOADS[name], arguments.threads
    held_to = None if arguments.instruction_set == "native" else arguments.instruction_set
    cpu = webnn.load(path, webnn.create_context(threads=threads, instruction_set=held_to))
    folder, default = library_of(cpu, stem, [arguments.instruction_set]), library_of(cpu, stem, [])
    timed = {"C": with_stopwatch(folder, threads), "default": with_stopwatch(default, threads)}
    sides = {"cpu": cpu, "model.py": imported(folder).load(threads), **timed}
    runs, rng = {side: runner(model, workload) for side, model in sides.items()}, np.random.default_rng(1)

    job, seen = workload.make_job(rng), []
    workload.begin(runs["cpu"], rng)
    job(lambda feeds: seen.append(feeds) or runs["cpu"](feeds))
    first = "" if workload.lead_in else f"{1000 * first_result(folder, seen[0], threads):.1f}"

    times: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(arguments.rounds):
        for side, run in runs.items():
            time.sleep(0.01)  # The other side's threads stop spinning.
            stopwatch = timed.get(side, timed["C"])._run
            end, taken = time.perf_counter() + arguments.seconds, []
            while len(taken) < 2 or time.perf_counter() < end:
                workload.begin(run, rng)
                stopwatch.seconds, start = 0.0, time.perf_counter()
                job(run)
                taken.append(stopwatch.seconds if side in timed else time.perf_counter() - start)
            times[side].append(statistics.median(taken[1:]))
    ratios = (np.median(np.divide(times[side], times["cpu"])) for side in ("C", "model.py", "default"))
    size = next(file for file in folder.iterdir() if file.suffix in (".so", ".dll", ".dylib")).stat().st_size
    return [name, f"{size / 1000:.0f}", first, f"{1000 * np.median(times['cpu']):.2f}", *(f"{r:.2f}" for r in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="*", default=USUAL, metavar="workload")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--instruction-set", default="native")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each side in each round")
    parser.add_argument("--keep", type=Path, help="a folder in which the libraries stay for the next run")
    arguments = parser.parse_intermixed_args()
    columns = ["Workload", "Library, KB", "First result, ms", "cpu, ms", "C / cpu", "model.py / cpu", "Default / cpu"]
    print(f"| {' | '.join(columns)} |\n| --- |{' ---: |' * (len(columns) - 1)}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name in arguments.workloads:
            model = WORKLOADS[name].model
            stem = Path(arguments.keep or scratch, model).resolve()
            print(f"| {' | '.join(measure(name, ensure(arguments.folder, model), stem, arguments))} |", flush=True)


if __name__ == "__main__":
    main()
