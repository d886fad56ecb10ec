"""What every back end offers."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

from webnn.ir import Array, Graph
from webnn.options import Options as Options

Run = Callable[[Mapping[str, Any]], dict[str, Array]]


class Executable(Protocol):
    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Checks `feeds` as `Signature.bind` does, never changes them, and returns arrays that nothing else holds.

        It ends early, wherever the engine can, when the current `webnn.stopping.Stop` falls due.
        """


@runtime_checkable
class Declining(Protocol):
    """An executable that finds out at no cost whether its feeds fit."""

    def runner(self, otherwise: Run) -> Run:
        """Like `run`, but leaves to `otherwise` any feeds that do not fit as they are."""


@runtime_checkable
class Skipping(Protocol):
    """An executable that can leave out the work that only some outputs need."""

    def run_without(self, feeds: Mapping[str, Any], unwanted: frozenset[str]) -> dict[str, Array]:
        """Like `run`, but the results may hold None for the `unwanted` outputs."""


@runtime_checkable
class Keeping(Protocol):
    """An executable that can leave some results on its device, for a later run to take as they are."""

    def run_keeping(self, feeds: Mapping[str, Any], kept: frozenset[str]) -> dict[str, Any]: ...


class Backend(Protocol):
    """A package under `webnn.backends` gives one from `create(options)`."""

    def compile(self, graph: Graph) -> Executable: ...


@runtime_checkable
class DeviceMemory(Protocol):
    """A back end whose tensors stay on its device. There, an array has a shape and a dtype, and NumPy can copy it."""

    def to_device(self, array: Array) -> Any:
        """`array` never changes afterwards."""

    def dispatch(self, executable: Executable, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Like `executable.run`, from arrays on the device to arrays on the device."""


@runtime_checkable
class Caching(Protocol):
    """A back end that can keep what it has compiled for other processes, each with the caller's notes.

    Notes may be kept alone, with None for the executable.
    """

    def recall_or_compile(self, graph: Graph) -> Executable:
        """For a graph that has no other key than itself."""

    def remember(self, key: object, executable: Any, notes: Any) -> None: ...

    def recall(self, key: object) -> tuple[Executable | None, Any] | None: ...
