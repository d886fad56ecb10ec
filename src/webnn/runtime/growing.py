"""Keeps key/value caches in place between the steps of a generation.

The caller gets read-only views of a block with room to spare. When the very same views come back, the next step writes
behind them, where no earlier result looks. Any other arrays, or the same ones a second time, are copied to a new block.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from webnn.ir import Array, Dim, Signature, dims
from webnn.runtime.memory import aligned_bytes

SIZES, IS_PRIVATE, OVERWRITES = map(dims.HiddenName, ("#sizes", "#is_private", "#overwrites"))
_SPARE_ROWS = 256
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
    given_out: list[weakref.ref[Array]]

    def among(self, feeds: Mapping[str, Any], rows: int, is_private: bool) -> dict[str, Any]:
        return {**feeds, **self.feeds, SIZES: np.empty((rows, 0), np.uint8), IS_PRIVATE: _FLAGS[is_private]}


class GrowingCaches:
    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        inputs, other_pasts = growth.signature.inputs, set(growth.pasts[1:])
        self._distinct = Signature({name: type for name, type in inputs.items() if name not in other_pasts}, {})
        self._present = growth.signature.outputs[growth.presents[0]]
        self._blocks: dict[int, _Block] = {}

    def run(
        self, feeds: Mapping[str, Any], dispatch: Callable[[Mapping[str, Any]], dict[str, Array]]
    ) -> dict[str, Array]:
        growth, intent = self._growth, INTENT.get()
        if block := self._block_behind(feeds):
            sizes = self._distinct.sizes({name: np.shape(feeds[name]) for name in self._distinct.inputs})
            rows, length = feeds[growth.pasts[0]].shape[2], dims.evaluate(self._present.shape[2], sizes)
            if rows + dims.evaluate(growth.new_rows, sizes) == length <= block.read_only.shape[3]:
                results = dispatch(block.among(feeds, rows, is_private=intent.owns_caches))
                if intent.owns_caches or not results[OVERWRITES]:
                    return self._with_presents(results, block, length)
        arrays, sizes = growth.signature.bind(feeds)
        batch, heads, rows, features = arrays[growth.pasts[0]].shape
        length = dims.evaluate(self._present.shape[2], sizes)
        shape = len(growth.pasts), batch, heads, room_for(max(length, rows, intent.rows)), features
        dtype = self._present.dtype.numpy
        memory = aligned_bytes(math.prod(shape) * dtype.itemsize, zeroed=True).view(dtype).reshape(shape)
        block = _Block(dict(zip(growth.pasts, memory)), memory.view(), [])
        block.read_only.flags.writeable = False
        for name, cache in block.feeds.items():
            cache[:, :, :rows] = arrays[name]
        return self._with_presents(dispatch(block.among(arrays, rows, is_private=True)), block, length)

    def _block_behind(self, feeds: Mapping[str, Any]) -> _Block | None:
        """Taking it from the table makes this the only step that may write to it."""
        if not isinstance(feeds, Mapping) or feeds.keys() != self._growth.signature.inputs.keys():
            return None
        block = self._blocks.pop(id(feeds[self._growth.pasts[0]]), None)
        return block if block and all(v() is feeds[name] for v, name in zip(block.given_out, block.feeds)) else None

    def _with_presents(self, results: dict[str, Array], block: _Block, length: int) -> dict[str, Array]:
        views, blocks = list(block.read_only[:, :, :, :length]), self._blocks
        if INTENT.get().owns_caches or not results[OVERWRITES]:
            key = id(views[0])
            block.given_out = [weakref.ref(views[0], lambda _: blocks.pop(key, None)), *map(weakref.ref, views[1:])]
            blocks[key] = block
        results.update(zip(self._growth.presents, views))
        return {name: results[name] for name in self._growth.signature.outputs}
