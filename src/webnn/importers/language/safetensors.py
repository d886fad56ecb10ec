"""Reads a folder that `transformers` has saved: `config.json`, and weights in one `.safetensors` file or several."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers.files import UnavailableError
from webnn.importers.language import INDEX, WEIGHTS, shards_in, text_settings
from webnn.importers.language.families import Architecture, Family, architecture_of, with_family_defaults
from webnn.importers.language.settings import Settings
from webnn.importers.language.weights import EMBEDDING, OUTPUT, Tensor, Weights
from webnn.importers.safetensors import Arrays
from webnn.ir import Array

_FORMATS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_NAMES = {EMBEDDING: "model.embed_tokens", "output_norm": "model.norm", OUTPUT: "lm_head"}
_LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_qkv": "self_attn.qkv_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_NOT_OF_THE_DECODER = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\..*|.*\.rotary_emb\.inv_freq")
_WITHIN_A_LARGER_MODEL = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")


def read_checkpoint(name: str, content: Array, beside: Callable[[str], Array]) -> tuple[Architecture, Weights]:
    config, folder = text_settings(Settings.of_json(name, content.tobytes())), os.path.dirname(name)
    architecture = architecture_of(config)
    tensors = {tensor.name: tensor for arrays in _files(folder, beside) for tensor in _tensors_in(arrays)}
    spell, where = partial(_spelled, architecture.family), folder or "the model"
    _check_optional_tensors(with_family_defaults(config), architecture, where, set(tensors), spell)
    return architecture, Weights(where, tensors, spell)


def _files(folder: str, beside: Callable[[str], Array]) -> list[Arrays]:
    try:
        return [Arrays(os.path.join(folder, WEIGHTS), beside(WEIGHTS))]
    except UnavailableError as missing:
        try:
            index = Settings.of_json(os.path.join(folder, INDEX), beside(INDEX).tobytes())
        except UnavailableError:
            raise missing from None
    return [Arrays(os.path.join(folder, shard), beside(shard)) for shard in shards_in(index)]


def _tensors_in(arrays: Arrays) -> Iterator[Tensor]:
    for name in arrays:
        if _NOT_OF_THE_DECODER.fullmatch(name):
            continue
        if (array := arrays[name]).dtype.name not in _FORMATS:
            raise NotSupportedError(f'the tensor "{name}" is {array.dtype}, but must be one of {", ".join(_FORMATS)}')
        own_name = _WITHIN_A_LARGER_MODEL.sub("", name)
        yield Tensor(own_name, array.shape, _FORMATS[array.dtype.name], np.require(array, requirements=["A"]))


def _spelled(family: Family, name: str) -> str:
    stem, _, kind = name.rpartition(".")
    if stem in _NAMES:
        return f"{_NAMES[stem]}.{kind}"
    _, number, part = stem.split(".")
    spelled = _LAYER_NAMES[part]
    if part == "ffn_norm" and family.normalizes_results:
        spelled = "pre_feedforward_layernorm"
    elif part == "ffn_up" and family.is_fused:
        spelled = "mlp.gate_up_proj"
    return f"model.layers.{number}.{spelled}.{kind}"


def _check_optional_tensors(
    config: Settings, architecture: Architecture, where: str, names: set[str], spell: Callable[[str], str]
) -> None:
    """The graph uses whichever of these there are, so the settings must agree with the file."""
    biased = ["attn_q", "attn_k", "attn_v"] if architecture.name == "qwen2" else []
    if config.take("attention_bias", bool, False) and not biased:
        biased += ["attn_q", "attn_k", "attn_v", "attn_output"]
    if config.take("mlp_bias", bool, False):
        biased += ["ffn_gate", "ffn_up", "ffn_down"]
    wanted = {spell(f"blk.{number}.{part}.bias") for number in range(len(architecture.layers)) for part in biased}
    if surplus := {name for name in names - wanted if name.endswith(".bias")}:
        raise NotSupportedError(f'{where} has the tensor "{min(surplus)}", which its settings do not call for')
    if not config.take("tie_word_embeddings", bool, False):
        wanted.add(spell(f"{OUTPUT}.weight"))
    if missing := wanted - names:
        raise InvalidModelError(f'{where} lacks the tensor "{min(missing)}", which its settings call for')
