import numpy as np
import onnx.parser
import pytest

import webnn

MERGED = """
<ir_version: 10, opset_import: ["" : 21]>
decoder (float[batch, length] encoded, float[batch, length] cache, bool cached) => (float[batch, length] y) {
    y = If <
        then_branch = later () => (float[batch, length] sum) { sum = Add(encoded, cache) },
        else_branch = first () => (float[batch, length] same) { same = Neg(encoded) }
    > (cached)
}
"""


@pytest.mark.parametrize("dimensions", [{}, {"length": 3}])
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_an_input_needs_its_declared_size_only_in_the_branch_that_reads_it(backend, dimensions):
    model = webnn.load(onnx.parser.parse_model(MERGED), webnn.create_context(backend), dimensions=dimensions)

    def run(cache, cached):
        return model.run({"encoded": [[1, 2, 3]], "cache": cache, "cached": cached})["y"].tolist()

    assert run(np.zeros((1, 0), np.float32), False) == [[-1, -2, -3]]
    assert run([[10, 20, 30]], True) == [[11, 22, 33]]
    with pytest.raises(TypeError, match=r'axis 1 of "cache" must match axis 1 of "encoded", which has size 3, not 1'):
        run([[10]], True)


def test_inputs_of_different_branches_share_no_size():
    model = webnn.load(onnx.parser.parse_model(MERGED.replace("Add(encoded, cache)", "Add(cache, cache)")))
    empty = np.zeros((1, 0), np.float32)
    assert model.run({"encoded": [[1, 2]], "cache": empty, "cached": False})["y"].tolist() == [[-1, -2]]
    assert model.run({"encoded": empty, "cache": [[1, 2]], "cached": True})["y"].tolist() == [[2, 4]]
