"""The normal form and its proofs, against plain integer arithmetic."""

import itertools
import operator
import random

import pytest

from webnn.ir import dims

a, b, c = dims.named("a"), dims.named("b", 1), dims.named("c", 0, 5)
POINTS = [dict(zip("abc", point)) for point in itertools.product([0, 1, 2, 7, 12], [1, 2, 9], [0, 1, 5])]
STEPS = [(each, each) for each in (operator.add, operator.sub, operator.mul)]
STEPS += [(dims.minimum, min), (dims.maximum, max)]
DIVISIONS = [(operator.floordiv, operator.floordiv), (operator.mod, operator.mod)]
DIVISIONS += [(dims.ceildiv, lambda x, y: -(-x // y))]


def column(dim):
    return [dims.evaluate(dim, point) for point in POINTS]


def expression(rng, depth):
    """A dimension, and its value at each point, worked out without it."""
    if not depth:
        leaf = rng.choice([a, b, c, a, rng.randint(-4, 8)])
        return leaf, column(leaf)
    left, lefts = expression(rng, depth - 1)
    if rng.random() < 0.4:
        (symbolic, plain), right = rng.choice(DIVISIONS), rng.choice([2, 3, 4, 6, b, b + c])
        rights = column(right)
    else:
        (symbolic, plain), (right, rights) = rng.choice(STEPS), expression(rng, rng.randrange(depth))
    return symbolic(left, right), list(map(plain, lefts, rights))


@pytest.mark.parametrize("seed", range(10))
def test_values_intervals_and_proofs_hold_everywhere(seed):
    rng = random.Random(seed)
    found = [expression(rng, rng.randint(1, 4)) for _ in range(25)]
    for dim, values in found:
        assert column(dim) == values, dim
        assert dims.low(dim) <= min(values) <= max(values) <= dims.high(dim), dim
    for (x, xs), (y, ys) in itertools.permutations(found[:14], 2):
        assert not dims.at_most(x, y) or all(map(operator.le, xs, ys)), (x, y)
        assert not dims.differ(x, y) or all(map(operator.ne, xs, ys)), (x, y)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((a + b) * (a - b), a * a - b * b),
        (a - a, 0),
        (12 * a * b // (4 * b), 3 * a),
        ((4 * a + 3) // 4, a),
        (a // 2 // 3, a // 6),
        (a // 4 * 4 + a % 4, a),
        (dims.minimum(a, a + 1), a),
        (dims.maximum(a, dims.maximum(b, c)), dims.maximum(c, b, a)),
        (dims.broadcast(a, 1, a), a),
        (dims.broadcast(a, 3), 3),
    ],
)
def test_equal_dimensions_have_one_form(left, right):
    assert left == right
    assert hash(left) == hash(right)


def test_what_can_be_proven():
    assert dims.at_most(a // 2, a)
    assert dims.at_most(dims.minimum(a, b), b)
    assert dims.at_most(dims.counter(dims.counter_name("i"), a) + 1, a)
    assert dims.differ(a + b, a)
    assert not dims.differ(a, b)
    assert not dims.at_most(a, b)


def test_a_broadcast_is_the_size_that_is_not_one():
    both = dims.broadcast(a, c)
    assert [dims.evaluate(both, {"a": x, "c": y}) for x, y in [(1, 4), (4, 1), (0, 1), (1, 0)]] == [4, 4, 0, 0]


def test_an_unbound_dimension_has_no_value():
    with pytest.raises(TypeError, match="no truth value"):
        bool(a)
    with pytest.raises(KeyError, match="b"):
        dims.evaluate(a + b, {"a": 1})
