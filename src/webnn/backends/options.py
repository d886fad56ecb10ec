"""Which of a context's options each back end honours."""

from __future__ import annotations

from dataclasses import dataclass

from webnn.backends.base import Options
from webnn.compiler import isa
from webnn.errors import NotSupportedError

_DEFAULTS = Options()
# What a back end that cannot honour one of these does instead. Any other option that it cannot honour is refused.
_PERMISSIONS = {
    "threads": "chooses its own threads",
    "precision": "computes as it does by default",
    "cache_in_place": "copies caches",
}


@dataclass(frozen=True)
class Honoured:
    """Every back end honours `fallback`, and none honours WebNN's `power_preference`."""

    devices: tuple[str, ...]
    options: tuple[str, ...] = ()


HONOURED = {
    "cpu": Honoured(("cpu",), ("threads", "precision", "instruction_set", "cache_in_place")),
    "reference": Honoured(("cpu",)),
    "onnxruntime": Honoured(("cpu", "gpu"), ("threads",)),
    "directml": Honoured(("gpu",), ("threads",)),
    "qnn": Honoured(("npu",), ("threads",)),
    "webgpu": Honoured(("gpu",), ("threads",)),
    "xla": Honoured(("cpu", "gpu")),
    "coreml": Honoured(("cpu", "gpu", "npu")),
    "javascript": Honoured(()),
}


def check_options(backend: str, options: Options) -> None:
    honoured = HONOURED[backend]
    if options.device not in (None, *honoured.devices):
        offered = f", only {' and '.join(honoured.devices)}" if honoured.devices else ""
        raise NotSupportedError(f'the {backend} back end has no device "{options.device}"{offered}')
    if options.instruction_set and "instruction_set" not in honoured.options:
        problem = f'the {backend} back end cannot be held to instruction_set="{options.instruction_set}"'
        raise NotSupportedError(f'{problem}; leave it out, or use the "cpu" back end')


def unused_options(backend: str, options: Options, power_preference: str = "default") -> tuple[str, ...]:
    """A sentence for each permission or hint that was given, and that the back end makes no use of."""
    reasons = {
        name: f"{backend} {instead}"
        for name, instead in _PERMISSIONS.items()
        if name not in HONOURED[backend].options and getattr(options, name) != getattr(_DEFAULTS, name)
    }
    if backend == "cpu" and options.precision != "model":
        target = isa.host_target(options.instruction_set)
        if not target.gains_from(options.precision):
            reasons["precision"] = f"this processor has no fast {options.precision} products in {target.name}"
    if power_preference != "default":
        reasons["power_preference"] = "backend and device choose the hardware"
    given = {**vars(options), "power_preference": power_preference}
    return tuple(f"{name}={given[name]!r} is not used: {reason}" for name, reason in reasons.items())
