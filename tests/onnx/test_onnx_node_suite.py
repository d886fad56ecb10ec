"""ONNX's own node tests: each passes, or is refused with a reason."""

import functools
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import webnn

PASSING = Path(__file__).with_name("passing_node_tests.txt")
"""Running this file rewrites the list."""
# These cases' expected values are NumPy's random draws, or carry its rounding errors. They are not counted as passes.
DRAWN = {"Bernoulli", "RandomUniformLike"}
ROUNDING_IN_EXPECTED = {"test_dft_inverse": 2e-7, "test_dft_inverse_opset19": 2e-7}


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def as_arrays(values):
    return [onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def flattened(values):
    """Arrays, with a sequence's length before its tensors, and -1 for an empty optional."""
    arrays = []
    for value in values:
        if isinstance(value, list):
            arrays += [np.array(len(value)), *map(np.asarray, value)]
        else:
            arrays.append(np.array(-1) if value is None else np.asarray(value))
    return arrays


def passes(case, backend):
    """Whether the case passes as it stands. A wrong answer raises."""
    is_drawn = any(node.op_type in DRAWN for node in case.model.graph.node)
    for inputs, outputs in case.data_sets:
        try:
            results = webnn.onnx_backend.run_model(case.model, as_arrays(inputs), backend=backend, threads=1)
        except webnn.NotSupportedError:
            return False
        results, expected = flattened(results), flattened(as_arrays(outputs))
        if is_drawn:
            assert [(each.dtype, each.shape) for each in results] == [(each.dtype, each.shape) for each in expected]
        else:
            Runner.assert_similar_outputs(expected, results, case.rtol, ROUNDING_IN_EXPECTED.get(case.name, case.atol))
    return not is_drawn and case.name not in ROUNDING_IN_EXPECTED


def assert_pinned_cases_pass(chosen, backend):
    """No case is answered wrongly, and none that is listed is refused."""
    refused, wrong = set(), {}
    for case in chosen:
        try:
            if not passes(case, backend):
                refused.add(case.name)
        except Exception as error:
            wrong[case.name] = error
    assert not wrong
    assert not refused & set(PASSING.read_text("utf-8").split())


def test_single_operators_on_the_reference():
    assert_pinned_cases_pass([case for case in cases() if "_expanded" not in case.name], "reference")


@pytest.mark.full
def test_every_case_on_the_cpu():
    assert_pinned_cases_pass(cases(), "cpu")


if __name__ == "__main__":
    PASSING.write_text("".join(sorted(f"{case.name}\n" for case in cases() if passes(case, "cpu"))), "utf-8")
