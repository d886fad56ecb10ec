"""What `Model.run` does around a program, a library does too: state, hidden inputs and outputs, and variants."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support.libraries import assert_same, build, compiled, imported, loaded, output_of
from support.onnx_text import floats, parse
from support.tflite_writer import Op, Subgraph, Tensor, fed, write

import webnn

pytestmark = pytest.mark.full

APPENDING = """g (int64[batch, new] ids, float[batch, 2, past, 3] past_0) => (float[] total, float[] present_0)
    <float[3, 2, 3] table = {1,0,0, 0,1,0, 0,0,1, 2,0,0, 0,2,0, 0,0,2}, int64[1] rows = {2}> {
        found = Gather (table, ids)
        more = Transpose <perm = [0, 2, 1, 3]> (found)
        present_0 = Concat <axis = 2> (past_0, more)
        total = ReduceSum <keepdims = 0> (present_0, rows)
    }"""
COPYING = APPENDING.replace(
    "present_0 = Concat <axis = 2> (past_0,", "old = Neg (past_0)  present_0 = Concat <axis = 2> (old,"
)
ATTENDING = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    g (float[b, n, 16] q, int32[b] last, int32 length, float[b, 2, p, 8] past_key_values_key, float[b, 2, p, 8] past_v)
    => (float[] y, float[] present_key, float[] present_v) {
        y, present_key, present_v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
            (q, q, q, past_key_values_key, past_v, last, length)
    }"""


@pytest.fixture(scope="module", params=[APPENDING, COPYING], ids=["growing", "copying"])
def decoders(request, tmp_path_factory):
    cpu = webnn.load(parse(request.param))
    return cpu, loaded(cpu, tmp_path_factory.mktemp("decoder"))


@pytest.mark.parametrize("seed", range(3))
def test_random_streams_agree_with_cpu(decoders, seed):
    """They outgrow their room, fork, fail, and are fed caches."""
    rng = np.random.default_rng(seed)
    streams = [[model.new_state() for model in decoders]]
    for _ in range(60):
        states, action = streams[rng.integers(len(streams))], rng.integers(10)
        feeds = {"ids": rng.integers(3, size=(1 + seed, rng.choice([0, 1, 1, 7, 200])))}
        if action == 0:
            streams.append([state.copy() for state in states])
        if action == 1:
            feeds["past_0"] = floats(1 + seed, 2, rng.integers(5), 3).round()
        if action == 2:
            with pytest.raises(IndexError):
                decoders[1].run({"ids": np.full((1 + seed, rng.choice([1, 900])), 3)}, state=states[1])
        expected = decoders[0].run(feeds, ["total"], state=states[0])
        assert_same(decoders[1].run(feeds, state=states[1]), expected)


def test_without_a_state_caches_are_inputs_and_outputs(decoders):
    cpu, model = decoders
    assert model.inputs["past_0"].is_held and model.outputs["present_0"].is_held and not model.inputs["ids"].is_held
    with pytest.raises(TypeError, match='"past_0" is missing'):
        model.run({"ids": [[0]]})
    feeds = {"ids": [[0, 2]], "past_0": floats(1, 2, 4, 3).round()}
    assert_same(model.run(feeds), cpu.run(feeds))


def test_a_state_refuses_another_batch_and_another_model(decoders):
    model = decoders[1]
    model.run({"ids": [[0]]}, state=(state := model.new_state()))
    with pytest.raises(TypeError, match=r'"past_0" has the shape \[1, 2, 1, 3\].*axis 0 must have size 2'):
        model.run({"ids": [[0], [0]]}, state=state)
    with pytest.raises(TypeError, match="belongs to another model"):
        type(model)(1).run({"ids": [[0]]}, state=state)


def test_threads_take_turns_with_a_state(tmp_path):
    model = loaded(parse(APPENDING), tmp_path)
    state = model.new_state()
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: model.run({"ids": [[0]]}, state=state)["total"][0, 0, 0], range(400))
    assert sorted(totals) == list(range(1, 401))


