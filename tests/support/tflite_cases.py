"""Small TensorFlow Lite models, at least one for each operator, with what NumPy makes of those that it can state."""

import struct
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from flatbuffers import flexbuffers

from support.tflite_writer import Op, Subgraph, Tensor, fed, fixed, write

rng = np.random.default_rng(7)
SAME, VALID = 0, 1
RELU, RELU6, TANH = 1, 3, 4


@dataclass
class Case:
    subgraphs: list
    expected: list | None = None
    tolerance: float = 1e-5
    """A share of the largest value for floats, and a number of levels for integers."""
    xnnpack: bool = False

    @property
    def content(self):
        return write(*self.subgraphs)

    @property
    def arrays(self):
        return [tensor.feed for tensor in self.subgraphs[0].inputs]


CASES: dict[str, Case] = {}


def case(name, inputs, expected=None, options=None, outputs=None, **more):
    """A model of one operator, whose kind is the first word of `name`."""
    expected = [
        np.asarray(array) for array in (expected if isinstance(expected, list) else [expected]) if array is not None
    ]
    outputs = outputs or [Tensor(np.float32 if a.dtype == float else a.dtype, a.shape) for a in expected] or [Tensor()]
    CASES[name] = Case([Subgraph([Op(name.split()[0], inputs, outputs, options)])], expected or None, **more)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def levels(*shape, dtype=np.int8):
    return rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype)


def ints(values):
    return np.array(values, np.int32)


x, y, image, positive = normal(2, 3, 4), normal(3, 1), normal(2, 7, 6, 4), np.abs(normal(2, 5)) + 0.1
a, b = ints([7, -7, 7, -7, 0, 6]), ints([2, 2, -2, -2, 3, -3])
p, q = x > 0, y > 0

for kind, function in {
    "ABS": np.abs, "CEIL": np.ceil, "COS": np.cos, "EXP": np.exp, "FLOOR": np.floor, "NEG": np.negative,
    "ROUND": np.rint, "SIGN": np.sign, "SIN": np.sin, "SQUARE": np.square, "TANH": np.tanh, "ZEROS_LIKE": np.zeros_like,
    "ELU": lambda v: np.where(v < 0, np.expm1(v), v), "LOGISTIC": lambda v: 1 / (1 + np.exp(-v)),
    "HARD_SWISH": lambda v: v * (v + 3).clip(0, 6) / 6, "RELU": lambda v: v.clip(0), "RELU6": lambda v: v.clip(0, 6),
    "RELU_0_TO_1": lambda v: v.clip(0, 1), "RELU_N1_TO_1": lambda v: v.clip(-1, 1),
    "LOG_SOFTMAX": lambda v: v - np.log(np.exp(v).sum(-1, keepdims=True)),
    "L2_NORMALIZATION": lambda v: v / np.linalg.norm(v, axis=-1, keepdims=True),
    "SHAPE": lambda v: ints(v.shape), "RANK": lambda v: ints(v.ndim),
}.items():  # fmt: skip
    case(kind, [fed(4 * x)], function(4 * x), ("Shape", {"OutType": 2}) if kind == "SHAPE" else None)
for kind, function in {"LOG": np.log, "SQRT": np.sqrt, "RSQRT": lambda v: v**-0.5}.items():
    case(kind, [fed(positive)], function(positive))
for kind, function in {
    "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide, "MAXIMUM": np.maximum, "MINIMUM": np.minimum,
    "FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.mod, "SQUARED_DIFFERENCE": lambda u, v: (u - v) ** 2,
    "LESS": np.less, "GREATER": np.greater, "PRELU": lambda u, v: np.where(u < 0, u * v, u),
}.items():  # fmt: skip
    case(kind, [fed(x), fed(y)], function(x, y))
for kind, function in {
    "FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.mod, "EQUAL": np.equal, "NOT_EQUAL": np.not_equal,
    "LESS_EQUAL": np.less_equal, "GREATER_EQUAL": np.greater_equal, "BITWISE_XOR": np.bitwise_xor,
}.items():  # fmt: skip
    case(f"{kind} of integers", [fed(a), fed(b)], function(a, b))
