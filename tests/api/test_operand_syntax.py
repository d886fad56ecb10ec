import random

import numpy as np
import pytest

import webnn

X = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
MATRIX = np.arange(12).reshape(4, 3)


def computed(context, function, shape=X.shape):
    builder = webnn.MLGraphBuilder(context)
    return context.compute(builder.build({"y": function(builder.input("x", shape))}), {"x": X})["y"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (1 + x) * x - 2 / x + (3 - x) / 4,
        lambda x: abs(-x) ** 2 + 0.5**x,
        lambda x: np.float64(2) * x + [1, 2, 3, 4],
        lambda x: MATRIX @ (x @ MATRIX),
        lambda x: x < 5,
        lambda x: x <= 5,
        lambda x: x > MATRIX.T * 2,
        lambda x: x >= x[::-1],
    ],
)
def test_arithmetic_matches_numpy(context, function):
    result, expected = computed(context, function), function(X)
    assert result.dtype == (np.uint8 if expected.dtype == bool else np.float32)
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_a_number_takes_the_operands_type_if_that_can_hold_it(builder):
    x = builder.input("x", [2], "uint8")
    assert (x + 2.0).operator.inputs[1].data_type == "uint8"
    for number in 0.5, -1, 256, "1", None:
        with pytest.raises(TypeError):
            x + number


def test_an_operand_has_no_value(builder):
    x = builder.input("x", [2])
    for use in bool, list, lambda x: 0 < x < 1:
        with pytest.raises(TypeError):
            use(x)


@pytest.mark.parametrize("shape", [X.shape, ("a", "b", "c")], ids=["fixed", "named"])
def test_slicing_matches_numpy(context, shape):
    choose = random.Random(0).choice
    bounds = [None, None, None, *range(-5, 6)]

    def item():
        return choose(
            [choose([-2, -1, 0, 1]), *[slice(choose(bounds), choose(bounds), choose([None, 2, 5, -1, -2]))] * 3]
        )

    for _ in range(150):
        key = [item() for _ in range(choose([0, 1, 2, 3]))]
        for extra in choose([[], [None], [...], [..., None]]):
            key.insert(choose(range(len(key) + 1)), extra)
        if (expected := X[*key]).size:
            np.testing.assert_array_equal(computed(context, lambda x, key=key: x[*key], shape), expected, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[..., : x.shape[0]],
        lambda x: x[..., -x.shape[0] :],
        lambda x: x[..., : -1 * x.shape[0]],
        lambda x: x[:, -x.shape[0]],
        lambda x: x[..., -(x.shape[0] // 3) :],
        lambda x: x / x.shape[0],
        lambda x: 3 * x.shape[0] - x,
        lambda x: x * (1 - x.shape[0]),
    ],
)
def test_a_named_dimension_serves_as_a_number(any_context, function):
    np.testing.assert_array_equal(computed(any_context, function, ["n", 3, 4]), function(X), strict=True)


@pytest.mark.parametrize(
    ("key", "error"),
    [(2, IndexError), (-3, IndexError), ((0, 0), IndexError), (slice(1, 1), TypeError), ([0], TypeError)],
)
def test_bad_subscripts(builder, key, error):
    with pytest.raises(error):
        builder.input("x", [2])[key]
