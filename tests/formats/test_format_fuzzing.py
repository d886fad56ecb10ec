"""Random graphs on XLA, on Core ML's interpreter and through JavaScript."""

import numpy as np
import pytest
from support import fuzzing
from support.exported import on
from support.random_graphs import Case, random_case

from webnn import reference
from webnn.backends import javascript
from webnn.errors import OperationError


def gives_denormals(case):
    try:
        results = reference.evaluate(case.graph, case.runs[0]).values()
    except (TypeError, OperationError):
        return False
    floats = [result for result in results if result.dtype in (np.float32, np.float64)]
    return any(((result != 0) & (np.abs(result) < np.finfo(result.dtype).tiny)).any() for result in floats)


@on("moving_xla", "coreml", "node")
@pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")
def test_random_graphs_match_the_reference(context, request):
    cases = {seed: random_case(seed) for seed in range(400, 440)}
    engine = request.node.callspec.params["context"]
    if engine == "node":
        cases = {seed: case for seed, case in cases.items() if not javascript.explain(case.graph).moved}
    if engine == "moving_xla":  # XLA has no denormal numbers, as docs/limits.md says.
        cases = {seed: case for seed, case in cases.items() if not gives_denormals(case)}
    assert len(cases) > 20
    for seed, case in cases.items():
        assert not fuzzing.fault(Case(case.graph, case.runs[:1]), lambda graph, _: context._compile(graph).run), seed
