import itertools
from collections import Counter

import numpy as np
import pytest

from webnn import OperationError, ops
from webnn.ir import Builder, Constant, TensorType, dims
from webnn.ir.types import boolean, float32, int32, int64, uint32
from webnn.ops.indexing import IndexRule
from webnn.passes.abilities import INDEX_OPERATORS, Abilities, Indexing
from webnn.passes.bounds import Bounds
from webnn.passes.indices import guard_indices, index_refusal, narrowed
from webnn.reference import evaluate
from webnn.reference.registry import IMPLEMENTATIONS

KINDS = {
    "browser": Indexing((int32, uint32, int64), True, "clamps"),
    "onnx": Indexing((int64, int32), True, "raises"),
    "directml": Indexing((int64, int32), True, "unsafe"),
    "xla": Indexing((int32, uint32, int64), False, "clamps"),
    "litert": Indexing((int32, int64), False, "raises"),
    "qnn": Indexing((int32,), False, "unsafe"),
}
AWKWARD = [0, 2, 4, -1, -5, 5, -6, 2**31 - 1, -(2**31), 2**31, 2**32 + 2, -(2**63)]


def guarded(graph, kind):
    def refusal(node):
        return "it cannot raise" if node.operator is ops.require else None

    return guard_indices(graph, Abilities(kind, refusal, dict.fromkeys(INDEX_OPERATORS, KINDS[kind])))


def graph_of(make, **types):
    with Builder() as builder:
        results = make(*(builder.input(name, TensorType(*type)) for name, type in types.items()))
        return builder.finish(results if isinstance(results, list | tuple) else [results])


def lookup(rule, dtype=int32, size=5):
    return graph_of(lambda x, i: ops.gather(x, i, rule=rule), x=(float32, [size]), i=(dtype, [3]))


def guard_of(result):
    return Counter(node.operator.name for node in result.graph.walk() if node.operator not in INDEX_OPERATORS)


@pytest.fixture
def run_natively(monkeypatch):
    """Runs a guarded graph with gathers and scatters that behave as one kind of back end's do."""

    def run(result, kind, feeds):
        native = KINDS[kind]

        def behaving(implementation):
            def call(input, indices, **rest):
                assert indices.dtype.name in native.types
                sizes = np.array(input.shape[rest["axis"]] if "axis" in rest else input.shape[: indices.shape[-1]])
                given = indices.astype(np.int64)
                inside = np.clip(given, -sizes * native.wraps, sizes - 1)
                if native.outside != "clamps" and (inside != given).any():
                    assert native.outside == "raises", f"{given} would reach outside the tensor"
                    raise OperationError("the back end raised")
                return implementation(input=input, indices=np.asarray(inside % sizes), **rest)

            return call

        with monkeypatch.context() as patch:
            for operator in INDEX_OPERATORS:
                patch.setitem(IMPLEMENTATIONS, operator, behaving(IMPLEMENTATIONS[operator]))
            results = list(evaluate(result.graph, feeds).values())
        if result.checks and (status := results.pop().item()) > 0:
            raise OperationError(result.checks[status - 1])
        return results

    return run


def outcome(function, *arguments):
    try:
        results = function(*arguments)
    except OperationError:
        return "an error"
    return [array.tolist() for array in (results.values() if isinstance(results, dict) else results)]


@pytest.mark.parametrize("size", [5, dims.named("n")], ids=["fixed", "named"])
@pytest.mark.parametrize("rule", [IndexRule.CLAMP, IndexRule.WRAP, IndexRule.ZEROS, IndexRule.STRICT])
@pytest.mark.parametrize("kind", KINDS)
def test_a_guarded_back_end_follows_the_rule(run_natively, kind, rule, size):
    def make(x, column, pair):
        gathers = [
            ops.gather(x, column, axis=1, rule=rule),
            ops.gather_elements(x, column, axis=1, rule=rule),
            ops.gather_nd(x, pair, rule=rule),
        ]
        if rule is IndexRule.ZEROS:
            return gathers
        by_elements = ops.scatter_elements(x, column, -gathers[1], axis=1, rule=rule)
        return [*gathers, by_elements, ops.scatter_nd(x, pair, -gathers[2], rule=rule)]

    for dtype in int32, uint32, int64:
        graph = graph_of(make, x=(float32, [2, size]), column=(dtype, [2, 1]), pair=(dtype, [1, 2]))
        result = guarded(graph, kind)
        for index in (index for index in AWKWARD if dtype.limits[0] <= index <= dtype.limits[1]):
            feeds = {"x": np.arange(1, 11.0).reshape(2, 5).tolist(), "column": [[index], [1]], "pair": [[1, index]]}
            assert outcome(run_natively, result, kind, feeds) == outcome(evaluate, graph, feeds), (dtype, index)