case("ADD", [fed(4 * x), fed(y)], (4 * x + y).clip(0, 6), ("Add", {"FusedActivationFunction": RELU6}))
case("ADD_N", [fed(x), fed(x), fed(x)], 3 * x)
case("POW", [fed(positive), [1.5]], positive**1.5)
rise, run = np.meshgrid(*[np.float32([-2, -0.0, 0, 1])] * 2)
case("ATAN2", [fed(rise), fed(run)], np.arctan2(rise, run))
case("RIGHT_SHIFT", [fed(a), fed(abs(b))], a >> abs(b))
case("LOGICAL_AND", [fed(p), fed(q)], p & q)
case("LOGICAL_OR", [fed(p), fed(q)], p | q)
case("LOGICAL_NOT", [fed(p)], ~p)
case("LEAKY_RELU", [fed(x)], np.maximum(x, x / 4), ("LeakyRelu", {"Alpha": 0.25}))
case("GELU", [fed(x)])
case("GELU approximated", [fed(x)], None, ("Gelu", {"Approximate": True}))
case("SELECT", [fed([True, False]), fed(x), fed(-x)], np.stack([x[0], -x[1]]))
case("SELECT_V2", [fed(q), fed(x), fed(y)], np.where(q, x, y))
case("CAST", [fed(4 * x)], (4 * x).astype(np.int32))
case("BITCAST to bytes", [fed(x)], x.view(np.uint8).reshape(*x.shape, 4))
case("BITCAST from bytes", [fed(x.view(np.uint8).reshape(*x.shape, 4))], x)
case("BUCKETIZE", [fed([-3.0, 0, 1, 9])], ints([0, 2, 2, 3]), ("Bucketize", {"Boundaries": np.float32([-1, 0, 2])}))
case("DEQUANTIZE float16", [fed(x, np.float16)], x.astype(np.float16).astype(np.float32))

for kind, function, array in [
    ("SUM", np.sum, x), ("MEAN", np.mean, x), ("REDUCE_PROD", np.prod, x), ("REDUCE_MAX", np.max, x),
    ("REDUCE_MIN", np.min, x), ("REDUCE_ANY", np.any, x > 1), ("REDUCE_ALL", np.all, x > -1),
]:  # fmt: skip
    case(kind, [fed(array), [0, -1, 2]], function(array, (0, 2), keepdims=True), ("Reducer", {"KeepDims": True}))
case("SUM over no axes", [fed(x), ints([])], x, ("Reducer", {}))
case("ARG_MAX", [fed(x), [-1]], x.argmax(-1), ("ArgMax", {"OutputType": 4}))
case("ARG_MIN", [fed(x), [1]], ints(x.argmin(1)), ("ArgMin", {"OutputType": 2}))
case("CUMSUM", [fed(a), 0], ints([-1, 6, -1, 6, 6, 0]), ("Cumsum", {"Exclusive": True, "Reverse": True}))
case("TOPK_V2", [fed(a), 3], [ints([7, 7, 6]), ints([0, 2, 5])])
case("SOFTMAX", [fed(x)], np.exp(x / 2) / np.exp(x / 2).sum(-1, keepdims=True), ("Softmax", {"Beta": 0.5}))
options = "LocalResponseNormalization", {"Radius": 1, "Bias": 2.0, "Alpha": 0.5, "Beta": 0.75}
case("LOCAL_RESPONSE_NORMALIZATION", [fed(image)], None, options)

