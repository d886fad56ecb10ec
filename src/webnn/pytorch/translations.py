"""Translations to ONNX that the exporter lacks or gets wrong, and that no decomposition can stand in for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.common import merge_dims
from onnxscript.function_libs.torch_lib.ops.core import aten_scalar_tensor

aten = torch.ops.aten


def _antialiased(mode: str) -> Callable[..., Any]:
    def resize(input: Any, output_size: Sequence[Any], *options: Any) -> Any:
        """PyTorch follows Pillow, whose filters end at the image's edges."""
        sizes = op.Concat(op.Shape(input, end=2), merge_dims(output_size), axis=0)
        return op.Resize(input, None, None, sizes, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)

    return resize


def _diagonal(input: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """The exporter sums the products with a mask, so that a NaN beside the diagonal reaches it."""
    rank, top, left = len(input.shape), max(-offset, 0), max(offset, 0)
    pair = [dim1 % rank, dim2 % rank]
    moved = op.Transpose(input, perm=[*(axis for axis in range(rank) if axis not in pair), *pair])
    rows, columns = op.Shape(moved, start=-2, end=-1), op.Shape(moved, start=-1)
    flat = op.Reshape(moved, op.Concat(op.Shape(moved, end=-2), op.Mul(rows, columns), axis=0), allowzero=1)
    steps = op.Range(0, op.Squeeze(op.Min(op.Sub(rows, top), op.Sub(columns, left))), 1)
    return op.Gather(flat, op.Add(op.Mul(op.Add(steps, top), columns), op.Add(steps, left)), axis=-1)


def _scalar(value: Any, dtype: int = ir.DataType.FLOAT, **options: Any) -> Any:
    """The exporter rounds a float to float32 on its way to any type."""
    if isinstance(value, float) and dtype == ir.DataType.DOUBLE:
        return op.Constant(value=ir.tensor(value, ir.DataType.DOUBLE))
    return aten_scalar_tensor(value, dtype)


OWN_TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([aten.diagonal.default, aten.diagonal_copy.default], _diagonal),
    aten._upsample_bicubic2d_aa.default: _antialiased("cubic"),
    aten._upsample_bilinear2d_aa.default: _antialiased("linear"),
    aten.scalar_tensor.default: _scalar,
    aten.sym_numel.default: lambda input: op.Size(input),
}
