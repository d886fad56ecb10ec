"""Translations to ONNX that the exporter lacks or gets wrong, and that no decomposition can stand in for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.common import merge_dims

aten = torch.ops.aten


def _antialiased(mode: str) -> Callable[..., Any]:
    def resize(input: Any, output_size: Sequence[Any], *options: Any) -> Any:
        """PyTorch follows Pillow, whose filters end at the image's edges."""
        sizes = op.Concat(op.Shape(input, end=2), merge_dims(output_size), axis=0)
        return op.Resize(input, None, None, sizes, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)

    return resize


OWN_TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    aten._upsample_bicubic2d_aa.default: _antialiased("cubic"),
    aten._upsample_bilinear2d_aa.default: _antialiased("linear"),
    aten.sym_numel.default: lambda input: op.Size(input),
}
