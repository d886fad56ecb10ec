"""Each operator in plain NumPy: the oracle for every back end, and what folds constants."""

# ruff: noqa: F401
from webnn.reference import elementwise, indexing, linear_algebra, movement, reduction, windows
from webnn.reference.interpreter import evaluate, evaluate_node

__all__ = ["evaluate", "evaluate_node"]
