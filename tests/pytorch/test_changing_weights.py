"""No way of changing a module leaves its compiled form stale."""

import copy
import gc
import random
import weakref

import numpy as np
import pytest
import safetensors.torch
import torch
from support.pytorch import assert_same, by_compile
from torch import nn

import webnn
from webnn.pytorch import watching, weights

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)
        self.offset, self.scale = torch.randn(8), 2.0
        self.eval()

    def forward(self, x):
        return self.norm(self.linear(x)) * self.scale + self.offset


@pytest.fixture
def compilations(monkeypatch):
    made = []
    monkeypatch.setattr(weights, "Model", lambda *given: made.append(None) or webnn.Model(*given))
    return made


@pytest.fixture
def hashings(monkeypatch):
    hashed, digest = [], watching.array_digest
    monkeypatch.setattr(watching, "array_digest", lambda array: hashed.append(None) or digest(array))
    return hashed


def step_of_training(net):
    net.linear.weight.grad = torch.randn(8, 8)
    torch.optim.Adam([net.linear.weight], lr=0.1, fused=True).step()


CHANGES = {
    "load_state_dict": lambda net: net.load_state_dict(Net().state_dict()),
    "load_state_dict with assign": lambda net: net.load_state_dict(Net().state_dict(), assign=True),
    "in place": lambda net: net.linear.weight.mul_(2),
    "in place through data": lambda net: net.linear.weight.data.mul_(2),
    "one element through data": lambda net: net.linear.weight.data[3, 5].add_(1),
    "one element through NumPy": lambda net: np.add.at(net.linear.weight.detach().numpy(), (3, 5), 1),
    "one element through DLPack": lambda net: np.add.at(np.from_dlpack(net.linear.weight.detach()), (3, 5), 1),
    "new data": lambda net: setattr(net.linear.weight, "data", torch.randn(8, 8)),
    "transposed data": lambda net: setattr(net.linear.weight, "data", net.linear.weight.data.t()),
    "new parameter": lambda net: setattr(net.linear, "weight", nn.Parameter(torch.randn(8, 8))),
    "new layer": lambda net: setattr(net, "linear", nn.Sequential(nn.Linear(8, 3), nn.Linear(3, 8))),
    "buffer": lambda net: net.norm.running_mean.data.add_(1),
    "new buffer": lambda net: setattr(net.norm, "running_var", torch.rand(8) + 1),
    "plain tensor": lambda net: net.offset.add_(1),
    "number": lambda net: setattr(net, "scale", net.scale + 1),
    "optimiser": step_of_training,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows_in_the_next_call(route, change):
    net, x = Net(), torch.randn(4, 8)
    fast = route(net, x)
    before = fast(x)
    CHANGES[change](net)
    assert not torch.allclose(net(x), before)
    assert_same(fast(x), net(x))


def test_random_changes_and_two_models_of_one_module(route):
    net, x, chooser = Net(), torch.randn(4, 8), random.Random(0)
    models = route(net, x), webnn.load(net, example_inputs=x)
    for _ in range(40):
        if chooser.random() < 0.6:
            CHANGES[chooser.choice([name for name in CHANGES if "through" in name or "state" in name])](net)
        assert_same(chooser.choice(models)(x), net(x))


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("lend", [np.asarray, np.from_dlpack])
def test_an_array_that_is_kept(route, lend, is_early):
    net, x = Net(), torch.randn(4, 8)
    array = lend(net.linear.weight.detach()) if is_early else None
    fast = route(net, x)
    fast(x)
    array = array if is_early else lend(net.linear.weight.detach())
    for _ in range(2):
        fast(x)
        array[1, 2] += 1
        assert_same(fast(x), net(x))


def test_an_array_of_a_state_dict_that_is_kept(route):
    net, x = Net(), torch.randn(4, 8)
    kept, fast = net.state_dict(), route(net, x)
    fast(x)
    array = np.from_dlpack(kept["linear.weight"])
    for _ in range(2):
        fast(x)
        array[1, 2] += 1
        assert_same(fast(x), net(x))


def test_a_weight_that_lies_in_an_array(route):
    net, x, array = Net(), torch.randn(4, 8), np.eye(8, dtype=np.float32)
    net.linear.weight = nn.Parameter(torch.from_numpy(array))
    fast = route(net, x)
    fast(x)
    array[1, 2] = 5
    assert net.linear.weight[1, 2] == 5
    assert_same(fast(x), net(x))


def test_unchanged_weights_are_neither_read_nor_compiled_again(route, compilations, hashings, tmp_path):
    net, x = Net(), torch.randn(4, 8)
    safetensors.torch.save_file(net.linear.state_dict(), tmp_path / "weights")
    net.linear.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"), assign=True)
    fast, kept = route(net, x), net.norm.state_dict()
    fast(x)
    net.load_state_dict(copy.deepcopy(net.state_dict()))
    fast(x)
    hashings.clear()
    assert_same(fast(x), net(x))
    assert_same(fast(x), net(x))
    assert len(compilations) == 1 and not hashings and kept
    net.linear.weight.data[0, 0] = 9
    assert_same(fast(x), net(x))


def test_weights_that_keep_changing_become_inputs_until_they_rest(route, compilations):
    net, x = Net(), torch.randn(4, 8)
    fast = route(net, x)
    for _ in range(40):
        assert_same(fast(x), net(x))
        net.linear.weight.add_(0.01)
    assert len(compilations) == 3
    for _ in range(40):
        assert_same(fast(x), net(x))
    assert len(compilations) == 4
    net.linear.weight.add_(1)
    assert_same(fast(x), net(x))


def test_instances_that_share_a_graph(compilations):
    nets, x = [Net() for _ in range(3)], torch.randn(4, 8)
    models = [by_compile(net) for net in nets]
    for _ in range(3):
        for net, fast in zip(nets, models):
            assert_same(fast(x), net(x))
    assert len(compilations) == 3


def test_a_module_is_not_kept_alive():
    x = torch.randn(4, 8)
    for _ in range(4):  # The next one's weights may well get the same addresses.
        net = Net()
        assert_same(by_compile(net)(x), net(x))
        weight = weakref.ref(net.linear.weight)
        del net
        gc.collect()
    assert weight() is None


def test_tied_weights(route):
    net, ids = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 9, bias=False)), torch.tensor([[1, 5]])
    net[1].weight = net[0].weight
    fast = route(net, ids)
    fast(ids)
    net[0].weight.data[5] = 1
    assert_same(fast(ids), net(ids))
    net[1].weight = nn.Parameter(torch.randn(9, 8))
    assert_same(fast(ids), net(ids))


