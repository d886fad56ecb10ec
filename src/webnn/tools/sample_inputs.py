"""Makes up inputs that fit a model, for trying it out and for timing it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from webnn import ops
from webnn.api.caches import Caches
from webnn.api.graph import Compiled
from webnn.api.model import Model
from webnn.errors import NotSupportedError
from webnn.ir import Array, DataType, Dim, Signature, dims

USUAL_SIZE = 16
_OTHER_SIZES = (*(2**power for power in range(5, 13)), *range(1, 65), 224, 0)


def sample_inputs(
    subject: Compiled,
    given: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """All inputs: those `given`, and made-up ones, which have the `shapes` asked for.

    A dimension that nothing decides is 1 if it is an input's first, and else 16, unless the graph requires otherwise.
    Floats are normally distributed and bytes uniformly; other integers, which tend to be indices or masks, are 1.
    """
    given, shapes, types = given or {}, shapes or {}, subject.signature.inputs
    if twice := given.keys() & shapes.keys():
        raise TypeError(f'the input "{min(twice)}" is given both its values and a shape')
    unknown = given.keys() - types.keys()
    overridden = unknown & subject.defaults.keys() if unknown and isinstance(subject, Model) else set()
    subject.signature.check_names(dict.fromkeys([*types, *shapes, *given.keys() - overridden]))
    known = {name: array for name, array in given.items() if name in types and name not in subject.input_ports}
    arrays, _ = Signature({name: types[name] for name in known}, {}).bind(known)
    decided = {name: tuple(shape) for name, shape in shapes.items()} | {name: a.shape for name, a in arrays.items()}
    sizes = _choose_sizes(subject, Signature({name: types[name] for name in decided}, {}).sizes(decided))
    rng = np.random.default_rng(seed)
    made_up: dict[str, Any] = {
        name: _values(type.dtype, [dims.evaluate(size, sizes) for size in type.shape], rng)
        for name, type in types.items()
        if name not in given
    }
    for name in made_up.keys() & subject.input_ports:
        port = subject.input_ports[name]
        array = np.ones(made_up[name].shape, port.numpy) if port.encoding else made_up[name]
        made_up[name] = [array] if port.sequence else array
    return {**given, **arrays, **made_up}


def _choose_sizes(subject: Compiled, fixed: Mapping[str, int]) -> dict[str, int]:
    """Takes the graph's conditions in order, and mends each that fails by changing one dimension, if it can."""
    sizes = dict(fixed)
    for type in subject.signature.inputs.values():
        for axis, size in enumerate(type.shape):
            if name := dims.name_of(size):
                sizes.setdefault(name, min(max(USUAL_SIZE if axis else 1, dims.low(size)), dims.high(size)))
    met: list[Dim] = []
    for zero in _conditions(subject) + _mask_conditions(subject.signature) if sizes != fixed else []:
        if (names := dims.names_in([zero])) <= sizes.keys():
            free = [name for name in reversed(sizes) if name in names and name not in fixed]
            gap = abs(dims.evaluate(zero, sizes))
            changes = [{}, *({name: size} for name in free for size in _OTHER_SIZES)]
            changes += [{name: sizes[name] + gap} for name in free]
            for change in changes:
                if not any(dims.evaluate(dim, sizes | change) for dim in [zero, *(met if change else [])]):
                    sizes |= change
                    met.append(zero)
                    break
    return sizes


def _conditions(subject: Compiled) -> list[Dim]:
    try:
        nodes = [*subject.graph.nodes, *subject.graph.walk()]  # Those of branches and loops matter less.
    except NotSupportedError:  # The model has a graph only once its inputs are known.
        return []
    return list(dict.fromkeys(node["zero"] for node in nodes if node.operator is ops.require))


def _mask_conditions(signature: Signature) -> list[Dim]:
    """A decoder's mask covers the cached and the new positions. A graph that gathers from it does not require that."""
    types = signature.inputs
    mask, tokens = types.get("attention_mask"), types.get("input_ids", types.get("inputs_embeds"))
    if mask is None or tokens is None or mask.rank != 2 or tokens.rank < 2:
        return []
    lengths = [types[past].shape[-2] for past in Caches(signature).inputs if types[past].rank > 2]
    return [mask.shape[1] - tokens.shape[1] - length for length in lengths if not isinstance(length, int)][:1]


def _values(dtype: DataType, shape: Sequence[int], rng: np.random.Generator) -> Array:
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape, np.float32), dtype.numpy)
    if dtype.is_integer and dtype.bits <= 8:
        low, high = map(int, dtype.limits)
        return np.asarray(rng.integers(low, high, shape, np.int16, endpoint=True), dtype.numpy)
    return np.ones(shape, dtype.numpy)
