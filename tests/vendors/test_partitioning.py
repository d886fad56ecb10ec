"""Placement and partitioned runs, on a made-up device that is the reference interpreter behind a small table."""

import warnings

import numpy as np
import pytest
from support.vendors import context_on

import webnn
from webnn import ops
from webnn.backends import Options
from webnn.backends.lowering import LoweringTable
from webnn.backends.partitioned import Loaded, VendorBackend
from webnn.ir import OPERATORS, Builder, Constant, TensorType, dims
from webnn.ir.types import ANY, boolean, float32, int8, int32, int64
from webnn.passes.abilities import INDEX_OPERATORS, Indexing
from webnn.passes.placement import Placement
from webnn.reference import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")
X = np.float32([[0.5, 0, -2], [0, 3, 1]])


class Device:
    def __init__(self, *lacking, fallback=True, per_shape=False, **limits):
        self.table = LoweringTable(
            "device", dict.fromkeys(INDEX_OPERATORS, Indexing((int32,), False, "unsafe")), **limits
        )
        core = [operator for operator in OPERATORS.values() if not operator.decomposition]
        self.table.lowers(*(set(core) - {ops.require, *lacking}))(lambda writer, node: None)
        self.loaded = []
        self.backend = VendorBackend(self.table, self.load, Options(threads=1, fallback=fallback), per_shape)

    def load(self, graph):
        assert not any(self.table.refusal(node) for node in graph.walk() if node.outputs)
        self.loaded.append(graph)
        names = [value.name for value in graph.inputs]
        return Loaded(lambda arrays: list(evaluate(graph, dict(zip(names, arrays))).values()))

    def check(self, make, *feeds, shape=("rows", 3), dtype=float32):
        with Builder() as builder:
            sizes = [dims.named(size) if isinstance(size, str) else size for size in shape]
            graph = builder.finish(make(builder.input("x", TensorType(dtype, sizes))))
        executable = self.backend.compile(graph)
        for x in feeds or [X]:
            results, expected = executable.run({"x": x}), evaluate(graph, {"x": x})
            assert list(results) == list(expected)
            for name, array in expected.items():
                np.testing.assert_allclose(results[name], array, rtol=1e-5, strict=True)
        return executable


def places(executable):
    return [(placement.operator, placement.place) for placement in executable.explain().placements]


def test_parallel_branches_cross_together():
    device = Device(ops.sin)
    device.check(lambda x: [sum((ops.exp(ops.sin(x * k)) for k in (3, 4, 5)), x)])
    assert len(device.loaded) == 2


def test_a_node_that_only_rearranges_between_moved_ones_goes_with_them():
    device = Device(ops.sin, ops.cos)
    executable = device.check(lambda x: [ops.cos(ops.transpose(ops.sin(x)))])
    assert not device.loaded
    assert "only prepares or passes on" in executable.explain().placements[1].reason


def test_a_composite_that_cannot_stay_moves_whole():
    (placement,) = Device(ops.exp).check(lambda x: [ops.softmax(x, 1)]).explain().placements
    assert placement == Placement("softmax", "", "cpu", "device has no exp", moved=True)


def test_a_missing_type_is_carried_by_a_wider_one():
    device = Device()
    device.table.restrict(ops.mul, ops.reduce_max, types=ANY - {int8})
    feeds = np.int8([[100, -128, 7]]), np.zeros((0, 3), np.int8)
    assert not device.check(lambda x: [ops.reduce_max(x * x, axes=[0])], *feeds, dtype=int8).explain().moved


def test_a_part_gets_named_sizes_that_its_inputs_do_not_show():
    def make(x):
        flat = ops.sin(ops.reshape(x * 2, [x.type.size]))
        return [ops.reshape(ops.exp(flat), [3, x.shape[0]])]

    Device(ops.sin).check(make, X, X[:1], X[:0])


@pytest.mark.parametrize("lacking", [ops.non_zero, ops.iota, ops.exp])
def test_a_size_that_depends_on_data_crosses_parts(lacking):
    def make(x):
        found = ops.non_zero(ops.reshape(x, [x.type.size]))
        return [ops.exp(ops.cast(ops.iota(found.shape[0] * 2), float32)) + 1, found]

    Device(lacking).check(make, X, 0 * X)


