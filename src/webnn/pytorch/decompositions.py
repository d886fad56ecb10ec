"""Decompositions for operators that the exporter lacks, or translates wrongly for some arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten

_PADDING_MASK = 1


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The exporter takes only four axes, and gives the mean of the values, not zeros, where every key is masked."""
    if dropout_p:
        return NotImplemented
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = aten.matmul(query, key.transpose(-2, -1)) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    zero = scores.new_zeros(())
    if is_causal:
        is_past = torch.arange(key.shape[-2]) <= torch.arange(query.shape[-2]).unsqueeze(-1)
        scores = scores + torch.where(is_past, zero, -math.inf)
    if attn_mask is None:
        return aten.matmul(scores.softmax(-1), value)
    if attn_mask.dtype == torch.bool:
        is_seen, bias = attn_mask, torch.where(attn_mask, zero, -math.inf)
    else:
        is_seen, bias = attn_mask != -math.inf, attn_mask.to(scores.dtype)
    return torch.where(is_seen.any(-1, keepdim=True), aten.matmul((scores + bias).softmax(-1), value), zero)


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    query, key, value = (
        F.linear(each, weight, bias).unflatten(-1, (num_head, -1)).transpose(1, 2)
        for each, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    )
    scores = aten.matmul(query, key.transpose(-2, -1)) * (1 / math.sqrt(embed_dim // num_head))
    if mask is not None:
        is_hidden = (mask[:, None, None] if mask_type == _PADDING_MASK else mask).bool()
        scores = scores + torch.where(is_hidden, -math.inf, scores.new_zeros(()))
    weights = scores.softmax(-1)
    result = F.linear(aten.matmul(weights, value).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    if not need_weights:
        return result, None
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return _multi_head_attention(x, x, x, embed_dim, num_heads, *weights, mask, False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, ffn_weight_1, ffn_bias_1)
        return F.linear(F.gelu(hidden) if use_gelu else F.relu(hidden), ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in (attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2):
        if norm_first:
            x = x + block(F.layer_norm(x, [embed_dim], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [embed_dim], weight, bias, eps)
    return x


def _squeeze(input: Tensor, dim: int | list[int] | None = None) -> Any:
    """PyTorch passes over an axis whose size is not 1, and ONNX fails on it."""
    if isinstance(dim, int):
        return NotImplemented if input.ndim and input.shape[dim] == 1 else aten.alias(input)
    axes = range(input.ndim) if dim is None or not input.ndim else [axis % input.ndim for axis in dim]
    result = aten.alias(input)
    for axis in sorted(axes, reverse=True):
        result = result.squeeze(axis)
    return result


def _copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """The exporter does not broadcast the source."""
    return source.to(destination.dtype).expand(destination.shape).clone(memory_format=torch.contiguous_format)


def _diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """PyTorch's own decomposition writes in place."""
    steps, moved = torch.arange(src.shape[-1]), input.movedim((dim1, dim2), (0, 1))
    indices = [steps + max(-offset, 0), steps + max(offset, 0)]
    return aten.index_put(moved, indices, src.movedim(-1, 0).to(input.dtype)).movedim((0, 1), (dim1, dim2))


def _over_all_axes(reduce: Any, input: Tensor, dim: list[int] | None = None, keepdim: bool = False) -> Any:
    """The exporter needs them listed."""
    if not input.ndim:
        return input.clone()
    return NotImplemented if dim else reduce(input, list(range(input.ndim)), keepdim)


def _vector_norm(input: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    """Without a list of axes, the exporter drops them whatever `keepdim` says."""
    if dim or not input.ndim:
        return NotImplemented
    return aten.linalg_vector_norm(input, ord, list(range(input.ndim)), keepdim, **options)


def _adaptive_max_pool(input: Tensor, output_size: list[int]) -> Any:
    if list(output_size) == [1, 1]:
        return tuple(each[..., None, None] for each in input.flatten(-2).max(-1))
    pairs = list(zip(input.shape[-2:], output_size))
    if not all(isinstance(size, int) and count and size % count == 0 for size, count in pairs):
        return NotImplemented
    return aten.max_pool2d_with_indices(input, [size // count for size, count in pairs])


def _sort(input: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's is always stable."""
    return aten.sort.default(input, dim, descending)


def _masked_select(input: Tensor, mask: Tensor) -> Any:
    input, mask = torch.broadcast_tensors(input, mask)
    return input.reshape(-1).index_select(0, mask.reshape(-1).nonzero()[:, 0])


def _one_hot(input: Tensor, num_classes: int = -1) -> Any:
    return NotImplemented if num_classes < 0 else (input.unsqueeze(-1) == torch.arange(num_classes)).long()


def _linear_resize(input: Tensor, size: list[int] | None, align_corners: bool, factors: list[float] | None) -> Any:
    """PyTorch's own decomposition resamples an axis whose size stays, which its kernel copies."""
    line = input.unsqueeze(2)
    return aten.upsample_bilinear2d.vec(line, size and [1, *size], align_corners, factors and [1.0, *factors])[:, :, 0]


OWN_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims], _squeeze),
    aten.adaptive_max_pool2d.default: _adaptive_max_pool,
    aten.amax.default: partial(_over_all_axes, aten.amax),
    aten.amin.default: partial(_over_all_axes, aten.amin),
    aten.copy.default: _copy,
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.linalg_vector_norm.default: _vector_norm,
    aten.masked_select.default: _masked_select,
    aten.one_hot.default: _one_hot,
    aten.sort.stable: _sort,
    aten.upsample_linear1d.vec: _linear_resize,
    aten.scaled_dot_product_attention.default: _attention,
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
