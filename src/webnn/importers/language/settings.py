"""A file's settings. Each is checked as it is read, and those that nothing has read can be refused by name."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar, overload

from webnn.errors import InvalidModelError, NotSupportedError

T = TypeVar("T")
D = TypeVar("D")

_REQUIRED: Any = object()
_LARGEST_COUNT = 1 << 31
_KINDS = {bool: "true or false", int: "a whole number", str: "text", list: "a list", dict: "a dictionary"}


class Settings:
    """A value of None counts as absent. `where` names the file in errors, and `prefix` comes before each name."""

    def __init__(self, where: str, values: Mapping[str, Any], prefix: str = "") -> None:
        self.where, self.values, self._prefix = where, values, prefix
        self._read: set[str] = set()

    @staticmethod
    def of_json(where: str, text: bytes) -> Settings:
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InvalidModelError(f"{where} is damaged: it is not JSON: {error}") from None
        if not isinstance(values, dict):
            raise InvalidModelError(f"{where} is damaged: it holds no dictionary")
        return Settings(where, values)

    @staticmethod
    def of_file(path: Path) -> Settings:
        """A file that is not there has no settings."""
        return Settings.of_json(str(path), path.read_bytes() if is_there(path) else b"{}")

    def section(self, name: str) -> Settings:
        return Settings(self.where, self.take(name, dict, {}), f"{self._prefix}{name}.")

    def starting_with(self, prefix: str) -> Settings:
        """A section of a file whose names are flat, with dots."""
        values = {name.removeprefix(prefix): value for name, value in self.values.items() if name.startswith(prefix)}
        return Settings(self.where, values, self._prefix + prefix)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Settings:
        merged = Settings(self.where, {**defaults, **self.values}, self._prefix)
        merged._read = self._read | (defaults.keys() - self.values.keys())
        return merged

    @overload
    def take(self, name: str, kind: type[T]) -> T: ...
    @overload
    def take(self, name: str, kind: type[T], default: D) -> T | D: ...
    def take(self, name: str, kind: type[Any], default: Any = _REQUIRED) -> Any:
        self._read.add(name)
        if (value := self.values.get(name)) is None:
            if default is _REQUIRED:
                raise InvalidModelError(f"{self.where} lacks the setting {self._prefix}{name}")
            return default
        if not isinstance(value, kind):
            self.fail(name, f"must be {_KINDS[kind]}")
        return value

    @overload
    def count(self, name: str) -> int: ...
    @overload
    def count(self, name: str, default: D) -> int | D: ...
    def count(self, name: str, default: Any = _REQUIRED) -> Any:
        if (value := self.take(name, int, default)) is not default and not 0 < value < _LARGEST_COUNT:
            self.fail(name, f"must be from 1 to {_LARGEST_COUNT - 1}")
        return value

    @overload
    def number(self, name: str) -> float: ...
    @overload
    def number(self, name: str, default: D) -> float | D: ...
    def number(self, name: str, default: Any = _REQUIRED) -> Any:
        if (value := self.take(name, object, default)) is not default and not is_positive(value):
            self.fail(name, "must be a positive number")
        return value

    def choice(self, name: str, choices: Mapping[str, T], default: str = _REQUIRED) -> T:
        if (value := self.take(name, str, default)) not in choices:
            self.refuse(name, f"it must be one of {', '.join(choices)}")
        return choices[value]

    def token_ids(self, name: str) -> list[int]:
        """One or a list of them."""
        value: Any = self.take(name, object, [])
        ids = value if isinstance(value, list) else [value]
        if not all(isinstance(id, int) for id in ids):
            self.fail(name, "must be a token's number, or a list of those")
        return ids

    def require(self, name: str, value: object) -> None:
        """For a setting of which only one value is implemented."""
        if self.take(name, object, value) != value:
            self.refuse(name, f"it must be {value!r}")

    def refuse_unread(self, harmless: str = "") -> None:
        """Lets pass the names that match the pattern `harmless`, and whatever is turned off."""
        for name, value in self.values.items():
            if value and name not in self._read and not re.fullmatch(harmless, name):
                self.refuse(name)

    def refuse(self, name: str, advice: str = "") -> NoReturn:
        raise NotSupportedError(f"{self._stated(name)}, which is not supported{f'; {advice}' if advice else ''}")

    def fail(self, name: str, problem: str) -> NoReturn:
        raise InvalidModelError(f"{self._stated(name)}, but it {problem}")

    def _stated(self, name: str) -> str:
        return f"{self.where} sets {self._prefix}{name} to {self.values.get(name)!r:.120}"


def is_there(path: Path) -> bool:
    """For a file that a model may do without."""
    if path.is_symlink() and not path.exists():
        raise InvalidModelError(f"{path} is a link to {path.readlink()}, which is missing; download or copy it again")
    return path.exists()


def is_positive(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
