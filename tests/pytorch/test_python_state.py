"""A loaded model follows what a module holds in Python, or refuses the module."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.pytorch import Calling, assert_same, by_load, one_fallback
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import prune

import webnn
from webnn.pytorch import model as models

pytestmark = [
    pytest.mark.pytorch,
    pytest.mark.filterwarnings("error::webnn.FallbackWarning", "ignore:.*assigned during export"),
]

X = torch.linspace(-1, 2, 8).reshape(2, 4)


class Holding(nn.Module):
    def __init__(self, function, held):
        super().__init__()
        self.function, self.held = function, held

    def forward(self, x):
        return self.function(self, x)


class Adapted(nn.Module):
    """Keeps its books as the adapters of PEFT do."""

    def __init__(self):
        super().__init__()
        self.base, self.update = nn.Linear(4, 4), nn.Parameter(torch.randn(4, 4))
        self.scaling, self.merged = {"default": 2.0}, []

    def merge(self):
        self.base.weight.data += self.update * self.scaling["default"]
        self.merged.append("default")

    def forward(self, x):
        return self.base(x) if self.merged else self.base(x) + x @ self.update.T * self.scaling["default"]


def check_follows(module, *changes):
    model = by_load(module, X)
    for change in changes:
        change(module)
        assert_same(model(X), module(X))


def test_an_adapter_that_is_scaled_and_merged():
    check_follows(Adapted(), lambda module: module.scaling.update(default=0.5), Adapted.merge)


def test_a_configuration():
    module = Holding(lambda self, x: x * self.held.scales[0], SimpleNamespace(scales=[2]))
    check_follows(module, lambda module: module.held.scales.insert(0, 3), lambda m: setattr(m.held, "scales", [4]))


def test_tensors_and_arrays_that_are_read_as_numbers():
    module = Holding(lambda self, x: x * float(self.held[0]) + float(self.held[1]), [torch.tensor(2.0), np.ones(())])
    check_follows(module, lambda module: module.held[0].mul_(2), lambda module: module.held[1].fill(3))


def test_a_hook_that_is_added_later(route):
    module = nn.Sequential(nn.Linear(4, 4))
    (fast := route(module, X))(X)
    module[0].register_forward_hook(lambda layer, inputs, output: output + 1)
    assert_same(fast(X), module(X))


def test_a_layer_in_a_plain_list():
    module = Holding(lambda self, x: self.held[0](x), [nn.Linear(4, 4)])
    check_follows(module, lambda module: setattr(module.held[0], "bias", nn.Parameter(torch.ones(4))))


def test_layers_that_change_their_order_or_class():
    check_follows(
        nn.Sequential(nn.Softsign(), nn.Sigmoid()),
        lambda module: module._modules.update({"0": module._modules.pop("0")}),
        lambda module: setattr(module[0], "__class__", nn.Tanh),
    )


def count(self, x):
    self.held += 1
    return x * self.held


def accumulate(self, x):
    self.held = x if self.held is None else self.held + x
    return self.held * 2


def remember(self, x):
    self.held.append(x)
    return sum(self.held)


@pytest.mark.parametrize(
    "function, held, complaint",
    [
        (count, 0, "at every call"),
        (remember, [], "at every call"),
        (accumulate, None, "from one call to the next"),
        (lambda self, x: x + random.random(), None, "random numbers"),
        (lambda self, x: x + np.random.rand(), None, "random numbers"),
    ],
)
def test_state_in_python_is_refused(function, held, complaint):
    with pytest.raises(webnn.NotSupportedError, match=complaint):
        by_load(Holding(function, held), X)


@pytest.mark.parametrize("is_partial", [False, True])
def test_a_hook_that_collects_results_is_refused(is_partial):
    def collect(into, layer, inputs, output):
        into["first"] = output

    module, features = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), {}
    module[0].register_forward_hook(
        partial(collect, features) if is_partial else lambda *given: collect(features, *given)
    )
    with pytest.raises(webnn.NotSupportedError, match="has a hook"):
        by_load(module, X)


def test_a_cache_is_no_state():
    def cached(self, x):
        if self.held is None:
            self.held = x.new_ones(4).cumsum(0)
        return x + self.held

    for module in Holding(cached, None), prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5):
        assert_same(by_load(module, X)(X), module(X))


def test_loading_leaves_the_module_as_it_was():
    def cached(self, x):
        if not hasattr(self, "table"):
            self.table = torch.arange(4.0)
        return x + self.table * self.held[0]

    module = Holding(cached, shared := [2])
    model = by_load(module, X)
    assert module.held is shared and not hasattr(module, "table")
    shared[0] = 3
    assert_same([model(X), module(X)], [X + torch.arange(4.0) * 3] * 2)


@pytest.fixture
def traced(monkeypatch):
    made, capture = [], models.Capture
    monkeypatch.setattr(models, "Capture", lambda *given: made.append(None) or capture(*given))
    return made


def test_two_models_of_one_module_are_traced_once_each(traced):
    module = nn.Conv1d(2, 2, 1)
    for model in [by_load(module, X), by_load(module, X)] * 2:
        assert_same(model(X), module(X))
    assert len(traced) == 2


def test_threads_trace_a_changed_module_once(traced):
    module = nn.Linear(4, 4)
    model, expected = by_load(module, X), module(X)
    module.eval()
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(model, [X] * 8)), [expected] * 8)
    assert len(traced) == 2


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.round())
    backward = staticmethod(lambda context, gradient: -gradient)


def test_gradients_are_those_of_the_module(route):
    def function(x):
        with torch.no_grad():
            scale = x * 3
        return Reversed.apply(x) * scale

    fast, x = route(Calling(function), X), X.clone().requires_grad_()
    with torch.enable_grad(), one_fallback("gradients"):
        assert_same(torch.autograd.grad(fast(x).sum(), x), (-3 * X,))


def test_forward_mode_gradients(route):
    fast = route(nn.Tanh(), X)
    with forward_ad.dual_level(), one_fallback("gradients"):
        result = fast(forward_ad.make_dual(X, torch.ones_like(X)))
        assert_same(forward_ad.unpack_dual(result).tangent, 1 - X.tanh() ** 2)


def test_vmap():
    model, batch = by_load(nn.Tanh(), X), torch.randn(3, 2, 4)
    with one_fallback("vmap"):
        assert_same(torch.vmap(model)(batch), batch.tanh())
