"""Measure the sections of docs/performance.md again, and write the page, its chart and the README's figure.

    python benchmarks/measure.py FOLDER [MEASUREMENT ...] [--processor NAME]

FOLDER holds the models, as for race.py. Each measurement replaces its file in benchmarks/results when it has finished.
Run it on a machine that is otherwise idle.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import report
import results

SAMPLE = "minilm-16 minilm-128 minilm-batch mobilenet resnet18 resnet50 whisper-encoder"
BRIEFLY = "--rounds 3 --seconds 0.1"

USUAL = {
    "race": "race.py FOLDER race --seconds 0.1 --tail-seconds 5",
    "tuning": f"race.py FOLDER tuning {BRIEFLY}",
    "held-out": f"race.py FOLDER held-out {BRIEFLY}",
    "avx2": f"race.py FOLDER {SAMPLE} {BRIEFLY} --instruction-set avx2 --engines openvino,webnn",
    "start": "race.py FOLDER minilm-128 mobilenet resnet50 whisper-encoder --rounds 0 --start --memory",
    "long": f"race.py FOLDER long {BRIEFLY} --cache-in-place --engines ort,webnn",
    "bfloat16": f"race.py FOLDER {SAMPLE} {BRIEFLY} --precision bfloat16",
    "int16": f"race.py FOLDER held-out {BRIEFLY} --precision int16 --engines ort,webnn",
    "operators": "operators.py --seconds 0.01",
    "calls": "call_overhead.py",
}
ON_REQUEST = {
    "sizes": f"race.py FOLDER sizes {BRIEFLY} --engines ort,webnn",
    "zoo": f"race.py FOLDER zoo {BRIEFLY} --engines ort,webnn",
    "libraries": "libraries.py",
}
"""These need more models or packages."""


def measure(name: str, models: Path, processor: str | None) -> None:
    script, *words = (USUAL | ON_REQUEST)[name].split()
    arguments = [models if word == "FOLDER" else word for word in words]
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "result.json")
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments, "--json", draft], check=True)
        result = results.read(draft)
    results.write(results.FOLDER / f"{name}.json", result | {"processor": processor or result["processor"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    choices = f"default: {', '.join(USUAL)}; on request: {', '.join(ON_REQUEST)}"
    parser.add_argument("names", nargs="*", metavar="measurement", default=list(USUAL), help=choices)
    parser.add_argument("--processor", help="its name on the page, where the system's is too vague")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in USUAL | ON_REQUEST]:
        parser.error(f"there is no measurement called {', '.join(unknown)} ({choices})")
    failed = []
    for name in arguments.names:
        start = time.perf_counter()
        try:
            measure(name, arguments.folder, arguments.processor)
        except subprocess.CalledProcessError:
            failed.append(name)
        print(f"{name} took {time.perf_counter() - start:.0f} s.\n", flush=True)
        report.main()
    if failed:
        sys.exit(f"These failed, and keep their earlier results: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
