"""What contexts, graphs, models and tensors have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

from webnn.backends import Executable
from webnn.ir import Array, Signature


class Resource(ABC):
    """Something that can be destroyed, by a call or at the end of a `with` block."""

    @abstractmethod
    def destroy(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()


class BuiltGraph:
    """An `MLGraph`, as far as the context that runs it needs to know."""

    context: Any
    _run: Callable[[Mapping[str, Any]], dict[str, Array]]

    @property
    def signature(self) -> Signature:
        raise NotImplementedError

    @property
    def executable(self) -> Executable:
        raise NotImplementedError
