"""Runs exported JavaScript: under Node, on a strict stand-in for a browser's WebNN, or in a real Chromium."""

import base64
import contextlib
import functools
import http.server
import json
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import webnn
from support import wpt
from support.exported import in_bytes
from webnn.ir.types import WEBNN

HERE = Path(__file__).parent

CHROMIUM_FLAGS = [
    "--enable-features=WebMachineLearningNeuralNetwork", "--disable-gpu", "--disable-quic", "--no-first-run",
    "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-breakpad",
    "--no-pings", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]  # fmt: skip
ERRORS = {"TypeError": TypeError, "RangeError": webnn.OperationError}


def _encoded(array):
    return base64.b64encode(array.tobytes()).decode()


def _decoded(data, descriptor):
    assert descriptor["dataType"] in WEBNN, f"WebNN has no {descriptor['dataType']}"
    return np.frombuffer(base64.b64decode(data), descriptor["dataType"]).reshape(descriptor["shape"])


def _request(url, feeds, sizes):
    arrays = {name: in_bytes(array.view(np.uint8) if array.dtype == bool else array) for name, array in feeds.items()}
    return {"url": url, "sizes": [*sizes.items()], "feeds": [[k, x.dtype.name, _encoded(x)] for k, x in arrays.items()]}


def _results(reply):
    if "error" in reply:
        raise ERRORS.get(reply["error"], webnn.NotSupportedError)(reply["message"])
    return {result["name"]: _decoded(result["data"], result) for result in reply["results"]}


def run_with_node(path, feeds, sizes, calls=None):
    """`calls` gets the name of each method that the module called."""
    path.with_name("package.json").write_text('{"type": "module"}')
    command = ["node", HERE / "recording_webnn.mjs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as node:

        def ask(message):
            print(json.dumps(message), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        try:
            reply = ask(_request(path.as_uri(), feeds, sizes))
            if "graph" in reply:
                if calls is not None:
                    calls += [method for method, _ in reply["graph"]["calls"]]
                reply = ask(_dispatch(**reply))
        finally:
            node.kill()
    return _results(reply)


@functools.cache
def _specification():
    return json.loads((wpt.FOLDER / "spec-operators.json").read_text("utf-8"))["operators"]


def _replay(builder, method, arguments):
    """One call, which must be exactly as the specification has it. Our builder checks the rest."""
    if method == "input":
        name, descriptor = arguments
        assert descriptor["dataType"] in WEBNN and all(type(size) is int for size in descriptor["shape"])
        return builder.input(name, descriptor["shape"], descriptor["dataType"])
    if method == "constant":
        type_or_descriptor, data = arguments
        if isinstance(type_or_descriptor, dict):
            return builder.constant(_decoded(data, type_or_descriptor))
        assert type_or_descriptor in WEBNN
        return builder.constant(data, type_or_descriptor)
    specified = _specification()[method]
    names = [parameter["name"] for parameter in specified["parameters"]]
    assert len(arguments) - len(names) in (0, 1), f"{method} got {len(arguments)} arguments"
    for options in arguments[len(names) :]:
        assert options.keys() <= specified["options"].keys(), f"{method} got the options {list(options)}"
    return wpt.call(builder, method, [{name: value} for name, value in zip([*names, "options"], arguments)])


def _dispatch(graph, inputs, outputs):
    context, made = webnn.create_context("reference"), []
    builder = webnn.MLGraphBuilder(context)
    markers = {
        "$operand": lambda place: made[place[0]] if len(place) == 1 else made[place[0]][place[1]],
        "$bytes": str,
        "$missing": lambda key: pytest.fail(f"the argument {key} is undefined"),
    }
    for method, arguments in graph["calls"]:
        made.append(_replay(builder, method, wpt.decode(arguments, markers)))
    results = dict(wpt.decode(graph["outputs"], markers))
    assert all(operand.kind == "output" for operand in results.values())
    assert len(set(map(id, results.values()))) == len(results)
    built = builder.build(results)
    assert {name for name, _ in inputs} == built.inputs.keys()
    assert all(x["descriptor"]["writable"] for _, x in inputs) and all(x["descriptor"]["readable"] for _, x in outputs)
    arrays = context.compute(built, {name: _decoded(x["data"], x["descriptor"]) for name, x in inputs})
    for name, tensor in outputs:
        described = tensor["descriptor"]["dataType"], tuple(tensor["descriptor"]["shape"])
        assert described == (arrays[name].dtype.name, arrays[name].shape)
    return [_encoded(arrays[name]) for name, _ in outputs]


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        """A page is isolated, and so may have threads, if its address has the query `?isolated`."""
        if self.path.endswith("?isolated"):
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, *arguments):
        pass


class Chromium:
    """A page that is served `folder` from the loopback address, and can reach nothing else."""

    def __init__(self, browser, origin):
        self.origin = origin
        self.page = browser.new_page()
        self.page.goto(origin)

    @functools.cached_property
    def limits(self):
        return self.page.evaluate("async () => (await navigator.ml.createContext()).opSupportLimits()")

    def run(self, path, feeds, sizes):
        script = "async (request) => (await import('./run_module.mjs')).runModule(JSON.parse(request))"
        return _results(self.page.evaluate(script, json.dumps(_request(f"./{path.name}", feeds, sizes))))


@contextlib.contextmanager
def chromium(executable, folder):
    from playwright.sync_api import sync_playwright

    shutil.copy(HERE / "run_module.mjs", folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
                yield Chromium(browser, f"http://127.0.0.1:{server.server_port}/")
        finally:
            server.shutdown()
