import os

import numpy as np
import pytest
from support.fuzzing import on_cpu, report, through_passes
from support.random_graphs import FEATURED, random_case
from support.reach import reach

from webnn import ops, reference
from webnn.compiler.isa import host_target
from webnn.compiler.kernel import Kernel
from webnn.compiler.kernels.formats import Format
from webnn.ir import OPERATORS, rewrite, rule

EVERYTHING = {name for name in OPERATORS if hasattr(ops, name)}
ROUND = len(FEATURED)
"""So many successive seeds feature every operator and motif."""


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    if os.name == "posix":
        monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


def assert_passes(seeds, engine):
    failures = [found for seed in seeds if (found := report(seed, engine))]
    assert not failures, "\n".join(failures)


def test_every_operator_is_generated():
    seen = {node.operator.name for seed in range(2 * ROUND) for node in random_case(seed).graph.walk()}
    assert seen == EVERYTHING


def kinds_of(base):
    return {each for kind in base.__subclasses__() for each in (kind, *kinds_of(kind))}


@pytest.mark.full
def test_every_rule_kernel_and_format_is_reached():
    counts, target = reach(range(8 * ROUND)), host_target()
    wanted = {kind.__name__ for kind in kinds_of(Kernel) if not kind.__module__.endswith("ceilings")}
    wanted |= {f"Prepacked {kind.__name__}" for kind in (Format, *kinds_of(Format))}
    wanted |= {"Staged Format", "Staged Shorts", "BlockTile", "Winograd 2", "Winograd 4", "ExtendCache in place"}
    wanted |= {"Product in a branch", "Product in a loop", "ManyQueries in a loop", "FewQueries in a loop"}
    wanted |= {f"{kind} in blocks, panels and threads" for kind in ("Product", "SparseProduct")}
    wanted -= set() if target.tuning.skips_zeros else {"SparseProduct", "SparseProduct in blocks, panels and threads"}
    wanted -= set() if target.byte_dot and not target.byte_matrix else {"Prepacked Bytes"}
    wanted -= set() if target.byte_pairs else {"Prepacked BytePairs"}
    wanted -= set() if target.gains_from("int16") else {"Prepacked ScaledShorts", "RoundRows", "ManyRoundedQueries"}
    wanted -= set() if target.byte_matrix else {"Prepacked ByteMatrices"}
    wanted -= set() if target.bfloat_dot else {"Prepacked BfloatPairs", "Pair"}
    wanted -= set() if target.tuning.widens_panels else {"Prepacked FiniteHalf", "WidenedProduct"}
    assert not {name for name in wanted | counts.keys() if not counts[name]}


def test_a_seed_gives_the_same_inputs_every_time():
    np.testing.assert_equal(random_case(3).runs, random_case(3).runs)


@pytest.mark.parametrize(
    "faulty",
    [lambda x: ops.max(x, x.like(0)) * 1.0001, lambda x: ops.select(x > 0, x, x.like(0))],
    ids=["slightly off", "loses NaN"],
)
def test_a_planted_fault_is_found_and_shrunk(faulty):
    planted = rule(ops.relu)(lambda node: faulty(node["input"]))

    def engine(graph, options):
        return lambda feeds: reference.evaluate(rewrite(graph, [planted], "plant"), feeds)

    found = next(filter(None, (report(seed, engine) for seed in range(2 * ROUND))))
    assert found.count(" = ") == 1
    assert "= relu(" in found


def test_passes_and_decompositions_keep_the_meaning():
    assert_passes(range(2 * ROUND), through_passes)


def test_cpu_on_a_few_graphs():
    assert_passes(range(18), on_cpu)


@pytest.mark.full
@pytest.mark.parametrize("first", range(0, 2 * ROUND, ROUND // 2))
def test_cpu_on_every_operator(first):
    assert_passes(range(first, first + ROUND // 2), on_cpu)
