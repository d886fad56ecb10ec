"""Time what a call through a back end costs above the vendor's own, on a tiny model.

python benchmarks/call_overhead.py [onnxruntime] [xla]
"""

import os
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import webnn

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

CALLS, ROUNDS = 2000, 15

Feeds = dict[str, np.ndarray]


def in_onnx_runtime(graph: webnn.MLGraph, feeds: Feeds) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        webnn.export(graph, path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, feeds)


def in_jax(graph: webnn.MLGraph, feeds: Feeds) -> Callable[[], object]:
    import jax

    compiled = jax.jit(lambda *arrays: jax.nn.relu(jax.numpy.concatenate(arrays, 1)))
    return lambda: np.array(compiled(*feeds.values()))


VENDORS = {"onnxruntime": in_onnx_runtime, "xla": in_jax}


def microseconds(backend: str, input_count: int) -> tuple[float, float]:
    context = webnn.create_context(backend, threads=1)
    builder = webnn.MLGraphBuilder(context)
    feeds = {f"x{position}": np.ones((2, 3), np.float32) for position in range(input_count)}
    graph = builder.build({"y": builder.relu(builder.concat([builder.input(name, ["batch", 3]) for name in feeds], 1))})
    calls = lambda: context.compute(graph, feeds), VENDORS[backend](graph, feeds)
    rounds = [[timeit.timeit(call, number=CALLS) / CALLS * 1e6 for call in calls] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds))
    return ours, theirs


if __name__ == "__main__":
    for backend in sys.argv[1:] or VENDORS:
        for count in 1, 3, 16:
            ours, theirs = microseconds(backend, count)
            print(
                f"{backend}, {count:2} inputs: {ours:5.1f} µs here, {theirs:5.1f} µs by itself, {ours - theirs:+.1f} µs"
            )
