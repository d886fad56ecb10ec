"""The `cpu` back end."""

from __future__ import annotations

import functools
from dataclasses import replace
from importlib import import_module
from itertools import count
from typing import Any

from webnn import progress
from webnn.backends.base import Options
from webnn.compiler.isa import host_target
from webnn.concurrency import COMPILING, usable_cores
from webnn.ir import Graph
from webnn.options import MAX_THREADS
from webnn.runtime import cache
from webnn.runtime.binding import Machine
from webnn.runtime.executable import CpuExecutable, GrowingExecutable
from webnn.runtime.graph_key import graph_key
from webnn.runtime.memory import aligned_bytes
from webnn.runtime.program import Program

_MINOR_NODES = 32  # A graph with fewer compiles in a moment, and a program may build thousands.
_MOST_MINOR_STORES = 32  # By one process.
_minor_stores = count()


class CpuBackend:
    def __init__(self, options: Options) -> None:
        self.target = host_target(options.instruction_set)
        self.threads = options.threads or min(usable_cores(), MAX_THREADS)
        self.options = options

    def compile(self, graph: Graph) -> CpuExecutable:
        with progress.shown("Compiling the graph"), COMPILING:
            _step_machine()
            from webnn.compiler.pipeline import compile_program

            return start(compile_program(graph, self.target, self.options), self.threads)

    def recall_or_compile(self, graph: Graph) -> CpuExecutable:
        if not cache.is_on() or (key := graph_key(graph)) is None:
            return self.compile(graph)
        is_minor = sum(1 for _ in graph.walk()) < _MINOR_NODES
        executable, _ = self.recall(key, is_minor) or (None, None)
        if executable is None:
            executable = self.compile(graph)
            if not is_minor or next(_minor_stores) < _MOST_MINOR_STORES:
                self.remember(key, executable, None, is_minor)
        return executable

    def remember(self, key: object, executable: CpuExecutable | None, notes: Any, is_minor: bool = False) -> None:
        if executable is None:
            cache.store(self._key(key), (None, [], notes), is_minor=is_minor)
        else:
            contents = executable.program.contents
            item = replace(executable.program, contents={}), list(contents), notes
            cache.store(self._key(key), item, contents, is_minor=is_minor)

    def recall(self, key: object, is_minor: bool = False) -> tuple[CpuExecutable | None, Any] | None:
        if (item := cache.load(self._key(key), is_minor=is_minor)) is None:
            return None
        program, blobs, notes = item
        if program is None:
            return None, notes
        constants = aligned_bytes(program.constants.size)
        constants[:] = program.constants
        program.constants, program.contents = constants, cache.load_blobs(blobs)
        return None if program.contents is None else (start(program, self.threads), notes)

    def _key(self, key: object) -> object:
        """Every option counts, but for those that the target settles or that change no code."""
        options = replace(self.options, device=None, threads=None, fallback=True, instruction_set=None)
        return key, self.target, options


def start(program: Program, threads: int) -> CpuExecutable:
    kind = GrowingExecutable if program.growth else CpuExecutable
    return kind(program, threads, _step_machine())


@functools.cache
def _step_machine() -> Machine:
    """Threads that come at once may each load one, and any of those will do."""
    target = host_target()
    if (image := cache.load(("machine", target))) is None:
        with COMPILING:
            from webnn.compiler.machine import compile_machine

            image = compile_machine(target, meanwhile=lambda: import_module("webnn.compiler.pipeline"))
            cache.store(("machine", target), image)
    return Machine(image)


def create(options: Options) -> CpuBackend:
    return CpuBackend(options)
