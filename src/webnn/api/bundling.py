"""Compiles a model ahead of time, with all that `Model.run` does around its programs turned into data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from webnn.api.caches import OF_ENCODER, USES_CACHE, Caches
from webnn.api.graph import Compiled, check_conditions
from webnn.api.model import Model, spelled
from webnn.backends.bundling import bundle_of_graph, program_for
from webnn.compiler.isa import Target
from webnn.compiler.machine.bundle import BATCH, Bundle, Carried, Declared, Entry
from webnn.errors import BadFeedError, NotSupportedError
from webnn.importers import NeedsInputs
from webnn.importers.hidden import Hidden
from webnn.importers.ports import Port
from webnn.ir import Array, Dim, Graph, Signature, TensorType, dims
from webnn.ir.signature import input_array
from webnn.options import Precision
from webnn.runtime.program import Program

Feeds = Mapping[str, Any]


class _Variant(NamedTuple):
    graph: Graph
    bound: Mapping[str, Array] = {}
    excesses: Sequence[Dim] = ()

    @property
    def hidden(self) -> Hidden:
        return Hidden.of(self.graph)

    @property
    def visible(self) -> Signature:
        """A tensor of 8 bits or fewer, whose type the graph lacks, is its bytes."""
        return replace(self.hidden, ports={}).visible(Signature.of(self.graph))


def bundle_of(
    model: Compiled, targets: Sequence[Target], samples: Sequence[Feeds] = (), precision: Precision = "model"
) -> Bundle:
    """It has the model's usual graph, and those that `samples` choose."""
    if not isinstance(model, Model):
        for feeds in samples:
            check_conditions(model.graph.nodes, model.signature.bind(model._used(feeds))[1])
        return replace(bundle_of_graph(model.graph, targets, precision), unused_inputs=frozenset(model._unused_inputs))
    _check_plain("input", model.input_ports)
    variants = _variants(model, samples)
    for variant in variants:
        _check_plain("output", variant.hidden.ports)
    inputs = _declared([variant.visible.inputs for variant in variants], partial(_free_size, model.signature))
    outputs = _declared([variant.visible.outputs for variant in variants], lambda *_: dims.fresh())
    for name in {name for variant in variants for name in variant.hidden.dropped_axes}:
        outputs[name] = replace(outputs[name], shape=None)
    caches = Caches(_of_known_rank(inputs, outputs))
    held = {*caches.inputs, *([USES_CACHE] if caches.switch else [])}
    inputs = {name: replace(each, is_held=name in held) for name, each in inputs.items()}
    outputs = {name: replace(each, is_held=name in caches.outputs) for name, each in outputs.items()}
    entries = [
        Entry(
            target,
            program_for(variant.graph, target, precision),
            _growing(variant.graph, target, precision, caches) if len(variants) == 1 else None,
            variant.bound,
            variant.excesses,
            variant.hidden.dropped_axes,
        )
        for target in targets
        for variant in variants
    ]
    return Bundle(
        inputs,
        outputs,
        entries,
        carried=[*_variables(variants), *_caches(caches, inputs)],
        entropy=next(filter(None, (variant.hidden.entropy for variant in variants)), None),
        switch=USES_CACHE if caches.switch else None,
        unused_inputs=frozenset(model._unused_inputs),
        metadata=model.metadata,
    )


def _check_plain(side: str, ports: Mapping[str, Port]) -> None:
    for name, port in ports.items():
        if port.sequence or (port.optional and side == "output"):
            raise NotSupportedError(f'a compiled model has only tensors, but the {side} "{name}" is {port.data_type}')


