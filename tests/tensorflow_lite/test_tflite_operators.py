from pathlib import Path

import numpy as np
import pytest
from support.tflite_cases import CASES
from support.tflite_writer import run_on_litert

import webnn
from webnn.importers.tflite.node import CONVERTERS

OF_RESOURCES = {"ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"}
"""These take several runs, and `test_tflite_state.py` has their cases."""


def run(case, backend):
    model = webnn.load(case.content, webnn.create_context(backend))
    return list(model.run(dict(zip(model.inputs, case.arrays))).values())


def assert_close(results, expected, tolerance):
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == wanted.shape
        assert result.dtype == (np.float32 if wanted.dtype == float else wanted.dtype)
        unit = np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 1
        np.testing.assert_allclose(result.astype(float), wanted.astype(float), rtol=0, atol=tolerance * unit)


def test_each_operator_has_a_case():
    assert {kind.split()[0] for kind in CONVERTERS} == {name.split()[0] for name in CASES} | OF_RESOURCES


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.expected])
def test_matches_numpy(name):
    assert_close(run(CASES[name], "reference"), CASES[name].expected, CASES[name].tolerance)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.full] if c.expected else []) for n, c in CASES.items()]
)
def test_cpu_matches_the_reference(name):
    assert_close(run(CASES[name], "cpu"), run(CASES[name], "reference"), CASES[name].tolerance)


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_matches_litert(name):
    case = CASES[name]
    assert_close(run(case, "reference"), run_on_litert(case.content, case.arrays, case.xnnpack), case.tolerance)


def test_the_manual_lists_each_operator():
    manual = (Path(__file__).parents[2] / "docs" / "tflite.md").read_text("utf-8")
    assert [kind for kind in CONVERTERS if f"`{kind.split()[0]}`" not in manual] == []
