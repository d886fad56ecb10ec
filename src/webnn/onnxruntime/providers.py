"""Execution providers. There is one, the CPU, and a request for another never passes in silence."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from webnn.errors import FallbackWarning
from webnn.onnxruntime import errors
from webnn.onnxruntime.options import SessionOptions

CPU = "CPUExecutionProvider"

ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def check_providers(providers: Providers, provider_options: ProviderOptions, options: SessionOptions) -> None:
    """Raises unless the CPU is among the choices, and warns unless it is the first."""
    if isinstance(providers, str) or not isinstance(providers, Sequence | None):
        raise ValueError(f"'providers' should be a sequence of names, not {providers!r:.80}")
    if providers is not None and provider_options is not None and len(providers) != len(provider_options):
        raise ValueError("'providers' and 'provider_options' should be the same length if both are given")
    names = [entry[0] if isinstance(entry, tuple) and len(entry) == 2 else entry for entry in providers or [CPU]]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("'providers' values must be either strings or (string, dict) tuples")
    if names[0] == CPU:
        return
    missing = ", ".join(map(str, names[: names.index(CPU)] if CPU in names else names))
    problem = f"webnn.onnxruntime has only {CPU}, not {missing}"
    if CPU not in names or options._entries.get("session.disable_cpu_ep_fallback") == "1":
        raise errors.EPFail.because(f"{problem}; for another device, use webnn.create_context(backend=..., device=...)")
    warnings.warn(f"{problem}, so the model runs on the CPU", FallbackWarning, stacklevel=3)
