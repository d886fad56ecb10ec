"""A loaded model follows what a module's code reads outside the module, and leaves that as it was."""

import logging
import sys
from collections import UserDict
from dataclasses import dataclass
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
def test_global_state_is_refused_and_left_as_it_was(function, complaint):
    with pytest.raises(webnn.NotSupportedError, match=complaint):
        by_load(Calling(function), X)
    assert CALLS == 0 and not TABLES


class WarmingUp(nn.Module):
    is_warm = False

    def forward(self, x):
        was_warm, self.is_warm = self.is_warm, True
        return x * (2 if was_warm else 3)


def test_a_first_call_that_is_unlike_the_others():
    with pytest.raises(webnn.NotSupportedError, match="at its first call"):
        by_load(module := WarmingUp(), X)
    assert_same([module(X), by_load(module, X)(X)], [X * 3, X * 2])
