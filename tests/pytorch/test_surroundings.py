"""A loaded model follows what a module's code reads outside the module, and leaves no fake tensors there."""

import copy
import logging
import sys
import weakref
from collections import Counter, OrderedDict, UserDict
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.pytorch import Calling, assert_same, by_load
from torch import nn

import webnn

pytestmark = [
    pytest.mark.pytorch,
    pytest.mark.filterwarnings("error::webnn.FallbackWarning", "ignore:.*assigned during export"),
]

X = torch.linspace(-1, 2, 8).reshape(2, 4)
HERE = sys.modules[__name__]
SCALE, CALLS, TABLES, LOG = 2, 0, {}, logging.getLogger(__name__)
LAYER = nn.Linear(4, 4)
settings = ModuleType("settings")
settings.shift = 1


@dataclass(slots=True)
class Options:
    rounds: int = 2


OPTIONS, EXTRAS = Options(), UserDict(bias=0)


def scaled(x):
    return sum([x * SCALE for _ in range(OPTIONS.rounds)]) + EXTRAS["bias"]


class Base(nn.Module):
    power = 2

    @property
    def offset(self):
        return settings.shift

    @staticmethod
    def squash(x):
        return F.softsign(x)


class Reading(Base):
    def __init__(self):
        super().__init__()
        self.activation = nn.Tanh()
        self.deep = SimpleNamespace(a=[{"b": SimpleNamespace(c=[[SimpleNamespace(gain=1.5)]])}])
        self.long, self.array = list(range(5000)), np.ones(100)

    @torch.no_grad()
    def forward(self, x):
        LOG.debug("called")
        gain = self.deep.a[0]["b"].c[0][0].gain * self.long[3] * float(self.array[70])
        return (self.squash(scaled(LAYER(x))) ** self.power + self.offset) * gain + self.activation(x)


