"""Helpers for the tests of back ends that run on a vendor's runtime."""

import warnings
from dataclasses import dataclass, field

import numpy as np

import webnn
from support import wpt


@dataclass
class Tally:
    passed: int = 0
    unmoved: int = 0
    """Of those that passed, how many ran with no node moved."""
    problems: list = field(default_factory=list)

    def __str__(self):
        return "\n".join([*self.problems, f"{self.passed} cases pass, {self.unmoved} of them with no node moved"])


def in_float16(case, results):
    """Like `wpt.compare`, for a device that computes in float16: floats may be off by 1% of their tensor's largest."""
    problems = []
    for name, tensor in case.outputs.items():
        expected, tolerance = wpt.to_array(tensor), case.tolerance
        if expected.dtype.kind == "f":
            largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            tolerance = {"metric": "ATOL", "value": max(largest / 100, float(np.finfo(np.float16).tiny))}
        if problem := wpt.mismatch(np.asarray(results[name]), expected, tolerance):
            problems.append(f"{case.name}: {name} {problem}")
    return problems


def tally(context, cases, compare=lambda case, results: wpt.compare([case], results)):
    """Runs each conformance case in a graph of its own, so that what moves is known for each."""
    counts = Tally()
    for case in cases:
        try:
            with warnings.catch_warnings(action="ignore", category=webnn.FallbackWarning):
                graph, feeds = wpt.build(context, [case])
            problems = compare(case, context.compute(graph, feeds))
        except (webnn.OperationError, webnn.NotSupportedError) as error:
            problems = [f"{case.name}: {error}"]
        counts.problems += problems[:1]
        if not problems:
            counts.passed += 1
            counts.unmoved += not graph.explain().moved
    return counts
