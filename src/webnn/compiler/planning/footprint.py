"""Refuses a plan that cannot fit its target's memory, before any weight is packed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from webnn.compiler.buffers import Buffer
from webnn.compiler.plan import Plan, Repeat, Reserve, Step
from webnn.errors import NotSupportedError
from webnn.ir import Dim, dims


def check_footprint(plan: Plan, constants: Sequence[Buffer], slots: Mapping[Buffer, int]) -> None:
    """Named sizes count at their least."""
    if (most := plan.target.most_bytes) is None:
        return
    rooms: dict[Buffer | int, int] = {buffer: _least_bytes(buffer, buffer.size) for buffer in plan.inputs.values()}
    for step in _reservations(plan.steps):
        room = slots.get(step.buffer, step.buffer)
        rooms[room] = max(rooms.get(room, 0), _least_bytes(step.buffer, step.size))
    check_bytes(sum(_least_bytes(buffer, buffer.size) for buffer in constants), sum(rooms.values()), most)


def check_bytes(weights: int, tensors: int, most: int) -> None:
    if weights + tensors > most:
        raise NotSupportedError(
            f"the model needs {weights:,} bytes for its weights and at least {tensors:,} for its tensors, but this "
            f"target's 32-bit memory has room for {most:,}; quantize the model, or give it smaller inputs"
        )


def _least_bytes(buffer: Buffer, size: Dim) -> int:
    return max(dims.low(size), 0) * buffer.dtype.itemsize


def _reservations(steps: Sequence[Step]) -> Iterator[Reserve]:
    """But for those in branches, which a run may avoid."""
    for step in steps:
        if isinstance(step, Reserve):
            yield step
        elif isinstance(step, Repeat):
            yield from _reservations(step.body)
