"""The awkward indices, in each gather and scatter that each source of graphs has, for the tests of any back end."""

import functools
import itertools
import re
from dataclasses import dataclass

import numpy as np
import pytest

import webnn
from support import tflite_writer as lite
from support.single_nodes import Fed, single_node

SIZE = 5
REACHED = {2: 2, 0: 0, 4: 4, -1: 4, -5: 0, 5: 4, -6: 0, 2**31 - 1: 4, -(2**31): 0, 2**31: 4, 2**32 + 2: 4, -(2**63): 0}
"""The element of an axis of 5 that WebNN gives to each index."""

_LOWEST = {"builder": -(2**63), "onnx": -SIZE, "tflite": 0}
_ONNX_NAMES = {
    "gather": "Gather", "gather_elements": "GatherElements", "gather_nd": "GatherND",
    "scatter_elements": "ScatterElements", "scatter_nd": "ScatterND",
}  # fmt: skip


@dataclass(frozen=True)
class IndexCase:
    """One operator on a [count, 5] grid. Index i runs along row i, or for `gather` along every row."""

    source: str
    operator: str
    dtype: str
    constant: bool

    def __str__(self):
        return f"{self.source}-{self.operator}-{self.dtype}-{'constant' if self.constant else 'fed'}"

    @property
    def may_be_negative(self):
        """Whether a back end that does not count from the end needs a wrap."""
        return not self.constant and self.dtype != "uint32" and self.source != "tflite"

    @functools.cached_property
    def allowed(self):
        return [i for i in self._held if self.source == "builder" or _LOWEST[self.source] <= i < SIZE]

    @property
    def forbidden(self):
        return [index for index in self._held if index not in self.allowed]

    @property
    def _held(self):
        return [index for index in REACHED if np.iinfo(self.dtype).min <= index <= np.iinfo(self.dtype).max]

    def operands(self, indices=None):
        indices = np.array(indices or self.allowed, self.dtype)
        rows = np.arange(len(indices), dtype=self.dtype)
        grid = np.arange(len(rows) * SIZE, dtype=np.float32).reshape(-1, SIZE)
        marks = -1 - rows.astype(np.float32)
        if self.operator.endswith("nd"):
            operands = [grid, np.stack([rows, indices], 1), marks]
        else:
            operands = [grid, indices if self.operator == "gather" else indices[:, None], marks[:, None]]
        return operands if self.operator.startswith("scatter") else operands[:2]

    def expected(self):
        grid, *_, marks = self.operands()
        places = np.arange(len(grid)), [REACHED[index] for index in self.allowed]
        if self.operator.startswith("scatter"):
            grid *= self.source != "tflite"  # Its scatter starts from zeros.
            grid[places] = marks.ravel()
            return grid
        return {"gather": grid[:, places[1]], "gather_elements": grid[places][:, None]}.get(self.operator, grid[places])

    def compile(self, context, indices=None):
        """A graph or model for `context`, and a function that runs it on the same or other indices."""
        operands = self.operands(indices)
        is_built = self.source == "builder"
        compiled = self._build(context, operands) if is_built else webnn.load(self._file(operands), context)
        run = functools.partial(context.compute, compiled) if is_built else compiled.run

        def call(indices=indices):
            (result,) = run(self.feeds(compiled, indices)).values()
            return result

        return compiled, call

    def feeds(self, compiled, indices=None):
        arrays = [array for position, array in enumerate(self.operands(indices)) if position in self._fed]
        return dict(zip(compiled.inputs, arrays, strict=True))

    def graph(self):
        """The graph before any pass."""
        return self.compile(webnn.create_context("reference"))[0].graph

    @property
    def _fed(self):
        has_base = (self.source, self.operator) != ("tflite", "scatter_nd")
        return [0] * has_base + [1] * (not self.constant) + [2]

    def _build(self, context, operands):
        builder = webnn.MLGraphBuilder(context)
        given = [
            builder.input(f"x{i}", array.shape, array.dtype.name) if i in self._fed else builder.constant(array)
            for i, array in enumerate(operands)
        ]
        return builder.build({"y": getattr(builder, self.operator)(*given, **self._axis)})

    @property
    def _axis(self):
        return {} if self.operator.endswith("nd") else {"axis": 1}

    def _file(self, operands):
        if self.source == "onnx":
            given = [Fed(array) if i in self._fed else array for i, array in enumerate(operands)]
            return single_node(_ONNX_NAMES[self.operator], *given, **self._axis)[0]
        given = [lite.fed(array) if i in self._fed else array for i, array in enumerate(operands)]
        if self.operator == "scatter_nd":
            given = [*given[1:], list(operands[0].shape)]
        options = ("Gather", {"Axis": 1}) if self._axis else None
        return lite.write(lite.Subgraph([lite.Op(self.operator.upper(), given, [lite.Tensor()], options)]))


def _exists(source, operator, dtype):
    if source == "onnx":
        return dtype == "int64" or (dtype == "int32" and not operator.endswith("nd"))
    return source == "builder" or (dtype != "uint32" and not operator.endswith("elements"))


INDEX_CASES = [
    IndexCase(*choice)
    for choice in itertools.product(_LOWEST, _ONNX_NAMES, ("int32", "uint32", "int64"), (True, False))
    if _exists(*choice[:3])
]
each_index_case = pytest.mark.parametrize("case", INDEX_CASES, ids=str)


def check_indices(context, case, atol=0):
    """The source's rule holds on `context`, values and errors alike. Gives the graph or model."""
    compiled, call = case.compile(context)
    np.testing.assert_allclose(call(), case.expected(), rtol=0, atol=atol)
    for index in case.forbidden:
        indices = [*case.allowed[:-1], index]
        message = re.escape(f"index {index} is outside [{_LOWEST[case.source]}, {SIZE - 1}]")
        with pytest.raises(webnn.OperationError, match=message):
            case.compile(context, indices)[1]() if case.constant else call(indices)
    return compiled
