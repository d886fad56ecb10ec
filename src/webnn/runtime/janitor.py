"""Gives back the memory that large runs took, once it has lain unused for a while."""

from __future__ import annotations

import math
import os
import time
import weakref
from contextlib import suppress
from functools import partial

from webnn.concurrency import held_lock, new_lock, start_daemon
from webnn.runtime.workspace import SECONDS_A_ROUND, ReleaseRequest, Workspace

SECONDS_KEPT = 3.0
_BYTES_KEPT_FOR_GOOD = 32 << 20  # For each executable: a small model answers as fast after a pause as before it.


class Workspaces:
    """Those of one executable. Whoever takes one out of `idle` has it to itself."""

    def __init__(self) -> None:
        self.all: list[Workspace] = []
        self.idle: list[Workspace] = []
        self.on_growth = partial(_JANITOR.watch, weakref.ref(self))  # No cycle: dropping a model frees it at once.
        _JANITOR.known.add(self)

    def is_large(self) -> bool:
        return sum(workspace.bytes_kept() for workspace in self.all) > _BYTES_KEPT_FOR_GOOD

    def release(self, since: float) -> None:
        """Gives back what no run has needed since that time. A workspace that is in use does so when its run ends."""
        for workspace in self.all:
            has_spare = any(block.is_spare(since) for block in workspace.survey())
            if has_spare and self._take(workspace):
                workspace.release(since)
                self.idle.insert(0, workspace)
            elif workspace not in self.idle and (workspace.release_request is None or since == math.inf):
                workspace.release_request = ReleaseRequest(since, time.monotonic())

    def _take(self, workspace: Workspace) -> bool:
        try:
            self.idle.remove(workspace)
        except ValueError:
            return False
        return True


class _Janitor:
    """A thread that starts when an executable first grows large, and sleeps while none is."""

    def __init__(self) -> None:
        self.known: weakref.WeakSet[Workspaces] = weakref.WeakSet()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """The child of a fork drops its parent's buffers, each page of which it would have to copy."""
        for workspaces in self.known:
            workspaces.all.clear()
            workspaces.idle.clear()
        self._watched: set[weakref.ref[Workspaces]] = set()
        self._started, self._has_work = new_lock(), held_lock()

    def watch(self, reference: weakref.ref[Workspaces]) -> None:
        if reference not in self._watched and (workspaces := reference()) and workspaces.is_large():
            self._watched.add(reference)
            self._wake()

    def _wake(self) -> None:
        if self._started.acquire(blocking=False):
            start_daemon("webnn-janitor", self._serve)
        with suppress(RuntimeError):  # It has been told already.
            self._has_work.release()

    def _serve(self) -> None:
        pause = held_lock()  # `time.sleep` may be patched.
        while self._has_work.acquire():
            while self._watched:
                pause.acquire(timeout=SECONDS_A_ROUND)
                for reference in list(self._watched):
                    self._visit(reference)

    def _visit(self, reference: weakref.ref[Workspaces]) -> None:
        if workspaces := reference():
            workspaces.release(time.monotonic() - SECONDS_KEPT)
        self._watched.discard(reference)
        self.watch(reference)


_JANITOR = _Janitor()
