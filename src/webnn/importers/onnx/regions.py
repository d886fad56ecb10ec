"""Builds branches and loops from Python functions, and finds the types of what crosses their borders."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError, OperationError
from webnn.importers import static
from webnn.importers.onnx.containers import (
    TRUE,
    Item,
    Listed,
    Maybe,
    PackedSequence,
    PartialShape,
    lasting,
    only_tensors,
    shared_shape,
)
from webnn.importers.onnx.encodings import Encoded, Encoding, codes_of
from webnn.importers.ranks import AnyRank, joined
from webnn.importers.shaping import filled
from webnn.ir import Builder, Constant, DataType, Dim, TensorType, Value, dims
from webnn.ir.types import boolean, int64


@dataclass(frozen=True)
class Form:
    """The type of an item that may come from several places, and how it is spelled in tensors."""

    dtype: DataType | None
    shape: PartialShape | None
    """That of the tensor, or of a sequence's tensors; `None` while none has been seen."""
    sequence: bool = False
    optional: bool = False
    encoding: Encoding | None = None

    @staticmethod
    def of(item: Item) -> Form:
        content, optional = Maybe.of(item).content, isinstance(item, Maybe)
        if content is None:
            return Form(None, None, optional=True)
        if isinstance(content, Encoded):
            return replace(
                Form.of(Maybe(TRUE, content.codes) if optional else content.codes), encoding=content.encoding
            )
        if isinstance(content, Value):
            return Form(content.dtype, lasting(content.shape) if optional else content.shape, optional=optional)
        return Form(content.dtype, content.common, True, optional)

    def __or__(self, other: Form) -> Form:
        if self.dtype and other.dtype and str(self) != str(other):
            raise InvalidModelError(f"a value is {self} in one place and {other} in another")
        shape = shared_shape(self.shape, other.shape)
        return replace(self if self.dtype else other, shape=shape, optional=self.optional or other.optional)

    def __str__(self) -> str:
        return f"a {'sequence' if self.sequence else 'tensor'} of {self.encoding or self.dtype}"

    def types(self) -> list[TensorType]:
        flag = [TensorType(boolean, ())] if self.optional else []
        if self.dtype is None or self.shape is None:
            return flag
        if self.sequence:
            return [*flag, TensorType(self.dtype, [dims.fresh()]), TensorType(int64, [dims.fresh(), len(self.shape)])]
        return [*flag, TensorType(self.dtype, [dims.fresh() if size is None else size for size in self.shape])]

    def spell(self, item: Item) -> list[Value]:
        maybe = Maybe.of(item)
        flag = [maybe.present] if self.optional else []
        if self.dtype is None or self.shape is None:
            return flag
        if isinstance(maybe.content, Value | Encoded):
            return [*flag, codes_of(maybe.content)]
        if not self.sequence:
            return [*flag, filled(0, self.dtype, [0 if size is None else size for size in self.shape])]
        packed = (maybe.content or Listed(self.dtype, ())).packed(self.shape)
        return [*flag, packed.data, packed.shapes]

    def read(self, tensors: Iterator[Value]) -> Item:
        present = next(tensors) if self.optional else TRUE
        if self.dtype is None:
            return Maybe(present, None)
        content: Value | Encoded | Listed | PackedSequence
        if self.shape is None:
            content = Listed(self.dtype, ())
        elif self.encoding:
            content = Encoded(self.encoding, next(tensors))
        else:
            content = PackedSequence(next(tensors), next(tensors), self.shape) if self.sequence else next(tensors)
        return Maybe(present, content) if self.optional else content


def _spell(forms: Sequence[Form], items: Sequence[Item]) -> list[Value]:
    return [tensor for form, item in zip(forms, items, strict=True) for tensor in form.spell(item)]


class RanksDiffer(static.NotStatic):
    """The branches of a condition give tensors of different ranks."""


Branch: TypeAlias = Callable[[], Sequence[Item | AnyRank]]


def at_full_rank(items: Sequence[Item | AnyRank]) -> list[Item]:
    return [item.at_full_rank() if isinstance(item, AnyRank) else item for item in items]