case("RESHAPE", [fed(x), [4, -1]], x.reshape(4, 6))
case("RESHAPE by an option", [fed(x)], x.reshape(8, 3), ("Reshape", {"NewShape": ints([-1, 3])}))
case("RESHAPE at run time", [fed(x), fed([-1, 2])], x.reshape(12, 2))
case("SQUEEZE", [fed(y[None])], y[:, 0], ("Squeeze", {}))
case("SQUEEZE one axis", [fed(y[None])], y.T, ("Squeeze", {"SqueezeDims": ints([-1])}))
case("EXPAND_DIMS", [fed(x), -2], x[:, :, None])
case("TRANSPOSE", [fed(x), [2, 0, 1]], x.transpose(2, 0, 1))
case("BROADCAST_TO", [fed(y), [2, 3, 4]], y + 0 * x)
case("BROADCAST_ARGS", [fed([2, 1, 4]), fed([3, 1])], ints([2, 3, 4]))
case("TILE", [fed(y), [2, 3]], np.tile(y, (2, 3)))
case("FILL", [fed([2, 3]), fed(1.5)], np.full((2, 3), 1.5))
case("RANGE", [fed(9), 1, -3], ints([9, 6, 3]))
case("ONE_HOT", [fed([2, -1, 0]), 3, 5.0, 1.0], np.float32([[1, 1, 5], [1, 1, 1], [5, 1, 1]]), ("OneHot", {"Axis": 0}))
case("REVERSE_V2", [fed(x), [-1]], x[..., ::-1])
turned = np.stack([x[0, [1, 0, 2]], x[1, ::-1]])
case("REVERSE_SEQUENCE", [fed(x), fed([2, 3])], turned, ("ReverseSequence", {"SeqDim": 1}))
case("CONCATENATION", [fed(x), fed(x[:, :1])], np.hstack([x, x[:, :1]]), ("Concatenation", {"Axis": -2}))
case("PACK", [fed(x), fed(-x)], np.stack([x, -x], -1), ("Pack", {"ValuesCount": 2, "Axis": -1}))
case("UNPACK", [fed(x)], list(x.swapaxes(0, 1)), ("Unpack", {"Num": 3, "Axis": 1}))
case("SPLIT", [-1, fed(x)], np.split(x, 2, -1), ("Split", {"NumSplits": 2}))
case("SPLIT_V", [fed(x), [1, -1], 2], np.split(x, [1], 2), ("SplitV", {"NumSplits": 2}))
case("SLICE", [fed(x), [1, 0, 1], [1, -1, 2]], x[1:, :, 1:3])
case("SLICE at run time", [fed(x), fed([1, 1, 1]), fed([1, -1, 2])], x[1:, 1:, 1:3])
for name, bounds, masks, expected in [
    ("forward", ([0, -2, 1], [9, 3, -1], [1, 1, 2]), {}, x[:, -2:, 1:-1:2]),
    ("backward", ([0, 0, 3], [0, 0, 0], [1, -1, -2]), {"BeginMask": 3, "EndMask": 3}, x[:, ::-1, 3:0:-2]),
    ("before the axis", ([0, -9], [2, -9], [1, -1]), {"EndMask": 2}, x[:, -9::-1]),
    ("single", ([-1, 1], [0, 3], [1, 1]), {"ShrinkAxisMask": 1}, x[-1, 1:3]),
    ("ellipsis", ([0, 0, 1], [0, 0, 3], [1, 1, 1]), {"EllipsisMask": 1, "NewAxisMask": 2}, x[..., None, 1:3]),
    ("offset", ([1, 1, 1], [1, 2, 2], [1, 1, 1]), {"Offset": True}, x[1:, 1:3, 1:3]),
    ("at run time", (fed([1, -2]), fed([2, 3]), [1, 1]), {"ShrinkAxisMask": 1}, x[1, -2:]),
]:
    case(f"STRIDED_SLICE {name}", [fed(x), *bounds], expected, ("StridedSlice", masks))
widths = [[0, 1], [2, 0], [1, 3]]
case("PAD", [fed(x), widths], np.pad(x, widths))
case("PADV2", [fed(x), widths, fed(7.0)], np.pad(x, widths, constant_values=7))
for mode, name in enumerate(["reflect", "symmetric"]):
    case(f"MIRROR_PAD {name}", [fed(x), widths], np.pad(x, widths, name), ("MirrorPad", {"Mode": mode}))
case("DEPTH_TO_SPACE", [fed(normal(1, 2, 3, 8))], None, ("DepthToSpace", {"BlockSize": 2}))
case("SPACE_TO_DEPTH", [fed(normal(1, 4, 6, 3))], None, ("SpaceToDepth", {"BlockSize": 2}))
case("SPACE_TO_BATCH_ND", [fed(image), [2, 3], [[1, 0], [2, 1]]])
case("BATCH_TO_SPACE_ND", [fed(normal(12, 2, 3, 2)), [2, 3], [[1, 0], [2, 1]]])
case("MATRIX_DIAG", [fed(x)], x[..., None] * np.eye(4))
case("MATRIX_SET_DIAG", [fed(x), fed(x[..., 0])], np.where(np.eye(3, 4), x[..., :1], x))

picks = ints([[2, 0], [1, 1]])
for dtype in np.int16, np.int32, np.int64:
    case(f"GATHER by {dtype.__name__}", [fed(x), fed(picks, dtype)], x[:, picks], ("Gather", {"Axis": -2}))
