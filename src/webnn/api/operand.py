"""The edges and nodes of a graph that is being built."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NoReturn, Protocol

from numpy.typing import ArrayLike

from webnn.api.descriptor import Size, shown
from webnn.api.subscript import read_subscript
from webnn.ir import Constant, Input, Node, Value
from webnn.ir.graph import titled


class _Maker(Protocol):
    """The `MLGraphBuilder` that made an operand. Its operator methods are called by name."""

    def _operand_like(self, like: MLOperand, given: ArrayLike, what: str) -> MLOperand: ...


def _binary(name: str, reflected: bool = False) -> Callable[[MLOperand, MLOperand | ArrayLike], MLOperand]:
    def method(self: MLOperand, other: MLOperand | ArrayLike) -> MLOperand:
        if not isinstance(other, MLOperand):
            other = self._builder._operand_like(self, other, f"{name}: the other argument")
        return self._call(name, other, self) if reflected else self._call(name, self, other)

    return method


class MLOperand:
    """A tensor in a graph: an input, a constant, or the output of an operator.

    Arithmetic, `@`, `<`, `<=`, `>`, `>=` and slicing add operators; numbers and arrays take the operand's data type.
    """

    __slots__ = ("__weakref__", "_builder", "_operator", "_value")

    def __init__(self, builder: _Maker, value: Value, operator: MLOperator | None = None) -> None:
        self._builder, self._value, self._operator = builder, value, operator

    @property
    def shape(self) -> tuple[Size, ...]:
        """An integer for each fixed size, and an `MLDimension`, which is a string, for each other."""
        return tuple(map(shown, self._value.shape))

    @property
    def data_type(self) -> str:
        return self._value.dtype.value

    @property
    def kind(self) -> Literal["input", "constant", "output"]:
        return "output" if self._operator else "input" if isinstance(self._value, Input) else "constant"

    @property
    def name(self) -> str | None:
        """The name of an input, or of a constant from a file."""
        return self._value.name or None if isinstance(self._value, Input | Constant) else None

    @property
    def operator(self) -> MLOperator | None:
        """The operator that computes this operand, unless it is an input or a constant."""
        return self._operator

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", reflected=True)
    __lt__, __le__ = _binary("lesser"), _binary("lesser_or_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_or_equal")

    # NumPy then leaves `array + operand` to the operand, and Python does not iterate by indexing.
    __array_ufunc__ = None
    __iter__ = None

    def __neg__(self) -> MLOperand:
        return self._call("neg", self)

    def __pos__(self) -> MLOperand:
        return self

    def __abs__(self) -> MLOperand:
        return self._call("abs", self)

    def __getitem__(self, key: object) -> MLOperand:
        taken = read_subscript(key, self._value.shape)
        result = self._call("reverse", self, axes=taken.backward) if taken.backward else self
        result = self._call("slice", result, taken.starts, taken.sizes, strides=taken.strides)
        if result._value.shape == taken.shape:
            return result
        return self._call("reshape", result, list(map(shown, taken.shape)))

    def _call(self, method: str, *arguments: object, **options: object) -> MLOperand:
        result: MLOperand = getattr(self._builder, method)(*arguments, **options)
        return result

    def __bool__(self) -> NoReturn:
        raise TypeError("an operand has no value until its graph runs; to choose by one, use builder.where")

    def __repr__(self) -> str:
        if self._operator is None:
            return f"<MLOperand {self._value}>"
        return f"<MLOperand {self._value.type}, from {titled(self._operator.name, self._operator.label)}>"


class MLOperator:
    """One call of a builder's method: a node between the operands that it reads and those that it gives."""

    __slots__ = ("_inputs", "_label", "_name", "_nodes", "_options", "_outputs", "_position")
    _positions = itertools.count()

    def __init__(
        self,
        builder: _Maker,
        name: str,
        *,
        label: str,
        inputs: Sequence[MLOperand],
        options: Mapping[str, Any],
        nodes: Sequence[Node],
        results: Sequence[Value],
    ) -> None:
        self._name, self._label, self._inputs, self._options = name, label, tuple(inputs), MappingProxyType(options)
        self._nodes, self._position = nodes, next(self._positions)
        self._outputs = tuple(MLOperand(builder, value, self) for value in results)

    @property
    def name(self) -> str:
        """The name of the builder's method."""
        return self._name

    @property
    def label(self) -> str:
        return self._label

    @property
    def inputs(self) -> tuple[MLOperand, ...]:
        """Every operand that it reads, in the order of the method's parameters, those given as options included."""
        return self._inputs

    @property
    def outputs(self) -> tuple[MLOperand, ...]:
        return self._outputs

    @property
    def options(self) -> Mapping[str, Any]:
        """Every argument but the label and the positional operands, with defaults filled in."""
        return self._options

    def __repr__(self) -> str:
        return f"<MLOperator {titled(self._name, self._label)}>"
