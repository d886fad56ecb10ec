"""Turns a model into a folder that runs it without this package."""

from __future__ import annotations

import importlib
import keyword
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from webnn.api.bundling import as_arrays, bundle_of
from webnn.api.context import MLContext, create_context
from webnn.api.descriptor import as_named_sizes, is_sequence
from webnn.api.exporting import pinned
from webnn.api.graph import Compiled, MLGraph
from webnn.api.model import Model, load
from webnn.backends.bundling import Request
from webnn.compiler.isa.platforms import PLATFORMS, this_platform
from webnn.destinations import filling
from webnn.errors import NotSupportedError
from webnn.importers import ModelSource
from webnn.importers.origin import Origin
from webnn.options import Options, Precision
from webnn.tools.sample_inputs import sample_inputs

WRITERS = dict.fromkeys(PLATFORMS, "library") | {"wasm32": "wasm"}
"""For each target, the package in `backends` that has `targets(target, instruction_sets)` and `write`."""


def compile(
    model: Compiled | ModelSource,
    folder: str | os.PathLike[str],
    *,
    target: str | None = None,
    instruction_set: str | Sequence[str] = (),
    samples: Sequence[Mapping[str, Any]] = (),
    dimensions: Mapping[str, int] | None = None,
    precision: Precision | None = None,
    name: str = "model",
) -> list[Path]:
    """Compile a model into a C library or WebAssembly that needs nothing else. Gives the files written.

    Args:
        model: A loaded model, a built graph, or anything that `load` takes.
        folder: It is made if need be. Only files that an earlier `compile` wrote there are replaced.
        target: A system and its processor, or `"wasm32"`; by default, this machine's.
        instruction_set: By default, one that nearly every processor of the target runs. `"native"` is this
            processor's. A library that is given several chooses the best as it starts.
        samples: Feeds. A model that has variants is compiled for those that these choose.
        dimensions: Fixes named dimensions of a model to these sizes.
        precision: As for `create_context`; by default, that of a loaded model's context.
        name: That of the files, and the start of the C functions' names.
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"folder must be a string or a path, not {folder!r:.80}")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise TypeError(f"name must start with a letter and have only letters, digits and _, but is {name!r:.80}")
    if keyword.iskeyword(name) or name in {*sys.stdlib_module_names, "numpy", "c", "m"}:
        raise TypeError(f"the name {name} belongs to Python or to the C library, so the result could not be loaded")
    if not is_sequence(samples) or not all(isinstance(feeds, Mapping) for feeds in samples):
        raise TypeError(f"samples must be a list of dictionaries from name to array, not {samples!r:.80}")
    sets = [instruction_set] if isinstance(instruction_set, str) else instruction_set
    if not is_sequence(sets) or not all(isinstance(each, str) for each in sets):
        raise TypeError(f"instruction_set must be a name or a list of names, not {instruction_set!r:.80}")
    target = this_platform().name if target is None else target
    if not isinstance(target, str) or target not in WRITERS:
        raise TypeError(f"there is no target {target!r:.80}; choose from {', '.join(WRITERS)}")
    writer = importlib.import_module(f"webnn.backends.{WRITERS[target]}")
    targets = writer.targets(target, sets)

    if precision is None:
        precision = model.context.options.precision if isinstance(model, Compiled) else Options.precision
    context = create_context("reference", precision=precision)  # It reads a model without compiling it.
    if not isinstance(model, Compiled):
        model, dimensions = load(model, context, dimensions=dimensions), None
    sources = model.files if isinstance(model, Model) else ()
    if dimensions:
        model = _with_sizes(model, context, as_named_sizes(dimensions))

    with filling(Path(folder), sources) as draft:
        bundle = bundle_of(model, targets, samples, precision)
        if not samples:
            with suppress(TypeError, NotSupportedError):
                samples = [sample_inputs(model)]
        writer.write(bundle, Request(target, name, [as_arrays(model, bundle, feeds) for feeds in samples]), draft)
        return [Path(folder, file.name) for file in sorted(draft.iterdir())]


def _with_sizes(model: Compiled, context: MLContext, sizes: Mapping[str, int]) -> Compiled:
    if not isinstance(model, Model):
        return MLGraph(context, pinned(model.graph, sizes), model._unused_inputs)
    if model._is_its_origin:
        return Model(model.origin, context, {**model.dimensions, **sizes})
    imported = replace(model.imported, graph=pinned(model.graph, sizes), defaults={}, variants=None)
    return Model(Origin(imported), context, {})
