"""The converters, one module a family. Importing a module registers them."""

# ruff: noqa: F401
from webnn.importers.onnx.operators import windows
