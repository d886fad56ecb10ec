"""The processor that code is generated for."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from webnn.backends.cpu.dsl.native import host_features, host_processor, host_triple
from webnn.errors import NotSupportedError
from webnn.ir import DataType


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    vector_bytes: int
    registers: int
    features: frozenset[str]
    """Every LLVM feature that generated code may use."""
    triple: str = ""
    tuning: str = "generic"
    l1_bytes: int = 32 << 10
    l2_bytes: int = 1 << 20

    def __repr__(self) -> str:
        """The same in every process, since it is part of the cache's keys."""
        return repr({**vars(self), "features": sorted(self.features)})

    def lanes(self, dtype: DataType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"


_AVX2 = frozenset({"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "popcnt"})
_AVX512 = _AVX2 | {"avx512f", "avx512vl", "avx512bw", "avx512dq"}

# Best first, each with the features that it needs and those that it uses where the processor has them.
_INSTRUCTION_SETS = {
    "avx512": (
        Target("avx512", "x86_64", 64, 32, _AVX512),
        {"prfchw", "avx512vnni", "avx512bf16", "avx512vbmi", "gfni"},
    ),
    "avx2": (Target("avx2", "x86_64", 32, 16, _AVX2), {"prfchw"}),
    "neon": (Target("neon", "aarch64", 16, 32, frozenset({"neon"})), {"dotprod"}),
}


def available_instruction_sets() -> list[str]:
    """Those that this processor runs, best first."""
    if host_triple().startswith(("aarch64", "arm64")):
        return ["neon"]  # Part of the architecture, and LLVM cannot list features on every ARM system.
    return [name for name, (target, _) in _INSTRUCTION_SETS.items() if target.features <= host_features()]


def host_target(instruction_set: str | None = None) -> Target:
    """This machine, held to `instruction_set` or to the one that WEBNN_INSTRUCTION_SET names."""
    return _host_target(instruction_set or os.environ.get("WEBNN_INSTRUCTION_SET"))


@cache
def _host_target(wanted: str | None) -> Target:
    available = available_instruction_sets()
    if not available:
        raise NotSupportedError('the "cpu" back end needs AVX2 or NEON; use backend="onnxruntime" on this processor')
    if wanted and wanted not in available:
        raise NotSupportedError(f'this processor does not run the instruction set "{wanted}"; choose from {available}')
    target, optional = _INSTRUCTION_SETS[wanted or available[0]]
    return replace(
        target,
        features=target.features | (optional & host_features()),
        triple=host_triple(),
        tuning=host_processor(),
        l1_bytes=_cache_bytes(0) or target.l1_bytes,
        l2_bytes=_cache_bytes(2) or target.l2_bytes,
    )


def foreign_target(instruction_set: str, triple: str, features: frozenset[str] = frozenset()) -> Target:
    """Another machine, whose code can be generated and inspected here."""
    target, _ = _INSTRUCTION_SETS[instruction_set]
    return replace(target, triple=triple, features=target.features | features)


def _cache_bytes(index: int) -> int | None:
    """Only Linux publishes cache sizes as files. The defaults suit the processors that other systems run on."""
    file = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size")
    return int(file.read_text().strip().removesuffix("K")) << 10 if file.exists() else None
