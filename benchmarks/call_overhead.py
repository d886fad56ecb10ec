"""Time a call on a tiny model, on one thread, beside the same call in ONNX Runtime or JAX alone.

    python benchmarks/call_overhead.py [cpu] [onnxruntime] [xla]

Each back end is called through `context.compute` and through `Model.run`. The peer of `cpu` is ONNX Runtime.
"""

import argparse
import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import plain_onnx
from engines import Arrays, Settings, onnxruntime_session
from results import Rows, record

import webnn

CALLS, ROUNDS = 1000, 9


def in_onnx_runtime(path: Path, feeds: Arrays) -> Callable[[], object]:
    session = onnxruntime_session(path, Settings(threads=1))
    return lambda: session.run(None, feeds)


def in_jax(path: Path, feeds: Arrays) -> Callable[[], object]:
    import jax

    compiled = jax.jit(lambda *arrays: jax.nn.relu(jax.numpy.concatenate(arrays, 1)))
    return lambda: np.array(compiled(*feeds.values()))


PEERS = {"cpu": ("ort", in_onnx_runtime), "onnxruntime": ("ort", in_onnx_runtime), "xla": ("jax", in_jax)}


def measure(backend: str, input_count: int) -> dict[str, dict[str, float]]:
    context = webnn.create_context(backend, threads=1)
    builder = webnn.MLGraphBuilder(context)
    feeds = {f"x{position}": np.ones((2, 3), np.float32) for position in range(input_count)}
    graph = builder.build({"y": builder.relu(builder.concat([builder.input(name, ["batch", 3]) for name in feeds], 1))})
    peer, load_peer = PEERS[backend]
    with tempfile.TemporaryDirectory() as folder:
        plain_onnx.save(graph, path := Path(folder, "model.onnx"))
        with webnn.load(path, context) as model:
            calls = load_peer(path, feeds), lambda: context.compute(graph, feeds), lambda: model.run(feeds)
            rounds = [[timeit.timeit(call, number=CALLS) / CALLS * 1e6 for call in calls] for _ in range(ROUNDS)]
    theirs, compute, run = map(statistics.median, zip(*rounds))
    return {peer: {"run_us": theirs}, "webnn": {"compute_us": compute, "run_us": run}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="*", metavar="backend", default=list(PEERS), help=", ".join(PEERS))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.backends if name not in PEERS]:
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PEERS)}")
    rows: Rows = {}
    for backend in arguments.backends:
        for count in 1, 3, 16:
            theirs, ours = (row := measure(backend, count)).values()
            rows[f"{backend} {count}"] = row
            here = f"compute {ours['compute_us']:5.1f} µs, Model.run {ours['run_us']:5.1f} µs"
            print(f"{backend}, {count:2} inputs: {here}, the peer alone {theirs['run_us']:5.1f} µs")
    if arguments.json:
        record(arguments.json, rows, threads=1)


if __name__ == "__main__":
    main()
