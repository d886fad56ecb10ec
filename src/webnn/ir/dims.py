"""Dimensions: integer polynomials over named sizes, in a normal form.

Two dimensions are `==` when their normal forms agree, which proves them equal. `!=` means only "not proven equal":
ask `differ` or `at_most` for a proof of anything else.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Literal, TypeAlias, TypeVar, overload

from webnn.errors import NotSupportedError

MAX_SIZE = 2**31 - 1
MAX_TERMS = 2**14
MAX_FORMULA_LENGTH = 2**20
MAX_FORMULA_DEPTH = MAX_FACTORS = 100
_MOST_FLATTENED = 16  # Arguments are compared in pairs.
_SAMPLE_RANGES = (1, 3, 7, 61, 997)

T = TypeVar("T")
AtomKind = Literal["name", "floordiv", "min", "max", "broadcast"]


class _Coined(str):
    """A name of the engine's own making. Its role is part of its identity, so no name from a user equals it."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"{str.__repr__(self)} as {type(self).__name__}"


class _CounterName(_Coined):
    """The name of a position that a kernel runs through or looks up."""

    __slots__ = ()


class FreshName(_Coined):
    """The name of a size that only a run reveals."""

    __slots__ = ()


class HiddenName(_Coined):
    """The name of an input, an output or a size that a back end adds to a graph."""

    __slots__ = ()


class Atom:
    """A factor that is not itself a polynomial: a name, or a function of other dimensions."""

    __slots__ = ("arguments", "depth", "high", "key", "kind", "low", "names", "text")

    def __init__(self, kind: AtomKind, text: str, arguments: Shape, low: int, high: int) -> None:
        self.kind, self.text, self.arguments, self.low, self.high = kind, text, arguments, low, high
        parts = ",".join(a.key if isinstance(a, Symbolic) else str(a) for a in arguments)
        self.key = f"{text!r}[{low},{high},{parts}]" if kind == "name" else f"{kind}({parts})"
        self.names: frozenset[str] = frozenset([text]) if kind == "name" else names_in(arguments)
        self.depth: int = max((atom.depth + 1 for a in arguments for m in terms_of(a) for atom in m), default=0)
        _check_formula(self.depth <= MAX_FORMULA_DEPTH)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.text if self.kind == "name" else f"{self.kind}({', '.join(map(str, self.arguments))})"