WRAP = {"compare": 1, "add": 1, "select": 1}
CLAMP = {"clamp": 1}
STATUS = {"clamp": 1, "compare": 1, "select": 1, "reduce_max": 1}


@pytest.mark.parametrize(
    ("rule", "kind", "steps"),
    [
        (IndexRule.CLAMP, "browser", []),
        (IndexRule.CLAMP, "onnx", [CLAMP]),
        (IndexRule.CLAMP, "directml", [CLAMP]),
        (IndexRule.CLAMP, "xla", [WRAP]),
        (IndexRule.CLAMP, "qnn", [CLAMP, WRAP]),
        (IndexRule.WRAP, "onnx", []),
        (IndexRule.WRAP, "litert", [WRAP]),
        (IndexRule.WRAP, "directml", [STATUS]),
        (IndexRule.WRAP, "qnn", [STATUS, WRAP]),
        (IndexRule.STRICT, "litert", []),
        (IndexRule.STRICT, "onnx", [{"compare": 1, "select": 1}]),
        (IndexRule.STRICT, "qnn", [STATUS]),
        (IndexRule.VALID, "qnn", []),
    ],
)
def test_a_guard_holds_just_the_missing_steps_and_is_never_doubled(rule, kind, steps):
    once = guarded(lookup(rule), kind)
    assert guard_of(once) == sum(map(Counter, steps), Counter())
    assert guard_of(guarded(once.graph, kind)) == guard_of(once)


def test_nodes_that_share_indices_share_a_guard():
    graph = graph_of(
        lambda x, y, i: [ops.gather(table, i, rule=IndexRule.WRAP) for table in (x, y)],
        x=(float32, [5]), y=(float32, [5]), i=(int32, [3]),
    )  # fmt: skip
    assert guard_of(guarded(graph, "qnn")) == Counter(STATUS) + Counter(WRAP)


@pytest.mark.parametrize(
    ("indices", "guard"),
    [
        (lambda x, i: ops.arg_max(x, 0), {}),
        (lambda x, i: ops.relu(i), CLAMP),
        (lambda x, i: ops.clamp(i, min_value=1, max_value=3) + 1, {}),
        (lambda x, i: ops.clamp(i, min_value=1, max_value=3) - 2, WRAP),
        (lambda x, i: ops.relu(i) + 1, CLAMP | WRAP),  # The sum may overflow.
    ],
)
def test_what_is_proven_is_not_guarded(indices, guard):
    graph = graph_of(lambda x, i: ops.gather(x, indices(x, i)), x=(float32, [5]), i=(int32, [3]))
    own = Counter(node.operator.name for node in graph.nodes)
    assert guard_of(guarded(graph, "qnn")) - own == guard


def test_unsigned_indices_get_no_wrap():
    assert not guard_of(guarded(lookup(IndexRule.CLAMP, uint32), "xla"))


def test_bounds_hold_for_random_arithmetic():
    rng = np.random.default_rng(0)
    operators = [ops.add, ops.sub, ops.mul, ops.div, ops.remainder, ops.max, ops.min, ops.bitwise_and]

    def make(x):
        values = [ops.clamp(x, min_value=int(low), max_value=int(low) + 90) for low in rng.integers(-60, 30, 3)]
        for _ in range(12):
            values.append(
                operators[rng.integers(len(operators))](*(values[i] for i in rng.integers(len(values), size=2)))
            )
        return [*values, ops.cumulative_sum(values[0], 0), ops.cast(values[-1], uint32)]

    for _ in range(40):
        graph = graph_of(make, x=(int32, [64]))
        for value, array in zip(
            graph.outputs.values(), evaluate(graph, {"x": rng.integers(-99, 99, 64, np.int32)}).values()
        ):
            low, high = Bounds()(value).numeric()
            assert low <= array.min() <= array.max() <= high


