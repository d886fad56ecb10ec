"""Decompositions for arithmetic that the exporter lets overflow, cancel or round where PyTorch does not."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten


def _promoted(first: Any, second: Any) -> tuple[Tensor, Tensor]:
    dtype = torch.result_type(first, second)
    first, second = (
        each.to(dtype) if isinstance(each, Tensor) else torch.scalar_tensor(each, dtype=dtype)
        for each in (first, second)
    )
    return first, second


def _is_rounded_up(rest: Tensor, divisor: Tensor) -> Tensor:
    """Whether the quotient that leaves this rest of `fmod` is above the floor."""
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def _remainder(input: Any, other: Any) -> Any:
    if not torch.result_type(input, other).is_floating_point:
        return NotImplemented
    input, other = _promoted(input, other)
    rest = input.fmod(other)
    return torch.where(_is_rounded_up(rest, other), rest + other, rest)


def _floor_divide(input: Any, other: Any) -> Any:
    """As in Python, 1.0 // 0.1 is 9."""
    if not (dtype := torch.result_type(input, other)).is_floating_point:
        return NotImplemented
    input, other = (each.to(torch.promote_types(dtype, torch.float32)) for each in _promoted(input, other))
    rest = input.fmod(other)
    quotient = ((input - rest) / other).round() - _is_rounded_up(rest, other).to(rest.dtype)
    return torch.where(other == 0, input / other, quotient).to(dtype)


def _divide(input: Any, other: Any, *, rounding_mode: str | None) -> Any:
    """The exporter divides integers in float32."""
    if rounding_mode is None:
        return input / other
    input, other = _promoted(input, other)
    if rounding_mode == "floor":
        return torch.floor_divide(input, other)
    return (
        (input / other).trunc() if input.is_floating_point() else torch.floor_divide(input - input.fmod(other), other)
    )


def _as_float(input: Tensor) -> Tensor:
    return input.to(torch.result_type(input, 1.0))


def _log1p(input: Tensor) -> Any:
    if input.is_complex():
        return NotImplemented
    x = _as_float(input)
    return torch.where(x.abs() < 0.5, 2 * torch.atanh(x / (2 + x)), torch.log(1 + x))


def _expm1(input: Tensor) -> Any:
    if input.is_complex():
        return NotImplemented
    x = _as_float(input)
    half = torch.tanh(x / 2)
    return torch.where(x.abs() < 0.5, 2 * half / (1 - half), torch.exp(x) - 1)


def _log_sigmoid(input: Tensor) -> tuple[Tensor, Tensor]:
    """The second result serves only gradients."""
    return -F.softplus(-input, threshold=40), torch.zeros_like(input)


def _sign(input: Tensor) -> Any:
    """That of a NaN is 0."""
    return (input > 0).to(input.dtype) - (input < 0).to(input.dtype) if input.is_floating_point() else NotImplemented


def _atan2(input: Tensor, other: Tensor) -> Tensor:
    y, x = map(_as_float, _promoted(input, other))
    angle = torch.atan(torch.where(y.abs() == x.abs(), y.sign() * x.sign(), y / x))
    is_below, is_behind = ((each < 0) | (each.reciprocal() < 0) for each in (y, x))  # -0.0 counts.
    return torch.where(is_behind, torch.where(is_below, angle - math.pi, angle + math.pi), angle)


def _angle(input: Tensor) -> Tensor:
    if input.is_complex():
        return torch.atan2(*torch.view_as_real(input).unbind(-1)[::-1])
    x = _as_float(input)
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


def _rounded(input: Tensor) -> Any:
    """ONNX rounds only floats."""
    return NotImplemented if input.is_floating_point() else input.clone()


def _cast(input: Tensor, *, dtype: torch.dtype | None = None, **options: Any) -> Any:
    """A float that is too large for a narrow integer wraps around."""
    if input.is_floating_point() and dtype in (torch.int8, torch.uint8, torch.int16):
        return aten._to_copy(input.int(), dtype=dtype, **options)
    return NotImplemented


def _number_first(operator: Any, input: Any, other: Any, **options: Any) -> Any:
    """The exporter cannot promote a tensor that follows a number, as in `1.0 - mask`, nor multiply by one."""
    if isinstance(input, Tensor) or not isinstance(other, Tensor):
        return NotImplemented
    if operator is aten.mul.Tensor:
        return other * input
    dtype = torch.result_type(input, other)
    return NotImplemented if dtype is other.dtype else operator(input, other.to(dtype), **options)


def _add(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    """ONNX adds only numbers."""
    are_masks = all(isinstance(each, Tensor) and each.dtype is torch.bool for each in (input, other))
    return input | other if are_masks and alpha else _number_first(aten.add.Tensor, input, other, alpha=alpha)


def _add_product(multiply: Any, input: Tensor, first: Tensor, second: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a factor of 0, the addend is not read, and is often left uninitialised."""
    return multiply(first, second) * alpha if beta == 0 else NotImplemented


ARITHMETIC: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([aten.ceil.default, aten.floor.default, aten.round.default, aten.trunc.default], _rounded),
    **dict.fromkeys([aten.div.Tensor_mode, aten.div.Scalar_mode], _divide),
    **dict.fromkeys([aten.expm1.default, aten.special_expm1.default], _expm1),
    **dict.fromkeys([aten.floor_divide.default, aten.floor_divide.Scalar], _floor_divide),
    **dict.fromkeys([aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor], _remainder),
    **{each: partial(_number_first, each) for each in (aten.div.Tensor, aten.mul.Tensor, aten.sub.Tensor)},
    aten._to_copy.default: _cast,
    aten.add.Tensor: _add,
    aten.addbmm.default: partial(_add_product, lambda first, second: torch.bmm(first, second).sum(0)),
    aten.addmm.default: partial(_add_product, torch.mm),
    aten.addmv.default: partial(_add_product, torch.mv),
    aten.angle.default: _angle,
    aten.atan2.default: _atan2,
    aten.baddbmm.default: partial(_add_product, torch.bmm),
    aten.log1p.default: _log1p,
    aten.log_sigmoid_forward.default: _log_sigmoid,
    aten.sign.default: _sign,
}
