import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.onnx_text import parse

import webnn

NAMINGS = [
    ("past_key_values.0.key", "present.0.key"),
    ("past_0", "present_0"),
    ("past_key_self_0", "present_key_self_0"),
]


def decoder(past="past_0", present="present_0", shape="batch, 1, past, 2"):
    """Appends the rows of a table to its cache, and gives the sum of the cache."""
    model = parse(f"""g (int64[batch, new] ids, float[{shape}] old) => (float[] total, float[] grown)
        <float[3, 2] table = {{1, 0, 0, 1, 5, 5}}, int64[1] second = {{1}}, int64[2] axes = {{1, 2}}> {{
            rows = Gather (table, ids)
            more = Unsqueeze (rows, second)
            grown = Concat <axis = 2> (old, more)
            total = ReduceSum <keepdims = 0> (grown, axes)
        }}""")
    join, total = model.graph.node[2:]
    model.graph.input[1].name = join.input[0] = past
    model.graph.output[1].name = join.output[0] = total.input[0] = present
    return model.SerializeToString()


def step(model, state, *ids):
    return model.run({"ids": [list(ids)]}, ["total"], state=state)["total"][0].tolist()


@pytest.fixture(
    scope="module",
    params=[
        {"backend": "reference"},
        {},
        {"cache_in_place": True},
        pytest.param({"backend": "onnxruntime"}, marks=pytest.mark.full),
    ],
    ids=str,
)
def model(request):
    return webnn.load(decoder(), webnn.create_context(**request.param))


@pytest.mark.parametrize("names", NAMINGS)
@pytest.mark.parametrize("shape", ["batch, 1, past, 2", "?, 1, ?, 2", "batch, 1, new, width"])
def test_caches_start_empty_for_the_batch_that_is_fed(names, shape):
    model = webnn.load(decoder(*names, shape), webnn.create_context("reference"))
    state = model.new_state()
    model.run({"ids": [[0, 0], [1, 2]]}, state=state)
    assert model.run({"ids": [[1], [1]]}, state=state)["total"].tolist() == [[2, 1], [5, 7]]


def test_without_a_state_caches_are_inputs(model):
    with pytest.raises(TypeError, match="past_0"):
        model.run({"ids": [[0]]})


def test_a_cache_that_is_fed_replaces_the_one_held(model):
    state = model.new_state()
    step(model, state, 2)
    model.run({"ids": [[0]], "past_0": np.ones((1, 1, 1, 2), np.float32)}, state=state)
    assert step(model, state, 1) == [2, 2]


def test_a_cache_that_cannot_be_empty_must_be_fed():
    model = webnn.load(decoder(shape="batch, 1, 4, 2"), webnn.create_context("reference"))
    with pytest.raises(TypeError, match=r"past_0.*feed it"):
        step(model, model.new_state(), 0)