def test_a_step_that_overwrites_rows_works_on_a_copy(tmp_path):
    import onnx.parser

    cpu = webnn.load(onnx.parser.parse_model(ATTENDING))
    model = loaded(cpu, tmp_path, instruction_set="native")
    own, state = cpu.new_state(), model.new_state()
    for rows, last, length in (4, [3, 3], 4), (1, [4, 4], 5), (1, [5, 2], 6), (1, [6, 3], 7), (1, [7, 7], 8):
        feeds = {"q": floats(2, rows, 16, seed=length), "last": last, "length": length}
        assert_same(model.run(feeds, state=state), cpu.run(feeds, ["y"], state=own), 1e-6)


def test_a_cache_that_cannot_be_empty_must_be_fed(tmp_path):
    model = loaded(parse(APPENDING.replace("2, past, 3", "2, 4, 3")), tmp_path)
    with pytest.raises(TypeError, match=r"past_0.*feed it in the first run"):
        model.run({"ids": [[0]]}, state=model.new_state())


def test_a_merged_decoder_keeps_the_keys_of_its_encoder(tmp_path):
    source = parse("""g (float[b, 1, n, 2] states, float[b, 1, m, 2] past_key_cross_0, bool[1] use_cache_branch)
        => (float[] sum, float[] present_key_cross_0) {
            sum, present_key_cross_0 = If (use_cache_branch) <
                then_branch = cached () => (float[] t, float[] p) {
                    t = ReduceSum (past_key_cross_0)  p = Constant <value = float[1, 1, 1, 2] {9, 9}> () },
                else_branch = fresh () => (float[] u, float[] q) { q = Abs (states)  u = ReduceSum (q) }>
        }""")
    model = loaded(source, tmp_path)
    state, ones = model.new_state(), np.ones((1, 1, 3, 2), np.float32)
    assert [model.run({"states": n * ones}, state=state)["sum"].item() for n in (1, 2, 3)] == [6, 6, 6]
    model.run({"states": ones, "past_key_cross_0": (given := 5 * ones)}, state=state)
    given[:] = 0
    assert model.run({"states": ones}, state=state)["sum"].item() == 30


def test_variables_go_on_in_the_model_and_in_each_state(tmp_path):
    def variable():
        handle = Tensor(np.int32, fields={"Type": 13})
        return Op("VAR_HANDLE", [], [handle], ("VarHandle", {"SharedName": "v"})), handle

    (opening, handle), old, new = variable(), Tensor(shape=(2,)), Tensor(shape=(2,), name="y")
    steps = [Op("CALL_ONCE", [], [], ("CallOnce", {"InitSubgraphIndex": 1})), opening]
    steps += [Op("READ_VARIABLE", [handle], [old]), Op("ADD", [old, fed(np.float32([0, 0]), name="x")], [new])]
    steps.append(Op("ASSIGN_VARIABLE", [handle, new], []))
    opening, handle = variable()
    first = Subgraph([opening, Op("ASSIGN_VARIABLE", [handle, np.float32([10, 20])], [])])
    model = loaded(bytes(write(Subgraph(steps, outputs=[new]), first)), tmp_path)
    state = model.new_state()
    totals = [model.run({"x": [1, 2]}, state=each)["y"].tolist() for each in (None, None, state, None, state)]
    assert totals == [[11, 22], [12, 24], [11, 22], [13, 26], [12, 24]]
    assert model.run({"x": [0, 0]}, state=state.copy())["y"].tolist() == [12, 24]


