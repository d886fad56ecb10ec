"""Compares an engine with the reference on random graphs, and shrinks each failure.

From the `tests` folder: python -m support.fuzzing --first 0 --count 1000 [--engine passes]
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import sys
import traceback
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import replace

from support.error_bounds import disagreement
from support.random_graphs import random_case, trimmed
from webnn import backends, ops, passes, reference
from webnn.errors import OperationError
from webnn.ir import Builder, Input, Replay, Signature, format_graph
from webnn.runtime.memory import guarded_bytes, wants_guard_pages


def through_passes(graph, options):
    """The reference, on what optimising and decomposing make of the graph."""
    return functools.partial(reference.evaluate, passes.decompose(passes.optimize(graph), keep=lambda node: False))


def on_cpu(graph, options):
    executable = backends.create("cpu", options).compile(graph)
    return lambda feeds: executable.run({name: guarded(array) for name, array in feeds.items()})


ENGINES = {"passes": through_passes, "cpu": on_cpu}
_PATIENCE = 60  # Seconds.


def guarded(array):
    if not wants_guard_pages() or not array.flags.writeable:  # A cache grows in place only if it comes back as it is.
        return array
    copy = guarded_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _caches(graph):
    """The name of each input that an output extends, with that of the output."""
    nodes = {name: value.made_by(ops.concat, ops.extend_cache) for name, value in graph.outputs.items()}
    pasts = {name: node.operands[0] for name, node in nodes.items() if node}
    return {past.name: name for name, past in pasts.items() if isinstance(past, Input) and "past" in str(past.shape)}


def fault(case, engine):
    """What is wrong with `engine` on this case, if anything."""
    try:
        run, caches, runs = engine(case.graph, case.options), _caches(case.graph), list(case.runs)
        for position, feeds in enumerate(runs):
            try:
                expected = reference.evaluate(case.graph, feeds)
            except (TypeError, OperationError):
                # A pass may remove the node that fails, so the engine need only survive.
                with contextlib.suppress(TypeError, OperationError):
                    run(feeds)
                continue
            if problem := disagreement(case, feeds, expected, results := run(feeds)):
                return f"{problem}, at the sizes {Signature.of(case.graph).bind(feeds)[1]}"
            if caches and position < len(case.runs):
                runs.append(feeds | {past: results[present] for past, present in caches.items()})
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
    return replace(case, graph=builder.finish(outputs))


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
    feeds = feeds | {value.name: array for value, array in zip(added, arrays)}
    return replace(case, graph=builder.finish(outputs), runs=[feeds])


def _smaller(case):
    graph = case.graph
    if len(case.runs) > 1:
        yield from (replace(case, runs=[feeds]) for feeds in case.runs)
        return
    for value in (value for node in graph.nodes for value in node.outputs):
        if list(graph.outputs.values()) != [value]:
            yield _with_outputs(case, [value])
    for node in graph.nodes:
        if node.outputs and not node.defines:
            with contextlib.suppress(Exception):  # The fault may be the reference's.
                yield _cut_at(case, node)


def shrink(case, engine, fault):
    while smaller := next((each for each in _smaller(case) if fault(each, engine)), None):
        case = smaller
    return case


def report(seed, engine, fault=fault):
    """A small graph on which `engine` fails, or None if it passes this seed."""
    if not fault(case := random_case(seed), engine):
        return None
    case = shrink(case, engine, fault)
    return f"seed {seed}: {fault(case, engine)}\n{case.options}\n{format_graph(trimmed(case.graph))}"


def _first_failure(seeds, engine, progress):
    for progress.value in seeds:
        if fault(random_case(progress.value), engine):
            return
    progress.value = seeds.stop


def failing_seeds(seeds, engine, work=_first_failure):
    """Runs `work` in one process after another, each until it fails, crashes or takes too long on one seed."""
    progress = multiprocessing.RawValue("q", seeds.start)
    while (seed := progress.value) < seeds.stop:
        worker = multiprocessing.Process(target=work, args=(range(seed, seeds.stop), engine, progress))
        worker.start()
        while worker.is_alive():
            seed = progress.value
            worker.join(_PATIENCE)
            print(f"seed {progress.value}", end="\r", file=sys.stderr)
            if progress.value == seed:
                worker.kill()
        if progress.value < seeds.stop:
            yield progress.value
            progress.value += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--engine", choices=ENGINES, default="cpu")
    arguments = parser.parse_args()
    os.environ["WEBNN_VERIFY"] = "1"
    if os.name == "posix":
        os.environ["WEBNN_GUARD_PAGES"] = "1"
    failures, isolated, engine = 0, Isolated(), ENGINES[arguments.engine]
    for seed in failing_seeds(range(arguments.first, arguments.first + arguments.count), engine):
        failures += 1
        print(report(seed, engine, isolated) or f"seed {seed} failed, but not a second time", flush=True)
    print(f"{failures} of {arguments.count} graphs failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
