"""Emits the text of errors. A template has `{}` for a number, `{text}` for a string, and `{shape}` for a tensor's."""

from __future__ import annotations

import string
from collections.abc import Sequence

from webnn.compiler.dsl import Emitter, Index, Reg
from webnn.compiler.machine.standalone.records import MOST_AXES, Status, Tensor
from webnn.compiler.machine.standalone.routines import return_if, routine
from webnn.compiler.machine.system import MESSAGE_BYTES, System
from webnn.ir.types import int64, uint8, uint64

_MARKS = {"": 1, "text": 2, "shape": 3}
_HARMLESS = dict.fromkeys((0, *_MARKS.values()), "?")


def encoded(text: str) -> bytes:
    return text.replace("\0", "?").encode(errors="replace")


def encoded_template(template: str) -> bytes:
    parts = string.Formatter().parse(template)
    return b"".join(
        encoded(text.translate(_HARMLESS)) + (b"" if field is None else bytes([_MARKS[field]]))
        for text, field, _, _ in parts
    )


def constant_text(k: Emitter, text: str | bytes) -> Reg:
    return k.table((encoded(text) if isinstance(text, str) else text) + b"\0", uint8).address


def fail_if(system: System, condition: Reg | bool, status: Status, template: str, *shown: Index) -> None:
    """Returns `status` from the current function, and leaves a message."""
    with system.k.when(condition):
        say(system, template, *shown)
        system.k.ret(status)


def say(system: System, template: str, *shown: Index) -> None:
    say_packed(system, *packed(system.k, template, shown))


def say_also(system: System, text: str) -> None:
    k, buffer = system.k, system.message_buffer()
    with k.when(buffer.ne(0)):
        at = k.variable(buffer)
        with k.forever():
            k.leave_if(k.pointer(at.value, uint8)[0].eq(0))
            at.value += 1
        append_text(system, at.value, buffer + (MESSAGE_BYTES - 1), constant_text(k, text))


def packed(k: Emitter, template: str, shown: Sequence[Index]) -> tuple[Reg, Reg]:
    """The addresses of a template and of what fills it."""
    words = k.stack(int64, len(shown))
    for number, word in enumerate(shown):
        words[number] = word
    return constant_text(k, encoded_template(template)), words.address


@routine
def say_packed(system: System, template: Reg, shown: Reg) -> None:
    buffer = system.message_buffer()
    with system.k.when(buffer.ne(0)):
        compose(system, buffer, buffer + (MESSAGE_BYTES - 1), template, shown)


# Each of these writes at `start`, stops before `end`, adds a zero, and gives the address of that.


@routine
def compose(system: System, start: Reg, end: Reg, template: Reg, shown: Reg) -> Reg:
    k = system.k
    at, source, word = k.variable(_append(system, start, end, 0)), k.variable(template), k.variable(shown)
    with k.forever():
        byte = k.pointer(source.value, uint8)[0].to(int64)
        return_if(byte.eq(0), at.value)
        source.value += 1
        for mark in k.switch(byte, list(_MARKS.values())):
            if mark is None:
                at.value = _append(system, at.value, end, byte)
                continue
            item = k.pointer(word.value, int64)[0]
            word.value += 8
            if mark == _MARKS["shape"]:
                at.value = _append_shape(system, at.value, end, Tensor(item))
            else:
                at.value = (append_text if mark == _MARKS["text"] else _append_number)(system, at.value, end, item)
    return at.value


@routine
def _append(system: System, start: Reg, end: Reg, byte: Index) -> Reg:
    k, at = system.k, system.k.pointer(start, uint8)
    at[0] = 0
    return_if((start >= end) | k.index(byte).eq(0), start)
    at[0], at[1] = k.index(byte).to(uint8), 0
    return start + 1


@routine
def append_text(system: System, start: Reg, end: Reg, text: Reg) -> Reg:
    k = system.k
    at, source = k.variable(start), k.variable(text)
    with k.forever():
        byte = k.pointer(source.value, uint8)[0].to(int64)
        at.value = _append(system, at.value, end, byte)
        k.leave_if(byte.eq(0))
        source.value += 1
    return at.value


@routine
def _append_number(system: System, start: Reg, end: Reg, number: Reg) -> Reg:
    k, size = system.k, system.k.abs(number).bits_as(uint64)
    at = k.variable(_append(system, start, end, k.select(number < 0, ord("-"), 0)))
    with k.when(size >= 10):
        at.value = _append_number(system, at.value, end, (size // 10).bits_as(int64))
    return _append(system, at.value, end, (size % 10).bits_as(int64) + ord("0"))


@routine
def _append_shape(system: System, start: Reg, end: Reg, tensor: Tensor) -> Reg:
    k = system.k
    at = k.variable(_append(system, start, end, ord("[")))
    for axis in k.loop(k.min(tensor.rank, MOST_AXES)):
        with k.when(axis > 0):
            at.value = append_text(system, at.value, end, constant_text(k, ", "))
        at.value = _append_number(system, at.value, end, tensor.shape[axis])
    return _append(system, at.value, end, ord("]"))
