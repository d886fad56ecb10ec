"""Kernels are compiled one by one, on several threads, and once."""

import threading

import numpy as np
import pytest

import webnn
from webnn import concurrency
from webnn.compiler.dsl import building, objects
from webnn.concurrency import Crew
from webnn.runtime import cache


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The IR of each function that reaches LLVM, in a process that knows none."""
    sources, compilation = [], building.Compilation
    monkeypatch.setenv("WEBNN_CACHE", str(tmp_path))
    monkeypatch.setattr(building, "Compilation", lambda text, target: sources.append(text) or compilation(text, target))
    objects._in_process.cache_clear()
    return sources


def check_product(seed, then=None):
    rng, context = np.random.default_rng(seed), webnn.create_context()
    x, weights = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((5, 8), (8, 16)))
    builder = webnn.MLGraphBuilder(context)
    y = builder.matmul(builder.input("x", [5, 8], "float32"), builder.constant(weights + 2**-10))
    result = context.compute(builder.build({"y": getattr(builder, then)(y) if then else y}), {"x": x})["y"]
    expected = x @ (weights + 2**-10)
    np.testing.assert_array_equal(result, np.abs(expected) if then else expected)


def test_other_weights_need_no_new_code_and_another_epilogue_only_its_own(compiled):
    check_product(0)
    assert (first := len(compiled)) > 1
    check_product(1)
    assert len(compiled) == first
    check_product(1, "abs")
    assert len(compiled) == first + 1


@pytest.mark.parametrize("is_damaged", [False, True])
def test_another_process_finds_the_kernels_unless_they_are_damaged(is_damaged, compiled, monkeypatch):
    monkeypatch.setattr(objects, "_BYTES_WORTH_STORING", 1)
    check_product(0)
    first = len(compiled)
    for path in cache.entries() if is_damaged else []:
        path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    objects._in_process.cache_clear()
    check_product(1)
    assert len(compiled) == (2 * first if is_damaged else first)


def test_the_kernels_that_were_used_longest_ago_make_room():
    recent = objects._Recent(4)
    for digest in b"a", b"b", b"a", b"c":
        recent.add({digest: b"xx"})
    assert list(recent.objects) == [b"a", b"c"]


def test_a_crew_works_side_by_side_and_reports_errors(monkeypatch):
    monkeypatch.setattr(concurrency, "crew_size", lambda: 3)
    barrier, places = threading.Barrier(3, timeout=30), []
    with Crew() as crew:
        for _ in range(3):
            crew.add(lambda: places.append(barrier.wait()))
        crew.finish()
    assert sorted(places) == [0, 1, 2]
    with pytest.raises(ZeroDivisionError), Crew() as crew:
        crew.add(lambda: 1 / 0)
        crew.finish()


def test_a_process_that_may_start_no_thread_does_the_jobs_itself(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(concurrency, "Task", refuse)
    done = []
    with Crew() as crew:
        crew.add(lambda: done.append(threading.get_ident()))
        crew.finish()
    assert done == [threading.get_ident()]