batched = np.stack([x[0][:, picks[0]], x[1][:, picks[1]]])
case("GATHER in batches", [fed(x), fed(picks)], batched, ("Gather", {"Axis": 2, "BatchDims": 1}))
case("GATHER_ND", [fed(x), fed([[1, 2], [0, 0]])], x[[1, 0], [2, 0]])
case("SCATTER_ND", [fed([[3], [1], [3]]), fed([1.0, 2, 4]), [5]], np.float32([0, 2, 0, 5, 0]))
case("SPARSE_TO_DENSE", [fed([0, 2]), [4], fed(3.0), 1.0], np.float32([3, 1, 3, 1]), ("SparseToDense", {}))
case("EMBEDDING_LOOKUP", [fed([1, 0, 1]), x], x[[1, 0, 1]])
table = fixed(levels(3, 4), scale=[0.5, 1, 2])
case("EMBEDDING_LOOKUP quantised", [fed([2, 0]), table], table.data[[2, 0]] * [[2], [0.5]])
updated = x.copy()
updated[:1, 1:] = 0
case("DYNAMIC_UPDATE_SLICE", [fed(x), fed(0 * x[:1, 1:]), fed([-1, 7, 1])], updated)
case("SEGMENT_SUM", [fed(a), fed([0, 0, 0, 1, 1, 2])], ints([7, -7, 6]))
lowest, highest = -(2**31), 2**31 - 1
for kind, expected in {"SUM": [14, 0, -1], "PROD": [49, 1, 0], "MAX": [7, lowest, 6], "MIN": [7, highest, -7]}.items():
    case(f"UNSORTED_SEGMENT_{kind}", [fed(a), fed([0, 2, 0, -1, 2, 2]), 3], ints(expected))
case("WHERE", [fed(p)], np.argwhere(p))

weights, bias = normal(5, 4), normal(5)
options = "FullyConnected", {"FusedActivationFunction": RELU}
case("FULLY_CONNECTED", [fed(x), weights, bias], (x.reshape(6, 4) @ weights.T + bias).clip(0), options)
keeping = "FullyConnected", {"KeepNumDims": True}
case("FULLY_CONNECTED keeping axes", [fed(x), weights, None], x @ weights.T, keeping)
stored = levels(5, 4)
for dtype in np.int8, np.uint8:
    hybrid = [fed(x), fixed(stored.view(dtype), scale=0.01), bias]
    case(f"FULLY_CONNECTED hybrid {dtype.__name__}", hybrid, x @ stored.T * 0.01 + bias, keeping, tolerance=0.02)
case("BATCH_MATMUL", [fed(x), fed(y.T)], x.mT @ y, ("BatchMatMul", {"AdjX": True, "AdjY": True}))
steps = {"StrideH": 2, "StrideW": 1, "FusedActivationFunction": RELU6}
for padding in SAME, VALID:
    window = {"Padding": padding, **steps}
    case(
        f"CONV_2D {padding}",
        [fed(image), normal(6, 2, 3, 2), normal(6)],
        None,
        ("Conv2D", window | {"DilationWFactor": 2}),
    )
    options = "DepthwiseConv2D", window | {"DepthMultiplier": 2}
    case(f"DEPTHWISE_CONV_2D {padding}", [fed(image), normal(1, 4, 2, 8), normal(8)], None, options)
    spread = [[2, 14 + 2 * padding, 6 + 2 * padding, 5], normal(5, 3, 3, 4), fed(image), bias]
    case(f"TRANSPOSE_CONV {padding}", spread, None, ("TransposeConv", window))
    for kind in "MAX", "AVERAGE", "L2":
        case(
            f"{kind}_POOL_2D {padding}", [fed(image)], None, ("Pool2D", window | {"FilterHeight": 4, "FilterWidth": 2})
        )
options = "Conv3D", {"StrideD": 2, "StrideH": 1, "StrideW": 2}
case("CONV_3D", [fed(normal(1, 4, 3, 5, 2)), normal(2, 3, 2, 2, 5), bias], None, options)
case("CONV_3D_TRANSPOSE", [[1, 4, 3, 5, 5], normal(2, 3, 2, 5, 2), fed(normal(1, 2, 3, 3, 2)), bias], None, options)
spread = [fed(image), normal(5, 2, 2, 4), bias]
case(
    "Convolution2DTransposeBias",
    spread,
    None,
    struct.pack("<3i", 1, 2, 2),
    [Tensor(shape=(2, 14, 12, 5))],
    xnnpack=True,
)
for kind, name in ("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor"):
    for flags in {}, {"AlignCorners": True}, {"HalfPixelCenters": True}:
        case(f"RESIZE_{kind} {list(flags)}", [fed(image), [13, 4]], None, (f"Resize{name}", flags))

