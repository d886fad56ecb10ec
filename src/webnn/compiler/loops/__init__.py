"""The generic kernel maker: fuses core operators into vector loop nests.

`formulas` says what one element of each operator is, `tracing` chains those into one expression, `arrangement` and
`schedule` choose its loops, and `nest` emits them. `fuser` decides which values reach memory.
"""

from webnn.compiler.loops.evaluation import evaluate, evaluate_together
from webnn.compiler.loops.expressions import Expr, weight
from webnn.compiler.loops.fuser import Fuser
from webnn.compiler.loops.procedures import lower
from webnn.compiler.loops.tracing import may_round

__all__ = ["Expr", "Fuser", "evaluate", "evaluate_together", "lower", "may_round", "weight"]
