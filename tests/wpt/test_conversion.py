"""scripts/convert_wpt.py, on a tiny checkout whose tests are written in the manner of the real ones."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.exported import needs_node

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "convert_wpt.py"

CONFORMANCE = """// META: variant=?cpu
const floats = (data, shape) => ({data, descriptor: {dataType: 'float32', shape}});
const graph = {
  inputs: {x: floats([-0, NaN, 3], [1, 3])},
  operators: [
    {name: 'transpose', arguments: [{input: 'x'}], outputs: 'tall'},
    {name: 'clamp', arguments: [{input: 'tall'}, {options: {minValue: -Infinity}}], outputs: 'y'},
  ],
  expectedOutputs: {y: floats([-0, NaN, 3], [3, 1])},
};
webnn_conformance_test([{name: 'two', graph}], null, (_, {tall}) => ({metricType: 'ULP', value: tall.shape[0]}));
"""

VALIDATION = """// META: variant=?cpu
promise_test(async () => {
  const builder = new MLGraphBuilder();
  const x = builder.input('x', {dataType: 'int8', shape: [4.5]});
  const y = builder.cast(x, 'int32');
  assert_equals(y.dataType, 'int32');
  assert_array_equals(y.shape, [4]);
  assert_throws_with_label(() => builder.exp(x, {label: 'odd'}), /\\[odd\\]/);
}, 'casts');
"""


@pytest.mark.full
@needs_node
def test_cases_keep_their_values_tolerances_and_expectations(tmp_path):
    for kind, source in {"conformance": CONFORMANCE, "validation": VALIDATION}.items():
        (folder := tmp_path / "webnn" / f"{kind}_tests").mkdir(parents=True)
        (folder / "sample.https.any.js").write_text(source, "utf-8")
    command = [sys.executable, SCRIPT, tmp_path, tmp_path / "out"]
    subprocess.run(command, check=True)

    (case,) = json.loads((tmp_path / "out/conformance/sample.json").read_text("utf-8"))
    assert [repr(float(number)) for number in case["inputs"]["x"]["data"]] == ["-0.0", "nan", "3.0"]
    assert case["tolerance"] == {"metric": "ULP", "value": 3}
    assert case["operators"][1]["arguments"] == [
        {"input": {"$operand": "tall"}},
        {"options": {"minValue": {"$float": "-Infinity"}}},
    ]

    (case,) = json.loads((tmp_path / "out/validation/sample.json").read_text("utf-8"))
    assert case["calls"][0]["arguments"][0] == {"input": {"$input": {"dataType": "int8", "shape": [4]}}}
    assert [call["expected"] for call in case["calls"]] == [
        {"outputs": [{"dataType": "int32", "shape": [4]}]},
        {"error": "TypeError", "messageContains": "[odd]"},
    ]

    again = subprocess.run(command, capture_output=True, text=True, check=False)
    assert again.returncode == 2 and "exists" in again.stderr
