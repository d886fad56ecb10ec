"""Time what a call through the `onnxruntime` back end costs above ONNX Runtime's own, on a tiny model.

python benchmarks/call_overhead.py
"""

import os
import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np

import webnn

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

CALLS, ROUNDS = 2000, 15


def microseconds(input_count: int) -> tuple[float, float]:
    import onnxruntime

    context = webnn.create_context("onnxruntime", threads=1)
    builder = webnn.MLGraphBuilder(context)
    feeds = {f"x{position}": np.ones((2, 3), np.float32) for position in range(input_count)}
    graph = builder.build({"y": builder.relu(builder.concat([builder.input(name, ["batch", 3]) for name in feeds], 1))})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        webnn.export(graph, path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    calls = lambda: context.compute(graph, feeds), lambda: session.run(None, feeds)
    rounds = [[timeit.timeit(call, number=CALLS) / CALLS * 1e6 for call in calls] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds))
    return ours, theirs


if __name__ == "__main__":
    for count in 1, 3, 16:
        ours, theirs = microseconds(count)
        print(f"{count:2} inputs: {ours:5.1f} µs here, {theirs:5.1f} µs in ONNX Runtime, {ours - theirs:+.1f} µs")
