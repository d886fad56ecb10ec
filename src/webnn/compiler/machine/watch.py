"""Emits the checks by which a host can end a dispatch: between steps, and between the pieces of a long step."""

from __future__ import annotations

from webnn.compiler.dsl import Reg
from webnn.compiler.machine.host import Host
from webnn.ir.types import int64

CYCLES_A_PIECE = 500_000
"""About 0.15 ms, so that a check is in time even where a kernel's cost is a hundred times its estimate."""
_MOST_PIECES = 1 << 22  # Their numbers are multiplied by counts of items.


def fewest_pieces(cost: Reg) -> Reg:
    return cost.k.min(cost.k.max(cost, 0) // CYCLES_A_PIECE + 1, _MOST_PIECES)


class Watch:
    def __init__(self, host: Host) -> None:
        self._host, self.due, self._has_ended = host, host.k.variable(0), host.k.variable(0)

    @property
    def has_ended(self) -> Reg:
        return self._has_ended.value.ne(0)

    def is_due(self) -> Reg:
        return self._host.clock() >= self.due.value

    def check(self) -> None:
        """Checks in with the host, if it is time to."""
        host = self._host
        with host.k.when(self.is_due()):
            patience = host.check_in()
            self._has_ended.value = (patience < 0).to(int64)
            self.due.value = host.clock() + patience
        host.detach()
