import numpy as np
import pytest
from support.fuzzing import Isolated, on_cpu
from support.random_graphs import Case
from support.rewriting import tensor, trace

from webnn import ops
from webnn.ir import DataType


@pytest.mark.parametrize(
    ("source", "target"), [("float32", "bfloat16"), ("int32", "uint8"), ("int64", "int32"), ("float32", "float16")]
)
@pytest.mark.parametrize("length", [9, 17])
def test_a_last_vector_of_one_element_writes_only_that_element(source, target, length, monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")
    graph = trace(lambda x: ops.cast(x * x, DataType(target)), tensor(length, dtype=source))
    assert Isolated()(Case(graph, [{"x": np.arange(length).astype(source)}]), on_cpu) is None
