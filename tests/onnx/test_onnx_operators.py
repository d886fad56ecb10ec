"""Meanings that ONNX's node tests leave out: older opsets, named and empty sizes, and the traps of other engines."""

import itertools

import numpy as np
import pytest
from support.onnx_text import assert_gives, floats, load, on_both_back_ends

import webnn

MOST, LEAST = 2**63 - 1, -(2**63)


def sliced(x, start, end, step):
    end = LEAST if step < 0 and end == MOST else end

    def clamped(bound, low, high):
        return min(max(bound + len(x) * (bound < 0), low), high)

    if step > 0:
        return x[list(range(clamped(start, 0, len(x)), clamped(end, 0, len(x)), step))]
    return x[list(range(clamped(start, 0, len(x) - 1), clamped(end, -1, len(x) - 1), step))]


@pytest.mark.parametrize("step", [1, 3, -1, -2, MOST, LEAST])
def test_slices_clamp_alike_whether_bounds_are_constant_or_fed(step):
    rest = f"int64[1] a = {{0}}, int64[1] t = {{{step}}}> {{ y = Slice(x, s, e, a, t) }}"
    fed = load(f"g (float[N] x, int64[1] s, int64[1] e) => (float[?] y) <{rest}")
    for start, end in itertools.product([LEAST, -7, -1, 0, 2, MOST], repeat=2):
        fixed = load(f"g (float[N] x) => (float[?] y) <int64[1] s = {{{start}}}, int64[1] e = {{{end}}}, {rest}")
        for x in map(floats, (0, 1, 5)):
            assert_gives(fixed, {"x": x}, sliced(x, start, end, step))
            assert_gives(fed, {"x": x, "s": [start], "e": [end]}, sliced(x, start, end, step))


@on_both_back_ends
def test_a_size_of_another_tensor_copies_when_it_is_zero(backend):
    text = "g (float[N,M] x, float[A,B] like) => (float[?,?] y) { s = Shape(like) y = Reshape(x, s) }"
    model, x = load(text, backend), floats(4, 6)
    for like, shape in ((0, 6), (4, 6)), ((0, 0), (4, 6)), ((3, 8), (3, 8)):
        assert_gives(model, {"x": x, "like": floats(*like)}, x.reshape(shape))
    assert_gives(model, {"x": floats(0, 6), "like": floats(0, 0)}, floats(0, 6))


@on_both_back_ends
def test_a_fed_shape_may_copy_or_infer_a_size(backend):
    model = load("g (float[N,6] x, int64[3] s) => (float[?,?,?] y) { y = Reshape(x, s) }", backend)
    x = floats(4, 6)
    for target, shape in ([0, -1, 2], (4, 3, 2)), ([-1, 0, 2], (2, 6, 2)), ([1, 1, 24], (1, 1, 24)):
        assert_gives(model, {"x": x, "s": target}, x.reshape(shape))
    with pytest.raises(TypeError, match="24 elements"):
        model.run({"x": x, "s": [5, -1, 1]})


def test_shape_arithmetic_leaves_no_nodes():
    model = load(
        """g (float[B,T,8] x) => (float[B,T,2,4] y) <int64[2] rest = {2, -1}> {
          lead = Shape<end=2>(x)  shape = Concat<axis=0>(lead, rest)  y = Reshape(x, shape) }"""
    )
    assert [node.operator.name for node in model.graph.nodes] == ["reshape"]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize(("before", "after"), [(2, 1), (-1, 2), (7, 9)])
def test_pads_crop_and_reach_beyond_the_axis(mode, before, after):
    model = load(
        f'g (float[4] x) => (float[?] y) <int64[2] p = {{{before}, {after}}}> {{ y = Pad<mode="{mode}">(x, p) }}'
    )
    assert_gives(model, {"x": (x := floats(4))}, np.pad(x[max(-before, 0) :], (max(before, 0), after), mode))


@pytest.mark.parametrize(("taps", "stride", "pad"), [(2, 2, 1), (3, 2, 1), (3, 3, 0), (1, 3, 0)])
def test_ceil_mode_windows_start_inside_and_count_only_stated_padding(taps, stride, pad):
    options = f"kernel_shape=[{taps}], strides=[{stride}], pads=[{pad},{pad}], ceil_mode=1"
    nodes = (
        f"a = MaxPool<{options}>(x)  b = AveragePool<{options}>(x)  c = AveragePool<{options}, count_include_pad=1>(x)"
    )
    for size, declared in itertools.product(range(3, 8), ["N", None]):
        model = load(f"g (float[1,1,{declared or size}] x) => (float a, float b, float c) {{ {nodes} }}")
        x = floats(size) - 5
        starts = range(-pad, min(size, size + pad - taps + stride), stride)
        inside = [x[max(start, 0) : start + taps] for start in starts]
        counted = [min(start + taps, size + pad) - start for start in starts]
        expected = [list(map(np.max, inside)), list(map(np.mean, inside)), np.divide(list(map(sum, inside)), counted)]
        assert_gives(model, {"x": x[None, None]}, *np.array(expected)[:, None, None])


