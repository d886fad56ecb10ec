"""Packs what is particular to one model into the records that the standalone host reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import groupby

from webnn.compiler.isa import Target, probing
from webnn.compiler.machine import bundle as bundles
from webnn.compiler.machine.standalone import records
from webnn.compiler.machine.standalone.host import MOST_SHOWN
from webnn.compiler.machine.standalone.layout import Row, pack
from webnn.compiler.machine.standalone.messages import encoded, encoded_template
from webnn.compiler.machine.standalone.records import MOST_AXES, NONE, TYPE_CODES, Operation, Status
from webnn.compiler.machine.standalone.weights import Weights
from webnn.errors import NotSupportedError
from webnn.ir import Dim, dims
from webnn.ir.dims import Shape
from webnn.ops.indexing import IndexRule
from webnn.runtime.growing import IS_PRIVATE, OVERWRITES, SIZES
from webnn.runtime.program import Op, Program

KernelWord = Callable[[Program, str], int]
_Axes = Mapping[str, tuple[str, int]]
"""For each named size, the first input that has it, and on which axis."""


def describe(bundle: bundles.Bundle, weights: Weights, kernel_word: KernelWord, weights_name: str = "") -> bytes:
    """`kernel_word` gives, for a kernel of a program, what `System.kernel` turns into its address."""
    return pack(_Describer(bundle, weights, kernel_word).description(weights_name))


class _Describer:
    def __init__(self, bundle: bundles.Bundle, weights: Weights, kernel_word: KernelWord) -> None:
        self.bundle, self.weights, self.kernel_word = bundle, weights, kernel_word
        signatures = [program.signature for program in bundle.programs]
        self.inputs = _numbered([*bundle.inputs, *(name for each in signatures for name in each.inputs)])
        self.outputs = _numbered([*bundle.outputs, *(name for each in signatures for name in each.outputs)])
        self.codes = {id(program): number for number, program in enumerate(bundle.programs)}
        for name, type in (item for each in signatures for item in (*each.inputs.items(), *each.outputs.items())):
            if type.rank > MOST_AXES:
                raise NotSupportedError(f'"{name}" has {type.rank} axes, but may have {MOST_AXES} at most')

    def description(self, weights_name: str) -> Row:
        bundle = self.bundle
        return records.Description.row(
            inputs=[_declaration(*item) for item in bundle.inputs.items()],
            outputs=[_declaration(*item) for item in bundle.outputs.items()],
            editions=[self.edition(target, list(own)) for target, own in groupby(bundle.entries, lambda e: e.target)],
            carries=list(map(self.carry, bundle.carried)),
            all_inputs=len(self.inputs),
            all_outputs=len(self.outputs),
            codes=len(self.codes),
            most_arguments=max(program.most_arguments for program in bundle.programs),
            entropy=self.inputs[bundle.entropy] if bundle.entropy else NONE,
            switch=self.inputs[bundle.switch] if bundle.switch else NONE,
            has_variables=any(carried.first_value is not None for carried in bundle.carried),
            weights_name=encoded(weights_name),
            weights_bytes=self.weights.size,
            weights_header=self.weights.header,
            digests=self.weights.checksums,
        )

    def edition(self, target: Target, entries: Sequence[bundles.Entry]) -> Row:
        features = [
            records.Feature.row(number=probing.FEATURES.index(name), name=encoded(name))
            for name in probing.to_look_for(target)
        ]
        variants = list(map(self.variant, entries))
        return records.Edition.row(name=encoded(f"{target.name}"), features=features, variants=variants)

    def variant(self, entry: bundles.Entry) -> Row:
        axes = _named_axes({name: type.shape for name, type in entry.signature.inputs.items()})
        return records.Variant.row(
            expectations=[self.expectation(entry, name, axes) for name in self.bundle.inputs],
            excesses=[self.formula(excess, axes) for excess in entry.excesses],
            trims=[
                records.Trim.row(output=self.outputs[name], dropped_axes=self.outputs[dropped])
                for name, dropped in entry.dropped_axes.items()
            ],
            code=self.code(entry.program),
            growth=self.growth(entry.growing, axes) if entry.growing else None,
        )

    def expectation(self, entry: bundles.Entry, name: str, axes: _Axes) -> Row:
        if (type := entry.signature.inputs.get(name)) is None:
            return records.Expectation.row(type=0, axes=[], text=None, bound=None)
        bound = entry.bound.get(name)
        rows = []
        for axis, size in enumerate(type.shape):
            source = axes.get(dims.name_of(size) or "")
            limits: tuple[Dim, Dim] = (dims.low(size), dims.high(size)) if source == (name, axis) else (size, size)
            least, most = (self.formula(limit if bound is None else bound.shape[axis], axes) for limit in limits)
            origin = f', as {size} is in "{source[0]}"' if source and source != (name, axis) else ""
            rows.append(records.Axis.row(least=least, most=most, origin=encoded(origin)))
        return records.Expectation.row(
            type=TYPE_CODES[type.dtype],
            axes=rows,
            text=encoded(str(type)),
            bound=None if bound is None else bound.tobytes(),
        )

    def growth(self, program: Program, axes: _Axes) -> Row:
        growth = program.growth
        assert growth
        return records.Growth.row(
            code=self.code(program),
            length=self.formula(growth.signature.outputs[growth.presents[0]].shape[2], axes),
            new_rows=self.formula(growth.new_rows, axes),
            first_past=self.inputs[growth.pasts[0]],
            sizes=self.inputs[SIZES],
            is_private=self.inputs[IS_PRIVATE],
            overwrites=self.outputs[OVERWRITES],
        )

    def carry(self, carried: bundles.Carried) -> Row:
        fed = {name: each.shape for name, each in self.bundle.inputs.items() if each.shape and not each.is_held}
        axes = {**_named_axes(fed), bundles.BATCH.name: (next(iter(fed), ""), 0)}
        growths = [program.growth for program in self.bundle.programs if program.growth]
        return records.Carry.row(
            input=self.inputs[carried.input],
            output=self.outputs[carried.output],
            type=TYPE_CODES[carried.dtype],
            can_start=carried.first_shape is not None,
            first_shape=[self.formula(size, axes) for size in carried.first_shape or ()],
            first_value=NONE if carried.first_value is None else self.weights.offset_of(carried.first_value),
            grows=any(carried.input in growth.pasts for growth in growths),
            is_of_encoder=carried.is_of_encoder,
        )

    def code(self, program: Program) -> Row:
        registers = program.registers.copy()
        for op, operands in _instructions(program):
            if op in (Op.INPUT, Op.OUTPUT):
                name, dtype = (program.objects[register] for register in operands[:2])
                registers[operands[:2]] = (self.inputs if op == Op.INPUT else self.outputs)[name], TYPE_CODES[dtype]
            assert op != Op.REQUIRE or len(operands[2:]) <= MOST_SHOWN
        small = self.weights.offset_of(program.constants)
        constants = {register: small + offset for register, offset in program.constant_offsets.items()}
        constants |= {register: self.weights.offsets[blob.digest] for register, blob in program.blobs.items()}
        return records.Code.row(
            number=self.codes[id(program)],
            instructions=program.instructions.tobytes(),
            registers=registers.tobytes(),
            kernels=_patches({at: self.kernel_word(program, name) for at, name in program.kernels.items()}),
            constants=_patches(constants),
            slots=_patches(dict.fromkeys(program.slots, 0)),
            complaints=[
                records.Complaint.row(
                    status=Status.BAD_INPUT if error == "TypeError" else Status.RUN_FAILED,
                    template=encoded_template(template),
                )
                for error, template in program.complaints
            ],
            sites=[
                records.Site.row(node=encoded(node), wraps=IndexRule(rule) is not IndexRule.STRICT)
                for node, rule in program.sites
            ],
        )

    def formula(self, dim: Dim, axes: _Axes) -> Row:
        def leaf(operation: Operation, number: int, axis: int = 0) -> Row:
            return records.Formula.row(operation=operation, number=number, axis=axis, left=None, right=None)

        def size(atom: dims.Atom) -> Row:
            input, axis = axes[atom.text]
            return leaf(Operation.SIZE, self.inputs[input], axis)

        def joined(operation: Operation, parts: Sequence[Row]) -> Row:
            node = partial(records.Formula.row, operation=operation, number=0, axis=0)
            return reduce(lambda left, right: node(left=left, right=right), parts)

        def term(coefficient: int, factors: list[Row]) -> Row:
            return joined(Operation.MUL, factors if factors and coefficient == 1 else [*factors, number(coefficient)])

        number = partial(leaf, Operation.NUMBER)
        return dims.fold(
            dim,
            number=number,
            name=size,
            function=lambda atom, arguments: joined(Operation[atom.kind.upper()], arguments),
            term=term,
            add=partial(joined, Operation.ADD),
        )


def _numbered(names: Sequence[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names))}


def _named_axes(shapes: Mapping[str, Shape]) -> _Axes:
    axes: dict[str, tuple[str, int]] = {}
    for input, shape in shapes.items():
        for axis, size in enumerate(shape):
            if name := dims.name_of(size):
                axes.setdefault(name, (input, axis))
    return axes


def _declaration(name: str, declared: bundles.Declared) -> Row:
    sizes = [
        records.DeclaredSize.row(size=size, name=None)
        if isinstance(size, int)
        else records.DeclaredSize.row(size=NONE, name=None if dims.has_fresh_names(size) else encoded(str(size)))
        for size in declared.shape or ()
    ]
    return records.Declaration.row(
        name=encoded(name),
        type=TYPE_CODES[declared.dtype],
        rank=NONE if declared.shape is None else len(sizes),
        sizes=sizes,
        is_optional=declared.is_optional,
        is_held=declared.is_held,
    )


def _patches(values: Mapping[int, int]) -> list[Row]:
    return [records.Patch.row(register=register, value=value) for register, value in values.items()]


def _instructions(program: Program) -> Iterator[tuple[int, list[int]]]:
    table, position = program.instructions.tolist(), 0
    while position < len(table):
        yield table[position], table[position + 2 : position + table[position + 1]]
        position += table[position + 1]
