"""Runs a saved Core ML package in NumPy, and rejects whatever Core ML forbids or leaves undefined.

Written from the operations' definitions in coremltools. It shares nothing with the `reference` back end.
"""

import functools
import json
import math
import platform
from unittest import mock

import numpy as np

from webnn.backends.coreml import runtime
from webnn.backends.coreml.writer import import_coremltools
from webnn.errors import OperationError

TYPES = {
    "fp16": np.float16, "fp32": np.float32, "int32": np.int32, "int16": np.int16, "uint16": np.uint16, "int8": np.int8,
    "uint8": np.uint8, "bool": np.bool_,
}  # fmt: skip
KEYS = ("inputs", "outputs", "checks")
AT_BOUNDARY = ("fp16", "fp32", "int32")


class Forbidden(AssertionError):
    """The package relies on something that Core ML does not promise."""


def forbid(condition, what):
    if np.any(condition):
        raise Forbidden(what)


def pretend_macos(monkeypatch):
    """Makes `backend="coreml"` run its packages in this interpreter."""
    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.0", ("", "", ""), "arm64"))
    monkeypatch.setattr(runtime, "open_package", lambda path, units: Interpreter(path))


def run_package(path, feeds, sizes):
    """Runs an exported package as an app would, from what its metadata says."""
    model = Interpreter(path)
    inputs, outputs, checks = (json.loads(model.metadata.get(f"webnn.{key}", "[]")) for key in KEYS)
    arrays = {name: np.atleast_1d(feeds[original]) for original, name in inputs.items()}
    results = model.predict({k: x if x.dtype.kind == "f" else x.astype(np.int32) for k, x in arrays.items()})
    if checks and (status := results[list(outputs.values())[-1]].item()):
        raise OperationError(checks[status - 1])
    return {original: results[name] for original, name in outputs.items()}


class Interpreter:
    def __init__(self, path):
        from coremltools.converters.mil.frontend.milproto.load import load
        from coremltools.converters.mil.mil.ops.defs.iOS15.reduction import ReductionAxes

        self.types = import_coremltools().converters.mil.mil.types
        saved = import_coremltools().models.MLModel(str(path), skip_model_load=True)
        self.spec, self.metadata = saved.get_spec(), dict(saved.user_defined_metadata)
        with mock.patch.object(ReductionAxes, "value_inference", side_effect=NotImplementedError):  # It can fail.
            self.main = load(self.spec, self.spec.specificationVersion, saved.weights_dir).functions["main"]
        for variable in (*self.main.inputs.values(), *self.main.outputs):
            forbid(self.type_name(variable) not in AT_BOUNDARY, f"{variable} has a type that no model takes or gives")
            forbid(variable.rank == 0, f"{variable} is a scalar")

    @property
    def operations(self):
        return [operation for operation in self.main.operations if operation.op_type != "const"]

    def type_name(self, variable):
        return self.types.builtin_to_string(variable.dtype)

    def predict(self, feeds):
        forbid(feeds.keys() != self.main.inputs.keys(), f"the inputs are {list(self.main.inputs)}, not {list(feeds)}")
        for name, variable in self.main.inputs.items():
            forbid(feeds[name].dtype != TYPES[self.type_name(variable)], f"{name} is fed {feeds[name].dtype}")
        with np.errstate(all="ignore"):
            results = self.run(self.main, self.main.inputs.values(), [feeds[name] for name in self.main.inputs], {})
        return {output.name: result for output, result in zip(self.spec.description.output, results, strict=True)}

    def run(self, block, parameters, arrays, outer):
        values = outer | {x: self.fitted(x, array) for x, array in zip(parameters, arrays, strict=True)}
        for operation in block.operations:
            if operation.op_type == "const":
                values[operation.outputs[0]] = operation.outputs[0].val
                continue
            results = self.apply(operation, values)
            results = results if isinstance(results, list) else [results]
            values |= {x: self.fitted(x, result) for x, result in zip(operation.outputs, results, strict=True)}
        return [values[x] for x in block.outputs]

    def fitted(self, variable, result):
        forbid(variable.rank > 5, f"{variable} has more than five axes")
        forbid(0 in variable.shape, f"{variable} is empty")
        forbid(self.type_name(variable) not in TYPES, f"{variable} has a type that Core ML lacks")
        forbid(np.shape(result) != variable.shape, f"{variable} gets the shape {np.shape(result)}")
        return np.asarray(result).astype(TYPES[self.type_name(variable)])

    def apply(self, operation, values):
        arguments = {
            name: [values[x] for x in given] if isinstance(given, tuple | list) else values[given]
            for name, given in operation.inputs.items()
            if not name.startswith("_")
        }
        if operation.op_type == "cond":
            forbid(np.ndim(arguments["pred"]) != 0, "the predicate is no scalar")
            return self.run(operation.blocks[0 if arguments["pred"] else 1], (), (), values)
        if operation.op_type == "conv_transpose" and arguments["x"].dtype == np.float16:
            forbid(arguments["pad"][::2] != arguments["pad"][1::2], "uneven padding shifts a float16 conv_transpose")
        if operation.op_type == "while_loop":
            (condition, body), state = operation.blocks, arguments["loop_vars"]
            while self.run(condition, condition.inputs, state, values)[0]:
                state = self.run(body, body.inputs, state, values)
            return state
        # Each operation rounds once, as an accurate device would.
        result = OPERATIONS[operation.op_type](**{name: _widened(value) for name, value in arguments.items()})
        return list(map(_in_float32, result)) if isinstance(result, list) else _in_float32(result)


