"""A mask that is made of positions, vectors and constants is computed where it is used."""

import numpy as np
import pytest
from support.rewriting import operator_names
from support.templates import compiled, every_instruction_set, graph_of, normal

from webnn import ops
from webnn.compiler.rewrites.masks import assign_whole
from webnn.ir import Constant, rewrite
from webnn.ir.types import boolean, float32
from webnn.reference import evaluate

LOWEST = float(np.finfo(np.float32).min)
TRIANGLE = Constant(np.tri(700, dtype=bool)[None, None])


def additive(is_seen, fill=LOWEST):
    return ops.select(is_seen, Constant.of(0, float32), Constant.of(fill, float32))


def positions(queries, keys):
    return ops.reshape(ops.iota(queries), [queries, 1]) + ops.dimensions([keys - queries], []), ops.iota(keys)


def triangular(queries, keys, padding):
    future = ops.triangular(ops.expand(Constant.of(LOWEST, float32), [queries, queries]), diagonal=1)
    return ops.concat([ops.expand(future.like(0), [queries, keys - queries]), future], 1) + additive(padding)


def compared(queries, keys, padding):
    here, there = positions(queries, keys)
    return additive((there <= here) & padding, -np.inf)


def windowed(queries, keys, padding):
    here, there = positions(queries, keys)
    return additive((there <= here) & (there > here - 9) & padding, -1e4)


def sliced(queries, keys, padding):
    return additive(ops.slice(TRIANGLE, [0, 0, keys - queries, 0], [1, 1, queries, keys]) & padding)


def unblinded(queries, keys, padding):
    mask = triangular(queries, keys, padding)
    return mask * ops.cast(ops.reduce_max(mask, axes=[3], keep_dimensions=True) > LOWEST, float32)


def padded(queries, keys, padding):
    return additive((ops.reshape(ops.iota(queries), [queries, 1]) >= 0) & padding)


def all_but_the_first(queries, keys, padding):
    return additive((ops.reshape(ops.iota(queries), [queries, 1]) > 0) & padding)


def two_layers(mask):
    def layers(new, past, padding):
        key = ops.concat([past, new], 2)
        entries = mask(new.shape[2], key.shape[2], ops.expand(padding, [2, 1, 1, key.shape[2]]))
        for _ in range(2):
            new = ops.softmax(new @ ops.transpose(key, permutation=[0, 1, 3, 2]) / 4 + entries, 3) @ key
        return new

    return graph_of(layers, new=[2, 2, "m", 8], past=[2, 2, "p", 8], padding=(boolean, [2, 1, 1, "n"]))


def feeds_for(queries, past):
    padding = np.ones((2, 1, 1, past + queries), bool)
    padding[0, ..., :2], padding[1, ..., -5:] = False, False
    return {"new": normal(2, 2, queries, 8), "past": normal(2, 2, past, 8, seed=1), "padding": padding}


def assert_right_and_not_stored(mask, **options):
    graph = two_layers(mask)
    executable = compiled(graph, threads=1, **options)
    for lengths in (1, 20), (3, 70), (9, 0), (70, 5), (33, 160):
        feeds = feeds_for(*lengths)
        tolerance = 2e-3 if mask is windowed else 1e-5  # A row with no key rounds its scores near -10,000.
        np.testing.assert_allclose(executable.run(feeds)["0"], evaluate(graph, feeds)["0"], atol=tolerance)
    workspace = executable.workspace()
    workspace.convert_and_dispatch(feeds_for(600, 0))
    assert max(len(block.memory) for block in workspace.survey()) < 600 * 600


def test_a_causal_mask_with_padding_is_not_stored():
    assert_right_and_not_stored(compared)


@pytest.mark.full
@every_instruction_set
@pytest.mark.parametrize("mask", [triangular, windowed, sliced, unblinded, padded, all_but_the_first])
def test_other_spellings_are_not_stored(mask, instruction_set):
    assert_right_and_not_stored(mask, instruction_set=instruction_set)


def scattered(columns):
    def assign(old, new):
        rows, count = old.shape
        places = ops.reshape(ops.iota(rows), [rows, 1]), columns(count)
        indices = ops.concat([ops.reshape(ops.expand(place, old.shape), [rows, count, 1]) for place in places], 2)
        return ops.scatter_nd(old, indices, new)

    return graph_of(assign, old=["n", "n"], new=["n", "n"])


@pytest.mark.parametrize(
    ("columns", "is_whole"),
    [
        (ops.iota, True),
        (lambda count: ops.reverse(ops.iota(count), axes=[0]), False),
        (lambda count: ops.reshape(ops.iota(count), [count, 1]), False),
    ],
)
def test_only_an_assignment_of_each_element_to_its_own_place_is_dropped(columns, is_whole):
    graph = scattered(columns)
    assert ("scatter_nd" not in operator_names(rewrite(graph, [assign_whole], "test"))) == is_whole
    feeds = {"old": normal(4, 4), "new": np.repeat(normal(4, 1, seed=1), 4, 1)}
    np.testing.assert_array_equal(compiled(graph).run(feeds)["0"], evaluate(graph, feeds)["0"])
