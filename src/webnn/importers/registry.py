"""Which function converts which operator of a format."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

Node = TypeVar("Node")
Result = TypeVar("Result")
OwnResult = TypeVar("OwnResult")


class Registry(Generic[Node, Result]):
    """A format that has no domains or versions leaves them out."""

    def __init__(self) -> None:
        self._versions: defaultdict[tuple[str, str], dict[int, Callable[[Node], Any]]] = defaultdict(dict)

    def converts(
        self, *names: str, domain: str = "", since: int = 1
    ) -> Callable[[Callable[[Node], OwnResult]], Callable[[Node], OwnResult]]:
        """Registers a converter for version `since` and later, up to the next that is registered for that operator."""

        def register(converter: Callable[[Node], OwnResult]) -> Callable[[Node], OwnResult]:
            for name in names:
                self._versions[domain, name][since] = converter
            return converter

        return register

    def find(self, name: str, domain: str = "", version: int = 1) -> Callable[[Node], Result] | None:
        versions = self._versions.get((domain, name), {})
        since = max((since for since in versions if since <= version), default=None)
        return None if since is None else versions[since]

    def __iter__(self) -> Iterator[str]:
        return (name for _, name in self._versions)
