"""What every back end offers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from webnn.ir import Array, Graph


@dataclass(frozen=True)
class Options:
    """The choices that a context was made with."""

    device: Literal["cpu", "gpu", "npu"] | None = None
    threads: int | None = None
    fallback: bool = True
    precision: Literal["model", "bfloat16"] = "model"
    instruction_set: str | None = None


class Executable(Protocol):
    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Checks `feeds` as `Signature.bind` does, never changes them, and returns arrays that nothing else holds."""


class Backend(Protocol):
    """A package under `webnn.backends` gives one from `create(options)`."""

    def compile(self, graph: Graph) -> Executable: ...
