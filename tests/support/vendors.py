"""Helpers for the tests of back ends that run on a vendor's runtime."""

import warnings
from dataclasses import dataclass, field

import numpy as np

import webnn
from support import wpt
from support.pins import assert_pinned
from webnn.backends import Options
from webnn.backends.onnx.runtime import CPU_PROVIDER, OrtRuntime, import_runtime
from webnn.backends.onnx.writer import OnnxWriter
from webnn.backends.partitioned import VendorBackend
from webnn.backends.pipeline import PlacedGraph
from webnn.passes.partition import partition


@dataclass
class Tally:
    failed: list = field(default_factory=list)
    moved: list = field(default_factory=list)
    """The cases that passed, but with a node on the CPU."""
    problems: list = field(default_factory=list)

    def assert_pinned(self, name):
        print(*self.problems, f"{len(self.failed)} cases fail, and {len(self.moved)} more move a node", sep="\n")
        assert_pinned(name, fails=self.failed, moves=self.moved)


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
        if problems:
            counts.failed.append(case)
        elif graph.explain().moved:
            counts.moved.append(case)
    return counts


def context_on(backend):
    """A context around a back end that a test has made."""
    context = webnn.create_context("reference")
    context._backend = backend
    return context


def on_cpu_provider(table):
    """A context that writes models from `table` and runs them on ONNX Runtime's CPU provider."""
    runtime = OrtRuntime(import_runtime(table.name), table, CPU_PROVIDER, lambda _: [CPU_PROVIDER], threads=1)
    return context_on(VendorBackend(table, runtime.load, Options()))


def device_graphs(graph, table):
    """The graphs that a back end with this table is asked to load."""
    plan = PlacedGraph.of(graph, table, speculate=True)
    return [plan.guarded(part).graph for part in partition(plan.graph, plan.on_host).parts if not part.on_host]


def emitted_onnx(graph, table):
    return [OnnxWriter(table, part).model() for part in device_graphs(graph, table)]