CHANGES = {
    "a global variable": lambda module, patch: patch.setattr(HERE, "SCALE", 3),
    "a global function": lambda module, patch: patch.setattr(HERE, "scaled", torch.sin),
    "a global layer": lambda module, patch: patch.setitem(LAYER._parameters, "bias", nn.Parameter(torch.ones(4))),
    "a slot": lambda module, patch: patch.setattr(OPTIONS, "rounds", 3),
    "a mapping": lambda module, patch: patch.setitem(EXTRAS, "bias", 3),
    "another file's variable": lambda module, patch: patch.setattr(settings, "shift", 5),
    "a class's attribute": lambda module, patch: patch.setattr(Base, "power", 3),
    "a new override": lambda module, patch: patch.setattr(Reading, "squash", lambda self, x: x),
    "a layer of PyTorch": lambda module, patch: patch.setattr(nn.Tanh, "forward", lambda self, x: -x),
    "a function of PyTorch": lambda module, patch: patch.setattr(F, "softsign", torch.cos),
    "a deep attribute": lambda module, patch: patch.setattr(module.deep.a[0]["b"].c[0][0], "gain", 4.0),
    "a long list": lambda module, patch: module.long.reverse(),
    "a large array": lambda module, patch: module.array.fill(2),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to(name, monkeypatch):
    model = by_load(module := Reading(), X)
    assert_same(before := model(X), module(X))
    CHANGES[name](module, monkeypatch)
    assert not torch.allclose(before, module(X))
    assert_same(model(X), module(X))


def test_a_variable_of_an_outer_function():
    scale = 2
    model = by_load(Calling(lambda x: x * scale), X)
    scale = 3
    assert_same(model(X), X * 3)


def test_what_the_module_does_not_read_may_change(monkeypatch):
    model = by_load(Reading(), X)
    graph = model.graph
    monkeypatch.setattr(HERE, "CALLS", 7)
    monkeypatch.setattr(settings, "other", 1, raising=False)
    logging.getLogger("a new one").setLevel(logging.INFO)
    assert model.graph is graph


def counted(x):
    global CALLS
    CALLS += 1
    return x * CALLS


def with_table(x):
    return x + TABLES.setdefault("ramp", torch.arange(4.0))


@pytest.mark.parametrize("function, complaint", [(counted, "at every call"), (with_table, "stores a tensor outside")])
def test_global_state_is_refused_and_keeps_no_fake_tensor(function, complaint):
    with pytest.raises(webnn.NotSupportedError, match=complaint):
        by_load(Calling(function), X)
    assert not TABLES


class WarmingUp(nn.Module):
    is_warm = False

    def forward(self, x):
        was_warm, self.is_warm = self.is_warm, True
        return x * (2 if was_warm else 3)


def test_a_first_call_that_is_unlike_the_others():
    with pytest.raises(webnn.NotSupportedError, match="at its first call"):
        by_load(module := WarmingUp(), X)
    assert_same([module(X), by_load(module, X)(X)], [X * 3, X * 2])


class Scoring(nn.Module):
    def __init__(self):
        super().__init__()
        self.output = nn.Linear(4, 4)

    def forward(self, x):
        return {"scores": self.output(x)}


@pytest.mark.parametrize("name", ["output", "scores"])
def test_a_global_variable_that_only_shares_its_name_with_an_attribute_or_a_key(name, monkeypatch):
    monkeypatch.setattr(HERE, name, None, raising=False)
    model = by_load(Scoring(), X)
    graph = model.graph
    setattr(HERE, name, model(X))
    assert model.graph is graph


def test_a_global_variable_that_is_read_by_a_string(monkeypatch):
    model = by_load(module := Calling(lambda x: x * globals()["SCALE"]), X)
    monkeypatch.setattr(HERE, "SCALE", 3)
    assert_same(model(X), module(X))


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = settings

    def forward(self, x):
        return x + self.config.shift


def importing(x):
    from imported_settings import shift

    return x + shift


@pytest.mark.parametrize("module", [Configured(), Calling(importing)])
def test_a_file_of_settings_that_is_no_global_variable(module, monkeypatch):
    monkeypatch.setitem(sys.modules, "imported_settings", settings)
    model = by_load(module, X)
    monkeypatch.setattr(settings, "shift", 5)
    assert_same(model(X), X + 5)


def test_copying_a_module_does_not_change_its_class():
    module = type("Fresh", (Scoring,), {})()
    model = by_load(module, X)
    graph = model.graph
    copy.deepcopy(module), type(module).__annotations__  # Python keeps what it finds out in the class.
    assert model.graph is graph


@pytest.mark.parametrize("maxsize", [None, 8])
def test_a_cached_function_keeps_no_fake_tensor(maxsize):
    ramp = lru_cache(maxsize)(lambda length: [torch.arange(length)])
    model = by_load(module := Calling(lambda x: x + ramp(4)[0]), X)
    assert_same([model(X), module(X)], [X + torch.arange(4)] * 2)


@pytest.mark.parametrize("attributes", [{}, {"ramp": None}])
@pytest.mark.parametrize("is_class", [False, True])
def test_a_class_or_an_object_keeps_no_fake_tensor(attributes, is_class):
    holder = type("Holder", (), attributes) if is_class else SimpleNamespace(**attributes)

    def with_ramp(x):
        if getattr(holder, "ramp", None) is None:
            holder.ramp = torch.arange(4.0)
        return x + holder.ramp

    with pytest.raises(webnn.NotSupportedError, match="stores a tensor outside"):
        by_load(module := Calling(with_ramp), X)
    assert_same([module(X), by_load(module, X)(X)], [X + torch.arange(4)] * 2)


def test_a_counter_in_the_module_is_left_as_it_was():
    module = Calling(lambda x: module.counts.update(["calls"]) or x + 1)
    module.counts = Counter(calls=10, others=5)
    with pytest.raises(webnn.NotSupportedError, match="at every call"):
        by_load(module, X)
    assert module.counts == {"calls": 10, "others": 5}


def test_what_another_thread_writes_during_the_trace_stays_and_counts(monkeypatch):
    options, export = SimpleNamespace(scale=2), torch.export.export

    def export_and_write(*args, **kwargs):
        program, options.scale = export(*args, **kwargs), 5
        return program

    monkeypatch.setattr(torch.export, "export", export_and_write)
    assert_same(by_load(Calling(lambda x: x * options.scale), X)(X), X * 5)


@pytest.mark.parametrize("is_alive", [False, True])
def test_a_weak_proxy(is_alive):
    options = OrderedDict(shift=1)
    proxy = weakref.proxy(options if is_alive else OrderedDict())
    model = by_load(Calling(lambda x: x + (proxy["shift"] if is_alive else 1)), X)
    assert_same(model(X), X + 1)
