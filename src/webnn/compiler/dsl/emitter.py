"""Writes functions as LLVM IR text. The emitter makes registers and pointers, and using those emits instructions.

A pure instruction is emitted once however often it is asked for, and a scalar one moves out to the outermost scope
that has its operands. So kernels spell index arithmetic where it reads best.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeAlias

import xxhash

from webnn.compiler.dsl.spelling import literal, type_name, type_suffix
from webnn.compiler.isa import Intrinsic, Target
from webnn.errors import NotSupportedError
from webnn.ir.types import DataType, bfloat16, boolean, float16, int64, uint8

Index: TypeAlias = "int | Reg"
Number: TypeAlias = "float | Reg"
Argument: TypeAlias = "Reg | Pointer | str"
Direction = Literal["floor", "ceil", "trunc", "roundeven"]
MAX_INSTRUCTIONS = 200_000
"""In one function. Beyond this, LLVM takes minutes."""


class Routine(ABC):
    """A function that many kernels call. Subclasses are frozen dataclasses, and equal ones are compiled once."""

    @abstractmethod
    def emit(self, k: Emitter, *arguments: Reg) -> None:
        """Every argument arrives as an int64."""


class BaseModule(ABC):
    """The functions that become one object file."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, str] = {}
        self.routines: dict[Routine, str] = {}

    def source(self) -> str:
        return "\n".join([*self.declarations.values(), *self.functions.values(), ""])

    @abstractmethod
    def cast(self, x: Reg, dtype: DataType, /) -> Reg: ...

    @abstractmethod
    def expand_fma(self, a: Reg, b: Reg, c: Reg, /) -> Reg: ...

    @abstractmethod
    def expand_rounding(self, direction: str, x: Reg, /) -> Reg: ...

    @abstractmethod
    def by_register(self, function: Callable[..., Reg], /, *arguments: Reg) -> Reg: ...


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[str, Reg] = field(default_factory=dict)


class Variable:
    """A value that changes across loops and branches."""

    def __init__(self, k: Emitter, initial: Reg) -> None:
        self.k, self.dtype, self.lanes = k, initial.dtype, initial.lanes
        self._slot = k.pure(f"alloca {initial.type} ; {k.name()}", int64, 1).text
        self.value = initial

    @property
    def value(self) -> Reg:
        return self.k.effect(f"load {type_name(self.dtype, self.lanes)}, ptr {self._slot}", self.dtype, self.lanes)

    @value.setter
    def value(self, new: Number) -> None:
        new = new if isinstance(new, Reg) else self.k.constant(new, self.dtype)
        if new.dtype is not self.dtype:
            raise TypeError(f"a {self.dtype} variable cannot take {new.dtype}")
        self.k.line(f"store {new.spread(self.lanes)}, ptr {self._slot}")