def _in_float32(value):
    """Core ML computes integers in float32. The reports cover arithmetic and `select`; this assumes the worst."""
    if np.asarray(value).dtype not in (np.int32, np.int64):
        return value
    return np.clip(np.asarray(value, np.float32).astype(np.float64), -(2**31), 2**31 - 1).astype(np.int32)


def _widened(value):
    if not hasattr(value, "dtype"):
        return value
    return value.astype(np.float64) if value.dtype in (np.float16, np.float32) else _in_float32(value)


def cast(x, dtype):
    if np.dtype(TYPES[dtype]).kind in "iu":
        limits, whole = np.iinfo(TYPES[dtype]), np.trunc(x.astype(np.float64))
        forbid(~((whole >= limits.min) & (whole <= limits.max)), f"a value that {dtype} cannot hold is cast to it")
    forbid(dtype == "bool" and not np.isin(x, [0, 1]).all(), "a number other than 0 and 1 is cast to bool")
    return x


def floor_div(x, y):
    forbid((y == 0) | ((y == -1) & (x == -(2**31))), "an integer division traps")
    return x // y


def mod(x, y):
    forbid((x < 0) | (y < 0), "the sign of this remainder is not defined")
    return x % y


def gelu(x, mode):
    twice = {"EXACT": lambda: erfc(-x / math.sqrt(2)), "TANH_APPROXIMATION": lambda: 1 + _tanh_form(x)}[mode]()
    return x / 2 * twice


def _tanh_form(x):
    return np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


erf = np.vectorize(math.erf, [np.float64])
erfc = np.vectorize(math.erfc, [np.float64])


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, axes, epsilon, gamma=None, beta=None):
    axes, shape = tuple(axes), [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    standard = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return standard * (1 if gamma is None else gamma.reshape(shape)) + (0 if beta is None else beta.reshape(shape))


def slice_by_index(x, begin, end, stride, begin_mask=False, end_mask=False, squeeze_mask=False):
    assert not any(map(np.any, (begin_mask, end_mask, squeeze_mask)))
    return x[tuple(map(slice, begin, end, stride))]


def pad(x, pad, mode, constant_val):
    forbid(mode != "constant" and len(pad) > 4, "only the last two axes can be mirrored")
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).tolist()
    return np.pad(x, widths, constant_values=constant_val) if mode == "constant" else np.pad(x, widths, mode)


def cumsum(x, axis, exclusive, reverse):
    terms = np.flip(x, axis) if reverse else x
    if exclusive:
        terms = np.delete(np.insert(terms, 0, 0, axis), -1, axis)
    return np.flip(terms.cumsum(axis), axis) if reverse else terms.cumsum(axis)


def topk(x, k, axis, ascending, sort, return_indices, output_indices_dtype):
    positions = np.argsort(x if ascending else -x.astype(np.float64), axis, kind="stable").take(range(k), axis)
    return [np.take_along_axis(x, positions, axis), positions]


def checked(indices, sizes):
    forbid(indices < 0, "an index is negative")
    forbid(indices >= np.array(sizes), "an index is out of range")
    return indices


def places_along(x, indices, axis):
    places = list(np.indices(indices.shape))
    places[axis] = checked(indices, x.shape[axis])
    return tuple(places)


def places_nd(x, indices):
    return tuple(np.moveaxis(checked(indices, x.shape[: indices.shape[-1]]), -1, 0))


def scattered(data, places, updates, mode):
    result = data.copy()
    if mode == "update":
        result[places] = updates
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[mode].at(result, places, updates)
    return result


def taps(x, kernel, strides, dilations, pad_type, pad, fill):
    """For each position in the window, what it sees of the padded input."""
    assert pad_type == "custom"
    x = np.pad(x, [(0, 0), (0, 0), *pad.reshape(-1, 2)], constant_values=fill)
    for tap in np.ndindex(*kernel):
        geometry = zip(tap, kernel, dilations, strides, x.shape[2:])
        yield tap, x[(..., *(slice(t * d, size - (k - 1 - t) * d, s) for t, k, d, s, size in geometry))]


def by_group(x, groups):
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, -1)


def with_bias(x, bias):
    return x if bias is None else x + bias.reshape(-1, *[1] * (x.ndim - 2))


