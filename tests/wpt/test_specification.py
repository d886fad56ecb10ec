"""The methods and their limits, against the specification's own tables."""

import inspect
import json

import pytest
from support import wpt
from support.shared import needs_specification

import webnn
from webnn.ops.standard import STANDARD

pytestmark = needs_specification


@pytest.fixture(scope="module")
def specified():
    operators = json.loads((wpt.FOLDER / "spec-operators.json").read_text("utf-8"))["operators"]
    return {wpt.snake_case(name): facts for name, facts in operators.items()}


def test_every_operator_is_offered(specified):
    assert sorted(specified) == sorted(STANDARD)


def test_parameters_options_and_defaults(specified):
    for name, facts in specified.items():
        _, *parameters = inspect.signature(getattr(webnn.MLGraphBuilder, name)).parameters.values()
        positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        assert positional == [wpt.snake_case(p["name"]) for p in facts["parameters"]], name
        defaults = {
            p.name: list(p.default) if isinstance(p.default, tuple) else p.default
            for p in parameters
            if p.kind is p.KEYWORD_ONLY and p.name != "activation"
        }
        assert defaults == {wpt.snake_case(key): option.get("default") for key, option in facts["options"].items()}, (
            name
        )


def test_support_limits(specified):
    limits = webnn.create_context("reference").op_support_limits()
    for name, facts in specified.items():
        expected = {
            wpt.snake_case(key): (set(o["allowedDataTypes"]), o["allowedRanks"]["min"], o["allowedRanks"]["max"] or 8)
            for key, o in facts["operands"].items()
        }
        if name == "gather":  # The table leaves out a scalar result, which the tests demand.
            expected["output"] = (expected["output"][0], 0, 8)
        extra = {"int4", "uint4"} if "quantize" in name else set()
        actual = {key: (set(o["data_types"]) - extra, *o["rank_range"].values()) for key, o in limits[name].items()}
        assert actual == expected, name
