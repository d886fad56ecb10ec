"""Attention reads a cache of narrow floats where it lies."""

import numpy as np
import pytest
from support.templates import assert_agrees, every_instruction_set, graph_of, kernel_kinds, normal

from webnn import ops
from webnn.ir.types import float32


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


def decoder_layer(dtype, features, masked=False):
    def attend(query, key, value, past_key, past_value, mask=None):
        caches = [ops.concat(pair, 2) for pair in ([past_key, key], [past_value, value])]
        return [ops.attention(query, *(ops.cast(cache, float32) for cache in caches), mask, causal=True), *caches]

    new, past = (dtype, [1, 2, "n", features]), (dtype, [1, 2, "past", features])
    mask = {"mask": ["keys"]} if masked else {}
    return graph_of(attend, query=[1, 4, "n", features], key=new, value=new, past_key=past, past_value=past, **mask)


@every_instruction_set
@pytest.mark.parametrize(
    ("dtype", "features", "in_place"),
    [("float16", 64, True), pytest.param("bfloat16", 22, False, marks=pytest.mark.full)],
)
def test_no_loop_widens_the_cache(instruction_set, dtype, features, in_place):
    runs = {"n": 1, "past": 0}, {"n": 2, "past": 150}, {"n": 40, "past": 70}
    executable = assert_agrees(
        decoder_layer(dtype, features), *runs, instruction_set=instruction_set, cache_in_place=in_place
    )
    assert not any("cast" in step.description for step in executable.program.steps)
    assert {"FewQueries", "ManyQueries"} <= kernel_kinds(executable)


@pytest.mark.full
@pytest.mark.parametrize("precision", ["model", "int16", "bfloat16"])
@pytest.mark.parametrize("special", [1, 6e4, np.inf])
def test_keys_that_a_mask_nearly_hides(precision, special):
    graph, past_key = decoder_layer("float16", 32, masked=True), normal(1, 2, 20, 32, dtype=np.float16)
    past_key[0, 1, 0, 31] = special
    mask = np.where(np.arange(90) < 3, -1e4, 0).astype(np.float32)
    runs, tolerance = [{"n": 70, "past": 20, "keys": 90}], 2e-6 if precision == "model" else 2e-2
    with np.errstate(invalid="ignore"):
        assert_agrees(
            graph,
            *runs,
            feeds={"past_key": past_key, "mask": mask},
            tolerance=tolerance,
            precision=precision,
            cache_in_place=True,
        )
