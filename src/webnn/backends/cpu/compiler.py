"""From a graph to a program."""

from dataclasses import replace

from webnn import passes
from webnn.backends.base import Options
from webnn.backends.cpu import templates
from webnn.backends.cpu.assembler import assemble
from webnn.backends.cpu.in_place import grow_in_place
from webnn.backends.cpu.layout import CHANNELS_LAST, channels_first
from webnn.backends.cpu.loops.gaussian import gelu_without_cancelling
from webnn.backends.cpu.lowering import lower
from webnn.backends.cpu.plan import Plan
from webnn.backends.cpu.runtime.program import Program
from webnn.backends.cpu.target import Target
from webnn.backends.cpu.templates.blocked import fill_last_block
from webnn.backends.cpu.templates.matmul import split_long_sum
from webnn.backends.cpu.templates.narrow import bfloat16_rules, integer_rules, whole_numbers
from webnn.backends.cpu.templates.planar import few_features_in_planes
from webnn.backends.cpu.templates.product import chain_prefetches
from webnn.backends.cpu.templates.streaming import stream_into_depthwise
from webnn.backends.cpu.transposed import convolve_by_phase
from webnn.backends.cpu.widening import WIDENING, narrowed
from webnn.backends.cpu.windows import pool_axis_by_axis
from webnn.ir import Graph, Signature, rewrite
from webnn.passes.decomposition import decomposing
from webnn.passes.folding import FOLDING


def compile_program(graph: Graph, target: Target, threads: int, options: Options) -> Program:
    plan = Plan(target, threads, options.precision == "bfloat16" and "avx512bf16" in target.features)
    graph = passes.optimize(graph)
    graph, growth = grow_in_place(graph) if options.cache_in_place else (graph, None)
    rules = [*FOLDING, *WIDENING, few_features_in_planes(target), *CHANNELS_LAST, *integer_rules(target)]
    rules += [gelu_without_cancelling, fill_last_block, pool_axis_by_axis, convolve_by_phase, split_long_sum]
    rules += bfloat16_rules(plan) if plan.in_bfloat16 else []
    pending = (narrowed, channels_first, whole_numbers)
    expand = decomposing(keep=lambda node: templates.takes(node) or node.operator in pending)
    graph = rewrite(graph, [*rules, expand], "arrange")
    if any(node.operator in pending for node in graph.walk()):
        graph = passes.decompose(graph, keep=templates.takes)
    lower(graph, plan)
    stream_into_depthwise(plan)
    chain_prefetches(plan)
    return replace(assemble(plan, Signature.of(graph)), growth=growth)
