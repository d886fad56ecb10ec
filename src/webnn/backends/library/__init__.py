"""Writes a model as a shared library, with its weights, a C header, an example and a loader for Python."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from webnn.backends.bundling import Request
from webnn.backends.library import sources
from webnn.backends.library.linking import LINKERS, find_zig
from webnn.compiler.isa import Target
from webnn.compiler.isa.platforms import PLATFORMS
from webnn.compiler.machine.bundle import Bundle
from webnn.compiler.machine.library import host_object, model_object
from webnn.compiler.machine.standalone import Weights
from webnn.compiler.machine.standalone.messages import encoded
from webnn.errors import NotSupportedError


def targets(target: str, instruction_sets: Sequence[str]) -> list[Target]:
    find_zig()  # Before the long work.
    return PLATFORMS[target].targets(instruction_sets)


def write(bundle: Bundle, request: Request, folder: Path) -> None:
    for port in *bundle.inputs, *bundle.outputs:
        if encoded(port).decode() != port:
            raise NotSupportedError(f"a C string cannot hold the name {port!a:.80}")
    platform, name, weights = PLATFORMS[request.target], request.name, Weights(bundle)
    linker = LINKERS[platform.system]
    library, example = linker.file_name.format(name), sources.example_name(name)
    host = host_object(linker.system, platform.host, f"{name}_")
    linker.link(folder / library, host, model_object(bundle, weights, f"{name}.weights", platform.host))
    weights.write(folder / f"{name}.weights")
    texts = {
        f"{name}.h": sources.header(bundle, name),
        f"{name}.py": sources.loader(bundle, name, library),
        example: sources.example(bundle, request, linker.command.format(name=name, example=example)),
    }
    for file, text in texts.items():
        (folder / file).write_text(text, "utf-8", newline="\n")
