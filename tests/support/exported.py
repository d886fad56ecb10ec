"""Contexts that export each graph and run the files, so that any test of a back end also tests a format."""

import itertools
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import webnn
from support.shared import needs_specification
from support.vendors import context_on
from webnn.backends.exporting import Exported, export
from webnn.backends.onnx.runtime import import_runtime
from webnn.ir import Signature

# CI must run the modules, so there the absence of Node is a failure.
needs_node = pytest.mark.skipif(not shutil.which("node") and not os.environ.get("CI"), reason="Node is absent")


_NUMBERS = itertools.count()
_MARKS = {
    "node": [pytest.mark.full, needs_specification, needs_node],
    "chromium": [pytest.mark.manual],
    "gpu": [pytest.mark.manual],
}


def on(*names):
    """Runs a test with each of these fixtures as `context`."""
    contexts = [pytest.param(name, marks=_MARKS.get(name, pytest.mark.full)) for name in names]
    return pytest.mark.parametrize("context", contexts, indirect=True)


def through(folder, suffix, run):
    """`run(path, feeds, sizes)` gives the outputs, by name or in order, in the types that the format holds them in."""

    def compile(graph):
        path, signature = folder / f"model{next(_NUMBERS)}{suffix}", Signature.of(graph)
        export(Exported(graph), path)

        def compute(feeds):
            results = run(path, *signature.bind(feeds))
            named = results if isinstance(results, dict) else dict(zip(graph.outputs, results))
            return {name: _as(value, named[name]) for name, value in graph.outputs.items()}

        return SimpleNamespace(run=compute)

    return context_on(SimpleNamespace(compile=compile))


def in_bytes(array):
    """Every format gives a 4-bit integer a byte."""
    return array.astype(array.dtype.name.replace("4", "8")) if array.dtype.name.endswith("int4") else array


def _as(value, result):
    assert result.dtype == value.dtype.numpy if value.dtype.is_float else result.dtype.kind in "biu"
    return result.astype(value.dtype.numpy).reshape(result.shape if value.rank else ())


def run_with_onnx_runtime(path, feeds, sizes):
    """With the default session options."""
    return import_runtime("onnxruntime").InferenceSession(path).run(None, feeds)


def run_with_xla(path, feeds, sizes):
    """With the default compile options."""
    import jax
    from jax.extend import backend

    client = backend.get_backend("cpu")
    device = client.local_devices()[0]
    with jax.enable_x64(True):
        program = client.compile_and_load(path.read_text(), [device], backend.get_compile_options(1, 1))
        return list(map(np.asarray, program.execute([jax.device_put(in_bytes(x), device) for x in feeds.values()])))


def run_with_iree(path, feeds, sizes):
    import iree.compiler
    import iree.runtime

    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    blob = iree.compiler.compile_file(str(path), input_type="stablehlo", target_backends=["llvm-cpu"], extra_args=flags)
    results = iree.runtime.load_vm_flatbuffer(blob, driver="local-sync").main(*map(in_bytes, feeds.values()))
    results = [np.array(result.to_host()) for result in (results if isinstance(results, tuple) else [results])]
    if "webnn.checks" in path.read_text() and results[-1][0]:
        raise webnn.OperationError(f"check {results[-1][0]} says that an index is out of range")
    return results