class Emitter:
    """One function, whose parameters and result are int64. `close` adds it to the module."""

    def __init__(self, module: BaseModule, name: str, parameters: int, is_routine: bool = False) -> None:
        self.module, self.target, self._name = module, module.target, name
        self.parameters = [Reg(self, f"%p{number}", int64, 1, 0) for number in range(parameters)]
        linkage = "internal" if is_routine else f"dso_local {self.target.convention}"
        self._header = f"define {linkage} i64 @{name}({', '.join(map(str, self.parameters))}) #0 {{"
        self._scopes = [_Scope()]
        self._loop_exits: list[str] = []
        self._count = 0

    def close(self) -> None:
        self.module.functions[self._name] = "\n".join([self._header, *self._scopes[0].lines, "ret i64 0", "}"])

    # Instructions

    def name(self) -> str:
        self._count += 1
        if self._count > MAX_INSTRUCTIONS:
            raise NotSupportedError(f"a kernel would be over the limit of {MAX_INSTRUCTIONS} instructions")
        return f"v{self._count}"

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def effect(self, instruction: str, dtype: DataType, lanes: int) -> Reg:
        """An instruction that stays where it is written."""
        result = Reg(self, f"%{self.name()}", dtype, lanes, len(self._scopes) - 1)
        self.line(f"{result.text} = {instruction}")
        return result

    def pure(self, instruction: str, dtype: DataType, lanes: int, *operands: Reg | Pointer) -> Reg:
        """An instruction that cannot trap and whose result depends on `operands` alone."""
        for scope in reversed(self._scopes):
            if (found := scope.known.get(instruction)) is not None:
                return found if found.dtype is dtype else Reg(self, found.text, dtype, lanes, found.depth)
        # Vectors stay put: hoisting them would take registers from the loops in between.
        hoist = lanes == 1 or dtype is boolean
        depth = max((operand.depth for operand in operands), default=0) if hoist else len(self._scopes) - 1
        result = self._scopes[depth].known[instruction] = Reg(self, f"%{self.name()}", dtype, lanes, depth)
        lines = self._scopes[depth].lines
        lines.insert(0 if instruction.startswith("alloca") else len(lines), f"{result.text} = {instruction}")
        return result

    def _callee(self, name: str, result: str, arguments: Sequence[Argument]) -> str:
        types = ", ".join(
            str(argument).rsplit(" ", 1)[0] if not isinstance(argument, Reg) else argument.type
            for argument in arguments
        )
        self.module.declarations[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, dtype: DataType, lanes: int, *arguments: Argument, pure: bool = True) -> Reg:
        """Calls an LLVM intrinsic that every processor has."""
        call = self._callee(name, type_name(dtype, lanes), arguments)
        operands = [argument for argument in arguments if not isinstance(argument, str)]
        return self.pure(call, dtype, lanes, *operands) if pure else self.effect(call, dtype, lanes)

    def instruction(self, which: Intrinsic, dtype: DataType, *operands: Argument, pure: bool = True) -> Reg:
        """One of the target's own, whose result is a whole register."""
        return self.intrinsic(which.name, dtype, self.target.lanes(dtype), *which.arguments(operands), pure=pure)

    def pinned(self, vector: Reg) -> Reg:
        """The same register. LLVM can neither regroup a sum through it, nor move loads and other pins past it."""
        if self.target.vector_constraint is None:
            return vector
        assembly = f'asm sideeffect "", "={self.target.vector_constraint},0"({vector})'
        return self.effect(f"call {vector.type} {assembly}", vector.dtype, vector.lanes)

    def procedure(self, name: str, *arguments: Argument) -> None:
        """Calls an LLVM intrinsic that has no result."""
        self.line(self._callee(name, "void", arguments))

    def call(self, callee: Routine | Reg, *arguments: Index | Pointer) -> Reg:
        """Calls a routine, or the function at an address."""
        words = [a.address if isinstance(a, Pointer) else self.index(a) for a in arguments]
        if isinstance(callee, Reg):
            function = f"{self.target.convention} i64 {self.pointer(callee, uint8).text}"
        else:
            if callee not in self.module.routines:
                self.module.routines[callee] = f"{type(callee).__name__}{len(self.module.routines)}"
                inner = Emitter(self.module, self.module.routines[callee], len(words), is_routine=True)
                callee.emit(inner, *inner.parameters)
                inner.close()
            function = f"i64 @{self.module.routines[callee]}"
        return self.effect(f"call {function}({', '.join(map(str, words))})", int64, 1)

    # Values

    def constant(self, value: float, dtype: DataType, lanes: int = 1) -> Reg:
        text = literal(value, dtype)
        result = Reg(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes, 0)
        result.known = value
        return result

    def vector(self, values: Sequence[float], dtype: DataType) -> Reg:
        if len(values) == 1:
            return self.constant(values[0], dtype)
        text = ", ".join(f"{type_name(dtype)} {literal(value, dtype)}" for value in values)
        return Reg(self, f"<{text}>", dtype, len(values), 0)

    def index(self, value: Index) -> Reg:
        return value.to(int64) if isinstance(value, Reg) else self.constant(value, int64)

    def alike(self, *values: Number) -> list[Reg]:
        """Gives numbers the data type of the registers among `values` (or int64), and all of them the same lanes."""
        registers = [value for value in values if isinstance(value, Reg)]
        dtype, lanes = registers[0].dtype if registers else int64, max((r.lanes for r in registers), default=1)
        if any(register.dtype is not dtype for register in registers):
            raise TypeError(f"cannot mix {', '.join(register.dtype for register in registers)}")
        return [v.spread(lanes) if isinstance(v, Reg) else self.constant(v, dtype, lanes) for v in values]

    def variable(self, initial: Index) -> Variable:
        return Variable(self, initial if isinstance(initial, Reg) else self.index(initial))

    def pointer(self, address: Reg, dtype: DataType) -> Pointer:
        converted = self.pure(f"inttoptr {address} to ptr", int64, 1, address)
        return Pointer(self, converted.text, dtype, converted.depth)

    def stack(self, dtype: DataType, count: int) -> Pointer:
        """Memory for this call alone."""
        slot = self.pure(f"alloca [{count * dtype.itemsize} x i8], align 64 ; {self.name()}", int64, 1)
        return Pointer(self, slot.text, dtype, 0)

    def zeros(self, dtype: DataType) -> Pointer:
        """One vector of zeros, to read only."""
        self.module.declarations["zeros"] = "@zeros = internal constant [64 x i8] zeroinitializer, align 64"
        return Pointer(self, "@zeros", dtype, 0)

    def table(self, values: Sequence[float], dtype: DataType) -> Pointer:
        """Constants in the library itself, to read only."""
        elements = ", ".join(f"{type_name(dtype)} {literal(value, dtype)}" for value in values)
        name = f"table{xxhash.xxh3_128_hexdigest(elements.encode())}"
        self.module.declarations[name] = (
            f"@{name} = internal constant [{len(values)} x {type_name(dtype)}] [{elements}]"
        )
        return Pointer(self, f"@{name}", dtype, 0)

    def exported_words(self, name: str, count: int) -> Pointer:
        """Words in the library itself, which `Image.filled` sets before it is loaded."""
        self.module.declarations[name] = f"@{name} = dso_local global [{count} x i64] zeroinitializer, align 64"
        return Pointer(self, f"@{name}", int64, 0)

    def lanes_below(self, count: Index, lanes: int) -> Reg:
        """The mask of the first `count` lanes. Any count is fine."""
        if isinstance(count, int):
            return self.vector([lane < count for lane in range(lanes)], boolean)
        return self.vector(range(lanes), DataType.int32) < self.min(self.max(count, 0), lanes).to(DataType.int32)

    # Arithmetic

    def select(self, condition: Reg, true: Number, false: Number) -> Reg:
        a, b = (x.spread(max(x.lanes, condition.lanes)) for x in self.alike(true, false))
        return self.pure(f"select {condition}, {a}, {b}", a.dtype, a.lanes, condition, a, b)

    def select_pointer(self, condition: Reg, true: Pointer, false: Pointer) -> Pointer:
        chosen = self.pure(f"select {condition}, {true}, {false}", int64, 1, condition, true, false)
        return Pointer(self, chosen.text, true.dtype, chosen.depth)

    def function(self, name: str, *arguments: Number) -> Reg:
        """An LLVM intrinsic whose operands and result have one type: sqrt, copysign, ctpop..."""
        first, *rest = self.alike(*arguments)
        return self.intrinsic(
            f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}", first.dtype, first.lanes, first, *rest
        )

    def rounded(self, direction: Direction, x: Reg) -> Reg:
        return self.function(direction, x) if self.target.has_rounding else self.module.expand_rounding(direction, x)

    def fma(self, a: Number, b: Number, c: Number) -> Reg:
        """a * b + c, whose product is not rounded. Some processors take many instructions for it."""
        a, b, c = self.alike(a, b, c)
        if not a.dtype.is_float:
            return a * b + c
        is_known_to_llvm = self.target.has_fma and not self.target.fused
        return self.function("fma", a, b, c) if is_known_to_llvm else self.module.expand_fma(a, b, c)

    def multiply_add(self, a: Reg, b: Number, c: Number) -> Reg:
        """a * b + c in the fastest way, which may round the product."""
        return self.fma(a, b, c) if self.target.has_fma else a * b + c

    def abs(self, x: Reg) -> Reg:
        return self.function("fabs", x) if x.dtype.is_float else self.max(x, -x) if x.dtype.is_signed else x

    def max(self, a: Number, b: Number) -> Reg:
        """NaN if either is. Against a constant this is one instruction."""
        return self._extreme("max", a, b)

    def min(self, a: Number, b: Number) -> Reg:
        return self._extreme("min", a, b)

    def _extreme(self, which: str, a: Number, b: Number) -> Reg:
        a, b = self.alike(a, b)
        if not a.dtype.is_float:
            return self.function(("s" if a.dtype.is_signed else "u") + which, a, b)
        if self.target.has_nan_extremes:
            return self.function(f"{which}imum", a, b)
        a, b = (b, a) if a.known is not None else (a, b)
        if a.lanes > 1 and (pseudo := self.target.pseudo_extremes.get((which, a.dtype))):
            keeps_nan_of_a = self.module.by_register(partial(self.instruction, pseudo, a.dtype), a, b)
        else:
            keeps_nan_of_a = self.select(b > a if which == "max" else b < a, b, a)
        return keeps_nan_of_a if b.known is not None and b.known == b.known else self.select(b.ne(b), b, keeps_nan_of_a)

    def reduce(self, combine: Callable[[Reg, Reg], Reg], vector: Reg) -> Reg:
        """Combines the lanes of a vector, whose count is a power of two, into a scalar."""
        while vector.lanes > 1:
            half = vector.lanes // 2
            vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
        return vector

    def any(self, mask: Reg) -> Reg:
        name = f"llvm.vector.reduce.or.v{mask.lanes}i1"
        return mask if mask.lanes == 1 else self.intrinsic(name, boolean, 1, mask)

    # Control

    @contextmanager
    def _scope(self, before: Sequence[str], after: Sequence[str]) -> Iterator[None]:
        self._scopes.append(_Scope())
        yield
        inner = self._scopes.pop()
        self._scopes[-1].lines += [*before, *inner.lines, *after]

    @contextmanager
    def when(self, condition: Reg | bool) -> Iterator[None]:
        body, end = self.name(), self.name()
        test = condition if isinstance(condition, Reg) else self.constant(condition, boolean)
        with self._scope([f"br {test}, label %{body}, label %{end}", f"{body}:"], [f"br label %{end}", f"{end}:"]):
            yield

    def branches(self, condition: Reg | bool) -> Iterator[bool]:
        """`for holds in k.branches(c):` emits its body for both cases, or for one if Python knows which."""
        if isinstance(condition, bool):
            yield condition
        else:
            for case in self.switch(condition.to(int64), [1]):
                yield case is not None

    def switch(self, selector: Reg, cases: Sequence[int]) -> Iterator[int | None]:
        """Yields each case, then None for all other values, and emits the loop's body as that arm."""
        arms, end = {case: self.name() for case in (*cases, None)}, self.name()
        table = " ".join(f"{selector.type} {case}, label %{arms[case]}" for case in cases)
        text = [f"switch {selector}, label %{arms[None]} [{table}]"]
        for case, label in arms.items():
            self._scopes.append(_Scope())
            yield case
            text += [f"{label}:", *self._scopes.pop().lines, f"br label %{end}"]
        self._scopes[-1].lines += [*text, f"{end}:"]

    def loop(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Reg]:
        """A machine loop over `range(start, stop, step)`, with a positive step. Its Python body runs once."""
        start, stop = (0, start) if stop is None else (start, stop)
        first, last, stride = self.index(start), self.index(stop), self.index(step)
        before, body, latch, end = (self.name() for _ in range(4))
        counter = Reg(self, f"%{self.name()}", int64, 1, len(self._scopes))
        enter = (
            self.constant(start < stop, boolean) if isinstance(start, int) and isinstance(stop, int) else first < last
        )
        head = [f"br label %{before}", f"{before}:", f"br {enter}, label %{body}, label %{end}", f"{body}:"]
        head.append(f"{counter.text} = phi i64 [{first.text}, %{before}], [{counter.text}.next, %{latch}]")
        tail = [f"br label %{latch}", f"{latch}:", f"{counter.text}.next = add nsw {counter}, {stride.text}"]
        tail.append(f"{counter.text}.more = icmp slt {counter}.next, {last.text}")
        tail += [f"br i1 {counter.text}.more, label %{body}, label %{end}", f"{end}:"]
        self._loop_exits.append(end)
        with self._scope(head, tail):
            yield counter
        self._loop_exits.pop()

    def vector_loop(self, count: Index, lanes: int) -> Iterator[tuple[Index, Reg | None]]:
        """Yields (position, mask) for the whole vectors of `range(count)`, then for any masked tail."""
        whole = count // lanes * lanes
        if not isinstance(whole, int) or whole > lanes:
            yield from ((position, None) for position in self.loop(0, whole, lanes))
        elif whole:
            yield 0, None
        if not isinstance(count, int):
            with self.when(whole < count):
                yield whole, self.lanes_below(count - whole, lanes)
        elif count % lanes:
            yield whole, self.lanes_below(count % lanes, lanes)

    @contextmanager
    def forever(self) -> Iterator[None]:
        body, end = self.name(), self.name()
        self._loop_exits.append(end)
        with self._scope([f"br label %{body}", f"{body}:"], [f"br label %{body}", f"{end}:"]):
            yield
        self._loop_exits.pop()

    def leave_if(self, condition: Reg) -> None:
        """Breaks out of the innermost loop."""
        onward = self.name()
        self.line(f"br {condition}, label %{self._loop_exits[-1]}, label %{onward}\n{onward}:")

    def ret(self, result: Index = 0) -> None:
        self.line(f"ret {self.index(result)}\n{self.name()}:")

    def pause(self) -> None:
        """Eases a spinning loop."""
        if pause := self.target.pause:
            self.procedure(pause.name, *pause.arguments([]))

    def clock(self) -> Reg:
        """Ticks at some steady rate."""
        return self.intrinsic(self.target.clock.name, int64, 1, pure=False)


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
            quotient = self._binary(self, other, "", "fdiv")
            if quotient.lanes == 1 or self.known or not isinstance(other, Reg) or other.known:
                return quotient
            # LLVM takes a lane that is 0 in both operands to be 0 in the quotient, and drops masks that hide its NaN.
            return self.k.function("arithmetic.fence", quotient)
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
            if self.k.target.misreads_comparisons and a.lanes > 1:
                a, b = (x if x.known is not None else x._disguised() for x in (a, b))
        else:
            instruction = f"icmp {'' if relation in ('eq', 'ne') else 's' if a.dtype.is_signed else 'u'}{relation}"
        return self.k.pure(f"{instruction} {a}, {b.text}", boolean, a.lanes, a, b)

    def _disguised(self) -> Reg:
        """The same floats, though LLVM cannot tell. It would merge the fence with that of a quotient."""
        return self.k.function("arithmetic.fence", self.k.pure(f"freeze {self}", self.dtype, self.lanes, self))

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
        return self if dtype is self.dtype else self.k.module.cast(self, dtype)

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
            if k.target.widens_masked_stores and value.dtype.bits < 32 and value.dtype is not float16:
                # LLVM must not see that the mask is constant.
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

    def prefetch(self, offset: Index = 0, level: Literal[1, 2] = 1, to_write: bool = False) -> None:
        """Any address is safe."""
        if self.k.target.has_prefetch:
            self.k.procedure("llvm.prefetch.p0", self + offset, f"i32 {to_write:d}", f"i32 {4 - level}", "i32 1")

    def acquire(self, offset: Index = 0) -> Reg:
        return self.k.effect(f"load atomic i64, {self + offset} acquire, align 8", int64, 1)

    def release(self, value: Index, offset: Index = 0) -> None:
        self.k.line(f"store atomic {self.k.index(value)}, {self + offset} release, align 8")

    def atomically(self, operation: Literal["add", "xchg"], value: Index, offset: Index = 0) -> Reg:
        """Returns what was there before."""
        return self.k.effect(f"atomicrmw {operation} {self + offset}, {self.k.index(value)} acq_rel", int64, 1)