class Symbolic:
    """A dimension that is not a plain integer. Make one with `named` and arithmetic."""

    __slots__ = ("high", "key", "low", "names", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self.key: str = "+".join("*".join([str(c), *(atom.key for atom in m)]) for m, c in self.terms.items())
        _check_formula(len(self.key) <= MAX_FORMULA_LENGTH)
        self.names: frozenset[str] = frozenset().union(*(atom.names for m in terms for atom in m))
        self.low = self.high = 0
        for monomial, coefficient in terms.items():
            least = most = coefficient
            for atom in monomial:
                corners = (least * atom.low, least * atom.high, most * atom.low, most * atom.high)
                least, most = min(corners), max(corners)
            self.low += least
            self.high += most

    @property
    def atom(self) -> Atom | None:
        """The atom that this dimension consists of, if it is just one."""
        (monomial, coefficient), *rest = self.terms.items()
        return monomial[0] if not rest and coefficient == 1 and len(monomial) == 1 else None

    @property
    def name(self) -> str:
        """For a dimension that is just a name. Unlike `str(self)`, this keeps the name's role."""
        (name,) = self.names
        return name

    def __add__(self, other: Dim) -> Dim:
        return _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * floordiv(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * floordiv(other, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        raise TypeError(f"the dimension {self} has no truth value before it is bound")

    def __repr__(self) -> str:
        def term(monomial: Monomial, coefficient: int) -> str:
            number = [] if monomial and abs(coefficient) == 1 else [abs(coefficient)]
            return ("- " if coefficient < 0 else "+ ") + "*".join(map(str, [*number, *monomial]))

        return " ".join(itertools.starmap(term, self.terms.items())).removeprefix("+ ")


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]
Monomial: TypeAlias = tuple[Atom, ...]


@lru_cache(maxsize=8192)
def _sum(a: Symbolic, b: Dim) -> Dim:
    total = dict(a.terms)
    for monomial, coefficient in terms_of(b).items():
        total[monomial] = total.get(monomial, 0) + coefficient
    return from_terms(total)


@lru_cache(maxsize=8192)
def _product(a: Symbolic, b: Dim) -> Dim:
    _check_formula(len(a.terms) * len(terms_of(b)) <= MAX_TERMS)
    total: dict[Monomial, int] = {}
    for (left, x), (right, y) in itertools.product(a.terms.items(), terms_of(b).items()):
        _check_formula(len(monomial := tuple(sorted(left + right))) <= MAX_FACTORS)
        total[monomial] = total.get(monomial, 0) + x * y
    return from_terms(total)


def _check_formula(is_within_limits: bool) -> None:
    if not is_within_limits:
        raise NotSupportedError("the formula for a size has grown too long; give the named dimensions fixed sizes")


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Symbolic) else {(): int(dim)}


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Symbolic(kept) if any(kept) else kept.get((), 0)


def from_atom(atom: Atom) -> Symbolic:
    return Symbolic({(atom,): 1})


def named(name: str, low: int = 0, high: int = MAX_SIZE) -> Symbolic:
    return from_atom(Atom("name", name, (), low, high))


def counter_name(text: str) -> str:
    return _CounterName(text)


def is_counter_name(name: str) -> bool:
    return isinstance(name, _CounterName)


def counter(name: str, below: Dim) -> Symbolic:
    """A name that runs from 0 to `below - 1`. Proofs use that bound even when it is symbolic."""
    assert is_counter_name(name), "a user's dimension could have this name"
    return from_atom(Atom("name", name, (below,), 0, max(high(below) - 1, 0)))


_serial_numbers = itertools.count(1)


def fresh(low: int = 0, high: int = MAX_SIZE) -> Symbolic:
    """A name that nothing else has, for a size that is unnamed or depends on data."""
    return named(FreshName(f"?{next(_serial_numbers)}"), low, high)


def name_of(dim: Dim) -> str | None:
    atom = dim.atom if isinstance(dim, Symbolic) else None
    return atom.text if atom and atom.kind == "name" else None


def names_in(dims: Iterable[Dim]) -> frozenset[str]:
    return frozenset().union(*(dim.names for dim in dims if isinstance(dim, Symbolic)))


def has_fresh_names(dim: Dim) -> bool:
    return any(isinstance(name, FreshName) for name in names_in([dim]))


def low(dim: Dim) -> int:
    return dim.low if isinstance(dim, Symbolic) else dim


def high(dim: Dim) -> int:
    return dim.high if isinstance(dim, Symbolic) else dim


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def total(dims: Iterable[Dim]) -> Dim:
    result: Dim = 0
    for dim in dims:
        result = result + dim
    return result


def strides(shape: Shape) -> Shape:
    """Row-major strides, in elements."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache(maxsize=4096)
def offset_of(index: Shape, strides: Shape, start: Dim = 0) -> Dim:
    return start + total(position * stride for position, stride in zip(index, strides, strict=True))


def flatten(index: Iterable[Dim], shape: Shape) -> Dim:
    """The place of an element in row-major order."""
    return offset_of(tuple(index), strides(shape))


@overload
def ceildiv(a: int, b: int) -> int: ...
@overload
def ceildiv(a: Dim, b: Dim) -> Dim: ...
def ceildiv(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` can be proven."""
    return _not_negative(b - a, 4)


def differ(a: Dim, b: Dim) -> bool:
    """Whether `a != b` can be proven."""
    return at_most(a + 1, b) or at_most(b + 1, a)


# The search below is exponential, and a product of a few clamped sizes has hundreds of factors to split on.
_MOST_CASE_SPLITS = 12


@lru_cache(maxsize=8192)
def _sampled_atom(atom: Atom, sample: int) -> int:
    """A value that `atom` can have, consistent within one sample. Raises ArithmeticError if the sample has none."""
    arguments = [_sampled(argument, sample) for argument in atom.arguments]
    if atom.kind == "name":
        highest = min([atom.high, *(below - 1 for below in arguments)])
        if highest < atom.low:
            raise ArithmeticError
        return min(max(zlib.crc32(atom.text.encode(), sample) % _SAMPLE_RANGES[sample] + 1, atom.low), highest)
    return arguments[0] // arguments[1] if atom.kind == "floordiv" else (min if atom.kind == "min" else max)(arguments)


def _sampled(dim: Dim, sample: int) -> int:
    return sum(c * math.prod(_sampled_atom(atom, sample) for atom in m) for m, c in terms_of(dim).items())


def _is_sometimes_negative(dim: Dim) -> bool:
    """Trying a few sizes refutes most false claims, which the search for a proof would take long to give up on."""
    for sample in range(len(_SAMPLE_RANGES)):
        with contextlib.suppress(ArithmeticError):
            if _sampled(dim, sample) < 0:
                return True
    return False


@lru_cache(maxsize=8192)
def _not_negative(dim: Dim, depth: int) -> bool:
    if low(dim) >= 0 or high(dim) < 0 or depth == 0:
        return low(dim) >= 0
    if sum(atom.kind != "name" for monomial in terms_of(dim) for atom in monomial) > _MOST_CASE_SPLITS:
        return False
    if _is_sometimes_negative(dim):
        return False
    for monomial, coefficient in terms_of(dim).items():
        for position, atom in enumerate(monomial):
            others = monomial[:position] + monomial[position + 1 :]
            if not atom.arguments or any(other.low < 0 for other in others):
                continue
            factor = from_terms({others: coefficient})
            rest = dim - factor * from_atom(atom)
            if atom.kind in ("min", "max"):
                cases = all if (atom.kind == "min") == (coefficient > 0) else any
                proven = cases(_not_negative(rest + factor * choice, depth - 1) for choice in atom.arguments)
            elif atom.kind == "name":
                proven = coefficient < 0 and _not_negative(rest + factor * (atom.arguments[0] - 1), depth - 1)
            elif atom.kind == "floordiv" and low(divisor := atom.arguments[1]) > 0:
                worst = atom.arguments[0] - (divisor - 1 if coefficient > 0 else 0)
                proven = _not_negative(rest * divisor + factor * worst + divisor - 1, depth - 1)
            else:
                proven = False
            if proven:
                return True
    return False


def _long_division(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Returns (q, r) with a = q*b + r, where no term of r is a multiple of b's leading term."""
    lead, lead_coefficient = next(iter(terms_of(b).items()))
    quotient: Dim = 0
    while True:
        for monomial, coefficient in terms_of(a).items():
            if (
                coefficient
                and coefficient % lead_coefficient == 0
                and all(monomial.count(x) >= lead.count(x) for x in lead)
            ):
                left = list(monomial)
                for atom in lead:
                    left.remove(atom)
                step = from_terms({tuple(left): coefficient // lead_coefficient})
                quotient, a = quotient + step, a - step * b
                break
        else:
            return quotient, a


@lru_cache(maxsize=8192)
def floordiv(a: Dim, b: Dim) -> Dim:
    """Floor division. Dividing by zero gives an unspecified size and never an error, as empty tensors need."""
    if b == 0:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if high(b) < 0:
        return floordiv(-a, -b)
    quotient, rest = _long_division(a, b)
    if rest == 0 or (at_most(0, rest) and at_most(rest + 1, b)):
        return quotient
    if not isinstance(b, int):
        reach = max(abs(low(rest)), abs(high(rest)))
        least = 0 if low(rest) >= 0 and low(b) >= 0 else -reach
        return quotient + from_atom(Atom("floordiv", "", (rest, b), least, reach))
    carry, constant = divmod(terms_of(rest).get((), 0), b)
    quotient, rest = quotient + carry, rest - carry * b
    if low(rest) // b == high(rest) // b:
        return quotient + low(rest) // b
    for factor in sorted({math.gcd(b, c) for monomial, c in terms_of(rest).items() if monomial} - {1}, reverse=True):
        coarse, fine = _long_division(rest, factor)
        if low(fine) // factor == high(fine) // factor:
            return quotient + floordiv(coarse + low(fine) // factor, b // factor)
    inner = variable.atom if isinstance(variable := rest - constant, Symbolic) else None
    if inner and inner.kind == "floordiv" and isinstance(divisor := inner.arguments[1], int):
        return quotient + floordiv(inner.arguments[0] + constant * divisor, divisor * b)
    return quotient + from_atom(Atom("floordiv", "", (rest, b), low(rest) // b, high(rest) // b))


def _flattened(kind: AtomKind, dims: Iterable[Dim]) -> list[Dim]:
    found: set[Dim] = set()
    for dim in dims:
        atom = dim.atom if isinstance(dim, Symbolic) else None
        found.update(atom.arguments if atom and atom.kind == kind and len(atom.arguments) < _MOST_FLATTENED else [dim])
    return sorted(found, key=lambda dim: dim.key if isinstance(dim, Symbolic) else str(dim))


def _undominated(dims: list[Dim], dominates: Callable[[Dim, Dim], bool]) -> Shape:
    kept: list[Dim] = []
    for dim in dims:
        if not any(dominates(other, dim) for other in kept):
            kept = [other for other in kept if not dominates(dim, other)] + [dim]
    return tuple(kept)


def minimum(*dims: Dim) -> Dim:
    kept = _undominated(_flattened("min", dims), at_most)
    return kept[0] if len(kept) == 1 else from_atom(Atom("min", "", kept, min(map(low, kept)), min(map(high, kept))))


def maximum(*dims: Dim) -> Dim:
    kept = _undominated(_flattened("max", dims), lambda a, b: at_most(b, a))
    return kept[0] if len(kept) == 1 else from_atom(Atom("max", "", kept, max(map(low, kept)), max(map(high, kept))))


def choose(count: Dim, unless_zero: Dim, if_zero: Dim) -> Dim:
    """One of two sizes, by a `count` that is never negative."""
    return if_zero if unless_zero == if_zero else if_zero + (unless_zero - if_zero) * minimum(count, 1)


def wrapped(position: Dim, size: Dim) -> Dim:
    """A position on an axis of `size` elements, where a negative one counts from the end."""
    return position + size * minimum(maximum(-position, 0), 1)


def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, given that they do: the one that is not 1."""

    def decides(a: Dim, b: Dim) -> bool:
        name = name_of(a)
        return b == 1 or differ(a, 1) or (name is not None and substitute(b, {name: 1}) == 1)

    kept = _undominated(_flattened("broadcast", dims), decides)
    if len(kept) == 1:
        return kept[0]
    return from_atom(Atom("broadcast", "", kept, max(0, min(map(low, kept))), max(map(high, kept))))


_FUNCTIONS: dict[AtomKind, Callable[..., Dim]] = {
    "floordiv": floordiv, "min": minimum, "max": maximum, "broadcast": broadcast,
}  # fmt: skip


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    if not isinstance(dim, Symbolic) or not any(name in values for name in dim.names):
        return dim

    def factor(atom: Atom) -> Dim:
        if atom.kind == "name":
            return values[atom.text] if atom.text in values else from_atom(atom)
        return _FUNCTIONS[atom.kind](*(substitute(argument, values) for argument in atom.arguments))

    return total(coefficient * product(map(factor, monomial)) for monomial, coefficient in dim.terms.items())


def fold(
    dim: Dim,
    *,
    number: Callable[[int], T],
    name: Callable[[Atom], T],
    function: Callable[[Atom, list[T]], T],
    term: Callable[[int, list[T]], T],
    add: Callable[[list[T]], T],
) -> T:
    """Computes `dim` in another arithmetic, such as that of a generated program.

    `function` gets an atom and its arguments. `term` gets a coefficient and its factors, of which there may be none.
    """

    def factor(atom: Atom) -> T:
        return name(atom) if atom.kind == "name" else function(atom, list(map(whole, atom.arguments)))

    def whole(dim: Dim) -> T:
        if not isinstance(dim, Symbolic):
            return number(dim)
        return add([term(coefficient, list(map(factor, monomial))) for monomial, coefficient in dim.terms.items()])

    return whole(dim)


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    result = substitute(dim, sizes)
    if isinstance(result, Symbolic):
        raise KeyError(f"no size is bound to {', '.join(sorted(result.names))}")
    return result
