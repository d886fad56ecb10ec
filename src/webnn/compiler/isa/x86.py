"""x86-64."""

from collections.abc import Mapping
from typing import ClassVar

from webnn.compiler.isa.target import Intrinsic, Target
from webnn.compiler.isa.tuning import Tuning
from webnn.ir.types import DataType, float32, float64, uint8

_CURRENT_ROUNDING = "i32 4"
_DOWNWARD_AND_QUIET = "i32 9"


class X86(Target):
    """What every x86-64 processor runs."""

    required_features = frozenset({"sse2"})
    tuning = Tuning(skips_zeros=True)
    triple = "x86_64-unknown-linux-gnu"
    llvm_cpu = "x86-64"
    vector_constraint = "v"
    pause = Intrinsic("llvm.x86.sse2.pause")

    @property
    def convention(self) -> str:
        return "win64cc" if self.platform == "win32" else "ccc"


class Avx2(X86):
    name = "avx2"
    required_features = X86.required_features | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "popcnt"}
    optional_features = frozenset({"prfchw"})
    vector_bytes = 32
    masked_itemsizes: ClassVar[tuple[int, ...]] = (4, 8)
    has_fma = has_rounding = converts_float16 = True
    permute_words = Intrinsic("llvm.x86.avx2.permps")
    byte_pairs = Intrinsic("llvm.x86.avx2.pmadd.ub.sw")
    short_pairs = Intrinsic("llvm.x86.avx2.pmadd.wd")
    byte_dot_type = uint8


class AvxVnni(Avx2):
    name = "avxvnni"
    required_features = Avx2.required_features | {"avxvnni"}

    @property
    def byte_dot(self) -> Intrinsic | None:
        return Intrinsic("llvm.x86.avx512.vpdpbusd.256")

    @property
    def short_dot(self) -> Intrinsic | None:
        return Intrinsic("llvm.x86.avx512.vpdpwssd.256")


class Avx512(Avx2):
    name = "avx512"
    required_features = Avx2.required_features | {"avx512f", "avx512vl", "avx512bw", "avx512dq"}
    optional_features = Avx2.optional_features | {"avx512vnni", "avx512bf16", "avx512vbmi", "gfni"}
    vector_bytes = 64
    registers = 32
    tuning = Avx2.tuning._replace(most_strided_strip_features=128)
    masked_itemsizes = (1, 2, 4, 8)
    has_mask_registers = has_fast_gather = widens_masked_stores = True
    scale: ClassVar[Mapping[DataType, Intrinsic]] = {
        float32: Intrinsic("llvm.x86.avx512.mask.scalef.ps.512", (0, 1, 0, "i16 -1", _CURRENT_ROUNDING)),
        float64: Intrinsic("llvm.x86.avx512.mask.scalef.pd.512", (0, 1, 0, "i8 -1", _CURRENT_ROUNDING)),
    }
    fraction = Intrinsic("llvm.x86.avx512.mask.reduce.ps.512", (0, _DOWNWARD_AND_QUIET, 0, "i16 -1", _CURRENT_ROUNDING))
    permute_words = Intrinsic("llvm.x86.avx512.permvar.sf.512")
    byte_pairs = Intrinsic("llvm.x86.avx512.pmaddubs.w.512")
    short_pairs = Intrinsic("llvm.x86.avx512.pmaddw.d.512")

    @property
    def byte_dot(self) -> Intrinsic | None:
        return Intrinsic("llvm.x86.avx512.vpdpbusd.512") if "avx512vnni" in self.features else None

    @property
    def short_dot(self) -> Intrinsic | None:
        return Intrinsic("llvm.x86.avx512.vpdpwssd.512") if "avx512vnni" in self.features else None

    @property
    def bfloat_dot(self) -> Intrinsic | None:
        return Intrinsic("llvm.x86.avx512bf16.dpbf16ps.512") if "avx512bf16" in self.features else None