@pytest.mark.parametrize(("mode", "expected"), [("SAME_UPPER", [21, 32, 3]), ("SAME_LOWER", [10, 21, 32])])
def test_same_padding_puts_the_odd_element_on_its_own_side(mode, expected):
    model = load(
        f'g (float[1,1,N] x) => (float y) <float[1,1,2] w = {{1, 10}}> {{ y = Conv<auto_pad="{mode}">(x, w) }}'
    )
    assert_gives(model, {"x": [[[1, 2, 3]]]}, [[expected]])


@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, (1,))])
def test_softmax_changed_its_meaning(opset, axes):
    model = load("g (float[2,N,4] x) => (float y) { y = Softmax<axis=1>(x) }", opset=opset)
    weights = np.exp(x := floats(2, 3, 4))
    assert_gives(model, {"x": x}, weights / weights.sum(axes, keepdims=True))


def test_options_that_old_opsets_give_as_attributes():
    model = load(
        """g (float[2,4] x) => (float y, float top, float left) {
          c = Clip<min=-0.5, max=0.5>(x)  p = Pad<pads=[0,1,0,0], value=2.0>(c)  s = Slice<starts=[0], ends=[1]>(p)
          q = Squeeze<axes=[0]>(s)  y = Unsqueeze<axes=[1]>(q)  top, at = TopK<k=1>(x)
          left, right = Split<axis=1, split=[1,3]>(x) }""",
        opset=9,
    )
    x = floats(2, 4)
    assert_gives(model, {"x": x}, np.r_[2, x[0].clip(-0.5, 0.5)][:, None], x.max(1, keepdims=True), x[:, :1])


def test_no_axes_mean_all_unless_the_node_says_none():
    model = load(
        """g (float[2] x) => (float all, float[2] none) <int64[0] axes = {}> {
          all = ReduceL1<keepdims=0>(x, axes)  none = ReduceL1<noop_with_empty_axes=1>(x, axes) }"""
    )
    assert_gives(model, {"x": [-1, 2]}, 3, [1, 2])


@on_both_back_ends
def test_signs_of_integer_division_and_truth_of_casts(backend):
    model = load(
        """g (int32[4] a, int32[4] b, float[4] f) => (int32[4] q, int32[4] m, int32[4] r, bool[4] t) {
          q = Div(a, b)  m = Mod(a, b)  r = Mod<fmod=1>(a, b)  t = Cast<to=9>(f) }""",
        backend,
    )
    feeds = {"a": [7, -7, 7, -7], "b": [2, 2, -2, -2], "f": [0.25, 256, -0.0, np.nan]}
    assert_gives(model, feeds, [3, -3, -3, 3], [1, 1, -1, -1], [1, -1, 1, -1], [True, True, False, True])


@on_both_back_ends
def test_formulas_neither_overflow_nor_cancel(backend):
    names = {"Asinh": np.arcsinh, "Sinh": np.sinh, "Cosh": np.cosh, "Softplus": lambda x: np.logaddexp(x, 0)}
    nodes = " ".join(f"y{name} = {name}(x)" for name in names)
    model = load(f"g (float[N] x) => ({', '.join(f'float y{name}' for name in names)}) {{ {nodes} }}", backend)
    x = np.float32([-89, -1e-6, 0, 1e-20, 0.5, 89, 1e30])
    with np.errstate(over="ignore"):
        for got, function in zip(model.run({"x": x}).values(), names.values()):
            np.testing.assert_allclose(got, function(x.astype(float)).astype(np.float32), rtol=1e-5, atol=1e-37)


@on_both_back_ends
def test_elements_may_cover_part_of_the_input_and_count_from_the_end(backend):
    model = load(
        """g (float[3,N] x, int64[2,1] i) => (float g, float s) {
          g = GatherElements<axis=1>(x, i)  n = Neg(g)  s = ScatterElements<axis=1>(x, i, n) }""",
        backend,
    )
    assert_gives(model, {"x": [[1, 2], [3, 4], [5, 6]], "i": [[-1], [0]]}, [[2], [3]], [[1, -2], [-3, 4], [5, 6]])
    with pytest.raises(webnn.OperationError, match=r"index 2 is outside \[-2, 1\]"):
        model.run({"x": floats(3, 2), "i": [[2], [0]]})


