"""Values that exist at run time: registers and pointers. Using them emits instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from webnn.ir.types import DataType, bfloat16, boolean, float16, float32, float64, int64, uint8

if TYPE_CHECKING:
    from webnn.compiler.dsl.emitter import Emitter

Index: TypeAlias = "int | Reg"
Number: TypeAlias = "float | Reg"

_FLOATS = {float64: "double", float32: "float", float16: "half"}


def type_name(dtype: DataType, lanes: int = 1) -> str:
    """bfloat16 is held as its bits, since LLVM would call a library for it."""
    element = "i1" if dtype is boolean else _FLOATS.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DataType, lanes: int = 1) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    element = f"f{dtype.bits}" if dtype in _FLOATS else type_name(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


class Reg:
    """A scalar or a vector. Numbers and scalars spread to the other operand's lanes, but types never mix.

    Arithmetic needs integers, float32 or float64: narrower floats are only loaded, cast and stored.
    """

    __slots__ = ("depth", "dtype", "k", "known", "lanes", "text")

    def __init__(self, k: Emitter, text: str, dtype: DataType, lanes: int, depth: int) -> None:
        self.k, self.text, self.dtype, self.lanes, self.depth = k, text, dtype, lanes, depth
        self.known: float | None = None
        """The value of every lane, if this is a constant."""

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python; use `when` or `select`")

    def _binary(self, a: Number, b: Number, integer: str, real: str = "") -> Reg:
        a, b = self.k.alike(a, b)
        if a.dtype in (float16, bfloat16) or (a.dtype.is_float and not real):
            raise TypeError(f"{integer or real} is not defined for {a.dtype}")
        return self.k.pure(f"{real if a.dtype.is_float else integer} {a}, {b.text}", a.dtype, a.lanes, a, b)

    def __add__(self, other: Number) -> Reg:
        return self if self._is_identity(other, 0) else self._binary(self, other, "add", "fadd")

    def __sub__(self, other: Number) -> Reg:
        return self if self._is_identity(other, 0) else self._binary(self, other, "sub", "fsub")

    def __mul__(self, other: Number) -> Reg:
        return self if self._is_identity(other, 1) else self._binary(self, other, "mul", "fmul")

    def _is_identity(self, other: Number, identity: int) -> bool:
        return isinstance(other, int) and other == identity and not self.dtype.is_float

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Number) -> Reg:
        return self._binary(other, self, "sub", "fsub")

    def __truediv__(self, other: Number) -> Reg:
        """For integers this rounds toward zero, gives 0 for a divisor of 0, and never traps."""
        if self.dtype.is_float:
            return self._binary(self, other, "", "fdiv")
        k, (a, b) = self.k, self.k.alike(self, other)
        instruction = "sdiv" if a.dtype.is_signed else "udiv"
        if b.known is not None and b.known > 0:
            return self._binary(a, b, instruction)
        awkward = b.eq(0) | b.eq(-1) if a.dtype.is_signed else b.eq(0)
        return k.select(awkward, a * b, self._binary(a, k.select(awkward, 1, b), instruction))

    def __rtruediv__(self, other: Number) -> Reg:
        return self.k.alike(other, self)[0] / self

    def __floordiv__(self, other: Index) -> Reg:
        """Division of counts: neither side is negative. A divisor of 0 acts as 1."""
        if isinstance(other, int):
            return self if other <= 1 else self._binary(self, other, "udiv")
        quotient = self._binary(self, self.k.max(other, 1), "udiv")
        # Once LLVM sees a division in an address, it dares not hoist that, and works it out in the innermost loop.
        return self.k.pure(f"freeze {quotient}", quotient.dtype, quotient.lanes, quotient)

    def __rfloordiv__(self, other: int) -> Reg:
        return self.k.alike(other, self)[0] // self

    def __mod__(self, other: Index) -> Reg:
        return self - self // other * other

    def __neg__(self) -> Reg:
        return self.k.pure(f"fneg {self}", self.dtype, self.lanes, self) if self.dtype.is_float else 0 - self

    def __and__(self, other: Index) -> Reg:
        return self._binary(self, other, "and")

    def __or__(self, other: Index) -> Reg:
        return self._binary(self, other, "or")

    def __xor__(self, other: Index) -> Reg:
        return self._binary(self, other, "xor")

    def __invert__(self) -> Reg:
        return self ^ -1

    def __lshift__(self, count: Index) -> Reg:
        """As with `>>`, the count must be less than the width."""
        return self._binary(self, count, "shl")

    def __rshift__(self, count: Index) -> Reg:
        return self._binary(self, count, "ashr" if self.dtype.is_signed else "lshr")

    def _compare(self, relation: str, other: Number) -> Reg:
        a, b = self.k.alike(self, other)
        if a.dtype.is_float:
            instruction = f"fcmp {'u' if relation == 'ne' else 'o'}{relation}"
        else:
            instruction = f"icmp {'' if relation in ('eq', 'ne') else 's' if a.dtype.is_signed else 'u'}{relation}"
        return self.k.pure(f"{instruction} {a}, {b.text}", boolean, a.lanes, a, b)

    def eq(self, other: Number) -> Reg:
        return self._compare("eq", other)

    def ne(self, other: Number) -> Reg:
        return self._compare("ne", other)

    def __lt__(self, other: Number) -> Reg:
        return self._compare("lt", other)

    def __le__(self, other: Number) -> Reg:
        return self._compare("le", other)

    def __gt__(self, other: Number) -> Reg:
        return self._compare("gt", other)

    def __ge__(self, other: Number) -> Reg:
        return self._compare("ge", other)

    def convert(self, instruction: str, dtype: DataType, lanes: int | None = None) -> Reg:
        """One bare LLVM conversion."""
        lanes = lanes or self.lanes
        if type_name(dtype, lanes) == self.type:
            return Reg(self.k, self.text, dtype, lanes, self.depth)
        return self.k.pure(f"{instruction} {self} to {type_name(dtype, lanes)}", dtype, lanes, self)

    def bits_as(self, dtype: DataType) -> Reg:
        """The same bits as another type, in as many lanes as that takes."""
        width = self.lanes * (1 if self.dtype is boolean else 8 * self.dtype.itemsize)
        return self.convert("bitcast", dtype, width // (1 if dtype is boolean else 8 * dtype.itemsize))

    def as_bfloat_pairs(self) -> str:
        """These bits as an intrinsic's argument of LLVM's own bfloat type."""
        pairs = f"<{2 * self.lanes} x bfloat>"
        return f"{pairs} {self.k.effect(f'bitcast {self} to {pairs}', self.dtype, self.lanes).text}"

    def to(self, dtype: DataType) -> Reg:
        """Converts as the `cast` operator does."""
        from webnn.compiler.dsl.casts import cast

        return self if dtype is self.dtype else cast(self, dtype)

    def spread(self, lanes: int) -> Reg:
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"{self.lanes} lanes cannot become {lanes}")
        if self.known is not None:
            return self.k.constant(self.known, self.dtype, lanes)
        vector = type_name(self.dtype, lanes)
        first = self.k.pure(f"insertelement {vector} poison, {self}, i64 0", self.dtype, lanes, self)
        return first.shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int], second: Reg | None = None) -> Reg:
        """Picks lanes by number; those of `second` follow this vector's."""
        other = second if second is not None else self
        if len(lanes) == 1:
            return self.lane(lanes[0]) if lanes[0] < self.lanes else other.lane(lanes[0] - self.lanes)
        if self.lanes == 1:
            return self.spread(2).shuffle([2 * lane for lane in lanes], other.spread(2))
        picks = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.k.pure(f"shufflevector {self}, {other}, {picks}", self.dtype, len(lanes), self, other)

    def lane(self, number: Index) -> Reg:
        position = self.k.index(number)
        return (
            self
            if self.lanes == 1
            else self.k.pure(f"extractelement {self}, {position}", self.dtype, 1, self, position)
        )

    def with_lane(self, number: Index, scalar: Reg) -> Reg:
        position = self.k.index(number)
        if self.lanes == 1:
            return scalar
        return self.k.pure(
            f"insertelement {self}, {scalar}, {position}", self.dtype, self.lanes, self, scalar, position
        )


