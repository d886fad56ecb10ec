"""Runs Core ML packages, which only macOS can."""

import functools
import platform
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from webnn.backends.coreml.table import COREML
from webnn.backends.coreml.writer import Package, at_boundary, import_coremltools, write_package
from webnn.backends.partitioned import Loaded
from webnn.errors import NotSupportedError, OperationError
from webnn.ir import Array, Graph, dims
from webnn.passes.placement import HOST, Placement

_OLDEST_MACOS = 15
_COMPUTE_UNITS = {None: "ALL", "cpu": "CPU_ONLY", "gpu": "CPU_AND_GPU", "npu": "CPU_AND_NE"}


def check_system() -> None:
    version = platform.mac_ver()[0]
    if not version or int(version.split(".")[0]) < _OLDEST_MACOS:
        advice = "elsewhere, webnn.export still writes an .mlpackage"
        raise NotSupportedError(f"the coreml back end needs macOS {_OLDEST_MACOS} or later; {advice}")
    import_coremltools()


def open_package(path: Path, units: Any) -> Any:
    """A model with `predict`, whose compiled form no longer needs the package."""
    model = import_coremltools().models.MLModel(str(path), compute_units=units)
    if model.__proxy__ is None:  # coremltools only warns
        raise NotSupportedError(f"Core ML cannot compile it: {model._framework_error}")
    return model


def load(device: str | None, graph: Graph) -> Loaded:
    units = import_coremltools().ComputeUnit[_COMPUTE_UNITS[device]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mlpackage")
        package = write_package(COREML, graph, path)
        model = open_package(path, units)
    moved = [*dict.fromkeys(_left_to_the_cpu(model, package, units))] if device in ("gpu", "npu") else []
    return Loaded(functools.partial(predict, model, package, graph), moved)


def predict(model: Any, package: Package, graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    feeds = {
        package.inputs[value.name]: np.ascontiguousarray(array, at_boundary(value.dtype).numpy)
        for value, array in zip(graph.inputs, arrays)
        if value.name in package.inputs
    }
    try:
        results = model.predict(feeds)
    except RuntimeError as error:
        raise OperationError(f"Core ML failed: {error}") from error
    return [
        np.array(results[package.outputs[name]], value.dtype.numpy).reshape([*map(dims.high, value.shape)])
        for name, value in graph.outputs.items()
    ]


def _left_to_the_cpu(model: Any, package: Package, units: Any) -> Iterator[Placement]:
    models = import_coremltools().models
    plan = models.compute_plan.MLComputePlan.load_from_path(model.get_compiled_model_path(), units)
    for operation in plan.model_structure.program.functions["main"].block.operations:
        usage = plan.get_compute_device_usage_for_mlprogram_operation(operation)
        is_moved = usage and isinstance(usage.preferred_compute_device, models.compute_device.MLCPUComputeDevice)
        if is_moved and (node := package.origins.get(operation.outputs[0].name)):
            yield Placement.of(node, HOST, "Core ML prefers its own CPU code for it", moved=True)
