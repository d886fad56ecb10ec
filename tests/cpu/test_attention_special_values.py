"""NaN, infinities and huge values reach the same results in the kernels, the decomposition and the definition."""

import numpy as np
import pytest
from support.rewriting import operator_names
from support.templates import compiled, every_instruction_set, graph_of, normal

from webnn import ops
from webnn.passes import decompose, optimize
from webnn.reference import evaluate

LOWEST = float(np.finfo(np.float32).min)
SHAPES = {"q": [2, 2, "m", 5], "k": [2, 2, "n", 5], "v": [2, 2, "n", 19], "mask": [2, 1, "m", "n"]}
LENGTHS = [(1, 7), (3, 70), (9, 9), (37, 110)]


def spoiled_feeds(seed, queries, keys):
    rng = np.random.default_rng([seed, queries])
    sizes = {"m": queries, "n": keys}
    feeds = {
        name: normal(*(sizes.get(n, n) for n in shape), seed=seed + ord(name[0])) for name, shape in SHAPES.items()
    }
    mask = feeds["mask"]
    mask[rng.random(mask.shape) < 0.3] = rng.choice([-np.inf, LOWEST, -1e30])
    mask[rng.integers(2), 0, rng.integers(queries)] = rng.choice([-np.inf, LOWEST, -1e9])
    for name in rng.choice(list(feeds), 3):
        feeds[name].flat[rng.integers(feeds[name].size)] = rng.choice([np.nan, np.inf, -np.inf])
    return feeds


def assert_same_everywhere(graph, runs, **options):
    executable, optimized = compiled(graph, **options), optimize(graph)
    decomposed = decompose(optimized, lambda _: False)
    for feeds in runs:
        expected = evaluate(graph, feeds)["0"]
        for results in executable.run(feeds), evaluate(optimized, feeds), evaluate(decomposed, feeds):
            np.testing.assert_allclose(results["0"], expected, rtol=1e-4, atol=1e-5)


def spoiled_runs():
    return [spoiled_feeds(seed, *lengths) for seed in range(8) for lengths in LENGTHS]


def product(q, k):
    return q @ ops.transpose(k, permutation=[0, 1, 3, 2])


def hidden(scores, fill, period=3):
    return ops.select(ops.remainder(ops.iota(scores.shape[3]), ops.iota(1) + period) > 0, scores, scores.like(fill))


SCORES = {
    "unmasked": lambda scores, mask: scores,
    "added": lambda scores, mask: scores + mask,
    "selected": lambda scores, mask: ops.select(mask < -1, scores.like(-np.inf), scores),
    "selected, then added": lambda scores, mask: hidden(scores, -1e9) + mask,
    "added, then selected": lambda scores, mask: hidden(scores + mask, -np.inf),
    "selected twice": lambda scores, mask: ops.select(mask < -1, scores.like(LOWEST), hidden(scores, -4)),
}


@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize("name", SCORES)
def test_recognised_attention_equals_its_spelling(name, is_guarded):
    def spelled(q, k, v, mask):
        weights = ops.softmax(SCORES[name](product(q, k) * 0.5, mask), 3)
        return (ops.where(ops.is_nan(weights), weights.like(0), weights) if is_guarded else weights) @ v

    graph = graph_of(spelled, **SHAPES)
    assert "attention" in operator_names(optimize(graph))
    assert_same_everywhere(graph, [*spoiled_runs(), {**spoiled_feeds(0, 5, 1), **without_keys(5)}])


def without_keys(queries):
    return {"k": normal(2, 2, 0, 5), "v": normal(2, 2, 0, 19), "mask": normal(2, 1, queries, 0)}


@every_instruction_set
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"causal": True, "window": 4}], ids=str)
def test_the_operator(instruction_set, options):
    graph = graph_of(lambda q, k, v, mask: ops.attention(q, k, v, mask, **options), **SHAPES)
    assert_same_everywhere(graph, spoiled_runs(), instruction_set=instruction_set)


@pytest.mark.parametrize("queries", [1, 2, 40])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_value_reaches_only_the_queries_that_see_it(queries, special):
    shapes = {"q": [2, 4, queries, 8], "k": [2, 2, 40, 8], "v": [2, 2, 40, 8]}
    graph = graph_of(lambda q, k, v: ops.attention(q, k, v, causal=True, window=3), **shapes)
    feeds = {name: normal(*shape) for name, shape in shapes.items()}
    feeds["v"][1, 0, 35, 2] = special
    reached = np.zeros((2, 4, 40, 8), bool)
    reached[1, :2, 35:39, 2] = True
    np.testing.assert_array_equal(~np.isfinite(evaluate(graph, feeds)["0"]), reached[:, :, -queries:])
    assert_same_everywhere(graph, [feeds])


