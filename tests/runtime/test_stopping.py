"""Runs here would take minutes or for ever, so a test that ends has stopped one."""

import asyncio
import math
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import processes
from support.processes import rows, small_network

import webnn
import webnn.onnxruntime as ort
from webnn import stopping
from webnn.onnxruntime import errors

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

LOOP = """m (bool go, float[8] x) => (float[8] y) {{
    y = Loop ("", go, x) <body = b (int64 i, bool c, float[8] v) => (bool d, float[8] w) {{
        d = Identity(c) w = {}(v)
    }}>
}}"""
ENDLESS, BRIEF = ({"go": np.array(go), "x": np.ones(8, np.float32)} for go in (True, False))


@pytest.fixture
def loop(tmp_path):
    return processes.saved_model(tmp_path / "loop.onnx", LOOP.format("Sin"))


def one_kernel(threads):
    """y[i] is the sum over j of sin(x[i] * x[j])."""
    builder = webnn.MLGraphBuilder(context := webnn.create_context(threads=threads))
    x = builder.input("x", ["n", 1], "float32")
    graph = builder.build({"y": builder.reduce_sum(builder.sin(x * builder.transpose(x)), axes=[1])})
    return context, graph


HUGE = {"x": np.ones((1 << 21, 1), np.float32)}


def check_one_kernel(context, graph, count=1500, **options):
    x = np.random.default_rng(count).random((count, 1), np.float32)
    y = context.compute(graph, {"x": x}, **options)["y"]
    np.testing.assert_allclose(y, np.sin(x * x.T.astype(np.float64)).sum(1), rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_timeout_ends_one_huge_kernel(threads):
    context, graph = one_kernel(threads)
    for timeout in np.random.default_rng(threads).uniform(0, 0.02, 5):
        with pytest.raises(TimeoutError, match="timeout of"):
            context.compute(graph, HUGE, timeout=timeout)
        check_one_kernel(context, graph)


@pytest.mark.parametrize("threads", [1, 3])
def test_checks_in_the_middle_of_a_step_lose_no_item(threads, monkeypatch):
    context, graph = one_kernel(threads)
    checks = []
    monkeypatch.setattr(stopping, "SECONDS_BETWEEN_CHECKS", 1e-9)
    stop = stopping.Stop(is_requested=lambda: checks.append(None))
    for _ in range(50):  # On a busy machine, the workers may do a whole step while the caller waits for a core.
        checks.clear()
        stop.run(partial(check_one_kernel, context, graph, 2001))
        if len(checks) > 6:
            return
    pytest.fail("no step was checked in its middle")


@pytest.mark.parametrize("backend", ["cpu", "reference", "onnxruntime"])
@pytest.mark.parametrize("body", ["Sin", "Identity"])
@pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")
def test_a_timeout_ends_an_endless_loop(backend, body, tmp_path):
    if backend == "onnxruntime":
        pytest.importorskip("onnxruntime")
    model = webnn.load(processes.saved_model(tmp_path / "m.onnx", LOOP.format(body)), webnn.create_context(backend))
    for outputs in None, ["y"]:
        with pytest.raises(TimeoutError):
            model.run(ENDLESS, outputs, timeout=0.01)
    for timeout in None, 600, math.inf:
        assert model.run(BRIEF, timeout=timeout)["y"].tolist() == [1] * 8


@pytest.mark.parametrize("timeout", [-1, math.nan, "2", True, [1]])
def test_a_bad_timeout_is_refused(timeout, loop):
    model = webnn.load(loop)
    with pytest.raises(TypeError, match="timeout must be"):
        model.run(BRIEF, timeout=timeout)
    with pytest.raises(TypeError, match="timeout must be"):
        asyncio.run(model.run_async(BRIEF, timeout=timeout))


def test_a_timeout_stops_only_its_own_run():
    (context, graph), network, x = one_kernel(2), small_network(), rows(300)
    expected = network(x)
    with ThreadPoolExecutor(1) as threads:
        stopped = threads.submit(context.compute, graph, HUGE, timeout=0.05)
        while not stopped.done():
            assert np.array_equal(network(x), expected)
    assert isinstance(stopped.exception(), TimeoutError)


def test_an_outer_timeout_holds_inside_a_longer_one(loop):
    with pytest.raises(TimeoutError, match=r"0\.01 s"):
        stopping.Stop(0.01).run(partial(webnn.load(loop).run, ENDLESS, timeout=3600))


def test_cancelling_a_task_stops_its_run(loop, caplog):
    model, (context, graph) = webnn.load(loop), one_kernel(2)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))  # A run that went on would block it.
        for start in partial(model.run_async, ENDLESS), partial(context.compute_async, graph, HUGE):
            task = asyncio.create_task(start())
            await asyncio.sleep(0.02)
            with pytest.raises(TimeoutError):
                await model.run_async(BRIEF, timeout=0.01)  # It waits its turn in vain.
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            with pytest.raises(TimeoutError):
                await start(timeout=0.01)
        with pytest.raises(TypeError, match="no output named"):
            await model.run_async(BRIEF, ["z"])
        return await model.run_async(BRIEF, ["y"], timeout=math.inf)

    assert asyncio.run(main())["y"].tolist() == [1] * 8
    assert not caplog.records


def test_terminate_stops_a_session_under_way(loop):
    session, options = ort.InferenceSession(loop), ort.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(errors.Fail, match="terminate flag"):
        session.run(None, ENDLESS, options)
    options.terminate = False
    assert session.run(None, BRIEF, options)[0].tolist() == [1] * 8


def interrupt_one_kernel():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
    for threads in 1, 2:
        context, graph = one_kernel(threads)
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            context.compute(graph, HUGE)
        check_one_kernel(context, graph)
    print("usable")


def test_ctrl_c_ends_one_huge_kernel():
    assert processes.run(interrupt_one_kernel) == "usable\n"


def fork_in_a_handler():
    context, graph = one_kernel(2)

    def fork(*_):
        if child := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    signal.signal(signal.SIGALRM, fork)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(webnn.OperationError, match="forked during this run"):
        context.compute(graph, HUGE)
    check_one_kernel(context, graph)
    print("usable")


@on_posix
def test_a_child_that_lost_half_a_step_says_so():
    assert processes.run(fork_in_a_handler) == "usable\n"
