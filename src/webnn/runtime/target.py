"""The processor that code is generated for."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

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
    convention: str = "ccc"
    """LLVM's name for the way that the system calls functions."""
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


# Every processor with AVX2 accepts PREFETCHW, if only as a no-op.
_NUMPY_NAMES = {"fma": "FMA3", "prfchw": "AVX2", "neon": "ASIMD", "dotprod": "ASIMDDP"}


@cache
def host_features() -> frozenset[str]:
    """NumPy has already asked the processor, whereas loading LLVM takes longer than all the rest of a warm start."""
    known = {name for target, optional in _INSTRUCTION_SETS.values() for name in target.features | optional}
    present = {name: __cpu_features__.get(_NUMPY_NAMES.get(name, name.upper())) for name in known}
    if present["avx2"] and None in present.values():  # NumPy lists them all only since 2.4.
        from webnn.compiler.dsl import native

        return native.host_features()
    return frozenset(filter(present.get, known))


def available_instruction_sets() -> list[str]:
    """Those that this processor runs, best first."""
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
        convention=_convention(target, sys.platform),
        l1_bytes=_cache_bytes(0) or target.l1_bytes,
        l2_bytes=_cache_bytes(2) or target.l2_bytes,
    )


def foreign_target(instruction_set: str, platform: str, features: frozenset[str] = frozenset()) -> Target:
    """Another machine, whose code can be generated and inspected here."""
    target, _ = _INSTRUCTION_SETS[instruction_set]
    return replace(target, convention=_convention(target, platform), features=target.features | features)


def _convention(target: Target, platform: str) -> str:
    """On ARM, all systems agree about functions of a few integers."""
    return "win64cc" if target.is_x86 and platform == "win32" else "ccc"


def _cache_bytes(index: int) -> int | None:
    """Only Linux publishes cache sizes as files. The defaults suit the processors that other systems run on."""
    file = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size")
    return int(file.read_text().strip().removesuffix("K")) << 10 if file.exists() else None
