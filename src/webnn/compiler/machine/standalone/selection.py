"""Emits the choice of an instruction set and of a variant, and the messages for inputs that fit none."""

from __future__ import annotations

from webnn.compiler.dsl import Index, Reg
from webnn.compiler.kernel import floor_divide
from webnn.compiler.machine.standalone import memory
from webnn.compiler.machine.standalone.layout import count_of
from webnn.compiler.machine.standalone.messages import constant_text, fail_if, say, say_also
from webnn.compiler.machine.standalone.records import (
    TYPE_CODES,
    Edition,
    Formula,
    Operation,
    Run,
    Status,
    Tensor,
    Variant,
)
from webnn.compiler.machine.standalone.routines import description_of, return_if, routine
from webnn.compiler.machine.system import System

_ADVICE = "; no variant that was compiled takes these inputs, so compile the model with them as a sample"


@routine
def choose_edition(system: System) -> None:
    """Gives the first that this processor runs, or else 0 and a message."""
    k, editions = system.k, description_of(system).editions
    for edition in editions:
        return_if(_missing_feature(system, edition).eq(0), edition.address)
    last = editions[editions.count - 1]
    problem = 'this processor lacks the feature {text}, which "{text}" needs; compile for another instruction set'
    say(system, problem, _missing_feature(system, last), last.name)
    k.ret(0)


@routine
def _missing_feature(system: System, edition: Edition) -> None:
    for feature in edition.features:
        return_if(~system.has_feature(feature.number), feature.name)


@routine
def evaluate(system: System, formula: Formula, inputs: Tensor) -> Reg:
    k = system.k
    return_if(formula.operation.eq(Operation.NUMBER), formula.number)
    with k.when(formula.operation.eq(Operation.SIZE)):
        k.ret(inputs[formula.number].shape[formula.axis])
    a, b = (evaluate(system, Formula(side), inputs) for side in (formula.left, formula.right))
    results = {
        Operation.ADD: a + b,
        Operation.MUL: a * b,
        Operation.FLOORDIV: floor_divide(a, b),
        Operation.MIN: k.min(a, b),
        Operation.MAX: k.max(a, b),
    }
    for operation, result in results.items():
        return_if(formula.operation.eq(operation), result)
    return k.select(a.eq(1), b, a)


@routine
def choose_variant(system: System, run: Run) -> None:
    """Gives the first that takes the run's inputs, or else 0 and the first one's objection."""
    k, variants = system.k, run.model.edition.variants
    for variant in variants:
        return_if(_objection(system, variant, run.inputs, 0).eq(Status.OK), variant.address)
    _objection(system, variants[0], run.inputs, 1)
    with k.when(variants.count > 1):
        say_also(system, _ADVICE)


@routine
def _objection(system: System, variant: Variant, inputs: Tensor, aloud: Index) -> None:
    k, declarations = system.k, description_of(system).inputs

    def object_if(condition: Reg, problem: str, *shown: Reg) -> None:
        with k.when(condition):
            fail_if(system, k.index(aloud).ne(0), Status.BAD_INPUT, problem, *shown)
            k.ret(Status.BAD_INPUT)

    misfit = 'input "{text}" has the shape {shape}, but must be {text}: '
    for number in k.loop(declarations.count):
        name, wanted, given = declarations[number].name, variant.expectations[number], inputs[number]
        with k.when(given.type.ne(wanted.type)):
            object_if(wanted.type.eq(0), 'input "{text}" must be left out', name)
            object_if(~given.is_present, 'input "{text}" is missing; it must be {text}', name, wanted.text)
            problem = 'input "{text}" is {text}, but must be {text}'
            object_if(given.is_present, problem, name, _type_name(system, given.type), wanted.text)
        has_other_rank = given.is_present & given.rank.ne(wanted.axes.count)
        object_if(has_other_rank, misfit + "it needs {} axes", name, given.address, wanted.text, wanted.axes.count)
    for number in k.loop(declarations.count):
        name, wanted, given = declarations[number].name, variant.expectations[number], inputs[number]
        for at in k.loop(wanted.axes.count):
            axis, size = wanted.axes[at], given.shape[at]
            least, most = (evaluate(system, Formula(limit), inputs) for limit in (axis.least, axis.most))
            with k.when((size < least) | (size > most) | (size < 0)):
                shown = name, given.address, wanted.text, at, least
                object_if(least.eq(most), misfit + "axis {} must have size {}{text}", *shown, axis.origin)
                object_if(least.ne(most), misfit + "axis {} must have a size from {} to {}", *shown, most)
        with k.when(given.is_present & given.data.eq(0)):
            object_if(memory.bytes_of(system, given).ne(0), 'input "{text}" has no data', name)
        with k.when(wanted.bound.ne(0)):
            differs = memory.differ(system, given.data, wanted.bound, count_of(wanted.bound)).ne(0)
            object_if(differs, 'input "{text}" must have the value that the model was compiled for', name)
    for excess in variant.excesses:
        object_if(evaluate(system, excess, inputs).ne(0), "the inputs are larger than the model was compiled for")


@routine
def _type_name(system: System, type: Reg) -> Reg:
    for dtype, code in TYPE_CODES.items():
        return_if(type.eq(code), constant_text(system.k, dtype.value))
    return constant_text(system.k, "of an unknown type")
