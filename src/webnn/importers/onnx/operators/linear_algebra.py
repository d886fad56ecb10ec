"""Matrix products, Einstein sums and determinants."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from webnn import ops
from webnn.importers import static
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.regions import count_through
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import filled, gathered, iota_along, move_axis, unsqueezed, widened
from webnn.ir import Value, dims
from webnn.ir.types import float64, int64


def matrix_product(a: Value, b: Value) -> Value:
    """NumPy's product, in which either side may be a vector."""
    product = (unsqueezed(a, 0) if a.rank == 1 else a) @ (unsqueezed(b, 1) if b.rank == 1 else b)
    *batch, rows, columns = product.shape
    kept = [size for size, operand in ((rows, a), (columns, b)) if operand.rank > 1]
    return ops.reshape(product, [*batch, *kept])


@converts("MatMul")
def matmul(node: OnnxNode) -> Value:
    return matrix_product(node[0], node[1])


@converts("Gemm", since=6)
def gemm(node: OnnxNode) -> Value:
    a, b, alpha, beta = node[0], node[1], node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    c = node.optional(2) if beta else None
    turn_a, turn_b = node.flag("transA") and a.rank > 1, node.flag("transB")
    if a.rank == 2 and a.dtype.is_float:
        return ops.gemm(a, b, c=c, alpha=alpha, beta=beta, a_transpose=turn_a, b_transpose=turn_b)
    product = matrix_product(move_axis(a, a.rank - 1, a.rank - 2) if turn_a else a, ops.transpose(b) if turn_b else b)
    whole = float(alpha).is_integer() and float(beta).is_integer() and min(alpha, beta) >= 0
    result = (widened(product) if a.dtype.is_float or whole else ops.cast(product, float64)) * alpha
    if c is not None:
        result += ops.expand(ops.cast(c, result.dtype), result.shape) * beta
    return ops.cast(result, a.dtype)


@dataclass(frozen=True)
class _Term:
    """An operand of an Einstein sum, with a letter for each axis."""

    value: Value
    letters: Sequence[str]

    def size(self, letters: Sequence[str]) -> list[dims.Dim]:
        return [self.value.shape[self.letters.index(letter)] for letter in letters]

    def arranged(self, letters: Sequence[str]) -> Value:
        return ops.transpose(self.value, permutation=[self.letters.index(letter) for letter in letters])

    def diagonal(self) -> "_Term":
        """With each repeated letter once."""
        for letter, count in Counter(self.letters).items():
            if count > 1:
                pair = [axis for axis, each in enumerate(self.letters) if each == letter][:2]
                rest = [axis for axis in range(len(self.letters)) if axis not in pair]
                moved = ops.transpose(self.value, permutation=[*pair, *rest])
                size = moved.shape[0]
                cells = ops.reshape(moved, [size * size, *moved.shape[2:]])
                picked = gathered(cells, ops.iota(size) * static.as_scalar(size + 1))
                return _Term(picked, [letter, *(self.letters[axis] for axis in rest)]).diagonal()
        return self

    def keeping(self, letters: Collection[str]) -> "_Term":
        """With every other letter summed."""
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in letters]
        summed = ops.reduce_sum(self.value, axes=axes) if axes else self.value
        return _Term(summed, [letter for letter in self.letters if letter in letters])

    def times(self, other: "_Term", needed: Collection[str]) -> "_Term":
        """The product, summed over the letters that are not `needed`."""
        a, b = self.keeping({*needed, *other.letters}), other.keeping({*needed, *self.letters})
        batch, inner = ([x for x in a.letters if x in b.letters and (x in needed) == kept] for kept in (True, False))
        rows, columns = [x for x in a.letters if x not in b.letters], [x for x in b.letters if x not in a.letters]
        depth = list(map(dims.broadcast, a.size(inner), b.size(inner)))
        left = ops.expand(a.arranged(batch + rows + inner), [*a.size(batch + rows), *depth])
        right = ops.expand(b.arranged(batch + inner + columns), [*b.size(batch), *depth, *b.size(columns)])
        left = ops.reshape(left, [*a.size(batch), dims.product(a.size(rows)), dims.product(depth)])
        right = ops.reshape(right, [*b.size(batch), dims.product(depth), dims.product(b.size(columns))])
        product = left @ right if inner else left * right
        return _Term(
            ops.reshape(product, [*product.shape[:-2], *a.size(rows), *b.size(columns)]), batch + rows + columns
        )


def _letters(subscripts: str, spread: int) -> list[str]:
    """Spells an ellipsis as `spread` letters of its own, aligned at the end as broadcasting aligns them."""
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *(str(axis) for axis in range(-spread, 0) if ellipsis), *after]


@converts("Einsum")
def einsum(node: OnnxNode) -> Value:
    equation = node.attribute("equation").replace(" ", "")
    left, arrow, right = equation.partition("->")
    parts = left.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part) for part in [*parts, right])
    spreads = [value.rank - len(part.replace("...", "")) for part, value in zip(parts, node.tensors)]
    terms = [_Term(value, _letters(part, spread)) for part, value, spread in zip(parts, node.tensors, spreads)]
    if not well_formed or len(parts) != len(node.inputs) or any(len(t.letters) != t.value.rank for t in terms):
        node.fail(f'the equation "{equation}" does not fit its inputs')
    if not arrow:
        right = "..." + "".join(sorted(x for x, count in Counter(left).items() if count == 1 and x.isalpha()))
    wanted = _letters(right, max(spreads))
    result, *rest = (term.diagonal() for term in terms)
    while rest:
        result = result.times(rest.pop(0), {*wanted, *(letter for term in rest for letter in term.letters)})
    return result.keeping(wanted).arranged(wanted)


@converts("Det")
def determinant(node: OnnxNode) -> Value:
    *batch, size, width = node[0].shape
    node.require(size - width, "a matrix of {} by {} has no determinant", size, width)
    shape = [dims.product(batch), size, size]
    row = iota_along(1, shape)

    def eliminate(step: Value, matrix: Value, product: Value) -> list[Value]:
        """One step of Gaussian elimination with partial pivoting."""
        candidates = ops.select(row >= step, ops.abs(unsqueezed(gathered(matrix, step, 2), 2)), matrix.like(-1))
        best = ops.arg_max(candidates, 1, keep_dimensions=True, output_data_type=int64)
        sources = ops.select(row.equals(step), best, ops.select(row.equals(best), step, row))
        matrix = ops.gather_elements(matrix, ops.expand(sources, shape), axis=1, rule=ops.IndexRule.VALID)
        pivot_row = unsqueezed(gathered(matrix, step, 1), 1)
        pivot, column = (unsqueezed(gathered(each, step, 2), 2) for each in (pivot_row, matrix))
        factors = ops.select((row > step) & ~pivot.equals(0), column / pivot, matrix.like(0))
        return [matrix - factors * pivot_row, product * ops.select(best.equals(step), pivot, -pivot)]

    matrices = ops.reshape(widened(node[0]), shape)
    _, product = count_through(size, [matrices, filled(1, matrices.dtype, [shape[0], 1, 1])], eliminate)
    return ops.cast(ops.reshape(product, batch), node[0].dtype)
