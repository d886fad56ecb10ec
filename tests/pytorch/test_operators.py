"""Operators that PyTorch's exporter would get wrong either give PyTorch's result, or stay in PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.pytorch import Calling, assert_same, by_load, one_fallback

import webnn

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]

EDGES = torch.tensor([0.0, -0.0, 1e-9, -3e-6, 0.1, -0.4, 1, -1, 2.5, 80, -200, math.inf, -math.inf, math.nan])
PAIRS = EDGES[:, None], EDGES
LARGE = torch.tensor([2**40 + 1, -(2**24) - 3, 7, -7])[:, None], torch.tensor([3, -2, 1])
GRID = torch.arange(60.0).reshape(3, 4, 5).index_fill(2, torch.tensor([4]), math.nan)
IMAGE = torch.rand(1, 2, 9, 13, generator=torch.Generator().manual_seed(0)) + 1


def with_changed_diagonal(x):
    x = x.clone()
    x.diagonal(-1, 2, 0).add_(100)
    return x


def products_without_addend(x):
    unread = torch.full([4, 4], math.nan)
    return unread.baddbmm(x, x.mT, beta=0, alpha=2), unread.addmm(x[0], x[1].mT, beta=0)


TRANSLATED = {
    "expm1, log1p and logsigmoid": (lambda x: (x.expm1(), x.log1p(), F.logsigmoid(x)), EDGES),
    "sign, angle and logit": (lambda x: (x.sign(), x.angle(), x.logit(0.2)), EDGES),
    "atan2, logaddexp and heaviside": (lambda x, y: (x.atan2(y), x.logaddexp(y), x.heaviside(y)), *PAIRS),
    "floats that are divided": (lambda x, y: (x // y, x % y, x.div(y, rounding_mode="floor"), 1 // y, y % 0.1), *PAIRS),
    "integers that are divided": (lambda x, y: [x.div(y, rounding_mode=way) for way in ("floor", "trunc")], *LARGE),
    "integers that are rounded": (lambda x: (x.floor(), x.round()), LARGE[0]),
    "a number before integers": (
        lambda x: [1.0 - x, 1 - x, 2.5**x, *(each(2.5, x) for each in (torch.add, torch.sub, torch.mul, torch.div))],
        LARGE[1],
    ),
    "a number before a mask": (lambda x: (torch.mul(2, x), torch.add(0.5, x, alpha=3)), EDGES > 0),
    "casts that wrap": (lambda x: (x.byte(), x.char()), torch.tensor([-1.5, 200, 300])),
    "float64 with numbers": (lambda x: (x * 0.1 + math.pi - 3.2, x > 0.1), torch.tensor([0.1, 0.6], dtype=float)),
    "diagonals": (lambda x: (x.diagonal(1, 1, 2) + 1, x.diagonal(9) + 1, with_changed_diagonal(x)), GRID),
    "an addend that is not read": (products_without_addend, GRID[..., :4]),
    "antialiasing": (
        lambda x: [F.interpolate(x, (4, 20), mode=way, antialias=True) for way in ("bilinear", "bicubic")],
        IMAGE,
    ),
}
LEFT_TO_PYTORCH = {
    "erfc": (torch.erfc, EDGES * 3),
    "hamming_window": (lambda x: x * torch.hamming_window(13), IMAGE),
    "logcumsumexp": (lambda x: x.logcumsumexp(0), EDGES[:-3]),
    "log10": (torch.log10, EDGES.double()),
    "masked_fill": (lambda x: x.masked_fill(x < 0, 0.1), EDGES.double()),
    "upsample_bicubic2d": (lambda x: F.interpolate(x, (5, 5), mode="bicubic"), (IMAGE * 100).byte()),
}


def check(function, *inputs):
    tolerance = 1e-13 if inputs[0].dtype is torch.float64 else 1e-5
    actual = by_load(Calling(function), *inputs)(*inputs)
    torch.testing.assert_close(actual, function(*inputs), atol=1e-37, rtol=tolerance, equal_nan=True)


@pytest.mark.parametrize("name", TRANSLATED)
def test_translated(name):
    check(*TRANSLATED[name])


@pytest.mark.parametrize("name", LEFT_TO_PYTORCH)
def test_left_to_pytorch(name):
    with one_fallback(name):
        check(*LEFT_TO_PYTORCH[name])


def test_the_weights_of_an_l1_loss(route):
    loss, inputs = Calling(lambda x, y, weight: F.l1_loss(x, y, weight=weight)), torch.rand(3, 4, 5).unbind()
    assert_same(route(loss, *inputs)(*inputs), loss(*inputs))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("factors", [(1.1, 1.1), (1.1, 2.0)])
def test_a_factor_that_leaves_a_size_as_it_was(mode, factors):
    with one_fallback("upsample"):
        check(lambda x: F.interpolate(x, scale_factor=factors, mode=mode), torch.randn(1, 2, 7, 9))


def test_such_a_factor_with_sizes_that_vary():
    module, x = Calling(lambda x: F.interpolate(x, scale_factor=1.1, mode="linear")), torch.randn(1, 2, 30)
    model = webnn.load(module, example_inputs=x, dynamic_shapes={"inputs_0": {2: "n"}})
    assert_same(model(x), module(x))
    with one_fallback("upsample"):
        assert_same(model(x[..., :9]), module(x[..., :9]))


@pytest.mark.parametrize("window", [torch.hann_window, torch.blackman_window])
def test_a_window_of_one_sample(window):
    with one_fallback("window"):
        check(lambda x: x * window(1), EDGES)
