"""From a graph to a program."""

from dataclasses import replace

from webnn import passes
from webnn.backends.base import Options
from webnn.compiler import kernels
from webnn.compiler.kernels.blocked import fill_last_block
from webnn.compiler.kernels.matmul import split_long_sum
from webnn.compiler.kernels.narrow import bfloat16_rules, integer_rules, whole_numbers
from webnn.compiler.kernels.planar import few_features_in_planes
from webnn.compiler.kernels.product import chain_prefetches
from webnn.compiler.kernels.streaming import stream_into_depthwise
from webnn.compiler.loops.gaussian import gelu_without_cancelling
from webnn.compiler.plan import Plan
from webnn.compiler.planning.assembler import assemble
from webnn.compiler.planning.lowering import lower
from webnn.compiler.rewrites.in_place import grow_in_place
from webnn.compiler.rewrites.layout import CHANNELS_LAST, channels_first
from webnn.compiler.rewrites.transposed import convolve_by_phase
from webnn.compiler.rewrites.widening import WIDENING, narrowed
from webnn.compiler.rewrites.windows import pool_axis_by_axis
from webnn.ir import Graph, Signature, rewrite
from webnn.passes.decomposition import decomposing
from webnn.passes.folding import FOLDING
from webnn.runtime.program import Program
from webnn.runtime.target import Target


def compile_program(graph: Graph, target: Target, threads: int, options: Options) -> Program:
    plan = Plan(target, threads, options.precision == "bfloat16" and "avx512bf16" in target.features)
    graph = passes.optimize(graph)
    graph, growth = grow_in_place(graph) if options.cache_in_place else (graph, None)
    rules = [*FOLDING, *WIDENING, few_features_in_planes(target), *CHANNELS_LAST, *integer_rules(target)]
    rules += [gelu_without_cancelling, fill_last_block, pool_axis_by_axis, convolve_by_phase, split_long_sum]
    rules += bfloat16_rules(plan) if plan.in_bfloat16 else []
    pending = (narrowed, channels_first, whole_numbers)
    expand = decomposing(keep=lambda node: kernels.takes(node) or node.operator in pending)
    graph = rewrite(graph, [*rules, expand], "arrange")
    if any(node.operator in pending for node in graph.walk()):
        graph = passes.decompose(graph, keep=kernels.takes)
    lower(graph, plan)
    stream_into_depthwise(plan)
    chain_prefetches(plan)
    return replace(assemble(plan, Signature.of(graph)), growth=growth)
