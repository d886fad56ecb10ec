"""What contexts, graphs, models and tensors have in common."""

from abc import ABC, abstractmethod
from typing import Self


class Resource(ABC):
    """Something that can be destroyed, by a call or at the end of a `with` block."""

    @abstractmethod
    def destroy(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()
