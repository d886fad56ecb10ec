"""Raw results: one JSON file for each measurement, which says what it was measured on."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("results")
DISTRIBUTIONS = {
    "ort": "onnxruntime",
    "openvino": "openvino",
    "litert": "ai-edge-litert",
    "jax": "jax",
    "webnn": "webnn",
}

Rows = dict[str, dict[str, dict[str, Any]]]
"""Figures by workload, then by engine, then by name."""


def processor() -> str:
    if platform.system() == "Linux":
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def record(path: Path, rows: Rows, threads: int | None, instruction_set: str | None = None, **settings: Any) -> None:
    """`threads` is None where each engine chose for itself."""
    from webnn.compiler.isa import host_target
    from webnn.concurrency import usable_cores

    engines = {engine for row in rows.values() for engine in row}
    conditions = {
        "processor": processor(),
        "system": platform.system(),
        "threads": threads or usable_cores(),
        "instruction_set": host_target(instruction_set).name,
        "versions": {engine: version(name) for engine, name in DISTRIBUTIONS.items() if engine in engines},
        "settings": settings,
    }
    short = {name: {engine: _short(figures) for engine, figures in row.items()} for name, row in rows.items()}
    write(path, conditions | {"rows": short})


def _short(figures: dict[str, Any]) -> dict[str, Any]:
    known = {name: value for name, value in figures.items() if value is not None}
    return {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in known.items()}


def write(path: Path, result: dict[str, Any]) -> None:
    """A row takes one line, which keeps files and their differences short."""
    conditions = "".join(f' "{key}": {json.dumps(value)},\n' for key, value in result.items() if key != "rows")
    rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in result["rows"].items())
    path.write_text(f'{{\n{conditions} "rows": {{\n{rows}\n }}\n}}\n', "utf-8")


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8"))
