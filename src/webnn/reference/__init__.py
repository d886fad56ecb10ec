"""Each operator in plain NumPy: the oracle for every back end, and what folds constants."""

# ruff: noqa: F401
from webnn.reference import (
    activations,
    arrangement,
    elementwise,
    images,
    indexing,
    interpolation,
    linear_algebra,
    logic,
    movement,
    quantization,
    recurrent,
    reduction,
    statistics,
    suppression,
    transformer,
    windows,
)
from webnn.reference.interpreter import evaluate, evaluate_node

__all__ = ["evaluate", "evaluate_node"]
