"""Tuned kernels for the operators that take most of a model's time."""

from collections.abc import Callable
from typing import NamedTuple

from webnn import ops
from webnn.compiler import operators
from webnn.compiler.kernels import (
    attention,
    block_gather,
    blocked,
    cache_rows,
    convolution,
    matmul,
    max_pool,
    planar,
    ranges,
    recurrent,
    scaled,
    suppression,
)
from webnn.compiler.kernels.site import Site
from webnn.ir import Node


class TunedKernel(NamedTuple):
    declines: Callable[[Node], str | None]
    """Why it cannot take a node, or None if it can."""
    lower: Callable[[Site], None]
    has_epilogue: bool = True


def _never(node: Node) -> None:
    return None


TUNED_KERNELS: dict[object, TunedKernel] = {
    ops.matmul: TunedKernel(matmul.declines, matmul.lower),
    ops.convolution: TunedKernel(convolution.declines, convolution.lower),
    ops.matmul_n_bits: TunedKernel(blocked.declines, blocked.lower),
    ops.matmul_blocks: TunedKernel(_never, blocked.lower),
    ops.gather_blocks: TunedKernel(_never, block_gather.lower, has_epilogue=False),
    operators.narrow_matmul: TunedKernel(_never, matmul.lower),
    operators.narrow_convolution: TunedKernel(_never, convolution.lower),
    operators.planar_convolution: TunedKernel(_never, planar.lower),
    operators.planar_max_pool: TunedKernel(_never, max_pool.lower),
    operators.quantization_parameters: TunedKernel(_never, ranges.lower, has_epilogue=False),
    operators.round_to_int16: TunedKernel(_never, scaled.lower, has_epilogue=False),
    ops.extend_cache: TunedKernel(_never, cache_rows.lower, has_epilogue=False),
    operators.extend_in_place: TunedKernel(_never, cache_rows.lower, has_epilogue=False),
    operators.recurrent_states: TunedKernel(_never, recurrent.lower, has_epilogue=False),
    ops.non_max_suppression: TunedKernel(_never, suppression.lower, has_epilogue=False),
    ops.attention: TunedKernel(attention.declines, attention.lower, has_epilogue=False),
}


def takes(node: Node) -> bool:
    return node.operator in TUNED_KERNELS and TUNED_KERNELS[node.operator].declines(node) is None


def reason_declined(node: Node) -> str | None:
    """None if the node is taken, or if its operator has no tuned kernel."""
    return TUNED_KERNELS[node.operator].declines(node) if node.operator in TUNED_KERNELS else None


def has_epilogue(node: Node) -> bool:
    return TUNED_KERNELS[node.operator].has_epilogue


def lower(site: Site) -> None:
    TUNED_KERNELS[site.node.operator].lower(site)
