"""The model that quantising gives."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from webnn.api.calling import Calling
from webnn.api.context import MLContext
from webnn.api.model import Model
from webnn.importers import Origin
from webnn.importers.hidden import Hidden
from webnn.quantization.report import Report


class QuantizedModel(Model):
    """A `Model` with a `report`. It has the `files` of its original, so that `export` replaces none of them."""

    report: Report
    _is_its_origin = False

    def __init__(self, origin: Origin, context: MLContext, files: Sequence[Path], calling: Calling | None) -> None:
        super().__init__(origin, context, {})
        self.files = tuple(files)
        self._as_module = calling
        self._drawn_input = Hidden.of(self.graph).entropy  # The file must be able to take its original's place.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """If the original came from a PyTorch module, this takes and gives what the module does."""
        if not self._as_module:
            raise TypeError("only a model from a PyTorch module can be called; use run(feeds)")
        return self._as_module.call(self.run, args, kwargs)

    @property
    def _calling(self) -> Calling | None:
        return self._as_module

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            QuantizedModel,
            (self.origin, self.context, self.files, self._as_module),
            (super().__reduce__()[2], self.report),
        )

    def __setstate__(self, pickled: tuple[Any, Any]) -> None:
        super().__setstate__(pickled[0])
        self.report = pickled[1]
