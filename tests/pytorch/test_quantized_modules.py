"""A quantised model is called as the module was."""

import pickle

import onnxruntime
import pytest
import torch
from support.libraries import loaded
from support.pytorch import assert_same
from torch import nn

import webnn

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def forward(self, x, gain=2):
        y = self.linear(x) * gain
        return {"y": y, "more": (y + 1, None, x.shape[0])}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_takes_and_gives_what_the_module_does(dtype):
    net, x = Net().to(dtype), torch.randn(5, 64, dtype=dtype)
    model = webnn.load(net, example_inputs=(x, 3), dynamic_shapes={"x": {0: "rows"}})
    samples = [(x, 3), {"x": x * 2, "gain": 3}, {"x": x[:3].clone().requires_grad_()}]
    small = webnn.quantize(model, samples=samples)
    for each in small, pickle.loads(pickle.dumps(small)):
        assert_same(each(x[:4], gain=3), net(x[:4], 3), tolerance=0.05)
    with pytest.raises(TypeError, match="was loaded for 3"):
        small(x, 4)
    with torch.enable_grad(), pytest.raises(webnn.NotSupportedError, match="needs gradients"):
        small(x.clone().requires_grad_(), 3)
    with pytest.raises(TypeError, match=r'sample 1: input "x" is not finite'):
        webnn.quantize(model, samples=[(x, 3), (x / 0, 3)])


def test_one_from_an_exported_program_pickles():
    net, x = Net(), torch.randn(5, 64)
    small = webnn.quantize(webnn.load(torch.export.export(net, (x,), dynamic_shapes=({0: torch.export.Dim("n")},))))
    assert_same(pickle.loads(pickle.dumps(small))(x), net(x), tolerance=0.05)


def test_quantising_again_takes_the_same_samples():
    net, x = Net(), torch.randn(5, 64)
    small = webnn.quantize(webnn.load(net, example_inputs=x))
    with pytest.raises(webnn.NotSupportedError, match="is it quantised"):
        webnn.quantize(small, samples=[x])


def test_a_module_that_writes_to_its_buffers_is_refused():
    model = webnn.load(nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)), example_inputs=torch.randn(5, 64))
    with pytest.raises(webnn.NotSupportedError, match="writes to its buffers"):
        webnn.quantize(model)


class Forking(Net):
    def __init__(self, condition):
        super().__init__()
        self.condition = condition

    def forward(self, x):
        return -self.linear(x) if self.condition(x.shape[0]) else self.linear(x)


@pytest.mark.parametrize("condition", [lambda n: n > 8, lambda n: n % 3 == 0, lambda n: n // 2 != 2, lambda n: n < 2])
def test_sizes_for_which_the_module_takes_another_path_are_refused(condition):
    net = Forking(condition)
    model = webnn.load(net, example_inputs=torch.randn(4, 64), dynamic_shapes={"x": {0: "rows"}})
    small = webnn.quantize(model)
    for rows in 1, 5, 8, 9, 10:
        x = torch.randn(rows, 64)
        if condition(rows) == condition(4):
            assert_same(small(x), net(x), tolerance=0.05)
        else:
            with pytest.raises(TypeError, match=f"another path where rows is {rows}"):
                small(x)


def test_an_exported_file_refuses_them_too(tmp_path):
    net = Forking(lambda n: n > 8)
    model = webnn.load(net, example_inputs=torch.randn(4, 64), dynamic_shapes={"x": {0: "rows"}})
    webnn.export(model, path := tmp_path / "forking.onnx")
    loaded, session = webnn.load(path), onnxruntime.InferenceSession(path)
    for run in lambda feeds: list(loaded.run(feeds).values()), lambda feeds: session.run(None, feeds):
        x = torch.randn(8, 64)
        assert_same(torch.tensor(run({"x": x.numpy()})[0]), net(x))
        with pytest.raises(Exception, match="takes another path"):
            run({"x": torch.randn(9, 64).numpy()})


@pytest.mark.parametrize("prepare", [lambda model: model, webnn.quantize])
def test_a_library_refuses_them_too_and_takes_fixed_sizes(prepare, tmp_path):
    net, x = Forking(lambda n: n > 8), torch.randn(8, 64)
    model = prepare(webnn.load(net, example_inputs=x, dynamic_shapes={"x": {0: "rows"}}))
    free, fixed = loaded(model, tmp_path / "free"), loaded(model, tmp_path / "fixed", dimensions={"rows": 8})
    for library in free, fixed:
        assert_same(torch.tensor(library.run({"x": x.numpy()})["output"]), net(x), tolerance=0.05)
    assert fixed.inputs["x"].shape == (8, 64)
    with pytest.raises(TypeError, match="another path where rows is 9"):
        free.run({"x": torch.randn(9, 64).numpy()})
    with pytest.raises(TypeError, match="another path where rows is 9"):
        webnn.compile(model, tmp_path / "other", dimensions={"rows": 9})
    with pytest.raises(TypeError, match='no dimension named "batch"'):
        webnn.compile(model, tmp_path / "other", dimensions={"batch": 1})
