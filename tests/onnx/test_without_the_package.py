"""Most models are read without importing `onnx`, and just as it would read them."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, parser

from webnn.errors import InvalidModelError
from webnn.importers.onnx import attributes, protos
from webnn.importers.onnx.tensors import TensorReader
from webnn.ir import DataType

SCRIPT = """
import sys, webnn
print(webnn.load(sys.argv[1]).run({"x": [[1, 2]]})["y"].tolist(), {"onnx", "ml_dtypes"} & set(sys.modules))
if sys.argv[2:]:
    import onnx
    print(webnn.load(onnx.load(sys.argv[1])).run({"x": [[3, 4]]})["y"].tolist(), onnx.onnx_ml_pb2.IR_VERSION > 0)
"""


@pytest.fixture
def path(tmp_path):
    text = "m (float[1, 2] x) => (float[2, 1] y) <float c = {2}> { t = Transpose<perm = [1, 0]>(x) y = Mul(t, c) }"
    onnx.save(parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {text}'), path := tmp_path / "m.onnx")
    return path


def printed(*arguments, **settings):
    command, settings = [sys.executable, "-c", SCRIPT, *arguments], os.environ | {"WEBNN_CACHE": ""} | settings
    return subprocess.run(command, env=settings, capture_output=True, text=True, check=True).stdout.splitlines()


def test_a_cold_start_imports_neither_onnx_nor_ml_dtypes(path):
    assert printed(path) == ["[[2.0], [4.0]] set()"]


@pytest.mark.full
@pytest.mark.parametrize("implementation", ["upb", "python"])
def test_onnx_can_be_imported_afterwards(path, implementation):
    assert printed(path, "too", PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=implementation)[1] == "[[6.0], [8.0]] True"


def test_the_classes_are_those_of_onnx():
    assert all(getattr(protos, name) is getattr(onnx, name) for name in protos.__all__)


def test_the_usual_types_are_those_of_every_schema():
    for schema in onnx.defs.get_all_schemas_with_history():
        for name, attribute in schema.attributes.items() if not schema.domain else []:
            if attributes.USUAL_TYPES.get(name, attribute.type.name) != attribute.type.name:
                opsets = range(schema.since_version, onnx.defs.onnx_opset_version() + 1)
                last = max(n for n in opsets if onnx.defs.get_schema(schema.name, n).since_version == opsets[0])
                assert not attributes.has_usual_types(schema.name, last)


@pytest.mark.parametrize("value", [1, 0.5, "text", [1, 2], [0.5], ["a"], helper.make_tensor("t", 1, [], [1])])
def test_values_are_those_that_onnx_reads(value):
    attribute = helper.make_attribute("a", value)
    assert attributes.value_of(attribute, "a", "Mine", 1, "my.domain") == helper.get_attribute_value(attribute)


@pytest.mark.parametrize(("op_type", "opset", "name", "value"), [("Softmax", 13, "axis", 1.0), ("Cast", 5, "to", 1)])
def test_a_wrong_type_is_refused(op_type, opset, name, value):
    with pytest.raises(InvalidModelError, match="but must have"):
        attributes.value_of(helper.make_attribute(name, value), name, op_type, opset, "")


@pytest.mark.parametrize("dtype", [dtype for dtype in DataType if dtype.bits >= 8 or dtype is DataType.boolean])
@pytest.mark.parametrize("count", [0, 4])
def test_listed_numbers(dtype, count):
    array = np.array([-3, 0, 1, 100])[:count].astype(dtype.numpy)
    tensor = helper.make_tensor("t", helper.np_dtype_to_tensor_dtype(array.dtype), [count], array)
    assert not tensor.HasField("raw_data")
    np.testing.assert_array_equal(TensorReader(np.empty(0, np.uint8), None).read(tensor), array, strict=True)
