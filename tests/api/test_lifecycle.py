import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import webnn
from webnn import InvalidStateError


def doubler(context, shape=(2,)):
    builder = webnn.MLGraphBuilder(context)
    return builder.build({"y": builder.input("x", shape) * 2})


def tensor(context, shape=(2,), data_type="float32"):
    return context.create_tensor(shape, data_type, readable=True, writable=True)


def test_context_options():
    context = webnn.ML().create_context(backend="reference", threads=2, power_preference="low-power", accelerated=False)
    assert (context.backend, context.options.threads, context.accelerated) == ("reference", 2, False)
    copy = pickle.loads(pickle.dumps(context))
    assert (copy.options, copy.power_preference) == (context.options, "low-power")
    assert webnn.create_context().backend == "cpu"


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "cuda"},
        {"threads": 0},
        {"threads": True},
        {"device": "tpu"},
        {"precision": "low"},
        {"fallback": "no"},
        {"power_preference": "auto"},
        {"accelerated": False, "device": "gpu"},
    ],
)
def test_bad_context_options(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        webnn.create_context(**options)


def test_a_builder_builds_once(builder):
    x = builder.input("x", [1])
    y = -x
    builder.build({"y": y})
    for use in lambda: builder.build({"y": y}), lambda: builder.input("z", [1]), lambda: builder.constant(1), y.__neg__:
        with pytest.raises(InvalidStateError):
            use()
    assert y.operator.inputs == (x,)


def test_a_destroyed_context_refuses_everything(context, builder):
    graph, a, b, x = doubler(context), tensor(context), tensor(context), builder.input("x", [1])
    y = -x
    with context:
        assert context.lost is None
    context.destroy()
    assert "destroyed" in context.lost.message
    for use in (
        lambda: webnn.MLGraphBuilder(context),
        lambda: builder.relu(x),
        lambda: builder.build({"y": y}),
        lambda: tensor(context),
        lambda: context.create_constant_tensor([1.0]),
        lambda: context.read_tensor(a),
        lambda: context.write_tensor(a, [1, 2]),
        lambda: context.dispatch(graph, {"x": a}, {"y": b}),
        lambda: context.compute(graph, {"x": [1, 2]}),
    ):
        with pytest.raises(InvalidStateError, match="context"):
            use()


def test_a_destroyed_graph_leaves_its_results(any_context):
    a, b = tensor(any_context), tensor(any_context)
    any_context.write_tensor(a, [1, 2])
    with doubler(any_context) as graph:
        any_context.dispatch(graph, {"x": a}, {"y": b})
    graph.destroy()
    assert any_context.read_tensor(b).tolist() == [2, 4]
    for use in lambda: any_context.dispatch(graph, {"x": a}, {"y": b}), lambda: any_context.compute(graph, {}):
        with pytest.raises(InvalidStateError, match="MLGraph was destroyed"):
            use()


def test_tensors_start_as_zeros_and_copy_both_ways(context):
    a = tensor(context, [2, 2], "int32")
    assert (a.shape, a.data_type, a.readable, a.writable, a.constant) == ((2, 2), "int32", True, True, False)
    assert not context.read_tensor(a).any()
    source = np.int32([[1, 2], [3, 4]])
    for given in source.tobytes(), source.tolist(), source.ravel(), source:
        context.write_tensor(a, given)
        assert context.read_tensor(a).tolist() == [[1, 2], [3, 4]]
    source[:] = context.read_tensor(a)[:] = 0
    out = np.empty(4, np.int32)
    assert context.read_tensor(a, out) is out
    assert out.tolist() == [1, 2, 3, 4]


def test_tensor_checks(context):
    plain, a = context.create_tensor([2]), tensor(context)
    with tensor(context) as destroyed:
        pass
    for use, message in [
        (lambda: context.read_tensor(plain), "not readable"),
        (lambda: context.write_tensor(plain, [1, 2]), "not writable"),
        (lambda: context.read_tensor(destroyed), "destroyed"),
        (lambda: context.write_tensor(destroyed, [1, 2]), "destroyed"),
        (lambda: webnn.create_context("reference").read_tensor(a), "another context"),
        (lambda: context.write_tensor(a, np.ones(2)), "float64"),
        (lambda: context.write_tensor(a, [1, 2, 3]), "shape"),
        (lambda: context.write_tensor(a, bytes(7)), "7 bytes"),
        (lambda: context.read_tensor(a, np.empty(3, "f")), "out must"),
        (lambda: context.create_tensor(["n"]), "integer"),
    ]:
        with pytest.raises(TypeError, match=message):
            use()


def test_constant_tensors(context):
    array = np.float32([1, 2])
    shared = context.create_constant_tensor(array)
    array[:] = 0
    assert (shared.constant, shared.readable, shared.writable) == (True, False, False)
    first, second, late = (webnn.MLGraphBuilder(context) for _ in range(3))
    graphs = [builder.build({"y": -builder.constant(shared)}) for builder in (first, second)]
    pending = -late.constant(shared)
    shared.destroy()
    assert [context.compute(graph, {})["y"].tolist() for graph in graphs] == [[-1, -2]] * 2
    foreign = webnn.create_context("reference").create_constant_tensor(array)
    for use in (
        lambda: late.build({"y": pending}),
        lambda: late.constant(shared),
        lambda: late.constant(foreign),
        lambda: late.constant(tensor(context)),
    ):
        with pytest.raises(TypeError):
            use()


def test_dispatch_checks(any_context):
    context, other = any_context, webnn.create_context("reference")
    graph, a, b = doubler(context), tensor(context), tensor(context)
    with tensor(context) as destroyed:
        pass
    bad = [a, destroyed, tensor(other), tensor(context, [1, 2]), tensor(context, [2], "int32"), np.ones(2, "f")]
    for candidate in [*bad, context.create_constant_tensor([1.0, 2.0])]:
        for inputs, outputs in ({"x": a}, {"y": candidate}), ({"x": candidate}, {"y": a}):
            with pytest.raises(TypeError):
                context.dispatch(graph, inputs, outputs)
    for inputs, outputs in ({}, {"y": b}), ({"x": a}, {}), ({"x": a, "z": tensor(context)}, {"y": b}), ([a], [b]):
        with pytest.raises(TypeError):
            context.dispatch(graph, inputs, outputs)
    for use in lambda: context.dispatch(doubler(other), {"x": a}, {"y": b}), lambda: other.compute(graph, {}):
        with pytest.raises(TypeError, match="another context"):
            use()


def test_dispatches_chain_at_any_size(any_context):
    graph = doubler(any_context, ["n"])
    for size in 1, 5:
        a, b = tensor(any_context, [size]), tensor(any_context, [size])
        any_context.write_tensor(a, np.ones(size, "f"))
        for source, target in (a, b), (b, a), (a, b):
            any_context.dispatch(graph, {"x": source}, {"y": target})
        assert [any_context.read_tensor(t).tolist() for t in (a, b)] == [[4] * size, [8] * size]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_inputs_have_any_strides_and_are_left_alone(any_context):
    builder = webnn.MLGraphBuilder(any_context)
    x = builder.input("x", [2, 3])
    graph = builder.build({"same": builder.identity(x), "relu": builder.relu(x)})
    base = np.arange(-12, 12, dtype=np.float32)
    for array in base[:6].reshape(2, 3), base[:6].reshape(3, 2).T, base[::-4].reshape(2, 3):
        for given in array, OnlyDLPack(array):
            results = any_context.compute(graph, {"x": given})
            np.testing.assert_array_equal(results["relu"], np.maximum(array, 0))
            np.testing.assert_array_equal(results["same"], array)
            results["same"][:] = 99
    assert base.tolist() == list(range(-12, 12))


def test_one_graph_runs_on_many_threads(any_context):
    graph = doubler(any_context, ["n"])
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: any_context.compute(graph, {"x": np.full(n, n, "f")})["y"].sum(), range(64))
    assert list(results) == [2 * n * n for n in range(64)]


def test_names_and_labels_are_only_text(any_context):
    name = 'a "{0}" %s\n\0\u202e'
    builder = webnn.MLGraphBuilder(any_context)
    graph = builder.build({name: builder.reshape(builder.input(name, [name]), [2], label=name)})
    assert any_context.compute(graph, {name: [1, 2]})[name].tolist() == [1, 2]
    with pytest.raises(TypeError) as caught:
        any_context.compute(graph, {name: [1, 2, 3]})
    assert f"[{name}]" in str(caught.value)


def test_a_graph_in_a_reference_cycle_is_collected():
    cycle = [doubler(webnn.create_context())]
    cycle.append(cycle)
    alive = weakref.ref(cycle[0])
    del cycle
    gc.collect()
    assert alive() is None
