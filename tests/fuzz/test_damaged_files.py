import numpy as np
import pytest
from support import tflite_cases
from support.damaged_files import OUTCOMES, outcome
from support.onnx_text import parse
from support.tflite_writer import Op, Subgraph, Tensor, fed, write

import webnn
from webnn.importers import read_model


@pytest.mark.parametrize(
    ("seeds", "standard"), [(range(80), False), pytest.param(range(1500), True, marks=pytest.mark.full)]
)
def test_a_damaged_file_runs_or_gives_an_error(seeds, standard):
    outcomes = {outcome(seed, standard) for seed in seeds}
    assert {"refused", "ran"} <= outcomes <= set(OUTCOMES)


ONE_NODE = "g (float[2, 3, 4] x) => (float[] y) {{ y = {} }}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (parse(ONE_NODE.format("HardSigmoid <beta = [1.0]> (x)")).SerializeToString(), "beta has the type FLOATS"),
        (write(Subgraph([Op("MEAN", [fed(np.float32([1, 2])), [0.0]], [Tensor()])])), "axis 0.0 is not an integer"),
        (parse(ONE_NODE.format("EyeLike (x)")).SerializeToString(), r"float32\[2, 3, 4\], but must have rank 2"),
        (parse(ONE_NODE.format("Neg (x)")).SerializeToString().replace(b"Neg", b"N\xffg"), "not text"),
        (tflite_cases.CASES["ABS"].content[:60], "cut short"),
        (write(Subgraph([Op("MINIMUM", [fed(np.float32([1, 2]))], [Tensor()])])), "has 1 entries, but must have 2"),
    ],
    ids=["attribute", "axis", "rank", "name", "truncated", "operands"],
)
def test_the_error_names_the_cause(content, cause):
    with pytest.raises(webnn.OperationError, match=cause):
        read_model(content)
