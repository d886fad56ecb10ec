"""Runs the web-platform tests for WebNN, held as JSON in ../shared/wpt, on any context."""

import json
import re
from dataclasses import dataclass
from functools import cache

import numpy as np

import webnn
from support.shared import SHARED
from webnn.ir import DataType

FOLDER = SHARED / "wpt"

# Its expected values fit an approximation of erf, and lie beyond their tolerance from an accurate one.
INACCURATE = "batchNormalization options.axis=0 + gelu"
CASE_COUNT = 2501
"""The other conformance cases, at the commit that CONTRIBUTING.md names."""


def snake_case(name):
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name.replace("NaN", "Nan")).lower()


def file_names(kind="conformance"):
    return sorted(path.stem for path in (FOLDER / kind).glob("*.json"))


def read(kind, name):
    return json.loads((FOLDER / kind / f"{name}.json").read_text("utf-8"))


@dataclass(frozen=True, eq=False)
class Case:
    file: str
    name: str
    inputs: dict
    operators: list
    outputs: dict
    tolerance: dict

    @property
    def data_types(self):
        return {tensor["dataType"] for tensor in (*self.inputs.values(), *self.outputs.values())}

    @property
    def is_large(self):
        return any(np.prod(tensor["shape"]) > 1 << 20 for tensor in self.inputs.values())


@cache
def cases(file):
    """The conformance cases of one file that an accurate implementation can pass."""
    return [
        Case(file, case["name"], case["inputs"], case["operators"], case["expectedOutputs"], case["tolerance"])
        for case in read("conformance", file)
        if case["name"] != INACCURATE
    ]


def all_cases():
    return [case for file in file_names() for case in cases(file)]


def to_array(tensor):
    dtype, data = DataType(tensor["dataType"]), tensor["data"]
    number = float if dtype.is_float else int
    with np.errstate(over="ignore"):
        if isinstance(data, list):
            return np.array([number(item) for item in data], dtype.numpy).reshape(tensor["shape"])
        return np.full(tensor["shape"], number(data), dtype.numpy)


def decode(value, markers):
    """Replaces each marker in a JSON value. `markers` has a function for those that stand for objects."""
    if isinstance(value, list):
        return [decode(item, markers) for item in value]
    if isinstance(value, dict):
        for marker, function in {"$float": float, "$bigint": int, **markers}.items():
            if marker in value:
                return function(value[marker])
        return {key: decode(item, markers) for key, item in value.items()}
    return value


def call(builder, operator, arguments):
    """Calls a method with the specification's arguments, already decoded."""
    given = {key: value for argument in arguments for key, value in argument.items()}
    options = given.pop("options") if isinstance(given.get("options"), dict) else {}
    return getattr(builder, snake_case(operator))(*given.values(), **{snake_case(k): v for k, v in options.items()})


def add_case(builder, case, prefix="", constants=True):
    """Adds a case to a builder, and gives its outputs and feeds. Without `constants`, every tensor is an input."""
    operands, feeds = {}, {}
    for name, tensor in case.inputs.items():
        array = to_array(tensor)
        if constants and tensor["constant"]:
            operands[name] = builder.constant(array.item() if tensor.get("scalar") else array, tensor["dataType"])
        else:
            operands[name] = builder.input(prefix + name, tensor["shape"], tensor["dataType"])
            feeds[prefix + name] = array
    for operator in case.operators:
        results = call(builder, operator["name"], decode(operator["arguments"], {"$operand": operands.__getitem__}))
        names = operator["outputs"]
        operands.update(zip(names, results, strict=True) if isinstance(names, list) else {names: results})
    return {prefix + name: operands[name] for name in case.outputs}, feeds


def _prefix(position):
    return f"case{position}_" if position else ""


def build(context, cases, constants=True):
    """One graph that holds all of `cases`, and its feeds."""
    builder, outputs, feeds = webnn.MLGraphBuilder(context), {}, {}
    for position, case in enumerate(cases):
        own_outputs, own_feeds = add_case(builder, case, _prefix(position), constants)
        outputs |= own_outputs
        feeds |= own_feeds
    graph = builder.build(outputs)
    return graph, {name: feeds[name] for name in graph.inputs}


def _ordinals(array):
    """Integers whose differences are distances in ULP."""
    if array.dtype.kind != "f":
        return array.astype(np.int8 if array.dtype.kind == "V" else array.dtype).astype(object)
    magnitudes = np.abs(array).view(f"i{array.itemsize}").astype(np.int64)
    return np.where(array < 0, -magnitudes, magnitudes)


def mismatch(actual, expected, tolerance):
    """Why `actual` is not `expected` within a WPT tolerance, or None if it is."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    unequal = ~((actual == expected) | ((actual != actual) & (expected != expected)))
    got, wanted = actual[unequal], expected[unequal]
    if tolerance["metric"] == "ULP":
        distances = np.abs(_ordinals(got) - _ordinals(wanted)).astype(float)
    else:
        distances = np.abs(got.astype(float) - wanted.astype(float))
    distances[(got != got) | (wanted != wanted)] = np.inf
    if distances.max(initial=0) <= tolerance["value"]:
        return None
    worst = distances.argmax()
    allowed = f"{tolerance['value']} {tolerance['metric']}"
    return f"has {got[worst]} for {wanted[worst]}: {distances[worst]:g} apart, where {allowed} is allowed"


def compare(cases, results):
    """A line for each output that is wrong, among the results of the graph that `build` made of `cases`."""
    return [
        f"{case.name}: {name} {problem}"
        for position, case in enumerate(cases)
        for name, tensor in case.outputs.items()
        if (problem := mismatch(np.asarray(results[_prefix(position) + name]), to_array(tensor), case.tolerance))
    ]


def failures(context, cases, constants=True, together=64):
    """Runs `cases`, up to `together` in a graph, and gives a line for each wrong output or exception."""
    problems = []
    for start in range(0, len(cases), together):
        group = cases[start : start + together]
        try:
            graph, feeds = build(context, group, constants)
            problems += compare(group, context.compute(graph, feeds))
        except Exception as error:
            alone = failures(context, group, constants, together=1) if len(group) > 1 else []
            problems += alone or [f"{group[0].name} ({len(group)} in the graph): {type(error).__name__}: {error}"]
    return problems


def check(context, cases, constants=True, together=64):
    assert cases, "there is nothing to check"
    problems = failures(context, cases, constants, together)
    assert not problems, "\n".join(problems)