def _variants(model: Model, samples: Sequence[Feeds]) -> list[_Variant]:
    chooser, reading = model._chooser, model._chooser.source.reading
    if isinstance(reading, NeedsInputs) and not samples:
        advice = "give sample inputs, with samples=[feeds] or -i, and it is compiled for the variants that they choose"
        raise NotSupportedError(f"{reading}; {advice}")
    others = []
    for feeds in map(model._used, (spelled(model.input_ports, feeds) for feeds in samples)):
        if reading.variants and not chooser.suits_usual(feeds):
            reading.variants.choose(feeds)  # What one sample teaches the selector may tell the others apart.
            others.append(feeds)
        else:
            check_conditions(model.graph.nodes, model.signature.bind(feeds)[1])
    found: dict[object, _Variant] = {}
    if not isinstance(reading, NeedsInputs):
        found[None] = _Variant(model.graph, excesses=reading.variants.selector.excesses if reading.variants else ())
    for feeds in others:
        assert reading.variants
        graph, key = reading.variants.choose(feeds), reading.variants.selector.select(feeds)
        types = dict(key.types)
        check_conditions(graph.nodes, Signature(types, {}).bind(feeds)[1])
        bound = {name: np.ndarray(shape, types[name].dtype.numpy, data) for name, shape, data in key.contents}
        found[key] = _Variant(graph, bound)
    return list(found.values())


def _declared(sides: Sequence[Mapping[str, TensorType]], other_size: Callable[[str, int], Dim]) -> dict[str, Declared]:
    """What the variants agree on. `other_size` stands for an axis on which they do not."""
    declared = {}
    for name in dict.fromkeys(name for side in sides for name in side):
        types = [side[name] for side in sides if name in side]
        shape = None
        if len({type.rank for type in types}) == 1:
            axes = enumerate(zip(*(type.shape for type in types)))
            shape = tuple(sizes[0] if _agree(sizes) else other_size(name, axis) for axis, sizes in axes)
        declared[str(name)] = Declared(types[0].dtype, shape, is_optional=len(types) < len(sides))
    return declared


def _agree(sizes: Sequence[Dim]) -> bool:
    return len({(str(size), dims.low(size), dims.high(size)) for size in sizes}) == 1


def _free_size(signature: Signature, input: str, axis: int) -> Dim:
    """It has the model's own name for the axis, unless another axis has that too."""
    names = {
        (other, at): dims.name_of(size)
        for other, type in signature.inputs.items()
        for at, size in enumerate(type.shape)
    }
    name = names.pop((input, axis), None)
    return dims.named(name if name and name not in names.values() else f"{input}.shape[{axis}]")


def _of_known_rank(*sides: Mapping[str, Declared]) -> Signature:
    inputs, outputs = (
        {name: TensorType(each.dtype, each.shape) for name, each in side.items() if each.shape is not None}
        for side in sides
    )
    return Signature(inputs, outputs)


def _growing(graph: Graph, target: Target, precision: Precision, caches: Caches) -> Program | None:
    if not caches.can_grow:
        return None
    program = program_for(graph, target, precision, cache_in_place=True)
    growth = program.growth
    return program if growth and set(zip(growth.pasts, growth.presents)) <= caches.presents.items() else None


def _variables(variants: Sequence[_Variant]) -> list[Carried]:
    found = {}
    for variant in variants:
        types = Signature.of(variant.graph).inputs
        for name, value in variant.hidden.initial.items():
            found[name] = Carried(name, variant.hidden.following[name], types[name].dtype, value.shape, value)
    return list(found.values())


def _caches(caches: Caches, inputs: Mapping[str, Declared]) -> list[Carried]:
    fed = [each.shape for each in inputs.values() if each.shape and not each.is_held]
    known = {name for shape in fed for size in shape if (name := dims.name_of(size))}
    carried = []
    for past, present in caches.presents.items():
        try:
            shape = caches.empty_shape(past, known, BATCH if fed else 1)
        except BadFeedError:
            shape = None
        carried.append(Carried(past, present, inputs[past].dtype, shape, is_of_encoder=bool(OF_ENCODER.search(past))))
    return carried


def as_arrays(model: Compiled, bundle: Bundle, feeds: Feeds) -> dict[str, Array]:
    """Feeds that the model takes, as its bundle does."""
    given = spelled(model.input_ports, feeds)
    return {name: input_array(name, given[name], each.dtype) for name, each in bundle.inputs.items() if name in given}
