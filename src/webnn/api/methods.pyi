# Generated from the operator definitions by scripts/generate.py.
# fmt: off
# ruff: noqa: E501
from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from webnn.api.activation import MLActivation
from webnn.api.operand import MLOperand

class OperatorMethods:
    def abs(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The absolute value."""
    def add(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """Add."""
    def arg_max(self, input: MLOperand, axis: int, *, keep_dimensions: bool = False, output_data_type: DTypeLike = 'int32', label: str = '') -> MLOperand:
        """The position of the first NaN along `axis`, or else of the first largest element."""
    def arg_min(self, input: MLOperand, axis: int, *, keep_dimensions: bool = False, output_data_type: DTypeLike = 'int32', label: str = '') -> MLOperand:
        """The position of the first NaN along `axis`, or else of the first smallest element."""
    def attention(self, query: MLOperand, key: MLOperand, value: MLOperand, mask: MLOperand | None = None, *, key_counts: MLOperand | None = None, query_offsets: MLOperand | None = None, sinks: MLOperand | None = None, scale: float | None = None, causal: bool = False, window: int | None = None, softcap: float | None = None, label: str = '') -> MLOperand:
        """Compute softmax(scale * query @ key^T + mask) @ value, on tensors of [batch, head, position, feature].

        With fewer key heads than query heads, each serves a run of neighbouring query heads. `scale` is 1 / sqrt(features)
        by default. `softcap` turns a score s into softcap * tanh(s / softcap) before `mask` is added. `sinks` holds one
        more score for each head, which joins the softmax but has no value.

        Query i stands at the key position p = query_offsets[batch] + i; by default, the last query stands at the last key.
        It sees the key j only if j <= p (when `causal`), j >= p - `window`, and j < key_counts[batch]. The keys and values
        that it does not see may hold anything. `key_counts` and `query_offsets` broadcast to [batch].

        A query that sees no key, or only scores of minus infinity, gives zeros.

        An extension: WebNN does not have this operator.
        """
    def average_pool2d(self, input: MLOperand, *, window_dimensions: Sequence[int | str] | None = None, padding: Sequence[int] = (0, 0, 0, 0), strides: Sequence[int] = (1, 1), dilations: Sequence[int] = (1, 1), layout: Literal['nchw', 'nhwc'] = 'nchw', output_shape_rounding: Literal['floor', 'ceil'] = 'floor', output_sizes: Sequence[int | str] | None = None, label: str = '') -> MLOperand:
        """The mean of the input elements in each window; by default, the whole image.

        `padding` is [top, bottom, left, right] and does not count. A window without elements gives 0.
        """
    def batch_normalization(self, input: MLOperand, mean: MLOperand, variance: MLOperand, *, scale: MLOperand | None = None, bias: MLOperand | None = None, axis: int = 1, epsilon: float = 1e-05, activation: MLActivation | None = None, label: str = '') -> MLOperand:
        """(x - mean) / sqrt(variance + epsilon) * scale + bias, with one of each for every position along `axis`."""
    def cast(self, input: MLOperand, data_type: DTypeLike, *, label: str = '') -> MLOperand:
        """Convert to another data type.

        A float becomes an integer by rounding toward zero and saturating, and NaN becomes 0. Integers wrap around.
        Everything but zero becomes true.
        """
    def ceil(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """Round up."""
    def clamp(self, input: MLOperand, *, min_value: float | None = None, max_value: float | None = None, label: str = '') -> MLOperand:
        """Limit to a range. Each bound takes the input's data type, and one that is absent or NaN has no effect."""
    def concat(self, inputs: Sequence[MLOperand], axis: int, *, label: str = '') -> MLOperand:
        """Join tensors along `axis`."""
    def conv2d(self, input: MLOperand, filter: MLOperand, *, padding: Sequence[int] = (0, 0, 0, 0), strides: Sequence[int] = (1, 1), dilations: Sequence[int] = (1, 1), groups: int = 1, input_layout: Literal['nchw', 'nhwc'] = 'nchw', filter_layout: Literal['oihw', 'hwio', 'ohwi', 'ihwo'] = 'oihw', bias: MLOperand | None = None, activation: MLActivation | None = None, label: str = '') -> MLOperand:
        """Correlate images with a filter. `padding` is [top, bottom, left, right]."""
    def conv_transpose2d(self, input: MLOperand, filter: MLOperand, *, padding: Sequence[int] = (0, 0, 0, 0), strides: Sequence[int] = (1, 1), dilations: Sequence[int] = (1, 1), output_padding: Sequence[int | str] = (0, 0), output_sizes: Sequence[int | str] | None = None, groups: int = 1, input_layout: Literal['nchw', 'nhwc'] = 'nchw', filter_layout: Literal['iohw', 'hwoi', 'ohwi'] = 'iohw', bias: MLOperand | None = None, activation: MLActivation | None = None, label: str = '') -> MLOperand:
        """Spread each input element over a window of the output: the gradient of `conv2d`.

        `padding` is cut from the result. `output_padding` adds less than a stride to its ends, or `output_sizes` says
        where it ends.
        """
    def cos(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The cosine."""
    def cumulative_sum(self, input: MLOperand, axis: int, *, exclusive: bool = False, reversed: bool = False, label: str = '') -> MLOperand:
        """Running totals along `axis`. An exclusive total leaves out the element at its own position."""
    def dequantize_linear(self, input: MLOperand, scale: MLOperand, zero_point: MLOperand, *, label: str = '') -> MLOperand:
        """Subtract `zero_point` and multiply by `scale`. Each of their elements serves a block, as in `quantize_linear`."""
    def div(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """Divide. Integer division rounds toward zero, and gives 0 for a divisor of 0."""
    def elu(self, input: MLOperand, *, alpha: float = 1.0, label: str = '') -> MLOperand:
        """x where it is not negative, and alpha * (exp(x) - 1) elsewhere."""
    def equal(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a == b`."""
    def erf(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The error function."""
    def exp(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """e to the power of the input."""
    def expand(self, input: MLOperand, new_shape: Sequence[int | str], *, label: str = '') -> MLOperand:
        """Broadcast to `new_shape`."""
    def floor(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """Round down."""
    def gather(self, input: MLOperand, indices: MLOperand, *, axis: int = 0, label: str = '') -> MLOperand:
        """Take the slices along `axis` that `indices` name."""
    def gather_block_quantized(self, input: MLOperand, indices: MLOperand, scales: MLOperand, zero_points: MLOperand | None = None, *, gather_axis: int = 0, quantize_axis: int = 1, block_size: int = 128, bits: int = 4, label: str = '') -> MLOperand:
        """Gather from a table that is quantised in blocks along `quantize_axis`, and dequantise only what was gathered.

        Negative indices count from the end, and those outside the table give zeros. An int4 or uint4 table has its logical
        shape, and zero points that are 0 by default. A uint8 table packs values of `bits` bits along its last axis; its
        zero points are packed alike, each row padded to whole bytes, and are 2 ** (bits - 1) by default.

        An extension: WebNN does not have this operator.
        """
    def gather_elements(self, input: MLOperand, indices: MLOperand, *, axis: int = 0, label: str = '') -> MLOperand:
        """Take one element for each index, which replaces its own position along `axis`."""
    def gather_nd(self, input: MLOperand, indices: MLOperand, *, label: str = '') -> MLOperand:
        """Take slices; the last axis of `indices` holds positions on the leading axes of `input`."""
    def gelu(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """x * (1 + erf(x / sqrt(2))) / 2."""
    def gemm(self, a: MLOperand, b: MLOperand, *, c: MLOperand | None = None, alpha: float = 1.0, beta: float = 1.0, a_transpose: bool = False, b_transpose: bool = False, label: str = '') -> MLOperand:
        """alpha * a @ b + beta * c, where either matrix may be transposed first."""
    def greater(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a > b`."""
    def greater_or_equal(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a >= b`."""
    def gru(self, input: MLOperand, weight: MLOperand, recurrent_weight: MLOperand, steps: int | str, hidden_size: int, *, bias: MLOperand | None = None, recurrent_bias: MLOperand | None = None, initial_hidden_state: MLOperand | None = None, reset_after: bool = True, return_sequence: bool = False, direction: Literal['forward', 'backward', 'both'] = 'forward', layout: Literal['zrn', 'rzn'] = 'zrn', activations: Sequence[Literal['relu', 'sigmoid', 'tanh'] | MLActivation] = ('sigmoid', 'tanh'), label: str = '') -> list[MLOperand]:
        """Run `gru_cell` over an input of [steps, batch, features]. Weights and states have a first axis of directions.

        Gives the last hidden state and, with `return_sequence`, the hidden state at each step.
        """
    def gru_cell(self, input: MLOperand, weight: MLOperand, recurrent_weight: MLOperand, hidden_state: MLOperand, hidden_size: int, *, bias: MLOperand | None = None, recurrent_bias: MLOperand | None = None, reset_after: bool = True, layout: Literal['zrn', 'rzn'] = 'zrn', activations: Sequence[Literal['relu', 'sigmoid', 'tanh'] | MLActivation] = ('sigmoid', 'tanh'), label: str = '') -> MLOperand:
        """One step of a gated recurrent unit. `layout` orders the update (z), reset (r) and new (n) gates' weights."""
    def hard_sigmoid(self, input: MLOperand, *, alpha: float = 0.2, beta: float = 0.5, label: str = '') -> MLOperand:
        """clamp(alpha * x + beta, 0, 1)."""
    def hard_swish(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """x * clamp(x + 3, 0, 6) / 6."""
    def identity(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """Copy the input."""
    def instance_normalization(self, input: MLOperand, *, scale: MLOperand | None = None, bias: MLOperand | None = None, epsilon: float = 1e-05, layout: Literal['nchw', 'nhwc'] = 'nchw', label: str = '') -> MLOperand:
        """Give each channel of each sample a mean of 0 and a variance of 1, then apply that channel's scale and bias."""
    def is_infinite(self, a: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a` is either infinity."""
    def is_nan(self, a: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a` is NaN."""
    def l2_pool2d(self, input: MLOperand, *, window_dimensions: Sequence[int | str] | None = None, padding: Sequence[int] = (0, 0, 0, 0), strides: Sequence[int] = (1, 1), dilations: Sequence[int] = (1, 1), layout: Literal['nchw', 'nhwc'] = 'nchw', output_shape_rounding: Literal['floor', 'ceil'] = 'floor', output_sizes: Sequence[int | str] | None = None, label: str = '') -> MLOperand:
        """The square root of the sum of squares of the input elements in each window; by default, the whole image.

        `padding` is [top, bottom, left, right] and does not count. A window without elements gives 0.
        """
    def layer_normalization(self, input: MLOperand, *, scale: MLOperand | None = None, bias: MLOperand | None = None, axes: Sequence[int] | None = None, epsilon: float = 1e-05, label: str = '') -> MLOperand:
        """Give a mean of 0 and a variance of 1 along `axes` (by default, all but the first), then scale and add a bias.

        `scale` and `bias` have the sizes of `axes`, in that order.
        """
    def leaky_relu(self, input: MLOperand, *, alpha: float = 0.01, label: str = '') -> MLOperand:
        """x where it is not negative, and alpha * x elsewhere."""
    def lesser(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a < b`."""
    def lesser_or_equal(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a <= b`."""
    def linear(self, input: MLOperand, *, alpha: float = 1.0, beta: float = 0.0, label: str = '') -> MLOperand:
        """alpha * x + beta."""
    def log(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The natural logarithm."""
    def logical_and(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where neither is 0."""
    def logical_not(self, a: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a` is 0."""
    def logical_or(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where either is not 0."""
    def logical_xor(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where just one is 0."""
    def lstm(self, input: MLOperand, weight: MLOperand, recurrent_weight: MLOperand, steps: int | str, hidden_size: int, *, bias: MLOperand | None = None, recurrent_bias: MLOperand | None = None, peephole_weight: MLOperand | None = None, initial_hidden_state: MLOperand | None = None, initial_cell_state: MLOperand | None = None, return_sequence: bool = False, direction: Literal['forward', 'backward', 'both'] = 'forward', layout: Literal['iofg', 'ifgo'] = 'iofg', activations: Sequence[Literal['relu', 'sigmoid', 'tanh'] | MLActivation] = ('sigmoid', 'tanh', 'tanh'), label: str = '') -> list[MLOperand]:
        """Run `lstm_cell` over an input of [steps, batch, features]. Weights and states have a first axis of directions.

        Gives the last hidden state, the last cell state and, with `return_sequence`, the hidden state at each step.
        """
    def lstm_cell(self, input: MLOperand, weight: MLOperand, recurrent_weight: MLOperand, hidden_state: MLOperand, cell_state: MLOperand, hidden_size: int, *, bias: MLOperand | None = None, recurrent_bias: MLOperand | None = None, peephole_weight: MLOperand | None = None, layout: Literal['iofg', 'ifgo'] = 'iofg', activations: Sequence[Literal['relu', 'sigmoid', 'tanh'] | MLActivation] = ('sigmoid', 'tanh', 'tanh'), label: str = '') -> list[MLOperand]:
        """One step of a long short-term memory, which gives the new hidden and cell states.

        `layout` orders the input (i), output (o), forget (f) and cell (g) gates' weights. Peepholes are always i, o, f.
        """
    def matmul(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """Multiply the last two axes of `a` and `b`; leading axes broadcast."""
    def max(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """The larger of two, or NaN if either is."""
    def max_pool2d(self, input: MLOperand, *, window_dimensions: Sequence[int | str] | None = None, padding: Sequence[int] = (0, 0, 0, 0), strides: Sequence[int] = (1, 1), dilations: Sequence[int] = (1, 1), layout: Literal['nchw', 'nhwc'] = 'nchw', output_shape_rounding: Literal['floor', 'ceil'] = 'floor', output_sizes: Sequence[int | str] | None = None, label: str = '') -> MLOperand:
        """The largest of the input elements in each window; by default, the whole image.

        `padding` is [top, bottom, left, right] and does not count. A window without elements gives 0.
        """
    def min(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """The smaller of two, or NaN if either is."""
    def mul(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """Multiply."""
    def neg(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The negation."""
    def not_equal(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """1 where `a != b`, which holds for NaN."""
    def pad(self, input: MLOperand, beginning_padding: Sequence[int | str], ending_padding: Sequence[int | str], *, mode: Literal['constant', 'edge', 'reflection'] = 'constant', value: float = 0, label: str = '') -> MLOperand:
        """Widen each axis with `value`, with its edge element, or with its mirror image about that element."""
    def pow(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """Raise `a` to the power `b`. A negative integer power gives 0 unless `a` is 1 or -1."""
    def prelu(self, input: MLOperand, slope: MLOperand, *, label: str = '') -> MLOperand:
        """x where it is not negative, and slope * x elsewhere."""
    def quantize_linear(self, input: MLOperand, scale: MLOperand, zero_point: MLOperand, *, label: str = '') -> MLOperand:
        """Divide by `scale` in float32, round ties to even, add `zero_point`, and saturate to its type.

        `scale` and `zero_point` have the rank of `input`, and each of their elements serves one block of it. Blocks divide
        each axis evenly, unless `block_sizes` gives their sizes: then the last on an axis may be short.
        """
    def reciprocal(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """1 / x."""
    def reduce_l1(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The sum of magnitudes along `axes`; by default, all."""
    def reduce_l2(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The square root of the sum of squares along `axes`; by default, all."""
    def reduce_log_sum(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The logarithm of the sum along `axes`; by default, all."""
    def reduce_log_sum_exp(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The logarithm of the sum of exponentials along `axes`; by default, all."""
    def reduce_max(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The largest element along `axes`; by default, all. No elements give the type's lowest value."""
    def reduce_mean(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The mean along `axes`; by default, all."""
    def reduce_min(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The smallest element along `axes`; by default, all. No elements give the type's highest value."""
    def reduce_product(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The product along `axes`; by default, all."""
    def reduce_sum(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The sum along `axes`; by default, all."""
    def reduce_sum_square(self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = '') -> MLOperand:
        """The sum of squares along `axes`; by default, all."""
    def relu(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """max(x, 0)."""
    def resample2d(self, input: MLOperand, *, mode: Literal['nearest-neighbor', 'linear'] = 'nearest-neighbor', scales: Sequence[float] = (1.0, 1.0), sizes: Sequence[int | str] | None = None, axes: Sequence[int] = (2, 3), label: str = '') -> MLOperand:
        """Resize two axes to `sizes`, or else by `scales`, rounding down. Samples lie at the centres of elements.

        An interpolated integer is rounded to the nearest, and a tie to the even one.
        """
    def reshape(self, input: MLOperand, new_shape: Sequence[int | str], *, label: str = '') -> MLOperand:
        """Give the same elements, in the same order, another shape."""
    def reverse(self, input: MLOperand, *, axes: Sequence[int] | None = None, label: str = '') -> MLOperand:
        """Reverse the order of elements along `axes`; by default, all."""
    def rms_normalization(self, input: MLOperand, *, scale: MLOperand | None = None, axes: Sequence[int] | None = None, epsilon: float = 1e-05, label: str = '') -> MLOperand:
        """x / sqrt(mean(x * x) + epsilon) * scale along `axes`; by default, the last. `scale` has the sizes of `axes`.

        An extension: WebNN does not have this operator.
        """
    def round_even(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """Round to the nearest integer, and ties to the even one."""
    def scatter_elements(self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, axis: int = 0, label: str = '') -> MLOperand:
        """Copy `input`, with `updates` at the places that `gather_elements` would read. The last duplicate wins."""
    def scatter_nd(self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, label: str = '') -> MLOperand:
        """Copy `input`, with `updates` at the places that `gather_nd` would read. The last duplicate wins."""
    def sigmoid(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """1 / (1 + exp(-x))."""
    def sign(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """-1, 0 or 1, by the sign of the input."""
    def sin(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The sine."""
    def slice(self, input: MLOperand, starts: Sequence[int | str], sizes: Sequence[int | str], *, strides: Sequence[int] | None = None, label: str = '') -> MLOperand:
        """On each axis, take every `stride`th element of the `size` elements that begin at `start`."""
    def softmax(self, input: MLOperand, axis: int, *, label: str = '') -> MLOperand:
        """exp(x), scaled to sum to 1 along `axis`."""
    def softplus(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """log(1 + exp(x)), without overflow."""
    def softsign(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """x / (1 + abs(x))."""
    def split(self, input: MLOperand, splits: int | Sequence[int | str], *, axis: int = 0, label: str = '') -> list[MLOperand]:
        """Cut along `axis` into a number of equal parts, or into parts of the given sizes."""
    def sqrt(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The square root."""
    def sub(self, a: MLOperand, b: MLOperand, *, label: str = '') -> MLOperand:
        """Subtract `b` from `a`."""
    def tan(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The tangent."""
    def tanh(self, input: MLOperand, *, label: str = '') -> MLOperand:
        """The hyperbolic tangent."""
    def tile(self, input: MLOperand, repetitions: Sequence[int | str], *, label: str = '') -> MLOperand:
        """Repeat the whole input, a number of times along each axis."""
    def top_k(self, input: MLOperand, k: int | str, *, axis: int | None = None, largest: bool = True, label: str = '') -> list[MLOperand]:
        """The `k` largest or smallest elements along `axis` (by default, the last) in order, and their int64 positions.

        Equal elements keep their order, and NaN counts as the largest.

        An extension: WebNN does not have this operator.
        """
    def transpose(self, input: MLOperand, *, permutation: Sequence[int] | None = None, label: str = '') -> MLOperand:
        """Reorder the axes; by default, reverse them."""
    def triangular(self, input: MLOperand, *, upper: bool = True, diagonal: int = 0, label: str = '') -> MLOperand:
        """Keep one triangle of the last two axes, out to `diagonal` places above the main one, and zero the rest."""
    def where(self, condition: MLOperand, true_value: MLOperand, false_value: MLOperand, *, label: str = '') -> MLOperand:
        """`false_value` where `condition` is 0, and `true_value` elsewhere."""

class ActivationConstructors:
    @classmethod
    def clamp(cls, *, min_value: float | None = None, max_value: float | None = None) -> MLActivation:
        """Limit to a range. Each bound takes the input's data type, and one that is absent or NaN has no effect."""
    @classmethod
    def elu(cls, *, alpha: float = 1.0) -> MLActivation:
        """x where it is not negative, and alpha * (exp(x) - 1) elsewhere."""
    @classmethod
    def gelu(cls) -> MLActivation:
        """x * (1 + erf(x / sqrt(2))) / 2."""
    @classmethod
    def hard_sigmoid(cls, *, alpha: float = 0.2, beta: float = 0.5) -> MLActivation:
        """clamp(alpha * x + beta, 0, 1)."""
    @classmethod
    def hard_swish(cls) -> MLActivation:
        """x * clamp(x + 3, 0, 6) / 6."""
    @classmethod
    def leaky_relu(cls, *, alpha: float = 0.01) -> MLActivation:
        """x where it is not negative, and alpha * x elsewhere."""
    @classmethod
    def linear(cls, *, alpha: float = 1.0, beta: float = 0.0) -> MLActivation:
        """alpha * x + beta."""
    @classmethod
    def relu(cls) -> MLActivation:
        """max(x, 0)."""
    @classmethod
    def sigmoid(cls) -> MLActivation:
        """1 / (1 + exp(-x))."""
    @classmethod
    def softplus(cls) -> MLActivation:
        """log(1 + exp(x)), without overflow."""
    @classmethod
    def softsign(cls) -> MLActivation:
        """x / (1 + abs(x))."""
    @classmethod
    def tanh(cls) -> MLActivation:
        """The hyperbolic tangent."""
