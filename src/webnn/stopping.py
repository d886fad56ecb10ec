"""Ends a run early: at a deadline, when its task is cancelled, or on request.

A `Stop` holds for all that runs inside its `run`, so nothing between the caller and the engine passes it on. An engine
calls `check` wherever it can end. One that cannot call back, but has a flag of its own, runs inside `watching`.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import TypeVar

from webnn.concurrency import Task, held_lock

T = TypeVar("T")

SECONDS_BETWEEN_CHECKS = 0.03
"""Each check takes the GIL, which a busy thread keeps for 5 ms more."""
_SECONDS_TO_WIND_DOWN = 0.1

CURRENT: ContextVar[Stop | None] = ContextVar("stop", default=None)


class Stopped(BaseException):
    """Unwinds a run. As with `KeyboardInterrupt`, no handler of a model's errors may take it for one of those."""


class Stop:
    """Falls due after `timeout` seconds, once `is_requested`, or with the one in whose `run` it was made."""

    def __init__(self, timeout: float | None = None, is_requested: Callable[[], object] = bool) -> None:
        seconds = math.inf if timeout is None else timeout
        if isinstance(timeout, bool) or not isinstance(timeout, Real | None) or not seconds >= 0:
            raise TypeError(f"timeout must be None or a number of seconds that is not negative, not {timeout!r:.80}")
        self._timeout, self._deadline, self._is_requested = timeout, time.monotonic() + float(seconds), is_requested
        self._outer = CURRENT.get()

    def patience(self) -> float:
        """The seconds until it should be asked again, which are 0 if it is due."""
        if self._is_requested():
            return 0
        most = self._outer.patience() if self._outer else SECONDS_BETWEEN_CHECKS
        return max(min(self._deadline - time.monotonic(), most), 0)

    def run(self, function: Callable[[], T]) -> T:
        """Raises `TimeoutError` if the deadline ends the function, and `Stopped` if a request does."""
        token = CURRENT.set(self)
        try:
            check()
            return function()
        except Stopped:
            if time.monotonic() < self._deadline:
                raise
            raise self.timeout_error() from None
        finally:
            CURRENT.reset(token)

    def timeout_error(self) -> TimeoutError:
        return TimeoutError(f"the run was stopped at its timeout of {self._timeout} s")


def check() -> None:
    """Raises `Stopped` if the current run is to end."""
    if (stop := CURRENT.get()) and not stop.patience():
        raise Stopped


@contextmanager
def watching(stop: Stop, terminate: Callable[[], object]) -> Iterator[None]:
    """Calls `terminate` from another thread if `stop` falls due, and takes the error that follows for its effect."""
    running = held_lock()

    def watch() -> bool:
        while seconds := stop.patience():
            if running.acquire(timeout=seconds):
                return False
        terminate()
        return True

    watcher = Task(watch)
    try:
        try:
            yield
        finally:
            running.release()
    except Exception:
        if watcher.result():
            raise Stopped from None
        raise


async def run_async(function: Callable[[], T], timeout: float | None) -> T:
    """Runs `function` on the event loop's default executor, and stops it if the task is cancelled."""
    import asyncio

    is_abandoned = False
    stop = Stop(timeout, lambda: is_abandoned)
    run = asyncio.get_running_loop().run_in_executor(None, stop.run, function)
    try:
        await asyncio.wait([run], timeout=None if timeout == math.inf else timeout)  # Time in its queue counts too.
    finally:
        if not run.done():
            is_abandoned = True
            run.add_done_callback(asyncio.Future.exception)  # Or asyncio logs it as unseen.
            await asyncio.wait([run], timeout=_SECONDS_TO_WIND_DOWN)
    if not run.done():
        raise stop.timeout_error()
    try:
        return run.result()
    except Stopped:
        raise stop.timeout_error() from None
