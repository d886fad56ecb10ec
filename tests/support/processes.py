"""Runs a function of a test module in a new interpreter, for what may crash, hang or depend on a fresh start."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import webnn

TESTS = Path(__file__).parents[1]


def start(function, *arguments, **environment):
    """The arguments must survive `repr`. A variable given as None is removed."""
    script = f"import runpy; runpy.run_path({function.__code__.co_filename!r})[{function.__name__!r}](*{arguments!r})"
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, **environment}
    variables = {name: str(value) for name, value in variables.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-X", "faulthandler", "-c", script], env=variables, **pipes)


def finish(process):
    """What it printed, once it has ended well. The limit only turns a hang into a failure."""
    try:
        out, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out


def run(function, *arguments, **environment):
    return finish(start(function, *arguments, **environment))


def small_network(threads=2, seed=0):
    """A function of [rows, 64], heavy enough from a few rows on to be shared between threads."""
    context = webnn.create_context(threads=threads)
    builder, numbers = webnn.MLGraphBuilder(context), np.random.default_rng(seed)
    x = builder.input("x", ["rows", 64], "float32")
    y = builder.softmax(builder.matmul(x, builder.constant(numbers.standard_normal((64, 512), np.float32))), 1)
    graph = builder.build({"y": y})
    return lambda x: context.compute(graph, {"x": x})["y"]


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 64), np.float32)


def saved_model(path, text, **initializers):
    """Saves a graph in ONNX's text form."""
    import onnx.parser  # Not for the new interpreters, some of which show that they can do without it.

    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in initializers.items())
    onnx.save(model, path, save_as_external_data=bool(initializers), location=f"{path.name}.data")
    return path
