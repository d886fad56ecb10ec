"""Simulates how the launches of a workload would be shared among more cores than this machine has.

    python benchmarks/scaling.py models mobilenet minilm-128

It takes each kernel's items and its own estimate of their cost, and plays the step machine's stealing on them. Memory
and caches are left out, so a real speed-up is lower: this shows only where there are too few pieces of work.
"""

import argparse
import heapq
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import models
import numpy as np
from race import WORKLOADS
from workloads import Workload

from webnn.compiler import pipeline
from webnn.compiler.isa import host_target
from webnn.compiler.isa.tuning import Tuning
from webnn.compiler.kernel import THREADS
from webnn.compiler.machine.stealing import CHUNKS_A_THREAD
from webnn.compiler.machine.watch import CYCLES_A_PIECE
from webnn.compiler.plan import Branch, Launch, Plan, Repeat, Step
from webnn.importers import read_model
from webnn.ir import Signature, dims
from webnn.options import Options

MACHINES = {f"{cores} cores": [1.0] * cores for cores in (2, 8, 16, 32, 64)} | {"8 + 8 slow": [1.0] * 8 + [0.5] * 8}
"""The speed of each core. The first is the caller's."""
CYCLES_TO_HAND_OVER, CYCLES_TO_TAKE_A_CHUNK = 1000, 200  # Guesses, from the time that a cache line takes to move.


class Captured(BaseException):
    """Carries something out of a call that need not go on."""


def capture(*arguments: object) -> None:
    raise Captured(*arguments)


def planned(path: Path, workload: Workload) -> tuple[Plan, dict[str, int]]:
    """The plan, and the named sizes in the workload's first run."""
    try:
        workload.make_job(np.random.default_rng(0))(capture)
    except Captured as captured:
        (feeds,) = captured.args
    graph = read_model(path).graph
    signature = Signature.of(graph)
    _, sizes = signature.bind({name: feeds[name] for name in signature.inputs})
    try:
        with patch.object(pipeline, "assemble", capture):
            pipeline.compile_program(graph, host_target(), Options())
    except Captured as captured:
        return captured.args[0], dict(sizes)
    raise AssertionError("the compiler made no plan")


def launches(steps: Sequence[Step], sizes: dict[str, int]) -> Iterator[tuple[Launch, int, int]]:
    """Each with its items and its cost. One in a loop counts once, and one whose sizes depend on data not at all."""
    for step in steps:
        with suppress(KeyError):
            match step:
                case Launch(kernel):
                    yield step, dims.evaluate(kernel.items, sizes), dims.evaluate(kernel.cost, sizes)
                case Branch(condition, then, otherwise):
                    yield from launches(then if dims.evaluate(condition, sizes) else otherwise, sizes)
                case Repeat(_, body):
                    yield from launches(body, sizes)


def cycles_taken(items: int, cost: int, speeds: Sequence[float], tuning: Tuning) -> float:
    """As `compiler/machine/stealing.py` would share one launch."""
    threads = len(speeds)
    if threads == 1 or items <= 1 or cost < tuning.cycles_worth_sharing:
        return cost / speeds[0]
    each = min(cost // (threads * tuning.cycles_a_chunk) + 1, CHUNKS_A_THREAD)
    chunks = min(max(each * threads, cost // CYCLES_A_PIECE + 1), items, cost // (tuning.cycles_worth_sharing // 2))
    bounds = [dims.ceildiv(seat * chunks, threads) for seat in range(threads + 1)]
    shares = [deque(range(first, end)) for first, end in zip(bounds, bounds[1:])]
    free = [(0.0 if seat == 0 else CYCLES_TO_HAND_OVER, seat) for seat in range(threads) if shares[seat]]
    for _ in range(chunks):
        time, seat = heapq.heappop(free)
        chunk = next(filter(None, shares[seat:] + shares[:seat])).popleft()
        count = (chunk + 1) * items // chunks - chunk * items // chunks
        heapq.heappush(free, (time + CYCLES_TO_TAKE_A_CHUNK + count * cost / items / speeds[seat], seat))
    return max(free)[0]


def report(name: str, plan: Plan, sizes: dict[str, int]) -> None:
    print(name)
    for machine, speeds in MACHINES.items():
        alone, shared, lost = 0, 0.0, Counter[str]()
        for launch, items, cost in launches(plan.steps, {**sizes, THREADS.name: len(speeds)}):
            taken = cycles_taken(items, cost, speeds, plan.target.tuning)
            alone, shared = alone + cost, shared + taken
            lost[f"{type(launch.kernel).__name__} of {items} items"] += taken - cost / sum(speeds)
        worst = ", ".join(f"{kernel} {cycles / shared:.0%}" for kernel, cycles in lost.most_common(3))
        print(f"  {machine:>10}: {alone / shared:4.1f}x of {sum(speeds):2.0f}x; time lost to {worst}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder that benchmarks/models.py filled")
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS, metavar="workload")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        report(name, *planned(models.ensure(arguments.folder, WORKLOADS[name].model), WORKLOADS[name]))


if __name__ == "__main__":
    main()
