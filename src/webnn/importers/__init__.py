"""Reads model files into graphs."""

from webnn.importers.model import ImportedModel, NeedsInputs, Variants
from webnn.importers.origin import ModelSource, Origin, model_files, read_model

__all__ = ["ImportedModel", "ModelSource", "NeedsInputs", "Origin", "Variants", "model_files", "read_model"]