def choose(condition: Value, then: Branch, otherwise: Branch) -> Sequence[Item | AnyRank]:
    """The results of one of two branches. A branch that cannot be built is an error only when it is taken."""
    flag = static.scalar(condition)
    if isinstance(flag, Constant):
        return then() if flag.array else otherwise()
    regions, results = [Builder.active().region() for _ in range(2)], []
    for region, branch, other in zip(regions, (then, otherwise), (otherwise, then)):
        try:
            with region:
                results.append(branch())
        except static.NotStatic:
            raise
        except (OperationError, NotSupportedError) as error:
            static.forbid(flag if branch is then else ~flag, f"these inputs lead to a branch that fails: {error}")
            return other()
    if len(results[0]) != len(results[1]):
        raise InvalidModelError("the branches give different numbers of outputs")
    pairs = [(b, a) for a, b in zip(*results) if isinstance(a, Value | AnyRank) and isinstance(b, Value | AnyRank)]
    if len(pairs) == len(results[0]) and any(isinstance(item, AnyRank) for pair in pairs for item in pair):
        return joined(flag, regions[::-1], pairs)
    fixed = []
    for region, given in zip(regions, results):
        with region:
            fixed.append(at_full_rank(given))
    try:
        forms = [Form.of(a) | Form.of(b) for a, b in zip(*fixed)]
    except NotSupportedError:
        raise RanksDiffer(values=[condition]) from None
    graphs = []
    for region, items in zip(regions, fixed):
        with region:
            graphs.append(region.finish(_spell(forms, items)))
    tensors = iter(ops.if_else(flag, then=graphs[0], otherwise=graphs[1]))
    return [form.read(tensors) for form in forms]


Step: TypeAlias = Callable[[Value, Sequence[Item]], Sequence[Item]]
"""Takes the iteration and the carried items. Gives the condition, the carried items and the scanned tensors."""


def repeat(trip_count: Value | None, condition: Value | None, initial: Sequence[Item], step: Step) -> list[Item]:
    """The results of a loop. The body is built again, with fewer sizes fixed, until its types come back unchanged."""
    forms = [Form.of(item) for item in initial]
    while True:
        with Builder.active().region() as body:
            iteration = body.input("iteration", TensorType(int64, ()))
            inputs = iter([body.input("carried", type) for form in forms for type in form.types()])
            if not (given := step(iteration, [form.read(inputs) for form in forms])):
                raise InvalidModelError("the body gives no condition")
            flag, *results = given
            if len(results) < len(forms):
                raise InvalidModelError(f"the body gives {len(results)} values, but the loop carries {len(forms)}")
            if (wider := [form | Form.of(item) for form, item in zip(forms, results)]) == forms:
                slices = results[len(forms) :]
                plain = [item.codes if isinstance(item, Encoded) else item for item in slices]
                flag, *scanned = only_tensors([flag, *plain], "a scanned output")
                graph = body.finish([static.scalar(flag), *_spell(forms, results[: len(forms)]), *scanned])
                break
        forms = wider
    tensors = iter(ops.loop(trip_count, condition, _spell(forms, initial), body=graph))
    carried, stacks = [form.read(tensors) for form in forms], list(tensors)
    runs_to_the_end = all(each is None or (isinstance(each, Constant) and each.array) for each in (condition, flag))
    if stacks and trip_count and runs_to_the_end and not isinstance(count := static.elements_of(trip_count)[0], Value):
        stacks = [ops.reshape(stack, ops.with_size(stack.shape, 0, dims.maximum(count, 0))) for stack in stacks]
    return [
        *carried,
        *(replace(s, codes=stack) if isinstance(s, Encoded) else stack for s, stack in zip(slices, stacks)),
    ]


def count_through(count: Dim, initial: Sequence[Value], step: Callable[..., Sequence[Item]]) -> list[Value]:
    """A loop over tensors that runs `count` times. `step(iteration, *carried)` gives the carried and scanned ones."""
    results = repeat(static.as_scalar(count), None, initial, lambda index, carried: [TRUE, *step(index, *carried)])
    return only_tensors(results, "the state of a scan")
