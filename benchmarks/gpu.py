"""Time MiniLM and BERT-base on the `xla` back end on a GPU, beside torch.compile with CUDA graphs.

    python benchmarks/gpu.py [--device cpu] [--calls N] [NAME ...]

Needs jax[cuda13] and the packages of benchmarks/requirements-models.txt. Both engines compute in full float32, with
inputs and outputs on the device. A time is the median for one call, until its result is ready.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs some of the memory too.

import exports
import numpy as np
import torch
import transformers

import webnn

MODELS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "bert-base": "google-bert/bert-base-uncased"}
SHAPES = [(1, 16), (1, 128), (32, 128)]
WARM_UPS = 5


def milliseconds(call: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(WARM_UPS + calls):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UPS:]) * 1e3


def on_xla(model: webnn.Model, feeds: dict[str, np.ndarray], calls: int) -> tuple[float, np.ndarray]:
    context = model.context
    graph = webnn.MLGraph(context, model.graph)
    inputs = {name: context.create_tensor(array.shape, "int64", writable=True) for name, array in feeds.items()}
    for name, array in feeds.items():
        context.write_tensor(inputs[name], array)
    output = context.create_tensor(graph.outputs["output"].shape, readable=True)

    def call() -> None:
        context.dispatch(graph, inputs, {"output": output})
        output._array.block_until_ready()  # Reading would also time a copy to the host.

    return milliseconds(call, calls), context.read_tensor(output)


def on_torch(
    module: torch.nn.Module, feeds: dict[str, np.ndarray], device: str, calls: int
) -> tuple[float, np.ndarray]:
    torch.compiler.reset()
    compiled = torch.compile(module.to(device), mode="reduce-overhead", dynamic=False)
    inputs = [torch.from_numpy(array).to(device) for array in feeds.values()]

    @torch.inference_mode()
    def call() -> torch.Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        result = compiled(*inputs)
        torch.get_device_module(device).synchronize()
        return result

    return milliseconds(call, calls), call().cpu().numpy()


def rows(name: str, device: str, calls: int, path: Path) -> Iterator[str]:
    module = exports.OneOutput(transformers.AutoModel.from_pretrained(MODELS[name]), "last_hidden_state").eval()
    context = webnn.create_context("xla", device=device, fallback=False)
    for shape in SHAPES:
        ids = np.random.default_rng(0).integers(1000, 30000, shape)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        exports.save(path, module.cpu(), {key: torch.from_numpy(array) for key, array in feeds.items()})
        with webnn.load(path, context) as model:
            ours, result = on_xla(model, feeds, calls)
        theirs, expected = on_torch(module, feeds, "cuda" if device == "gpu" else "cpu", calls)
        error = np.abs(result - expected).max() / np.abs(expected).max()
        yield f"{name:10} {shape!s:10} xla {ours:8.3f} ms   torch.compile {theirs:8.3f} ms   difference {error:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(MODELS))
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--calls", type=int, default=200)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - MODELS.keys():
        parser.error(f"there is no model called {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    torch.set_float32_matmul_precision("highest")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names or MODELS:
            for row in rows(name, arguments.device, arguments.calls, Path(folder, "model.onnx")):
                print(row, flush=True)


if __name__ == "__main__":
    main()