@pytest.mark.parametrize(
    "duplicate", [webnn.State.copy, copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_copies_go_their_own_ways(model, duplicate):
    state = model.new_state()
    step(model, state, 0)
    other = duplicate(state)
    assert [step(model, s, id) for s, id in [(state, 0), (other, 1), (state, 0), (other, 2)]] == [
        [2, 0],
        [1, 1],
        [3, 0],
        [6, 6],
    ]
    assert step(model, model.new_state(), 1) == [0, 1]


def test_a_caller_cannot_change_a_cache_that_is_held(model):
    with pytest.raises(ValueError, match="read-only"):
        model.run({"ids": [[0]]}, state=model.new_state())["present_0"][...] = 7


def test_a_failed_run_leaves_the_state_as_it_was(model):
    state = model.new_state()
    step(model, state, 0)
    with pytest.raises(webnn.OperationError):
        step(model, state, 2, 99)
    assert step(model, state, 1) == [1, 1]


def test_a_run_that_times_out_waiting_for_its_turn_leaves_the_state_as_it_was(model):
    state = model.new_state()
    with state._turn(), pytest.raises(TimeoutError):
        model.run({"ids": [[2]]}, state=state, timeout=0.01)
    assert step(model, state, 1) == [0, 1]


def test_threads_take_turns_with_a_state(model):
    state = model.new_state()
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: step(model, state, 0)[0], range(40))
    assert sorted(totals) == list(range(1, 41))


def test_a_state_serves_only_loads_of_the_same_model(model):
    context, state = webnn.create_context("reference"), model.new_state()
    step(model, state, 0)
    assert step(webnn.load(decoder(), context), state, 0) == [2, 0]
    with pytest.raises(TypeError, match="another model"):
        step(webnn.load(decoder(shape="batch, 1, rows, 2"), context), state, 0)
    with pytest.raises(TypeError, match="new_state"):
        step(model, {}, 0)


def test_a_merged_decoder_keeps_the_keys_of_its_encoder():
    source = parse("""g (float[b, 1, n, 2] states, float[b, 1, m, 2] past_key_cross_0, bool[1] use_cache_branch)
        => (float[] total, float[] present_key_cross_0) {
            total, present_key_cross_0 = If (use_cache_branch) <
                then_branch = later () => (float[] t, float[] p) {
                    t = ReduceSum (past_key_cross_0)  p = Constant <value = float[1, 1, 1, 2] {0, 0}> () },
                else_branch = first () => (float[] u, float[] q) { q = Neg (states)  u = ReduceSum (q) }>
        }""")
    model = webnn.load(source, webnn.create_context("reference"))
    state = model.new_state()
    runs = [model.run({"states": np.full((1, 1, 3, 2), n, np.float32)}, state=state) for n in (1, 2, 3)]
    assert [run["total"].item() for run in runs] == [-6, -6, -6]


def test_random_positions_survive_the_disk_cache_and_pickling():
    source = parse("g () => (float[4] y) { y = RandomUniform <shape = [4], seed = 3.0> () }").SerializeToString()
    model = webnn.load(source)
    first, state = model.run({})["y"], model.new_state()
    moved, second = pickle.loads(pickle.dumps(model)), model.run({})["y"]
    assert np.array_equal(moved.run({})["y"], second)
    assert np.array_equal(webnn.load(source).run({})["y"], first)
    assert np.array_equal([moved.run({}, state=state)["y"] for _ in range(2)], [first, second])


def test_a_state_grows_its_caches_in_place_under_default_settings():
    model = webnn.load(decoder())
    state = model.new_state()
    presents = [model.run({"ids": [[token]]}, state=state)["present_0"] for token in (0, 1, 2)]
    assert np.shares_memory(presents[0], presents[2])
    assert [present[0, 0].tolist() for present in presents[:2]] == [[[1, 0]], [[1, 0], [0, 1]]]

    plain = model.run({"ids": [[0]], "past_0": presents[2]})["present_0"]
    assert plain.flags.writeable and not np.shares_memory(plain, presents[2])


def test_a_stream_that_keeps_forking_copies_and_later_grows_again():
    model = webnn.load(decoder())
    state = model.new_state()
    for count in range(1, 7):
        state, other = state.copy(), state
        assert step(model, other, 1) == [count - 1, 1]
        assert step(model, state, 0) == [count, 0]
    presents = [model.run({"ids": [[0]]}, state=state)["present_0"] for _ in range(32)]
    assert not np.shares_memory(*presents[:2]) and np.shares_memory(*presents[-2:])


def test_steps_that_give_no_cache_fork_fail_and_outgrow_their_block_like_any_other():
    model = webnn.load(decoder(), webnn.create_context(cache_in_place=True))
    state, one = model.new_state(), {"ids": np.array([[0]])}
    for count in range(1, 400):
        assert model.run(one, ["total"], state=state)["total"].tolist() == [[count, 0]]
    before, fork = state.arrays["past_0"], state.copy()
    for feeds in {"ids": np.array([[0], [0]])}, {"ids": np.array([0])}, {"id": np.array([[0]])}:
        with pytest.raises(TypeError, match=r'"(ids?|past_0)"'):
            model.run(feeds, ["total"], state=state)
    assert model.run({"ids": np.array([[1]])}, ["total"], state=state)["total"].tolist() == [[399, 1]]
    assert np.shares_memory(before, state.arrays["past_0"])
    for other in fork, pickle.loads(pickle.dumps(fork)):
        assert model.run({"ids": np.array([[2]])}, ["total"], state=other)["total"].tolist() == [[404, 5]]
    assert model.run(one, ["total"], state=state)["total"].tolist() == [[400, 1]]
