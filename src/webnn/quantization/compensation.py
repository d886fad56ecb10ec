"""Rounding that makes up for each weight's error with the weights that are still to be rounded.

This is the method of GPTQ (Frantar et al., 2022), in the form that QuIP (Chee et al., 2023) shows to be the same and
that needs no inverse. With the inputs' second moments factored as L D L', a row's errors e cost sum(D * (e @ L) ** 2).
Since L is triangular, each term of that sum can be made small in turn by the choice of one level.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from webnn.ir import Array

DAMPING = 0.01
"""The share of the mean variance that every input gains, so that no direction that the samples lack looks free."""
_SPANS = (256, 16, 1)  # Errors reach the later weights by one matmul for each span, and for each span within that.


@dataclass(frozen=True)
class Compensation:
    """All that rounding needs to know of a layer's inputs. Layers with the same inputs may share one."""

    order: Array
    """The inputs in the order in which their weights are rounded; by default, the strongest first."""
    feedback: Array
    """[later, earlier], in that order: the share of an earlier weight's error that a later weight takes on."""
    costs: Array
    """For each input, in its own place: what a squared rounding error costs after the others have made up for it."""

    @staticmethod
    def of(moments: Array, damping: float = DAMPING, order: Array | None = None) -> Compensation:
        """`moments` is x.T @ x, at any scale, where each row of x is an input that the layer has had."""
        size = len(moments)
        backwards = np.argsort(np.diagonal(moments), kind="stable") if order is None else order[::-1]
        damped = moments[np.ix_(backwards, backwards)].astype(np.float64)
        damped /= np.trace(damped) / size or 1
        damped[np.diag_indices(size)] += damping
        factor = np.linalg.cholesky(damped)
        pivots = np.diagonal(factor)
        costs = np.empty(size, np.float32)
        costs[backwards] = pivots**2
        feedback = np.ascontiguousarray((factor / pivots).T[::-1, ::-1], np.float32)
        return Compensation(backwards[::-1], feedback, costs)

    def round(self, weights: Array, choose: Callable[[int, Array], Array]) -> None:
        """Goes through the columns of `weights`, which is [output, input], in `order`.

        `choose` is given a column's index and the weights that it should now have. It keeps the levels that it
        chooses, and returns the weights that those stand for.
        """
        exact = np.ascontiguousarray(weights.T[self.order], np.float32)
        wanted, errors = exact.copy(), np.empty_like(exact)

        def settle(start: int, stop: int, spans: tuple[int, ...]) -> None:
            """The columns from `start` on have taken on the errors of all before it."""
            for first in range(start, stop, spans[0]):
                last = min(first + spans[0], stop)
                if first > start:
                    wanted[first:last] += self.feedback[first:last, start:first] @ errors[start:first]
                if spans[1:]:
                    settle(first, last, spans[1:])
                else:
                    errors[first] = exact[first] - choose(int(self.order[first]), wanted[first])

        settle(0, len(exact), _SPANS)
