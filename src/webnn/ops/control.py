"""Core operators with regions."""

from collections.abc import Sequence

from webnn.ir import Checker, Graph, Operand, TensorType, Value, dims, operator, ranks
from webnn.ir.types import ANY, boolean, int64

_FLAG = Operand(frozenset({boolean}), ranks(0, 0))


def _local_names(region: Graph) -> frozenset[str]:
    return dims.names_in(size for node in region.nodes for size in node.defines)


def _either(check: Checker, what: str, types: Sequence[TensorType], local_names: frozenset[str]) -> TensorType:
    """The type of a value that has one of `types`: each size that they do not share gets a new name."""
    check.that(len({(type.dtype, type.rank) for type in types}) == 1, f"{what} may be any of {list(types)}")
    return TensorType(
        types[0].dtype,
        [
            sizes[0] if len(set(sizes)) == 1 and not dims.names_in(sizes) & local_names else check.new_dimension()
            for sizes in zip(*(type.shape for type in types))
        ],
    )


@operator(condition=_FLAG)
def if_else(check: Checker, condition: Value, *, then: Graph, otherwise: Graph) -> Sequence[TensorType]:
    """Run one of two regions, which have no inputs, and give its outputs."""
    check.that(len(then.outputs) == len(otherwise.outputs), "the branches give different numbers of outputs")
    local_names = _local_names(then) | _local_names(otherwise)
    pairs = zip(then.outputs.values(), otherwise.outputs.values())
    return [_either(check, f"output {i}", [a.type, b.type], local_names) for i, (a, b) in enumerate(pairs)]


@operator(trip_count=Operand(frozenset({int64}), ranks(0, 0)), condition=_FLAG, initial=ANY)
def loop(
    check: Checker, trip_count: Value | None, condition: Value | None, initial: Sequence[Value], *, body: Graph
) -> Sequence[TensorType]:
    """Run `body` at most `trip_count` times, while the condition holds. Either limit may be absent.

    The body takes (iteration, *carried) and gives (condition, *carried, *scanned); its condition always counts.
    Where a carried input's size differs from the initial value's, it must be a name of its own, which is bound anew
    in each iteration. Every other size must come back unchanged. The results are the last carried values, then each
    scanned value stacked on a new first axis; one whose shape varies between iterations is an OperationError.
    """
    carried = body.inputs[1:]
    flag, *results = body.outputs.values()
    check.that(len(carried) == len(initial) <= len(results), "the body does not take and give the carried values")
    check.that(flag.type == TensorType(boolean, ()), f"the body's condition is {flag.type}, not a boolean scalar")
    varying: set[str] = set()
    types = []
    for position, (first, inside, following) in enumerate(zip(initial, carried, results)):
        what = f"carried value {position}"
        check.that((following.dtype, following.rank) == (first.dtype, first.rank), f"{what} changes its type or rank")
        types.append(_either(check, what, [first.type, inside.type], frozenset()))
        for size in (b for a, b in zip(first.shape, inside.shape) if a != b):
            check.that(dims.name_of(size) is not None, f"{what} has the varying size {size}, which is not a name")
            varying |= dims.names_in([size])
    if scanned := results[len(initial) :]:
        count = check.new_dimension()
        for value in scanned:
            slice_type = _either(check, "a scanned value", [value.type], _local_names(body) | varying)
            types.append(TensorType(value.dtype, (count, *slice_type.shape)))
    return types
