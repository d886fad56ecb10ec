"""How the members of the Llama family differ, and what a `config.json` makes of one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from webnn.importers.language.rotary import Rotary, rotary_of
from webnn.importers.language.settings import Settings

Activation = Literal["silu", "gelu", "gelu_tanh", "relu"]
SLIDING, FULL = "sliding_attention", "full_attention"

_MOST_LAYERS, _MOST_FEATURES = 1024, 1 << 16
_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu", "swish": "silu", "gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh",
    "relu": "relu",
}  # fmt: skip
_NEUTRAL = (
    "interpolate_factor", "full_attn_mod", "num_beams", "num_beam_groups", "num_return_sequences", "length_penalty",
    "typical_p",
)  # fmt: skip
"""Files state these, and they change nothing while they are 1."""
_HARMLESS = (
    # Of training, of saving, and of other programs.
    r"_.*|.*(dropout|pdrop|_version|dtype|use_cache)|initializer_range|pretraining_tp|gradient_checkpointing|auto_map"
    r"|return_dict|output_(attentions|hidden_states)|id2label|label2id|name_or_path|model_name|tokenizer_class"
    r"|(cache|attn)_implementation|is_llama_config|is_decoder|unsloth_.*|transformers\.js_config|task_specific_params"
    r"|original_max_position_embeddings"
    # Of generation, which reads them itself.
    r"|.*_token_(id|index)|do_sample|temperature|top_[kp]|repetition_penalty|max_length"
)


@dataclass(frozen=True)
class Layer:
    window: int | None
    """How many keys a query sees, its own among them."""
    rotary: Rotary | None


@dataclass(frozen=True)
class Architecture:
    """All that `decoder.py` needs to know."""

    name: str
    family: Family
    layers: Sequence[Layer]
    context_length: int
    vocabulary: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    head_size: int
    score_scale: float
    epsilon: float
    activation: Activation
    logit_cap: float | None


def _no_layer(config: Settings, layers: int) -> list[bool]:
    return [False] * layers


def _every_layer(config: Settings, layers: int) -> list[bool]:
    return [True] * layers


def _upper_layers(config: Settings, layers: int) -> list[bool]:
    return [number >= config.take("max_window_layers", int, 28) for number in range(layers)]


def _all_but_each_sixth(config: Settings, layers: int) -> list[bool]:
    return [(number + 1) % config.count("sliding_window_pattern", 6) != 0 for number in range(layers)]


def _each_fourth(config: Settings, layers: int) -> list[bool]:
    interval = config.count("no_rope_layer_interval", 4)
    turning = config.take("no_rope_layers", list, None) or [(number + 1) % interval for number in range(layers)]
    if len(turning) < layers:
        config.fail("no_rope_layers", f"must have an entry for each of {layers} layers")
    return [not turns for turns in turning[:layers]]


@dataclass(frozen=True)
class Family:
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What `transformers` takes for a setting that a file leaves out."""
    sliding: Callable[[Settings, int], list[bool]] = _no_layer
    """The layers that have the sliding window, if there is one."""
    without_rotary: Callable[[Settings, int], list[bool]] = _no_layer
    normalizes_heads: bool = False
    """Queries and keys are normalised, each head on its own."""
    normalizes_results: bool = False
    """What attention and the feed-forward network give is normalised before it is added."""
    scales_embedding: bool = False
    norm_offset: float = 0.0
    """What is added to the weights of each normalisation."""
    is_fused: bool = False
    """One matrix holds the projections of queries, keys and values, and one both halves of the gated unit."""
    is_interleaved: bool = False
    """A pair of features that turns lies side by side, not half a head apart."""


