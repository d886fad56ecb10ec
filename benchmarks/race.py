"""Time webnn beside other engines on the same files, in one run, and print a Markdown table.

    python benchmarks/race.py FOLDER [WORKLOAD or SET ...]

FOLDER holds the models; those that are missing are made as by models.py. The sets are race (the default), tuning
and held-out (networks with random weights), sizes (the race's models at other sizes), long (generation from a long
cache), zoo (other published models) and tflite. Engines take turns, so that drift in the machine affects them alike,
and every job has new input values. A time is the median of the turns' medians.

The first engine is the baseline. The error is the largest difference from its result, over the largest value of that
output. For a quantised model, the distance is the mean difference from the float model's result, over the baseline's.
"""

import argparse
import math
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import models
import numpy as np
import psutil
from contender import Contender, EngineFailed
from engines import ENGINES, Settings
from results import record
from workloads import SETS, TFLITE, Workload

WORKLOADS = {name: workload for members in SETS.values() for name, workload in members.items()}
TAIL_JOBS = 500  # With fewer, the 99th percentile is little more than the slowest job.
DISTANCE_SEEDS = range(12)  # One flipped rounding changes all that follows, so a single input says little.


@dataclass
class Result:
    failure: str | None = None
    ms: float | None = None
    jobs: int | None = None
    p99_ms: float | None = None
    error: float | None = None
    distance: float | None = None
    cold_peak_mb: float | None = None
    warm_peak_mb: float | None = None
    cold_start_s: float | None = None
    warm_start_s: float | None = None


def relative_error(results: list[np.ndarray], truths: list[np.ndarray]) -> float:
    if [result.shape for result in results] != [truth.shape for truth in truths]:
        return math.inf
    errors = [
        np.abs(result.astype(float) - truth).max() / (np.abs(truth).max() or 1)
        for result, truth in zip(results, truths)
        if truth.size
    ]
    return float(np.max(errors))


@dataclass(frozen=True)
class Schedule:
    rounds: int
    seconds: float
    tail_seconds: float


def take_turns(contenders: dict[str, Contender], schedule: Schedule) -> dict[str, list[list[float]]]:
    """The times of the jobs in each engine's turns. All go on until each has TAIL_JOBS, if that fits."""
    turns: dict[str, list[list[float]]] = {engine: [] for engine in contenders}

    def lack_tails() -> bool:
        times = [np.concatenate(taken) for taken in turns.values() if taken]
        if not times or TAIL_JOBS * max(map(np.median, times)) > schedule.tail_seconds:
            return False
        return min(map(len, times)) < TAIL_JOBS

    rounds = 0
    while rounds < schedule.rounds or lack_tails():
        rounds += 1
        for engine, contender in contenders.items():
            turns[engine].append(contender.take_turn(schedule.seconds))
    return turns


def race(folder: Path, workload: Workload, engines: list[str], settings: Settings, plan: Schedule) -> dict[str, Result]:
    path = models.ensure(folder, workload.model)
    results = {engine: Result() for engine in engines}
    with ExitStack() as processes:
        with ThreadPoolExecutor() as pool:  # Loading is not timed here.
            loading = {engine: pool.submit(Contender, engine, path, workload, settings) for engine in engines}
        contenders = {}
        for engine, loaded in loading.items():
            try:
                contenders[engine] = processes.enter_context(loaded.result())
            except EngineFailed as failure:
                results[engine].failure = str(failure)
        turns = take_turns(contenders, plan)
        samples = {
            e: contender.first_outputs(DISTANCE_SEEDS) for e, contender in contenders.items() if workload.original
        }
    for engine, taken in turns.items():
        if taken:
            result, times = results[engine], np.concatenate(taken)
            result.ms, result.jobs = 1000 * statistics.median(map(statistics.median, taken)), len(times)
            result.p99_ms = 1000 * float(np.percentile(times, 99)) if len(times) >= TAIL_JOBS else None
    if baseline := contenders.get(engines[0]):
        for engine, contender in contenders.items():
            results[engine].error = relative_error(contender.results, baseline.results)
        if workload.original:
            with Contender(engines[0], models.ensure(folder, workload.original), workload, settings) as original:
                truths = original.first_outputs(DISTANCE_SEEDS)
            distances = {engine: np.abs(np.subtract(outputs, truths)).mean() for engine, outputs in samples.items()}
            for engine, distance in distances.items():
                results[engine].distance = float(distance / distances[engines[0]])
    return results


def start_twice(path: Path, workload: Workload, engine: str, settings: Settings, result: Result) -> None:
    """Measures from before the import to the first result, in two new processes that share a new cache."""
    with tempfile.TemporaryDirectory() as cache:
        with Contender(engine, path, workload, replace(settings, cache=cache)) as cold:
            result.cold_start_s, result.cold_peak_mb = cold.first_result_seconds, cold.peak_bytes / 2**20
        with Contender(engine, path, workload, replace(settings, cache=cache)) as warm:
            result.warm_start_s, result.warm_peak_mb = warm.first_result_seconds, warm.peak_bytes / 2**20


