"""Processes that take turns at being timed, so that all of them meet the same conditions."""

import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

Work = Callable[..., Iterator[Any]]
"""Yields its first result, and then the seconds of each turn."""


class Worker:
    def __init__(self, work: Work, *arguments: object, start_method: str = "spawn", daemon: bool = True) -> None:
        processes = multiprocessing.get_context(start_method)
        self._pipe, other_end = processes.Pipe()
        self._process = processes.Process(target=_serve, args=(other_end, work, arguments), daemon=daemon)
        self._process.start()
        other_end.close()

    def first_result(self) -> Any:
        """Call this once, before any turn."""
        return self._pipe.recv()

    def turn(self) -> float:
        self._pipe.send(True)
        return self._pipe.recv()

    def stop(self) -> None:
        self._pipe.send(False)
        self._process.join()


def _serve(pipe: Connection, work: Work, arguments: tuple[object, ...]) -> None:
    for answer in work(*arguments):
        pipe.send(answer)
        if not pipe.recv():
            return