@pytest.mark.parametrize("queries", [1, 9])
def test_the_mean_of_huge_values_does_not_overflow(queries):
    graph = graph_of(lambda q, k, v, mask: ops.softmax(product(q, k), 3) @ v, **SHAPES)
    feeds = {"q": normal(2, 2, queries, 5) / 9, "k": normal(2, 2, 30, 5), "mask": normal(2, 1, queries, 30)}
    assert_same_everywhere(graph, [{**feeds, "v": np.full((2, 2, 30, 19), 3e38, np.float32)}])


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize(
    ("scores", "size"),
    [
        (lambda q, k: product(q * 0.25, k * 0.25), 1e19),
        (lambda q, k: product(q, k) / 16, 1e19),
        (lambda q, k: product(q * 1e-25, k * 1e-25), 1e25),
        (lambda q, k: product(q * 1e6, k * 1e6) * 1e-7, 1e-3),
    ],
)
def test_a_scale_stays_on_its_side_of_the_product(queries, scores, size):
    graph = graph_of(lambda q, k, v, mask: ops.softmax(scores(q, k), 3) @ v, **SHAPES)
    key = normal(2, 2, 4, 5)
    key[:, :, 1] = size
    feeds = {"q": np.full((2, 2, queries, 5), size, np.float32), "k": key * np.float32(min(size, 1))}
    assert_same_everywhere(graph, [{**feeds, "v": normal(2, 2, 4, 19), "mask": normal(2, 1, queries, 4)}])


def test_a_large_factor_of_the_keys_does_not_move_to_the_queries():
    graph = graph_of(lambda q, k, v, mask: ops.softmax(product(q, k * 1e6), 3) @ v, **SHAPES)
    feeds = {"q": np.full((2, 2, 1, 5), 1e35, np.float32), "k": normal(2, 2, 4, 5) * np.float32(1e-10)}
    assert_same_everywhere(graph, [{**feeds, "v": normal(2, 2, 4, 19), "mask": normal(2, 1, 1, 4)}])


@every_instruction_set
def test_a_denormal_weight_keeps_an_infinite_value(instruction_set):
    graph = graph_of(lambda q, k, v, mask: ops.softmax(product(q, k) + mask, 3) @ v, **SHAPES)
    executable = compiled(graph, instruction_set=instruction_set)
    for queries in 1, 9:
        mask, value = np.zeros((2, 1, queries, 2), np.float32), normal(2, 2, 2, 19)
        mask[..., 1], value[:, :, 1, 3] = -95, np.inf
        result = executable.run({"q": normal(2, 2, queries, 5) * 0, "k": normal(2, 2, 2, 5), "v": value, "mask": mask})
        np.testing.assert_array_equal(result["0"][..., 3], np.inf)
        np.testing.assert_array_equal(result["0"][:, :, 0, :3], value[:, :, 0, :3])


@pytest.mark.parametrize("rows", ["m", 1])
def test_keys_are_left_out_only_if_they_have_no_weight(rows):
    graph = graph_of(lambda q, k, v, mask: ops.softmax(product(q, k) + mask, 3) @ v, **{**SHAPES, "mask": [rows, "n"]})
    runs = []
    for fill in -1e4, LOWEST, -np.inf:
        for hidden_key in 0, 49:
            for name, special in [("k", 1), ("k", 1e5), ("k", 3e38), ("k", np.nan), ("v", np.inf), ("mask", np.nan)]:
                feeds = {"q": np.abs(normal(2, 2, 37, 5)) + 1, "k": normal(2, 2, 50, 5), "v": normal(2, 2, 50, 19)}
                feeds["mask"] = np.full((1 if rows == 1 else 37, 50), fill, np.float32)
                feeds["mask"][:, 7:30] = 0
                feeds[name][(-1, hidden_key) if name == "mask" else (1, 0, hidden_key)] = special
                runs.append(feeds)
        blind = runs[-2]["mask"].copy()
        blind[-1] = fill
        runs.append({**runs[-2], "q": runs[-2]["q"] * 0, "v": normal(2, 2, 50, 19), "mask": blind})
    assert_same_everywhere(graph, runs)
