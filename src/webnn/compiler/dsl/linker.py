"""Links ELF objects into an image that runs at any page boundary, on every system.

Generated code refers to nothing outside itself, so this is all the linking that it needs, and a process that finds its
code in the cache never loads LLVM.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

from webnn.runtime.library import Image

_SYMBOL_TABLE, _RELOCATIONS, _NO_BITS = 2, 4, 8
_IS_LOADED, _GLOBAL = 2, 1

# Kinds of relocation, as the ELF supplements for x86-64 and AArch64 number them.
_RELATIVE_WORD = {2, 4, 261}  # PC32, PLT32; PREL32
_PAGE = 275  # ADR_PREL_PG_HI21
_BRANCH = {282, 283}  # JUMP26, CALL26
_OFFSET_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # ADD_ABS_LO12_NC, LDST8 to LDST128_ABS_LO12_NC


class _Section(NamedTuple):
    kind: int
    flags: int
    start: int
    size: int
    link: int
    info: int
    alignment: int


def link(elf: bytes) -> Image:
    exported = append_object(code := bytearray(), elf, {})
    return Image(bytes(code), exported)


def append_object(code: bytearray, elf: bytes, imports: Mapping[str, int]) -> dict[str, int]:
    """`imports` are the places in `code` that the object refers to. Gives the places of what it exports."""
    (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [_Section(*struct.unpack_from("<4xIQ8xQQIIQ", elf, table + 64 * index)) for index in range(count)]

    def contents(section: _Section) -> bytes:
        return bytes(section.size) if section.kind == _NO_BITS else elf[section.start : section.start + section.size]

    places = {}
    for number, section in enumerate(sections):
        if section.flags & _IS_LOADED:
            code += bytes(-len(code) % max(section.alignment, 1))
            places[number] = len(code)
            code += contents(section)

    symbols = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    names, addresses, exported = contents(sections[symbols.link]), [], {}
    for start, binding, home, offset in struct.iter_unpack("<IBxHQ8x", contents(symbols)):
        name = names[start : names.index(0, start)].decode()
        if name and not home and name not in imports:  # LLVM turns what a processor lacks into library calls.
            raise AssertionError(f"generated code calls {name}, which nothing provides")
        addresses.append(places.get(home, 0) + offset if home else imports.get(name, 0))
        if home and binding >> 4 == _GLOBAL:
            exported[name] = addresses[-1]

    for section in sections:
        if section.kind == _RELOCATIONS and section.info in places:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", contents(section)):
                place = places[section.info] + offset
                (word,) = struct.unpack_from("<I", code, place)
                struct.pack_into("<I", code, place, word | _field(kind, place, addresses[symbol] + addend))
    return exported


def _field(kind: int, place: int, address: int) -> int:
    """The bits that make the word at `place` refer to `address`."""
    if kind in _RELATIVE_WORD:
        return (address - place) % 2**32
    if kind == _PAGE:
        pages = ((address >> 12) - (place >> 12)) % 2**21
        return (pages & 3) << 29 | pages >> 2 << 5
    if kind in _OFFSET_SHIFTS:
        return address % 2**12 >> _OFFSET_SHIFTS[kind] << 10
    if kind in _BRANCH and abs(address - place) < 2**27:
        return (address - place >> 2) % 2**26
    raise AssertionError(f"generated code needs a relocation of kind {kind} over {address - place} bytes")
