"""Time a model: loading it, its first run, and the runs after that."""

import argparse
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from webnn.api.model import Model
from webnn.cli import options
from webnn.cli.reporting import Status, as_json, print_table, progress, type_of
from webnn.concurrency import usable_cores
from webnn.errors import OperationError
from webnn.importers.language import is_checkpoint
from webnn.importers.repository import file_at, is_tflite
from webnn.ir.mapping import map_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    options.add_context(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=options.at_least(0, float), default=2, help="how long to time; default: 2")
    length.add_argument("--runs", type=options.at_least(1), metavar="N", help="how many runs to time")
    parser.add_argument(
        "--against", choices=["onnxruntime"], help="also time that engine, on the CPU and the same file"
    )


def execute(arguments: argparse.Namespace) -> Status:
    peer = _import_peer() if arguments.against else None
    if peer:
        _check_is_onnx(arguments.model)
    start = time.perf_counter()
    model = options.model_from(arguments)
    load_ms = 1000 * (time.perf_counter() - start)
    feeds = options.feeds_from(arguments, model)
    columns = {"webnn": _timed(lambda: model.run(feeds), load_ms, arguments)}
    if peer:  # It goes last, since its threads spin long after a run.
        columns[arguments.against] = _time_onnx_runtime(peer, model, feeds, arguments)
    ours, *theirs = columns.values()
    if arguments.json:
        inputs = {name: type_of(array) if _has_a_tensor(array) else None for name, array in feeds.items()}
        against = {"against": {"engine": arguments.against, **theirs[0]}} if theirs else {}
        print(as_json({"backend": model.context.backend, "inputs": inputs, **ours, **against}))
        return Status.SUCCESS
    rows = [["", *(f"{name:>13}" for name in columns)]] if theirs else []
    for key in ours:
        style = "{:10.3f} ms" if key.endswith("_ms") else "{:6}"
        rows.append([key.removesuffix("_ms").replace("_", " "), *(style.format(c[key]) for c in columns.values())])
    print_table(rows)
    if theirs:
        print(f"webnn is {theirs[0]['median_ms'] / ours['median_ms']:.2f}x as fast as ONNX Runtime, by the medians.")
    return Status.SUCCESS


def _has_a_tensor(feed: object) -> bool:
    return isinstance(feed, np.ndarray) or bool(feed)


def _timed(run: Callable[[], object], load_ms: float, arguments: argparse.Namespace) -> dict[str, float]:
    def timed_run() -> float:
        start = time.perf_counter()
        run()
        return 1000 * (time.perf_counter() - start)

    with progress("Timing"):
        first_ms = timed_run()
        deadline = time.perf_counter() + arguments.seconds
        times = [timed_run()]
        while len(times) < arguments.runs if arguments.runs else time.perf_counter() < deadline:
            times.append(timed_run())
    spread = zip(("median_ms", "fastest_ms", "p90_ms", "slowest_ms"), np.percentile(times, [50, 0, 90, 100]).tolist())
    return {"load_ms": load_ms, "first_run_ms": first_ms, **dict(spread), "runs": len(times)}


def _check_is_onnx(source: str) -> None:
    path = file_at(source).fetch()
    if is_tflite(content := map_file(path)) or is_checkpoint(path.name, content):
        raise TypeError(f"ONNX Runtime reads only ONNX; first write that, with `webnn export {source} model.onnx`")


def _import_peer() -> Any:
    from webnn.backends.onnx.runtime import import_runtime

    return import_runtime("onnxruntime")


def _time_onnx_runtime(
    ort: Any, model: Model, feeds: Mapping[str, Any], arguments: argparse.Namespace
) -> dict[str, float]:
    """On the file itself. The `onnxruntime` back end would run our rendering of it, which is slower."""
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = arguments.threads or usable_cores(), 4
    for name, size in arguments.dim:
        settings.add_free_dimension_override_by_name(name, size)
    try:
        start = time.perf_counter()
        session = ort.InferenceSession(model.files[0], settings, ["CPUExecutionProvider"])
        return _timed(lambda: session.run(None, feeds), 1000 * (time.perf_counter() - start), arguments)
    except Exception as error:  # Its errors share no narrower class.
        raise OperationError(f"ONNX Runtime cannot run {arguments.model}: {error}") from error
