"""From a graph to a program."""

from dataclasses import replace

from webnn import passes, progress
from webnn.compiler import kernels
from webnn.compiler.isa import Target
from webnn.compiler.operators import MARKERS
from webnn.compiler.plan import Plan
from webnn.compiler.planning.assembler import assemble
from webnn.compiler.planning.descriptions import describe_launches, noting_origins
from webnn.compiler.planning.lowering import lower
from webnn.compiler.planning.prefetching import chain_prefetches
from webnn.compiler.rewrites.activations import activate_by_one_function
from webnn.compiler.rewrites.in_place import append_as_caches, grow_in_place
from webnn.compiler.rewrites.int16 import int16_rules
from webnn.compiler.rewrites.layout import CHANNELS_LAST
from webnn.compiler.rewrites.masks import assign_whole, pad_square
from webnn.compiler.rewrites.narrow import bfloat16_rules, integer_rules
from webnn.compiler.rewrites.products import fill_last_block, split_long_sum
from webnn.compiler.rewrites.recurrent import project_then_recur
from webnn.compiler.rewrites.rows import BYTE_ROUNDING
from webnn.compiler.rewrites.stored import restoring_stored_weights
from webnn.compiler.rewrites.transposed import convolve_by_phase
from webnn.compiler.rewrites.widening import WIDENING
from webnn.compiler.rewrites.windows import (
    few_channels_padded,
    few_features_in_planes,
    max_pool_in_planes,
    pool_axis_by_axis,
)
from webnn.ir import Builder, Graph, Node, Replay, Rule, Signature, rewrite
from webnn.ir.rewrite import checkpoint
from webnn.options import Options
from webnn.passes.decomposition import decomposing
from webnn.passes.folding import FOLDING
from webnn.runtime.program import Program


def compile_program(graph: Graph, target: Target, options: Options) -> Program:
    plan = Plan(target, options.precision if target.gains_from(options.precision) else "model")
    progress.report("optimising")
    graph = passes.optimize(graph)
    graph, growth = grow_in_place(graph) if options.cache_in_place else (graph, None)
    graph = _arrange(append_as_caches(graph), plan)
    lower(graph, plan)
    chain_prefetches(plan)
    choices = describe_launches(plan)
    return replace(assemble(plan, Signature.of(graph)), growth=growth, choices=choices)


def _arrange(graph: Graph, plan: Plan) -> Graph:
    """Leaves only core operators, and the composites that a tuned kernel takes."""

    def keep(node: Node) -> bool:
        if reason := kernels.reason_declined(node):
            plan.decline(node, "tuned kernel", reason)
        return kernels.takes(node) or node.operator in MARKERS

    # Decomposition is the last resort. Markers stay until every reader has had its chance to see through them.
    rules = (*_rules(plan), restoring_stored_weights(graph), decomposing(keep))
    graph = rewrite(graph, [noting_origins(plan, rule) for rule in rules], "arrange")
    if any(node.operator in MARKERS for node in graph.walk()):
        replay = Replay()
        graph = checkpoint(replay.graph(graph, Builder([*FOLDING, decomposing(kernels.takes)])), "decompose")
        plan.origins = {replay[value]: origin for value, origin in plan.origins.items()}
    return graph


def _rules(plan: Plan) -> list[Rule]:
    """The first rule that applies to a node wins, and each node that it makes meets the whole list again."""
    return [
        # What can be computed at once needs no arranging.
        *FOLDING,
        # These look for masks as exporters spell them, in any type.
        pad_square,
        assign_whole,
        # From here on, the operands of a tuned kernel are float32 rather than float16 or bfloat16.
        *WIDENING,
        # The planar kernel wants channels first, so it chooses before the layout changes.
        few_features_in_planes(plan.target),
        *CHANNELS_LAST,
        # A convolution that gets this far is channels-last, as these rules require.
        few_channels_padded(plan.target),
        *integer_rules(plan),
        *BYTE_ROUNDING,
        # This takes the small pools that stay channels-first, before the next rule for pools splits them.
        max_pool_in_planes,
        # Each of these has an operator to itself, so their order among themselves does not matter.
        activate_by_one_function,
        fill_last_block,
        pool_axis_by_axis,
        convolve_by_phase,
        split_long_sum,
        project_then_recur(plan),
        # The rules above know `matmul` and `convolution` but not their narrow forms, so these come last.
        *(bfloat16_rules(plan) if plan.precision == "bfloat16" else []),
        *(int16_rules(plan) if plan.precision == "int16" else []),
    ]
