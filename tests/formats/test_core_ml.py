import json
import platform
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest
from support import mil
from support.contract import assert_keeps, fed
from support.samples import floats, levels

import webnn
from webnn import ops
from webnn.backends.coreml.writer import import_coremltools
from webnn.ir import Constant


@pytest.fixture
def builder():
    return webnn.MLGraphBuilder(webnn.create_context("reference"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mlpackage"


@pytest.mark.parametrize("version", ["", "14.6"])
def test_the_back_end_needs_a_recent_macos(monkeypatch, version):
    monkeypatch.setattr(platform, "mac_ver", lambda: (version, ("", "", ""), ""))
    with pytest.raises(webnn.NotSupportedError, match="needs macOS 15"):
        webnn.create_context("coreml")


def test_export_lists_what_core_ml_lacks(builder, path):
    x = builder.input("x", [2, 1, 2, 1, 2, "n"])
    graph = builder.build({"y": builder.exp(x, label="deep")})
    with pytest.raises(webnn.NotSupportedError, match="to pin n"):
        webnn.export(graph, path)
    with pytest.raises(webnn.NotSupportedError, match=r"exp \[deep\]: Core ML takes at most 5 axes"):
        webnn.export(graph, path, dimensions={"n": 2})


@pytest.mark.full
def test_names_become_identifiers_and_nothing_is_printed(builder, path, capfd):
    a, b = builder.input("in.0", []), builder.input("in_0", [2])
    graph = builder.build({"state": builder.add(a, b, label="1 + 1"), "in_0": builder.sub(a, b)})
    for _ in range(2):
        webnn.export(graph, path)
    assert capfd.readouterr() == ("", "")
    package = mil.Interpreter(path)
    assert package.spec.specificationVersion == import_coremltools().target.iOS18
    assert list(json.loads(package.metadata["webnn.inputs"]).values()) == [
        x.name for x in package.spec.description.input
    ]
    results = mil.run_package(path, {"in.0": np.float32(1), "in_0": np.float32([2, 3])}, {})
    assert {name: result.tolist() for name, result in results.items()} == {"state": [3, 4], "in_0": [-1, -2]}


@pytest.mark.full
def test_four_bit_weights_stay_packed(builder, path):
    table = builder.constant(levels("int4", 256, 256))
    weights = builder.dequantize_linear(
        table, builder.constant(floats(256, 1)), builder.constant(levels("int4", 256, 1))
    )
    webnn.export(builder.build({"y": builder.matmul(builder.input("x", [1, 256]), weights)}), path)
    assert 256 * 256 // 2 < next(path.rglob("weight.bin")).stat().st_size < 256 * 256 * 0.6


@pytest.mark.full
def test_export_warns_of_wide_arithmetic(builder, path):
    x = builder.input("x", [2], "int64")
    with pytest.warns(UserWarning, match=r"in 32 bits.*\n  mul \[square\]") as caught:
        webnn.export(builder.build({"y": builder.mul(x, x, label="square")}), path)
    assert caught.pop(UserWarning).filename == __file__


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Core ML computes")
@pytest.mark.parametrize(
    ("dtype", "compute", "fitting", "overflowing"),
    [
        ("int64", lambda b, x: x * x, [4095, -3], [4096, 1]),
        ("int64", lambda b, x: b.reduce_max(x + 1) * 4, [5, -9], [2**29, 0]),
        ("int64", lambda b, x: b.cumulative_sum(x, 0), [2**23, 2**23 - 1], [2**23, 2**23]),
        ("int64", lambda b, x: x / b.reverse(x), [7, 0], [-(2**31), -1]),
        ("uint32", lambda b, x: x - b.reverse(x), [4, 4], [2**30, 2**30 + 1]),
        ("int32", lambda b, x: x * x, [4095, 0], [65536, 0]),
        ("int32", lambda b, x: b.cast(x, "uint32"), [0, 7], [-1, 7]),
        ("float32", lambda b, x: b.cast(x, "int64"), [np.nan, -7.5], [3e9, 0]),
    ],
)
def test_a_package_reports_an_overflow(mlpackage, dtype, compute, fitting, overflowing):
    def build(context):
        builder = webnn.MLGraphBuilder(context)
        return builder.build({"y": compute(builder, builder.input("x", [2], dtype))})

    graph, expected = build(mlpackage), build(webnn.create_context("reference"))
    feeds = {"x": np.array(fitting, dtype)}
    np.testing.assert_equal(mlpackage.compute(graph, feeds), expected.context.compute(expected, feeds))
    with pytest.raises(webnn.OperationError, match="32 bits"):
        mlpackage.compute(graph, {"x": np.array(overflowing, dtype)})


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Core ML computes")
def test_one_status_serves_indices_and_overflows(mlpackage):
    text = "g (int64[2] x, int64[1] i) => (int64[1] y) { a = Gather(x, i) y = Mul(a, a) }"
    model = webnn.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}'), mlpackage)
    x = np.int64([2**20, 3])
    assert model.run({"x": x, "i": np.int64([-1])})["y"].tolist() == [9]
    for index, problem in (0, "32 bits"), (2, "out of range"):
        with pytest.raises(webnn.OperationError, match=problem):
            model.run({"x": x, "i": np.int64([index])})


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Core ML computes")
def test_no_result_looks_like_an_answer_after_a_failed_check(builder, path):
    x = builder.input("x", [1], "int32")
    webnn.export(builder.build({"whole": x * x, "real": builder.cast(x, "float32")}), path)
    results = mil.Interpreter(path).predict({"x": np.int32([4097])})
    assert results["index_status"] > 0 and np.isnan(results["real"]) and results["whole"] == -(2**31)


@pytest.mark.full
def test_a_float16_transposed_convolution_gets_no_uneven_padding(mlpackage):
    def make():
        x, filter = (np.abs(floats(1, 1, size, size)).astype(np.float16) for size in (4, 3))
        return [ops.conv_transpose2d(fed(x), Constant(filter), strides=[2, 2], padding=[1, 0, 1, 0])]

    assert_keeps(mlpackage, make, rtol=2e-3)


@pytest.mark.full
def test_a_transposed_convolution_may_have_a_filter_that_is_fed(mlpackage):
    def make():
        x, filter, bias = fed(floats(2, 4, 3, 4)), fed(floats(4, 3, 2, 3)), fed(floats(6))
        geometry = {"strides": [2, 3], "dilations": [2, 1], "groups": 2, "bias": bias}
        return [ops.conv_transpose2d(x, filter, padding=padding, **geometry) for padding in ([0] * 4, [1, 0, 2, 1])]

    assert_keeps(mlpackage, make, atol=1e-5)


@pytest.mark.full
def test_export_refuses_a_wide_constant(builder, path):
    graph = builder.build({"y": builder.add(builder.input("x", [1], "int64"), builder.constant(np.int64([2**40])))})
    with pytest.raises(webnn.NotSupportedError, match=str(2**40)):
        webnn.export(graph, path)


@pytest.mark.full
def test_wide_arithmetic_runs_on_the_cpu(coreml):
    builder = webnn.MLGraphBuilder(coreml)
    x = builder.input("x", ["n"], "int64")
    with pytest.warns(webnn.FallbackWarning, match="cut its int64"):
        graph = builder.build({"y": builder.mul(x, x)})
    assert coreml.compute(graph, {"x": [2**20]})["y"].tolist() == [2**40]


@pytest.mark.full
def test_what_core_ml_keeps_from_the_device_is_reported(coreml, monkeypatch):
    models = import_coremltools().models
    cpu = object.__new__(models.compute_device.MLCPUComputeDevice)

    def plan(package, units):
        assert units.name == "CPU_AND_NE"
        main = SimpleNamespace(block=SimpleNamespace(operations=package.operations))
        return SimpleNamespace(
            model_structure=SimpleNamespace(program=SimpleNamespace(functions={"main": main})),
            get_compute_device_usage_for_mlprogram_operation=lambda operation: SimpleNamespace(
                preferred_compute_device=cpu if operation.op_type == "erf" else None
            ),
        )

    monkeypatch.setattr(mil.Interpreter, "get_compiled_model_path", lambda self: self, raising=False)
    monkeypatch.setattr(models.compute_plan.MLComputePlan, "load_from_path", plan)
    builder = webnn.MLGraphBuilder(webnn.create_context("coreml", device="npu"))
    with pytest.warns(webnn.FallbackWarning, match="prefers its own CPU"):
        graph = builder.build({"y": builder.erf(builder.exp(builder.input("x", [2])), label="odd")})
    assert [placement.node for placement in graph.explain().moved] == ["erf [odd]"]


@pytest.mark.full
@pytest.mark.parametrize(("index", "problem"), [(-1, "negative"), (4, "out of range")])
def test_the_interpreter_rejects_an_unguarded_index(path, index, problem):
    ct = import_coremltools()
    mb, types = ct.converters.mil.Builder, ct.converters.mil.mil.types

    @mb.program([mb.TensorSpec((4,)), mb.TensorSpec((1,), types.int32)], opset_version=ct.target.iOS18)
    def program(x, i):
        return mb.gather(x=x, indices=i)

    options = {"pass_pipeline": ct.PassPipeline.EMPTY, "skip_model_load": True}
    ct.convert(program, minimum_deployment_target=ct.target.iOS18, **options).save(str(path))
    with pytest.raises(mil.Forbidden, match=problem):
        mil.Interpreter(path).predict({"x": floats(4), "i": np.int32([index])})
