"""Decompositions against their references, on options and sizes that the conformance tests do not reach."""

import numpy as np
import pytest

import webnn
from webnn import backends, ops, passes, reference
from webnn.ir import Builder, DataType, TensorType, dims


class Trial:
    """Builds a graph whose inputs are random. With `named`, the chosen axes of each input get names."""

    def __init__(self, seed):
        self.random, self.feeds, self.builder = np.random.default_rng(seed), {}, Builder()
        self.named = seed % 2

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def integers(self, least, most, count=None):
        return self.random.integers(least, most + 1, count).tolist()

    def given(self, array, free=()):
        name = f"x{len(self.feeds)}"
        shape = [dims.named(f"{name}_{i}") if self.named and i in free else n for i, n in enumerate(array.shape)]
        self.feeds[name] = array
        return self.builder.input(name, TensorType(DataType.of(array.dtype), shape))

    def floats(self, *shape, free=()):
        return self.given(self.random.uniform(-1, 1, shape).astype(np.float32), free)

    def maybe(self, *shape):
        return self.floats(*shape) if self.pick(True, False) else None

    def check(self, results, backend="reference"):
        graph = self.builder.finish(results if isinstance(results, tuple) else [results])
        core = passes.decompose(graph, lambda node: False)
        assert not any(node.operator.decomposition for node in core.walk())
        actual = backends.create(backend, backends.Options()).compile(core).run(self.feeds)
        expected = reference.evaluate(graph, self.feeds)
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-5, strict=True)


def transposed_convolution(t):
    count, groups, channels_last = t.pick(1, 2, 2, 3), t.pick(1, 2), t.pick(True, False)
    shape = ops.join_layout(2, 2 * groups, t.integers(5, 6, count), channels_last)
    strides = t.integers(1, 4, count)
    return ops.transposed_convolution(
        t.floats(*shape, free=ops.split_layout(range(count + 2), channels_last)[2]),
        t.floats(2 * groups, 3, *t.integers(1, 4, count)),
        t.maybe(3 * groups),
        strides=strides,
        dilations=t.integers(1, 3, count),
        padding=[t.integers(0, 2 * stride, 2) for stride in strides],
        output_padding=t.integers(0, 3, count),
        groups=groups,
        channels_last=channels_last,
    )


def pool2d(t):
    return t.pick(ops.average_pool2d, ops.l2_pool2d, ops.max_pool2d)(
        t.floats(*t.integers(5, 8, 4), free=range(4)),
        **t.pick({}, *[{"window_dimensions": t.integers(1, 3, 2), "dilations": t.integers(1, 2, 2)}] * 3),
        padding=t.pick([0] * 4, t.integers(0, 3, 4)),
        strides=t.integers(1, 4, 2),
        layout=t.pick("nchw", "nhwc"),
        output_shape_rounding=t.pick("floor", "ceil"),
    )


def resample2d(t):
    scales = [t.pick(0.5, 0.7, 1, 2, 3.25) for _ in range(2)]
    x, axes = t.floats(*t.integers(2, 6, 4), free=range(4)), t.random.permutation(4)[:2].tolist()
    return ops.resample2d(x, mode=t.pick("nearest-neighbor", "linear"), scales=scales, axes=axes)


def normalization(t):
    shape, axes = t.integers(2, 4, 4), t.random.permutation(4)[: t.integers(0, 4)].tolist()
    x, sizes = t.floats(*shape, free=range(4)), [shape[axis] for axis in axes]
    return (
        ops.layer_normalization(x, scale=t.maybe(*sizes), bias=t.maybe(*sizes), axes=axes, epsilon=0.01),
        ops.rms_normalization(x, scale=t.maybe(*sizes), axes=axes),
        ops.instance_normalization(x, scale=t.maybe(shape[3]), layout="nhwc", epsilon=0.01),
        ops.log_softmax(x, t.integers(0, 3)),
    )


