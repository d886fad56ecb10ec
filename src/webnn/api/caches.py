"""Finds a decoder's key/value caches by their names, and makes the empty ones that a stream starts from."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from webnn.errors import BadFeedError
from webnn.ir import Array, Dim, Signature, dims

USES_CACHE = "use_cache_branch"
"""The input by which a merged decoder tells its first step from the others."""
OF_ENCODER = re.compile(r"\.encoder\.|_cross_")


def _present_for(past: str, signature: Signature) -> str | None:
    names = (re.sub(f"^{prefix}(?![a-z])", "present", past) for prefix in ("past_key_values", "past"))
    return next((name for name in names if name != past and name in signature.outputs), None)


class Caches:
    """Such as `past_key_values.0.key`, `past_key_self_0` and `past_0`, which outputs named `present...` feed."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self.presents = {past: present for past in signature.inputs if (present := _present_for(past, signature))}
        self.inputs, self.outputs = tuple(self.presents), frozenset(self.presents.values())
        self.switch = signature.inputs.get(USES_CACHE) if self.presents else None
        pasts = [signature.inputs[past] for past in self.presents]
        self.can_grow = not self.switch and any(past.rank == 4 and not isinstance(past.shape[2], int) for past in pasts)

    def complete(self, feeds: Mapping[str, Any], held: Mapping[str, Array]) -> dict[str, Any]:
        """`feeds`, with each cache that they leave out."""
        inputs = {past: held[past] for past in self.presents if past in held} | dict(feeds)
        if missing := [past for past in self.presents if past not in inputs]:
            sizes, batch = self._sizes(feeds)
            inputs.update({past: self._empty(past, sizes, batch) for past in missing})
        if self.switch and USES_CACHE not in inputs:
            has_past = any(0 not in np.shape(inputs[past]) for past in self.presents)
            inputs[USES_CACHE] = np.full([1] * self.switch.rank, has_past, self.switch.dtype.numpy)
        return inputs

    def following(self, inputs: Mapping[str, Any], results: Mapping[str, Array]) -> dict[str, Array]:
        """The caches for the run after this one."""
        caches = {past: results[present] for past, present in self.presents.items()}
        if self.switch and np.any(inputs[USES_CACHE]):
            # After its first step, a merged decoder gives placeholders for the encoder's keys and values.
            for past in filter(OF_ENCODER.search, self.presents):
                array = np.asarray(inputs[past], self._signature.inputs[past].dtype.numpy)
                caches[past] = array.copy() if array.flags.writeable else array
        return caches

    def have_grown(self, inputs: Mapping[str, Any], results: Mapping[str, Array]) -> bool:
        """Whether the run added its rows where the caches lay."""
        return any(
            isinstance(inputs[past], np.ndarray) and np.may_share_memory(inputs[past], results[present])
            for past, present in self.presents.items()
        )

    def _sizes(self, feeds: Mapping[str, Any]) -> tuple[dict[str, int], int]:
        """The named sizes that `feeds` give, and the first size of the first input, which is the batch."""
        wanted = {name: type for name, type in self._signature.inputs.items() if name not in self.presents}
        wanted.pop(USES_CACHE, None)
        arrays = Signature(wanted, {}).arrays({name: feeds[name] for name in wanted if name in feeds})
        sizes: dict[str, int] = {}
        for name, array in reversed(arrays.items()):
            sizes.update({key: n for dim, n in zip(wanted[name].shape, array.shape) if (key := dims.name_of(dim))})
        return sizes, next((len(array) for array in arrays.values() if array.ndim), 1)

    def _empty(self, past: str, sizes: Mapping[str, int], batch: int) -> Array:
        shape = [dims.evaluate(size, sizes) for size in self.empty_shape(past, sizes.keys(), batch)]
        return np.zeros(shape, self._signature.inputs[past].dtype.numpy)

    def empty_shape(self, past: str, known: Set[str], batch: Dim) -> list[Dim]:
        """That of a cache before the first run, in the `known` names."""
        type, present = self._signature.inputs[past], self._signature.outputs[self.presents[past]]
        problem = f'a state cannot make "{past}": {type} empty, so feed it in the first run'
        if type.rank != present.rank or type.rank < 2:
            raise BadFeedError(problem)
        shape = [
            old if isinstance(old, int) or not isinstance(new, int) else new
            for old, new in zip(type.shape, present.shape)
        ]
        free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
        # Positions are the last axis but one, or in transposed keys the last. A cache of a fixed size starts as zeros.
        growing = [axis for axis in (type.rank - 2, type.rank - 1) if axis in free][:1]
        if not growing and type.shape != present.shape:
            raise BadFeedError(problem)
        for axis in free:
            if axis in growing:
                shape[axis] = 0
            elif decided := [size for size in (shape[axis], present.shape[axis]) if dims.names_in([size]) <= known]:
                shape[axis] = decided[0]
            elif axis == free[0] and axis <= 1:
                shape[axis] = batch
            else:
                raise BadFeedError(problem)
        return shape