@pytest.mark.parametrize(
    ("position", "dtype"), [(0, int32), (2**31 - 1, int32), (2**31, uint32), (2**32 - 1, uint32), (2**32, None)]
)
def test_narrowing_at_the_edges_of_32_bits(position, dtype):
    result = narrowed(np.int64([0, position]), (int32, uint32))
    assert result is None if dtype is None else (result.dtype.name, result.tolist()) == (dtype, [0, position])


@pytest.mark.parametrize("kind", KINDS)
def test_constants_are_wrapped_and_narrowed_and_shared(kind):
    def make(x, y):
        return [ops.gather(table, Constant.of([-1, 2**32 + 2, -(2**63), 1], int64)) for table in (x, y)]

    result = guarded(graph_of(make, x=(float32, [5]), y=(float32, [5])), kind)
    first, second = (node["indices"] for node in result.graph.nodes)
    assert first is second and not result.checks
    assert (first.dtype, first.array.tolist()) == (KINDS[kind].types[0], [4, 4, 0, 1])


def test_a_constant_is_checked_before_it_is_narrowed():
    graph = graph_of(lambda x: ops.gather(x, Constant.of(2**32 + 2, int64), rule=IndexRule.WRAP), x=(float32, [5]))
    with pytest.raises(OperationError, match=r"index 4294967298 is outside \[-5, 4\]"):
        guarded(graph, "qnn")


@pytest.mark.parametrize(
    ("index", "reason"), [(2**31 - 1, None), (-1, "4294967295 is valid, but int32 cannot hold it")]
)
def test_a_valid_index_beyond_the_type_moves_the_node(index, reason):
    graph = graph_of(lambda x: ops.gather(ops.expand(x, [2**32]), Constant.of(index, int64)), x=(float32, [1]))
    refusal = index_refusal(graph.nodes[-1], KINDS["qnn"])
    assert refusal is None if reason is None else reason in refusal


@pytest.mark.parametrize("kind", ["browser", "xla", "qnn"])
def test_nothing_is_clamped_into_an_empty_axis(kind):
    result = guarded(lookup(IndexRule.CLAMP, size=dims.named("n")), kind)
    assert result.checks == ["gather: an index points into an empty axis"]
    assert index_refusal(lookup(IndexRule.CLAMP, size=0).nodes[0], KINDS[kind])


@pytest.mark.parametrize("kind", ["onnx", "qnn"])
def test_a_bad_index_counts_only_in_the_branch_or_iteration_that_runs(run_natively, kind):
    def make(x, flag, count):
        outer = Builder.active()
        with outer.region() as then:
            bad = then.finish([ops.gather(x, Constant.of(7, int64), rule=IndexRule.WRAP)])
        with outer.region() as otherwise:
            good = otherwise.finish([ops.gather(x, Constant.of(-1, int64), rule=IndexRule.WRAP)])
        with outer.region() as body:
            iteration, total = body.input("i", TensorType(int64, [])), body.input("total", TensorType(float32, []))
            element = ops.gather(x, 5 - iteration * iteration - 1, rule=IndexRule.WRAP)
            steps = body.finish([Constant.of(True, boolean), total + element, element])
        return ops.loop(count, None, ops.if_else(flag, then=bad, otherwise=good), body=steps)

    graph = graph_of(make, x=(float32, [5]), flag=(boolean, []), count=(int64, []))
    result, seen = guarded(graph, kind), []
    for flag, count in itertools.product([False, True], [0, 4, 5]):
        feeds = {"x": [1, 2, 3, 4, 5], "flag": flag, "count": count}
        seen.append(outcome(run_natively, result, kind, feeds))
        assert seen[-1] == outcome(evaluate, graph, feeds)
    assert seen.count("an error") == 4
