"""How a model that came from a function of another library takes that function's arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from webnn.ir import Array


class Calling(Protocol):
    def call(
        self, run: Callable[[dict[str, Array]], Mapping[str, Array]], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """What the function gives for these arguments, as computed by `run`."""

    def feeds(self, sample: Any) -> Any:
        """The feeds that a sample stands for. What it does not recognise is left for the model to refuse."""
