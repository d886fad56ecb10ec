import json

import numpy as np
import pytest
from support import browsers
from support.exported import on
from support.samples import floats
from support.single_nodes import Fed, single_node

import webnn
from webnn.api.limits import support_limits
from webnn.backends.javascript.writer import camel_case
from webnn.cli import main

AWKWARD = "</script><b>\"'`${alert(1)}@@title\\ \u2028 + -é"


def strided(context):
    builder = webnn.MLGraphBuilder(context)
    x, y = builder.input("x", ["batch", 1, "side", "side"]), builder.input("y", ["other", 1, 1, 1])
    pooled = builder.max_pool2d(x, window_dimensions=[3, 3], strides=[2, 2])
    return builder.build({"z": builder.triangular(builder.add(pooled, y))})


@on("node", "chromium")
def test_one_module_serves_every_size(context):
    graph, reference = strided(context), strided(webnn.create_context("reference"))
    for batch, other, side in (1, 3, 3), (2, 1, 8), (2, 2, 5):
        feeds = {"x": floats(batch, 1, side, side), "y": floats(other, 1, 1, 1)}
        np.testing.assert_array_equal(
            context.compute(graph, feeds)["z"], reference.context.compute(reference, feeds)["z"]
        )


@on("node")
@pytest.mark.parametrize(
    ("sizes", "problem"),
    [
        ({"batch": 2, "other": 3, "side": 5}, "the sizes . and . do not broadcast"),
        ({"batch": 2, "other": 2, "side": 2}, "the window spans 3 elements, but the padded input has only 2"),
        ({"batch": 2, "side": 5}, '"other" is undefined'),
        ({"batch": 0, "other": 1, "side": 5}, '"batch" is 0, but must be an integer from 1'),
        ({"batch": 1, "other": 1, "side": 5, "sied": 5}, 'there is no dimension "sied"'),
        ({"batch": 1, "other": 1, "side": 5}, 'input "x" must be a Float32Array of 25 elements'),
    ],
)
def test_the_module_checks_its_arguments(context, tmp_path, sizes, problem):
    webnn.export(strided(context), tmp_path / "checked.js")
    with pytest.raises(TypeError, match=problem):
        browsers.run_with_node(tmp_path / "checked.js", {"x": floats(3), "y": floats(1)}, sizes)


@on("node", "chromium")
def test_a_loop_repeats_its_calls_for_a_named_length(context):
    model, feeds = single_node("RNN", Fed(floats(5, 1, 3), named=1), floats(1, 4, 3), floats(1, 4, 4), hidden_size=4)
    expected = webnn.load(model, webnn.create_context("reference")).run(feeds)["y0"]
    np.testing.assert_allclose(webnn.load(model, context).run(feeds)["y0"], expected, atol=1e-5)


def awkward(context):
    builder = webnn.MLGraphBuilder(context)
    x, y = builder.input("__proto__", [AWKWARD]), builder.input(AWKWARD, [AWKWARD + "2"])
    return builder.build({AWKWARD + "3": builder.add(x, y, label=AWKWARD), "constructor": builder.neg(x)})


@on("node", "chromium")
def test_names_stay_text(context):
    results = context.compute(awkward(context), {"__proto__": [1, 2], AWKWARD: [3]})
    assert [result.tolist() for result in results.values()] == [[4, 5], [-1, -2]]


def test_a_file_name_stays_text(tmp_path):
    webnn.export(awkward(webnn.create_context("reference")), tmp_path / "a&b #1.js")
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".html", ".js", ".weights"]
    page = (tmp_path / "a&b #1.html").read_text("utf-8")
    assert "<title>a&amp;b #1</title>" in page and '"./a%26b%20%231.js"' in page
    assert "</script>" not in (tmp_path / "a&b #1.js").read_text("utf-8")


@pytest.mark.manual
def test_the_page_runs_the_model(browser, served):
    webnn.export(awkward(webnn.create_context("reference")), served / "a page.js")
    page = browser.page
    page.goto(f"{browser.origin}a%20page.html")
    page.get_by_role("spinbutton").first.fill("2")
    page.fill("#feeds", '{"__proto__": [5, 6]}')
    page.get_by_role("button", name="Run").click()
    page.get_by_text("Ran in").wait_for()
    assert "float32[2]\n  6, 7\nconstructor: float32[2]\n  -5, -6" in page.inner_text("#report")
    with page.expect_download() as download:
        page.click("#limits")
    assert json.loads(download.value.path().read_text("utf-8")) == browser.limits


def as_in_a_browser(limits):
    if not isinstance(limits, dict):
        return limits
    return {camel_case(key): as_in_a_browser(value) for key, value in limits.items()}


@pytest.fixture
def explain(tmp_path, capsys):
    model, _ = single_node("Gather", floats(4, 2, 2), Fed(np.int64([1])))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    def run(limits, backend="javascript"):
        (tmp_path / "limits.json").write_text(limits if isinstance(limits, str) else json.dumps(limits))
        arguments = ["--backend", backend, "--limits", str(tmp_path / "limits.json"), "--moved", "--json"]
        status = main(["explain", str(tmp_path / "model.onnx"), *arguments])
        out, err = capsys.readouterr()
        return err if status else [node["reason"] for node in json.loads(out)["nodes"]]

    return run


def test_explain_holds_each_call_against_the_limits(explain):
    limits = as_in_a_browser(support_limits())
    assert explain(limits) == []
    limits["gather"]["input"]["rankRange"]["max"] = 2
    limits["max"]["a"]["dataTypes"].remove("int64")
    limits["input"]["dataTypes"].remove("int64")
    del limits["where"]
    assert sorted(explain(limits)) == [
        "the browser has no where",
        "the browser takes a rank from 1 to 2 as gather's input, not 3",
        "the browser takes no int64 as a graph's input",
        "the browser takes no int64 as max's a",
    ]
    small = as_in_a_browser(support_limits()) | {"maxTensorByteLength": 32}
    assert explain(small) == ["gather's input has 64 bytes, and the browser takes 32"]


def test_explain_refuses_what_are_no_limits(explain):
    assert "is not JSON" in explain("{")
    for wrong in "[]", {"input": 3}:
        assert "opSupportLimits()" in explain(wrong)
    assert 'not to "cpu"' in explain({}, "cpu")
