"""Random graphs on XLA, on Core ML's interpreter and through JavaScript."""

import pytest
from support import fuzzing
from support.exported import on
from support.random_graphs import Case, random_case

from webnn.backends import javascript


@on("moving_xla", "coreml", "node")
@pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")
def test_random_graphs_match_the_reference(context, request):
    cases = {seed: random_case(seed) for seed in range(400, 440)}
    if request.node.callspec.params["context"] == "node":
        cases = {seed: case for seed, case in cases.items() if not javascript.explain(case.graph).moved}
    assert len(cases) > 20
    for seed, case in cases.items():
        assert not fuzzing.fault(Case(case.graph, case.runs[:1]), lambda graph, _: context._compile(graph).run), seed
