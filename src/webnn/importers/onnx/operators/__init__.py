"""The converters, one module a family. Importing a module registers them."""

# ruff: noqa: F401
from webnn.importers.onnx.operators import (
    attention,
    casts,
    control,
    creation,
    elementwise,
    experimental,
    fourier,
    indexing,
    linear_algebra,
    microsoft_attention,
    microsoft_experts,
    microsoft_fused,
    microsoft_quantized,
    movement,
    normalization,
    quantized,
    random,
    recurrent,
    reduction,
    resizing,
    sampling,
    sequences,
    suppression,
    windows,
)