def test_a_condition_on_the_inputs_is_checked_on_every_call():
    executable = Device(ops.sin).check(lambda x: [ops.sin(x) + Constant(X)])
    for _ in range(2):
        with pytest.raises(TypeError, match="do not broadcast"):
            executable.run({"x": np.zeros((4, 3), np.float32)})


def test_a_condition_on_a_size_from_data_becomes_a_status():
    device = Device()
    executable = device.check(lambda x: [ops.reshape(ops.non_zero(ops.reshape(x, [x.type.size])), [2, 2])])
    assert list(device.loaded[0].outputs)[-1] == "index_status"
    assert not executable.explain().moved


def test_a_branch_moves_whole_for_one_node_inside_it():
    def make(x):
        regions = {}
        for name, function in {"then": ops.sin, "otherwise": ops.exp}.items():
            with Builder.active().region() as region:
                regions[name] = region.finish([function(x)])
        return [ops.if_else(ops.cast(ops.reduce_max(x), boolean), **regions)[0] * 2]

    (moved,) = Device(ops.sin).check(make, X, 0 * X).explain().moved
    assert (moved.operator, moved.reason) == ("if_else", "it holds sin, and device has no sin")


def test_outputs_never_share_memory():
    executable = Device().check(lambda x: {"a": x, "b": x + 1, "c": x + 1, "d": Constant(X)})
    arrays = [X, *executable.run({"x": X}).values()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_inputs_are_still_checked_after_a_good_call():
    executable = Device().check(lambda x: [x + 1])
    for feeds in {"x": X.astype(np.float64)}, {"x": X, "y": X}, {"y": X}, {"x": X.T}, [X]:
        with pytest.raises(TypeError):
            executable.run(feeds)


def test_a_back_end_for_fixed_sizes_compiles_once_a_shape():
    device = Device(sizes="named", per_shape=True)
    device.check(lambda x: [x + 1], X, X[:1], X, X[:1])
    assert [graph.inputs[0].shape for graph in device.loaded] == [(2, 3), (1, 3)]


def test_wide_indices_are_clamped_at_the_boundary_and_wide_arithmetic_moves():
    device, table = Device(cut_types=frozenset({int64}), fallback=False), Constant(np.arange(5, dtype=np.float32))
    executable = device.check(lambda x: [ops.gather(table, x)], np.int64([2**32 + 2, -1]), shape=[2], dtype=int64)
    assert places(executable)[-2:] == [("cast", "cpu"), ("gather", "device")]
    assert [value.dtype for value in device.loaded[0].inputs] == [int32]
    with pytest.raises(webnn.NotSupportedError, match="would cut its int64"):
        device.check(lambda x: [x + 1], shape=[2], dtype=int64)


def test_a_part_that_the_runtime_rejects_moves_with_its_reason():
    def reject(graph):
        raise webnn.NotSupportedError("the driver is too old")

    device = Device()
    device.backend = VendorBackend(device.table, reject, Options())
    assert [placement.reason for placement in device.check(lambda x: [x + 1]).explain().moved] == [
        "the driver is too old"
    ]


def build_sines(device):
    builder = webnn.MLGraphBuilder(context_on(device.backend))
    x = builder.input("x", [3])
    for position in range(5):
        x = builder.sin(x * x, label=f"wave{position}")
    return builder.build({"y": x})


def test_there_is_one_warning_and_it_points_at_the_caller():
    with warnings.catch_warnings(record=True, action="always") as caught:
        graph = build_sines(Device(ops.sin))
    (warning,) = caught
    assert (warning.category, warning.filename) == (webnn.FallbackWarning, __file__)
    assert "device cannot run 5 nodes" in str(warning.message)
    assert "sin [wave4]: cpu, because device has no sin" in str(graph.explain())


def test_without_fallback_the_error_counts_every_node():
    device = Device(ops.sin, fallback=False)
    with pytest.raises(webnn.NotSupportedError) as error:
        build_sines(device)
    assert "sin [wave0], sin [wave1] and 3 more: device has no sin" in str(error.value)
    assert not device.loaded
