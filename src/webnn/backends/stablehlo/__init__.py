"""StableHLO: export, and the `xla` back end."""

from pathlib import Path

from webnn.backends.base import Options
from webnn.backends.exporting import Exported
from webnn.backends.partitioned import DeviceVendorBackend
from webnn.backends.pipeline import voided_on_failure, whole
from webnn.backends.stablehlo.runtime import XlaRuntime
from webnn.backends.stablehlo.simplifier import with_fences
from webnn.backends.stablehlo.table import IN_A_FILE, ON_GPU, STABLEHLO
from webnn.backends.stablehlo.writer import StableHloWriter, quoted

__all__ = ["STABLEHLO", "create", "export"]


def export(model: Exported, path: Path) -> None:
    guarded = whole(model.with_fixed_sizes(IN_A_FILE.name), IN_A_FILE)
    graph = with_fences(voided_on_failure(guarded, IN_A_FILE, lambda dtype: dtype), excess_precision=True)
    attributes = {f"webnn.metadata.{key}": quoted(text) for key, text in model.metadata.items()}
    if guarded.checks:
        attributes["webnn.checks"] = f"[{', '.join(map(quoted, guarded.checks))}]"
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(StableHloWriter(IN_A_FILE, graph).lines(attributes))


def create(options: Options) -> DeviceVendorBackend:
    table = ON_GPU if options.device == "gpu" else STABLEHLO
    runtime = XlaRuntime(table, options.device or "cpu")
    return DeviceVendorBackend(table, runtime.load, options, per_shape=True, to_device=runtime.to_device)
