import numpy as np
import pytest

import webnn
from webnn.generation.sampling import Sampler, Sampling


def probabilities(logits, sampling, seen):
    """By the definition, with the whole vocabulary sorted."""
    scores, penalty = logits.astype(np.float64), sampling.repetition_penalty
    scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    order = np.argsort(-scores, kind="stable")[: sampling.top_k or None]
    weights = np.exp((scores[order] - scores.max()) / sampling.temperature)
    before = (weights.cumsum() - weights) / weights.sum()
    result = np.zeros(len(logits))
    result[order] = weights * (before <= sampling.top_p) * (weights >= sampling.min_p)
    return result / result.sum()


@pytest.mark.parametrize(
    "size, spread, sampling",
    [
        (7, 1, Sampling(1.0)),
        (700, 4, Sampling(1.3, repetition_penalty=2.0)),
        (4500, 3, Sampling(2.0, top_k=5)),
        (4500, 3, Sampling(2.0, top_k=np.uint64(5))),
        (30, 1, Sampling(1.0, top_k=31)),
        (4500, 5, Sampling(0.7, top_p=0.8)),
        (300, 1, Sampling(1.0, top_p=0.3, repetition_penalty=0.5)),
        (4500, 3, Sampling(1.0, min_p=0.1)),
        (4500, 3, Sampling(1.5, top_k=20, top_p=0.7, min_p=0.2, repetition_penalty=1.3)),
    ],
)
def test_draws_follow_the_definition(size, spread, sampling):
    logits, seen = np.random.default_rng(size).standard_normal(size, np.float32) * spread, [0, 3, 5]
    drawn = [Sampler(sampling, seed, seen).choose(logits.copy()) for seed in range(600)]
    counts, expected = np.bincount(drawn, minlength=size), probabilities(logits, sampling, seen) * 600
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) < 4 * np.sqrt(expected) + 2).all()


def test_a_nucleus_may_reach_far_into_unlikely_tokens():
    logits = np.float32([8, *np.linspace(0, -0.1, 9000)])
    drawn = {Sampler(Sampling(1.0, top_p=0.5), seed, []).choose(logits.copy()) for seed in range(60)}
    assert 1000 < max(drawn) <= np.flatnonzero(probabilities(logits, Sampling(1.0, top_p=0.5), []))[-1]


@pytest.mark.parametrize(
    "sampling",
    [Sampling(0), Sampling(1e-30), Sampling(1e-5), Sampling(9, top_k=1), Sampling(9, top_p=0), Sampling(9, min_p=1)],
)
def test_extreme_settings_are_greedy(sampling):
    logits = np.float32([1, 9, 3, -3e38, -np.inf, 2.5])
    assert {Sampler(sampling, seed, []).choose(logits.copy(), banned=[1]) for seed in range(9)} == {2}


def test_the_penalty_covers_what_was_chosen():
    sampler = Sampler(Sampling(repetition_penalty=3), None, [0])
    assert [sampler.choose(np.float32([6, 5, 4, 1])) for _ in range(3)] == [1, 2, 0]


@pytest.mark.parametrize("logits", [[1, np.nan, 2], [np.inf, 0], [-np.inf, -np.inf]])
def test_logits_that_decide_nothing_are_an_error(logits):
    with pytest.raises(webnn.OperationError, match="weights may be damaged"):
        Sampler(Sampling(), None, []).choose(np.float32(logits))
