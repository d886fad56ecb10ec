"""An output of a convolution depends only on its own window, and what is exact in plain arithmetic stays exact."""

import numpy as np
import pytest
from support.templates import compiled, every_instruction_set, graph_of, has_wide_vectors, kernel_kinds, normal

from webnn import ops, reference
from webnn.ir import Constant

SPECIALS = [np.nan, np.inf, -np.inf, 1e9, -1e30]


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


def convolution(x, filter, bias=None, stride=1, dilation=1, padding=(1, 1), groups=1, extra=None):
    """Transposed, if `extra` gives the output's padding."""
    filter = Constant(filter) if isinstance(filter, np.ndarray) else filter
    count = filter.rank - 2
    options = {"strides": [stride] * count, "dilations": [dilation] * count, "padding": [padding] * count}
    bias = None if bias is None else Constant(bias)
    if extra is None:
        return ops.convolution(x, filter, bias, groups=groups, **options)
    return ops.transposed_convolution(x, filter, bias, groups=groups, output_padding=[extra] * count, **options)


class Layer:
    def __init__(self, shape, filter, before=ops.neg, at_run_time=False, compiler=None, **options):
        self.filter, self.before, self.options = filter, before, options
        self.feeds = {"w": filter} if at_run_time else {}
        inputs = {name: list(array.shape) for name, array in self.feeds.items()}
        self.graph = graph_of(lambda x, w=filter: convolution(before(x), w, **options), x=shape, **inputs)
        self.executable = compiled(self.graph, **(compiler or {}))
        self.kernels = kernel_kinds(self.executable)

    def run(self, x):
        (result,) = self.executable.run({"x": x, **self.feeds}).values()
        return result

    @np.errstate(all="ignore")
    def check(self, x, tolerance=1e-5):
        """Each output's error is measured against the terms of its own sum."""

        def in_float64(function, filter):
            graph = graph_of(
                lambda x: convolution(function(x), filter.astype(np.float64), **self.options),
                x=("float64", list(x.shape)),
            )
            return next(iter(reference.evaluate(graph, {"x": x.astype(np.float64)}).values()))

        expected = in_float64(self.before, self.filter)
        terms = in_float64(lambda x: ops.abs(self.before(x)), np.abs(self.filter))
        result, is_finite = self.run(x), np.isfinite(expected)
        np.testing.assert_array_equal(result[~is_finite], expected[~is_finite])
        assert (np.abs(result - expected) <= tolerance * terms)[is_finite].all()


def spoilt(shape, seed=0):
    """Images with a few special values, each in one channel of one pixel."""
    random = np.random.default_rng(seed)
    for special in SPECIALS:
        x = normal(*shape, seed=seed)
        x.flat[random.integers(x.size, size=2)] = special
        yield x


def uneven(shape):
    random, x = np.random.default_rng(1), normal(*shape)
    yield from spoilt(shape)
    for share in 0, 0.05, 0.5, 0.9:
        yield x * (random.random(shape[2:]) < share)
    yield x * (np.arange(shape[-1]) > 5)
    yield x * (10.0 ** random.integers(-6, 6, shape[2:])).astype(np.float32)
    yield x * np.float32(1e-25) * (random.random(shape[2:]) < 0.2)


@every_instruction_set
@pytest.mark.parametrize(
    ("shape", "features", "padding"),
    [([2, 35, 21, 18], 50, (1, 1)), ([5, 96, 2, 6], 96, (1, 1)), ([1, 32, 20, 27], 16, (3, 0))],
)
def test_winograd_takes_the_direct_method_for_uneven_patches(instruction_set, shape, features, padding):
    filter = normal(features, shape[1], 3, 3)
    layer = Layer(shape, filter, padding=padding, compiler={"instruction_set": instruction_set})
    assert "Winograd" in layer.kernels
    for x in uneven(shape):
        layer.check(x)


def test_winograd_with_named_sizes_is_the_same_on_any_number_of_threads():
    filter = normal(80, 32, 3, 3)
    layers = [Layer(["n", 32, "h", "w"], filter, compiler={"threads": threads}) for threads in (1, 3)]
    assert all("Winograd" in layer.kernels for layer in layers)
    for shape in [2, 32, 29, 23], [1, 32, 3, 5]:
        for x in uneven(shape):
            layers[0].check(x)
            np.testing.assert_array_equal(layers[0].run(x), layers[1].run(x))


