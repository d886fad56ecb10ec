"""The `cpu` back end."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from webnn.backends.base import MAX_THREADS, Options
from webnn.concurrency import COMPILING
from webnn.ir import Graph
from webnn.runtime import cache
from webnn.runtime.executable import CpuExecutable, GrowingExecutable
from webnn.runtime.program import Program
from webnn.runtime.target import host_target


class CpuBackend:
    def __init__(self, options: Options) -> None:
        self.target = host_target(options.instruction_set)
        self.threads = options.threads or min(usable_cores(), MAX_THREADS)
        self.options = options

    def compile(self, graph: Graph) -> CpuExecutable:
        with COMPILING:
            from webnn.compiler.pipeline import compile_program

            return self.start(compile_program(graph, self.target, self.threads, self.options))

    def remember(self, key: object, executable: CpuExecutable | None, notes: Any) -> None:
        cache.store(self._key(key), (executable and executable.program, notes))

    def recall(self, key: object) -> tuple[CpuExecutable | None, Any] | None:
        program, notes = cache.load(self._key(key)) or (None, None)
        return None if notes is None else (program and self.start(program), notes)

    def _key(self, key: object) -> object:
        """Every option counts, but for those that the target and the thread count settle or that change no code."""
        options = replace(self.options, device=None, threads=None, fallback=True, instruction_set=None)
        return key, self.target, self.threads, options

    def start(self, program: Program) -> CpuExecutable:
        return (GrowingExecutable if program.growth else CpuExecutable)(program, self.target, self.threads)


def create(options: Options) -> CpuBackend:
    return CpuBackend(options)


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that this process may run on, within its container's quota."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    topology = [root / f"sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list" for number in allowed]
    cores = len({file.read_text() if file.exists() else file for file in topology})
    return max(1, math.floor(min([cores, *_quotas(root)])))


def _quotas(root: Path) -> list[float]:
    """In cores, from each control group that this process is in, and those above it."""
    membership, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    quotas = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
            with suppress(OSError, ValueError):  # Most groups lack these files, and "max" is no number.
                quota, period = " ".join((mount / controllers / group / file).read_text() for file in files).split()
                quotas += [int(quota) / int(period)] if int(quota) > 0 else []
    return quotas