@on_both_back_ends
@pytest.mark.parametrize("x", [[[0, 3, 3], [1, 0, 3]], np.zeros((0, 3))], ids=["some", "empty"])
def test_sizes_that_depend_on_data(backend, x):
    model = load(
        """g (int64[N,3] x) => (int64 at, int64 kept, int64 values, int64 counts) {
          at = NonZero(x)  where = Transpose(at)  kept = GatherND(x, where)  values, "", "", counts = Unique(kept) }""",
        backend,
    )
    x = np.array(x, np.int64)
    assert_gives(model, {"x": x}, np.nonzero(x), x[x != 0], *np.unique(x[x != 0], return_counts=True))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iij,jk,kl->li", [(3, 3, 2), (2, 4), (4, 5)]),
        ("i,j", [(3,), (4,)]),
        ("ab,cb->", [(2, 1), (3, 4)]),
        ("bA", [(2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    feeds = {f"x{n}": floats(*shape, seed=n) for n, shape in enumerate(shapes)}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    model = load(f'g ({inputs}) => (float y) {{ y = Einsum<equation="{equation}">({", ".join(feeds)}) }}')
    assert_gives(model, feeds, np.einsum(equation, *feeds.values()))


@on_both_back_ends
def test_determinants_pivot(backend):
    x = floats(3, 4, 4)
    x[0, 0, 0] = x[1, :, 2] = 0
    assert_gives(load("g (float[B,N,N] x) => (float[B] y) { y = Det(x) }", backend), {"x": x}, np.linalg.det(x))


@pytest.mark.parametrize("length", [7, 8, 1200])
def test_fourier_transforms(length):
    model = load(
        f"""g (float[2,{length},1] x) => (float half, float back) <int64 n = {{{length}}}> {{
          half = DFT<onesided=1>(x)  back = DFT<onesided=1, inverse=1>(half, n) }}"""
    )
    spectrum = np.fft.rfft(x := floats(2, length, 1), axis=1)
    assert_gives(model, {"x": x}, np.concatenate([spectrum.real, spectrum.imag], 2), x, tolerance=1e-4)


def test_each_direction_of_a_recurrent_layer_has_its_own_activation():
    model = load(
        """g (float[2,1,1] x) => (float y) <float[2,1,1] w = {1, 1}, float[2,1,1] r = {1, 1}> {
          y = RNN<hidden_size=1, direction="bidirectional", activations=["Relu", "LeakyRelu"], activation_alpha=[0.5]>
              (x, w, r) }"""
    )
    assert_gives(model, {"x": [[[3]], [[-4]]]}, np.reshape([3, 1, 0, -2], (2, 2, 1, 1)))


def test_padding_to_whole_windows_keeps_its_sizes():
    text = """g (float[N,3] x) => (float[?,?] y) <int64[1] seven = {7}, int64[3] zeros = {0, 0, 0}> {
        n = Shape<end=1>(x)  rest = Mod(n, seven)  gap = Sub(seven, rest)  missing = Mod(gap, seven)
        widths = Concat<axis=0>(zeros, missing)  order = Constant<value_ints=[0, 1, 3, 2]>()
        pads = Gather(widths, order)  y = Pad(x, pads)
    }"""
    model = load(text)
    assert not any(node.defines for node in model.graph.nodes)
    for rows, missing in (0, 0), (1, 6), (7, 0), (9, 5):
        assert_gives(model, {"x": floats(rows, 3)}, np.pad(floats(rows, 3), [(0, missing), (0, 0)]))


def test_a_fed_width_leaves_the_other_sizes_known():
    text = """g (float[N,3] x, int64[1] w) => (float[?,?] y) <int64[3] zeros = {0, 0, 0}, int64[2] square = {2, 2}> {
        widths = Concat<axis=0>(w, zeros)  pairs = Reshape(widths, square)  sides = Transpose(pairs)
        flat = Constant<value_ints=[4]>()  pads = Reshape(sides, flat)  y = Pad(x, pads)
    }"""
    model, x = load(text), floats(4, 3)
    assert model.graph.outputs["y"].shape[1] == 3
    assert_gives(model, {"x": x, "w": [2]}, np.pad(x, [(2, 0), (0, 0)]))
    assert_gives(model, {"x": x, "w": [-1]}, x[1:])


def test_a_slice_of_an_axis_longer_than_int32():
    model = load(
        """g (uint8[a, b] x) => (uint8[?] y)
          <int64[1] flat = {-1}, int64[1] s = {3000000000}, int64[1] e = {3000000005}> {
          line = Reshape (x, flat)  y = Slice (line, s, e) }"""
    )
    assert webnn.ir.dims.evaluate(model.graph.outputs["y"].shape[0], {"a": 2**16, "b": 2**16}) == 5
