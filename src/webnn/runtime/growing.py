"""Keeps key/value caches in place between the steps of a generation.

The caller gets read-only views of a block with room to spare. When the very same views come back, the next step writes
behind them, where no earlier result looks. Any other arrays, or the same ones a second time, are copied to a new block.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from webnn.ir import Array, Dim, Signature, dims
from webnn.runtime.memory import aligned_bytes, sparse_bytes

SIZES, IS_PRIVATE, OVERWRITES = map(dims.HiddenName, ("#sizes", "#is_private", "#overwrites"))
_SPARE_ROWS = 256
_MOST_RESIDENT_SPARE_BYTES = 32 << 20
"""Huge pages make attention a little faster, but spare rows then take memory before they are used."""
_FLAGS = np.array(False), np.array(True)


def room_for(rows: Any) -> Any:
    """The capacity of a new block. `rows` is a number, or a register of generated code."""
    return rows * 5 // 4 + _SPARE_ROWS


@dataclass(frozen=True)
class Growth:
    signature: Signature
    """As the caller sees it."""
    pasts: tuple[str, ...]
    presents: tuple[str, ...]
    new_rows: Dim


class Intent(NamedTuple):
    """What a caller knows about the runs to come."""

    rows: int = 0
    """How long the caches will grow at least."""
    owns_caches: bool = False
    """Nothing else will read the caches that it feeds. So a step may overwrite their padding, without a copy."""


INTENT = ContextVar("intent", default=Intent())  # noqa: B039 (it is immutable)


@dataclass
class _Block:
    feeds: dict[str, Array]
    """Each cache at its full capacity."""
    read_only: Array
    is_free_after: dict[int, bool] = field(default_factory=dict)
    """Has the number of rows in use. Taking that out makes a step the only one that may write behind them."""

    def among(self, feeds: Mapping[str, Any], rows: int, is_private: bool) -> dict[str, Any]:
        return {**self.feeds, **feeds, SIZES: np.empty((rows, 0), np.uint8), IS_PRIVATE: _FLAGS[is_private]}


class Grown(Mapping[str, Array]):
    """The first `rows` of a block, by the names of the inputs.

    Making and checking views would cost a small model a tenth of each step, so there are none until someone looks.
    """

    def __init__(self, owner: GrowingCaches, block: _Block, rows: int) -> None:
        self.owner, self.block, self.rows = owner, block, rows

    @cached_property
    def _views(self) -> dict[str, Array]:
        return dict(zip(self.block.feeds, self.owner.views_of(self.block, self.rows)))

    @property
    def spare_rows(self) -> int:
        """How many the next step can add where they lie."""
        return self.block.read_only.shape[3] - self.rows if self.block.is_free_after.get(self.rows) else 0

    def without_last(self, count: int) -> Grown:
        """The next step may overwrite those rows, so nobody must have seen them."""
        self.block.is_free_after[self.rows - count] = self.block.is_free_after.pop(self.rows, False)
        return Grown(self.owner, self.block, self.rows - count)

    def __getitem__(self, name: str) -> Array:
        return self._views[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.block.feeds)

    def __len__(self) -> int:
        return len(self.block.feeds)


Attempt = Callable[[Mapping[str, Any]], dict[str, Array]]
"""Runs the program. It may give no results, for feeds that do not fit as they are."""
Step = tuple[dict[str, Array], Grown]


class _GivenOut(NamedTuple):
    block: _Block
    views: list[weakref.ref[Array]]


class GrowingCaches:
    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        inputs, other_pasts = growth.signature.inputs, set(growth.pasts[1:])
        self._distinct = Signature({name: type for name, type in inputs.items() if name not in other_pasts}, {})
        self._others = self._distinct.inputs.keys() - {growth.pasts[0]}
        self._present = growth.signature.outputs[growth.presents[0]]
        self._given_out: dict[int, _GivenOut] = {}
        self._new_rows_name = dims.name_of(growth.new_rows)
        self._surplus = self._present.shape[2] - inputs[growth.pasts[0]].shape[2] - growth.new_rows
        """Unless this is 0, a step does not just append."""
        wanted = dims.names_in([self._surplus, growth.new_rows])
        self._sources = {
            size: (name, axis)
            for name, type in self._distinct.inputs.items()
            for axis, size in enumerate(map(dims.name_of, type.shape))
            if size and size in wanted
        }
        """Where to find each size that decides how far the caches grow."""

    def run(
        self, feeds: Mapping[str, Any], dispatch: Callable[[Mapping[str, Any]], dict[str, Array]]
    ) -> dict[str, Array]:
        growth = self._growth
        fits = isinstance(feeds, Mapping) and feeds.keys() == growth.signature.inputs.keys()
        if fits and (grown := self._behind(feeds)) is not None:
            sizes = self._distinct.sizes({name: np.shape(feeds[name]) for name in self._distinct.inputs})
            if step := self._grow(grown, {name: feeds[name] for name in self._others}, sizes, dispatch):
                return self._with_presents(*step)
        arrays, sizes = self._bind(feeds)
        batch, heads, rows, features = arrays[growth.pasts[0]].shape
        length, intent = dims.evaluate(self._present.shape[2], sizes), INTENT.get()
        shape = len(growth.pasts), batch, heads, room_for(max(length, rows, intent.rows)), features
        dtype = self._present.dtype.numpy
        size = math.prod(shape) * dtype.itemsize
        spare = size - size // shape[3] * max(length, rows, intent.rows)
        zeros = sparse_bytes(size) if spare > _MOST_RESIDENT_SPARE_BYTES else aligned_bytes(size, zeroed=True)
        memory = zeros.view(dtype).reshape(shape)
        block = _Block(dict(zip(growth.pasts, memory)), memory.view())
        block.read_only.flags.writeable = False
        for name, cache in block.feeds.items():
            cache[:, :, :rows] = arrays.pop(name)
        results = dispatch(block.among(arrays, rows, is_private=True))
        block.is_free_after[length] = intent.owns_caches or not results[OVERWRITES]
        return self._with_presents(results, Grown(self, block, length))

    def go_on(self, held: Mapping[str, Array], feeds: Mapping[str, Any], dispatch: Attempt) -> Step | None:
        """A step from the caches in `held`, which only the result's `Grown` shows. None if it takes `run`."""
        grown = held if isinstance(held, Grown) and held.owner is self else self._behind(held)
        if grown is None or len(held) != len(grown) or feeds.keys() != self._others:
            return None
        _, batch, heads, _, features = grown.block.read_only.shape
        try:  # The step machine checks the rest.
            sizes = {
                size: (feeds[name].shape if name in feeds else (batch, heads, grown.rows, features))[axis]
                for size, (name, axis) in self._sources.items()
            }
        except (AttributeError, IndexError):
            return None
        return self._grow(grown, feeds, sizes, dispatch)

    def views_of(self, block: _Block, rows: int) -> list[Array]:
        """They are known again when they come back."""
        views, given_out = list(block.read_only[:, :, :, :rows]), self._given_out
        key = id(views[0])
        references = [weakref.ref(views[0], lambda _: given_out.pop(key, None)), *map(weakref.ref, views[1:])]
        given_out[key] = _GivenOut(block, references)
        return views

    def _bind(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, int]]:
        """Caches are about to be copied, so those that are parts of a block need not be made contiguous first."""
        signature, stand_in = self._growth.signature, np.empty(0, self._present.dtype.numpy)
        given = {name: feeds.get(name) for name in self._growth.pasts} if isinstance(feeds, Mapping) else {}
        ready = {name: it for name, it in given.items() if type(it) is np.ndarray and it.dtype == stand_in.dtype}
        arrays = signature.arrays({**feeds, **dict.fromkeys(ready, stand_in)} if ready else feeds) | ready
        return arrays, signature.sizes({name: array.shape for name, array in arrays.items()})

    def _behind(self, arrays: Mapping[str, Any]) -> Grown | None:
        pasts = self._growth.pasts
        given = self._given_out.get(id(first := arrays.get(pasts[0])))
        if first is None or not given or any(view() is not arrays.get(name) for view, name in zip(given.views, pasts)):
            return None
        return Grown(self, given.block, first.shape[2])

    def _grow(self, grown: Grown, feeds: Mapping[str, Any], sizes: Mapping[str, int], dispatch: Attempt) -> Step | None:
        block, rows, new_rows = grown.block, grown.rows, self._growth.new_rows
        length = rows + (sizes[self._new_rows_name] if self._new_rows_name else dims.evaluate(new_rows, sizes))
        if self._surplus != 0 and dims.evaluate(self._surplus, sizes):
            return None
        if length > block.read_only.shape[3] or not block.is_free_after.pop(rows, False):
            return None
        is_owned = INTENT.get().owns_caches
        if not (results := dispatch(block.among(feeds, rows, is_private=is_owned))):
            block.is_free_after[rows] = True  # Nothing has run.
            return None
        if results.pop(OVERWRITES) and not is_owned:
            return None
        block.is_free_after[length] = True
        return results, Grown(self, block, length)

    def _with_presents(self, results: dict[str, Array], grown: Grown) -> dict[str, Array]:
        results.update(zip(self._growth.presents, self.views_of(grown.block, grown.rows)))
        return {name: results[name] for name in self._growth.signature.outputs}