def test_an_outlier_at_any_place_in_a_patch_stays_in_its_windows():
    layer = Layer([1, 32, 14, 15], normal(32, 32, 3, 3))
    assert "Winograd" in layer.kernels
    for y, x in np.ndindex(8, 8):
        image = normal(1, 32, 14, 15)
        image[0, y + x, 6 + y, 7 + x] = 1e5
        layer.check(image)


def test_even_patches_keep_to_winograd():
    layer, x = Layer([1, 32, 13, 14], normal(32, 32, 3, 3)), normal(1, 32, 13, 14)
    # Scaling by a power of two changes no rounding, but these squares overflow, so every patch is computed directly.
    direct = layer.run(x * np.float32(2**70)) / np.float32(2**70)
    assert (layer.run(x) != direct).any(axis=1).all()


def test_a_window_of_zeros_gives_exactly_the_bias():
    x, bias = normal(1, 32, 16, 16), normal(32)
    x[..., 5:8, 6:9] = 0
    layer = Layer([1, 32, 16, 16], normal(32, 32, 3, 3), bias=bias)
    assert "Winograd" in layer.kernels
    np.testing.assert_array_equal(layer.run(x)[0, :, 6, 7], bias)


def test_values_near_the_largest_float_do_not_overflow():
    layer = Layer([1, 32, 16, 16], normal(32, 32, 3, 3) / 1000)
    assert "Winograd" in layer.kernels
    layer.check(np.sign(normal(1, 32, 16, 16)) * np.float32(3e38))


def test_a_large_channel_with_small_weights_hides_no_outlier():
    filter, x = normal(32, 32, 3, 3), normal(1, 32, 16, 16)
    filter[:, 0] *= 1e-8
    x[:, 0] *= 1e8
    x[0, 1, 6, 6] = 1e7
    layer = Layer([1, 32, 16, 16], filter)
    assert "Winograd" in layer.kernels
    layer.check(x)


def with_feature(make):
    filter = normal(32, 32, 3, 3)
    filter[7] = make(filter[7])
    return filter


def with_dead_parts():
    filter = normal(32, 32, 3, 3)
    filter[3] = filter[:, 5] = 0
    filter[4] *= 1e-20
    return filter


CENTRE = np.pad([[1.0]], 1)
SCATTERED = np.random.default_rng(0).random((32, 3, 3))
FILTERS = {
    "integers": (with_feature(lambda w: np.round(w * 30000)), False),
    "few bits": (with_feature(lambda w: np.round(w * 100) / 256), False),
    "bfloat16": (with_feature(lambda w: (w.view(np.uint32) & 0xFFFF0000).view(np.float32)), True),
    "box": (with_feature(lambda w: 1 / 9), False),
    "gradient": (with_feature(lambda w: w - w[:, ::-1, ::-1] + CENTRE), False),
    "one strong tap": (with_feature(lambda w: w * (1 + 1e3 * CENTRE)), False),
    "one fairly strong tap": (with_feature(lambda w: w * (1 + 30 * CENTRE)), True),
    "one weak tap": (with_feature(lambda w: w * (1 - 0.99 * CENTRE)), False),
    "sparse": (with_feature(lambda w: w * ((SCATTERED < 0.5) | (CENTRE > 0))), False),
    "a few zeros": (with_feature(lambda w: w * (SCATTERED < 0.9)), True),
    "an ignored channel": (with_feature(lambda w: w * (np.arange(32) != 30)[:, None, None]), False),
    "dead parts": (with_dead_parts(), True),
    "huge": (with_feature(lambda w: w * 1e20), False),
    "infinite": (with_feature(lambda w: np.where(SCATTERED.max() == SCATTERED, np.inf, w)), False),
    "NaN": (with_feature(lambda w: np.where(SCATTERED.max() == SCATTERED, np.nan, w)), False),
    "zeros": (np.zeros((32, 32, 3, 3), np.float32), False),
}


@pytest.mark.parametrize("name", FILTERS)
def test_which_filters_take_winograd(name):
    filter, is_taken = FILTERS[name]
    layer = Layer([1, 32, 16, 16], filter)
    assert ("Winograd" in layer.kernels) == is_taken
    layer.check(normal(1, 32, 16, 16))


def test_counts_are_exact():
    random = np.random.default_rng(0)
    filter = random.integers(1, 9, (32, 32, 3, 3)).astype(np.float32)
    Layer([1, 32, 16, 16], filter).check(random.integers(1, 9, (1, 32, 16, 16)).astype(np.float32), tolerance=0)


