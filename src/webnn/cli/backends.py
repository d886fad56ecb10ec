"""List the back ends, and say what each one that is missing needs.

With --check, each available one runs a short self-test, awkward indices included, against the reference.
"""

import argparse
import dataclasses
from typing import Any

from webnn import backends
from webnn.cli import options
from webnn.cli.reporting import Status, as_json, print_table, progress
from webnn.errors import NotSupportedError
from webnn.tools.self_test import self_test


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-b", "--backend", action="append", choices=backends.NAMES, help="default: all")
    options.add_device(parser)
    parser.add_argument("--check", action="store_true", help="run the self-test")


def execute(arguments: argparse.Namespace) -> Status:
    reports = {name: _report(name, arguments) for name in arguments.backend or backends.NAMES}
    if arguments.json:
        print(as_json(reports))
    else:
        print_table(row for name, report in reports.items() for row in _rows(name, report))
    if any(check["problem"] for report in reports.values() for check in report["checks"]):
        return Status.DIFFERENT
    is_missing = arguments.backend and not all(report["available"] for report in reports.values())
    return Status.FAILURE if is_missing else Status.SUCCESS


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
