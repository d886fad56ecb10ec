"""One query's attention, step by step as it is defined, for the rows that a fast kernel cannot vouch for.

The fast kernels weigh values that a query does not see with 0, and divide by the total weight last. Whenever that
changes more than the rounding, their result is NaN or infinite, so they compute just those rows again here.
"""

from __future__ import annotations

from functools import partial

from webnn.compiler.dsl import Index, Reg
from webnn.compiler.kernel import KernelEmitter
from webnn.compiler.kernels.attention.masks import Mask
from webnn.compiler.kernels.attention.problem import Problem, higher, shift_for
from webnn.compiler.kernels.site import element
from webnn.compiler.loops import maths
from webnn.ir import Dim
from webnn.ir.types import float32, float64


def scratch_bytes(problem: Problem) -> Dim:
    return 4 * problem.keys


def with_marks_of(marks: Reg, results: Reg) -> Reg:
    """Marks start as 0, and turn into NaN in the lanes where a result is not finite."""
    return marks.k.fma(results, 0, marks)


def recompute(k: KernelEmitter, problem: Problem, batch: Index, head: Index, query: Index) -> None:
    """Overwrites the query's row of the output, and the first `scratch_bytes` of the scratch."""
    lanes, weights = problem.lanes, k.scratch.of(float32)
    begin, end = problem.visible(k, batch, query, query)
    sink, _ = problem.start(k, head)
    peak = k.variable(sink)

    def entry(key: Reg, mask: Mask) -> Reg:
        return mask.read(k, (batch, head, query, key))

    for key in k.loop(begin, end):
        products = k.variable(k.constant(0, float32, lanes))
        for at in k.loop(0, problem.features, lanes):
            valid = k.lanes_below(problem.features - at, lanes)
            factors = problem.scaled_query(element(k, problem.query, batch, head, query).load(at, lanes, valid))
            row = element(k, problem.key, batch, head // problem.group, key)
            products.value = k.fma(factors, row.load(at, lanes, valid).to(float32), products.value)
        product = k.reduce(Reg.__add__, products.value)
        weights[key] = score = problem.score(k, product, partial(entry, key))
        peak.value = higher(score, peak.value)

    # The full exponential, since even a denormal weight keeps an infinite value from turning into NaN.
    shift = shift_for(peak.value)
    total = k.variable(maths.exp(sink - shift).to(float64))
    for key in k.loop(begin, end):
        weights[key] = share = maths.exp(weights[key] - shift)
        total.value += share.to(float64)

    scale = problem.normalizer(total.value)
    for at in k.loop(0, problem.value_features, lanes):
        valid = k.lanes_below(problem.value_features - at, lanes)
        sums = k.variable(k.constant(0, float64, lanes))
        for key in k.loop(begin, end):
            share = weights[key].to(float64) * scale
            if problem.softmax == "guarded":
                share = k.select(share.eq(share), share, 0)
            values = element(k, problem.value, batch, head // problem.group, key).load(at, lanes, valid)
            sums.value = k.fma(share, values.to(float64), sums.value)
        result = sums.value.to(float32)
        if problem.softmax == "blind_zeros":
            result = k.select(total.value.eq(0), 0, result)
        element(k, problem.output, batch, head, query).store(result, at, valid)