_QWEN = {"max_position_embeddings": 32768, "use_sliding_window": False, "sliding_window": 4096}
_MISTRAL = Family({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}, _every_layer)
FAMILIES = {
    "llama": Family({"max_position_embeddings": 2048}),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "smollm3": Family(
        {**_QWEN, "sliding_window": None, "num_key_value_heads": 4, "rope_theta": 2e6, "tie_word_embeddings": True},
        sliding=_each_fourth,
        without_rotary=_each_fourth,
    ),
    "qwen2": Family(_QWEN, sliding=_upper_layers),
    "qwen3": Family({**_QWEN, "head_dim": 128}, sliding=_upper_layers, normalizes_heads=True),
    "phi3": Family(
        {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
        sliding=_every_layer,
        is_fused=True,
    ),
    "gemma3_text": Family(
        {
            "max_position_embeddings": 131072, "vocab_size": 262208, "num_attention_heads": 8, "head_dim": 256,
            "num_key_value_heads": 4, "query_pre_attn_scalar": 256, "sliding_window": 4096, "rope_theta": 1e6,
            "rope_local_base_freq": 1e4, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True,
        },
        sliding=_all_but_each_sixth,
        normalizes_heads=True,
        normalizes_results=True,
        scales_embedding=True,
        norm_offset=1.0,
    ),
}  # fmt: skip


def with_family_defaults(config: Settings) -> Settings:
    return config.with_defaults(config.choice("model_type", FAMILIES).defaults)


def architecture_of(config: Settings) -> Architecture:
    """Refuses any setting that it does not implement. Those that say which tensors exist are for the file's reader."""
    config, name = with_family_defaults(config), config.take("model_type", str)
    family = FAMILIES[name]
    if not all(str(each).endswith("ForCausalLM") for each in config.take("architectures", list, [])):
        config.refuse("architectures", "only causal language models are")
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    key_heads, head_size = config.count("num_key_value_heads", heads), config.count("head_dim", width // heads)
    if heads % key_heads:
        config.fail("num_key_value_heads", f"must divide the {heads} heads of the queries")
    if not 2 <= head_size <= _MOST_FEATURES:
        config.fail("num_attention_heads", f"leaves {head_size} features for each head")
    context_length = config.count("max_position_embeddings")
    layers = _layers(config, name, head_size, context_length)
    is_gemma = name == "gemma3_text"
    architecture = Architecture(
        name=name,
        family=family,
        layers=layers,
        context_length=max(context_length, *(layer.rotary.reach if layer.rotary else 0 for layer in layers)),
        vocabulary=config.count("vocab_size"),
        width=width,
        inner_width=config.count("intermediate_size"),
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        score_scale=(config.number("query_pre_attn_scalar") if is_gemma else head_size) ** -0.5,
        epsilon=config.number("rms_norm_eps", 1e-6),
        activation=config.choice("hidden_activation" if is_gemma else "hidden_act", _ACTIVATIONS, "silu"),
        logit_cap=config.number("final_logit_softcapping", None) if is_gemma else None,
    )
    for neutral in _NEUTRAL:
        config.require(neutral, 1)
    config.require("is_causal", True)
    config.refuse_unread(f"{_HARMLESS}|tie_word_embeddings|attention_bias|mlp_bias|max_window_layers")
    return architecture


def _layers(config: Settings, name: str, head_size: int, context_length: int) -> list[Layer]:
    family = FAMILIES[name]
    if (count := config.count("num_hidden_layers")) > _MOST_LAYERS:
        config.refuse("num_hidden_layers", f"the limit is {_MOST_LAYERS}")
    window = None if family.sliding is _no_layer else config.count("sliding_window", None)
    if "use_sliding_window" in family.defaults and not config.take("use_sliding_window", bool, False):
        window = None
    usual = [SLIDING if window and slides else FULL for slides in family.sliding(config, count)]
    kinds = config.take("layer_types", list, usual)
    if len(kinds) != count:
        config.fail("layer_types", f"must have an entry for each of {count} layers")
    if not all(kind == FULL or (kind == SLIDING and window) for kind in kinds):
        config.refuse("layer_types", f"each must be {FULL} or, with a window, {SLIDING}")
    rotaries = dict.fromkeys((FULL, SLIDING), _rotary(config, name, FULL, head_size, context_length))
    if name == "gemma3_text" or SLIDING in config.section("rope_parameters").values:
        rotaries[SLIDING] = _rotary(config, name, SLIDING, head_size, context_length)
    return [
        Layer(window if kind == SLIDING else None, None if is_plain else rotaries[kind])
        for kind, is_plain in zip(kinds, family.without_rotary(config, count))
    ]


def _rotary(config: Settings, name: str, kind: str, head_size: int, context_length: int) -> Rotary:
    """Version 5 of `transformers` gathers in `rope_parameters` what earlier ones wrote beside `rope_scaling`."""
    parameters, scaling = config.section("rope_parameters"), config.take("rope_scaling", dict, {})
    base = config.number("rope_theta", 10000.0)
    if FULL in parameters.values or SLIDING in parameters.values:
        parameters = parameters.section(kind)
    elif name == "gemma3_text" and parameters.values:
        config.refuse("rope_parameters", "it must have an entry for each type of layer")
    if name == "gemma3_text" and kind == SLIDING:
        base, scaling = config.number("rope_local_base_freq"), {}
    values = {"rope_theta": base, **parameters.values, **scaling}
    if original := config.count("original_max_position_embeddings", None):
        values["original_max_position_embeddings"] = original
    if name == "phi3" and values.get("rope_type", values.get("type")) in ("su", "yarn"):
        values["rope_type"] = "longrope"  # Its first files used those names.
    settings = Settings(config.where, values, "rope_scaling." if scaling else "rope_parameters.")
    if name != "phi3":
        config.require("partial_rotary_factor", 1)
        settings.require("partial_rotary_factor", 1)
    features = int(head_size * settings.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)))
    if features % 2 or not 0 < features <= head_size:
        config.fail("partial_rotary_factor", f"makes {features} of {head_size} features turn in pairs")
    return rotary_of(settings, features, context_length)
