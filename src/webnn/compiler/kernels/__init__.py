"""Tuned kernels for the operators that take most of a model's time."""

from collections.abc import Callable
from typing import NamedTuple

from webnn import ops
from webnn.compiler.kernels import attention, blocked, cache_rows, convolution, matmul, narrow, planar
from webnn.compiler.kernels.site import Site
from webnn.ir import Node


class Template(NamedTuple):
    takes: Callable[[Node], bool]
    lower: Callable[[Site], None]
    has_epilogue: bool = True


def _always(node: Node) -> bool:
    return True


_TEMPLATES: dict[object, Template] = {
    ops.matmul: Template(matmul.takes, matmul.lower),
    ops.convolution: Template(convolution.takes, convolution.lower),
    ops.matmul_n_bits: Template(blocked.takes, blocked.lower),
    narrow.narrow_matmul: Template(_always, matmul.lower),
    narrow.narrow_convolution: Template(_always, convolution.lower),
    planar.planar_convolution: Template(_always, planar.lower),
    ops.extend_cache: Template(_always, cache_rows.lower, has_epilogue=False),
    cache_rows.extend_in_place: Template(_always, cache_rows.lower, has_epilogue=False),
    ops.attention: Template(attention.takes, attention.lower, has_epilogue=False),
}


def takes(node: Node) -> bool:
    return node.operator in _TEMPLATES and _TEMPLATES[node.operator].takes(node)


def has_epilogue(node: Node) -> bool:
    return _TEMPLATES[node.operator].has_epilogue


def lower(site: Site) -> None:
    _TEMPLATES[site.node.operator].lower(site)