for dtype, middle in (np.int8, 0), (np.uint8, 128):
    name = dtype.__name__

    def quantised(title, inputs, options=None, scale=0.11, zero=middle - 9, dtype=dtype, tolerance=1):
        outputs = [Tensor(dtype, scale=scale, zero=zero)]
        case(f"{title} in {dtype.__name__}", inputs, None, options, outputs, tolerance=tolerance)

    def layer(shape, axis, dtype=dtype):
        count = shape[axis]
        scale, zero = (rng.uniform(0.001, 0.002, count), 0) if dtype is np.int8 else (0.001, 120)
        filter = fixed(levels(*shape, dtype=dtype), scale=scale, zero=zero, axis=axis)
        return filter, fixed(rng.integers(-9000, 9000, count), np.int32, scale=np.float32(scale) * np.float32(0.05))

    source = fed(levels(2, 7, 6, 4, dtype=dtype), scale=0.05, zero=middle + 5)
    other = fed(levels(6, 1, dtype=dtype), scale=0.02, zero=middle - 3)
    same = {"scale": source.scale, "zero": source.zero, "tolerance": 0}
    quantised("CONV_2D", [source, *layer((5, 3, 3, 4), 0)], ("Conv2D", steps))
    quantised(
        "DEPTHWISE_CONV_2D", [source, *layer((1, 3, 3, 4), 3)], ("DepthwiseConv2D", steps | {"DepthMultiplier": 1})
    )
    quantised("FULLY_CONNECTED", [source, *layer((5, 24), 0)], ("FullyConnected", {}))
    filter, offsets = layer((5, 3, 3, 4), 0)
    quantised("TRANSPOSE_CONV", [[2, 14, 6, 5], filter, source, offsets], ("TransposeConv", steps))
    quantised("ADD", [source, other], ("Add", {"FusedActivationFunction": RELU}))
    quantised("MUL", [source, other], ("Mul", {}))
    quantised("MEAN", [source, [1, 2]], ("Reducer", {}))
    quantised("HARD_SWISH", [source])
    quantised("QUANTIZE from floats", [fed(9 * x)])
    quantised("QUANTIZE again", [source])
    quantised("SOFTMAX", [source], ("Softmax", {"Beta": 1.0}), 1 / 256, middle - 128)
    quantised("LOGISTIC", [source], None, 1 / 256, middle - 128)
    quantised("PAD", [source, [[0, 0], *widths]], **same)
    quantised("RESIZE_BILINEAR", [source, [14, 12]], ("ResizeBilinear", {}), **same | {"tolerance": 1})
    for kind in "MAX", "AVERAGE":
        quantised(f"{kind}_POOL_2D", [source], ("Pool2D", steps | {"FilterHeight": 2, "FilterWidth": 3}), **same)
    case(f"DEQUANTIZE {name}", [source], (source.feed.astype(int) - source.zero) * 0.05)
