"""Guesses save steps, and change no bit of any logit."""

import numpy as np
import pytest
from support import language
from support.language import load, random_tokens, save_llama, written

from webnn.generation.decoder import Stream
from webnn.generation.guessing import Guesser
from webnn.generation.sampling import Sampler
from webnn.runtime import growing

SETTINGS = {
    "float32": {},
    "window": {"model_type": "mistral", "sliding_window": 5},
    "long rope": {
        "original_max_position_embeddings": 20,
        "rope_scaling": {"type": "longrope", "short_factor": [1] * 8, "long_factor": [5] * 8},
    },
}


def timed(tokens, *seconds):
    guesser = Guesser(tokens)
    for count, each in enumerate(seconds):
        guesser.note_step(count, each)
    return guesser


@pytest.mark.parametrize(
    "tokens, guesses",
    [
        ([1, 2, 3], []),
        ([1, 2, 3, 4, 9, 2, 5, 6, 1, 2], [3, 4]),
        ([1, 3, 4, 1, 5, 2_000_000, 1], [5, 2_000_000]),
        ([7, 7], [7, 7]),
    ],
)
def test_the_longest_match_counts_and_then_the_latest(tokens, guesses):
    assert timed(tokens, 1, 1, 1).guess(9) == guesses
    assert timed(tokens, 1, 1, 1).guess(1) == guesses[:1]


def test_it_guesses_only_as_many_as_pay():
    tokens = [1, 2, 3, 4, 5] * 2
    assert [len(timed(tokens, 1, *more).guess(2)) for more in [(1.1, 1.2), (1.1, 2.5), (2, 3)]] == [2, 1, 0]


def test_it_gives_up_on_matches_that_mislead():
    guesser, counts = timed(tokens := [0, 1, 0], 1, 1.05, 1.1), []
    for token in range(2, 40):
        counts.append(len(guesser.guess(2)))
        tokens += token, 0
    assert counts[0] > 0 == counts[-1]


@pytest.mark.parametrize("kind", ["Q4_0", *(pytest.param(kind, marks=pytest.mark.full) for kind in SETTINGS)])
def test_right_and_wrong_guesses_leave_every_logit_as_it_was(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(growing, "_SPARE_ROWS", 16)
    is_gguf = kind not in SETTINGS
    source = language.save_gguf(tmp_path / "x.gguf", format=kind) if is_gguf else save_llama(tmp_path, SETTINGS[kind])
    writer, text, numbers = load(source, "cpu"), random_tokens(128), np.random.default_rng(0)
    seen, runs, run = [], [], Stream.run

    def two_turns(guess):
        def choose(self, logits, banned):
            seen.append(logits.copy())
            return text[8 + len(seen)]

        monkeypatch.setattr(Guesser, "guess", guess)
        monkeypatch.setattr(Sampler, "choose", choose)
        seen.clear(), runs.clear(), writer.forget()
        written(writer, text[:9], 41)
        assert written(writer, text[:50], 78).cached_tokens == 49
        return np.array(seen), len(runs)

    def mostly_right(self, most):
        return [token + (numbers.random() < 0.3) for token in text[9 + len(seen) :][: min(most, 2)]]

    monkeypatch.setattr(Stream, "run", lambda *arguments: runs.append(1) or run(*arguments))
    (plain, plain_runs), (guessed, fewer_runs) = two_turns(lambda *_: []), two_turns(mostly_right)
    np.testing.assert_array_equal(guessed, plain)
    assert fewer_runs < 0.7 * plain_runs


@pytest.mark.full
def test_a_cache_that_another_answer_takes_meanwhile_is_cut_back_too(tmp_path, monkeypatch):
    writer, prompt = load(save_llama(tmp_path), "cpu"), random_tokens(9)
    expected = written(writer, prompt, 12).tokens

    def take_cache_and_guess(self, most):
        written(writer, [*prompt, *answer.tokens[:-1], 7], 1)
        return [1, 2]

    writer.forget()
    monkeypatch.setattr(Guesser, "guess", take_cache_and_guess)
    list(answer := writer.generate(prompt, min_tokens=12, max_tokens=12))
    assert answer.tokens == expected
