"""An option that a back end cannot honour is refused or, if it only permits something, shown by `explain`."""

import pytest

import webnn
from webnn.backends import NAMES, Options
from webnn.compiler import isa
from webnn.compiler.isa.x86 import X86, Avx512
from webnn.tools.explain import EXPLAINED, explain


def graph_on(*arguments, **options):
    builder = webnn.MLGraphBuilder(webnn.create_context(*arguments, **options))
    return builder.build({"y": builder.relu(builder.input("x", [2]))})


@pytest.mark.parametrize("backend", [name for name in NAMES if name != "cpu"])
def test_only_cpu_can_be_held_to_an_instruction_set(backend):
    with pytest.raises(webnn.NotSupportedError, match='cannot be held to instruction_set="avx2"'):
        webnn.create_context(backend, instruction_set="avx2")


@pytest.mark.parametrize("backend", [name for name in EXPLAINED if name not in ("qnn", "coreml")])
def test_explain_refuses_a_device_that_the_back_end_never_has(backend):
    with pytest.raises(webnn.NotSupportedError, match='has no device "npu"'):
        explain(graph_on("reference").graph, backend, Options(device="npu"))


@pytest.mark.parametrize(
    "option", [{"threads": 2}, {"precision": "bfloat16"}, {"cache_in_place": True}, {"power_preference": "low-power"}]
)
def test_an_unused_permission_is_shown(option):
    ((name, value),) = option.items()
    assert f"{name}={value!r} is not used" in str(graph_on("reference", **option).explain())
    assert not graph_on("reference").explain().unused_options


@pytest.mark.parametrize(("kind", "count"), [(Avx512, 0), (X86, 1)])
def test_int16_is_unused_on_a_processor_that_gains_nothing_from_it(monkeypatch, kind, count):
    graph, processor = graph_on("reference").graph, isa.foreign_target(kind, "linux")
    monkeypatch.setattr(isa, "host_target", lambda instruction_set: processor)
    explanation, _ = explain(graph, "cpu", Options(precision="int16"))
    assert len(explanation.unused_options) == count


@pytest.mark.parametrize(("features", "count"), [({"avx512bf16"}, 0), ({"avx512vnni"}, 1)])
def test_bfloat16_is_unused_on_a_processor_without_it(monkeypatch, features, count):
    graph, processor = graph_on("reference").graph, isa.foreign_target(Avx512, "linux", features)
    monkeypatch.setattr(isa, "host_target", lambda instruction_set: processor)
    explanation, _ = explain(graph, "cpu", Options(precision="bfloat16", threads=1, cache_in_place=True))
    assert len(explanation.unused_options) == count
