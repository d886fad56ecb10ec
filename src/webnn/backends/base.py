"""What every back end offers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from webnn.ir import Array, Graph

MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    """The choices that a context was made with."""

    device: Literal["cpu", "gpu", "npu"] | None = None
    threads: int | None = None
    fallback: bool = True
    precision: Literal["model", "bfloat16"] = "model"
    instruction_set: str | None = None
    cache_in_place: bool = False


class Executable(Protocol):
    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Checks `feeds` as `Signature.bind` does, never changes them, and returns arrays that nothing else holds.

        It ends early, wherever the engine can, when the current `webnn.stopping.Stop` falls due.
        """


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

    def remember(self, key: object, executable: Any, notes: Any) -> None: ...

    def recall(self, key: object) -> tuple[Executable | None, Any] | None: ...
