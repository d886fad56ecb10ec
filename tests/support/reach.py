"""Counts the rewrite rules that random graphs set off, and the kernels that they get. No machine code is made.

From the `tests` folder: python -m support.reach 1000
"""

import contextlib
import sys
from collections import Counter
from unittest.mock import patch

from support.random_graphs import random_case
from webnn.compiler import pipeline
from webnn.compiler.isa import host_target
from webnn.compiler.kernel import THREADS
from webnn.compiler.kernels.product import Product
from webnn.compiler.kernels.winograd import Winograd
from webnn.compiler.plan import Branch, Launch, Repeat
from webnn.ir import Builder, Declined, Rule, dims


def _features(kernel):
    """Its class, and whichever of its choices lead to other code."""
    yield (kind := type(kernel).__name__)
    if isinstance(kernel, Winograd):
        yield f"Winograd {kernel.size}"
    if isinstance(kernel, Product):
        yield type(kernel.tile).__name__
        yield f"{type(kernel.right).__name__} {type(kernel.tile.format).__name__}"
        counts = (dims.substitute(count, {THREADS.name: 2}) for count in (kernel.blocks, kernel.panels, kernel.threads))
        if all(isinstance(count, int) and count > 1 for count in counts):
            yield f"{kind} in blocks, panels and threads"
    if kind == "ExtendCache" and kernel.past is None:
        yield "ExtendCache in place"


def _launched(steps, place=""):
    for step in steps:
        if isinstance(step, Launch):
            yield from _features(step.kernel)
            yield from [f"{type(step.kernel).__name__} in a {place}"] if place else []
        elif isinstance(step, Branch):
            yield from _launched(step.then + step.otherwise, place or "branch")
        elif isinstance(step, Repeat):
            yield from _launched(step.body, "loop")


class _Planned(Exception):
    pass


def reach(seeds):
    """How often each feature of a kernel occurs, and each rule applies. A rule that never does is there with 0."""
    counts, start = Counter(), Builder.__init__

    def counted(rule):
        def rewrite(node):
            outcome = rule.rewrite(node)
            counts[rule.rewrite.__name__] += outcome is not None and not isinstance(outcome, Declined)
            return outcome

        counts[rule.rewrite.__name__] += 0
        return rule if rule.rewrite.__name__ == rewrite.__name__ else Rule(rule.operators, rewrite)

    def counting_start(builder, rules=(), **options):
        start(builder, map(counted, rules), **options)

    def count_kernels(plan, signature):
        counts.update(_launched(plan.steps))
        raise _Planned

    with patch.object(Builder, "__init__", counting_start), patch.object(pipeline, "assemble", count_kernels):
        for case in map(random_case, seeds):
            with contextlib.suppress(_Planned):
                target = host_target(case.options.instruction_set)
                pipeline.compile_program(case.graph, target, case.options)
    del counts["rewrite"]
    return counts


if __name__ == "__main__":
    for name, count in sorted(reach(range(int(sys.argv[1]))).items()):
        print(f"{count:7} {name}")
