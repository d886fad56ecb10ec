"""Attention that never stores its scores, so its memory grows linearly with length."""

from __future__ import annotations

from dataclasses import replace

from webnn import ops
from webnn.compiler.buffers import View
from webnn.compiler.kernels import cache_rows
from webnn.compiler.kernels.attention.few_queries import Combine, FewQueries
from webnn.compiler.kernels.attention.many_queries import ManyQueries
from webnn.compiler.kernels.attention.masks import KEY, QUERY, masks_of
from webnn.compiler.kernels.attention.pairs import can_pair, in_pairs
from webnn.compiler.kernels.attention.problem import Problem
from webnn.compiler.kernels.attention.rounded import ManyRoundedQueries, spare_length
from webnn.compiler.kernels.formats import BfloatPairs, Format, Shorts
from webnn.compiler.kernels.site import FLOATS, Site, broadcast_view
from webnn.compiler.operators import extend_in_place
from webnn.compiler.plan import Branch, Plan
from webnn.ir import Node, Shape, Value, dims
from webnn.ir.types import float32

_MOST_FEATURES = 1024  # The kernels unroll them.


def declines(node: Node) -> str | None:
    if node["query"].dtype not in FLOATS:
        return f"the type is {node['query'].dtype}"
    sizes = (*node["query"].shape[1::2], *node["value"].shape[1::2])
    if not all(isinstance(size, int) and 0 < size <= _MOST_FEATURES for size in sizes):
        return f"the number of heads and their size must be fixed, and from 1 to {_MOST_FEATURES}"
    return None


def _held(rows: Value) -> Value:
    """A cache of narrow floats is widened as it is read."""
    widened = rows.made_by(ops.cast)
    if widened and widened["input"].dtype in FLOATS and widened["input"].made_by(ops.extend_cache, extend_in_place):
        return widened.operands[0]
    return rows


def lower(site: Site) -> None:
    plan, node = site.plan, site.node

    def optional(value: Value | None, shape: Shape) -> View | None:
        return None if value is None else broadcast_view(site.fuser.view(value), shape)

    query, key, value = site.rows(node["query"]), site.rows(_held(node["key"])), site.rows(_held(node["value"]))
    scores = (*query.shape[:3], key.shape[2])
    problem = Problem(
        query=query,
        key=key,
        value=value,
        mask=None,
        replaced=None,
        key_counts=optional(node["key_counts"], scores[:1]),
        query_offsets=optional(node["query_offsets"], scores[:1]),
        sinks=optional(node["sinks"], scores[1:2]),
        output=site.destination(order=(0, 2, 1, 3)),  # Heads side by side, as the next node nearly always joins them.
        lanes=plan.target.lanes(float32),
        **{name: node[name] for name in ("scale", "causal", "window", "softcap", "query_scale", "softmax")},
    )

    def masked(along: str) -> Problem:
        mask, replaced = masks_of(site, scores, along)
        return replace(problem, mask=mask, replaced=replaced)

    queries, few = query.shape[2], plan.target.tuning.few_queries
    branch = Branch(dims.maximum(queries - few, 0))
    many = None if dims.at_most(queries, few) else masked(QUERY)
    step = None if dims.at_most(few + 1, queries) else masked(KEY)
    copies = cache_rows.take_back(plan, [key, value]) if step else []
    if many:
        with plan.inside(branch.then):
            for copy in copies:
                plan.add(copy)
            _launch_many(plan, node, many)
    elif plan.precision == "int16":
        plan.decline(node, "int16", f"it has at most {few} queries")
    if step:
        with plan.inside(branch.otherwise):
            partials = plan.allocate(float32, FewQueries.partials_size(problem))
            fused = tuple(copy.kernel for copy in copies if isinstance(copy.kernel, cache_rows.ExtendCache))
            plan.launch(FewQueries(step, partials, plan.target, fused))
            plan.launch(Combine(step, partials))
    plan.add(branch)


def _launch_many(plan: Plan, node: Node, problem: Problem) -> None:
    target, spare = plan.target, None
    plain = ManyQueries(problem, problem, target, Format())
    if plan.precision == "int16":
        spare = plan.unless_declined(node, "int16", spare_length(problem, target))
    if spare is not None:
        branch = Branch(spare)
        with plan.inside(branch.then):
            plan.launch(ManyRoundedQueries(problem, problem, target, Shorts()))
        if not dims.at_most(1, spare):
            with plan.inside(branch.otherwise):
                plan.launch(plain)
        plan.add(branch)
    elif plan.precision == "bfloat16" and can_pair(problem):
        plan.launch(ManyQueries(in_pairs(plan, problem), problem, target, BfloatPairs()))
    else:
        plan.launch(plain)