quantised("CONCATENATION", [source, fed(source.feed, scale=0.2, zero=100)], ("Concatenation", {}))
source, result = fed(levels(2, 3, 4), scale=0.05, zero=5), Tensor(np.int8, scale=2.0, zero=3)
case("BATCH_MATMUL in int8", [source, fed(levels(4, 5), scale=0.1)], None, ("BatchMatMul", {}), [result], tolerance=1)
nibbles = fixed(stored // 19, ml_dtypes.int4, scale=0.5)
case("FULLY_CONNECTED in int4", [source, nibbles, None], None, keeping, [result], tolerance=1)
wide = [
    fed(levels(3, 4, dtype=np.int16), scale=1e-3),
    fixed(stored, scale=0.01),
    fixed(a[:5] * 9999, np.int64, scale=1e-5),
]
case("FULLY_CONNECTED in int16", wide, None, keeping, [Tensor(np.int16, scale=0.01)], tolerance=1)


def variable(*shape):
    return Tensor(shape=shape, fields={"IsVariable": True})


def lstm_weights(coupled=False, peepholes=False, outputs=5):
    def gates(count, *shape):
        return [None if coupled and gate == 0 else normal(*shape) for gate in range(count)]

    projection = [None, None] if outputs == 5 else [normal(outputs, 5), normal(outputs)]
    return [
        *gates(4, 5, 4),
        *gates(4, 5, outputs),
        *(gates(3, 5) if peepholes else [None] * 3),
        *gates(4, 5),
        *projection,
    ]


sequence, layer_options = normal(2, 11, 4), {"FusedActivationFunction": TANH}
options = "UnidirectionalSequenceLSTM", layer_options | {"CellClip": 0.8, "ProjClip": 1.0}
case("UNIDIRECTIONAL_SEQUENCE_LSTM", [fed(sequence), *lstm_weights(), variable(2, 5), variable(2, 5)], None, options)
inputs = [fed(sequence), *lstm_weights(True, True, 3), variable(2, 3), variable(2, 5), None, *normal(3, 5)]
case("UNIDIRECTIONAL_SEQUENCE_LSTM with everything", inputs, None, options, tolerance=1e-4)
inputs = [fed(x), *lstm_weights(), *lstm_weights(), *(variable(3, 5) for _ in range(4)), *[None] * 9]
case("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, None, ("BidirectionalSequenceLSTM", layer_options | {"MergeOutputs": True}))
cells = [[weights, normal(5, 5) / 3, bias, variable(2, 5)] for _ in range(2)]
case("UNIDIRECTIONAL_SEQUENCE_RNN", [fed(sequence), *cells[0]], None, ("SequenceRNN", layer_options))
inputs = [fed(x), *cells[0], *cells[1], None, None, None]
case("BIDIRECTIONAL_SEQUENCE_RNN", inputs, None, ("BidirectionalSequenceRNN", layer_options), [Tensor(), Tensor()])
case("RNN", [fed(sequence[:, 0]), *cells[0]], None, ("RNN", layer_options))
case("LSTM", [fed(sequence[:, 0]), *lstm_weights(), variable(2, 5), variable(2, 5)], None, ("LSTM", layer_options))
inputs = [fed(sequence[:, 0]), normal(6, 4), normal(6, 3), normal(3), variable(2, 18)]
case("SVDF", inputs, None, ("SVDF", {"Rank": 2, "FusedActivationFunction": RELU}))


def integer_lstm():
    """Its cell reaches the end of its range, which is 2. Weak recurrent weights do not amplify rounding errors."""
    source, hidden = fed(levels(2, 6, 4), scale=1 / 128), {"scale": 1 / 128, "zero": -1}
    matrices = [fixed(levels(5, width), scale=scale) for width, scale in [(4, 2**-8), (5, 2**-11)] for _ in range(4)]
    biases = [fixed(np.full(5, bias * 2**15, np.int32), scale=2**-15) for bias in (1, 3, 0, 1)]
    variables = (
        Tensor(np.int8, (2, 5), fields={"IsVariable": True}, **hidden),
        Tensor(np.int16, (2, 5), scale=2**-14, fields={"IsVariable": True}),
    )
    inputs = [source, *matrices, *[None] * 3, *biases, None, None, *variables, *[None] * 4]
    between = *(Tensor(np.int16, (0,), scale=2**-12) for _ in range(4)), Tensor(np.int8, (0,), **hidden)
    options = "UnidirectionalSequenceLSTM", layer_options
    layer = Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [Tensor(np.int8, **hidden)], options, between)
    return Case([Subgraph([layer])], tolerance=1)


CASES["UNIDIRECTIONAL_SEQUENCE_LSTM in int8"] = integer_lstm()
inputs = [fed(levels(2, 4), scale=1 / 128), fixed(levels(6, 4), scale=1 / 128)]
inputs += [fixed(levels(6, 3, dtype=np.int16), scale=2**-15), fixed(ints([2**24, 0, -(2**25)]), scale=2**-26)]
inputs += [Tensor(np.int16, (2, 18), scale=2**-11, fields={"IsVariable": True})]
options = "SVDF", {"Rank": 2, "FusedActivationFunction": RELU}
case("SVDF in int8", inputs, None, options, [Tensor(np.int8, scale=1 / 32)], tolerance=1)

boxes = np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [0, 0.1, 2, 2], [5, 5, 6, 6], [7, 7, 8, 8]])
inputs = [fed(boxes), fed([0.8, 0.7, 0.6, 0.9, 0.25]), 4, 0.5, 0.25]
case("NON_MAX_SUPPRESSION_V4", inputs, [ints([3, 0, 0, 0]), ints(2)])
case("NON_MAX_SUPPRESSION_V5", [*inputs, 0.0], [ints([3, 0, 0, 0]), np.float32([0.9, 0.8, 0, 0]), ints(2)])
for regular in False, True:
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": regular}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.3, "detections_per_class": 3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = [
        fed(normal(1, 40, 4)),
        fed(rng.random((1, 40, 4), np.float32)),
        rng.uniform(0.2, 0.8, (40, 4)).astype("f"),
    ]
    outputs = [Tensor() for _ in range(4)]
    case(f"TFLite_Detection_PostProcess {regular}", inputs, None, bytes(flexbuffers.Dumps(options)), outputs)


