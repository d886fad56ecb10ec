"""What `load` makes of a module is a `Model` like any other; sizes that vary; and the cache."""

import asyncio
import pickle
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from support import processes
from support.pytorch import Calling, assert_same, one_fallback
from torch import nn
from torch.export import Dim

import webnn
from webnn.pytorch import weights

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
        self.eval()

    def forward(self, x, *, shift=None, doubled=False):
        hidden = self.layer(x if shift is None else x + shift)
        return {"hidden": hidden * 2 if doubled else hidden, "rows": hidden.reshape(-1, 32).mean(0)}


SHAPES = {"x": {0: "batch", 1: Dim("length", max=50)}}


@pytest.fixture(scope="module")
def net():
    return Net()


@pytest.fixture(scope="module")
def model(net):
    return webnn.load(net, example_inputs=(torch.randn(1, 5, 32),), dynamic_shapes=SHAPES)


@pytest.fixture
def compilations(monkeypatch):
    made = []
    monkeypatch.setattr(weights, "Model", lambda *given: made.append(None) or webnn.Model(*given))
    return made


def as_tensors(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def test_names_and_sizes(model):
    assert isinstance(model, webnn.Model)
    assert "(x: float32[batch, length, 32]) -> (hidden: float32[batch, length, 32], rows: float32[32])" in repr(model)
    assert model.output_shapes({"x": [3, 4, 32]}) == {"hidden": (3, 4, 32), "rows": (32,)}
    assert any(node.label.startswith("layer.linear1/") for node in model.graph.nodes)
    assert "cpu" in str(model.explain())


def test_run(net, model):
    x = torch.randn(3, 4, 32)
    assert_same(as_tensors(model.run({"x": x.numpy()})), net(x))
    assert_same(as_tensors(asyncio.run(model.run_async({"x": x}, timeout=60))), net(x))
    assert list(model.run({"x": x}, ["rows"])) == ["rows"]
    with pytest.raises(TypeError, match='no output named "row"'):
        model.run({"x": x}, ["row"])
    with pytest.raises(webnn.NotSupportedError, match="buffers"):
        model.new_state()


def test_loaded_sizes_compile_once(net, model, compilations):
    for shape in (1, 1), (2, 1), (1, 50), (7, 7), (32, 2):
        assert_same(model(x=(x := torch.randn(*shape, 32))), net(x))
    assert not compilations and len(model.executables) == 1


def test_compiled_sizes_compile_once(net, compilations):
    fast = torch.compile(net, backend="webnn", dynamic=True)
    for shape in (2, 3), (5, 50), (7, 7):
        assert_same(fast(x := torch.randn(*shape, 32)), net(x))
    assert len(compilations) == 1


@pytest.mark.parametrize("pool", [nn.MaxPool1d(3, 2, 1), nn.AdaptiveMaxPool1d(1), nn.AdaptiveMaxPool2d(1, True)])
def test_lengths_of_a_max_pool_compile_once(pool, compilations):
    fast = torch.compile(pool, backend="webnn", dynamic=True)
    model = webnn.load(pool, example_inputs=torch.randn(2, 3, 8), dynamic_shapes=({2: "length"},))
    for length in 8, 13:
        x = torch.randn(2, 3, length)
        x[0, 0, 4] = torch.nan
        assert_same((model(x), fast(x)), (pool(x), pool(x)))
    assert len(compilations) == 2


def test_a_size_for_which_a_guard_would_divide_by_zero():
    module, x = nn.AdaptiveAvgPool2d(7), torch.randn(1, 2, 14, 14)
    model = webnn.load(module, example_inputs=torch.ones(1, 2, 64, 64), dynamic_shapes=({2: "h", 3: "w"},))
    assert_same(model(x), module(x))


@pytest.mark.parametrize("kind, batch_first", [(nn.LSTM, True), (nn.GRU, False)])
def test_lengths_of_a_recurrent_layer_compile_once(kind, batch_first, compilations):
    module = kind(4, 6, num_layers=2, bidirectional=True, batch_first=batch_first).eval()
    fast = torch.compile(module, backend="webnn", dynamic=True)
    model = webnn.load(module, example_inputs=torch.randn(2, 3, 4), dynamic_shapes=({0: "a", 1: "b"},))
    for shape in (2, 3), (7, 5):
        x = torch.randn(*shape, 4)
        assert_same((model(x), fast(x)), (module(x), module(x)))
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "call, complaint",
    [
        (lambda model: model(torch.ones(1, 51, 32)), "must be at most 50"),
        (lambda model: model.run({"x": np.ones((1, 51, 32), np.float32)}), "must be at most 50"),
        (lambda model: model(torch.ones(1, 5, 31)), "axis 2 must have size 32"),
        (lambda model: model(torch.ones(5, 32)), "needs 3 axes"),
        (lambda model: model(torch.ones(1, 5, 32).double()), "is torch.float64"),
        (lambda model: model(np.ones((1, 5, 32))), "must be a tensor"),
        (lambda model: model(torch.ones(1, 5, 32), doubled=True), "those are x, and these are x, doubled"),
        (lambda model: model(), "missing a required argument"),
    ],
)
def test_inputs_that_do_not_fit(model, call, complaint):
    with pytest.raises(TypeError, match=complaint):
        call(model)


