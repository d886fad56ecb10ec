import ctypes
import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import processes, templates
from support.processes import rows, small_network

import webnn
from webnn import ops
from webnn.concurrency import COMPILING, usable_cores
from webnn.ir import dims
from webnn.runtime.program import Fixed, Op

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_one_graph_serves_many_python_threads():
    network = small_network()
    inputs = [rows(count) for count in (1, 7, 40, 130)] * 50
    expected = {len(x): network(x) for x in inputs[:4]}
    with ThreadPoolExecutor(12) as threads:
        results = list(threads.map(network, inputs))
    assert all(np.array_equal(result, expected[len(result)]) for result in results)


def mixed_network(image, text):
    window = {"strides": [1, 1], "dilations": [1, 1], "padding": [(1, 1)] * 2}
    for filter_shape, groups in ((64, 64, 3, 3), 1), ((64, 1, 3, 3), 64):
        image = ops.relu(ops.convolution(image, templates.weights(*filter_shape), groups=groups, **window))
    heads = ops.reshape(text @ templates.weights(96, 128), [1, 4, text.shape[0], 32])
    return image, ops.reduce_sum(image), ops.softmax(ops.attention(heads, heads, heads, causal=True), 2)


def test_results_repeat_bit_for_bit_with_any_number_of_threads():
    graph = templates.graph_of(mixed_network, image=[1, 64, 20, 20], text=["n", 96])
    executables = [templates.compiled(graph, threads=count) for count in (1, 3, 4 * os.cpu_count() + 1)]
    for length in 1, 150:
        feeds = templates.random_feeds(graph, {"n": length})
        results = {b"".join(map(bytes, each.run(feeds).values())) for each in executables for _ in range(5)}
        assert len(results) == 1


