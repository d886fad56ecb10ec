"""Threads and locks that are the system's own, whatever gevent or eventlet has patched, and that survive a fork."""

import os
import threading
from collections.abc import Callable
from importlib.machinery import BuiltinImporter, ModuleSpec
from importlib.util import module_from_spec
from typing import Any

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
