"""ONNX: export, and the `onnxruntime`, `directml`, `qnn` and `webgpu` back ends."""

import functools
import platform
from pathlib import Path
from typing import Any

from webnn.backends.base import Options
from webnn.backends.exporting import Exported
from webnn.backends.onnx.dialects import CUDA, DIRECTML, IN_A_FILE, ONNXRUNTIME
from webnn.backends.onnx.memory import OrtMemory
from webnn.backends.onnx.optimizer import with_fences, with_unsigned_weights
from webnn.backends.onnx.qnn import QNN
from webnn.backends.onnx.quantization import with_tied_tables
from webnn.backends.onnx.runtime import CPU_PROVIDER, OrtRuntime, import_runtime
from webnn.backends.onnx.webgpu import WEBGPU
from webnn.backends.onnx.webgpu_attention import streams_rightly, with_fused_attention
from webnn.backends.onnx.writer import OnnxWriter
from webnn.backends.optional import import_optional
from webnn.backends.partitioned import DeviceVendorBackend, VendorBackend
from webnn.backends.pipeline import whole
from webnn.concurrency import new_lock
from webnn.errors import NotSupportedError

__all__ = [
    "DIRECTML",
    "ONNXRUNTIME",
    "QNN",
    "WEBGPU",
    "create",
    "create_directml",
    "create_qnn",
    "create_webgpu",
    "export",
]

# The simulator compiles no float gather unless it is told which chip it stands for. This is the Snapdragon X Elite.
_SIMULATED_SOC = "60"
_MICROSOFT_SOFTWARE_ADAPTER = 0x1414  # The vendor of Windows' Basic Render Driver.
_WEBGPU_SETTINGS = {
    "enableInt64": "1",  # It computes them in 32 bits, so the table gives it only those that fit.
    "enableMatmulFp32Accumulation": "1",
    "enableRobustness": "1",
}


def export(model: Exported, path: Path) -> None:
    graph = with_fences(with_unsigned_weights(whole(model.graph, IN_A_FILE).graph))
    OnnxWriter(IN_A_FILE, with_tied_tables(graph), model.drawn_input).save(path, model.metadata)


def create(options: Options) -> VendorBackend:
    if options.device != "gpu":
        ort = import_runtime("onnxruntime")
        return _backend(OrtRuntime(ort, ONNXRUNTIME, CPU_PROVIDER, lambda _: [CPU_PROVIDER], options.threads), options)
    provider = "CUDAExecutionProvider"
    ort = _runtime_with(provider, "onnxruntime", "onnxruntime-gpu")
    ort.preload_dlls()  # CUDA and cuDNN from their wheels are found only after this.
    providers = [(provider, {"use_tf32": "0"}), CPU_PROVIDER]
    return _backend(OrtRuntime(ort, CUDA, provider, lambda _: providers, options.threads), options)


def create_directml(options: Options) -> VendorBackend:
    provider = "DmlExecutionProvider"
    ort = _runtime_with(provider, "directml", "onnxruntime-directml")

    def configure(session_options: Any) -> list[str]:
        session_options.enable_mem_pattern = False
        session_options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        return [provider, CPU_PROVIDER]

    runtime = OrtRuntime(ort, DIRECTML, provider, configure, options.threads, lock=new_lock())
    try:
        runtime.check_device()
    except NotSupportedError as error:
        advice = "install or update the GPU's driver"
        raise NotSupportedError(f"the directml back end finds no Direct3D 12 device; {advice}. {error}") from None
    return _backend(runtime, options)


def create_qnn(options: Options) -> VendorBackend:
    ort = import_runtime("qnn", "onnxruntime-qnn")
    qnn = import_optional("onnxruntime_qnn", "the qnn back end", "onnxruntime-qnn")
    if not (devices := _plugin_devices(ort, qnn.EP_NAME, qnn.get_library_path())):
        raise NotSupportedError("the qnn back end finds no Qualcomm NPU; install or update the NPU's driver")
    settings = {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    if platform.machine().lower() not in ("arm64", "aarch64"):
        settings["soc_model"] = _SIMULATED_SOC

    def configure(session_options: Any) -> None:
        session_options.add_provider_for_devices(devices[:1], settings)

    return _backend(OrtRuntime(ort, QNN, qnn.EP_NAME, configure, options.threads, fences=False), options)


def create_webgpu(options: Options) -> DeviceVendorBackend:
    ort = import_runtime("webgpu")
    plugin = import_optional("onnxruntime_ep_webgpu", "the webgpu back end", "onnxruntime-ep-webgpu")
    # It offers a software adapter only if the user has set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER.
    devices = _plugin_devices(ort, provider := plugin.get_ep_name(), plugin.get_library_path())
    if options.device == "gpu":
        devices = [each for each in devices if _is_real_gpu(ort, each.device)]
    if not devices:
        advice = "install or update its driver and, on Linux, the Vulkan loader"
        raise NotSupportedError(f"the webgpu back end finds no GPU; {advice}")

    def configure(session_options: Any) -> None:
        session_options.add_provider_for_devices(devices[:1], _WEBGPU_SETTINGS)

    memory = OrtMemory(ort, devices[0].memory_info(ort.OrtDeviceMemoryType.DEFAULT), "webgpu")
    runtime = OrtRuntime(
        ort, WEBGPU, provider, configure, options.threads, lock=memory.lock, fences=False, memory=memory
    )
    can_stream = functools.cache(functools.partial(streams_rightly, runtime.load))
    table = WEBGPU.derive(speculate=functools.partial(with_fused_attention, can_stream=can_stream))
    return DeviceVendorBackend(table, runtime.load, options, to_device=memory.to_device, holds=memory.holds)


def _is_real_gpu(ort: Any, device: Any) -> bool:
    return bool(device.type == ort.OrtHardwareDeviceType.GPU and device.vendor_id != _MICROSOFT_SOFTWARE_ADAPTER)


@functools.cache
def _plugin_devices(ort: Any, provider: str, library: str) -> list[Any]:
    """Hardware comes first. Simulators and software adapters call themselves CPUs."""
    if not any(device.ep_name == provider for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(provider, library)
    devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
    return sorted(devices, key=lambda device: device.device.type == ort.OrtHardwareDeviceType.CPU)


def _backend(runtime: OrtRuntime, options: Options) -> VendorBackend:
    return VendorBackend(runtime.table, runtime.load, options)


def _runtime_with(provider: str, backend: str, distribution: str) -> Any:
    ort = import_runtime(backend, distribution)
    if provider not in ort.get_available_providers():
        where = " on Windows" if backend == "directml" else ""
        advice = f"replace it{where} with: pip install {distribution}"
        raise NotSupportedError(f"the {backend} back end needs {provider}, which this ONNX Runtime lacks; {advice}")
    return ort