@every_instruction_set
@pytest.mark.parametrize(
    ("groups", "channels", "features", "options"),
    [
        (16, 2, 2, {}),
        (8, 4, 4, {"stride": 2}),
        (6, 3, 2, {"dilation": 2}),
        (4, 8, 1, {}),
        (4, 2, 4, {"padding": (0, 3)}),
    ],
)
def test_narrow_groups_keep_to_themselves(instruction_set, groups, channels, features, options):
    shape, filter = [2, groups * channels, 6, 11], normal(groups * features, channels, 3, 3)
    layer = Layer(shape, filter, groups=groups, compiler={"instruction_set": instruction_set}, **options)
    assert "Depthwise" in layer.kernels
    for x in spoilt(shape):
        layer.check(x)


@pytest.mark.parametrize(
    ("channels", "taps", "kernel"), [(4, 63, "Depthwise"), (12, 64, "Depthwise"), (12, 65, "Product")]
)
def test_groups_with_many_terms_are_products(channels, taps, kernel):
    layer = Layer([1, 2 * channels, 70], normal(2, channels, taps), groups=2)
    assert kernel in layer.kernels
    layer.check(normal(1, 2 * channels, 70))


@every_instruction_set
@pytest.mark.parametrize(("filter_shape", "dilation"), [((1, 1, 300), 1), ((2, 14, 3, 3), 1), ((1, 3, 2, 7), 2)])
def test_few_features_keep_to_their_windows(instruction_set, filter_shape, dilation):
    shape = [2, filter_shape[1], *(2 * taps + 15 for taps in filter_shape[2:])]
    layer = Layer(shape, normal(*filter_shape), dilation=dilation, compiler={"instruction_set": instruction_set})
    assert ("Planar" if filter_shape[0] == 1 or has_wide_vectors(instruction_set) else "Product") in layer.kernels
    for x in spoilt(shape):
        layer.check(x)


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolutions_keep_to_their_windows(seed):
    random = np.random.default_rng(seed)
    count, groups, channels, stride, dilation = (int(random.integers(1, top)) for top in (3, 3, 4, 5, 4))
    window, features = random.integers(1, 6, count), random.choice([1, 3, 8, 17])
    padding = tuple(map(int, random.integers(0, 2 * stride + 1, 2)))
    filter = normal(groups * channels, features, *window)
    if seed % 6 == 0:
        filter.flat[-1] = np.inf
    shape = [2, groups * channels, *[7] * count]
    options = {"stride": stride, "dilation": dilation, "padding": padding, "extra": int(random.integers(stride))}
    declared = shape if seed % 2 else ["n", shape[1], *["h", "w"][:count]]
    layer = Layer(declared, filter, groups=groups, at_run_time=seed % 5 == 0, **options)
    for x in spoilt(shape, seed):
        layer.check(x)


@pytest.mark.parametrize("weight", [np.inf, np.nan, 2.0])
def test_zeros_are_skipped_only_before_finite_weights(weight):
    filter = normal(128, 64, 1, 1)
    filter[3, 5] = weight
    layer = Layer([1, 64, 5, 5], filter, before=ops.relu, padding=(0, 0))
    assert np.isfinite(weight) or "SparseProduct" not in layer.kernels
    for x in spoilt([1, 64, 5, 5]):
        layer.check(x)


@pytest.mark.parametrize("at_run_time", [False, True])
@pytest.mark.parametrize("before", [ops.neg, lambda x: x], ids=["template", "loop nest"])
def test_padding_times_an_infinite_weight_is_nan(before, at_run_time):
    filter = normal(4, 1, 3, 3)
    filter[1, 0, 0, 0] = np.inf
    layer = Layer([1, 4, 5, 6], filter, before=before, groups=4, at_run_time=at_run_time)
    assert np.isnan(layer.run(normal(1, 4, 5, 6))[0, 1, 0]).all()
    layer.check(normal(1, 4, 5, 6))


def test_a_streamed_product_keeps_to_its_windows():
    def block(x):
        expanded = convolution(x, normal(32, 20, 1, 1), padding=(0, 0))
        return convolution(expanded, normal(32, 2, 3, 3), groups=16)

    graph = graph_of(block, x=[2, 20, 9, 40])
    executable = compiled(graph)
    assert "Streamed" in kernel_kinds(executable)
    for x in spoilt([2, 20, 9, 40]):
        (result,), (expected,) = executable.run({"x": x}).values(), reference.evaluate(graph, {"x": x}).values()
        is_ordinary = np.abs(expected) < 1e3
        np.testing.assert_array_equal(np.isfinite(result), np.isfinite(expected))
        np.testing.assert_allclose(result[is_ordinary], expected[is_ordinary], atol=1e-4)
