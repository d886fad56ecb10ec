import numpy as np
import pytest
from support.onnx_text import floats, load

from webnn.errors import BadFeedError
from webnn.quantization.samples import Sample, checked_samples

GOOD = {"x": floats(2, 3), "y": floats(2, 3)}


@pytest.fixture(scope="module")
def model():
    return load("g (float[n, 3] x, float[n, 3] y) => (float[n, 3] z) { z = Add(x, y) }")


@pytest.fixture(scope="module")
def decoder():
    return load("""g (float[b, 1, n, 2] x, float[b, 1, p, 2] past_0) => (float[b, 1, t, 2] present_0) {
        present_0 = Concat<axis = 2>(past_0, x) }""")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({}, "it is empty, but must hold x, y"),
        (None, "it must be a dictionary"),
        (floats(2, 3), "it must be a dictionary"),
        ({"x": floats(2, 3)}, 'missing inputs; pass "y"'),
        (GOOD | {"w": 1}, 'there is no input named "w"'),
        ({"x": floats(0, 3), "y": floats(0, 3)}, 'input "x" is empty'),
        (GOOD | {"y": floats(2, 4)}, r'input "y" has the shape \[2, 4\]'),
        (GOOD | {"y": floats(3)}, r'input "y" has the shape \[3\]'),
        (GOOD | {"y": floats(5, 3)}, r'input "y" has the shape \[5, 3\]'),
        (GOOD | {"y": np.zeros((2, 3), np.int32)}, 'input "y" is int32'),
        (GOOD | {"y": [[0, 0, 0], [0, np.nan, 0]]}, r'input "y" is not finite: it holds nan at \[1, 1\]'),
        (GOOD | {"x": np.full((2, 3), -np.inf, np.float32)}, 'input "x" is not finite: it holds -inf'),
        (GOOD | {"x": [[1e60, 0, 0]] * 2}, 'input "x" is not finite'),
    ],
)
def test_a_bad_sample_is_named(model, bad, message):
    with pytest.raises(BadFeedError, match=f"^sample 1: {message}"):
        checked_samples(model, [GOOD, bad])


def test_a_sample_keeps_its_own_title(model):
    with pytest.raises(BadFeedError, match=r"^cat\.npz: missing inputs"):
        checked_samples(model, [Sample("cat.npz", {"x": floats(2, 3)})])


@pytest.mark.parametrize(
    ("samples", "message"),
    [([], "samples is empty"), (iter([]), "samples is empty"), (GOOD, "put it in a list"), ("folder", "not str")],
)
def test_samples_must_be_a_list_of_some(model, samples, message):
    with pytest.raises(TypeError, match=message):
        checked_samples(model, samples)


def test_a_loader_may_fill_the_same_arrays_again(model):
    def loader(array=np.zeros((1, 3), np.float32)):  # noqa: B008
        for number in range(3):
            array[:] = number
            yield {"x": array, "y": array}

    assert [sample["x"][0, 0] for sample in checked_samples(model, loader())] == [0, 1, 2]


@pytest.mark.parametrize("caches", [{}, {"past_0": floats(2, 1, 0, 2)}])
def test_a_decoder_starts_with_empty_caches(decoder, caches):
    (sample,) = checked_samples(decoder, [{"x": floats(2, 1, 4, 2), **caches}])
    assert sample["past_0"].shape == (2, 1, 0, 2)


def test_a_decoder_needs_new_positions(decoder):
    with pytest.raises(BadFeedError, match='sample 0: input "x" is empty'):
        checked_samples(decoder, [{"x": floats(2, 1, 0, 2), "past_0": floats(2, 1, 3, 2)}])
