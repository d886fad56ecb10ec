"""A program, loaded and ready to run."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from webnn.concurrency import STARTING
from webnn.ir import Array
from webnn.runtime.binding import Machine
from webnn.runtime.growing import GrowingCaches, Step
from webnn.runtime.janitor import Workspaces
from webnn.runtime.library import Library
from webnn.runtime.pool import Pool
from webnn.runtime.program import Fixed, KernelStep, Program
from webnn.runtime.workspace import Workspace

Run = Callable[[Mapping[str, Any]], dict[str, Array]]

_KEPT_TABLES = 32
_MOST_TRACED = 1 << 18
_SECONDS_TO_CALIBRATE = 0.02


_pools: dict[int, Pool] = {}


class CpuExecutable:
    """Any number of Python threads may run it at once: each borrows a workspace."""

    def __init__(self, program: Program, threads: int, machine: Machine) -> None:
        self.program, self.threads = program, threads
        self._library = Library(program.image)
        self._registers = registers = program.registers.copy()
        self._machine = machine
        with STARTING:
            if threads not in _pools:
                _pools[threads] = Pool(threads, machine.work)
        self._pool = _pools[threads]
        self._pool.start()
        registers[Fixed.POOL] = self._pool.address
        registers[Fixed.THREADS], registers[Fixed.INSTRUCTIONS] = threads, program.instructions.ctypes.data
        for register, name in program.kernels.items():
            registers[register] = self._library.address(name)
        offsets = program.constant_offsets
        registers[list(offsets)] = np.array(list(offsets.values()), np.int64) + program.constants.ctypes.data
        for register, blob in program.blobs.items():
            registers[register] = program.contents[blob].ctypes.data
        self._instructions_without = lru_cache(_KEPT_TABLES)(program.instructions_without)
        self._workspaces = Workspaces()
        self._idle = self._workspaces.idle

    def workspace(self) -> Workspace:
        self._pool.start()  # The child of a fork comes here, since it inherits no workspaces.
        return Workspace(self.program, self._registers, self._machine, self._workspaces.on_growth)

    def release_memory(self) -> None:
        """Gives back at once what is kept for later runs."""
        self._workspaces.release(math.inf)

    def trace(self, feeds: Mapping[str, Any], runs: int) -> list[list[tuple[KernelStep, float, float]]]:
        """For each of `runs` warm runs, every launch with its start and end, in seconds since the first began."""
        workspace, steps = self.workspace(), {step.position: step for step in self.program.steps}
        records, registers = np.zeros((_MOST_TRACED, 3), np.int64), workspace.registers
        arrays, _ = self.program.signature.bind(feeds)
        workspace.dispatch(arrays)
        ticks: list[Array] = []
        seconds: list[float] = []
        while len(ticks) < runs or seconds[-1] - seconds[0] < _SECONDS_TO_CALIBRATE:
            registers[Fixed.TRACE], registers[Fixed.TRACE_END] = (
                records.ctypes.data,
                records.ctypes.data + records.nbytes,
            )
            workspace.dispatch(arrays)
            seconds.append(time.perf_counter())
            ticks.append(records[: (registers[Fixed.TRACE] - records.ctypes.data) // records.strides[0]].copy())
            if not len(ticks[0]):
                return [[]] * runs
        tick = (seconds[-1] - seconds[0]) / (ticks[-1][-1, 2] - ticks[0][-1, 2])
        return [
            [(steps[at], (start - run[0, 1]) * tick, (end - run[0, 1]) * tick) for at, start, end in run.tolist()]
            for run in ticks[-runs:]
        ]

    def runner(self, otherwise: Run) -> Run:
        return lambda feeds: self.run(feeds, otherwise)

    def run_without(self, feeds: Mapping[str, Any], unwanted: frozenset[str]) -> dict[str, Array]:
        return self.run(feeds, None, self._instructions_without(unwanted))

    def run(
        self, feeds: Mapping[str, Any], otherwise: Run | None = None, instructions: Array | None = None
    ) -> dict[str, Array]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.workspace()
            self._workspaces.all.append(workspace)
        try:
            if instructions is not None:
                workspace.registers[Fixed.INSTRUCTIONS] = instructions.ctypes.data
            results: dict[str, Array] | None = workspace.dispatch(feeds)
            if results is not None:
                return results
            if otherwise is None:
                return workspace.convert_and_dispatch(feeds)
        finally:
            if instructions is not None:
                workspace.registers[Fixed.INSTRUCTIONS] = self._registers[Fixed.INSTRUCTIONS]
            if workspace.release_request is not None:
                workspace.grant(workspace.release_request)
            self._idle.append(workspace)
        return otherwise(feeds)


class GrowingExecutable(CpuExecutable):
    def __init__(self, program: Program, threads: int, machine: Machine) -> None:
        super().__init__(program, threads, machine)
        assert program.growth
        self._caches = GrowingCaches(program.growth)
        self.presents = dict(zip(program.growth.pasts, program.growth.presents))
        """The output that each growing input becomes."""

    def run(
        self, feeds: Mapping[str, Any], otherwise: Run | None = None, instructions: Array | None = None
    ) -> dict[str, Array]:
        if otherwise:  # The machine never sees the feeds as they are.
            return otherwise(feeds)
        return self._caches.run(feeds, partial(super().run, instructions=instructions))

    def go_on(self, held: Mapping[str, Array], feeds: Mapping[str, Any]) -> Step | None:
        """See `GrowingCaches.go_on`."""
        return self._caches.go_on(held, feeds, partial(super().run, otherwise=lambda _: {}))