def test_seeded_numbers_are_those_of_cpu_and_others_never_repeat(tmp_path):
    text = """g () => (float[4] a, float[4] b) {
        a = RandomUniform <shape = [4], seed = 3.0> ()  b = RandomUniform <shape = [4]> () }"""
    cpu = webnn.load(parse(text))
    model = loaded(cpu, tmp_path)
    runs = [model.run({}) for _ in range(20)]
    assert np.array_equal([run["a"] for run in runs], [cpu.run({})["a"] for _ in runs])
    assert len({run["b"].tobytes() for run in runs}) == 20
    assert output_of(build(tmp_path, "example.c"), tmp_path).startswith("a [4] ")


def test_an_output_whose_rank_data_decides(tmp_path):
    cpu = webnn.load(parse("g (float[n] x) => (int64[] y) { found = NonZero (x)  y = Squeeze (found) }"))
    model = loaded(cpu, tmp_path, samples=[{"x": floats(3)}])
    assert model.outputs["y"].shape is None
    for x in [0, 1, 0], [1, 0, 1], [0, 0, 0]:
        assert_same(model.run({"x": x}), cpu.run({"x": x}))


def test_types_that_numpy_lacks_are_their_bits(tmp_path):
    text = "g (bfloat16[n] x, float8e4m3fn[n] s) => (bfloat16[n] y) { t = Cast <to = 16> (s)  y = Mul (x, t) }"
    model, x = loaded(parse(text), tmp_path), np.array([1.5, -2], ml_dtypes.bfloat16)
    scales = np.array([2, 4], ml_dtypes.float8_e4m3fn).view(np.uint8)
    for given in x, x.view(np.uint16):
        assert model.run({"x": given, "s": scales})["y"].view(x.dtype).tolist() == [3, -8]
    with pytest.raises(TypeError, match="must be bfloat16"):
        model.run({"x": [1, 2], "s": scales})


# Variants


def test_values_that_decide_a_rank_choose_among_the_samples(tmp_path):
    cpu = webnn.load(parse("g (float[n, m] x, int64[1] axes) => (float[] y) { y = Unsqueeze (x, axes) }"))
    model = loaded(cpu, tmp_path, samples=[{"x": floats(2, 3), "axes": [axis]} for axis in (2, 0, 2)])
    for axis in 0, 2:
        assert_same(model.run(feeds := {"x": floats(4, 5), "axes": [axis]}), cpu.run(feeds))
    with pytest.raises(TypeError, match=r'"axes" must have the value.*compile the model with them as a sample'):
        model.run({"x": floats(2, 3), "axes": [1]})
    assert output_of(build(tmp_path, "example.c"), tmp_path).startswith("y [2, 3, 1] ")


def test_sizes_and_ranks_choose_among_the_samples(tmp_path):
    cpu = webnn.load(parse("g (float[] x) => (float[] y) { y = Squeeze (x) }"))
    model = loaded(cpu, tmp_path, samples=[{"x": floats(*shape)} for shape in [(1, 3), (2, 3), (4,)]])
    assert model.inputs["x"].shape is None
    for shape in (1, 9), (7, 2), (2,):
        assert_same(model.run({"x": floats(*shape)}), cpu.run({"x": floats(*shape)}))
    for shape in (3, 1), (1, 1), (1,), (2, 2, 2):
        with pytest.raises(TypeError, match="no variant that was compiled"):
            model.run({"x": floats(*shape)})


def test_a_name_with_two_sizes_and_an_initialiser_that_is_fed(tmp_path):
    text = """g (float[n] a, float[n] b, float[1] c) => (float[] y) <float[1] c = {7}> {
        y = Concat <axis = 0> (a, b, c) }"""
    cpu, usual = webnn.load(parse(text)), {"a": floats(2), "b": floats(2)}
    others = [{**usual, "b": floats(3)}, {**usual, "c": floats(1)}]
    model = imported(compiled(cpu, tmp_path, samples=others)).load()
    assert model.inputs["c"].is_optional and not model.inputs["a"].is_optional
    for feeds in usual, *others, {"a": floats(1), "b": floats(9)}:
        assert_same(model.run(feeds), cpu.run(feeds))
