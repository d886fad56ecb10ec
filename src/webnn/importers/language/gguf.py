"""Reads a decoder from a GGUF file, by respelling its settings as those of a `config.json`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from webnn.errors import InvalidModelError
from webnn.importers.language import later_parts
from webnn.importers.language.families import FULL, SLIDING, Architecture, architecture_of
from webnn.importers.language.gguf_file import GgufFile
from webnn.importers.language.rotary import divided
from webnn.importers.language.settings import Settings
from webnn.importers.language.weights import EMBEDDING, Tensor, Weights
from webnn.ir import Array

_MODEL_TYPES = {
    "llama": "mistral",  # GGUF has one name for both, and only Mistral may have a window.
    "smollm3": "smollm3",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "phi3": "phi3",
    "gemma3": "gemma3_text",
}
_INTERLEAVED = ("llama", "smollm3")
"""The converter reorders the rows of their queries and keys."""
_DIVISORS, _SHORT, _LONG = "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"
_LAYERS_OF_THE_LARGEST_GEMMA = 62


def read_checkpoint(name: str, content: Array, beside: Callable[[str], Array]) -> tuple[Architecture, Weights]:
    file = GgufFile(name, content)
    model_type = file.settings.choice("general.architecture", _MODEL_TYPES)
    file.settings.require("general.type", "model")
    own_name = file.settings.take("general.architecture", str)
    tensors = _tensors(file, beside)
    factors = Settings(name, {key: _numbers(tensors.pop(key)) for key in (_DIVISORS, _SHORT, _LONG) if key in tensors})
    settings = file.settings.starting_with(f"{own_name}.")
    architecture = architecture_of(Settings(name, _as_config(settings, model_type, tensors, factors)))
    settings.refuse_unread()
    # The converter has added the offset to the weights.
    family = replace(architecture.family, norm_offset=0.0, is_interleaved=own_name in _INTERLEAVED)
    layers = architecture.layers
    if _DIVISORS in factors.values:
        rotaries = {layer.rotary for layer in layers if layer.rotary}
        scaled = {each: replace(each, frequencies=divided(each, factors, _DIVISORS)) for each in rotaries}
        layers = [replace(layer, rotary=scaled[layer.rotary]) if layer.rotary else layer for layer in layers]
    return replace(architecture, name=own_name, family=family, layers=layers), Weights(name, tensors)


def _tensors(file: GgufFile, beside: Callable[[str], Array]) -> dict[str, Tensor]:
    others = later_parts(file.name)
    if (parts := file.settings.take("split.count", int, 0) or 1) != len(others) + 1:
        raise InvalidModelError(f"{file.name} is one of {parts} parts, which must keep names like *-00001-of-*.gguf")
    files = [file, *(GgufFile(name, beside(name)) for name in others)]
    return {tensor.name: tensor for each in files for tensor in each.tensors()}


def _numbers(tensor: Tensor) -> Any:
    return tensor.data.astype(np.float64).ravel().tolist()


def _as_config(settings: Settings, model_type: str, tensors: Mapping[str, Tensor], factors: Settings) -> dict[str, Any]:
    if (table := tensors.get(f"{EMBEDDING}.weight")) is None:
        raise InvalidModelError(f'{settings.where} lacks the tensor "{EMBEDDING}.weight"')
    layers, width = settings.count("block_count"), settings.count("embedding_length")
    heads = settings.count("attention.head_count")
    head_size = settings.count("attention.key_length", max(width // heads, 1))
    settings.require("attention.value_length", head_size)
    settings.require("attention.causal", True)
    settings.take("vocab_size", int, 0)  # The table decides, since converters drop rows that no token has.
    config = {
        "model_type": model_type,
        "vocab_size": table.shape[0],
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": settings.count("feed_forward_length"),
        "num_attention_heads": heads,
        "num_key_value_heads": settings.count("attention.head_count_kv", heads),
        "head_dim": head_size,
        "max_position_embeddings": settings.count("context_length"),
        "original_max_position_embeddings": settings.take("rope.scaling.original_context_length", int, 0) or None,
        "rms_norm_eps": settings.number("attention.layer_norm_rms_epsilon"),
        "rope_theta": settings.number("rope.freq_base", 10000.0),
        "rope_scaling": _rope_scaling(settings, factors),
        "sliding_window": None,
    }
    if model_type in ("mistral", "phi3", "gemma3_text"):
        config["sliding_window"] = settings.take("attention.sliding_window", int, 0) or None
    if model_type == "phi3":  # Half a feature more keeps the product from being rounded down.
        config["partial_rotary_factor"] = (settings.count("rope.dimension_count", head_size) + 0.5) / head_size
    else:
        settings.require("rope.dimension_count", head_size)
    if model_type == "smollm3":
        config["no_rope_layers"] = settings.take("attention.rope_pattern", list, None)
    if model_type == "gemma3_text":
        config |= _gemma_settings(settings, width // heads if layers == _LAYERS_OF_THE_LARGEST_GEMMA else head_size)
    return config


def _gemma_settings(settings: Settings, score_divisor: int) -> dict[str, Any]:
    """No file states what its scores are divided by. llama.cpp, too, tells that from the number of layers."""
    config: dict[str, Any] = {
        "query_pre_attn_scalar": score_divisor,
        "rope_local_base_freq": settings.number("rope.freq_base_swa", 10000.0),
        "final_logit_softcapping": settings.take("final_logit_softcapping", object, 0) or None,
    }
    pattern = settings.take("attention.sliding_window_pattern", object, None)
    if isinstance(pattern, list):
        return config | {"layer_types": [SLIDING if slides else FULL for slides in pattern]}
    return config | {"sliding_window_pattern": pattern}


def _rope_scaling(settings: Settings, factors: Settings) -> dict[str, Any]:
    settings.take("rope.scaling.finetuned", bool, False)
    if _SHORT in factors.values or _LONG in factors.values:
        settings.require("rope.scaling.type", "longrope")
        return {
            "rope_type": "longrope",
            "short_factor": factors.take(_SHORT, list),
            "long_factor": factors.take(_LONG, list),
            "attention_factor": settings.number("rope.scaling.attn_factor", 1.0),
        }
    kind = settings.choice("rope.scaling.type", {"none": "default", "linear": "linear", "yarn": "yarn"}, "linear")
    factor = settings.number("rope.scaling.factor", settings.number("rope.scale_linear", 1.0))
    if kind == "default":
        return {}
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    settings.require("rope.scaling.yarn_ext_factor", 1)
    return {
        "rope_type": kind,
        "factor": factor,
        "attention_factor": settings.number("rope.scaling.yarn_attn_factor", None),
        "beta_fast": settings.number("rope.scaling.yarn_beta_fast", None),
        "beta_slow": settings.number("rope.scaling.yarn_beta_slow", None),
        "truncate": settings.take("rope.scaling.yarn_truncate", bool, True),
    }
