"""Runs graphs as WebAssembly, through the module that users get, in one Node process."""

import atexit
import functools
import json
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import webnn
from support.programs import package, program
from support.vendors import context_on
from webnn.backends import wasm
from webnn.backends.bundling import Request, bundle_of_graph
from webnn.compiler.isa.wasm import TARGETS
from webnn.ir import DataType
from webnn.options import Options

ERRORS = {"TypeError": TypeError, "RangeError": webnn.OperationError, "Error": webnn.OperationError}
"""Any other, such as a trap's RuntimeError, fails the test."""

each_set = pytest.mark.parametrize("instruction_set", TARGETS)


@functools.cache
def node_command():
    """Before version 21, Node keeps relaxed SIMD behind a flag."""
    package("ziglang")
    node = program("node")
    version = int(subprocess.check_output([node, "--version"], text=True)[1:].partition(".")[0])
    return [node, *(["--experimental-wasm-relaxed-simd"] if version < 21 else [])]


def run_script(folder, script, *flags):
    """Runs a module in `folder`, which has Node's `assert`, and gives what it prints."""
    (folder / "script.mjs").write_text(f'import assert from "node:assert/strict";\n{script}', "utf-8")
    command = [*node_command(), *flags, "script.mjs"]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def _server():
    """Without the baseline compiler, every run has the code that a long one would get."""
    command = [*node_command(), "--no-liftoff", Path(__file__).with_name("run_wasm.mjs")]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
    atexit.register(process.communicate)
    return process


def run_module(path, feeds, **options):
    with tempfile.TemporaryDirectory() as folder:
        for number, array in enumerate(feeds.values()):
            Path(folder, str(number)).write_bytes(array.tobytes())
        types = [[name, DataType.of(array.dtype), array.shape] for name, array in feeds.items()]
        request = {"url": path.as_uri(), "options": options, "folder": folder, "feeds": types}
        print(json.dumps(request), file=_server().stdin, flush=True)
        reply = json.loads(_server().stdout.readline())
        if "error" in reply:
            raise ERRORS.get(reply["error"], AssertionError)(reply["message"])
        return {
            name: _read(Path(folder, str(number)), DataType(dtype)).reshape(shape)
            for number, (name, dtype, shape) in enumerate(reply["results"])
        }


def _read(file, dtype):
    return np.fromfile(file, np.int8 if dtype is DataType.int4 else dtype.numpy).astype(dtype.numpy)


class InNode:
    """Like `CpuExecutable`, for one of `TARGETS`."""

    def __init__(self, graph, name, options):
        node_command()
        self.target, self.threads, self._folder = TARGETS[name], options.threads or 1, Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, self._folder)
        bundle = bundle_of_graph(graph, [self.target], options.precision)
        (self.program,) = bundle.programs
        wasm.write(bundle, Request("wasm32", "model", []), self._folder)

    def run(self, feeds):
        return run_module(self._folder / "model.mjs", self.program.signature.arrays(feeds), threads=self.threads)


def context_for(name):
    return context_on(SimpleNamespace(compile=lambda graph: InNode(graph, name, Options())))


def engine(name, graph, options):
    """For `fuzzing.report`."""
    return InNode(graph, name, options).run
