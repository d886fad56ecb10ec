"""Records of 64-bit words. One class declares the fields, both for generated code and for `pack`."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Self, TypeAlias, TypeVar

from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.ir.types import int64

WORD = 8
Packable: TypeAlias = "int | bytes | Row | Sequence[Row] | None"


class Record:
    """The words at an address."""

    WORDS: ClassVar[int] = 0
    FIELDS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, address: Reg) -> None:
        self.k, self.address, self.words = address.k, address, address.k.pointer(address, int64)

    def __getitem__(self, number: Index) -> Self:
        """In an array that starts with this record."""
        return type(self)(self.address + number * (WORD * self.WORDS))

    def assign(self, other: Self) -> None:
        for number in self.k.loop(self.WORDS):
            self.words[number] = other.words[number]

    def clear(self) -> None:
        for number in self.k.loop(self.WORDS):
            self.words[number] = 0

    @classmethod
    def row(cls, **values: Packable) -> Row:
        assert values.keys() == set(cls.FIELDS)
        return Row(tuple(values[name] for name in cls.FIELDS))


R = TypeVar("R", bound=Record)


class _Field:
    count = 1

    def __set_name__(self, owner: type[Record], name: str) -> None:
        self.offset = owner.WORDS
        owner.WORDS, owner.FIELDS = owner.WORDS + self.count, (*owner.FIELDS, name)


class Word(_Field):
    def __get__(self, record: Record, owner: object) -> Reg:
        return record.words[self.offset]

    def __set__(self, record: Record, value: Index) -> None:
        record.words[self.offset] = record.k.index(value)


class Words(_Field):
    def __init__(self, count: int = 1) -> None:
        self.count = count

    def __get__(self, record: Record, owner: object) -> Pointer:
        return record.words + self.offset


class Address(_Field, Generic[R]):
    """Of another record."""

    def __init__(self, kind: type[R]) -> None:
        self.kind = kind

    def __get__(self, record: Record, owner: object) -> R:
        return self.kind(record.words[self.offset])

    def __set__(self, record: Record, value: R | int) -> None:
        record.words[self.offset] = value if isinstance(value, int) else value.address


# What is packed refers to other parts by their distance, so it may lie anywhere. A count comes before each part.


class Link(_Field):
    """Gives the address of packed bytes or records, or 0 for None."""

    def __get__(self, record: Record, owner: object) -> Reg:
        return _followed(record.words + self.offset)


class Many(_Field, Generic[R]):
    def __init__(self, kind: type[R]) -> None:
        self.kind = kind

    def __get__(self, record: Record, owner: object) -> Packed[R]:
        return Packed(self.kind(_followed(record.words + self.offset)))


class Packed(Generic[R]):
    def __init__(self, first: R) -> None:
        self.first, self.count = first, count_of(first.address)

    def __getitem__(self, number: Index) -> R:
        return self.first[number]

    def __iter__(self) -> Iterator[R]:
        """A machine loop."""
        return (self.first[number] for number in self.first.k.loop(self.count))


def _followed(link: Pointer) -> Reg:
    distance = link[0]
    return link.k.select(distance.eq(0), 0, link.address + distance)


def count_of(part: Reg) -> Reg:
    return part.k.pointer(part, int64)[-1]


def root_of(packed: Pointer) -> Reg:
    return _followed(packed.of(int64))


@dataclass(frozen=True, eq=False)
class Row:
    """The values of a record that is to be packed."""

    values: tuple[Packable, ...]


def pack(root: Row) -> bytes:
    """Equal parts are stored once. Bytes end with a zero, which is not counted."""
    data, places = bytearray(WORD), dict[object, int]()

    def place(part: bytes | Row | Sequence[Row]) -> int:
        if isinstance(part, bytes):
            if part not in places:
                places[part] = len(data) + WORD
                data.extend(struct.pack("<q", len(part)) + part + bytes(WORD - len(part) % WORD))
            return places[part]
        rows = [part] if isinstance(part, Row) else part
        words = tuple(word(value) for row in rows for value in row.values)
        if (key := (len(rows), words)) not in places:
            data.extend(struct.pack("<q", len(rows)))
            places[key] = len(data)
            for value, is_place in words:
                data.extend(struct.pack("<q", value - len(data) if is_place else value))
        return places[key]

    def word(value: Packable) -> tuple[int, bool]:
        return (value or 0, False) if value is None or isinstance(value, int) else (place(value), True)

    struct.pack_into("<q", data, 0, place(root))
    return bytes(data)
