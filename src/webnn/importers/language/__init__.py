"""Reads decoders of the Llama family, whose files hold settings and weights but no graph.

`families.py` has the table of their differences, `decoder.py` builds the graph, and `safetensors.py` and `gguf.py` read
the two formats. This file imports none of those until it must, since a warm start asks it which files a model has.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from webnn.errors import InvalidModelError
from webnn.importers.language.settings import Settings
from webnn.importers.model import ImportedModel
from webnn.ir import Array

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
CONTEXT_LENGTH, ROTARY_SWITCH = "context_length", "rotary_switch"
"""Keys of the metadata: the most tokens that the model takes, and the most for which it has its usual rotary angles."""
MOST_GUESSES = 2
"""With the token before them, they are few enough for the very kernels that a lone token takes."""

_GGUF_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class Form:
    """Which graph is wanted. The usual one takes rows of one length, and gives the logits of their last token."""

    is_padded: bool = False
    """Caches may be padded on the right, as the input `attention_mask` says."""
    every_position: bool = False
    has_narrow_cache: bool = False
    """As if the weights were quantised, which they are going to be."""
    checks_guesses: bool = False
    """It gives the logits of `MOST_GUESSES` tokens before the last one too."""


def is_gguf(name: str, content: Array) -> bool:
    return content[:4].tobytes() == b"GGUF" or name.endswith(".gguf")


def is_checkpoint(name: str, content: Array) -> bool:
    return is_gguf(name, content) or os.path.basename(name) == CONFIG


def starts_gguf(name: str) -> bool:
    """Whether this is a whole file of a language model, or the first part of one."""
    part = _GGUF_PART.fullmatch(name)
    return name.endswith(".gguf") and "mmproj" not in name and (not part or int(part[2]) == 1)


def later_parts(name: str) -> list[str]:
    """The names of the other files of a GGUF model that is split."""
    if not (part := _GGUF_PART.fullmatch(os.path.basename(name))):
        return []
    return [f"{part[1]}-{number:05}-of-{part[3]}.gguf" for number in range(int(part[2]) + 1, int(part[3]) + 1)]


def shards_in(index: Settings) -> list[str]:
    names = index.take("weight_map", dict).values()
    if not all(isinstance(name, str) for name in names):
        raise InvalidModelError(f"{index.where} is damaged: its weight_map must hold the names of files")
    return sorted(set(names))


def locations_beside(path: Path) -> list[str]:
    """The other files that a model is read from."""
    if path.name != CONFIG:
        return later_parts(path.name)
    if path.with_name(WEIGHTS).exists() or not path.with_name(INDEX).exists():
        return [WEIGHTS]
    return [INDEX, *shards_in(Settings.of_file(path.with_name(INDEX)))]


def knows(config: Settings) -> bool:
    from webnn.importers.language.families import FAMILIES

    return text_settings(config).take("model_type", str, "") in FAMILIES


def check_supported(config: Settings) -> None:
    from webnn.importers.language.families import architecture_of

    architecture_of(text_settings(config))


def text_settings(config: Settings) -> Settings:
    """The larger models of Gemma 3 also read images, and keep the settings of their text model apart."""
    if config.take("model_type", str, "") != "gemma3":
        return config
    if config.take("quantization_config", dict, None):
        config.refuse("quantization_config")
    return config.section("text_config").with_defaults({"model_type": "gemma3_text"})


def read(
    name: str,
    content: Array,
    beside: Callable[[str], Array],
    sizes: Mapping[str, int] | None,
    extra_outputs: Sequence[str] = (),
    form: Form | None = None,
) -> ImportedModel:
    """Reads the model whose GGUF file or `config.json` holds `content`. `beside` finds its other files."""
    from webnn.importers.language.decoder import build_decoder

    if is_gguf(name, content):
        from webnn.importers.language.gguf import read_checkpoint
    else:
        from webnn.importers.language.safetensors import read_checkpoint

    architecture, weights = read_checkpoint(name, content, beside)
    graph = build_decoder(architecture, weights, form or Form(), sizes or {}, extra_outputs)
    metadata = {"architecture": architecture.name, CONTEXT_LENGTH: str(architecture.context_length)}
    for layer in architecture.layers:
        if layer.rotary and layer.rotary.switch:
            metadata[ROTARY_SWITCH] = str(layer.rotary.switch)
    return ImportedModel(graph, metadata=metadata)
