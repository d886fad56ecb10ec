"""The published figures follow from the raw results, and the benchmarks treat other engines fairly."""

import importlib
import itertools
import re
import shutil
from pathlib import Path

import onnx
import pytest

import webnn

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
RESULTS = BENCHMARKS / "results"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_the_page_the_chart_and_the_readme_show_the_raw_results(script):
    for path, text in script("report").documents().items():
        assert path.read_text("utf-8") == text, f"{path.name} is out of date; run python benchmarks/report.py"


def test_figures_follow_the_results_and_sections_without_one_are_left_out(script, tmp_path):
    results = script("results")
    race = results.read(shutil.copyfile(RESULTS / "race.json", tmp_path / "race.json"))
    race["rows"] = {
        "a": {"ort": {"ms": 8.0}, "openvino": {"ms": 2.0}, "webnn": {"ms": 1.0, "error": 1e-6}},
        "b": {"ort": {"ms": 4000.0}, "openvino": {"failed": True}, "webnn": {"ms": 2000.0, "distance": 1.0}},
    }
    results.write(tmp_path / "race.json", race)
    page, chart, readme = script("report").documents(tmp_path).values()
    assert "| `a` | 8 | 2 | 1 | 8.00x | 2.00x | 1e-06 |" in page
    assert "| `b` | 4,000 | fails | 2,000 | 2.00x | 2.00x | distance 1.00 |" in page
    assert "**4.00x**" in page and "4.00x" in chart and "4.00x" in readme
    assert re.findall(r"^##+ (.*)", page, re.MULTILINE) == ["The race", "Other networks", "Method"]


@pytest.mark.parametrize("path", sorted(RESULTS.glob("*.json")), ids=lambda path: path.stem)
def test_a_raw_result_names_its_conditions_and_is_shown(script, path):
    result = script("results").read(path)
    assert result["processor"] and result["threads"] and result["instruction_set"]
    assert result["versions"].keys() == {engine for row in result["rows"].values() for engine in row}
    assert f"${path.stem.replace('-', '_')}_table" in (BENCHMARKS / "performance.md.in").read_text("utf-8")


def test_no_model_is_both_held_out_and_in_another_set(script):
    sets = dict(script("workloads").SETS)
    held_out = {workload.model for workload in sets.pop("held-out").values()}
    assert held_out and held_out.isdisjoint(workload.model for rest in sets.values() for workload in rest.values())


def test_onnx_runtime_gets_its_own_operators(script, tmp_path):
    builder = webnn.MLGraphBuilder(webnn.create_context("reference"))
    graph = builder.build({"y": builder.sigmoid(builder.gelu(builder.input("x", [4], "float32")))})
    script("plain_onnx").save(graph, tmp_path / "model.onnx")
    operators = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert [name for name in operators if name != "Identity"] == ["Gelu", "Sigmoid"]


def test_a_worker_gives_one_answer_a_turn_until_it_is_stopped(script):
    worker = script("turns").Worker(itertools.count, 5)
    assert [worker.first_result(), worker.turn(), worker.turn()] == [5, 6, 7]
    worker.stop()
    assert worker._process.exitcode == 0
