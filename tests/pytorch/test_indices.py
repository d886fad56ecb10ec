"""An index is an error exactly where it is one in eager mode."""

import pytest
import torch
import torch.nn.functional as F
from support.pytorch import Calling, assert_same, one_fallback

import webnn

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]

USES = {
    "embedding": lambda x, at: F.embedding(at, x),
    "embedding_bag": lambda x, at: F.embedding_bag(at[None], x),
    "index_select": lambda x, at: x.index_select(0, at.int()),
    "gather": lambda x, at: x[0].gather(0, at),
    "scatter": lambda x, at: x.scatter(0, at[:, None], x[:2, :1] * 2),
    "scatter of a number, in place": lambda x, at: x.clone().scatter_(0, at[:, None], 5.0),
    "scatter_add": lambda x, at: x.scatter_add(0, at[:, None], x[:2, :1]),
    "scatter_reduce": lambda x, at: x.scatter_reduce(0, at[:, None], x[:2, :1], "amax", include_self=False),
    "index_add": lambda x, at: x.index_add(0, at, x[:2], alpha=2),
    "index_copy": lambda x, at: x.index_copy(0, at, x[:2]),
    "one_hot": lambda x, at: F.one_hot(at, 3) * x[0],
    "cross_entropy": lambda x, at: F.cross_entropy(x[:2], at),
    "cross_entropy that ignores -1": lambda x, at: F.cross_entropy(x[:2], at, ignore_index=-1),
    "nll_loss of an image": lambda x, at: F.nll_loss(x[None, :, None, :2], at[None, None]),
    "max_unpool": lambda x, at: F.max_unpool2d(x[:2, None, :2], torch.stack([at, at % 2])[:, None], (1, 2)),
    "indexing": lambda x, at: x[at],
    "index_fill": lambda x, at: x.index_fill(0, at, 2.0),
    "take_along_dim": lambda x, at: x.take_along_dim(at[:, None].clamp(max=2), 0),
}
COUNTS = {
    "bincount": lambda x, at: torch.bincount(at, minlength=3) * x[0, 0],
    "repeat_interleave": lambda x, at: x[:2].repeat_interleave(at, 0),
}


def check(route, use):
    x = torch.randn(3, 3)
    fast = route(Calling(use), x, torch.tensor([2, 0]))
    for at in map(torch.tensor, [[2, 0], [1, -1], [-2, 2], [4, 1]]):
        try:
            expected = use(x, at)
        except (IndexError, RuntimeError):
            with pytest.raises(webnn.OperationError):
                fast(x, at)
        else:
            assert_same(fast(x, at), expected)


@pytest.mark.parametrize("name", USES)
def test_an_index(route, name):
    check(route, USES[name])


@pytest.mark.parametrize("name", COUNTS)
def test_a_count(name):
    check(lambda module, *inputs: webnn.load(module, example_inputs=inputs), COUNTS[name])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
def test_counting_narrow_integers(dtype):
    pixels = torch.tensor([2, 0, 2], dtype=dtype)
    assert_same(webnn.load(Calling(torch.bincount), example_inputs=pixels)(pixels), torch.bincount(pixels))


def test_a_list_of_labels_that_ends_early(route):
    x, labels = torch.randn(2, 4), torch.tensor([[3, 0, -1, 1], [2, -1, 0, 0]])
    with one_fallback("multilabel_margin_loss"):
        assert_same(route(Calling(F.multilabel_margin_loss), x, labels)(x, labels), F.multilabel_margin_loss(x, labels))
