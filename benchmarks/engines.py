"""Each engine, loaded as its users would load it, behind one interface."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]

PAST = "past_key_values"
LONGEST_STREAM = 4096


@dataclass(frozen=True)
class Settings:
    threads: int
    instruction_set: str | None = None
    precision: str = "model"
    cache_in_place: bool = False
    cache: str | None = None


def onnxruntime_session(path: Path, settings: Settings) -> Any:
    """ONNX Runtime has no switch for the instruction set or for bfloat16 on x86, so it always runs as it likes."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def load_onnxruntime(path: Path, settings: Settings) -> Run:
    session = onnxruntime_session(path, settings)
    outputs = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(outputs, session.run(outputs, feeds)))


def stream_onnxruntime(path: Path, settings: Settings) -> Run:
    """As in ONNX Runtime GenAI, each past and its present are bound to one buffer, so that a step copies no cache."""
    session = onnxruntime_session(path, settings)
    from onnxruntime import OrtValue

    binding, buffers = session.io_binding(), {}

    def run(feeds: Arrays) -> Arrays:
        binding.bind_output("logits")
        for name, array in feeds.items():
            if not name.startswith(PAST):
                binding.bind_cpu_input(name, array)
                continue
            batch, heads, length, width = array.shape
            if name not in buffers:
                buffers[name] = np.zeros((batch, heads, LONGEST_STREAM, width), array.dtype)
                shared = OrtValue.ortvalue_from_numpy(buffers[name])
                binding.bind_ortvalue_input(name, shared)
                binding.bind_ortvalue_output(name.replace(PAST, "present"), shared)
            buffers[name][:, :, :length] = array
        session.run_with_iobinding(binding)
        return {"logits": binding.get_outputs()[0].numpy().copy()}

    return run


def load_openvino(path: Path, settings: Settings) -> Run:
    sys.modules["openvino_telemetry"] = None  # Makes its import fail, which OpenVINO takes as an opt-out.
    if ceiling := {"avx2": "AVX2", "avxvnni": "AVX2_VNNI"}.get(settings.instruction_set):
        os.environ["ONEDNN_MAX_CPU_ISA"] = ceiling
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


def webnn_model(path: Path, settings: Settings) -> Any:
    if settings.cache:
        os.environ["WEBNN_CACHE"] = settings.cache
    import webnn

    options = {name: value for name, value in vars(settings).items() if name != "cache"}
    context = webnn.create_context(**options)
    return webnn.load(path, context=context)


def load_webnn(path: Path, settings: Settings) -> Run:
    return webnn_model(path, settings).run


def stream_webnn(path: Path, settings: Settings) -> Run:
    model = webnn_model(path, settings)
    state = model.new_state()
    return lambda feeds: model.run(feeds, ["logits"], state=state)


ENGINES = {"ort": load_onnxruntime, "openvino": load_openvino, "litert": load_litert, "webnn": load_webnn}
STREAMS = {"ort": stream_onnxruntime, "webnn": stream_webnn}
"""These keep a decoder's caches between runs, and give only its logits. Caches that are fed replace those kept."""


def load(engine: str, path: Path, settings: Settings, streamed: bool) -> Run:
    """The engine `webnn@FOLDER` is the package in that folder, such as the `src` of another checkout."""
    name, _, source = engine.partition("@")
    if source:
        if not Path(source, name).is_dir():
            raise FileNotFoundError(f"{source} holds no package called {name}")
        sys.path.insert(0, source)
    if streamed and name not in STREAMS:
        raise NotImplementedError(f"only {' and '.join(STREAMS)} keep caches between runs here")
    return (STREAMS if streamed else ENGINES)[name](path, settings)
