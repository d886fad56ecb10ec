"""Between vectors of any length and whole registers."""

from collections.abc import Callable, Sequence

from webnn.compiler.dsl.emitter import Reg


def pieces(x: Reg, lanes: int) -> list[Reg]:
    """`x` cut into vectors of `lanes`. If it is shorter than that, it is repeated."""
    if x.lanes == lanes:
        return [x]
    return [x.shuffle([(start + lane) % x.lanes for lane in range(lanes)]) for start in range(0, x.lanes, lanes)]


def joined(parts: Sequence[Reg]) -> Reg:
    """Vectors of one length end to end. Their number is a power of two."""
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2])]
    return parts[0]


def by_register(function: Callable[..., Reg], *arguments: Reg) -> Reg:
    """Applies a function that only takes whole registers, as the intrinsics of one processor do, to any vectors."""
    first = arguments[0]
    lanes = first.k.target.lanes(first.dtype)
    result = joined([function(*parts) for parts in zip(*(pieces(argument, lanes) for argument in arguments))])
    return result if result.lanes == first.lanes else result.shuffle(range(first.lanes))
