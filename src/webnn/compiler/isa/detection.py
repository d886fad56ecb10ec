"""Which instruction sets this processor runs."""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from webnn.compiler.isa.arm import Arm, Neon
from webnn.compiler.isa.probing import MACOS_NAMES
from webnn.compiler.isa.target import Target
from webnn.compiler.isa.x86 import X86, Avx2, Avx512, AvxVnni
from webnn.errors import NotSupportedError

_BEST_FIRST = (Avx512, AvxVnni, Avx2, Neon, X86, Arm)
NAMES = tuple(dict.fromkeys(kind.name for kind in _BEST_FIRST))

# Every processor with AVX2 accepts PREFETCHW, if only as a no-op.
_NUMPY_NAMES = {"fma": "FMA3", "prfchw": "AVX2", "neon": "ASIMD", "dotprod": "ASIMDDP"}
_LINUX_NAMES = {"avxvnni": "avx_vnni", "i8mm": "i8mm"}
"""Of the features that NumPy does not look for. Outside Linux, it does not look for ARM's dot products either."""
_WINDOWS_NUMBERS = {"dotprod": 43, "i8mm": 66}  # PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE, and the same with I8MM.


@cache
def host_features() -> frozenset[str]:
    """NumPy has already asked the processor, whereas loading LLVM takes longer than all the rest of a warm start.

    So LLVM is asked only about what is still unknown: by a NumPy before 2.4, or of AVX-VNNI outside Linux.
    """
    known = {name for kind in _BEST_FIRST for name in kind.required_features | kind.optional_features}
    present = {name: __cpu_features__.get(_NUMPY_NAMES.get(name, name.upper())) for name in known}
    present |= _reported_by_the_system()
    if not present["gfni"]:  # AVX-VNNI never comes without it, whatever the system under an emulator says.
        present["avxvnni"] = False
    if present["avx2"] and None in (present[name] for name in known - Neon.optional_features):
        from llvmlite.binding import get_host_cpu_features

        present = get_host_cpu_features()
    return frozenset(filter(present.get, known))


def _reported_by_the_system() -> dict[str, bool]:
    if sys.platform == "win32":
        is_present = ctypes.WinDLL("kernel32").IsProcessorFeaturePresent
        return {name: bool(is_present(number)) for name, number in _WINDOWS_NUMBERS.items()}
    if sys.platform == "darwin":
        return {name: _is_set_on_macos(spelling) for name, spelling in MACOS_NAMES.items()}
    listed = _listed_by_linux()
    return {name: spelling in listed for name, spelling in _LINUX_NAMES.items()} if listed else {}


def _is_set_on_macos(name: bytes) -> bool:
    """A name that the system does not know leaves the answer at 0."""
    answer, size = ctypes.c_int32(0), ctypes.c_size_t(4)
    ctypes.CDLL(None).sysctlbyname(name, ctypes.pointer(answer), ctypes.pointer(size), None, ctypes.c_size_t(0))
    return answer.value != 0


def _listed_by_linux(file: Path = Path("/proc/cpuinfo")) -> list[str]:
    """The first processor's features. The kernel writes each processor's lines only when they are read."""
    if not os.access(file, os.R_OK):
        return []
    with file.open("rb") as lines:
        return next((line for line in lines if line.startswith((b"flags", b"Features"))), b"").decode().split()


def _available() -> dict[str, type[Target]]:
    return {kind.name: kind for kind in _BEST_FIRST if kind.required_features <= host_features()}


def available_instruction_sets() -> list[str]:
    """Those that this processor runs, best first."""
    return list(_available())


def kinds_over(baseline: type[Target]) -> dict[str, type[Target]]:
    """The instruction sets of one architecture by name, best first."""
    return {kind.name: kind for kind in _BEST_FIRST if issubclass(kind, baseline)}


def is_native(target: Target) -> bool:
    """Whether it has this processor's architecture."""
    return any(kind.triple == target.triple for kind in _available().values())


def host_target(instruction_set: str | None = None) -> Target:
    """This machine, held to `instruction_set` or to the one that WEBNN_INSTRUCTION_SET names."""
    return _host_target(instruction_set or os.environ.get("WEBNN_INSTRUCTION_SET"))


@cache
def _host_target(wanted: str | None) -> Target:
    available = available_instruction_sets()
    if not available:
        raise NotSupportedError('the "cpu" back end needs x86-64 or 64-bit ARM; use backend="onnxruntime" here')
    if wanted and wanted not in available:
        raise NotSupportedError(f'this processor does not run the instruction set "{wanted}"; choose from {available}')
    kind = _available()[wanted or available[0]]
    return kind(
        features=kind.required_features | (kind.optional_features & host_features()),
        platform=sys.platform,
        l1_bytes=_cache_bytes(0) or kind.l1_bytes,
        l2_bytes=_cache_bytes(2) or kind.l2_bytes,
    )


def foreign_target(kind: type[Target], platform: str, features: frozenset[str] = frozenset()) -> Target:
    """Another machine, whose code can be generated and inspected here."""
    return kind(kind.required_features | features, platform)


def _cache_bytes(index: int) -> int | None:
    """Only Linux publishes cache sizes as files. The defaults suit the processors that other systems run on."""
    file = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size")
    return int(file.read_text().strip().removesuffix("K")) << 10 if file.exists() else None
