"""What an operator is: a signature, the types that it allows, a shape rule and perhaps a decomposition."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, Protocol, TypeVar, overload

import numpy as np

from webnn.errors import OperatorCheckError
from webnn.ir import dims
from webnn.ir.dims import Dim, Shape, Symbolic
from webnn.ir.graph import OPERATORS, Node, Value, titled
from webnn.ir.traits import Trait
from webnn.ir.types import WEBNN, DataType, TensorType

MAX_RANK = 32

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Results = Value | Sequence[Value]


def ranks(least: int, most: int = MAX_RANK) -> range:
    return range(least, most + 1)


@dataclass(frozen=True)
class Operand:
    """What the graph allows for one operand, and the narrower limits that only `MLGraphBuilder` enforces."""

    types: frozenset[DataType] = frozenset(DataType)
    ranks: range = range(MAX_RANK + 1)
    same_as: str | None = None
    webnn_types: frozenset[DataType] = WEBNN
    webnn_ranks: range = range(MAX_RANK + 1)


def same_as(name: str, ranks: range = range(MAX_RANK + 1)) -> Operand:
    return Operand(ranks=ranks, same_as=name)


def escaped(text: str) -> str:
    """`text` as a part of a message that has a `{}` for each size."""
    return text.replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True)
class Condition:
    """Something about sizes that could not be proven: `zero` must be 0 at dispatch."""

    zero: Dim
    message: str
    shown: Shape

    @staticmethod
    def of(require: Node) -> Condition:
        return Condition(require["zero"], require["message"], require["shown"])

    def describe(self, sizes: Mapping[str, int]) -> str:
        return self.message.format(*(dims.evaluate(dim, sizes) for dim in self.shown))


class Checker:
    """Validates one use of an operator. A check passes if proven, raises if disproven, and else waits for dispatch."""

    def __init__(self, operator: Operator[..., Any], arguments: dict[str, Any], label: str) -> None:
        self.operator, self.arguments = operator, arguments
        self.where = titled(operator.name, label)
        self.conditions: list[Condition] = []
        self.defines: list[Symbolic] = []

    def fail(self, problem: str, hint: str = "") -> NoReturn:
        operands = [f"  {name}: {value!r}" for name, value in self.operator.operands_in(self.arguments)]
        hints = [f"  hint: {hint}"] if hint else []
        raise OperatorCheckError("\n".join([f"{self.where}: {problem}", *operands[:8], *hints]))

    def that(self, holds: bool, problem: str) -> None:
        if not holds:
            self.fail(problem)

    def zero(self, dim: Dim, problem: str, *shown: Dim, hint: str = "") -> None:
        """Requires `dim == 0`. `problem` has a `{}` for each of `shown`."""
        if dim == 0:
            return
        if dims.differ(dim, 0):
            self.fail(problem.format(*shown), hint)
        self.defer(dim, problem, *shown)

    def multiple(self, size: Dim, count: Dim, problem: str) -> None:
        """Requires `size` to be a multiple of `count`, which may be 0. `problem` has a `{}` for each."""
        self.zero(size if count == 0 else size % count, problem, size, count)

    def defer(self, dim: Dim, problem: str, *shown: Dim) -> None:
        """Requires `dim == 0` of a graph that runs, without trying to decide it now."""
        self.conditions.append(Condition(dim, f"{escaped(self.where)}: {problem}", shown))

    def equal(self, a: Dim, b: Dim, problem: str, hint: str = "") -> Dim:
        """Requires `a == b`, and returns the simpler of the two."""
        self.zero(a - b, problem, a, b, hint=hint)
        return a if a == b else min(a, b, key=lambda dim: len(dim.key) if isinstance(dim, Symbolic) else 0)

    def at_most(self, a: Dim, b: Dim, problem: str) -> None:
        if not dims.at_most(a, b):
            self.zero(dims.maximum(a - b, 0), problem, a, b)

    def sizes(self, *sizes: Dim) -> None:
        for size in sizes:
            self.at_most(0, size, "a size must be at least {}, not {}")

    def same_shape(self, a: Sequence[Dim], b: Sequence[Dim], what: str) -> Shape:
        self.that(len(a) == len(b), f"{what} has the shape {list(a)}, but must have {list(b)}")
        problem = "{what} has size {{}} on axis {axis}, but must have {{}}"
        return tuple(self.equal(x, y, problem.format(what=what, axis=axis)) for axis, (x, y) in enumerate(zip(a, b)))

    def broadcasts_to(self, shape: Sequence[Dim], target: Sequence[Dim]) -> None:
        self.that(len(shape) <= len(target), f"the shape {list(shape)} does not broadcast to {list(target)}")
        for size, wanted in zip(reversed(shape), reversed(target)):
            if size != wanted:
                mismatch = size - wanted if dims.differ(size, 1) else (size - 1) * (size - wanted)
                self.zero(mismatch, "the sizes {} and {} do not broadcast", size, wanted)

    def broadcast(self, *shapes: Sequence[Dim]) -> Shape:
        rank = max(map(len, shapes))
        columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes))
        result = tuple(sizes[0] if len(set(sizes)) == 1 else dims.broadcast(*sizes) for sizes in columns)
        for shape in shapes:
            self.broadcasts_to(shape, result)
        return result

    def axis(self, axis: int, rank: int) -> None:
        self.that(isinstance(axis, int), f"the axis {axis} is not an integer")
        self.that(0 <= axis < rank, f"axis {axis} is outside [0, {rank - 1}]")

    def axes(self, axes: Sequence[int], rank: int) -> None:
        for axis in axes:
            self.axis(axis, rank)
        self.that(len(set(axes)) == len(axes), f"the axes {list(axes)} repeat")

    def length(self, name: str, items: Sequence[object], count: int) -> None:
        self.that(len(items) == count, f"{name} has {len(items)} entries, but must have {count}")

    def settle(self, **options: Any) -> None:
        """Records options in their one normal form, such as a default that depends on an operand."""
        self.arguments.update({name: frozen(option) for name, option in options.items()})

    def new_dimension(self, low: int = 0, high: int = dims.MAX_SIZE) -> Symbolic:
        """Names a size that only running the node reveals."""
        self.defines.append(dims.fresh(low, high))
        return self.defines[-1]


class NodeSink(Protocol):
    def apply(self, operator: Operator[..., Any], arguments: dict[str, Any]) -> tuple[Value, ...]: ...


ACTIVE_BUILDER: ContextVar[NodeSink] = ContextVar("active_builder")


def frozen(option: Any) -> Any:
    if type(option) in (list, tuple, range):
        return tuple(map(frozen, option))
    return option.item() if isinstance(option, np.generic) else option


class Operator(Generic[P, R]):
    """Calling an operator adds a node to the active builder, and returns its output or a tuple of them."""

    def __init__(
        self,
        rule: Callable[..., Any],
        operands: dict[str, Operand],
        *,
        traits: Trait,
        internal: Sequence[str],
        effect: bool,
    ) -> None:
        self.rule, self.operands, self.traits = rule, operands, traits.with_implied()
        self.name: str = rule.__name__
        self.__doc__ = rule.__doc__
        self.internal = frozenset(internal)
        """Options that models need and that `MLGraphBuilder` does not offer."""
        self.effect = effect
        """Whether a node matters even if nothing reads its outputs."""
        self.parameters = dict(list(inspect.signature(rule).parameters.items())[1:])
        self.has_one_output = rule.__annotations__["return"] in (TensorType, "TensorType")
        self.decomposition: Callable[..., Results] | None = None
        """The same computation in simpler operators. Core operators have none."""
        self._positional = [name for name, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY]
        self._defaults = {name: p.default for name, p in self.parameters.items()}
        OPERATORS[self.name] = self

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        results: Any = ACTIVE_BUILDER.get().apply(self, self.bind(args, kwargs))
        result: R = results[0] if self.has_one_output else results
        return result

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {**self._defaults, **dict(zip(self._positional, args)), **kwargs}
        malformed = len(args) > len(self._positional) or len(arguments) > len(self._defaults)
        if malformed or any(argument is inspect.Parameter.empty for argument in arguments.values()):
            self.rule(None, *args, **kwargs)  # Python raises, with its usual message.
        return {name: frozen(argument) for name, argument in arguments.items()}

    def operands_in(self, arguments: Mapping[str, Any]) -> Iterator[tuple[str, Value]]:
        for name in self.operands:
            if isinstance(argument := arguments[name], tuple):
                yield from ((name, value) for value in argument)
            elif argument is not None:
                yield name, argument

    def infer(self, check: Checker) -> tuple[TensorType, ...]:
        seen: dict[str, DataType] = {}
        for name, value in self.operands_in(check.arguments):
            allowed = self.operands[name]
            seen.setdefault(name, value.dtype)
            if allowed.same_as and value.dtype != seen[allowed.same_as]:
                check.fail(f"{name} is {value.dtype}, but {allowed.same_as} is {seen[allowed.same_as]}")
            if value.dtype not in allowed.types:
                check.fail(f"{name} is {value.dtype}, but must be one of {', '.join(sorted(allowed.types))}")
            if value.rank not in allowed.ranks:
                check.fail(f"{name} has rank {value.rank}, but must have {describe_ranks(allowed.ranks)}")
        result = self.rule(check, **check.arguments)
        return (result,) if self.has_one_output else tuple(result)

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (self.rule.__module__, self.name)

    def __repr__(self) -> str:
        return self.name


def operators_with(traits: Trait) -> tuple[Operator[..., Any], ...]:
    """The operators that have any of `traits`."""
    return tuple(each for each in OPERATORS.values() if each.traits & traits)


def _registered(module: str, name: str) -> Operator[..., Any]:
    importlib.import_module(module)
    return OPERATORS[name]


def describe_ranks(allowed: range) -> str:
    return f"rank {allowed[0]}" if len(allowed) == 1 else f"a rank from {allowed[0]} to {allowed[-1]}"


class operator:
    """Defines an operator by its shape rule. The keywords name the operands; other parameters are options."""

    def __init__(
        self,
        *,
        traits: Trait = Trait.NONE,
        internal: Sequence[str] = (),
        effect: bool = False,
        **operands: Operand | frozenset[DataType],
    ) -> None:
        self.traits, self.internal, self.effect = traits, internal, effect
        self.operands = {name: spec if isinstance(spec, Operand) else Operand(spec) for name, spec in operands.items()}

    @overload
    def __call__(self, rule: Callable[Concatenate[Checker, P], TensorType]) -> Operator[P, Value]: ...
    @overload
    def __call__(
        self, rule: Callable[Concatenate[Checker, P], Sequence[TensorType]]
    ) -> Operator[P, tuple[Value, ...]]: ...
    def __call__(self, rule: Callable[..., Any]) -> Operator[..., Any]:
        return Operator(rule, self.operands, traits=self.traits, internal=self.internal, effect=self.effect)
