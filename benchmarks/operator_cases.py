"""What operators.py times: every WebNN operator, small and large, on several axes and types."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Tensor:
    """An operand with random elements: floats near 1 or `centred` on 0, or integers below `limit`."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    limit: int | None = None
    """Without one, integers run from 1 to 99."""
    centred: bool = False
    constant: bool = False

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        if self.centred:
            return rng.standard_normal(self.shape).astype(self.dtype)
        if "float" in self.dtype:
            return rng.uniform(0.5, 1.5, self.shape).astype(self.dtype)
        return rng.integers(0 if self.limit else 1, self.limit or 100, self.shape).astype(self.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype.replace('float', 'f').replace('uint', 'u').replace('int', 'i')}{list(self.shape)}"


@dataclass(frozen=True)
class Case:
    operator: str
    arguments: tuple[object, ...]
    options: dict[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        shown = [*self.arguments, *(f"{k}={v}" for k, v in self.options.items() if not isinstance(v, Tensor))]
        return f"{self.operator}({', '.join(str(part).replace(' ', '') for part in shown)})"


def case(operator: str, *arguments: object, **options: object) -> Case:
    return Case(operator, arguments, options)


def normal(*shape: int, dtype: str = "float32") -> Tensor:
    return Tensor(shape, dtype, centred="float" in dtype)


def weights(*shape: int) -> Tensor:
    return Tensor(shape, centred=True, constant=True)


def positive(*shape: int, constant: bool = False) -> Tensor:
    return Tensor(shape, constant=constant)


UNARY = "abs ceil cos erf exp floor identity neg round_even sign sin tan is_nan is_infinite"
ACTIVATIONS = "elu gelu hard_sigmoid hard_swish leaky_relu relu sigmoid softplus softsign tanh"
BINARY = "add sub mul div max min pow prelu equal not_equal greater greater_or_equal lesser lesser_or_equal"
REDUCTIONS = "l1 l2 log_sum log_sum_exp max mean min product sum sum_square"


def element_wise(rows: int, columns: int) -> Iterator[Case]:
    x, half, truth = normal(rows, columns), normal(rows, columns, dtype="float16"), Tensor((rows, columns), "uint8", 2)
    yield from (case(name, x) for name in f"{UNARY} {ACTIVATIONS}".split())
    yield from (case(name, positive(rows, columns)) for name in ("log", "sqrt", "reciprocal"))
    yield from (case(name, half) for name in ("exp", "gelu", "relu"))
    yield case("clamp", x, min_value=0, max_value=1)
    yield case("linear", x, alpha=3, beta=1)
    yield from (case(name, positive(rows, columns) if name == "pow" else x, x) for name in BINARY.split())
    yield from (case("add", x, normal(*shape)) for shape in ([columns], [rows, 1]))
    yield case("mul", normal(rows * columns // 4, 3), normal(3))
    for name, dtype in ("add", "float16"), ("add", "int64"), ("mul", "int32"), ("div", "int32"), ("max", "int8"):
        yield case(name, *[normal(rows, columns, dtype=dtype)] * 2)
    yield from (case(f"logical_{name}", truth, truth) for name in ("and", "or", "xor"))
    yield case("logical_not", truth)
    yield case("where", truth, x, x)
    yield from (case("cast", x, dtype) for dtype in ("float16", "int32"))
    yield from (case("cast", normal(rows, columns, dtype=dtype), "float32") for dtype in ("uint8", "int64"))
    for shape in (1, 1), (rows, 1):
        scale, zero = positive(*shape, constant=True), Tensor(shape, "int8", constant=True)
        yield case("quantize_linear", x, scale, zero)
        yield case("dequantize_linear", Tensor((rows, columns), "int8"), scale, zero)


def reductions(rows: int, columns: int) -> Iterator[Case]:
    x = normal(rows, columns)
    for name in REDUCTIONS.split():
        operand = positive(rows, columns) if name == "log_sum" else x
        yield from (case(f"reduce_{name}", operand, axes=[axis]) for axis in (0, 1))
    yield from (case(f"reduce_{name}", x) for name in ("sum", "max"))
    yield from (case("reduce_sum", normal(rows, columns, dtype=dtype), axes=[1]) for dtype in ("float16", "int32"))
    yield case("reduce_mean", normal(rows * columns // 8, 8), axes=[1])
    for axis in 0, 1:
        yield from (case(name, x, axis) for name in ("arg_max", "arg_min", "cumulative_sum", "softmax"))
    yield from (case("softmax", normal(rows * columns // width, width), 1) for width in (4, 32))
    yield case("layer_normalization", x, scale=weights(columns), bias=weights(columns))
    yield from (case("top_k", x, k) for k in (4, columns))


def movement(rows: int, columns: int) -> Iterator[Case]:
    x = normal(rows, columns)
    yield from (case("transpose", normal(rows, columns, dtype=dtype)) for dtype in ("float32", "uint8", "int64"))
    yield case("transpose", normal(rows // 8, 8, 4, columns // 4), permutation=[0, 2, 1, 3])
    yield from (case("transpose", normal(*shape)) for shape in ([3, rows * columns // 4], [rows * columns // 4, 3]))
    yield case("reshape", x, [columns, rows])
    yield from (case("expand", normal(*shape), [rows, columns]) for shape in ([columns], [rows, 1]))
    yield case("tile", normal(rows // 2, columns // 2), [2, 2])
    yield from (case("slice", x, [1, 1], [rows - 2, columns - 2], strides=[1, step]) for step in (1, 2))
    yield from (case("pad", x, [1, 1], [1, 1], mode=mode) for mode in ("constant", "edge", "reflection"))
    yield case("triangular", x)
    for axis, size in enumerate(x.shape):
        yield case("concat", [x, x], axis)
        yield case("split", x, 2, axis=axis)
        yield case("reverse", x, axes=[axis])
        yield case("gather", x, Tensor((size,), "int64", size), axis=axis)
        yield case("gather_elements", x, Tensor(x.shape, "int64", size), axis=axis)
        yield case("scatter_elements", x, Tensor(x.shape, "int64", size), x, axis=axis)
    yield from (
        case("gather_nd", x, Tensor((count, depth), "int64", rows)) for count, depth in [(rows, 1), (8 * rows, 2)]
    )
    yield case("scatter_nd", x, Tensor((rows // 4, 1), "int64", rows), normal(rows // 4, columns))


def images(channels: int, side: int) -> Iterator[Case]:
    x, last = normal(1, channels, side, side), normal(1, side, side, channels)
    for name in "average_pool2d", "max_pool2d", "l2_pool2d":
        yield case(name, x)
        yield case(name, x, window_dimensions=[2, 2], strides=[2, 2])
        yield case(name, x, window_dimensions=[3, 3], padding=[1, 1, 1, 1])
    strided = {"window_dimensions": [3, 3], "strides": [2, 2], "padding": [1, 1, 1, 1]}
    yield case("max_pool2d", x, **strided)
    yield case("max_pool2d", last, **strided, layout="nhwc")
    for mode in "nearest-neighbor", "linear":
        yield from (case("resample2d", x, mode=mode, scales=[scale, scale]) for scale in (2, 0.75))
    statistics = weights(channels), positive(channels, constant=True)
    yield case("batch_normalization", x, *statistics, scale=weights(channels), bias=weights(channels))
    yield case("instance_normalization", x, scale=weights(channels), bias=weights(channels))
    yield case("conv2d", x, weights(channels, channels, 1, 1))
    yield case("conv2d", x, weights(channels, channels, 3, 3), padding=[1, 1, 1, 1])
    yield case("conv2d", x, weights(channels, 1, 3, 3), padding=[1, 1, 1, 1], groups=channels)
    yield case("conv_transpose2d", x, weights(channels, channels // 2, 2, 2), strides=[2, 2])


def products(batch: int, size: int) -> Iterator[Case]:
    x = normal(batch, size)
    yield case("matmul", x, weights(size, size))
    yield case("matmul", normal(4, size, size // 2), normal(4, size // 2, size))
    yield case("gemm", x, weights(size, size), c=weights(size), b_transpose=True)
    for name, gates, states in ("gru", 3, [x]), ("lstm", 4, [x, x]):
        yield case(name, normal(8, batch, size), *[weights(1, gates * size, size)] * 2, 8, size)
        yield case(f"{name}_cell", x, *[weights(gates * size, size)] * 2, *states, size)


def sized(matrix: tuple[int, int], image: tuple[int, int], product: tuple[int, int]) -> list[Case]:
    return [*element_wise(*matrix), *reductions(*matrix), *movement(*matrix), *images(*image), *products(*product)]


CASES = {"small": sized((16, 100), (8, 14), (2, 32)), "large": sized((768, 1000), (64, 112), (32, 256))}
