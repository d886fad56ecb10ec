"""The two ways from a PyTorch module to webnn, and the comparison with eager PyTorch."""

import warnings
from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_flatten

import webnn


def by_compile(module, *inputs, context=None):
    return torch.compile(module, backend="webnn", options={"context": context} if context else None)


def by_load(module, *inputs, context=None):
    return webnn.load(module, context, example_inputs=inputs)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def assert_same(actual, expected, tolerance=1e-4):
    (ours, our_form), (theirs, their_form) = tree_flatten(actual), tree_flatten(expected)
    assert our_form == their_form
    for one, other in zip(ours, theirs):
        if isinstance(other, torch.Tensor):
            torch.testing.assert_close(one, other, atol=tolerance, rtol=tolerance, equal_nan=True)
        else:
            assert one == other


@contextmanager
def one_fallback(reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(each.message) for each in caught if each.category is webnn.FallbackWarning]
    assert len(messages) == 1 and reason in messages[0], messages
