"""Threads and locks that are the system's own, whatever gevent or eventlet has patched, and that survive a fork."""

import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import BuiltinImporter, ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, Self

_LARGEST_CREW = 6

# A green thread that enters native code never yields. Patches replace the members of the `_thread` that everyone
# imports, so this is a second instance of that module, which nobody else can reach.
_system = module_from_spec(ModuleSpec("_thread", BuiltinImporter))  # type: ignore[arg-type]
BuiltinImporter.exec_module(_system)

new_lock: Callable[[], threading.Lock] = _system.allocate_lock

COMPILING: threading.RLock = _system.RLock()
"""Held while a model is read or compiled, and while what that takes is imported. A fork waits for it, or the
child would inherit the locks of LLVM and of half-imported modules without the thread that is to release them."""

STARTING: threading.RLock = _system.RLock()
"""The same for the short steps of a warm start, which must not wait for a compiler. Take `COMPILING` first."""

if hasattr(os, "register_at_fork"):
    for _lock in STARTING, COMPILING:  # A fork takes them in the reverse order.
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def held_lock() -> threading.Lock:
    """A lock to wait on, until another thread releases it."""
    lock = new_lock()
    lock.acquire()
    return lock


def start_daemon(name: str, serve: Callable[[], object]) -> None:
    """Starts a thread that lasts as long as the process, and that `threading.enumerate` lists."""
    is_listed = held_lock()

    def main() -> None:
        try:
            threading.current_thread().name = name
        finally:
            is_listed.release()
        serve()

    _system.start_new_thread(main, ())
    is_listed.acquire()


class Task:
    """A function on a thread of its own. An executor would not do: its lock and a fork's can deadlock."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._running = held_lock()
        self._result: Any = None
        self._error: BaseException | None = None
        _system.start_new_thread(self._perform, (function,))

    def _perform(self, function: Callable[[], Any]) -> None:
        try:
            self._result = function()
        except BaseException as error:
            self._error = error
        self._running.release()

    def wait(self) -> None:
        with self._running:
            pass

    def result(self) -> Any:
        self.wait()
        if self._error:
            raise self._error
        return self._result


def together(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """The results of functions that run side by side."""
    tasks = [Task(function) for function in others]
    try:
        own = first()
    finally:
        for task in tasks:
            task.wait()
    return [own, *(task.result() for task in tasks)]


class Crew:
    """Does jobs in order, on threads that last only while there are jobs. None is left after the `with` block."""

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._tasks: list[Task] = []
        self._vacancies, self._lock = crew_size() - 1, new_lock()

    def add(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._jobs.append(job)
            if self._vacancies:
                with suppress(RuntimeError):  # A process that may start no more threads does the job itself.
                    self._tasks.append(Task(self._serve))
                    self._vacancies -= 1

    def work(self, leaving: int = 0) -> None:
        """Does jobs on the caller's thread, until no more than `leaving` wait."""
        while True:
            with self._lock:
                if len(self._jobs) <= leaving:
                    return
                job = self._jobs.popleft()
            job()

    def finish(self) -> None:
        """Raises what a job has raised."""
        self.work()
        for task in self._tasks:
            task.result()

    def _serve(self) -> None:
        while True:
            self.work()
            with self._lock:
                if not self._jobs:
                    self._vacancies += 1
                    return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._jobs.clear()
        for task in self._tasks:
            task.wait()


@functools.cache
def crew_size() -> int:
    """With the caller. Beyond a few, the one thread that runs Python cannot keep them busy."""
    return min(usable_cores(), _LARGEST_CREW)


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
