"""Turns a bundle into one WebAssembly file, which holds a whole module for each instruction set."""

from __future__ import annotations

import functools
import re
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from webnn.backends.library.linking import zig
from webnn.compiler.dsl import Module
from webnn.compiler.dsl.native import Compilation, compile_object
from webnn.compiler.isa import Target, wasm
from webnn.compiler.machine import standalone
from webnn.compiler.machine.bundle import Bundle
from webnn.compiler.machine.system import WORK
from webnn.compiler.machine.webassembly import DESCRIPTION, IMPORTS, IS_FUSED, WebAssembly, particulars
from webnn.concurrency import Crew
from webnn.ir import dims
from webnn.runtime.program import Program

PAGE_BYTES = 1 << 16
MOST_PAGES = 1 << 16
STACK_BYTES = 1 << 20
"""Of each thread."""
_KERNEL = re.compile(r"^define dso_local \w+ i64 @", re.MULTILINE)


class Linked(NamedTuple):
    code: bytes
    identity: str
    """The file holds it too, so that a loader can tell its own."""
    pages: int
    """Of the memory that the first thread's stack and the code's constants take."""


class _Edition(NamedTuple):
    compilations: list[Compilation]
    description: bytes


def link(bundle: Bundle, weights: standalone.Weights) -> Linked:
    """The module is that of the last target. Engines skip its custom sections, which hold the others."""
    targets = bundle.targets
    with Crew() as crew:
        editions = [_edition(bundle.only(target), target, weights) for target in targets]
        for compilation in (each for edition in editions for each in edition.compilations):
            crew.add(compilation.run)
        host, exports = _host()
        crew.finish()
    objects = [[host, *(compilation.take() for compilation in edition.compilations)] for edition in editions]
    pages = dims.ceildiv(STACK_BYTES + max(sum(map(len, own)) for own in objects), PAGE_BYTES) + 1
    *others, code = (
        _module(own, exports, pages) + _custom_section(DESCRIPTION, zlib.compress(edition.description))
        for own, edition in zip(objects, editions)
    )
    code += b"".join(_custom_section(target.name, module) for target, module in zip(targets, others))
    identity = xxhash.xxh3_128_hexdigest(code)
    return Linked(code + _custom_section(identity, b""), identity, pages)


@functools.cache
def _host() -> tuple[bytes, list[str]]:
    """The object that is the same for every model, and its functions for JavaScript."""
    module = Module(wasm.TARGETS[wasm.Simd128.name])
    names = standalone.emit_interface(module, WebAssembly)
    return compile_object(module.source(), module.target), [*names, WORK, IS_FUSED, DESCRIPTION, "__stack_pointer"]


def _edition(bundle: Bundle, target: Target, weights: standalone.Weights) -> _Edition:
    prefixes = {id(program): f"program{number}." for number, program in enumerate(bundle.programs)}
    kernels: dict[str, int] = {}

    def kernel_word(program: Program, name: str) -> int:
        return kernels.setdefault(prefixes[id(program)] + name, len(kernels))

    description = standalone.describe(bundle, weights, kernel_word)
    programs = [_KERNEL.sub(rf"\g<0>{prefixes[id(each)]}", each.image.code.decode()) for each in bundle.programs]
    sources = [*programs, particulars(target, list(kernels))]
    return _Edition([Compilation(source, target) for source in sources], description)


def _module(objects: Sequence[bytes], exports: Sequence[str], pages: int) -> bytes:
    """Its memory is shared, which engines allow even where they allow no threads."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {f"{number}.o": data for number, data in enumerate(objects)}
        for file, data in {**files, "imports": "\n".join(IMPORTS).encode()}.items():
            (folder / file).write_bytes(data)
        memory = [f"--initial-memory={pages * PAGE_BYTES}", f"--max-memory={MOST_PAGES * PAGE_BYTES}"]
        memory += ["--import-memory", "--shared-memory", "--stack-first", "-z", f"stack-size={STACK_BYTES}"]
        symbols = ["--no-entry", "--allow-undefined-file=imports", *(f"--export={export}" for export in exports)]
        checks = ["--fatal-warnings", "--strip-all", "--compress-relocations"]
        zig(folder, "wasm-ld", *memory, *symbols, *checks, *files, "-o", "module")
        return (folder / "module").read_bytes()


def _custom_section(name: str, content: bytes) -> bytes:
    return b"\0" + _with_length(_with_length(name.encode()) + content)


def _with_length(data: bytes) -> bytes:
    """The length is in LEB128, padded to five bytes."""
    return bytes([*(len(data) >> shift & 0x7F | 0x80 for shift in range(0, 28, 7)), len(data) >> 28]) + data
