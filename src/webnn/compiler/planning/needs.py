"""Finds the outputs that need each step, so that a run which wants only some of them can skip the other steps.

A step is needed by whatever needs a later step that uses a buffer or a named size which it changes. A branch or a loop
counts as one step. Checks of sizes always run, since the steps after them may rely on them without using their names.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from webnn.compiler.buffers import Buffer
from webnn.compiler.loops.nest import Nest
from webnn.compiler.plan import Branch, Define, Launch, Plan, Repeat, Require, Reserve, Step, Swap
from webnn.runtime.program import ALL_OUTPUTS

_Resource = Buffer | str


def outputs_needing(
    plan: Plan, outputs: Sequence[str], names_read: dict[int, set[str]], buffers_of: Callable[[Launch], list[Buffer]]
) -> dict[int, int]:
    """By the `id` of each top-level step, a bit for each of `outputs`. `names_read` has the same keys."""
    needed: defaultdict[_Resource, int] = defaultdict(int)
    needed.update({plan.outputs[name]: 1 << number for number, name in enumerate(outputs)})
    accesses, masks = _Accesses(plan, buffers_of), {}
    for step, (uses, changes) in reversed([(step, accesses.of(step)) for step in plan.steps]):
        mask = 0
        for resource in changes:
            mask |= needed[resource]
        # A launch that no output needs is there for its effect, such as a check of indices.
        if isinstance(step, Require) or _has_effect(step) or (isinstance(step, Launch) and not mask):
            mask = ALL_OUTPUTS
        for resource in (*uses, *names_read[id(step)]):
            needed[resource] |= mask
        masks[id(step)] = mask
    return masks


def _leaves(step: Step) -> Iterator[Step]:
    if isinstance(step, Branch | Repeat):
        for inner in step.body if isinstance(step, Repeat) else step.then + step.otherwise:
            yield from _leaves(inner)
    else:
        yield step


def _has_effect(step: Step) -> bool:
    return any(node.operator.effect for leaf in _leaves(step) if isinstance(leaf, Launch) for node in leaf.nodes)


class _Accesses:
    """Must be asked about the steps in order."""

    def __init__(self, plan: Plan, buffers_of: Callable[[Launch], list[Buffer]]) -> None:
        self._buffers_of, self._given = buffers_of, {*plan.inputs.values(), *plan.constants}
        self._first_users: dict[Buffer, Launch] = {}

    def of(self, step: Step) -> tuple[set[_Resource], set[_Resource]]:
        """What it uses, and what it may change."""
        uses, changes = set[_Resource](), set[_Resource]()
        for leaf in _leaves(step):
            match leaf:
                case Launch():
                    buffers = [buffer for buffer in self._buffers_of(leaf) if buffer not in self._given]
                    uses.update(buffers)
                    changes.update([buffer for buffer in buffers if self._may_write(leaf, buffer)])
                case Reserve(buffer):
                    changes.add(buffer)
                case Swap(first, second):
                    uses.update([first, second])
                    changes.update([first, second])
                case Define(name, source):
                    changes.add(name.name)
                    uses.update([source] if isinstance(source, Buffer) else [])
        return uses, changes

    def _may_write(self, launch: Launch, buffer: Buffer) -> bool:
        first = self._first_users.setdefault(buffer, launch)
        if first is launch:
            return True
        if isinstance(launch.kernel, Nest):
            return buffer is launch.kernel.store.place.source
        is_its_own = first.result is launch.result  # The launches of one tuned kernel share their temporaries.
        return launch.result is None or buffer is launch.result or is_its_own
