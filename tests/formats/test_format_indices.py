"""Indices on XLA, Core ML and exported files, and the guards in what is emitted."""

from collections import Counter

import numpy as np
import pytest
from support import mil
from support.exported import on
from support.indexing import INDEX_CASES, check_indices, each_index_case
from support.vendors import device_graphs

import webnn
from webnn.backends.coreml import COREML
from webnn.backends.coreml.writer import write_package
from webnn.backends.exporting import Exported, export

pytestmark = pytest.mark.filterwarnings("error::webnn.FallbackWarning")


def adds_updates(case):
    return (case.source, case.operator) == ("tflite", "scatter_nd")


def exported_text(case, path):
    export(Exported(case.graph()), path)
    return path.read_text("utf-8")


@each_index_case
def test_stablehlo_wraps_once_where_it_is_needed(case, tmp_path):
    text = exported_text(case, tmp_path / "model.mlir")
    assert text.count("stablehlo.add") - adds_updates(case) == case.may_be_negative
    if case.constant or (case.source == "builder" and case.operator.startswith("gather")):
        assert "stablehlo.maximum" not in text and "stablehlo.minimum" not in text


@each_index_case
def test_javascript_never_wraps(case, tmp_path):
    text = exported_text(case, tmp_path / "model.js")
    assert text.count("builder.add(") == adds_updates(case)
    assert "builder.lesser(" not in text
    assert ("export const checks = [];" in text) == (case.source == "builder" or case.constant)


@pytest.mark.full
@each_index_case
def test_core_ml_wraps_once_where_it_is_needed(case, tmp_path):
    (graph,) = device_graphs(case.graph(), COREML)
    write_package(COREML, graph, tmp_path / "model.mlpackage")
    kinds = Counter(operation.op_type for operation in mil.Interpreter(tmp_path / "model.mlpackage").operations)
    assert kinds["add"] == case.may_be_negative
    if case.constant:
        assert not kinds.keys() & {"maximum", "minimum", "select"}


@on("xla", "coreml", "gpu")
@each_index_case
def test_a_back_end_keeps_each_rule(context, case):
    assert not check_indices(context, case).explain().moved


def check_file(context, case):
    """A file tells of a bad index by its status, which does not name the value."""
    _, call = case.compile(context)
    np.testing.assert_array_equal(call(), case.expected())
    for index in () if case.constant else case.forbidden[:2]:
        with pytest.raises(webnn.OperationError, match="out of range"):
            call([*case.allowed[:-1], index])


@on("node", "chromium")
@each_index_case
def test_a_module_keeps_each_rule(context, case):
    check_file(context, case)


@on("iree")
@pytest.mark.parametrize("case", [c for c in INDEX_CASES if not c.constant and c.dtype == "int64"], ids=str)
def test_iree_keeps_each_rule(context, case):
    check_file(context, case)


@on("mlpackage")
@pytest.mark.parametrize("case", [c for c in INDEX_CASES if c.constant or c.dtype == "int32"], ids=str)
def test_a_package_keeps_each_rule(context, case):
    check_file(context, case)
