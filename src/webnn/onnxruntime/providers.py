"""Execution providers. The CPU's is webnn's compiler, and the others are those of ONNX Runtime, if it is installed."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, TypeAlias

from webnn.backends import BackendName
from webnn.onnxruntime import installed

CPU = "CPUExecutionProvider"
# ONNX Runtime lists this first, but it takes no nodes: it only lets custom operators call a web service.
_AZURE = "AzureExecutionProvider"

BACKENDS: dict[str, BackendName] = {
    "CoreMLExecutionProvider": "coreml",
    "QNNExecutionProvider": "qnn",
    "WebGpuExecutionProvider": "webgpu",
}
"""The back ends that can reach a provider's device where ONNX Runtime does not offer that provider."""

ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
Choices: TypeAlias = dict[str, dict[Any, Any]]
"""Each provider's options, in order of preference."""


def get_available_providers() -> list[str]:
    ort = installed.runtime()
    return [name for name in ort.get_available_providers() if name != _AZURE] if ort else [CPU]


def get_all_providers() -> list[str]:
    ort = installed.runtime()
    return list(ort.get_all_providers()) if ort else [CPU]


def get_device() -> str:
    ort = installed.runtime()
    return str(ort.get_device()) if ort else "CPU"


def as_choices(providers: Providers, provider_options: ProviderOptions) -> Choices:
    if providers is None:
        return {}
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError(f"'providers' should be a sequence of names, not {providers!r:.80}")
    if provider_options is not None and len(providers) != len(provider_options):
        raise ValueError("'providers' and 'provider_options' should be the same length if both are given")
    choices: Choices = {}
    for entry in providers if provider_options is None else zip(providers, provider_options):
        match entry:
            case str(name):
                choices.setdefault(name, {})
            case (str(name), Mapping() as options):
                choices.setdefault(name, dict(options))
            case _:
                raise ValueError("'providers' values must be either strings or (string, dict) tuples")
    return choices


def devices_of(choices: Choices) -> list[str]:
    """The providers that are preferred to the CPU."""
    return [name for name in takewhile(lambda name: name != CPU, choices) if name != _AZURE]
