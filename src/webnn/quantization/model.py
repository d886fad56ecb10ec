"""The model that quantising gives."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from webnn.api.context import MLContext
from webnn.api.model import Model
from webnn.importers import Origin
from webnn.quantization.report import Report


class QuantizedModel(Model):
    """A `Model` with a `report`. It has the `files` of its original, so that `export` replaces none of them."""

    report: Report

    def __init__(self, origin: Origin, context: MLContext, files: Sequence[Path]) -> None:
        super().__init__(origin, context, {})
        self.files = tuple(files)

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedModel, (self.origin, self.context, self.files), (super().__reduce__()[2], self.report)

    def __setstate__(self, pickled: tuple[Any, Any]) -> None:
        super().__setstate__(pickled[0])
        self.report = pickled[1]