def test_training_and_evaluation(route):
    net, x = Net(), torch.randn(4, 8)
    twin, fast = copy.deepcopy(net), route(net, x)
    for is_training in False, True, True, False, True, False:
        net.train(is_training)
        assert_same(fast(x), twin.train(is_training)(x))
        assert_same(net.state_dict(), twin.state_dict())


def test_a_hook_or_a_new_data_type_after_loading():
    net, ids = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 3)), torch.tensor([1, 5])
    model = webnn.load(net, example_inputs=ids)
    hook = net[0].register_forward_hook(lambda module, inputs, output: output + 1)
    assert_same(model(ids), net(ids))
    hook.remove()
    assert_same(model(ids), net(ids))
    net.double()
    assert_same(model(ids), net(ids))


def test_an_exported_program():
    net, x = Net(), torch.randn(4, 8)
    exported = torch.export.export(net, (x,))
    model = webnn.load(exported)
    exported.state_dict["linear.weight"].data.mul_(2)
    assert_same(model(x), exported.module()(x))
    exported.state_dict["linear.bias"] = nn.Parameter(torch.randn(8))
    assert_same(model(x), exported.module()(x))


def test_a_watched_tensor_behaves_as_before():
    tensor = torch.arange(4.0)
    address = tensor.const_data_ptr()
    watching.Watch([tensor])
    assert tensor.add_(1).data_ptr() == address
    watching.Watch([tensor])
    assert tensor.resize_(100)[:4].tolist() == [1, 2, 3, 4]
    watching.Watch([tensor])
    assert tensor.share_memory_()[:4].tolist() == [1, 2, 3, 4]
