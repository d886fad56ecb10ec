"""What a stream of runs carries from one to the next."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from webnn import stopping
from webnn.concurrency import new_lock
from webnn.ir import Array

if TYPE_CHECKING:
    from webnn.runtime.executable import GrowingExecutable

_STATES: WeakSet[State] = WeakSet()


class State:
    """The variables, random positions and key/value caches of one stream of runs. `Model.new_state` gives one.

    It holds what each run leaves for inputs of the next. No run changes what those arrays show, so copies share them.
    """

    def __init__(self, owner: object, arrays: Mapping[str, Array]) -> None:
        self._owner, self._lock = owner, new_lock()
        self._copying_runs = 0
        """How many runs in a row have not grown the caches in place."""
        self._arrays: Mapping[str, Array]
        self._hold(dict(arrays))
        _STATES.add(self)

    @property
    def arrays(self) -> Mapping[str, Array]:
        """What the next run gets, by the name of the input. Caches appear with the first run."""
        return MappingProxyType(self._arrays)

    def copy(self) -> State:
        """An independent stream that goes on from the last run that finished."""
        other = State(self._owner, {})
        other._arrays, other._copying_runs = self._arrays, self._copying_runs
        return other

    @contextmanager
    def _turn(self) -> Iterator[dict[str, Array]]:
        """Waits for other runs, and gives the arrays for one to replace. That takes effect only if it succeeds."""
        self._wait_for_other_runs()
        try:
            arrays = dict(self._arrays)
            yield arrays
            stopping.check()  # A caller that has given up on the run must not find it counted.
            self._hold(arrays)
        finally:
            self._lock.release()

    def _go_on(self, executable: GrowingExecutable, feeds: Mapping[str, Any]) -> dict[str, Array] | None:
        """A whole turn that only adds rows to the caches where they lie, or None if the run needs more than that."""
        self._wait_for_other_runs()
        try:
            if (step := executable.go_on(self._arrays, feeds)) is None:
                return None
            stopping.check()
            results, self._arrays = step
            self._copying_runs = 0
            return results
        finally:
            self._lock.release()

    def _wait_for_other_runs(self) -> None:
        while not self._lock.acquire(timeout=stopping.SECONDS_BETWEEN_CHECKS):
            stopping.check()

    def _hold(self, arrays: dict[str, Array]) -> None:
        for array in arrays.values():
            array.setflags(write=False)
        self._arrays = arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self._owner, dict(self._arrays))

    def __repr__(self) -> str:
        return f"<State of {len(self._arrays)} arrays>"


def _unlock_all() -> None:
    """The child of a fork lacks the threads that were to release the locks."""
    for state in _STATES:
        state._lock = new_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
