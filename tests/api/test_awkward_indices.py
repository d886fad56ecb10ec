import numpy as np
import pytest

import webnn

REACHED = {-1: 4, -5: 0, 5: 4, -6: 0, 2**31: 4, 2**32 + 2: 4, -(2**63): 0, 2**31 - 1: 4, -(2**31): 0, 2**32 - 1: 4}
DATA = np.float32([10, 11, 12, 13, 14])


@pytest.mark.parametrize("data_type", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("constant", [True, False], ids=["constant", "run-time"])
def test_indices_clamp_and_then_count_from_the_end(any_context, constant, data_type):
    limits = np.iinfo(data_type)
    table = {index: element for index, element in REACHED.items() if limits.min <= index <= limits.max}
    count, indices = len(table), np.array(list(table), data_type)
    rows = np.arange(count, dtype=data_type)

    builder, feeds = webnn.MLGraphBuilder(any_context), {"x": DATA}

    def given(name, array):
        if constant:
            return builder.constant(array)
        feeds[name] = array
        return builder.input(name, array.shape, data_type)

    x, vector, column = builder.input("x", [5]), given("vector", indices), given("column", indices[:, None])
    grid, marks = builder.expand(x, [count, 5]), builder.constant(np.full(count, -1, np.float32))
    outputs = {
        "gather": builder.gather(x, vector),
        "gather_elements": builder.gather_elements(x, vector),
        "gather_nd": builder.gather_nd(x, column),
        "scatter_elements": builder.scatter_elements(grid, column, marks[:, None], axis=1),
        "scatter_nd": builder.scatter_nd(grid, given("pairs", np.stack([rows, indices], 1)), marks),
    }
    results = any_context.compute(builder.build(outputs), feeds)

    reached = list(table.values())
    for name, result in results.items():
        expected = DATA[reached] if name.startswith("gather") else np.where(np.eye(5)[reached], -1, DATA)
        np.testing.assert_array_equal(result, expected, err_msg=name)
