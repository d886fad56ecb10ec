"""Converters for TensorFlow Lite's operators, one module a family. Importing a module registers its converters."""

from webnn.importers.tflite.operators import (
    detection,
    elementwise,
    indexing,
    movement,
    products,
    recurrent,
    reductions,
    resources,
    spectra,
    windows,
)
from webnn.importers.tflite.operators.control import called_subgraphs

__all__ = [
    "called_subgraphs", "detection", "elementwise", "indexing", "movement", "products", "recurrent", "reductions",
    "resources", "spectra", "windows",
]  # fmt: skip
