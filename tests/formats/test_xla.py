import sys

import numpy as np
import pytest
from support.exported import on
from support.samples import floats, levels
from support.single_nodes import Fed, single_node

import webnn
from webnn.backends.stablehlo.runtime import XlaRuntime

WEIGHTS = floats(32, 16)


def layer(context, label=""):
    builder = webnn.MLGraphBuilder(context)
    product = builder.matmul(builder.input("x", ["batch", 32]), builder.constant(WEIGHTS), label=label)
    return builder.build({"y": builder.relu(product)})


def spy(monkeypatch, method):
    results, original = [], getattr(XlaRuntime, method)
    monkeypatch.setattr(XlaRuntime, method, lambda *arguments: results.append(original(*arguments)) or results[-1])
    return results


@pytest.mark.full
def test_each_shape_compiles_once_and_shares_the_weights(monkeypatch):
    programs, uploads = spy(monkeypatch, "load"), spy(monkeypatch, "to_device")
    context = webnn.create_context("xla")
    graph = layer(context)
    for batch in 2, 5, 2, 0, 5:
        x = floats(32, batch).T
        result = context.compute(graph, {"x": x})["y"]
        np.testing.assert_allclose(result, np.maximum(x @ WEIGHTS, 0), atol=1e-5)
        assert result.flags.writeable
    assert (len(programs), len(uploads)) == (3, 1)


@on("xla", "gpu")
def test_tensors_stay_on_the_device(context):
    import jax

    builder = webnn.MLGraphBuilder(context)
    x = builder.input("x", ["n"], "int64")
    graph = builder.build({"y": builder.add(x, x), "same": builder.identity(x)})
    a, b, c = (context.create_tensor([2], "int64", readable=True, writable=True) for _ in range(3))
    context.write_tensor(a, [1, 2**40])
    context.dispatch(graph, {"x": a}, {"y": b, "same": c})
    context.dispatch(graph, {"x": b}, {"y": a, "same": c})
    assert all(isinstance(tensor._array, jax.Array) for tensor in (a, b, c))
    assert context.read_tensor(a).tolist() == [4, 2**42]
    assert context.read_tensor(c, np.zeros(2, np.int64)).tolist() == [2, 2**41]


@on("xla", "gpu")
def test_four_bit_tensors_can_be_dispatched(context):
    builder, data = webnn.MLGraphBuilder(context), levels("int4", 4)
    x, zero = builder.input("x", [4], "int4"), builder.constant(data[:1])
    scale = builder.constant(np.float32([2]))
    graph = builder.build({"y": builder.quantize_linear(builder.dequantize_linear(x, scale, zero), scale, zero)})
    a, b = (context.create_tensor([4], "int4", readable=True, writable=True) for _ in range(2))
    context.write_tensor(a, data)
    context.dispatch(graph, {"x": a}, {"y": b})
    np.testing.assert_array_equal(context.read_tensor(b), data, strict=True)


@pytest.mark.full
def test_a_size_that_depends_on_data_moves_to_the_cpu():
    model, feeds = single_node("NonZero", Fed(np.float32([0, 3, 0, 1]), named=1))
    with pytest.warns(webnn.FallbackWarning, match="non_zero"):
        loaded = webnn.load(model, webnn.create_context("xla"))
    assert loaded.run(feeds)["y0"].tolist() == [[1, 3]]
    context = loaded.context
    (dispatched,) = context._memory.dispatch(loaded.executable, {"x0": context._placed(feeds["x0"])}).values()
    assert np.asarray(dispatched).tolist() == [[1, 3]]


@pytest.mark.full
def test_an_absent_device_is_named():
    with pytest.raises(webnn.NotSupportedError, match='no device "npu"'):
        webnn.create_context("xla", device="npu")
    import jax

    if jax.default_backend() == "cpu":
        with pytest.raises(webnn.NotSupportedError, match=r"finds no GPU.*jax\[cuda"):
            webnn.create_context("xla", device="gpu")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(webnn.NotSupportedError, match="pip install jax"):
        webnn.create_context("xla")


def test_export_says_what_to_pin_and_keeps_float32(tmp_path):
    graph, path = layer(webnn.create_context("reference")), tmp_path / "layer.mlir"
    with pytest.raises(webnn.NotSupportedError, match=r'dimensions={"batch": \.\.\.}'):
        webnn.export(graph, path)
    assert not list(tmp_path.iterdir())
    webnn.export(graph, path, dimensions={"batch": 3})
    assert 'tensor<3x32xf32> {webnn.name = "x"}' in path.read_text()
    assert "precision HIGHEST" in path.read_text()


@pytest.mark.full
def test_xla_runs_an_export_whose_label_stays_text(tmp_path):
    import jax
    from jax.extend import backend

    graph, x = layer(webnn.create_context("reference"), label='")\n} \\ é'), floats(3, 32)
    webnn.export(graph, tmp_path / "layer.mlir", dimensions={"batch": 3})
    client, text = backend.get_backend("cpu"), (tmp_path / "layer.mlir").read_text()
    program = client.compile_and_load(text, client.devices()[:1], backend.get_compile_options(1, 1))
    (result,) = program.execute([jax.device_put(x, client.devices()[0])])
    np.testing.assert_allclose(result, np.maximum(x @ WEIGHTS, 0), atol=1e-5)
    assert "\\C3\\A9" in text
