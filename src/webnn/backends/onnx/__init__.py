"""ONNX: export, and the `onnxruntime`, `directml` and `qnn` back ends."""

import functools
import platform
from pathlib import Path
from typing import Any

from webnn.backends.base import Options
from webnn.backends.exporting import Exported
from webnn.backends.onnx.dialects import CUDA, DIRECTML, IN_A_FILE, ONNXRUNTIME
from webnn.backends.onnx.optimizer import with_fences, with_unsigned_weights
from webnn.backends.onnx.qnn import QNN
from webnn.backends.onnx.runtime import CPU_PROVIDER, OrtRuntime, import_runtime
from webnn.backends.onnx.writer import OnnxWriter
from webnn.backends.optional import import_optional
from webnn.backends.partitioned import VendorBackend
from webnn.backends.pipeline import whole
from webnn.errors import NotSupportedError

__all__ = ["DIRECTML", "ONNXRUNTIME", "QNN", "create", "create_directml", "create_qnn", "export"]

# The simulator compiles no float gather unless it is told which chip it stands for. This is the Snapdragon X Elite.
_SIMULATED_SOC = "60"


def export(model: Exported, path: Path) -> None:
    graph = with_fences(with_unsigned_weights(whole(model.graph, IN_A_FILE).graph))
    OnnxWriter(IN_A_FILE, graph).save(path, model.metadata)


def create(options: Options) -> VendorBackend:
    if options.device != "gpu":
        ort = import_runtime("onnxruntime")
        return _backend(OrtRuntime(ort, ONNXRUNTIME, CPU_PROVIDER, lambda _: [CPU_PROVIDER], options.threads), options)
    provider = "CUDAExecutionProvider"
    ort = _runtime_with(provider, "onnxruntime", "onnxruntime-gpu")
    providers = [(provider, {"use_tf32": "0"}), CPU_PROVIDER]
    return _backend(OrtRuntime(ort, CUDA, provider, lambda _: providers, options.threads), options)


def create_directml(options: Options) -> VendorBackend:
    provider = "DmlExecutionProvider"
    ort = _runtime_with(provider, "directml", "onnxruntime-directml")

    def configure(session_options: Any) -> list[str]:
        session_options.enable_mem_pattern = False
        session_options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        return [provider, CPU_PROVIDER]

    return _backend(OrtRuntime(ort, DIRECTML, provider, configure, options.threads, one_call_at_a_time=True), options)


def create_qnn(options: Options) -> VendorBackend:
    ort = import_runtime("qnn", "onnxruntime-qnn")
    qnn = import_optional("onnxruntime_qnn", "the qnn back end", "onnxruntime-qnn")
    if not (devices := _qnn_devices(ort, qnn)):
        raise NotSupportedError("the qnn back end finds no Qualcomm NPU; install or update the NPU's driver")
    settings = {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    if platform.machine().lower() not in ("arm64", "aarch64"):
        settings["soc_model"] = _SIMULATED_SOC

    def configure(session_options: Any) -> None:
        session_options.add_provider_for_devices(devices[:1], settings)

    return _backend(OrtRuntime(ort, QNN, qnn.EP_NAME, configure, options.threads, fences=False), options)


@functools.cache
def _qnn_devices(ort: Any, qnn: Any) -> list[Any]:
    """The NPU comes first. The simulator calls itself a CPU."""
    if not any(device.ep_name == qnn.EP_NAME for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
    return sorted(devices, key=lambda device: device.device.type != ort.OrtHardwareDeviceType.NPU)


def _backend(runtime: OrtRuntime, options: Options) -> VendorBackend:
    return VendorBackend(runtime.table, runtime.load, options)


def _runtime_with(provider: str, backend: str, distribution: str) -> Any:
    ort = import_runtime(backend, distribution)
    if provider not in ort.get_available_providers():
        where = " on Windows" if backend == "directml" else ""
        advice = f"replace it{where} with: pip install {distribution}"
        raise NotSupportedError(f"the {backend} back end needs {provider}, which this ONNX Runtime lacks; {advice}")
    return ort
