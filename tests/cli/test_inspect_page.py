import itertools
import json
import shutil
from html.parser import HTMLParser

import onnx
import onnx.parser
import pytest
from support.browsers import CHROMIUM_FLAGS

from webnn.cli import main

HOSTILE = '</script><!--<script><img src=x onerror="document.title=1">$style ] [ &lt;'
LAYER = """m (float[n, 2] x, int64[n] rows) => (float[n, 2] y, float[n, 2] x) <float[2, 2] w = {1, 2, 3, 4}> {
    [product] p = MatMul(x, w)  [rectify] r = Relu(p)  [skip] s = Add(r, x)  [pick] y = Gather(s, rows)
}"""


class Scripts(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        if self.tags[-1:] == ["script"] and data.strip():
            self.texts.append(data)


@pytest.fixture
def write_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, *arguments, last_name=None):
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
        model.graph.node[-1].name = last_name or model.graph.node[-1].name
        onnx.save(model, "m.onnx")
        assert main(["inspect", "m.onnx", *arguments, "--html"]) == 0
        return tmp_path / "m.html"

    return write


def data_in(path):
    data, _ = Scripts(path).texts
    return json.loads(data)


def assert_lanes_do_not_cross_nodes(rows):
    for number, row in enumerate(rows):
        for source in (operand["row"] for operand in row["operands"] if "row" in operand):
            assert source < number
            assert rows[source]["lane"] not in [between["lane"] for between in rows[source + 1 : number]]


def test_the_page_holds_the_graph_its_kernels_and_their_times(write_page):
    data = data_in(write_page(LAYER, "--shape", "x=3x2", last_name=HOSTILE))
    rows = {row["label"]: row for row in data["rows"]}
    assert rows.keys() == {"x", "rows", "product", "rectify", "skip", HOSTILE, "y"}
    assert (rows["skip"]["types"], rows["skip"]["sized"]) == (["float32[n, 2]"], ["float32[3, 2]"])
    assert [place["place"] for place in rows[HOSTILE]["places"]] == ["cpu"]
    fused = [[data["rows"][number]["label"] for number in kernel["nodes"]] for kernel in data["kernels"]]
    assert ["product", "rectify", "skip"] in fused and [HOSTILE] in fused
    # The check of indices into an empty tensor has nothing to do.
    assert all(kernel["launches"] == ("checking indices" not in kernel["name"]) for kernel in data["kernels"])
    assert_lanes_do_not_cross_nodes(data["rows"])


def test_a_model_that_fails_on_its_inputs_still_gets_a_page(write_page):
    data = data_in(write_page(LAYER, "--input", "rows=[5]"))
    assert "index 5" in dict(data["facts"])["Not timed"]
    assert data["kernels"] and not any(kernel["launches"] for kernel in data["kernels"])


def test_moved_nodes_carry_their_reason(write_page):
    text = "m (float[4] x) => (double[4] y) { [turn] n = Neg(x)  [widen] y = Cast<to = 11>(n) }"
    rows = data_in(write_page(text, "--backend", "directml"))["rows"]
    places = {row["label"]: place for row in rows for place in row["places"]}
    assert (places["turn"]["place"], places["turn"]["moved"]) == ("directml", False)
    assert places["widen"]["place"] == "cpu" and places["widen"]["moved"] and places["widen"]["reason"]


def test_a_branch_that_is_not_taken_costs_nothing(write_page):
    text = """m (float[4] x, bool c) => (float[4] y) {
        [shared] e = Exp(x)
        [choice] y = If(c) <then_branch = t () => (float[4] a) { [left] a = Sin(e) },
                            else_branch = f () => (float[4] b) { [right] b = Cos(e) }>
    }"""
    data = data_in(write_page(text))
    rows = {row["label"]: row for row in data["rows"]}
    assert len(rows["left"]["inside"]) == 1 and rows["left"]["inside"] != rows["right"]["inside"]
    ran = {
        data["rows"][number]["label"] for kernel in data["kernels"] if kernel["launches"] for number in kernel["nodes"]
    }
    assert ran & {"left", "right"} == {"left"}
    assert_lanes_do_not_cross_nodes(data["rows"])


def test_a_composite_names_the_nodes_that_it_replaced(write_page):
    text = """m (float[n, 4] x) => (float[n, 4] y) <float two = {2}, float small = {0.001}, int64[1] last = {-1}> {
        [square] a = Pow(x, two)  [mean] b = ReduceMean(a, last)  [guard] c = Add(b, small)
        [root] d = Sqrt(c)  [norm] y = Div(x, d)
    }"""
    _, norm, _ = data_in(write_page(text))["rows"]
    assert (norm["operator"], norm["replaces"]) == ("rms_normalization", ["square", "mean", "guard", "root"])


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_thousand_nodes_in_a_browser(write_page):
    from playwright.sync_api import sync_playwright

    operators = itertools.cycle(["MatMul(v{}, w)", "Tanh(v{})", "Add(v{}, v0)"])
    nodes = " ".join(f"[step{i}] v{i + 1} = {next(operators).format(i)}" for i in range(1001))
    text = f"m (float[4, 2] v0) => (float[4, 2] v1001) <float[2, 2] w = {{1, 2, 3, 4}}> {{ {nodes} }}"
    path, troubles = write_page(text, last_name=HOSTILE), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS).new_page()
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.goto(path.as_uri())
        assert "1,001 nodes" in page.inner_text("#summary")
        page.fill("#search", "tanh step99")
        assert page.inner_text("#found") == "1 of 3 found"
        page.press("#search", "Enter")
        assert page.inner_text(".chosen .name") == "step994"
        assert "Fused with:\n\nmatmul step993" in page.inner_text("#details")
        page.click("#rows .row >> text=onerror")
        assert HOSTILE in page.inner_text("#details")
        assert (page.title(), page.locator("img").count(), troubles) == ("m.onnx", 0, [])
