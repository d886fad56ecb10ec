import itertools

import numpy as np
import pytest
from support import wpt
from support.shared import needs_wpt

import webnn

pytestmark = needs_wpt

CONTEXT = webnn.create_context("reference")


def view(buffer):
    content = bytes(buffer["byteLength"])
    if buffer["view"] is None:
        return content
    return memoryview(np.frombuffer(content, buffer["view"].removeprefix("Big").removesuffix("Array").lower()))


def perform(call):
    builder, other, names = webnn.MLGraphBuilder(CONTEXT), webnn.MLGraphBuilder(CONTEXT), itertools.count()

    def new_input(tensor):
        owner = other if tensor.get("otherBuilder") else builder
        return owner.input(f"input{next(names)}", tensor["shape"], tensor["dataType"])

    arguments = wpt.decode(call["arguments"], {"$input": new_input, "$buffer": view})
    given = {key: value for argument in arguments for key, value in argument.items()}
    descriptor = given.get("descriptor", {})
    if call["operator"] == "input":
        return builder.input(given["name"], descriptor.get("shape"), descriptor.get("dataType"))
    if call["operator"] == "constant" and descriptor:
        return builder.constant(given["buffer"], descriptor.get("dataType"), shape=descriptor.get("shape"))
    if call["operator"] == "constant":
        return builder.constant(given["value"], given["dataType"])
    return wpt.call(builder, call["operator"], arguments)


def outcome(call):
    """What happened, in the form of the call's expectation."""
    try:
        results = perform(call)
    except TypeError as error:
        wanted = call["expected"].get("messageContains")
        if "error" in call["expected"] and (wanted is None or wanted in str(error)):
            return call["expected"]
        return {"error": "TypeError", "message": str(error)}
    results = results if isinstance(results, list) else [results]
    return {"outputs": [{"dataType": result.data_type, "shape": list(result.shape)} for result in results]}


def has_meaning_in_python(case, call):
    """Python has one kind of integer, so nothing is wrong with giving a big one where JavaScript needs a Number."""
    return not ("bigint" in call.get("tags", ()) and "Throw if" in case["name"] and "minValue" not in case["name"])


@pytest.mark.parametrize("file", wpt.file_names("validation"))
def test_validation(file):
    problems = [
        f"{case['name']}: {call['arguments']} gave {actual}, not {call['expected']}"
        for case in wpt.read("validation", file)
        for call in case["calls"]
        if has_meaning_in_python(case, call) and (actual := outcome(call)) != call["expected"]
    ]
    assert not problems, "\n".join(problems[:5])
