"""Threads in Python, in ways that survive a fork."""

import os
import threading
from collections.abc import Callable
from typing import Any

COMPILING = threading.RLock()
"""Held while a model is read or compiled, and while what that takes is imported. A fork waits for it, or the
child would inherit the locks of LLVM and of half-imported modules without the thread that is to release them."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)


def together(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """The results of tasks that run side by side. An executor would not do: its lock and a fork's can deadlock."""
    results: list[Any] = [None] * len(others)
    errors: list[Exception] = []

    def perform(number: int) -> None:
        try:
            results[number] = others[number]()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=perform, args=(number,)) for number in range(len(others))]
    for thread in threads:
        thread.start()
    try:
        own = first()
    finally:
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]
    return [own, *results]
