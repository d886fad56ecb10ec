import json
import os

import numpy as np
import onnx
import pytest
from support import wpt
from support.indexing import each_index_case
from support.shared import needs_wpt

import webnn
from webnn.backends.onnx import writer
from webnn.cli import main
from webnn.destinations import receipt

WEIGHTS = np.random.default_rng(0).standard_normal((6, 64), np.float32)


@pytest.fixture(scope="module")
def context():
    return webnn.create_context("reference")


@pytest.fixture
def graph(context):
    builder = webnn.MLGraphBuilder(context)
    x = builder.input("x", ["batch", "tokens", 6])
    hidden = builder.relu(builder.matmul(x, builder.constant(WEIGHTS), label="projection"), label="a 'label'")
    return builder.build({"hidden": hidden, "again": hidden, "both": builder.concat([x, x], 1)})


def assert_loads_back(path, context, graph):
    onnx.checker.check_model(path, full_check=True)
    model = webnn.load(path, context)
    for shape in (2, 3, 6), (1, 0, 6):
        feeds = {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}
        np.testing.assert_equal(model.run(feeds), context.compute(graph, feeds))
    return model


def test_names_labels_and_results_survive(tmp_path, context, graph):
    webnn.export(graph, tmp_path / "m.onnx")
    model = assert_loads_back(tmp_path / "m.onnx", context, graph)
    assert (model.inputs, model.outputs) == (graph.inputs, graph.outputs)
    assert {"projection", "a 'label'"} <= {node.label for node in model.graph.nodes}
    assert os.listdir(tmp_path) == ["m.onnx"]


def test_large_weights_go_beside_the_model(tmp_path, context, graph, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_EMBEDDED", 1000)
    for _ in range(2):
        webnn.export(graph, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size == WEIGHTS.nbytes > (tmp_path / "m.onnx").stat().st_size
    assert_loads_back(tmp_path / "m.onnx", context, graph)


def test_dimensions_can_be_pinned(tmp_path, context, graph):
    webnn.export(graph, tmp_path / "m.onnx", dimensions={"batch": 2})
    assert webnn.load(tmp_path / "m.onnx", context).inputs["x"].shape == (2, "tokens", 6)
    with pytest.raises(TypeError, match="the names are batch, tokens"):
        webnn.export(graph, tmp_path / "m.onnx", dimensions={"size": 2})


@each_index_case
def test_indices_keep_their_meaning(tmp_path, context, case):
    compiled, call = case.compile(context)
    webnn.export(compiled, tmp_path / "m.onnx")
    model = webnn.load(tmp_path / "m.onnx", context)
    np.testing.assert_array_equal(*model.run(case.feeds(model)).values(), call())
    for index in [] if case.constant else case.forbidden:
        with pytest.raises(webnn.OperationError, match="is outside"):
            model.run(case.feeds(model, [*case.allowed[:-1], index]))


@pytest.mark.parametrize("failing_move", [1, 2, 3])
def test_a_failed_export_leaves_the_old_files_whole(tmp_path, graph, monkeypatch, failing_move):
    (data := tmp_path / "m.onnx.data").write_bytes(b"old weights")
    (tmp_path / "m.onnx").write_text(receipt(data))
    old = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    moves, replace = iter(range(1, 99)), os.replace

    def faulty_replace(source, target):
        if next(moves) == failing_move:
            raise OSError("the disk is gone")
        replace(source, target)

    monkeypatch.setattr(writer, "LARGEST_EMBEDDED", 1000)
    monkeypatch.setattr(os, "replace", faulty_replace)
    with pytest.raises(OSError, match="the disk is gone"):
        webnn.export(graph, tmp_path / "m.onnx")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == old


def test_what_onnx_cannot_express_is_listed(tmp_path, context):
    builder = webnn.MLGraphBuilder(context)
    graph = builder.build({"y": builder.arg_max(builder.input("x", [3], "uint64"), 0, label="best")})
    with pytest.raises(webnn.NotSupportedError, match=r"arg_max \[best\]: ONNX has no arg_max for uint64"):
        webnn.export(graph, tmp_path / "m.onnx")
    assert not os.listdir(tmp_path)


def test_bad_arguments(tmp_path, graph):
    with pytest.raises(TypeError, match=r"must end in \.onnx"):
        webnn.export(graph, tmp_path / "m.txt")
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        webnn.export(graph, tmp_path / "absent" / "m.onnx")
    with pytest.raises(TypeError, match="export needs"):
        webnn.export("m.onnx", tmp_path / "m.onnx")
    (tmp_path / "m.onnx").mkdir()
    with pytest.raises(IsADirectoryError):
        webnn.export(graph, tmp_path / "m.onnx")


def test_the_commands(tmp_path, graph, capsys):
    source, copy = str(tmp_path / "m.onnx"), str(tmp_path / "copy.onnx")
    webnn.export(graph, source)
    assert main(["export", source, copy, "--dim", "batch=1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"files": [copy]}

    assert main(["explain", copy, "--backend", "qnn", "--moved", "--json"]) == 0
    nodes = json.loads(capsys.readouterr().out)["nodes"]
    assert {node["reason"] for node in nodes} == {"qnn needs fixed sizes, and tokens is not pinned"}
    assert main(["explain", copy, "--backend", "directml"]) == 0
    assert "0 moved from directml" in capsys.readouterr().out

    assert main(["backends", "--check", "--backend", "reference"]) == 0
    assert "9 of 9 checks pass" in capsys.readouterr().out


@needs_wpt
@pytest.mark.full
@pytest.mark.parametrize("file", wpt.file_names())
def test_conformance_cases_load_back(tmp_path, context, file):
    cases = [
        case
        for case in wpt.cases(file)
        if not case.is_large and not case.name.startswith(("argMin uint64", "argMax uint64"))
    ]
    graph, feeds = wpt.build(context, cases)
    webnn.export(graph, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert not wpt.compare(cases, webnn.load(tmp_path / "m.onnx", context).run(feeds))
