"""The limits of docs/limits.md, and that loading takes work in proportion to a model's length."""

import cProfile
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support.damaged_files import cap_memory
from support.large_models import SHAPES
from support.onnx_text import floats, load, parse
from support.templates import assert_agrees, compiled, graph_of, kernel_kinds, weights
from support.tflite_writer import Op, Subgraph, Tensor, fed, write

import webnn
from webnn import ops
from webnn.compiler.dsl import emitter
from webnn.passes import folding, optimize


def calls_to_load(model):
    with cProfile.Profile() as profile:
        webnn.load(model, webnn.create_context(threads=1))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.full
@pytest.mark.parametrize("shape", SHAPES)
def test_the_work_of_loading_grows_linearly(shape, monkeypatch):
    monkeypatch.delenv("WEBNN_VERIFY")
    monkeypatch.setenv("WEBNN_CACHE", "")
    _, short, long = (calls_to_load(SHAPES[shape](length)) for length in (300, 300, 1200))
    assert long < 5 * short  # A balanced tree adds a logarithm; a square would give 16.


def test_the_pieces_of_a_long_concatenation_share_their_code():
    graph = graph_of(lambda x: ops.concat([x + weights(8, seed=n) for n in range(70)], 1), x=["n", 8])
    assert len(assert_agrees(graph, {"n": 3}).program.kernels) == 1


def test_a_chain_of_shuffles_is_cut_before_its_indices_grow_long():
    def shuffled(x):
        for _ in range(15):
            x = ops.transpose(ops.reshape(x, [3, 2, 5, 7]))
        return x

    assert_agrees(graph_of(shuffled, x=[210]))


def functions_met_from_the_inside(count):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = [f"{header} F{n} (p) => (q) {{ q = {f'local.F{n - 1}' if n else 'Neg'}(p) }}" for n in range(count)]
    calls = " ".join(f"y{n} = local.F{n}(x)" for n in range(count))
    return parse("\n".join([f"g (float x) => (float y{count - 1}) {{ {calls} }}", *functions]))


def pooled(attributes):
    return parse(f"g (float[1, 1, 4] x) => (float[] y) {{ y = MaxPool <{attributes}> (x) }}")


def padded_on_every_axis(rank):
    shape, pads = ", ".join(f"n{axis}" for axis in range(rank)), ", ".join("1" * 2 * rank)
    return parse(f"g (float[{shape}] x) => (float[] y) <int64[{2 * rank}] p = {{{pads}}}> {{ y = Pad(x, p) }}")


def broadcast_in_tflite(size):
    operation = Op("BROADCAST_TO", [fed(np.float32([[1]])), [size, size]], [Tensor()])
    return write(Subgraph([operation]))


RESIZE_OF_A_LONG_AXIS = f'g (float[{2**32}] x) => (float[] y) <int64[1] s = {{3}}> {{ y = Resize(x, "", "", s) }}'
EXCESSES = {
    "nesting": (lambda: functions_met_from_the_inside(300), "nested over 32 deep"),
    "stride": (lambda: pooled(f"kernel_shape = [2], strides = [{2**62}]"), r"the limit is 2\*\*32 - 1"),
    "padding": (lambda: pooled(f"kernel_shape = [{2**33}], pads = [{2**33}, 0]"), r"the limit is 2\*\*32 - 1"),
    "idle": (lambda: pooled(f"kernel_shape = [{2**30}], pads = [{2**30}, 0]"), r"padding; the limit is 2\*\*24"),
    "axes": (lambda: parse(f"g (float[{'1, ' * 30}2] x) => (float[] y) {{ y = ConvTranspose(x, x) }}"), "rank from"),
    "sizes": (lambda: parse("g (float[4] x, int64[9999] k) => (float[] y) { y, i = TopK(x, k) }"), "computed sizes"),
    "resize": (lambda: parse(RESIZE_OF_A_LONG_AXIS), "for resizing"),
    "terms": (lambda: padded_on_every_axis(30), "formula for a size"),
    "elements": (lambda: broadcast_in_tflite(2**30), r"2\*\*40 elements"),
    "memory": (lambda: broadcast_in_tflite(2**18), "not enough memory"),
}


def refusal_under_a_cap(name):
    source = EXCESSES[name][0]()
    cap_memory(1 << 30)
    try:
        model = webnn.load(source, webnn.create_context(threads=1))
        model.run({name: np.zeros(type.shape, type.dtype.numpy) for name, type in model.signature.inputs.items()})
    except (webnn.NotSupportedError, webnn.OperationError) as error:
        return str(error)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize("name", EXCESSES)
def test_an_excess_is_refused_under_a_memory_cap(name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
        assert re.search(EXCESSES[name][1], str(worker.submit(refusal_under_a_cap, name).result()))


def test_folding_stops_at_its_total(monkeypatch):
    monkeypatch.setattr(folding, "MAX_TOTAL_BYTES", 10_000)
    graph = graph_of(lambda x: x + ops.sin(ops.sin(ops.sin(ops.sin(weights(1000))))), x=[1000])
    assert [node.operator.name for node in optimize(graph).nodes] == ["sin", "sin", "add"]


def test_a_kernel_that_is_too_long_is_refused(monkeypatch):
    compiled(graph_of(lambda x: -x, x=[4]))
    monkeypatch.setattr(emitter, "MAX_INSTRUCTIONS", 50)
    with pytest.raises(webnn.NotSupportedError, match="limit of 50 instructions"):
        compiled(graph_of(lambda x: x @ x, x=[40, 40]))


@pytest.mark.parametrize(("taps", "dilation"), [(5000, 1), (2, 2**31)])
def test_a_wide_depthwise_window_is_not_unrolled(taps, dilation):
    options = {"strides": [1], "dilations": [dilation], "padding": [(0, dilation)], "groups": 2, "channels_last": True}
    executable = compiled(graph_of(lambda x: ops.convolution(x, weights(2, 1, taps), **options), x=[1, 5000, 2]))
    assert "Depthwise" not in kernel_kinds(executable)


def test_attention_over_very_many_features_is_not_unrolled():
    graph = graph_of(lambda x: ops.attention(x, x, x), x=[1, 1, 2, 100_000])
    assert "FewQueries" not in kernel_kinds(assert_agrees(graph, tolerance=1e-5))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integer_division_never_traps(dtype):
    lowest = np.iinfo(dtype).min
    feeds = {"a": np.array([lowest, lowest, 7] * 11, dtype), "b": np.array([-1, 0, 0] * 11).astype(dtype)}
    graph = graph_of(lambda a, b: [a / b, ops.remainder(a, b)], a=(dtype, [33]), b=(dtype, [33]))
    assert_agrees(graph, feeds=feeds)


def test_sizes_that_overflow_are_an_error():
    model = load("g (float[1] x, int64[3] s) => (float[] y) { y = Expand(x, s) }", "cpu")
    with pytest.raises(webnn.OperationError, match="does not fit in 64 bits"):
        model.run({"x": floats(1), "s": np.full(3, 2**31 - 1)})
