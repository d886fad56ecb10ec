"""Time the WebAssembly target beside onnxruntime-web, in Node and on one thread, and print a Markdown table.

    npm install --prefix PEER onnxruntime-web
    python benchmarks/webassembly.py FOLDER PEER [WORKLOAD or SET ...]

FOLDER holds the models, as for race.py. Both engines run the same calls in one process, take turns, and are handed
their key/value caches back as arrays. A time is the median of the jobs. The error is the largest difference from
onnxruntime-web's last result, over its largest value.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import models
import numpy as np
from engines import PAST, Arrays
from race import WORKLOADS
from results import processor, write
from workloads import SETS, Workload

import webnn

PEER = "onnxruntime-web"
OURS = ("simd128", "relaxed-simd")


def calls_of(workload: Workload) -> list[dict[str, object]]:
    """The feeds of each call of one job. Caches after the first call's are left for the engine to supply."""
    calls: list[dict[str, object]] = []

    def note(feeds: Arrays) -> Arrays:
        own = {name: array for name, array in feeds.items() if not (calls and name.startswith(PAST))}
        calls.append({name: [x.dtype.name, x.shape, x.tobytes().hex()] for name, x in own.items()})
        return defaultdict(lambda: np.zeros((1, 1)))

    workload.make_job(np.random.default_rng(0))(note)
    return calls


def race(name: str, arguments: argparse.Namespace, compiled: Path) -> dict[str, dict[str, float]]:
    workload = WORKLOADS[name]
    path, folder = models.ensure(arguments.folder, workload.model), compiled / workload.model
    if not folder.exists():
        webnn.compile(path, folder, target="wasm32")
    request = {
        "peer": str(arguments.peer.resolve()),
        "onnx": str(path),
        "module": (folder / "model.mjs").resolve().as_uri(),
        "calls": calls_of(workload),
        "rounds": arguments.rounds,
        "seconds": arguments.seconds,
    }
    command = [*arguments.node.split(), Path(__file__).with_suffix(".mjs")]
    row = json.loads(subprocess.check_output(command, input=json.dumps(request), text=True))
    return row | {"files": {kind: (folder / f"model.{kind}").stat().st_size for kind in ("wasm", "mjs", "weights")}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("peer", type=Path, help="a folder whose node_modules has onnxruntime-web")
    parser.add_argument("names", nargs="*", metavar="workload", default=["race"])
    parser.add_argument("--node", default="node", help="before Node 21: 'node --experimental-wasm-relaxed-simd'")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keeps compiled models there, for the next run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments, rows = parser.parse_intermixed_args(), {}
    print(f"| Workload | {PEER} |", *(f"{name} | Speed-up |" for name in OURS), "Code, KB | Error |")
    print("| --- |" + " ---: |" * 7)
    with tempfile.TemporaryDirectory() as scratch:
        for name in (each for given in arguments.names for each in SETS.get(given, [given])):
            row = rows[name] = race(name, arguments, arguments.keep or Path(scratch))
            times = (f"{row[ours]['ms']:.1f} | {row[PEER]['ms'] / row[ours]['ms']:.2f}x |" for ours in OURS)
            code, error = row["files"]["wasm"] + row["files"]["mjs"], max(row[ours]["error"] for ours in OURS)
            print(f"| {name} | {row[PEER]['ms']:.1f} |", *times, f"{code / 1000:.0f} | {error:.0e} |", flush=True)
    means = (statistics.geometric_mean(row[PEER]["ms"] / row[ours]["ms"] for row in rows.values()) for ours in OURS)
    print("| Geometric mean | |", *(f"| {mean:.2f}x |" for mean in means), "| |")
    if arguments.json:
        package = json.loads((arguments.peer / "node_modules" / PEER / "package.json").read_text("utf-8"))
        node = subprocess.check_output([*arguments.node.split(), "--version"], text=True).strip()
        write(arguments.json, {"processor": processor(), "node": node, PEER: package["version"], "rows": rows})


if __name__ == "__main__":
    main()