def speed_ups(results: dict[str, Result]) -> dict[str, float]:
    """How many times faster webnn is than the baseline, and than the fastest other engine."""
    baseline = next(iter(results))
    times = {engine: result.ms for engine, result in results.items() if result.ms}
    if (ours := times.pop("webnn", None)) is None or baseline not in times:
        return {}
    return {baseline: times[baseline] / ours, "fastest peer": min(times.values()) / ours}


def cells(results: dict[str, Result], arguments: argparse.Namespace) -> dict[str, str]:
    def shown(number: float | None, style: str) -> str:
        return "" if number is None else style.format(number)

    row = {}
    if arguments.rounds:
        row |= {f"{engine} ms": "fails" if r.failure else shown(r.ms, "{:.2f}") for engine, r in results.items()}
    if arguments.tail_seconds:
        row |= {f"{engine} p99": shown(result.p99_ms, "{:.2f}") for engine, result in results.items()}
    if ours := results.get("webnn"):
        ratios = speed_ups(results)
        peers = [next(iter(results)), "fastest peer"][: len(results) - 1] if arguments.rounds else []
        row |= {f"against {peer}": shown(ratios.get(peer), "{:.2f}x") for peer in peers}
        row["error"] = "fails" if ours.failure else shown(ours.error, "{:.0e}")
        row["distance"] = shown(ours.distance, "{:.2f}x")
    if arguments.start:
        row |= {f"{engine} start s": shown(result.warm_start_s, "{:.3f}") for engine, result in results.items()}
        row |= {"webnn cold s": shown(ours.cold_start_s, "{:.2f}")} if ours else {}
    if arguments.memory:
        row |= {f"{engine} MB": shown(result.warm_peak_mb, "{:.0f}") for engine, result in results.items()}
        row |= {"webnn cold MB": shown(ours.cold_peak_mb, "{:.0f}")} if ours else {}
    return row


def print_row(name: str, row: dict[str, str]) -> None:
    print(f"| {name:22} |", *(f"{text:>{max(len(title), 7)}} |" for title, text in row.items()), flush=True)


def print_summary(table: dict[str, dict[str, Result]]) -> None:
    ratios: dict[str, list[float]] = {}
    print()
    for name, results in table.items():
        for peer, ratio in speed_ups(results).items():
            ratios.setdefault(peer, []).append(ratio)
        for engine, result in results.items():
            if result.failure:
                print(f"{engine} fails on {name}: {result.failure[:300]}")
    for peer, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"Against {peer}: geometric mean {mean:.2f}x, worst {min(found):.2f}x, over {len(found)} workloads.")


def figures(result: Result) -> dict[str, object]:
    """A failure's message may hold paths, so it is only printed."""
    return {"failed": True} if result.failure else asdict(result)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="workload", default=["race"], help=", ".join(WORKLOADS))
    parser.add_argument("--engines", help="default: ort,openvino,webnn or litert,webnn; webnn@SRC is another tree")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count())
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine; 0 only compares results")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    parser.add_argument("--tail-seconds", type=float, default=0, help="an engine's time to fill its 99th percentile")
    parser.add_argument("--instruction-set", help="avx2 holds webnn and OpenVINO to it; ONNX Runtime cannot be held")
    parser.add_argument("--precision", default="model", help="for webnn; OpenVINO follows it to bfloat16")
    parser.add_argument("--cache-in-place", action="store_true", help="lets webnn grow key/value caches in place")
    parser.add_argument("--start", action="store_true", help="time a new process's first result, cold and warm")
    parser.add_argument("--memory", action="store_true", help="show a new process's peak memory, cold and warm")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_intermixed_args()
    arguments.names = [member for name in arguments.names for member in SETS.get(name, [name])]
    for_tflite = {name in TFLITE for name in arguments.names}
    if len(for_tflite) > 1:
        parser.error("ONNX and TensorFlow Lite workloads have different peers; run them separately")
    arguments.engines = (arguments.engines or ("litert,webnn" if any(for_tflite) else "ort,openvino,webnn")).split(",")
    for given, known in (arguments.names, WORKLOADS), (arguments.engines, ENGINES):
        if unknown := [name for name in given if name.partition("@")[0] not in known]:
            parser.error(f"{', '.join(unknown)} is not one of {', '.join(known)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    settings = Settings(arguments.threads, arguments.instruction_set, arguments.precision, arguments.cache_in_place)
    schedule = Schedule(arguments.rounds, arguments.seconds, arguments.tail_seconds)
    table: dict[str, dict[str, Result]] = {}
    for name in arguments.names:
        workload = WORKLOADS[name]
        results = race(arguments.folder, workload, arguments.engines, settings, schedule)
        for engine, result in results.items():
            if (arguments.start or arguments.memory) and not result.failure:
                path = models.ensure(arguments.folder, workload.model)
                start_twice(path, workload, engine, settings, result)
        row = cells(results, arguments)
        if not table:
            print_row("workload", {title: title for title in row})
            print_row("---", dict.fromkeys(row, "---:"))
        print_row(name, row)
        table[name] = results
        if arguments.json:
            rows = {name: {engine: figures(result) for engine, result in row.items()} for name, row in table.items()}
            record(arguments.json, rows, **asdict(schedule), **asdict(settings))
    print_summary(table)
    return any(results["webnn"].failure for results in table.values() if "webnn" in results)


if __name__ == "__main__":
    sys.exit(main())