def arrangement(t):
    x = t.floats(t.integers(0, 3), 6, 4, free=range(3))
    return (
        ops.tile(x, t.integers(1, 3, 3)),
        ops.triangular(x, upper=t.pick(True, False), diagonal=t.integers(-7, 7)),
        *ops.split(x, t.pick(2, 3, [1, x.shape[1] - 1]), axis=1),
    )


def recurrent(t):
    layer, gates, functions, options = t.pick(
        (ops.rnn, 1, 1, {}),
        (ops.gru, 3, 2, {"reset_after": t.pick(True, False), "layout": t.pick("zrn", "rzn")}),
        (ops.lstm, 4, 3, {"coupled": t.pick(True, False), "peephole_after_update": t.pick(True, False)}),
    )
    steps, direction = t.pick(0, 1, 3, 11), t.pick("forward", "backward", "both")
    ways = 1 + (direction == "both")
    if layer is ops.lstm:
        options |= {"peephole_weight": t.maybe(ways, 9), "initial_cell_state": t.maybe(ways, 2, 3)}
    x = t.floats(steps, 2, 4, free=[0, 1])
    return layer(
        x,
        t.floats(ways, gates * 3, 4),
        t.floats(ways, gates * 3, 3),
        x.shape[0],
        3,
        bias=t.maybe(ways, gates * 3),
        recurrent_bias=t.maybe(ways, gates * 3),
        initial_hidden_state=t.maybe(ways, 2, 3),
        return_sequence=t.pick(True, False),
        direction=direction,
        activations=[t.pick("sigmoid", "tanh", ops.Activation.of("hard_sigmoid", alpha=0.4)) for _ in range(functions)],
        sequence_lengths=t.pick(None, t.given(np.int32(t.integers(0, steps, 2)))),
        clip=t.pick(None, 0.5),
        **options,
    )


@pytest.mark.parametrize("family", [transposed_convolution, pool2d, resample2d, normalization, arrangement, recurrent])
@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.full)])
def test_random_options(family, backend):
    for seed in range(40):
        trial = Trial(seed)
        with trial.builder:
            results = family(trial)
        trial.check(results, backend)


EXTREMES = np.float32([-np.inf, -1e30, -200, -1, -1e-30, 0, 1e-30, 1, 200, 1e30, np.inf, np.nan])


def test_activations_at_the_extremes():
    trial = Trial(0)
    functions = [ops.relu, ops.sign, ops.sigmoid, ops.hard_swish, ops.softplus, ops.softsign, ops.elu, ops.gelu]
    with trial.builder:
        x = trial.given(EXTREMES)
        results = (*(function(x) for function in functions), ops.gelu(x, approximate=True), ops.clamp(x, max_value=1))
    trial.check(results)


def test_reductions_of_every_pair_of_extremes():
    trial = Trial(0)
    with trial.builder:
        x = trial.given(np.stack(np.meshgrid(EXTREMES, EXTREMES)))
        results = ops.reduce_log_sum_exp(x, axes=[0]), ops.softmax(x, 0), ops.log_softmax(x, 0)
    trial.check(results)


def test_float16_sums_do_not_overflow_on_the_way():
    trial = Trial(0)
    with trial.builder:
        x = trial.given(np.full((4, 4), 4096, np.float16))
        results = ops.reduce_mean(x), ops.reduce_l2(x), ops.rms_normalization(x), ops.gemm(x, x, alpha=2**-12)
    trial.check(results)


def test_nearest_resampling_picks_the_right_element_on_a_long_axis():
    def resampled(backend):
        builder = webnn.MLGraphBuilder(context := webnn.create_context(backend))
        graph = builder.build({"y": builder.resample2d(builder.input("x", [1, 1, 1, 30011]), sizes=[1, 17989])})
        return context.compute(graph, {"x": np.arange(30011, dtype=np.float32).reshape(1, 1, 1, -1)})["y"]

    np.testing.assert_array_equal(resampled("cpu"), resampled("reference"))