def conv(x, weight, strides, dilations, pad_type, pad, groups, bias=None):
    total = 0
    for tap, seen in taps(x, weight.shape[2:], strides, dilations, pad_type, pad, 0):
        product = weight[(..., *tap)].reshape(groups, -1, weight.shape[1]) @ by_group(seen, groups)
        total = total + product.reshape(x.shape[0], -1, *seen.shape[2:])
    return with_bias(total, bias)


def conv_transpose(x, weight, strides, dilations, pad_type, pad, groups, bias=None):
    assert pad_type == "custom"
    spans = [(size - 1) * stride + 1 for size, stride in zip(x.shape[2:], strides)]
    sizes = [span + (k - 1) * d for span, k, d in zip(spans, weight.shape[2:], dilations)]
    total = np.zeros((x.shape[0], weight.shape[1] * groups, *sizes))
    for tap in np.ndindex(*weight.shape[2:]):
        product = weight[(..., *tap)].reshape(groups, -1, weight.shape[1]).swapaxes(1, 2) @ by_group(x, groups)
        reached = (slice(t * d, t * d + span, s) for t, d, span, s in zip(tap, dilations, spans, strides))
        total[(..., *reached)] += product.reshape(x.shape[0], -1, *x.shape[2:])
    return with_bias(total[(..., *(slice(a, size - b) for (a, b), size in zip(pad.reshape(-1, 2), sizes)))], bias)


def pool(combine, fill, x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average=None):
    assert not ceil_mode

    def combined(function, x, fill):
        windows = taps(x, kernel_sizes, strides, [1] * len(strides), pad_type, pad, fill)
        return functools.reduce(function, (seen for _, seen in windows))

    counts = combined(np.add, np.ones_like(x), 0)
    forbid(counts == 0, "a window holds only padding")
    divisor = {None: 1, True: counts, False: np.prod(kernel_sizes)}[exclude_padding_from_average]
    return combined(combine, x, fill) / divisor


def decompress(data, scale, offset):
    for axis, size in enumerate(data.shape):
        scale, offset = (np.repeat(x, size // x.shape[axis], axis) for x in (scale, offset))
    return scale * (data.astype(np.float64) - offset)


def of_one(function):
    return lambda x: function(x)


def of_two(function):
    return lambda x, y: function(x, y)


def reduction(function):
    return lambda x, axes, keep_dims: function(x, tuple(axes), keepdims=bool(keep_dims))


OPERATIONS = {
    **{name: of_one(getattr(np, name)) for name in ("abs", "ceil", "floor", "sqrt", "exp", "sign", "squeeze")},
    **{name: of_one(getattr(np, name)) for name in ("sin", "cos", "tan", "atan", "tanh", "logical_not")},
    **{name: of_two(getattr(np, name)) for name in ("add", "pow", "maximum", "minimum", "equal", "not_equal", "less")},
    **{name: of_two(getattr(np, name)) for name in ("less_equal", "logical_and", "logical_or", "logical_xor")},
    **{f"reduce_{name}": reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min", "mean")},
    **{f.__name__: f for f in (cast, floor_div, mod, gelu, softmax, layer_norm, slice_by_index, pad, cumsum, topk)},
    "sub": of_two(np.subtract),
    "mul": of_two(np.multiply),
    "real_div": of_two(np.divide),
    "erf": of_one(erf),
    "identity": lambda x: x,
    "log": lambda x, epsilon: np.log(x + epsilon),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "leaky_relu": lambda x, alpha: np.where(x >= 0, x, alpha * x),
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "matmul": lambda x, y, transpose_x, transpose_y: (x.mT if transpose_x else x) @ (y.mT if transpose_y else y),
    "reshape": lambda x, shape: np.reshape(x, shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "tile": lambda x, reps: np.tile(x, reps),
    "reverse": lambda x, axes: np.flip(x, tuple(axes)),
    "concat": lambda values, axis, interleave: np.concatenate(values, axis),
    "range_1d": lambda start, end, step: np.arange(start, end, step),
    "gather": lambda x, indices, axis, **_: x.take(checked(indices, x.shape[axis]), axis),
    "gather_along_axis": lambda x, indices, axis, **_: x[places_along(x, indices, axis)],
    "gather_nd": lambda x, indices, **_: x[places_nd(x, indices)],
    "scatter_along_axis": lambda data, indices, updates, axis, mode, **_: scattered(
        data, places_along(data, indices, axis), updates, mode
    ),
    "scatter_nd": lambda data, indices, updates, mode, **_: scattered(data, places_nd(data, indices), updates, mode),
    "conv": conv,
    "conv_transpose": conv_transpose,
    "max_pool": functools.partial(pool, np.maximum, -np.inf),
    "avg_pool": functools.partial(pool, np.add, 0),
    "constexpr_blockwise_shift_scale": decompress,
}
