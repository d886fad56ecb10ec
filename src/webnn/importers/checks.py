"""Checks that converters of any format make on what a file gives them."""

from collections.abc import Sequence
from typing import TypeVar

from webnn.errors import InvalidModelError
from webnn.ir import Shape, Value
from webnn.ir.operator import MAX_RANK, describe_ranks, ranks

Item = TypeVar("Item")


def counted(items: Sequence[Item], count: int, what: str) -> Sequence[Item]:
    if len(items) != count:
        raise InvalidModelError(f"{what} has {len(items)} entries, but must have {count}")
    return items


def single(items: Sequence[Item], what: str) -> Item:
    return counted(items, 1, what)[0]


def positive(number: int, what: str) -> int:
    if number <= 0:
        raise InvalidModelError(f"{what} is {number}, but must be positive")
    return number


def shape_of(value: Value, rank: int, *, or_more: bool = False) -> Shape:
    """The shape of an input that must have `rank` axes."""
    if value.rank not in (allowed := ranks(rank, MAX_RANK if or_more else rank)):
        raise InvalidModelError(f"an input is {value.type}, but must have {describe_ranks(allowed)}")
    return value.shape
