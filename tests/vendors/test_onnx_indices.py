"""Indices on ONNX Runtime and the QNN simulator, and the guards in the models that each provider is given."""

from collections import Counter
from contextlib import nullcontext

import onnx
import pytest
from support.indexing import check_indices, each_index_case
from support.vendors import emitted_onnx, on_cpu_provider

import webnn
from webnn.backends.onnx import DIRECTML, ONNXRUNTIME, QNN

pytestmark = pytest.mark.filterwarnings("error::webnn.FallbackWarning")


@each_index_case
@pytest.mark.parametrize("table", [ONNXRUNTIME, DIRECTML, QNN], ids=lambda table: table.name)
def test_a_wrap_is_emitted_once_where_it_is_needed(table, case):
    models = emitted_onnx(case.graph(), table)
    kinds = Counter(node.op_type for model in models for node in model.graph.node)
    assert kinds["Add"] == (table is QNN and case.may_be_negative)
    assert not kinds["Mod"]
    if case.constant:
        assert not kinds.keys() & {"Clip", "Max", "Min", "Where", "Less"}
    for model in models:
        onnx.checker.check_model(model, full_check=True)


@pytest.mark.full
@each_index_case
def test_onnxruntime_keeps_each_rule(case):
    assert not check_indices(webnn.create_context("onnxruntime", fallback=False), case).explain().moved


@pytest.mark.full
@each_index_case
def test_the_model_for_directml_keeps_each_rule(case):
    adds_updates = (case.source, case.operator) == ("tflite", "scatter_nd")
    with pytest.warns(webnn.FallbackWarning, match="cannot combine") if adds_updates else nullcontext():
        check_indices(on_cpu_provider(DIRECTML), case)


@pytest.mark.full
@each_index_case
def test_qnn_keeps_each_rule_on_the_device(case):
    context = webnn.create_context("qnn", fallback=False)
    placements = check_indices(context, case, atol=0.01).explain().placements
    assert [p.place for p in placements if p.operator == case.operator] == ["qnn"]
    is_wide = case.dtype != "int32" and not case.constant
    assert any(placement.place == "cpu" for placement in placements) == is_wide
