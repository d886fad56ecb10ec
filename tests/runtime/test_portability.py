"""Code for other systems links, which it cannot with a missing symbol, and gives the right results under QEMU."""

import functools
import os
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import emulation, fuzzing, templates
from support.processes import TESTS

from webnn import ops
from webnn.backends import Options
from webnn.compiler.dsl import Emitter, Module
from webnn.compiler.dsl.linker import link
from webnn.compiler.dsl.native import assembly, compile_object
from webnn.compiler.isa import foreign_target
from webnn.compiler.isa.detection import host_features
from webnn.compiler.isa.x86 import Avx512
from webnn.compiler.machine import compile_machine
from webnn.compiler.pipeline import compile_program
from webnn.ir import Constant
from webnn.ir.types import float64, int64

FOREIGN = {
    **emulation.TARGETS,
    "windows+avx512": foreign_target(Avx512, "win32", frozenset({"avx512vnni", "avx512bf16", "avx512vbmi", "gfni"})),
}
TEMPLATES = ["test_products.py", "test_convolutions.py", "test_attention_kernels.py", "test_narrowing_stores.py"]
LOOP_NESTS = ["test_loop_nests.py", "test_vector_maths.py"]


def sampler(x, bytes):
    packed, scales = Constant(templates.levels(20, 1, 16)), templates.weights(20, 1)
    heads = ops.reshape(x, [1, 1, *x.shape])
    return [
        ops.softmax(ops.relu(x) @ templates.weights(32, 20), 1),
        ops.matmul_n_bits(x, packed, scales, bits=4, block_size=32, accuracy_level=4),
        ops.matmul_integer(bytes, Constant(templates.levels(32, 20, dtype=np.int8))),
        ops.attention(heads, heads, heads),
    ]


@pytest.mark.parametrize("name", FOREIGN)
def test_the_machine_and_some_kernels_link(name):
    graph = templates.graph_of(sampler, x=[9, 32], bytes=("uint8", [9, 32]))
    program = compile_program(graph, FOREIGN[name], Options())
    assert set(program.kernels.values()) <= program.image.symbols.keys()
    assert compile_machine(FOREIGN[name]).symbols.keys() >= {"dispatch", "work"}


def source_of(target, body):
    k = Emitter(module := Module(target), "f", 2)
    body(k, *k.parameters)
    k.close()
    return module.source()


def test_a_library_call_is_refused():
    source = source_of(FOREIGN["neon"], lambda k, x, _: k.ret(k.function("sin", x.to(float64)).to(int64)))
    with pytest.raises(AssertionError, match="calls sin, which nothing provides"):
        link(compile_object(source, FOREIGN["neon"]))


def large_frame(k, function, argument):
    k.ret(k.call(function, k.stack(int64, 10_000), k.pointer(argument, int64).atomically("add", k.clock())))


def test_windows_gets_its_registers_and_a_probe_for_each_page_of_stack():
    text = assembly(source_of(FOREIGN["windows"], large_frame), FOREIGN["windows"])
    assert re.search(r"subq\s+\$4096, %rsp", text)
    assert re.search(r"leaq\s+\d+\(%rsp\), %rcx", text)


def test_arm_code_leaves_the_system_its_registers(tmp_path, monkeypatch):
    monkeypatch.setenv("WEBNN_DUMP", str(tmp_path))
    target = FOREIGN["neon+dotprod"]
    compile_program(templates.graph_of(sampler, x=["n", 32], bytes=("uint8", ["n", 32])), target, Options())
    assert not re.search(r"\b[wx]18\b|\bw29\b", (tmp_path / "kernels.s").read_text())
    assert "CNTVCT_EL0" in assembly(source_of(target, large_frame), target)  # The cycle counter would trap.


def test_numpy_and_llvm_agree_about_this_processor():
    if "avx2" not in host_features():
        pytest.skip("LLVM cannot list the features of every ARM processor")
    assert host_features() <= {name for name, present in llvm.get_host_cpu_features().items() if present}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("neon+dotprod", TEMPLATES + LOOP_NESTS),
        ("neon+i8mm", ["test_byte_products.py"]),
        ("neon", TEMPLATES[:2]),
        ("windows", TEMPLATES),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_the_tests_of_kernels_pass_under_emulation(name, files):
    emulation.command_for(name)
    x86_only = " and not (zeros and skipped)" if name.startswith("neon") else ""
    arguments = ["-q", "-p", "no:cacheprovider", "--full", "--emulate", name, "-k", f"not on_request{x86_only}"]
    command = [sys.executable, "-m", "pytest", *arguments, *(TESTS / "cpu" / file for file in files)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=TESTS.parent)
    assert result.returncode == 0, result.stdout


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("neon", range(150)),
        ("neon+dotprod", range(150, 300)),
        ("neon+i8mm", range(420, 450)),
        ("windows", range(40)),
        ("sse2", range(300, 400)),
        ("arm", range(400, 420)),
    ],
)
def test_random_graphs_under_emulation(name, seeds):
    emulation.command_for(name)
    failures = [found for seed in seeds if (found := fuzzing.report(seed, functools.partial(emulation.engine, name)))]
    assert not failures, "\n".join(failures)


@pytest.mark.full
def test_the_quick_tests_pass_with_the_portable_default_alone():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-n", "2"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment["WEBNN_INSTRUCTION_SET"] = "portable"
    result = subprocess.run(command, capture_output=True, text=True, cwd=TESTS.parent, env=environment)
    assert result.returncode == 0, result.stdout
