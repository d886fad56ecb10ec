"""An engine in a process of its own, frozen between its turns so that its idle threads take no processor time."""

import multiprocessing
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil
from engines import Run, Settings, load
from workloads import Workload


class EngineFailed(Exception):
    pass


class Contender:
    """Loads the model and does one job, which is the same for every engine."""

    def __init__(self, engine: str, path: Path, workload: Workload, settings: Settings) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._pipe, other_end = spawn.Pipe()
        self._process = spawn.Process(target=_work, args=(other_end, engine, path, workload, settings), daemon=True)
        self._process.start()
        other_end.close()
        self._control = psutil.Process(self._process.pid)
        self.first_result_seconds, self.results, self.peak_bytes = self._answer()

    def take_turn(self, seconds: float) -> list[float]:
        """The time of each job that it did in about `seconds`, but for the first, which warms the caches."""
        timings, self.peak_bytes = self._ask(seconds)
        return timings

    def first_outputs(self, seeds: range) -> list[np.ndarray]:
        return self._ask(seeds)

    def _ask(self, request: float | range) -> Any:
        self._control.resume()
        self._pipe.send(request)
        return self._answer()

    def _answer(self) -> Any:
        try:
            answer = self._pipe.recv()
        except EOFError:
            self._process.join()
            raise EngineFailed(f"the process ended with the code {self._process.exitcode}") from None
        if isinstance(answer, EngineFailed):
            raise answer
        self._control.suspend()
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.join()


def _work(pipe: Connection, engine: str, path: Path, workload: Workload, settings: Settings) -> None:
    rng = np.random.default_rng(0)
    try:
        job, start = workload.make_job(rng), time.perf_counter()
        run = load(engine, path, settings, streamed=workload.lead_in is not None)
        workload.begin(run, rng)
        results = list(job(run))
        pipe.send((time.perf_counter() - start, results, _peak_bytes()))
        del results
        while True:
            if isinstance(request := pipe.recv(), range):
                pipe.send([_first_output(run, workload, np.random.default_rng(seed)) for seed in request])
                continue
            deadline, timings = request + time.perf_counter(), []
            while len(timings) < 2 or time.perf_counter() < deadline:
                workload.begin(run, rng)
                job, start = workload.make_job(rng), time.perf_counter()
                job(run)
                timings.append(time.perf_counter() - start)
            pipe.send((timings[1:], _peak_bytes()))
    except Exception as error:
        pipe.send(EngineFailed(" ".join(f"{type(error).__name__}: {error}".split())))


def _first_output(run: Run, workload: Workload, rng: np.random.Generator) -> np.ndarray:
    workload.begin(run, rng)
    return np.array(next(iter(workload.make_job(rng)(run))))


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # There, getrusage counts the parent's peak too.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
