import ctypes
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import processes, templates

import webnn
import webnn.onnxruntime as ort
from webnn import ops
from webnn.onnxruntime import errors
from webnn.runtime import janitor, memory

measures_memory = pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="asks Linux or Windows")
FORKED = pytest.param("forked", marks=[pytest.mark.full, pytest.mark.skipif(os.name != "posix", reason="forks")])

# A row takes 4 KB in an intermediate, and as much in the output.
WIDE = """m (float[n, 1] x) => (float[n, 1024] y) {
    axis = Constant<value_int = 1>() wide = Mul(x, w) y = CumSum(wide, axis)
}"""
LARGE = 10_000


@pytest.fixture
def wide(tmp_path):
    return str(processes.saved_model(tmp_path / "wide.onnx", WIDE, w=np.ones((1, 1024), np.float32)))


def resident_megabytes():
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, whose third word is the working set.
        assert ctypes.WinDLL("kernel32").K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return counters[2] >> 20
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) >> 10


def request(run, rows):
    assert run({"x": np.full((rows, 1), 2, np.float32)})["y"][-1, -1] == 2048


def after_large_requests(path, afterwards):
    janitor.SECONDS_KEPT = 0.2
    model = webnn.load(path)
    request(model.run, 1)
    before = resident_megabytes()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(request, [model.run] * 2, [LARGE] * 2))
    if afterwards == "forked":
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        request(model.run, LARGE)
    while resident_megabytes() > before + 20:
        if afterwards == "small requests":
            for _ in range(20):
                request(model.run, 100)
        else:
            time.sleep(0.05)
    request(model.run, LARGE)
    print("returned")


@measures_memory
@pytest.mark.parametrize("afterwards", ["idle", "small requests", FORKED])
def test_memory_that_lies_unused_goes_back(wide, afterwards):
    assert processes.run(after_large_requests, wide, afterwards) == "returned\n"


@pytest.mark.parametrize(("rows", "kept"), [(1000, 2), (600, 2), (400, 1), (10, 0)])
def test_only_blocks_that_recent_runs_needed_are_kept(wide, rows, kept):
    model = webnn.load(wide)
    request(model.run, 1000)
    workspaces = model.executable._workspaces
    (workspace,) = workspaces.all
    blocks = [block for block in workspace.survey() if len(block.memory) >= 4096_000]
    since = math.nextafter(time.monotonic(), math.inf)
    while time.monotonic() <= since:
        pass
    request(model.run, rows)
    workspaces.release(since)
    assert (len(blocks), sum(block in blocks for block in workspace.survey())) == (2, kept)
    request(model.run, 1000)


def test_blocks_do_not_age_during_the_run_that_uses_them(wide, monkeypatch):
    model, now = webnn.load(wide), [0]
    workspaces = model.executable._workspaces
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    request(model.run, 1000)
    (workspace,) = workspaces.all
    kept, dispatch = workspace.bytes_kept(), workspace.dispatch

    def take_ten_seconds(feeds):
        results = dispatch(feeds)
        for _ in range(10):
            workspaces.release(now[0] - 3)
            now[0] += 1
        return results

    workspace.dispatch = take_ten_seconds
    request(model.run, 1000)
    workspaces.release(now[0] - 3)
    assert workspace.bytes_kept() == kept > 8_000_000
    request(model.run, 1)
    workspaces.release(now[0] + 1)
    assert workspace.bytes_kept() == 0


@measures_memory
@pytest.mark.parametrize("option", ["no arena", "shrinkage", "neither"])
def test_the_arena_options_give_memory_back_at_once(wide, option):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.enable_cpu_mem_arena = option != "no arena"
    if option == "shrinkage":
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = ort.InferenceSession(wide, options)
    before = resident_megabytes()
    (y,) = session.run(None, {"x": np.ones((LARGE, 1), np.float32)}, run_options)
    assert y[-1, -1] == 1024
    del y
    assert (resident_megabytes() < before + 20) == (option != "neither")


@measures_memory
def test_weights_go_back_while_their_neighbours_stay():
    kept, dropped = memory.adjacent_bytes([100_000, 64 << 20])
    kept[:] = dropped[:] = 1
    before = resident_megabytes()
    del dropped
    assert resident_megabytes() < before - 50
    assert kept.all()


def test_shrinking_an_arena_that_is_not_there_is_refused(wide):
    options = ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0;gpu:0")
    with pytest.raises(errors.InvalidArgument, match="gpu:0"):
        ort.InferenceSession(wide).run(None, {"x": np.ones((1, 1), np.float32)}, options)


HOLDS = {
    "itself": lambda y: y,
    "a view of a view": lambda y: y[1:][::2],
    "a memoryview": memoryview,
    "through DLPack": np.from_dlpack,
    "its base": lambda y: y.base,
}


@pytest.mark.parametrize("hold", HOLDS)
def test_an_output_is_the_callers_while_anything_looks_into_it(hold):
    executable = templates.compiled(templates.graph_of(lambda x: ops.neg(x), x=[100_000]))

    def run(value):
        return executable.run({"x": np.full(100_000, value, np.float32)})["0"]

    address = run(0).ctypes.data
    y = run(1)
    assert y.ctypes.data == address and y.flags.writeable
    held = HOLDS[hold](y)
    del y
    for value in range(2, 7):
        assert run(value)[0] == -value
    executable.release_memory()
    assert set(np.frombuffer(bytes(memoryview(held)), np.float32)) == {-1}


def test_releases_at_any_moment_leave_results_right(wide):
    model, sizes = webnn.load(wide), np.random.default_rng(0).integers(1, 400, 200).tolist()
    with ThreadPoolExecutor(3) as threads:
        requests = [threads.submit(request, model.run, rows) for rows in sizes]
        while not requests[-1].done():
            model.executable.release_memory()
    assert [each.exception() for each in requests] == [None] * 200


@pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux's transparent huge pages")
def test_the_spare_rows_of_a_large_cache_take_no_memory():
    shape = [1, 1024, "past", 128]
    graph = templates.graph_of(lambda past, new: ops.concat([past, new], 2), past=shape, new=[1, 1024, 1, 128])
    executable, row = templates.compiled(graph, cache_in_place=True), templates.normal(1, 1024, 1, 128)
    before = resident_megabytes()
    first = executable.run({"past": row, "new": row})["0"]
    second = executable.run({"past": first, "new": -row})["0"]
    assert resident_megabytes() < before + 40  # The room is 129 MB.
    assert np.may_share_memory(first, second)
    np.testing.assert_array_equal(second, np.concatenate([row, row, -row], 2))
