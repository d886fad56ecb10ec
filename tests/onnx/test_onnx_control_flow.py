import numpy as np
import pytest
from support.onnx_text import assert_gives, floats, load, on_both_back_ends

import webnn


@on_both_back_ends
def test_branches_read_the_outer_scope_and_differ_in_size(backend):
    model = load(
        """g (bool c, float[N] x) => (float[?] y) { twice = Add(x, x)
          y = If(c) <then_branch = a () => (float[?] r) { r = Concat<axis=0>(twice, x) },
                     else_branch = b () => (float[?] twice) { }> }""",
        backend,
    )
    x = floats(3)
    assert_gives(model, {"c": True, "x": x}, np.concatenate([2 * x, x]))
    assert_gives(model, {"c": False, "x": x}, 2 * x)


SQUEEZE_IF_ONE = """shape = Shape<start=1>(x)  is_one = Equal(shape, one)
  s = If(is_one) <then_branch = a () => (float[?] r) { r = Squeeze(x, one) },
                  else_branch = b () => (float[?,?] r) { r = Identity(x) }>"""


@on_both_back_ends
def test_ranks_that_differ_and_meet_again_make_one_graph(backend):
    model = load(
        f"""g (float[N,M] x) => (float[?] y) <int64[1] one = {{1}}, int64[1] zero = {{0}}, int64[1] flat = {{-1}}>
        {{ {SQUEEZE_IF_ONE}  total = ReduceSum(s, flat)  y = Reshape(total, flat) }}""",
        backend,
    )
    assert model.graph.nodes
    assert_gives(model, {"x": (x := floats(3, 1))}, [x.sum()])
    assert_gives(model, {"x": (x := floats(3, 2))}, x.sum(1))


def test_an_output_whose_rank_depends_on_a_size():
    model = load(f"g (float[N,M] x) => (float[] s) <int64[1] one = {{1}}> {{ {SQUEEZE_IF_ONE} }}")
    for shape in (3, 1), (3, 2), (2, 1), (4, 5):
        assert_gives(model, {"x": (x := floats(*shape))}, x.squeeze())


@on_both_back_ends
def test_a_branch_that_cannot_be_typed_fails_only_if_taken(backend):
    model = load(
        """g (bool c, float[2,3] x) => (float[2,3] y) {
          y = If(c) <then_branch = a () => (float[2,3] r) { [broken] r = MatMul(x, x) },
                     else_branch = b () => (float[2,3] r) { r = Neg(x) }> }""",
        backend,
    )
    assert_gives(model, {"c": False, "x": (x := floats(2, 3))}, -x)
    with pytest.raises(TypeError, match=r"broken.*3 columns"):
        model.run({"c": True, "x": x})


@on_both_back_ends
def test_a_loop_grows_what_it_carries_and_stops_on_its_condition(backend):
    model = load(
        """g (int64 most, bool go, float[1] x, int64 limit) => (float[?] y, int64[?] sizes) {
          y, sizes = Loop(most, go, x) <body = b (int64 i, bool c, float[?] v) => (bool more, float[?] w, int64 n) {
            w = Concat<axis=0>(v, v)  n = Size(w)  more = Less(n, limit) }> }""",
        backend,
    )
    for most, go, limit, steps in (9, True, 8, 3), (2, True, 99, 2), (9, False, 8, 0), (0, True, 8, 0):
        feeds = {"most": most, "go": go, "x": [5.0], "limit": limit}
        assert_gives(model, feeds, [5] * 2**steps, 2 ** np.arange(1, steps + 1))


@on_both_back_ends
def test_a_counted_loop_obeys_the_condition_of_its_body(backend):
    model = load(
        """g (int64 n) => (int64[?] y) <bool no = {0}> {
          y = Loop(n, "") <body = b (int64 i, bool c) => (bool no, int64 i) { }> }""",
        backend,
    )
    assert_gives(model, {"n": 3}, [0])


@on_both_back_ends
def test_scan_follows_its_axes_and_directions(backend):
    model = load(
        """g (float[2] s, float[2,N] x) => (float[2] last, float[2,N] y) {
          last, y = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],
            scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[2] a, float[2] e) => (float[2] t, float[2] u) { t = Add(a, e)  u = Identity(t) }> }""",
        backend,
    )
    assert model.outputs["y"].shape == model.inputs["x"].shape
    for steps in 4, 0:
        x = floats(2, steps)
        assert_gives(model, {"s": [0, 0], "x": x}, x.sum(1), x[:, ::-1].cumsum(1)[:, ::-1])


