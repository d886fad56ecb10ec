"""List the back ends, and say what each one that is missing needs.

With --check, each available one runs a short self-test, awkward indices included, against the reference. The
report then begins with the system and the versions, and can be pasted into a bug report.
"""

import argparse
import dataclasses
import importlib.metadata
import platform
from typing import Any

from webnn import backends
from webnn.cli import options
from webnn.cli.reporting import Status, as_json, print_table, progress
from webnn.compiler import isa
from webnn.concurrency import usable_cores
from webnn.errors import NotSupportedError
from webnn.tools.self_test import self_test

_PACKAGES = ("webnn", "numpy", "llvmlite", "onnx", "jax", "coremltools")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-b", "--backend", action="append", choices=backends.NAMES, help="default: all")
    options.add_device(parser)
    parser.add_argument("--check", action="store_true", help="run the self-test")


def execute(arguments: argparse.Namespace) -> Status:
    reports = {name: _report(name, arguments) for name in arguments.backend or backends.NAMES}
    if arguments.json:
        print(as_json(reports))
    else:
        if arguments.check:
            print_table(_system())
            print()
        print_table(row for name, report in reports.items() for row in _rows(name, report))
    if any(check["problem"] for report in reports.values() for check in report["checks"]):
        return Status.DIFFERENT
    is_missing = arguments.backend and not all(report["available"] for report in reports.values())
    return Status.FAILURE if is_missing else Status.SUCCESS


def _system() -> list[tuple[str, str]]:
    """Nothing that names the user or the machine."""
    installed = {each.name.lower().replace("_", "-"): each.version for each in importlib.metadata.distributions()}
    return [
        ("system", f"{platform.system()} {platform.release()} on {platform.machine()}"),
        ("processor", f"{usable_cores()} cores; {', '.join(isa.available_instruction_sets())}"),
        ("python", f"{platform.python_implementation()} {platform.python_version()}"),
        *sorted((name, version) for name, version in installed.items() if name.startswith(_PACKAGES)),
    ]


def _report(name: backends.BackendName, arguments: argparse.Namespace) -> dict[str, Any]:
    try:
        backend = backends.create(name, backends.Options(arguments.device))
    except NotSupportedError as error:
        return {"available": False, "reason": str(error), "checks": []}
    with progress(f"Checking {name}"):
        checks = list(map(dataclasses.asdict, self_test(backend))) if arguments.check else []
    return {"available": True, "reason": "", "checks": checks}


def _rows(name: str, report: dict[str, Any]) -> list[list[str]]:
    checks = report["checks"]
    passed = sum(check["problem"] is None for check in checks)
    detail = f"{passed} of {len(checks)} checks pass" if checks else report["reason"]
    return [
        [name, "available" if report["available"] else "missing", detail],
        *(["", "FAILED", f"{check['name']}: {check['problem']}"] for check in checks if check["problem"]),
        *(["", "moved", f"{check['name']}: ran partly on the CPU"] for check in checks if check["moved"]),
    ]
