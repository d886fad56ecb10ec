"""Writes functions as LLVM IR text.

A pure instruction is emitted once however often it is asked for, and a scalar one moves out to the outermost scope
that has its operands. So kernels spell index arithmetic where it reads best.
"""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from webnn.compiler.dsl.values import Index, Number, Pointer, Reg, type_name, type_suffix
from webnn.errors import NotSupportedError
from webnn.ir.types import DataType, bfloat16, boolean, float16, int64, uint8

if TYPE_CHECKING:
    from webnn.runtime.target import Target

Argument = Reg | Pointer | str
MAX_INSTRUCTIONS = 200_000
"""In one function. Beyond this, LLVM takes minutes."""


class Routine(ABC):
    """A function that many kernels call. Subclasses are frozen dataclasses, and equal ones are compiled once."""

    @abstractmethod
    def emit(self, k: Emitter, *arguments: Reg) -> None:
        """Every argument arrives as an int64."""


class Module:
    """The functions that become one object file."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.functions: list[str] = []
        self.routines: dict[Routine, str] = {}

    def source(self) -> str:
        return "\n".join([*self.declarations.values(), *self.functions, "!0 = !{i32 1}", ""])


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

    def __init__(self, module: Module, name: str, parameters: int, is_routine: bool = False) -> None:
        self.module, self.target = module, module.target
        self.parameters = [Reg(self, f"%p{number}", int64, 1, 0) for number in range(parameters)]
        linkage = "internal" if is_routine else f"dso_local {self.target.convention}"
        self._header = f"define {linkage} i64 @{name}({', '.join(map(str, self.parameters))}) #0 {{"
        self._scopes = [_Scope()]
        self._loop_exits: list[str] = []
        self._count = 0

    def close(self) -> None:
        self.module.functions.append("\n".join([self._header, *self._scopes[0].lines, "ret i64 0", "}"]))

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
        """Calls an LLVM intrinsic. One that the target lacks aborts the process, so check `target.features` first."""
        call = self._callee(name, type_name(dtype, lanes), arguments)
        operands = [argument for argument in arguments if not isinstance(argument, str)]
        return self.pure(call, dtype, lanes, *operands) if pure else self.effect(call, dtype, lanes)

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
        text = _literal(value, dtype)
        result = Reg(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes, 0)
        result.known = value
        return result

    def vector(self, values: Sequence[float], dtype: DataType) -> Reg:
        if len(values) == 1:
            return self.constant(values[0], dtype)
        text = ", ".join(f"{type_name(dtype)} {_literal(value, dtype)}" for value in values)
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
        elements = ", ".join(f"{type_name(dtype)} {_literal(value, dtype)}" for value in values)
        name = f"@table{xxhash.xxh3_128_hexdigest(elements.encode())}"
        self.module.declarations[name] = f"{name} = internal constant [{len(values)} x {type_name(dtype)}] [{elements}]"
        return Pointer(self, name, dtype, 0)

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
        """An LLVM intrinsic whose operands and result have one type: sqrt, floor, ceil, roundeven, copysign..."""
        first, *rest = self.alike(*arguments)
        return self.intrinsic(
            f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}", first.dtype, first.lanes, first, *rest
        )

    def fma(self, a: Number, b: Number, c: Number) -> Reg:
        """a * b + c, rounded once."""
        a, b, c = self.alike(a, b, c)
        return self.function("fma", a, b, c) if a.dtype.is_float else a * b + c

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
        if not self.target.is_x86:
            return self.function(f"{which}imum", a, b)
        a, b = (b, a) if a.known is not None else (a, b)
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
        self.procedure(*(["llvm.x86.sse2.pause"] if self.target.is_x86 else ["llvm.aarch64.isb", "i32 15"]))

    def clock(self) -> Reg:
        """Ticks at some steady rate."""
        return self.intrinsic("llvm.readcyclecounter", int64, 1, pure=False)

    def fence(self) -> None:
        self.procedure("llvm.x86.sse.sfence") if self.target.is_x86 else self.line("fence release")


def _literal(value: float, dtype: DataType) -> str:
    if dtype is boolean:
        return "true" if value else "false"
    if not dtype.is_float:
        width = 8 * dtype.itemsize
        return str((int(value) + (1 << width - 1)) % (1 << width) - (1 << width - 1))
    with np.errstate(over="ignore"):
        rounded = np.array(value, np.float64).astype(dtype.numpy)
    if dtype in (float16, bfloat16):
        return f"0xH{int(rounded.view(np.uint16)):04X}" if dtype is float16 else str(rounded.view(np.int16))
    return f"0x{struct.pack('>d', float(rounded)).hex()}"
