"""The portable default, which assumes vectors of 16 bytes and plain arithmetic on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from webnn.compiler.isa.tuning import Tuning
from webnn.ir.types import DataType, int8

_Operand = TypeVar("_Operand")


@dataclass(frozen=True)
class Intrinsic:
    """One instruction on whole registers, by LLVM's name for it."""

    name: str
    order: tuple[int | str, ...] = ()
    """Its arguments, unless they are just the operands: the number of an operand, or a constant as LLVM spells it."""

    def arguments(self, operands: Sequence[_Operand]) -> Sequence[_Operand | str]:
        return [operands[each] if isinstance(each, int) else each for each in self.order] or operands


@dataclass(frozen=True)
class Target:
    """The processor that code is generated for. The class is its instruction set, and the fields are its particulars.

    Where an ability is False or None, the compiler spells the operation out or chooses a kernel that does without.
    """

    features: frozenset[str]
    """Every LLVM feature that generated code may use."""
    platform: str
    """As `sys.platform` names it."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 1 << 20

    name: ClassVar[str] = "portable"
    required_features: ClassVar[frozenset[str]]
    optional_features: ClassVar[frozenset[str]] = frozenset()
    vector_bytes: ClassVar[int] = 16
    registers: ClassVar[int] = 16
    tuning: ClassVar[Tuning] = Tuning()

    # What LLVM is told. Every system gets the objects of one triple for each architecture.
    triple: ClassVar[str]
    llvm_cpu: ClassVar[str] = "generic"
    llvm_settings: ClassVar[frozenset[str]] = frozenset()
    """Those that LLVM takes as features, though no processor has them."""
    frame_pointer: ClassVar[str] = "none"
    has_elf_objects: ClassVar[bool] = True
    """Otherwise a program's image holds its IR, for a linker that knows the format."""
    relocation_model: ClassVar[str] = "pic"

    vector_constraint: ClassVar[str | None]
    """What inline assembly calls a vector register, if it is LLVM that assigns registers."""

    # Memory
    most_bytes: ClassVar[int | None] = None
    """What a model's weights and tensors may take together, if addresses are so short that this is a limit."""
    masked_itemsizes: ClassVar[tuple[int, ...]] = ()
    """The sizes of the elements that one instruction loads or stores under a mask."""
    has_mask_registers: ClassVar[bool] = False
    """Whether any mask, however it was shuffled, costs next to nothing."""
    has_fast_gather: ClassVar[bool] = False
    has_prefetch: ClassVar[bool] = True
    widens_masked_stores: ClassVar[bool] = False
    """Whether LLVM wrongly turns a narrowing store under a constant one-lane mask into a 32-bit store."""

    # Arithmetic
    has_fma: ClassVar[bool] = False
    fused: ClassVar[Mapping[DataType, Intrinsic]] = {}
    """(a, b, c) gives a * b + c, where LLVM does not know that this is a fused multiply-add."""
    has_rounding: ClassVar[bool] = False
    converts_float16: ClassVar[bool] = False
    has_saturating_casts: ClassVar[bool] = False
    has_nan_extremes: ClassVar[bool] = False
    """Whether its maximum and minimum give NaN if either operand is."""
    pseudo_extremes: ClassVar[Mapping[tuple[str, DataType], Intrinsic]] = {}
    """For "max", (a, b) gives b if b > a and otherwise a, and likewise for "min"."""
    misreads_comparisons: ClassVar[bool] = False
    """Whether LLVM wrongly turns a choice between two compared vectors into an extreme that treats NaN otherwise."""
    scale: ClassVar[Mapping[DataType, Intrinsic]] = {}
    """(x, y) gives x * 2^floor(y)."""
    fraction: ClassVar[Intrinsic | None] = None
    """x - floor(x) in float32, and 0 for an infinity. It is only of use beside `scale`."""

    # Permutes
    permute_words: ClassVar[Intrinsic | None] = None
    """(table, positions) looks up float32 in one register of at least eight, modulo its length."""
    permute_bytes: ClassVar[Intrinsic | None] = None
    """(low, high, positions) looks up bytes in two registers of 16."""
    select_bytes: ClassVar[Intrinsic | None] = None
    """(table, positions) looks up bytes in one register of 16, and gives 0 for a position beyond it."""

    # Dot products. Each lane of the result takes the products of the elements that lie in it.
    byte_pairs: ClassVar[Intrinsic | None] = None
    """(uint8, int8) gives int16, which may saturate."""
    short_pairs: ClassVar[Intrinsic | None] = None
    """(int16, int16) gives int32."""
    small_byte_dot: ClassVar[Intrinsic | None] = None
    """(int32 total, bytes from 0 to 127, int8) adds to the total."""
    byte_dot_type: ClassVar[DataType] = int8

    @property
    def byte_dot(self) -> Intrinsic | None:
        """(int32 total, `byte_dot_type`, int8) adds to the total."""
        return None

    @property
    def byte_matrix(self) -> Intrinsic | None:
        """(int32 total, int8, int8) adds the 2x2 products of two rows and two columns, each of eight bytes."""
        return None

    @property
    def short_dot(self) -> Intrinsic | None:
        """(int32 total, int16, int16) adds to the total."""
        return None

    @property
    def bfloat_dot(self) -> Intrinsic | None:
        """(float32 total, bfloat16, bfloat16) adds to the total."""
        return None

    def gains_from(self, precision: str) -> bool:
        """Whether products of such operands are faster than those of float32."""
        return {"bfloat16": self.bfloat_dot, "int16": self.short_pairs}.get(precision) is not None

    # The step machine
    pause: ClassVar[Intrinsic | None] = None
    """Eases a spinning loop."""
    clock: ClassVar[Intrinsic] = Intrinsic("llvm.readcyclecounter")

    @property
    def convention(self) -> str:
        """LLVM's name for the way that the system calls functions of a few integers."""
        return "ccc"

    @property
    def llvm_features(self) -> frozenset[str]:
        return self.features | self.llvm_settings

    def lanes(self, dtype: DataType) -> int:
        return self.vector_bytes // dtype.itemsize

    def most_rows(self, vectors: int) -> int:
        """Of a tile of sums with so many vectors a row, however few registers its loop seems to need."""
        return self.registers

    def has_masks(self, dtype: DataType) -> bool:
        return dtype.itemsize in self.masked_itemsizes

    def __repr__(self) -> str:
        """The same in every process, since it is part of the cache's keys."""
        return f"{type(self).__name__}({ {**vars(self), 'features': sorted(self.features)} })"
