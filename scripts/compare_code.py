"""Shows whether two commits generate the same kernels, for a change that should only move code.

    python scripts/compare_code.py HEAD~3 [OTHER] --models models --graphs 300

OTHER is by default the working tree. Each side compiles every model in the folder and each random graph as far as LLVM
IR, for the instruction sets named. What the functions are called is ignored.
"""

import argparse
import difflib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


class Captured(BaseException):
    """Carries the IR out of the compiler, before LLVM spends any time on it."""


def capture(source, *_):
    raise Captured(source)


def without_names(source):
    defined = re.findall(r"^define .*?@([\w.]+)\(", source, re.M)
    numbers = {name: f"@f{number}" for number, name in enumerate(defined)}
    return re.sub(r"@([\w.]+)", lambda match: numbers.get(match[1], match[0]), source)


def code_of(compile):
    try:
        compile()
    except Captured as captured:
        return without_names(captured.args[0])
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def record(instruction_set, models, graphs):
    """Runs with one commit's source and tests on the path. Gives, by case, what was compiled and its code."""
    import llvmlite.binding
    from support import emulation
    from support.random_graphs import random_case

    import webnn
    from webnn.backends import cpu
    from webnn.ir import format_graph

    if instruction_set in emulation.TARGETS:
        emulation.stand_in_for_the_host(instruction_set)
        instruction_set = None
    cpu._step_machine()  # Or its code might be the first to reach LLVM.
    llvmlite.binding.parse_assembly = capture
    context = webnn.create_context(threads=2, instruction_set=instruction_set)
    cases = {path: ("", code_of(functools.partial(webnn.load, path, context))) for path in models}
    for seed in range(graphs):
        case = random_case(seed)
        backend = webnn.backends.create("cpu", replace(case.options, instruction_set=instruction_set))
        graph = re.sub(r"\?\d+", "?", format_graph(case.graph))
        cases[f"seed {seed}"] = graph, code_of(functools.partial(backend.compile, case.graph))
    return cases


def checkout(commit, folder):
    if commit is None:
        return ROOT
    subprocess.run(["git", "archive", "-o", f"{folder}.tar", commit, "src", "tests"], cwd=ROOT, check=True)
    shutil.unpack_archive(f"{folder}.tar", folder)
    return folder


def start_recording(tree, instruction_set, result):
    paths = os.pathsep.join(str(tree / part) for part in ("src", "tests"))
    settings = {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "WEBNN_CACHE": ""}
    settings["WEBNN_DUMP"] = tempfile.mkdtemp(dir=result.parent)  # For its dump, LLVM is given all kernels at once.
    command = [sys.executable, __file__, *sys.argv[1:], "--record", instruction_set, result]
    return subprocess.Popen(command, env=os.environ | settings)


def report(title, before, after, lines):
    """Gives the number of cases whose code differs."""
    comparable = [name for name in before if before[name][0] == after[name][0]]
    changed = [name for name in comparable if before[name] != after[name]]
    print(f"{title}: {len(changed)} of {len(comparable)} differ", *changed[:8], sep=", ")
    if len(comparable) < len(before):
        print(f"{len(before) - len(comparable)} seeds give other graphs in the two commits, and were left out")
    if changed:
        shortest = min(changed, key=lambda name: len(before[name][1]))
        versions = (side[shortest][1].splitlines() for side in (before, after))
        print(*list(difflib.unified_diff(*versions, shortest, shortest, lineterm=""))[:lines], sep="\n")
    return len(changed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base")
    parser.add_argument("other", nargs="?")
    parser.add_argument("--models", type=Path, help="the folder that benchmarks/models.py filled")
    parser.add_argument("--graphs", type=int, default=200, help="how many random graphs")
    parser.add_argument("--instruction-sets", default="avx512,avx2,neon+dotprod", help="x86's must run here")
    parser.add_argument("--lines", type=int, default=40, help="how much of one difference to show")
    parser.add_argument("--record", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.record:
        models = sorted(map(str, arguments.models.glob("*/model.onnx"))) if arguments.models else []
        instruction_set, result = arguments.record
        Path(result).write_text(json.dumps(record(instruction_set, models, arguments.graphs)))
        return 0
    changed = 0
    with tempfile.TemporaryDirectory() as scratch:
        trees = checkout(arguments.base, Path(scratch, "base")), checkout(arguments.other, Path(scratch, "other"))
        results = Path(scratch, "base.json"), Path(scratch, "other.json")
        for name in arguments.instruction_sets.split(","):
            recorders = [start_recording(tree, name, result) for tree, result in zip(trees, results)]
            if any([recorder.wait() for recorder in recorders]):  # noqa: C419 (waits for both)
                return 2
            changed += report(name, *(json.loads(result.read_text()) for result in results), arguments.lines)
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
