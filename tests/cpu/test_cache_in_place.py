import numpy as np
import pytest
from support.templates import assert_agrees, compiled, graph_of, kernel_kinds, normal

import webnn
from webnn import ops, reference

ROWS = [2, 3, "new", 20]


def step(keys, values, query, new, starts=None):
    length = keys.shape[2] + new.shape[2]
    keys, values = (
        ops.concat([past, rows], 2) if starts is None else ops.extend_cache(past, rows, starts, length=length)
        for past, rows in ((keys, new), (values, -new))
    )
    return keys, values, ops.attention(query, keys, values)


def decoder(**more):
    return graph_of(step, keys=[2, 3, "past", "width"], values=[2, 3, "past", "width"], query=ROWS, new=ROWS, **more)


def feeds_after(results, rows, seed=0, **more):
    keys, values = (results[name] if results else np.zeros((2, 3, 0, 20), np.float32) for name in "01")
    new = normal(2, 3, rows, 20, seed=seed)
    return {"keys": keys, "values": values, "query": new, "new": new, **more}


def run_and_check(executable, graph, feeds):
    expected, results = reference.evaluate(graph, feeds), executable.run(feeds)
    assert list(results) == list(expected)
    limit = 2e-6 * np.abs(expected["2"]).max()
    for name in expected:
        np.testing.assert_allclose(results[name], expected[name], atol=limit if name == "2" else 0, rtol=0)
    return results


def test_a_users_input_may_be_named_like_a_hidden_one():
    def shifted(keys, new, **others):
        return ops.concat([keys, new], 2), others["#sizes"] + others["#is_private"]

    graph = graph_of(shifted, keys=[2, 3, "past", 20], new=ROWS, **{"#sizes": [2], "#is_private": [2]})
    executable, new = compiled(graph, cache_in_place=True), normal(2, 3, 1, 20)
    results = executable.run({"keys": new, "new": new, "#sizes": np.float32([1, 2]), "#is_private": np.float32([3, 4])})
    assert executable.program.growth and results["1"].tolist() == [4, 6]
    np.testing.assert_array_equal(results["0"], np.concatenate([new, new], 2))


def test_steps_share_memory_and_leave_earlier_results_alone():
    graph, history, results = decoder(), [], None
    executable = compiled(graph, cache_in_place=True)
    for seed, rows in enumerate([5, 1, 1, 300, 1]):
        results = run_and_check(executable, graph, feeds_after(results, rows, seed))
        history.append((results["0"], results["0"].copy()))
    shared = [np.shares_memory(a[0], b[0]) for a, b in zip(history, history[1:], strict=False)]
    assert {"FewQueries", "ExtendCache"} <= kernel_kinds(executable)
    assert shared == [True, True, False, True]
    assert all(np.array_equal(view, copy) and not view.flags.writeable for view, copy in history)


def test_two_continuations_of_one_past_stay_apart():
    graph = decoder()
    executable = compiled(graph, cache_in_place=True)
    prompt = executable.run(feeds_after(None, 4))
    first = run_and_check(executable, graph, feeds_after(prompt, 1, seed=1))
    before = first["0"].copy()
    run_and_check(executable, graph, feeds_after(prompt, 1, seed=2))
    assert np.array_equal(first["0"], before)


def test_a_step_that_overwrites_padding_works_on_a_copy():
    graph = decoder(starts=("int64", [2]))
    executable = compiled(graph, cache_in_place=True)
    prompt = run_and_check(executable, graph, feeds_after(None, 4, starts=np.array([0, 0])))
    before = prompt["0"].copy()
    run_and_check(executable, graph, feeds_after(prompt, 1, seed=1, starts=np.array([4, 2])))
    assert np.array_equal(prompt["0"], before)


def test_copying_caches(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")
    graph = decoder(starts=("int64", [2]))
    executable = assert_agrees(
        graph, {"past": 6, "new": 2, "width": 20}, feeds={"starts": np.array([6, 3])}, uses="ExtendCache"
    )
    with pytest.raises(webnn.OperationError, match="index -1 is outside"):
        executable.run(feeds_after(None, 2, starts=np.array([0, -1])))


@pytest.mark.parametrize("is_read_first", [False, True])
def test_attention_copies_the_cache_that_it_reads(monkeypatch, is_read_first):
    def attend(keys, values, query, new, starts):
        keys, values = (ops.extend_cache(past, new, starts, length=140) for past in (keys, values))
        if is_read_first:
            query = query + ops.reduce_max(keys, axes=[2], keep_dimensions=True)
        return keys, values, ops.attention(query, keys, values)

    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")
    past, row = [2, 3, 130, 20], [2, 3, 1, 20]
    graph = graph_of(attend, keys=past, values=past, query=row, new=row, starts=("int64", [2]))
    executable = assert_agrees(graph, {}, feeds={"starts": np.array([135, 64])})
    assert ("ExtendCache" in kernel_kinds(executable)) == is_read_first
