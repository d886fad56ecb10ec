"""Weights are stored once, in memory and on disk, and graphs are their own keys."""

import gc
import itertools
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import processes
from support.processes import saved_model

import webnn
from webnn.backends import cpu
from webnn.ir import Constant, Graph, Input, TensorType, dims
from webnn.ir.types import float32
from webnn.runtime import cache
from webnn.runtime.graph_key import graph_key
from webnn.runtime.memory import adjacent_bytes

TWO_LAYERS = "m (float[1, 256] x) => (float[1, 256] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }"


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch):
    cpu._step_machine()
    gc.collect()
    monkeypatch.setenv("WEBNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cpu, "_minor_stores", itertools.count())
    calls, compile = [], cpu.CpuBackend.compile
    monkeypatch.setattr(cpu.CpuBackend, "compile", lambda *given: calls.append(1) or compile(*given))
    return calls


def tuned(folder, factor):
    (place := folder / str(factor)).mkdir()
    identity = np.eye(256, dtype=np.float32)
    return saved_model(place / "model.onnx", TWO_LAYERS, a=identity * 2, b=identity * factor)


def answer(model):
    return float(model.run({"x": np.ones((1, 256), np.float32)})["y"].mean()) / 2


def blob_files():
    return sorted(set(cache.files()) - set(cache.entries()))


def test_thread_counts_and_fine_tunes_share_weights_and_keep_their_entries(tmp_path, compilations):
    three, five = tuned(tmp_path, 3), tuned(tmp_path, 5)
    assert three.read_bytes() == five.read_bytes()
    for _ in "cold", "warm":
        models = [webnn.load(path, webnn.create_context(threads=n)) for path in (three, five) for n in (1, 2)]
        places = {data.ctypes.data for model in models for data in model.executable.program.contents.values()}
        assert (len(places), len(blob_files()), len(compilations)) == (3, 3, 2)
        del models[:2]
        gc.collect()
        assert list(map(answer, models)) == [5, 5]
        del models
        gc.collect()


@pytest.mark.parametrize("damage", ["missing", "short", "zeros", "swapped"])
def test_a_damaged_blob_is_compiled_again_and_mended(damage, tmp_path, compilations):
    webnn.load(path := tuned(tmp_path, 3)).destroy()
    gc.collect()
    first, second = blob_files()
    if damage == "missing":
        first.unlink()
    else:
        first.write_bytes({"short": b"1", "zeros": bytes(first.stat().st_size), "swapped": second.read_bytes()}[damage])
    for _ in range(2):
        assert (answer(webnn.load(path)), len(compilations)) == (3, 2)
        gc.collect()


@pytest.mark.skipif(os.name != "posix", reason="is about POSIX permissions")
def test_a_blob_that_others_can_write_is_replaced(tmp_path, compilations):
    webnn.load(path := tuned(tmp_path, 3))
    blob_files()[0].chmod(0o666)
    assert (answer(webnn.load(path)), answer(webnn.load(path)), len(compilations)) == (3, 3, 2)


def test_blobs_count_toward_the_limit_and_are_cleared(tmp_path, monkeypatch, compilations):
    monkeypatch.setenv("WEBNN_CACHE_MEGABYTES", "1")
    for factor in range(3, 7):
        webnn.load(path := tuned(tmp_path, factor))
        assert sum(status.st_size for status in cache.files().values()) <= 1 << 20
    model = webnn.load(path)
    cache.evict(room=-1)
    assert (answer(model), len(compilations), list(cache.folder().iterdir())) == (6, 4, [])


def test_a_view_keeps_its_pages_when_its_neighbours_go():
    arrays = adjacent_bytes([70_001] * 3)
    for array in arrays:
        array[:] = 7
    view = arrays[1][1:].view(np.int8)[::2]
    del arrays, array
    assert (view == 7).all()


def built(value=1.0, label="", name="x", size=3, alpha=0.5, output="y", swap=False):
    builder = webnn.MLGraphBuilder(webnn.create_context())
    x, c = builder.input(name, [size]), builder.constant(np.float32([value]))
    difference = builder.sub(c, x, label=label) if swap else builder.sub(x, c, label=label)
    return builder.build({output: builder.leaky_relu(difference, alpha=alpha)})


def test_every_part_of_a_built_graph_is_in_its_key(compilations):
    changes = [{}, {"value": 0.0}, {"value": -0.0}, {"label": "a"}, {"name": "z"}, {"size": "n"}, {"size": "m"},
               {"alpha": 0.25}, {"output": "z"}, {"swap": True}]  # fmt: skip
    for change in changes * 2:
        graph = built(**change)
    assert len(compilations) == len(changes)
    np.testing.assert_array_equal(graph.context.compute(graph, {"x": np.float32([0, 1, 3])})["y"], [1, 0, -1])


def test_bounds_roles_and_views_are_in_the_key():
    square = np.arange(4, dtype=np.float32).reshape(2, 2)
    sizes = dims.named("n"), dims.named("n", 2, 8), dims.named("n", 2, 9), dims.named(dims.FreshName("n"))
    inputs = [Input("x", TensorType(float32, (size,))) for size in sizes]
    views = square, square.T, square.view(np.int32), *(np.broadcast_to(row, (2, 2)) for row in square)
    graphs = [Graph([x], [], {"y": x}) for x in inputs] + [Graph([], [], {"y": Constant(view)}) for view in views]
    assert len(set(map(graph_key, graphs)) - {None}) == len(graphs)


def test_fresh_names_count_only_by_where_they_recur():
    a, b, c = (dims.fresh() for _ in range(3))
    inputs = [Input("x", TensorType(float32, shape)) for shape in [(a, b), (b, c), (a, a)]]
    first, same, other = (graph_key(Graph([x], [], {"y": x})) for x in inputs)
    assert first == same != other


def branching(operator):
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        m (bool c, float[2] x) => (float[n] y) {{
            y = If(c) <then_branch = t () => (float[2] a) {{ a = {operator}(x) }},
                       else_branch = e () => (float[4] b) {{ b = Concat <axis = 0> (x, x) }}> }}""")


def print_answers_and_modules():
    graph, feeds = built(), {"c": np.array(True), "x": np.float32([1, 2])}
    answers = [webnn.load(branching(operator)).run(feeds)["y"].tolist() for operator in ("Neg", "Abs")]
    answers.append(graph.context.compute(graph, {"x": np.float32([0, 1, 3])})["y"].tolist())
    print(json.dumps([answers, "webnn.compiler.pipeline" in sys.modules]))


def test_built_graphs_and_protos_with_regions_start_warm():
    answers = [[-1, -2], [1, 2], [-0.5, 0, 2]]
    assert [json.loads(processes.run(print_answers_and_modules)) for _ in range(2)] == [
        [answers, True],
        [answers, False],
    ]


@pytest.mark.parametrize("limit", ["backends.cpu._MOST_MINOR_STORES", "runtime.cache._MOST_MINOR_ENTRIES"])
def test_tiny_graphs_do_not_flood_the_cache(limit, monkeypatch):
    monkeypatch.setattr(f"webnn.{limit}", 2)
    cache.store("a model", 1)
    for value in range(4):
        built(value)
    assert (len(cache.entries()), cache.load("a model")) == (3, 1)


def test_only_the_cpython_host_calls_cpython():
    root, call = Path(webnn.__file__).parent, re.compile(r"\b_?Py[A-Za-z]*_[A-Za-z]|\bpythonapi\b")
    files = [*(root / "compiler").rglob("*.py"), *(root / "runtime").rglob("*.py")]
    callers = {path.relative_to(root).as_posix() for path in files if call.search(path.read_text("utf-8"))}
    assert callers == {"compiler/machine/cpython.py", "runtime/binding.py"}
