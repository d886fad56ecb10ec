"""Quantise five models to int8, with `webnn.quantize` and with ONNX Runtime's quantiser, and compare the results.

    python benchmarks/quantized.py FOLDER [MODEL ...] [--stages peer,quantize,errors,speed]

FOLDER needs the models of models.py and the inputs of real_inputs.py. The first two stages write beside each
model. An error is the 2-norm of the differences from float32 over that of its results, on the unseen inputs.
ONNX Runtime's quantiser gets several settings, and the one with the least error counts. Times are those of the exported
file, loaded again, on the longest input.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np
from engines import Arrays, Run, Settings, load_onnxruntime, load_webnn, webnn_model

import webnn
from webnn.quantization.error import Errors

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MODELS = ["minilm", "distilbert", "resnet18", "mobilenet", "whisper-encoder"]
CONVOLUTIONAL = ["resnet18", "mobilenet"]


def inputs(folder: Path) -> list[Arrays]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


def quantize_with_peer(folder: Path, settings: Settings) -> None:
    """Its manual advises dynamic quantisation for transformers, and static for convolutional networks."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.samples = iter(inputs(folder / "seen"))

        def get_next(self) -> Arrays | None:
            return next(self.samples, None)

    source = folder / "model.onnx"
    if folder.name in CONVOLUTIONAL:
        quantization.quant_pre_process(source, source := folder / "preprocessed.onnx", skip_symbolic_shape=True)
    for per_channel, name in (False, "by-tensor"), (True, "by-channel"):
        quantization.quantize_dynamic(source, folder / f"ort-dynamic-{name}.onnx", per_channel=per_channel)
        if folder.name in CONVOLUTIONAL:
            options = {"per_channel": per_channel, "activation_type": quantization.QuantType.QUInt8}
            quantization.quantize_static(source, folder / f"ort-static-{name}.onnx", Reader(), **options)


def quantize(folder: Path, settings: Settings) -> None:
    model = webnn_model(folder / "model.onnx", settings)
    for name, samples in ("int8", inputs(folder / "seen")), ("int8-no-samples", None):
        start = time.perf_counter()
        webnn.export(webnn.quantize(model, "int8", samples=samples), folder / f"{name}.onnx")
        print(f"{folder.name:16} {name:24} took {time.perf_counter() - start:.1f} s")


def print_errors(folder: Path, settings: Settings) -> None:
    unseen = inputs(folder / "unseen")
    expected = list(map(load_onnxruntime(folder / "model.onnx", settings), unseen))

    def error(run: Run) -> float:
        errors = Errors()
        for feeds, wanted in zip(unseen, expected):
            errors.add(run(feeds), wanted)
        return errors.worst

    theirs = {path: error(load_onnxruntime(path, settings)) for path in sorted(folder.glob("ort-*.onnx"))}
    best = min(theirs, key=theirs.__getitem__)
    for path, figure in theirs.items():
        print(f"{folder.name:16} {path.stem:24} error {figure:.4f}  {path.stat().st_size / 1e6:6.2f} MB")
    for path in sorted(folder.glob("int8*.onnx")):
        ours, size = error(load_webnn(path, settings)), path.stat().st_size
        print(
            f"{folder.name:16} {path.stem:24} error {ours:.4f}  {size / 1e6:6.2f} MB  "
            f"{ours / theirs[best]:.2f}x the error and {size / best.stat().st_size:.2f}x the size of {best.stem}; "
            f"run by ONNX Runtime, the error is {error(load_onnxruntime(path, settings)):.4f}"
        )


def speedup(folder: Path, settings: Settings) -> float:
    feeds = max(inputs(folder / "unseen"), key=lambda feeds: sum(array.size for array in feeds.values()))
    peer = f"ort-{'static' if folder.name in CONVOLUTIONAL else 'dynamic'}-by-channel.onnx"
    runs = [load_webnn(folder / name, settings) for name in ("model.onnx", "int8.onnx")]
    if not settings.instruction_set:  # ONNX Runtime cannot be limited to one.
        runs += [load_onnxruntime(folder / name, settings) for name in ("model.onnx", peer, "int8.onnx")]
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(3):
        for run, seconds in zip(runs, times):
            time.sleep(0.1)  # The threads of the engine before spin for a while.
            run(feeds)
            end = time.perf_counter() + 0.1
            while (start := time.perf_counter()) < end:
                run(feeds)
                seconds.append(time.perf_counter() - start)
    before, after, *theirs = map(statistics.median, times)
    print(f"{folder.name:16} float32 {before * 1e3:7.2f} ms  int8 {after * 1e3:7.2f} ms  {before / after:.2f}x")
    if theirs:
        columns = zip(("float32", "its int8", "our int8"), theirs)
        print(f"{'  ONNX Runtime':16}", *(f"{name} {seconds * 1e3:7.2f} ms " for name, seconds in columns))
    return before / after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="model", default=MODELS)
    parser.add_argument("--stages", default="peer,quantize,errors,speed")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--instruction-set")
    arguments = parser.parse_intermixed_args()
    folders, stages = [arguments.folder / name for name in arguments.names], arguments.stages.split(",")
    settings = Settings(arguments.threads, arguments.instruction_set)
    for name, stage in ("peer", quantize_with_peer), ("quantize", quantize), ("errors", print_errors):
        for folder in folders if name in stages else []:
            stage(folder, settings)
    if "speed" in stages:
        print(f"geometric mean {statistics.geometric_mean(speedup(folder, settings) for folder in folders):.2f}x")


if __name__ == "__main__":
    main()