def test_a_trace_that_fails_names_the_input():
    with pytest.raises(webnn.NotSupportedError, match='only one size of axis 0 of "input"'):
        webnn.load(nn.RNN(4, 6), example_inputs=torch.ones(3, 2, 4), dynamic_shapes=({0: "length"},))
    model = webnn.load(nn.AvgPool1d(4), example_inputs=torch.ones(1, 16), dynamic_shapes=({1: "length"},))
    with pytest.raises(webnn.NotSupportedError, match=r"for input of the shape \[1, 2\]"):
        model(torch.ones(1, 2))


def test_keywords_and_constants(net):
    x, shift = torch.randn(1, 2, 32), torch.randn(32)
    model = webnn.load(net, example_inputs={"shift": shift, "doubled": True, "x": x})
    assert_same(model(x, doubled=True, shift=shift), net(x, shift=shift, doubled=True))
    with pytest.raises(TypeError, match='"doubled" is False, but the model was loaded for True'):
        model(x, shift=shift, doubled=False)


@pytest.mark.parametrize(
    "options, complaint",
    [
        ({"example_inputs": None}, "needs example_inputs"),
        ({"example_inputs": (np.ones(2),)}, "is a ndarray"),
        ({"dynamic_shapes": {"y": {0: "n"}}}, "the arguments are x"),
        ({"dynamic_shapes": {"x": {3: "n"}}}, "which has 3 axes"),
        ({"dynamic_shapes": ({0: 1.5},)}, "give a name"),
        ({"dimensions": {"n": 2}}, "no dimension named n"),
        ({"extra_outputs": ["layer"]}, "is for files"),
    ],
)
def test_options_that_do_not_fit(net, options, complaint):
    with pytest.raises(TypeError, match=complaint):
        webnn.load(net, **{"example_inputs": torch.ones(1, 2, 32), **options})


def test_pinned_dimensions():
    model = webnn.load(nn.ReLU(), example_inputs=torch.ones(2, 3), dynamic_shapes=[["m", "n"]], dimensions={"n": 5})
    assert model.output_shapes({"input": [4, 5]}) == {"output": (4, 5)}
    assert_same(model(torch.ones(4, 5)), torch.ones(4, 5))
    with pytest.raises(TypeError, match="must have size 5"):
        model(torch.ones(2, 3))


def test_a_branch_on_a_size(tmp_path):
    module = Calling(lambda x: x + 1 if x.shape[0] % 2 else x * 3)
    model = webnn.load(module, example_inputs=torch.ones(4), dynamic_shapes=[{0: "n"}])
    for size in 4, 5, 6, 1:
        assert_same(model(torch.ones(size)), module(torch.ones(size)))
    exported = torch.export.export(module, (torch.ones(4),), dynamic_shapes=[([Dim.AUTO],)])
    torch.export.save(exported, tmp_path / "program.pt2")
    for program in exported, torch.export.load(tmp_path / "program.pt2"):
        model = webnn.load(program)
        assert_same(model(torch.ones(6)), torch.full([6], 3.0))
        with pytest.raises(TypeError, match="not exported for inputs of the shapes"):
            model(torch.ones(5))


@pytest.mark.parametrize("function", [lambda x: x.squeeze(0) + 1, lambda x: x * 2 if x.shape[0] == 1 else x * 3])
@pytest.mark.parametrize("example", [1, 3])
def test_a_size_of_one_that_matters(function, example):
    model = webnn.load(Calling(function), example_inputs=torch.ones(example, 2), dynamic_shapes=[{0: "n"}])
    for x in torch.ones(1, 2), torch.ones(4, 2):
        assert_same(model(x), function(x))


