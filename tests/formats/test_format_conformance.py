"""The web-platform tests, and whole networks, through XLA, Core ML and exported files."""

import warnings

import pytest
from support import networks, wpt
from support.exported import on
from support.pins import assert_pinned
from support.shared import needs_wpt

import webnn
from webnn.backends import javascript
from webnn.backends.coreml import COREML
from webnn.backends.pipeline import PlacedGraph

FILES = wpt.file_names()
PARTS = 6


def cases_of(part):
    """Several files make a test, so that graphs are full. The two cases of 36 million elements go only to XLA."""
    return [case for file in FILES[part::PARTS] for case in wpt.cases(file)]


def graph_of(case):
    return wpt.build(webnn.create_context("reference"), [case])[0].graph


@needs_wpt
@on("xla", "gpu")
@pytest.mark.parametrize("part", range(PARTS))
def test_every_case_passes_with_no_node_moved(context, part):
    wpt.check(context, cases_of(part))


@needs_wpt
@on("coreml", "node")
@pytest.mark.parametrize("part", range(PARTS))
def test_every_case_passes(context, part):
    with warnings.catch_warnings(action="ignore", category=webnn.FallbackWarning):
        wpt.check(context, [case for case in cases_of(part) if not case.is_large])


@needs_wpt
@pytest.mark.full
def test_core_ml_leaves_few_cases_to_the_cpu():
    moved = [case for case in wpt.all_cases() if PlacedGraph.of(graph_of(case), COREML).explanation.moved]
    print(f"{len(wpt.all_cases()) - len(moved)} cases run with no node moved")
    assert_pinned("coreml", moves=moved)


@needs_wpt
@on("iree")
@pytest.mark.parametrize("start", range(4))
def test_iree_passes_a_case_of_each_file(context, start):
    wpt.check(context, [cases[len(cases) // 3] for cases in map(wpt.cases, FILES[start::4])], together=16)


@needs_wpt
@on("chromium")
def test_chromium_passes_every_case_that_its_limits_allow(context, browser):
    allowed, refused = [], []
    for case in (case for case in wpt.all_cases() if not case.is_large):
        (refused if javascript.explain(graph_of(case), browser.limits).moved else allowed).append(case)
    wpt.check(context, allowed)
    for case in refused:
        with pytest.raises(TypeError, match="Failed to execute"):
            context.compute(*wpt.build(context, [case]))
    print(f"{len(allowed)} cases pass, and {len(refused)} are refused as foretold")


@on("xla", "coreml", "mlpackage", "node", "chromium", "gpu")
@pytest.mark.parametrize("name", networks.NETWORKS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_networks_give_right_outputs(context, name, request):
    make, feeds = networks.NETWORKS[name]
    pinned = request.node.callspec.params["context"] == "mlpackage"
    networks.assert_right(name, networks.run(make(context, pinned), feeds))


@pytest.mark.manual
@pytest.mark.parametrize("name", networks.NETWORKS)
def test_iree_runs_networks(iree, name):
    make, feeds = networks.NETWORKS[name]
    networks.assert_right(name, networks.run(make(iree), feeds))
