"""Attention, rotary embedding and the fused normalisations, against ONNX Runtime."""

import numpy as np
import pytest
from support.samples import floats, levels
from support.single_nodes import Fed, assert_gives, assert_matches_onnx_runtime, run_onnx_runtime, single_node

pytestmark = pytest.mark.full


def fed(*shape, seed=0, named=None):
    return Fed(floats(*shape, seed=seed), len(shape) - 1 if named is None else named)


def caches(batch, heads, length, features):
    return [fed(batch, heads, length, features, seed=seed, named=4) for seed in (5, 6)]


@pytest.mark.parametrize(
    ("new", "past", "counts", "total"),
    [
        pytest.param(4, 0, [4, 4], 4, id="prompt"),
        pytest.param(1, 5, [6, 6], 6, id="token"),
        pytest.param(1, 5, [6, 3], 6, id="token after right padding"),
        pytest.param(3, 4, [7], 7, id="later prompt"),
        pytest.param(1, 9, [4, 2], 4, id="token in a buffer"),
        pytest.param(3, 9, [3], 3, id="prompt in a buffer"),
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "positions": True},
        {"local_window_size": 2, "softcap": 0.8, "scale": 0.4},
        {"bias": True, "smooth_softmax": 1},
        {"sinks": True},
    ],
    ids=str,
)
def test_group_query_attention(new, past, counts, total, options):
    batch, options = len(counts), dict(options)
    separate = fed(batch, new, 128), fed(batch, new, 64, seed=1), fed(batch, new, 64, seed=2)
    assert_matches_onnx_runtime(
        "com.microsoft.GroupQueryAttention",
        *((fed(batch, new, 256), None, None) if options.pop("packed", False) else separate),
        *caches(batch, 2, past, 32),
        Fed(np.int32(counts) - 1, 1),
        Fed(np.int32(total)),
        *(function(floats(12, 8)) if "do_rotary" in options else None for function in (np.cos, np.sin)),
        Fed(np.arange(batch * new).reshape(batch, new)[::-1] + 1) if options.pop("positions", False) else None,
        fed(batch, 1, new, total) if options.pop("bias", False) else None,
        floats(4) if options.pop("sinks", False) else None,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        **options,
    )


def test_group_query_attention_on_a_prompt_padded_on_the_right():
    inputs = fed(2, 4, 64), None, None, *caches(2, 1, 0, 16), Fed(np.int32([3, 1])), np.int32(4)
    assert_matches_onnx_runtime("com.microsoft.GroupQueryAttention", *inputs, outputs=3, num_heads=2, kv_num_heads=1)


@pytest.mark.parametrize("qk_output", [1, 2])
def test_group_query_attention_gives_its_scores(qk_output):
    inputs = fed(1, 3, 64), None, None, *caches(1, 1, 2, 16), np.int32([4]), np.int32(5)
    options = {"num_heads": 2, "kv_num_heads": 1, "qk_output": qk_output}
    assert_matches_onnx_runtime("com.microsoft.GroupQueryAttention", *inputs, outputs=4, **options)