class Pointer:
    """An address and the type of what is there. Offsets count elements; nothing needs to be aligned."""

    __slots__ = ("depth", "dtype", "k", "text")

    def __init__(self, k: Emitter, text: str, dtype: DataType, depth: int) -> None:
        self.k, self.text, self.dtype, self.depth = k, text, dtype, depth

    def __str__(self) -> str:
        return f"ptr {self.text}"

    @property
    def _stored(self) -> DataType:
        return uint8 if self.dtype is boolean else self.dtype

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        step = self.k.index(offset)
        moved = self.k.pure(f"getelementptr {type_name(self._stored)}, {self}, {step}", int64, 1, self, step)
        return Pointer(self.k, moved.text, self.dtype, moved.depth)

    def of(self, dtype: DataType) -> Pointer:
        return Pointer(self.k, self.text, dtype, self.depth)

    @property
    def address(self) -> Reg:
        return self.k.pure(f"ptrtoint {self} to i64", int64, 1, self)

    def __getitem__(self, offset: Index) -> Reg:
        return self.load(offset)

    def __setitem__(self, offset: Index, value: Number) -> None:
        self.store(value if isinstance(value, Reg) else self.k.constant(value, self.dtype), offset)

    def load(self, offset: Index = 0, lanes: int = 1, mask: Reg | None = None) -> Reg:
        """Lanes outside `mask` touch no memory and read as 0."""
        k, at, stored = self.k, self + offset, self._stored
        if mask is None:
            return k.effect(f"load {type_name(stored, lanes)}, {at}, align 1", stored, lanes).to(self.dtype)
        if lanes == 1:
            return k.select_pointer(mask, at, k.zeros(self.dtype)).load()
        name = f"llvm.masked.load.{type_suffix(stored, lanes)}.p0"
        zeros = k.constant(0, stored, lanes)
        return k.intrinsic(name, stored, lanes, at, mask.spread(lanes), zeros, pure=False).to(self.dtype)

    def store(self, value: Reg, offset: Index = 0, mask: Reg | None = None) -> None:
        if value.dtype is not self.dtype:
            raise TypeError(f"{value.dtype} cannot be stored as {self.dtype}")
        k, at, value = self.k, self + offset, value.to(self._stored)
        if mask is None:
            k.line(f"store {value}, {at}, align 1")
        elif value.lanes == 1:
            with k.when(mask):
                k.line(f"store {value}, {at}, align 1")
        else:
            if "avx512f" in k.target.features and value.dtype.bits < 32 and value.dtype is not float16:
                # LLVM turns a narrowing store under a constant one-lane mask into a 32-bit store, so hide the mask.
                unknown_one = k.pure('call i64 asm "", "=r,0"(i64 1) nounwind willreturn memory(none)', int64, 1)
                mask = mask & unknown_one.ne(0)
            k.procedure(
                f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0", value, at, mask.spread(value.lanes)
            )

    def gather(self, offsets: Reg, mask: Reg | None = None) -> Reg:
        """Loads each lane from its own offset, which is signed."""
        k, lanes, stored = self.k, offsets.lanes, self._stored
        if lanes == 1:
            return self.load(offsets, 1, mask)
        addresses = k.effect(f"getelementptr {type_name(stored)}, {self}, {offsets}", int64, lanes)
        enabled = k.constant(1, boolean, lanes) if mask is None else mask.spread(lanes)
        name = f"llvm.masked.gather.{type_suffix(stored, lanes)}.v{lanes}p0"
        arguments = f"<{lanes} x ptr> {addresses.text}", enabled, k.constant(0, stored, lanes)
        return k.intrinsic(name, stored, lanes, *arguments, pure=False).to(self.dtype)

    def stream(self, value: Reg, offset: Index = 0) -> None:
        """Stores a whole, aligned vector past the caches. `Emitter.fence` must follow the last one."""
        self.k.line(f"store {value}, {self + offset}, align {value.lanes * value.dtype.itemsize}, !nontemporal !0")

    def prefetch(self, offset: Index = 0, level: Literal[1, 2] = 1, to_write: bool = False) -> None:
        """Any address is safe."""
        self.k.procedure("llvm.prefetch.p0", self + offset, f"i32 {to_write:d}", f"i32 {4 - level}", "i32 1")

    def acquire(self, offset: Index = 0) -> Reg:
        return self.k.effect(f"load atomic i64, {self + offset} acquire, align 8", int64, 1)

    def release(self, value: Index, offset: Index = 0) -> None:
        self.k.line(f"store atomic {self.k.index(value)}, {self + offset} release, align 8")

    def atomically(self, operation: Literal["add", "xchg"], value: Index, offset: Index = 0) -> Reg:
        """Returns what was there before."""
        return self.k.effect(f"atomicrmw {operation} {self + offset}, {self.k.index(value)} acq_rel", int64, 1)
