"""Compares an engine with the reference on random graphs, and shrinks each failure.

From the `tests` folder: python -m support.fuzzing --first 0 --count 1000 [--engine passes]
"""

import argparse
import contextlib
import functools
import os
import sys
import traceback
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from support.error_bounds import disagreement
from support.random_graphs import Case, random_case, trimmed
from webnn import backends, passes, reference
from webnn.backends.base import Options
from webnn.backends.cpu.runtime.memory import guarded_bytes, wants_guard_pages
from webnn.backends.cpu.target import available_instruction_sets
from webnn.errors import OperationError
from webnn.ir import Builder, Replay, Signature, format_graph


def through_passes(graph, seed):
    """The reference, on what optimising and decomposing make of the graph."""
    return functools.partial(reference.evaluate, passes.decompose(passes.optimize(graph), keep=lambda node: False))


def on_cpu(graph, seed):
    """Successive seeds take turns through the instruction sets and thread counts."""
    sets = available_instruction_sets()
    options = Options(instruction_set=sets[seed % len(sets)], threads=1 + seed // len(sets) % 3)
    executable = backends.create("cpu", options).compile(graph)
    return lambda feeds: executable.run({name: _guarded(array) for name, array in feeds.items()})


ENGINES = {"passes": through_passes, "cpu": on_cpu}


def _guarded(array):
    if not wants_guard_pages():
        return array
    copy = guarded_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def fault(case, engine):
    """What is wrong with `engine` on this case, if anything."""
    try:
        run = engine(case.graph)
        for feeds in case.runs:
            try:
                expected = reference.evaluate(case.graph, feeds)
            except (TypeError, OperationError):
                # A pass may remove the node that fails, so the engine need only survive.
                with contextlib.suppress(TypeError, OperationError):
                    run(feeds)
                continue
            if problem := disagreement(case.graph, feeds, expected, run(feeds)):
                return f"{problem}, at the sizes {Signature.of(case.graph).bind(feeds)[1]}"
    except Exception as error:
        return "".join(traceback.format_exception(error, limit=-2))
    return None


class Isolated:
    """`fault` in a worker process, so that a crash is a fault like any other and can be shrunk."""

    def __init__(self):
        self.worker = ProcessPoolExecutor(1)

    def __call__(self, case, engine):
        try:
            return self.worker.submit(fault, case, engine).result()
        except BrokenProcessPool:
            self.worker = ProcessPoolExecutor(1)
            return "the process crashed"


def _with_outputs(case, outputs):
    builder = Builder()
    builder.inputs, builder.nodes = list(case.graph.inputs), list(case.graph.nodes)
    return Case(builder.finish(outputs), case.runs)


def _cut_at(case, cut):
    """`case`, with the results of one node as inputs."""
    graph, (feeds,) = case.graph, case.runs
    arrays = reference.evaluate(_with_outputs(case, cut.outputs).graph, feeds).values()
    with Builder(share=False) as builder:
        replay, builder.inputs = Replay(), list(graph.inputs)
        added = [builder.input(f"cut{len(feeds) + index}", value.type) for index, value in enumerate(cut.outputs)]
        replay.values.update(zip(cut.outputs, added))
        for node in graph.nodes:
            if node is not cut:
                replay.node(node)
    outputs = [replay[value] for value in graph.outputs.values()]
    return Case(builder.finish(outputs), [feeds | {value.name: array for value, array in zip(added, arrays)}])


def _smaller(case):
    graph = case.graph
    if len(case.runs) > 1:
        yield from (Case(graph, [feeds]) for feeds in case.runs)
        return
    for value in (value for node in graph.nodes for value in node.outputs):
        if list(graph.outputs.values()) != [value]:
            yield _with_outputs(case, [value])
    for node in graph.nodes:
        if node.outputs and not node.defines:
            with contextlib.suppress(TypeError, OperationError):
                yield _cut_at(case, node)


def shrink(case, engine, fault):
    while smaller := next((each for each in _smaller(case) if fault(each, engine)), None):
        case = smaller
    return case


def report(seed, engine, fault=fault):
    """A small graph on which `engine` fails, or None if it passes this seed."""
    case, engine = random_case(seed), functools.partial(engine, seed=seed)
    if not fault(case, engine):
        return None
    case = shrink(case, engine, fault)
    return f"seed {seed}: {fault(case, engine)}\n{format_graph(trimmed(case.graph))}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--engine", choices=ENGINES, default="cpu")
    arguments = parser.parse_args()
    os.environ["WEBNN_VERIFY"] = "1"
    if os.name == "posix":
        os.environ["WEBNN_GUARD_PAGES"] = "1"
    failures, isolated = 0, Isolated()
    for seed in range(arguments.first, arguments.first + arguments.count):
        print(f"seed {seed}", end="\r", file=sys.stderr)
        if found := report(seed, ENGINES[arguments.engine], isolated):
            failures += 1
            print(found, flush=True)
    print(f"{failures} of {arguments.count} graphs failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