MASKS = {
    "none": lambda keys: None,
    "ends": lambda keys: Fed(np.int32([keys, 2]), 1),
    "ends and starts": lambda keys: Fed(np.int32([keys, 3, 1, 0]), 1),
    "by key": lambda keys: Fed(np.int32([[1] * keys, [0, 1] + [1] * (keys - 3) + [0]]), 2),
    "by query and key": lambda keys: Fed(np.int32(floats(2, 3, keys) > -0.5) | np.eye(1, keys, dtype="int32"), 3),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("past", [0, 2])
def test_fused_attention(mask, past):
    inputs = fed(2, 3, 8), floats(8, 24) / 3, floats(24), MASKS[mask](3 + past), fed(2, 2, 2, past, 4) if past else None
    options = {"num_heads": 2, "unidirectional": int(past > 0), "outputs": 2 if past else 1}
    assert_matches_onnx_runtime("com.microsoft.Attention", *inputs, **options, tolerance=2e-4)


def test_fused_attention_with_a_bias_and_wider_values():
    inputs = fed(2, 3, 8), floats(8, 28) / 3, floats(28), None, None, fed(1, 2, 3, 3)
    assert_matches_onnx_runtime("com.microsoft.Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3)


@pytest.mark.parametrize("by_column", [(), (24,)])
def test_quantized_attention(by_column):
    products = Fed(levels("uint8", 2, 3, 8), 2), levels("uint8", 8, 24), floats(24)
    scales = np.float32(0.01), abs(floats(*by_column)) / 200
    inputs = *products, *scales, MASKS["ends"](3), np.uint8(120), levels("uint8", *by_column)
    assert_matches_onnx_runtime("com.microsoft.QAttention", *inputs, num_heads=2)


@pytest.mark.parametrize("mask", ["none", "ends", "by key", "by query and key"])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_cache(mask, causal):
    projections = [fed(2, 3, 8, seed=seed) for seed in range(3)]
    inputs = *projections, floats(24), MASKS[mask](5), fed(1, 2, 3, 5), *caches(2, 2, 2, 4)
    assert_matches_onnx_runtime(
        "com.microsoft.MultiHeadAttention", *inputs, outputs=3, num_heads=2, unidirectional=causal
    )


@pytest.mark.parametrize("memory", [caches(2, 2, 5, 4), [fed(2, 5, 8), fed(2, 5, 8, seed=1)]])
def test_cross_attention(memory):
    assert_matches_onnx_runtime("com.microsoft.MultiHeadAttention", fed(2, 3, 8), *memory, floats(24), num_heads=2)


@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
@pytest.mark.parametrize("positions", [np.int64([2]), np.int64([[0, 5, 1], [3, 3, 2]])])
@pytest.mark.parametrize("options", [{}, {"interleaved": 1}, {"rotary_embedding_dim": 4, "num_heads": 2}], ids=str)
def test_rotary_embedding(shape, positions, options):
    angles = floats(6, options.get("rotary_embedding_dim", 8) // 2)
    inputs = fed(*shape), Fed(positions), np.cos(angles), np.sin(angles)
    assert_matches_onnx_runtime("com.microsoft.RotaryEmbedding", *inputs, **options)


@pytest.mark.parametrize("mask", [None, fed(3, 7), Fed(floats(2, 1, 3, 7) > -1, 4)])
def test_standard_attention_with_named_sizes(mask):
    inputs = fed(2, 3, 16), fed(2, 3, 8), fed(2, 3, 8, seed=1), mask, *caches(2, 2, 4, 4)
    assert_matches_onnx_runtime("Attention", *inputs, outputs=3, version=24, q_num_heads=4, kv_num_heads=2, is_causal=1)


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
def test_skip_normalizations(skip):
    inputs = fed(2, 3, 8), fed(*skip, seed=1), floats(8), floats(8, seed=1)
    outputs = [True, False, False, True]
    assert_matches_onnx_runtime("com.microsoft.SkipLayerNormalization", *inputs, floats(8, seed=2), outputs=outputs)
    assert_matches_onnx_runtime("com.microsoft.SkipSimplifiedLayerNormalization", *inputs, outputs=outputs, epsilon=0.1)


@pytest.mark.parametrize("scale", [(8,), (3, 8)])
def test_simplified_layer_normalization(scale):
    assert_matches_onnx_runtime(
        "SimplifiedLayerNormalization", fed(2, 3, 8), floats(*scale), axis=-len(scale), outputs=2
    )


@pytest.mark.parametrize("complete", [False, True])
def test_embed_layer_normalization(complete):
    ids, flags = Fed(np.int32([[1, 4, 0], [2, 2, 3]]), 2), Fed(np.int32([[1, 1, 1], [1, 0, 0]]), 2)
    segments, segment_table, mask, positions = (flags, floats(2, 8), flags, ids) if complete else [None] * 4
    inputs = ids, segments, floats(5, 8), floats(6, 8), segment_table, floats(8), floats(8, seed=1), mask, positions
    assert_matches_onnx_runtime("com.microsoft.EmbedLayerNormalization", *inputs, outputs=3)


@pytest.mark.parametrize(
    ("op_type", "biases"), [("Gelu", 0), ("FastGelu", 0), ("FastGelu", 1), ("BiasGelu", 1), ("QuickGelu", 0)]
)
def test_gelus(op_type, biases):
    assert_matches_onnx_runtime(f"com.microsoft.{op_type}", fed(2, 3, 8), *[floats(8)] * biases)


@pytest.mark.parametrize(
    "flags", [{}, {"transA": 1, "transB": 1}, {"transBatchA": 1, "transBatchB": 1}, {"transBatchB": 1, "transB": 1}]
)
def test_fused_matmul(flags):
    assert_matches_onnx_runtime(
        "com.microsoft.FusedMatMul", fed(3, 3, 3, 3), floats(3, 3, 3, 3, seed=1), alpha=0.5, **flags
    )


@pytest.mark.parametrize(
    ("activation", "parameters"), [("Relu", []), ("LeakyRelu", [0.3]), ("HardSigmoid", [0.3, 0.4])]
)
def test_fused_activations(activation, parameters):
    inputs = fed(1, 2, 4, 4), floats(3, 2, 3, 3), floats(3), fed(1, 3, 4, 4)
    options = {"activation": activation, "pads": [1] * 4} | ({"activation_params": parameters} if parameters else {})
    assert_matches_onnx_runtime("com.microsoft.FusedConv", *inputs, **options)
    options = {"activation": activation, **dict(zip(["activation_alpha", "activation_beta"], parameters))}
    assert_matches_onnx_runtime("com.microsoft.FusedGemm", fed(2, 4), floats(3, 4), floats(3), transB=1, **options)


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_projections_mean_what_separate_ones_do(packed):
    separate = [floats(2, 3, 8, seed=seed) for seed in range(3)]
    expected = run_onnx_runtime(*single_node("com.microsoft.MultiHeadAttention", *map(Fed, separate), num_heads=2))
    stacked = np.stack([part.reshape(2, 3, 2, 4) for part in separate[-packed:]], 3)
    inputs = map(Fed, [*separate[:-packed], stacked])
    assert_gives(*single_node("com.microsoft.MultiHeadAttention", *inputs, num_heads=2), expected)


def test_a_partly_filled_buffer_means_what_a_shorter_past_does():
    new, pasts = [fed(2, 3, 8, seed=seed) for seed in range(3)], caches(2, 2, 2, 4)
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 3}
    inputs = *new, None, MASKS["by key"](5), None
    result, *presents = run_onnx_runtime(*single_node("com.microsoft.MultiHeadAttention", *inputs, *pasts, **options))

    def buffer(cache, filler):
        return np.pad(cache, [(0, 0), (0, 0), (0, 7 - cache.shape[2]), (0, 0)], constant_values=filler)

    inputs = *inputs, *(Fed(buffer(past.array, np.nan)) for past in pasts), Fed(np.int32([2]))
    expected = [result, *(buffer(present, 0) for present in presents)]
    assert_gives(*single_node("com.microsoft.MultiHeadAttention", *inputs, **options), expected)