def test_functions_nest_and_take_attributes_or_their_defaults():
    model = load(
        """g (float[2] x) => (float[2] a, float[2] b) { a = local.Outer<slope=0.5>(x)  [call] b = local.Outer(x) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]> Outer <slope> (p) => (q) {
          q = local.Inner<alpha: float = @slope>(p) }
        <domain: "local", opset_import: ["" : 21]> Inner <alpha: float = 0.25> (p) => (q) {
          [leak] q = LeakyRelu<alpha: float = @alpha>(p) }"""
    )
    assert_gives(model, {"x": [-4, 1]}, [-2, 1], [-1, 1])
    assert model.graph.nodes[-1].label == "call/q/leak"


def test_nodes_out_of_order_are_sorted_and_a_cycle_is_refused():
    assert_gives(load("g (float x) => (float z) { z = Neg(y)  y = Abs(x) }"), {"x": -2}, -2)
    with pytest.raises(webnn.OperationError, match="depends on its own output"):
        load("g (float x) => (float z) { z = Neg(y)  y = Abs(z) }")


@on_both_back_ends
@pytest.mark.parametrize(("axis", "count"), [(0, 3), (1, 1), (1, 3)])
def test_a_loop_appends_tensors_of_growing_size(backend, axis, count):
    model = load(
        f"""g (int64 n, float[3,3] x) => (float[?,?] y, float[?,?] last, int64 length)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] axis = {{{axis}}}, int64 end = {{-1}}> {{
          none = SequenceEmpty()
          all = Loop(n, "", none) <body = b (int64 i, bool c, seq(float) s) => (bool c, seq(float) t) {{
            stop = Add(i, one)  part = Slice(x, zero, stop, axis)  t = SequenceInsert(s, part) }}>
          y = ConcatFromSequence<axis={axis}>(all)  last = SequenceAt(all, end)  length = SequenceLength(all) }}""",
        backend,
    )
    x = floats(3, 3)
    parts = [x.take(range(size + 1), axis) for size in range(count)]
    assert_gives(model, {"n": count, "x": x}, np.concatenate(parts, axis), parts[-1], count)
    with pytest.raises(TypeError, match=r"empty|outside"):
        model.run({"n": 0, "x": x})


@on_both_back_ends
@pytest.mark.parametrize("size", ["4", "N"])
def test_sequences_are_cut_edited_mapped_and_stacked(backend, size):
    model = load(
        f"""g (float[2,{size}] x, int64 at) => (float[?,?] y) {{
          columns = SplitToSequence<axis=1, keepdims=0>(x)  picked = SequenceAt(columns, at)
          fewer = SequenceErase(columns, at)  moved = SequenceInsert(fewer, picked)
          negated = SequenceMap(moved) <body = b (float[2] e) => (float[2] f) {{ f = Neg(e) }}>
          y = ConcatFromSequence<axis=-1, new_axis=1>(negated) }}""",
        backend,
    )
    x = floats(2, 4)
    assert_gives(model, {"x": x, "at": 1}, -x[:, [0, 2, 3, 1]])
    assert_gives(model, {"x": x, "at": -4}, -x[:, [1, 2, 3, 0]])
    with pytest.raises(TypeError, match="position 4 is outside a sequence of 4"):
        model.run({"x": x, "at": 4})


@on_both_back_ends
def test_uneven_parts_whose_number_is_not_fixed(backend):
    model = load(
        """g (float[2,N,3] x, int64[K] sizes, int64 at) => (float[2,?,3] part, float[2,N,3] whole) {
          parts = SplitToSequence<axis=1>(x, sizes)  part = SequenceAt(parts, at)
          whole = ConcatFromSequence<axis=1>(parts) }""",
        backend,
    )
    assert_gives(model, {"x": (x := floats(2, 6, 3)), "sizes": [1, 0, 3, 2], "at": 2}, x[:, 1:4], x)


@on_both_back_ends
def test_an_optional_that_a_branch_may_fill(backend):
    model = load(
        """g (bool c, float[2] x) => (float[2] y) {
          maybe = If(c) <then_branch = a () => (optional(float[2]) r) { n = Neg(x)  r = Optional(n) },
                         else_branch = b () => (optional(float[2]) r) { r = Optional() }>
          has = OptionalHasElement(maybe)
          y = If(has) <then_branch = a () => (float[2] r) { r = OptionalGetElement(maybe) },
                       else_branch = b () => (float[2] r) { r = Identity(x) }> }""",
        backend,
    )
    assert_gives(model, {"c": True, "x": [1, 2]}, [-1, -2])
    assert_gives(model, {"c": False, "x": [1, 2]}, [1, 2])