spectrum = np.fft.rfft2(x, (4, 2)).reshape(8, 2)
for kind, function in {"REAL": np.real, "IMAG": np.imag, "COMPLEX_ABS": np.abs}.items():
    first, second = Tensor(np.complex64), Tensor(np.complex64)
    chain = [Op("RFFT2D", [fed(x), [4, 2]], [first]), Op("RESHAPE", [first, [8, 2]], [second])]
    CASES[f"{kind} of a spectrum"] = Case([Subgraph([*chain, Op(kind, [second], [Tensor()])])], [function(spectrum)])
first = Tensor(np.complex64)
chain = [Op("RFFT2D", [fed(x[:, :1]), [1, 2048]], [first]), Op("COMPLEX_ABS", [first], [Tensor()])]
CASES["RFFT2D of a long row"] = Case([Subgraph(chain)], [np.abs(np.fft.rfft(x[:, :1], 2048))])


def branch(kind):
    operand = Tensor(shape=x.shape)
    return Subgraph([Op(kind, [operand], [Tensor(shape=x.shape)])], [operand])


for flag in False, True:
    options = "If", {"ThenSubgraphIndex": 1, "ElseSubgraphIndex": 2}
    case(f"IF {flag}", [fed([flag]), fed(x)], abs(x) if flag else -x, options)
    CASES[f"IF {flag}"].subgraphs += [branch("ABS"), branch("NEG")]
options = (
    "StableHLOComposite",
    {"Name": "negate", "DecompositionSubgraphIndex": 1, "CompositeAttributes": np.uint8([0])},
)
case("STABLEHLO_COMPOSITE", [fed(x)], -x, options)
CASES["STABLEHLO_COMPOSITE"].subgraphs.append(branch("NEG"))


def loop_subgraphs():
    """While a counter is below 3, appends `row` times the counter to a table."""
    count, row, table = Tensor(np.int32), Tensor(shape=(1, 3)), Tensor(shape=(1, 3))
    following, real, scaled, longer = Tensor(np.int32), Tensor(), Tensor(shape=(1, 3)), Tensor(shape=(2, 3))
    body = [
        Op("ADD", [count, 1], [following]),
        Op("CAST", [count], [real]),
        Op("MUL", [row, real], [scaled]),
        Op("CONCATENATION", [table, scaled], [longer], ("Concatenation", {})),
    ]
    test = Subgraph([Op("LESS", [count, 3], [Tensor(bool)])], [count, row, table])
    return [test, Subgraph(body, [count, row, table], [following, row, longer])]


for start in 1, 5:
    expected = [ints(max(start, 3)), y.T, np.vstack([y.T * factor for factor in [-1, *range(start, 3)]])]
    options = "While", {"CondSubgraphIndex": 1, "BodySubgraphIndex": 2}
    case(f"WHILE from {start}", [fed(start), fed(y.T), fed(-y.T)], expected, options)
    CASES[f"WHILE from {start}"].subgraphs += loop_subgraphs()


def sparse_blocks():
    """[4, 4] in blocks of [1, 2], of which three are present."""
    rows = {"ArraySegmentsType": 3, "ArraySegments": ("Uint8Vector", {"Values": np.uint8([0, 1, 1, 3, 3])})}
    rows |= {"Format": 1, "ArrayIndicesType": 1, "ArrayIndices": ("Int32Vector", {"Values": ints([1, 0, 1])})}
    metadata = [("DimensionMetadata", fields) for fields in ({"DenseSize": 4}, rows, {"DenseSize": 2})]
    sparsity = {"TraversalOrder": ints([0, 1, 2]), "BlockMap": ints([1]), "DimMetadata": metadata}
    return Tensor(shape=(4, 4), data=np.float32(range(1, 7)), fields={"Sparsity": ("SparsityParameters", sparsity)})


case("DENSIFY", [sparse_blocks()], np.float32([[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6], [0, 0, 0, 0]]))
