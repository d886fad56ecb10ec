"""Writes the JSON that tests/support/wpt.py reads, from a checkout of the web-platform tests.

    python scripts/convert_wpt.py CHECKOUT [FOLDER]

FOLDER is by default where the tests look: ../shared/wpt, beside this repository. It must not hold cases already. The
script needs Node, and it runs the JavaScript in CHECKOUT/webnn.
"""

import argparse
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import webnn
from webnn.backends.javascript.writer import camel_case
from webnn.ops.standard import STANDARD

SCRIPTS = Path(__file__).resolve().parent
sys.path.insert(0, str(SCRIPTS.parent / "tests"))

from support import wpt  # noqa: E402

LEFT_OUT = {
    "conformance": {
        "byob_readtensor",
        "graph_devices",
        "inputs-are-not-modified",
        "parallel-dispatch",
        "shared_arraybuffer_constant",
        "tensor",
    },
    "validation": {
        "build-more-than-once",
        "constant-changed-buffer",
        "createContext",
        "destroyContext",
        "destroyGraph",
        "opSupportLimits",
        "pooling-and-reduction-keep-dims",
        "unprintableNames",
    },
}
"""Files whose tests are neither one graph nor independent calls. Most are about contexts and tensors."""

CONTEXT = webnn.create_context("reference")


def parameters_of(operator):
    _, *parameters = inspect.signature(getattr(webnn.MLGraphBuilder, operator)).parameters.values()
    return [camel_case(parameter.name) for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY]


def record(files, shapes):
    """The cases of each file. A conformance case has a tolerance only if `shapes` has those of its operands."""
    job = {
        "files": files,
        "shapes": shapes,
        "limits": CONTEXT.op_support_limits(),
        "parameters": {operator: parameters_of(operator) for operator in STANDARD},
    }
    command = ["node", SCRIPTS / "record_wpt.mjs"]
    return json.loads(
        subprocess.run(command, input=json.dumps(job).encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def intermediate_shapes(case):
    """The tests take these from the implementation too, to work out the tolerance of a graph of several operators."""
    *earlier, _ = case["operators"]
    if not earlier:
        return {}
    results = [operator["outputs"] for operator in earlier]
    names = [name for result in results for name in (result if isinstance(result, list) else [result])]
    start = wpt.Case("", case["name"], case["inputs"], earlier, dict.fromkeys(names), {})
    operands, _ = wpt.add_case(webnn.MLGraphBuilder(CONTEXT), start, constants=False)
    return {name: operand.shape for name, operand in operands.items()}


def convert(checkout, kind):
    paths = {path.name.split(".")[0]: str(path) for path in sorted(checkout.glob(f"webnn/{kind}_tests/*.js"))}
    files = {name: path for name, path in paths.items() if name not in LEFT_OUT[kind]}
    cases = record(files, {})
    if kind == "conformance":
        cases = record(files, {name: list(map(intermediate_shapes, cases[name])) for name in files})
    return cases


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", default=wpt.FOLDER)
    arguments = parser.parse_args()
    if not shutil.which("node"):
        parser.error("this needs Node, and there is no `node` on the PATH")
    for kind in LEFT_OUT:
        if not (arguments.checkout / "webnn" / f"{kind}_tests").is_dir():
            parser.error(f"{arguments.checkout} has no webnn/{kind}_tests, so it is not the web-platform tests")
        if (arguments.folder / kind).exists():
            parser.error(f"{arguments.folder / kind} exists; delete it, or name another folder")
    converted = {kind: convert(arguments.checkout, kind) for kind in LEFT_OUT}
    for kind, files in converted.items():
        (arguments.folder / kind).mkdir(parents=True)
        for name, cases in files.items():
            (arguments.folder / kind / f"{name}.json").write_text(json.dumps(cases), "utf-8")
        print(f"{arguments.folder / kind}: {sum(map(len, files.values()))} cases in {len(files)} files")


if __name__ == "__main__":
    main()
