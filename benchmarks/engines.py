"""Each engine, loaded as its users would load it, behind one interface."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Settings:
    threads: int
    instruction_set: str | None = None
    precision: str = "model"
    cache_in_place: bool = False
    cache: str | None = None


def load_onnxruntime(path: Path, settings: Settings) -> Run:
    """ONNX Runtime has no switch for the instruction set or for bfloat16 on x86, so it always runs as it likes."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    outputs = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(outputs, session.run(outputs, feeds)))


def load_openvino(path: Path, settings: Settings) -> Run:
    sys.modules["openvino_telemetry"] = None  # Makes its import fail, which OpenVINO takes as an opt-out.
    if settings.instruction_set == "avx2":
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    import openvino

    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": settings.threads,
        "INFERENCE_PRECISION_HINT": "bf16" if settings.precision == "bfloat16" else "f32",
    }
    compiled = openvino.Core().compile_model(path, "CPU", properties)
    outputs = [output.any_name for output in compiled.outputs]
    request = compiled.create_infer_request()
    return lambda feeds: dict(zip(outputs, request.infer(feeds, share_inputs=True).to_tuple()))


def load_litert(path: Path, settings: Settings) -> Run:
    """For models of fixed shapes and without signatures, whose inputs and outputs go by their tensors' names."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=settings.threads)
    interpreter.allocate_tensors()
    inputs = {tensor["name"]: tensor["index"] for tensor in interpreter.get_input_details()}
    outputs = {tensor["name"]: tensor["index"] for tensor in interpreter.get_output_details()}

    def run(feeds: Arrays) -> Arrays:
        for name, array in feeds.items():
            interpreter.set_tensor(inputs[name], array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return run


def load_webnn(path: Path, settings: Settings) -> Run:
    if settings.cache:
        os.environ["WEBNN_CACHE"] = settings.cache
    import webnn

    options = {name: value for name, value in vars(settings).items() if name != "cache"}
    context = webnn.create_context(**options)
    return webnn.load(path, context=context).run


ENGINES = {"ort": load_onnxruntime, "openvino": load_openvino, "litert": load_litert, "webnn": load_webnn}
