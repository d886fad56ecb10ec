"""MiniLM and MobileNetV2, with inputs and the outputs that the `reference` back end gives for them."""

import functools

import numpy as np

import webnn

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
MINILM_SIZES = {"batch_size": 1, "sequence_length": 8}
MINILM_FEEDS = {
    "input_ids": np.int64([[101, 1996, 4937, 2938, 2091, 102, 0, 0]]),
    "attention_mask": np.int64([[1, 1, 1, 1, 1, 1, 0, 0]]),
    "token_type_ids": np.zeros((1, 8), np.int64),
}
MOBILENET_FEEDS = {"image": np.random.default_rng(0).standard_normal((1, 3, 96, 96), np.float32)}

# Expansion, channels, repeats and stride of each stage.
_STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


def minilm(context, pinned=True):
    return webnn.load(MINILM, context, dimensions=MINILM_SIZES if pinned else None)


def mobilenet(context, pinned=True):
    """The architecture with seeded weights, since exporting the trained ones takes PyTorch."""
    builder, rng = webnn.MLGraphBuilder(context), np.random.default_rng(1)

    def weights(*shape, scale):
        return builder.constant(rng.standard_normal(shape, np.float32) * np.float32(scale))

    def layer(x, channels, size=1, stride=1, groups=1, clipped=True):
        depth = x.shape[1] // groups
        filter = weights(channels, depth, size, size, scale=(depth * size * size) ** -0.5 * (1.3 if clipped else 1))
        window = {"strides": [stride] * 2, "padding": [size // 2] * 4, "groups": groups}
        y = builder.conv2d(x, filter, bias=weights(channels, scale=0.1), **window)
        return builder.clamp(y, min_value=0, max_value=6) if clipped else y

    x = layer(builder.input("image", [1 if pinned else "batch", 3, 96, 96]), 32, 3, 2)
    for expansion, channels, repeats, first_stride in _STAGES:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = layer(x, x.shape[1] * expansion) if expansion > 1 else x
            y = layer(layer(wide, wide.shape[1], 3, stride, wide.shape[1]), channels, clipped=False)
            x = x + y if x.shape == y.shape else y
    features = builder.reduce_mean(layer(x, 1280), axes=[2, 3])
    return builder.build({"logits": builder.gemm(features, weights(1000, 1280, scale=0.03), b_transpose=True)})


NETWORKS = {"minilm": (minilm, MINILM_FEEDS), "mobilenet": (mobilenet, MOBILENET_FEEDS)}


def run(compiled, feeds):
    return compiled.run(feeds) if isinstance(compiled, webnn.Model) else compiled.context.compute(compiled, feeds)


@functools.cache
def expected(name):
    make, feeds = NETWORKS[name]
    return run(make(webnn.create_context("reference")), feeds)


def assert_right(name, results, tolerance=1e-4):
    """`tolerance` is a share of each output's largest value."""
    for output, wanted in expected(name).items():
        np.testing.assert_allclose(results[output], wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