def test_a_branch_on_data():
    with pytest.raises(webnn.NotSupportedError, match=r"torch\.compile"):
        webnn.load(Calling(lambda x: x + 1 if x.sum() > 0 else x), example_inputs=torch.ones(2))


@pytest.mark.parametrize("is_functional", [False, True])
def test_an_exported_program(is_functional):
    module, x = nn.BatchNorm1d(4), torch.randn(6, 4)
    exported = torch.export.export(nn.BatchNorm1d(4), (x,), dynamic_shapes=[{0: 2 * Dim("half", max=9)}])
    exported = exported.run_decompositions() if is_functional else exported
    model = webnn.load(exported)
    assert_same(model(x := torch.randn(8, 4)), module(x))
    assert_same(as_tensors(model.run({"input": x})), {"output": module(x)})
    assert_same(exported.state_dict["running_var"], module.running_var)
    assert_same(pickle.loads(pickle.dumps(model))(x), module(x))
    for rows in 7, 20:
        with pytest.raises(TypeError, match="not exported"):
            model(torch.ones(rows, 4))


def test_export_and_quantize_take_the_present_weights(tmp_path):
    net, x = Net(), torch.randn(2, 3, 32)
    model = webnn.load(net, example_inputs=x, dynamic_shapes=SHAPES)
    for _ in range(3):
        net.layer.linear1.weight.data.mul_(1.5)
        model(x)
    webnn.export(model, tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert_same(torch.from_numpy(session.run(["hidden"], {"x": x.numpy()})[0]), net(x)["hidden"])
    small = webnn.quantize(model, "int8", samples=[{"x": torch.randn(2, 9, 32)} for _ in range(4)])
    assert_same(as_tensors(small.run({"x": x})), net(x), tolerance=0.1)


def test_pickle_and_destroy(net, model):
    x = torch.randn(2, 3, 32)
    with pickle.loads(pickle.dumps(model)) as copy:
        assert_same(copy(x), net(x))
    for use in lambda: copy(x), lambda: copy.run({"x": x}), lambda: copy.graph:
        with pytest.raises(webnn.InvalidStateError):
            use()


def test_run_neither_changes_nor_returns_its_feeds():
    x = np.ones(2, np.float32)
    for function, expected in (lambda x: x.add_(1), [2, 2]), (lambda x: x, [1, 1]):
        result = webnn.load(Calling(function), example_inputs=torch.ones(2)).run({"inputs_0": x})["output"]
        assert result.tolist() == expected and x.tolist() == [1, 1] and not np.shares_memory(result, x)


def test_a_model_that_runs_partly_in_pytorch_has_no_graph(tmp_path):
    with one_fallback("call eval()"):
        model = webnn.load(nn.Sequential(nn.Linear(2, 9), nn.Dropout()), example_inputs=torch.ones(2))
    assert model.run({"input": [1, 2]})["output"].shape == model.outputs["output"].shape == (9,)
    for use in model.explain, lambda: webnn.export(model, tmp_path / "a.onnx"), lambda: webnn.quantize(model, "int8"):
        with pytest.raises(webnn.NotSupportedError, match=r"no single graph.*dropout"):
            use()


def run_both_routes(seed):
    torch.manual_seed(seed)
    net, x = Net(), torch.randn(2, 3, 32)
    with torch.no_grad():
        assert_same(webnn.load(net, example_inputs=x, dynamic_shapes=SHAPES)(x), net(x))
        assert_same(torch.compile(net, backend="webnn")(x), net(x))
    print("onnxscript" in sys.modules, "webnn.compiler.pipeline" in sys.modules)


def test_a_second_process_needs_neither_the_exporter_nor_the_compiler(tmp_path):
    imported = [processes.run(run_both_routes, seed, WEBNN_CACHE=tmp_path).split() for seed in (0, 0, 1)]
    assert imported == [["True", "True"], ["False", "False"], ["False", "True"]]


@pytest.mark.filterwarnings("ignore:.*assigned during export")
def test_state_in_a_plain_attribute():
    class Remembering(nn.Module):
        def __init__(self, reads):
            super().__init__()
            self.reads, self.last = reads, torch.zeros(2)

        def forward(self, x):
            self.last = x + self.last if self.reads else x + 1
            return self.last

    x = torch.ones(2)
    assert_same(webnn.load(Remembering(reads=False), example_inputs=x)(x), x + 1)
    with pytest.raises(webnn.NotSupportedError, match='keeps state in its attribute "last"'):
        webnn.load(Remembering(reads=True), example_inputs=x)
