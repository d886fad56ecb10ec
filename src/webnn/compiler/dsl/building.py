"""Turns a module into an image one function at a time, so that threads can share the work, and models the results."""

from __future__ import annotations

import re
from functools import partial
from itertools import count
from typing import NamedTuple

import xxhash

from webnn import progress
from webnn.compiler.dsl import objects
from webnn.compiler.dsl.linker import append_object
from webnn.compiler.dsl.module import Module
from webnn.compiler.dsl.native import Compilation, settings_of
from webnn.concurrency import Crew
from webnn.runtime.library import Image

_SYMBOL = re.compile(r"@([\w.]+)")
_OWN_NAME = "function"
_MOST_WAITING = 24  # Each holds its parsed IR.


class _Unit(NamedTuple):
    """A function whose text has none of the names that this module happens to use."""

    digest: bytes
    callees: dict[str, str]
    """For each routine that it calls, the name in its text and the name in the module."""


class Build:
    """The crew compiles the functions that are complete, while later ones are still emitted."""

    def __init__(self, module: Module, crew: Crew) -> None:
        self._module, self._crew = module, crew
        self._settings = settings_of(module.target)
        self._units: dict[str, _Unit] = {}
        self._found: dict[bytes, bytes] = {}
        self._made: dict[bytes, bytes] = {}
        self._under_way: dict[bytes, Compilation] = {}
        self._numbers = count(1)

    def catch_up(self) -> None:
        """Starts on the functions that were closed since the last call."""
        if not self._module.target.has_elf_objects:
            return
        for name in list(self._module.functions)[len(self._units) :]:
            source, callees = self._alone(name)
            digest = xxhash.xxh3_128_digest((self._settings + source).encode())
            self._units[name] = _Unit(digest, callees)
            if digest in self._under_way or digest in self._made:
                continue
            if (code := objects.find(digest)) is not None:
                self._found[digest] = code
                continue
            self._crew.work(leaving=_MOST_WAITING)
            self._collect()
            self._under_way[digest] = compilation = Compilation(source, self._module.target)
            self._crew.add(partial(self._compile, compilation))

    def image(self) -> Image:
        self.catch_up()
        self._crew.finish()
        if not self._module.target.has_elf_objects:
            return Image(self._module.source().encode(), {})
        self._collect()
        objects.keep(self._made)
        compiled, code = self._found | self._made, bytearray()
        addresses: dict[str, int] = {}
        for name, unit in self._units.items():  # A routine is closed before its callers are.
            imports = {alias: addresses[callee] for alias, callee in unit.callees.items()}
            addresses[name] = append_object(code, compiled[unit.digest], imports)[_OWN_NAME]
        return Image(bytes(code), addresses)

    def _compile(self, compilation: Compilation) -> None:
        progress.report(f"kernel {next(self._numbers)}")
        compilation.run()

    def _collect(self) -> None:
        for digest, compilation in list(self._under_way.items()):
            if compilation.is_done:
                self._made[digest] = self._under_way.pop(digest).take()

    def _alone(self, name: str) -> tuple[str, dict[str, str]]:
        """The function as a module of its own, and its callees."""
        module = self._module
        symbols = dict.fromkeys(_SYMBOL.findall(module.functions[name]))
        callees = [symbol for symbol in symbols if symbol in module.functions and symbol != name]
        aliases = {callee: f"callee{number}" for number, callee in enumerate(callees)} | {name: _OWN_NAME}
        # A call states the types of its arguments, so a declaration need not.
        lines = [f"declare dso_local i64 @{aliases[callee]}()" for callee in callees]
        lines += [module.declarations[symbol] for symbol in symbols if symbol not in aliases]
        text = module.functions[name].replace("define internal ", "define dso_local ", 1)
        lines.append(_SYMBOL.sub(lambda match: f"@{aliases.get(match[1], match[1])}", text))
        return "\n".join(lines), {aliases[callee]: callee for callee in callees}