def convolved(x, *filter_shape, groups=1):
    padding = [(filter_shape[-1] // 2,) * 2] * 2
    filter = templates.weights(*filter_shape)
    return ops.convolution(x, filter, strides=[1, 1], dilations=[1, 1], padding=padding, groups=groups)


HEAVY = {
    "one row": (lambda x: x @ templates.weights(576, 1536), [1, 576]),
    "narrow product": (lambda x: x @ templates.weights(1536, 384), ["n", 1536]),
    "pointwise": (lambda x: convolved(x, 24, 144, 1, 1), [1, 144, 56, 56]),
    "winograd": (lambda x: convolved(x, 64, 64, 3, 3), [1, 64, 56, 56]),
    "late winograd": (lambda x: convolved(x, 256, 256, 3, 3), [1, 256, 14, 14]),
    "depthwise": (lambda x: convolved(x, 384, 1, 3, 3, groups=384), [1, 384, 28, 28]),
    "attention": (lambda x: ops.attention(x, x, x), [1, 6, "n", 64]),
    "normalisation": (lambda x: ops.layer_normalization(x, axes=[1]), ["n", 4096]),
    "whole sum": (lambda x: ops.reduce_sum(x), ["n", 16384]),
}


@pytest.mark.parametrize("name", HEAVY)
def test_heavy_steps_have_an_item_for_each_of_16_threads(name):
    function, shape = HEAVY[name]
    graph = templates.graph_of(function, x=shape)
    executable = templates.compiled(graph, threads=16)
    program, workspace = executable.program, executable.workspace()
    workspace.dispatch(templates.random_feeds(graph, {"n": 256}))
    launches = [workspace.registers[program.instructions[step.position + 3 :][:2]] for step in program.steps]
    assert all(program.instructions[step.position] == Op.LAUNCH for step in program.steps)
    total = sum(cost for _, cost in launches)
    assert all(items >= 16 for items, cost in launches if cost > total // 10), launches
    assert workspace.registers[Fixed.THREADS] == 16


@pytest.mark.parametrize("threads", [0, -1, 1025, 2**31])
def test_the_thread_count_is_limited(threads):
    with pytest.raises(TypeError, match="at least 1 and at most 1024"):
        webnn.create_context(threads=threads)


V1 = "cpu,cpuacct"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"proc": "0::/", "cpu.max": "max 100000"}, 8),
        ({"proc": "0::/", "cpu.max": "250000 100000"}, 2),
        ({"proc": "0::/", "cpu.max": "20000 100000"}, 1),
        ({"proc": "0::/", "cpu.max": "6400000 100000"}, 8),
        ({"proc": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, 3),
        ({"proc": "0::/../outside"}, 8),
        ({"proc": f"4:{V1}:/", f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100000"}, 8),
        ({"proc": f"5:pids:/\n4:{V1}:/pod/1", f"{V1}/cpu.cfs_quota_us": "2000", f"{V1}/cpu.cfs_period_us": "500"}, 4),
        ({"proc": "0::/", "cpu.max": ""}, 8),
    ],
)
def test_the_default_thread_count_honours_quotas(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in files.items():
        write(tmp_path / ("proc/self/cgroup" if name == "proc" else f"sys/fs/cgroup/{name}"), text)
    assert usable_cores(tmp_path) == expected


@pytest.mark.parametrize(("allowed", "expected"), [({0, 1, 2, 3}, 2), ({0, 2}, 1), ({1, 2}, 2), ({3}, 1)])
def test_the_default_thread_count_is_of_allowed_physical_cores(allowed, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed, raising=False)
    for number, siblings in enumerate(["0,2", "1,3", "0,2", "1,3"]):
        write(tmp_path / f"sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list", siblings)
    assert usable_cores(tmp_path) == expected


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


@on_linux
def test_workers_sleep_when_there_is_nothing_to_do():
    def switches():
        """Each worker's state and count of context switches. A sleeper that never wakes keeps both."""
        workers = [thread.native_id for thread in threading.enumerate() if thread.name.startswith("webnn-")]
        lines = [Path(f"/proc/self/task/{worker}/status").read_text().splitlines() for worker in workers]
        return [line for status in lines for line in status if line.startswith("State") or "ctxt_switches" in line]

    small_network(threads=3)(rows(300))
    for _ in range(600):
        before = switches()
        time.sleep(0.1)
        if before and before == switches() and all("sleeping" in line for line in before[::3]):
            return
    pytest.fail(f"the workers are still busy: {before}")


def fork_while(activity):
    network, x, stop = small_network(), rows(100), threading.Event()
    expected = network(x)

    def be_busy():
        while not stop.is_set():
            network(x) if activity == "running" else small_network(seed=1)

    (thread := threading.Thread(target=be_busy)).start()
    for _ in range(6):
        if not (child := os.fork()):
            is_right = np.array_equal(network(x), expected) and np.array_equal(small_network()(x), expected)
            os._exit(not is_right or "webnn-1" not in [thread.name for thread in threading.enumerate()])
        if status := os.waitpid(child, 0)[1]:
            os._exit(1)
        time.sleep(0.005)
    stop.set()
    thread.join()
    print(status, np.array_equal(network(x), expected))


@on_posix
@pytest.mark.parametrize("activity", ["running", "compiling"])
def test_a_fork_while_another_thread_is_busy(activity):
    assert processes.run(fork_while, activity) == "0 True\n"


def cold_load(path):
    webnn.load(path, webnn.create_context(threads=2))


def warm_load_beside_a_compiler(path):
    def load_and_run():
        print(webnn.load(path, webnn.create_context(threads=2)).run({"x": np.float32([3])})["y"])

    with COMPILING:
        (thread := threading.Thread(target=load_and_run)).start()
        thread.join()


def test_a_warm_load_does_not_wait_for_a_compiler(tmp_path):
    path = str(processes.saved_model(tmp_path / "m.onnx", "m (float[1] x) => (float[1] y) { y = Neg(x) }"))
    processes.run(cold_load, path, WEBNN_CACHE=tmp_path / "cache")
    assert processes.run(warm_load_beside_a_compiler, path, WEBNN_CACHE=tmp_path / "cache") == "[-3.]\n"


def loop_until_interrupted(path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
    model, x = webnn.load(path), np.zeros(8, np.float32)
    for _ in range(2):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            model.run({"go": True, "x": x})
    print(model.run({"go": False, "x": x + 1})["y"].sum())


def test_ctrl_c_ends_an_endless_loop_and_the_model_goes_on(tmp_path):
    text = """m (bool go, float[8] x) => (float[8] y) {
        y = Loop ("", go, x) <body = b (int64 i, bool c, float[8] v) => (bool d, float[8] w) {
            d = Identity(c) w = Sin(v)
        }>
    }"""
    path = processes.saved_model(tmp_path / "endless.onnx", text)
    assert processes.run(loop_until_interrupted, str(path)) == "8.0\n"


def leave_with_work_in_flight():
    network, x, under_way = small_network(threads=4), rows(500), threading.Semaphore(0)

    def work():
        while True:
            network(x)
            under_way.release()

    for _ in range(3):
        threading.Thread(target=work, daemon=True).start()
    for _ in range(10):
        under_way.acquire()
    print("leaving")


def test_exit_with_live_workers_and_runs_in_flight():
    assert [processes.run(leave_with_work_in_flight) for _ in range(2)] == ["leaving\n"] * 2


def build_and_run(number):
    builder = webnn.MLGraphBuilder(context := webnn.create_context(threads=2))
    x = builder.input("x", [number + 1, 16], "float32")
    graph = builder.build({"y": builder.matmul(x, builder.constant(np.ones((16, 16), np.float32)))})
    context.compute(graph, {"x": np.ones((number + 1, 16), np.float32)})


def print_growth(activity, count):
    def resident_bytes():
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # Memory that was freed, but not yet handed back, is no leak.
        return 1024 * int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])

    network, inputs = small_network(), [rows(count) for count in (1, 2, 5, 40)]

    def repeat(times):
        for turn in range(times):
            if activity == "building":
                build_and_run(turn % 5)
            elif turn % 100:
                network(inputs[turn % 3 if turn % 50 else 3])
            else:
                with pytest.raises(TypeError):
                    network(inputs[0][:, 1:])

    for _ in range(10):
        before = resident_bytes()
        repeat(count // 10)
        print(resident_bytes() - before)


@on_linux
@pytest.mark.parametrize(
    ("activity", "count"), [("running", 100_000), pytest.param("building", 1000, marks=pytest.mark.full)]
)
def test_memory_stays_flat(activity, count):
    """A leak shows in every tenth of the work, whereas warming up and a table that resizes show in one or two."""
    growth = [int(line) for line in processes.run(print_growth, activity, count).split()]
    assert sorted(growth)[-3] < 128 << 10, growth


@pytest.mark.parametrize("reduced", [False, True], ids=["an output", "an intermediate"])
@pytest.mark.parametrize(
    ("size", "cause"), [(2**16, "not enough memory"), (2**20 + 1, "not enough memory"), (2**21, "does not fit in 64")]
)
def test_sizes_beyond_memory_or_64_bits_are_errors(size, cause, reduced):
    def cube(x):
        whole = ops.expand(ops.cast(ops.iota(x.shape[1]), x.dtype), [x.shape[1]] * 3)
        return ops.slice(ops.cumulative_sum(whole, 0), [0] * 3, [1] * 3) if reduced else whole

    executable = templates.compiled(templates.graph_of(cube, x=("int8", [0, "n"])))
    with pytest.raises(webnn.OperationError, match=cause):
        executable.run({"x": np.empty((0, size), np.int8)})
    assert executable.run({"x": np.empty((0, 2), np.int8)})["0"].ndim == 3


def test_proofs_about_products_of_clamped_sizes_end(monkeypatch):
    steps, prove = [], dims._not_negative
    monkeypatch.setattr(dims, "_not_negative", lambda *arguments: steps.append(None) or prove(*arguments))
    sizes = [dims.minimum(dims.maximum(dims.named(name) - 3, 0), dims.named(f"{name}'")) // 2 + 1 for name in "abcde"]
    for count in range(2, 6):
        assert not dims.differ(dims.product(sizes[:count]), dims.product(sizes[1 : count - 1]) * dims.named("z"))
    assert len(steps) < 20_000
